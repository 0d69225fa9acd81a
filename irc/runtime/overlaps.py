"""Refuses arguments that share memory or a container where the program changes one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from irc.errors import Error


def _arrays(value: Any) -> Iterator[Any]:
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _arrays(item)


def _containers(value: Any) -> Iterator[Any]:
    if isinstance(value, (list, dict)):
        yield value
    if isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _containers(item)


def check_updated(values: dict[str, Any], updated: Sequence[str]) -> None:
    """The program works on a copy of each list, so a change would not show under another name."""
    owners: dict[int, str] = {}
    for name, value in values.items():
        for container in _containers(value):
            other = owners.get(id(container))
            if other is not None and (name in updated or other in updated):
                cause = f"the inputs '{other}' and '{name}' share a {type(container).__name__}"
                raise Error(f"{cause}, and the program changes one", hint="pass a copy")
            owners[id(container)] = name


def check_written(values: dict[str, Any], written: frozenset[str]) -> None:
    """Sorted by address, each array need only be compared with those that are still open."""
    spans = [
        (*np.lib.array_utils.byte_bounds(array), name, array)
        for name, value in values.items()
        for array in _arrays(value)
        if array.size
    ]
    open_spans: list[tuple[int, str, Any]] = []
    for start, end, name, array in sorted(spans, key=lambda span: span[0]):
        open_spans = [span for span in open_spans if span[0] > start]
        for _, other, earlier in open_spans:
            if (name in written or other in written) and np.shares_memory(array, earlier):
                cause = (
                    f"the inputs '{other}' and '{name}' share memory, and the program writes one"
                )
                raise Error(cause, hint="pass a copy")
        open_spans.append((end, name, array))
