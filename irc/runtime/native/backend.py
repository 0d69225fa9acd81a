"""The function that `irc.compile` returns for the native back end. It keeps code for each
combination of sizes, and turns to the NumPy back end for whatever native code cannot do."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from itertools import combinations
from typing import Any

import numpy as np

from irc.ir.limits import compiling
from irc.ir.nodes import Graph
from irc.ir.types import Type
from irc.runtime.calling import MOST_SIGNATURES, Compiled, Function
from irc.runtime.native import storage
from irc.runtime.native.compilation import Code, compile_graph
from irc.runtime.native.statements import Status
from irc.runtime.native.views import DOUBLE, Role, Unsupported, View, allocate
from irc.runtime.numpy.source import to_function

_FIRST_GUESS, _LAST_GUESS = 64, 1 << 22  # Of the trips of a `while` loop.
_LAYOUT_QUERIES = ("aten::is_contiguous", "aten::is_set_to")


class NativeCompiled(Compiled):
    def __init__(self, graph: Graph, primitives_for: Callable[[Sequence[Type]], Graph]) -> None:
        super().__init__(graph, primitives_for)
        self._variant_for = lru_cache(MOST_SIGNATURES)(_Variant)
        self._latest: Callable[..., Any] = lambda *args: None

    def __call__(self, *args: Any) -> tuple[Any, ...]:
        results = self._latest(*args)  # It checks the arguments itself.
        return results if results.__class__ is tuple else super().__call__(*args)

    def _build(self, signature: tuple[Type, ...]) -> Function:
        with compiling():
            graph = self._primitives_for(signature)
        in_numpy = lru_cache(1)(lambda: to_function(graph))
        asks_layout = graph.uses(*_LAYOUT_QUERIES)

        def call(*values: Any) -> tuple[Any, ...]:
            arrays: list[Any] = []
            try:
                key = tuple([_key(value, arrays) for value in values])
                if asks_layout and not _lie_plainly(arrays):
                    raise Unsupported("it asks how its inputs lie in memory")
                variant = self._variant_for(graph, key)
                results = variant.run(_passable(arrays, graph, values))
            except Unsupported as reason:
                results = in_numpy()(*values)  # If the arguments are at fault, this says why.
                self.fallbacks.add(f"the whole graph, because {reason}")
                return results
            self.fallbacks.update(variant.code.called)
            if variant.is_direct and not asks_layout:
                self._latest = variant.code.function
            return results

        return call


def _key(value: Any, arrays: list[Any]) -> tuple[Any, Any]:
    """What the code is made for: sizes, structure, and all plain data but floats. Also collects
    the arrays to pass."""
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return np.ndarray, (value.dtype.name, value.shape)
    if isinstance(value, float):
        arrays.append(np.array(value))
        return float, None
    if isinstance(value, (list, tuple)):
        return type(value), tuple([_key(item, arrays) for item in value])
    if isinstance(value, dict):
        return dict, tuple([(name, _key(item, arrays)) for name, item in value.items()])
    if value is None or isinstance(value, (int, str)):
        return type(value), value
    raise Unsupported(f"an input is a {type(value).__name__}")


def _symbolic(key: Any) -> Any:
    kind, content = key
    if kind is np.ndarray:
        return allocate(np.dtype(content[0]), content[1], role=Role.INPUT)
    if kind is float:
        return storage.Number(allocate(DOUBLE, role=Role.INPUT))
    if kind is dict:
        return {name: _symbolic(item) for name, item in content}
    return kind(map(_symbolic, content)) if kind in (list, tuple) else content


def _lie_plainly(arrays: list[Any]) -> bool:
    apart = not any(np.may_share_memory(*pair) for pair in combinations(arrays, 2))
    return apart and all(array.flags.c_contiguous for array in arrays)


def _passable(arrays: list[Any], graph: Graph, values: Sequence[Any]) -> list[Any]:
    written: list[Any] = []
    for parameter, value in zip(graph.inputs, values):
        if parameter.name in graph.written:
            _key(value, written)
    if not all(array.flags.carray for array in written):
        raise Unsupported("it writes an input that is read-only or not contiguous")
    # An equal dtype need not be the same object, as after pickling.
    return [
        np.require(array, requirements=["C", "A", "E"]).view(array.dtype.name) for array in arrays
    ]


class _Variant:
    """The code for one combination of sizes."""

    code: Code

    def __init__(self, graph: Graph, key: tuple[Hashable, ...]) -> None:
        self._graph, self._key = graph, key
        self._guess = _FIRST_GUESS
        self._obstacle: str | None = None
        self.is_direct = False  # Whether the code's arguments and results are the graph's own.
        self._compile()

    def _compile(self) -> None:
        inputs = list(map(_symbolic, self._key))
        try:
            with compiling():
                self.code = compile_graph(self._graph, inputs, self._guess)
        except Unsupported as reason:
            self._obstacle = str(reason)
            return
        tensors = all(isinstance(value, View) for value in (*inputs, *self.code.results))
        self.is_direct = tensors and not self._graph.written and not self.code.called

    def run(self, arrays: list[Any]) -> tuple[Any, ...]:
        while not self._obstacle:
            code = self.code
            try:
                made = code.function(*arrays)
            except MemoryError as error:
                raise Unsupported("its buffers do not fit in memory") from error
            if isinstance(made, tuple):
                found = dict(zip(storage.leaves(code.results), made))
                return tuple(storage.read(code.results, found.__getitem__))
            if code.interruptions:
                raise code.interruptions.pop()
            if made != Status.FULL:
                raise Unsupported("a check failed at run time")
            if self._guess >= _LAST_GUESS or code.draws:
                self._obstacle = "a list grew too long"
            else:
                self._guess *= 4
                self._compile()
        raise Unsupported(self._obstacle)
