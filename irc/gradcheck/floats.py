"""The float arrays within arguments and results."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from irc.runtime.numpy.arrays import Array

Path = tuple[Any, ...]  # The keys that lead to an array within lists, tuples and dicts.


def moved(arguments: dict[str, Any], path: Path, move: Array) -> dict[str, Any]:
    def change(at: Path, array: Array) -> Array:
        return np.asarray(array + move, array.dtype) if at == path else array

    return arguments | {path[0]: mapped(arguments[path[0]], change, path[:1])}


def floats(value: Any, path: Path = ()) -> Iterable[tuple[Path, Array]]:
    found: dict[Path, Array] = {}
    mapped(value, found.setdefault, path)
    return found.items()


def mapped(value: Any, change: Callable[[Path, Array], Array], path: Path = ()) -> Any:
    """`value` with each float array in it changed."""
    if isinstance(value, dict):
        return {key: mapped(item, change, (*path, key)) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(mapped(item, change, (*path, i)) for i, item in enumerate(value))
    is_float = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    return change(path, value) if is_float else value
