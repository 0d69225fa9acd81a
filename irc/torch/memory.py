"""Which tensors and arrays share memory."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from irc.errors import Error


def _span(value: Any) -> tuple[int, int]:
    """From the first byte to past the last. It is empty for what has no memory."""
    if isinstance(value, np.ndarray) and value.size:
        return np.lib.array_utils.byte_bounds(value)
    if not isinstance(value, Tensor) or not value.numel() or value.is_meta:
        return 0, 0
    last = sum((size - 1) * stride for size, stride in zip(value.shape, value.stride()))
    return value.data_ptr(), value.data_ptr() + (last + 1) * value.element_size()


def overlaps(tensor: Tensor, others: Iterable[Any]) -> bool:
    start, end = _span(tensor)
    return any(start < other_end and other < end for other, other_end in map(_span, others))


def require_apart(leaves: Sequence[Any], written: Iterable[int], names: Sequence[str]) -> None:
    """The graph takes each input that it writes to be distinct from all others."""
    storages = [v.untyped_storage().data_ptr() for v in leaves if isinstance(v, Tensor)]
    if len(set(storages)) == len(storages):
        return
    sharing: dict[int, list[int]] = {storage: [] for storage in storages}
    for i, value in enumerate(leaves):
        if isinstance(value, Tensor):
            sharing[value.untyped_storage().data_ptr()].append(i)
    for i in written:
        for j in sharing[leaves[i].untyped_storage().data_ptr()]:
            if j != i and overlaps(leaves[i], [leaves[j]]):
                cause = f"the inputs '{names[i]}' and '{names[j]}' share memory"
                raise Error(f"{cause}, and the program writes one", hint="pass a clone")
