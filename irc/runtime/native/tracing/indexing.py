"""Reads and writes through tensors of indices, which are checked."""

from __future__ import annotations

from functools import reduce
from typing import Any

import attrs
import numpy as np

from irc.runtime.native.tracing.recording import Recorder
from irc.runtime.native.views import INT, Unsupported, View, constant


def _are_positions(indices: list[View | None]) -> bool:
    return all(index is None or index.dtype.kind == "i" for index in indices) and any(indices)


def _offsets(out: Recorder, index: View, size: int, stride: int) -> View:
    if not index.is_known:
        return out.map("mul", [out.map("index", [index, size], INT), stride])
    positions = index.compact().values().astype(INT)
    if np.any((positions < -size) | (positions >= size)):
        raise IndexError("an index is out of range")
    return constant(np.where(positions < 0, positions + size, positions) * stride).broadcast(
        index.shape
    )


def _indexed(out: Recorder, self: View, indices: list[View | None]) -> View:
    """The indices' axes replace the indexed ones if those are adjacent, and else come first."""
    given = {axis: index for axis, index in enumerate(indices) if index}
    shared = np.broadcast_shapes(*(index.shape for index in given.values()))
    parts = [
        _offsets(out, index, self.shape[axis], self.strides[axis]) for axis, index in given.items()
    ]
    offsets = reduce(lambda first, second: out.map("add", [first, second]), parts)
    rest: list[int | None] = [axis for axis in range(len(self.shape)) if axis not in given]
    sizes = list(self.picked(rest).shape)
    at = min(given) if max(given) - min(given) == len(given) - 1 else 0
    shape = (*sizes[:at], *shared, *sizes[at:])
    spread = offsets.picked([None] * at + [*range(len(shared))] + [None] * (len(rest) - at), shape)
    return attrs.evolve(
        self.picked(rest[:at] + [None] * len(shared) + rest[at:], shape), indirect=spread
    )


def gather(out: Recorder, self: View, indices: list[View | None]) -> Any:
    if not _are_positions(indices):
        raise Unsupported("a mask decides the size of a tensor")
    return out.dense(_indexed(out, self, indices))


def scatter(out: Recorder, self: View, indices: list[View | None], values: View, adds: Any) -> Any:
    if not _are_positions(indices) or not isinstance(adds, bool):
        return NotImplemented
    target = _indexed(out, self, indices)
    if len(values.shape) > len(target.shape) or values.dtype != self.dtype:
        return NotImplemented
    out.copy(target, values, "add" if adds else None)
    return self


def scattered(out: Recorder, self: View, *operands: Any) -> Any:
    return scatter(out, out.dense(self), *operands)
