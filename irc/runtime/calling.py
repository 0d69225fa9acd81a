"""The function that `irc.compile` returns. It checks its arguments, and keeps code for each
combination of dtypes and ranks."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from irc.errors import Error
from irc.ir import types
from irc.ir.limits import compiling
from irc.ir.nodes import Graph
from irc.ir.types import Type
from irc.runtime.numpy.arrays import FROM_NUMPY
from irc.runtime.numpy.source import to_function

Function = Callable[..., tuple[Any, ...]]
MOST_SIGNATURES = 64
_NUMBERS: dict[str, tuple[Any, Callable[[Any], Any]]] = {
    "bool": (bool, bool),
    "int": (numbers.Integral, int),
    "float": (numbers.Real, float),
    "Scalar": (numbers.Real, lambda value: value if isinstance(value, float) else int(value)),
    "str": (str, str),
    "Device": (object, str),
}


class Compiled:
    def __init__(self, graph: Graph, primitives_for: Callable[[Sequence[Type]], Graph]) -> None:
        self.inputs = tuple(value.name for value in graph.inputs)
        self.fallbacks: set[str] = set()  # What another back end has left to NumPy so far.
        self._graph, self._primitives_for = graph, primitives_for
        self._function_for = lru_cache(MOST_SIGNATURES)(self._build)

    def __call__(self, *args: Any) -> tuple[Any, ...]:
        inputs = self._graph.inputs
        if len(args) != len(inputs):
            cause = f"the graph takes {len(inputs)} arguments, but {len(args)} were given"
            raise Error(cause, hint=f"pass {', '.join(self.inputs) or 'none'}")
        checked = [_argument(arg, value.type, value.name) for arg, value in zip(args, inputs)]
        values = [value for value, _ in checked]
        if self._graph.written:
            _check_written(dict(zip(self.inputs, values)), self._graph.written)
        if self._graph.updates:
            check_updated(dict(zip(self.inputs, args)), self._graph.updates)
        results = self._function_for(tuple([type_ for _, type_ in checked]))(*values)
        try:
            return tuple(map(_result, results))
        except MemoryError as error:
            raise Error(f"a result does not fit in memory: {error}") from error

    def _build(self, signature: tuple[Type, ...]) -> Function:
        with compiling():
            return to_function(self._primitives_for(signature))


@cache
def _tensor_type(dtype: np.dtype[Any], rank: int) -> Type | None:
    return types.tensor(FROM_NUMPY[dtype], (None,) * rank) if dtype in FROM_NUMPY else None


def _argument(given: Any, declared: Type, name: str) -> tuple[Any, Type]:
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
        return _argument(given, declared.item, name)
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
        keys = [_argument(key, declared.args[0], name)[0] for key in given]
        items, type_ = _items(list(given.values()), declared.item, name)
        return dict(zip(keys, items)), types.dict_of(declared.args[0], type_)
    elif kind == "List" and (isinstance(given, (list, tuple)) or np.ndim(given) > 0):
        items, type_ = _items(given, declared.item, name)
        return items, types.list_of(type_)
    elif kind == "Tuple" and isinstance(given, (list, tuple)) and len(given) == len(declared.args):
        parts = [_argument(*pair, name) for pair in zip(given, declared.args)]
        return tuple(value for value, _ in parts), types.tuple_of(type_ for _, type_ in parts)
    elif kind in ("Any", "Union"):
        return given, declared
    raise _wrong(given, declared, name)


def observed_type(given: Any, name: str) -> Type:
    """The dtype and the sizes of what is given for a tensor input."""
    array, type_ = _argument(given, types.TENSOR, name)
    return types.tensor(type_.dtype, array.shape)


def _as_array(given: Any, declared: Type, name: str) -> Any:
    if not (isinstance(given, (int, float)) or hasattr(given, "__array__")):
        raise _wrong(given, declared, name)
    try:
        return np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(f"the input '{name}' cannot be read as an array: {error}") from error


def _items(given: Any, declared: Type, name: str) -> tuple[list[Any], Type]:
    parts = [_argument(item, declared, name) for item in given]
    joined = types.join_all({type_ for _, type_ in parts}, types.vacant(declared))
    return [value for value, _ in parts], joined if joined.erased is declared.erased else declared


def _wrong(given: Any, declared: Type, name: str) -> Error:
    found = "None" if given is None else f"a {type(given).__name__}"
    return Error(f"the input '{name}' needs a {declared.erased}, but got {found}")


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


def _check_written(values: dict[str, Any], written: frozenset[str]) -> None:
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


def _result(value: Any) -> Any:
    """Broadcast views are read-only in NumPy, so the caller gets a copy of each."""
    if isinstance(value, np.ndarray):
        return value if value.flags.writeable else value.copy()
    if isinstance(value, dict):
        return {key: _result(item) for key, item in value.items()}
    return type(value)(map(_result, value)) if isinstance(value, (list, tuple)) else value
