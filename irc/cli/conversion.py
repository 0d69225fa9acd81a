"""Fits what a file or JSON holds to the type of an input."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from irc.cli.archives import SEPARATOR
from irc.errors import Error
from irc.ir import types
from irc.ir.types import Type
from irc.runtime.numpy.arrays import FROM_NUMPY, numpy_dtype

_PLAIN = {
    "bool": (bool,),
    "int": (int,),
    "float": (int, float),
    "Scalar": (bool, int, float),
    "str": (str,),
    "Device": (str,),
    "NoneType": (type(None),),
}


def converted(given: Any, type_: Type, name: str, any_float: bool = False) -> Any:
    """`given` as a value of `type_`. A dict keyed by position also serves as a list."""

    def item(key: Any, part: Any, declared: Type) -> Any:
        return converted(part, declared, f"{name}{SEPARATOR}{key}", any_float)

    kind = type_.kind
    if kind == "Optional":
        return None if given is None else converted(given, type_.item, name, any_float)
    if kind == "Tensor":
        array = given if isinstance(given, np.ndarray) else _from_json(given, type_)
        if array is not None and _fits(array, type_, any_float):
            return array
    elif kind in _PLAIN:
        plain = given.item() if isinstance(given, np.ndarray) and not given.ndim else given
        if type(plain) in _PLAIN[kind] and (type(plain) is not int or -(2**63) <= plain < 2**63):
            return float(plain) if kind == "float" else plain
    elif kind == "Dict":
        if isinstance(given, dict):
            return {_key(k, type_.args[0], name): item(k, v, type_.item) for k, v in given.items()}
    elif kind in ("List", "Tuple"):
        parts = _as_list(given)
        if parts is not None and kind == "List":
            return [item(i, part, type_.item) for i, part in enumerate(parts)]
        if parts is not None and len(parts) == len(type_.args):
            return tuple(map(item, range(len(parts)), parts, type_.args))
    else:
        return given
    raise Error(f"the input '{name}' must be {described(type_)}, but is {_found(given)}")


def described(type_: Type) -> str:
    if type_.kind != "Tensor":
        return f"of type {type_.erased}"
    dtype = "" if type_.dtype is None else f"{type_.dtype.common_name} "
    text = f"{'an' if dtype.startswith('i') else 'a'} {dtype}tensor"
    if type_.shape is None:
        return text
    return f"{text} of size [{', '.join('*' if n is None else str(n) for n in type_.shape)}]"


def _found(given: Any) -> str:
    if isinstance(given, np.ndarray):
        return f"{given.dtype} of size {list(given.shape)}"
    text = json.dumps(given, default=lambda _: "...")
    return text if len(text) <= 60 else f"{text[:56]} ..."


def _fits(array: Any, type_: Type, any_float: bool) -> bool:
    """The sizes in the text are hints from one run, so only the rank must agree."""
    found, stated = FROM_NUMPY.get(array.dtype), type_.dtype
    if found is None or type_.rank not in (None, array.ndim):
        return False
    return stated is None or stated is found or (any_float and stated.is_float and found.is_float)


def _from_json(given: Any, type_: Type) -> Any:
    """A tensor of the stated dtype, or of the one that `torch.tensor` would choose."""
    try:
        array = np.array(given)
    except ValueError:  # Its rows differ in length.
        return None
    if array.dtype.kind not in "bif":
        return None
    unstated = np.float32 if array.dtype.kind == "f" else array.dtype
    with np.errstate(all="ignore"):
        cast = array.astype(unstated if type_.dtype is None else numpy_dtype(type_.dtype))
    return cast if cast.dtype.kind == "f" or np.array_equal(cast, array) else None


def _as_list(given: Any) -> list[Any] | None:
    if isinstance(given, np.ndarray) and given.ndim:
        return [given[i, ...] for i in range(len(given))]
    if isinstance(given, dict) and given.keys() == set(map(str, range(len(given)))):
        return [given[str(i)] for i in range(len(given))]
    return list(given) if isinstance(given, (list, tuple)) else None


def _key(text: str, type_: Type, name: str) -> Any:
    """JSON and the files have only strings for keys."""
    if type_ is types.STR:
        return text
    try:
        return converted(json.loads(text), type_, name)
    except (ValueError, Error):
        raise Error(
            f"the keys of '{name}' must be {described(type_)}, but one is '{text}'"
        ) from None
