"""The arguments and results of a call: tensors and numbers in lists, tuples and dicts."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from enum import Enum
from typing import Any, NamedTuple

from torch import Tensor, strided

from irc.errors import Error


class Container(NamedTuple):
    keys: tuple[Any, ...] | None  # Of a dict.
    items: tuple[Hashable, ...]


def describe(value: Any, leaves: list[Any]) -> Any:
    """The form of an argument: all that the code for a call may rely on. What may still vary, its
    tensors, ints and floats, is added to `leaves`."""
    if isinstance(value, Tensor):
        if value.layout is not strided or value.is_nested:
            raise Error(
                "a compiled model cannot take a sparse or nested tensor", hint="make it dense"
            )
        leaves.append(value)
        return value.shape, value.dtype, value.requires_grad
    if isinstance(value, Enum):
        return value.name  # As in the graph.
    if isinstance(value, (int, float)) and not isinstance(value, bool):
        leaves.append(value)
        return int if isinstance(value, int) else float
    if isinstance(value, dict):
        return Container(tuple(value), tuple([describe(item, leaves) for item in value.values()]))
    if isinstance(value, (list, tuple)):
        return Container(None, tuple([describe(item, leaves) for item in value]))
    return value if isinstance(value, Hashable) else type(value)


def without_sizes(form: Any) -> Any:
    if isinstance(form, Container):
        return Container(form.keys, tuple(map(without_sizes, form.items)))
    return (len(form[0]), *form[1:]) if isinstance(form, tuple) else form


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """`value`, with `function` applied to all in it that is no container."""
    if isinstance(value, (list, tuple)):
        items = [mapped(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, dict):
        return {key: mapped(function, item) for key, item in value.items()}
    return function(value)


def leaves_of(values: Iterable[Any]) -> list[Any]:
    found = []
    for value in values:
        if isinstance(value, (list, tuple, dict)):
            found += leaves_of(value.values() if isinstance(value, dict) else value)
        else:
            found.append(value)
    return found
