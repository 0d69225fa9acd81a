"""Checks and converts what a caller passes for an input of a graph."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from irc.errors import Error
from irc.ir import types
from irc.ir.types import Type
from irc.runtime.numpy.arrays import FROM_NUMPY

_NUMBERS: dict[str, tuple[Any, Callable[[Any], Any]]] = {
    "bool": (bool, bool),
    "int": (numbers.Integral, int),
    "float": (numbers.Real, float),
    "Scalar": (numbers.Real, lambda value: value if isinstance(value, float) else int(value)),
    "str": (str, str),
    "Device": (object, str),
}


@cache
def _tensor_type(dtype: np.dtype[Any], rank: int) -> Type | None:
    return types.tensor(FROM_NUMPY[dtype], (None,) * rank) if dtype in FROM_NUMPY else None


def checked_argument(given: Any, declared: Type, name: str) -> tuple[Any, Type]:
    """The value to run with, and its type."""
    kind = declared.kind
    if kind == "Tensor":
        array = given if type(given) is np.ndarray else _as_array(given, declared, name)
        type_ = _tensor_type(array.dtype, array.ndim)
        if type_ is None:
            raise Error(f"the input '{name}' has the unsupported dtype {array.dtype}")
        return array, type_
    if given is None and types.accepts(declared, types.NONE):
        return None, types.NONE
    if kind == "Optional":
        return checked_argument(given, declared.item, name)
    if kind in _NUMBERS:
        plain = (
            given.item()
            if isinstance(given, (np.ndarray, np.generic)) and not given.ndim
            else given
        )
        accepted, convert = _NUMBERS[kind]
        if isinstance(plain, accepted):
            return convert(plain), declared
    elif kind == "Dict" and isinstance(given, Mapping):
        keys = [checked_argument(key, declared.args[0], name)[0] for key in given]
        items, type_ = _items(list(given.values()), declared.item, name)
        return dict(zip(keys, items)), types.dict_of(declared.args[0], type_)
    elif kind == "List" and (isinstance(given, (list, tuple)) or np.ndim(given) > 0):
        items, type_ = _items(given, declared.item, name)
        return items, types.list_of(type_)
    elif kind == "Tuple" and isinstance(given, (list, tuple)) and len(given) == len(declared.args):
        parts = [checked_argument(*pair, name) for pair in zip(given, declared.args)]
        return tuple(value for value, _ in parts), types.tuple_of(type_ for _, type_ in parts)
    elif kind in ("Any", "Union"):
        return given, declared
    raise _wrong(given, declared, name)


def observed_type(given: Any, name: str) -> Type:
    """The dtype and the sizes of what is given for a tensor input."""
    array, type_ = checked_argument(given, types.TENSOR, name)
    return types.tensor(type_.dtype, array.shape)


def _as_array(given: Any, declared: Type, name: str) -> Any:
    if not (isinstance(given, (int, float)) or hasattr(given, "__array__")):
        raise _wrong(given, declared, name)
    try:
        return np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(f"the input '{name}' cannot be read as an array: {error}") from error


def _items(given: Any, declared: Type, name: str) -> tuple[list[Any], Type]:
    parts = [checked_argument(item, declared, name) for item in given]
    joined = types.join_all({type_ for _, type_ in parts}, types.vacant(declared))
    return [value for value, _ in parts], joined if joined.erased is declared.erased else declared


def _wrong(given: Any, declared: Type, name: str) -> Error:
    found = "None" if given is None else f"a {type(given).__name__}"
    return Error(f"the input '{name}' needs a {declared.erased}, but got {found}")
