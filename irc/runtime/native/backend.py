"""The function that `irc.compile` returns for the native back end. It keeps code for each
combination of sizes, and turns to the NumPy back end for whatever native code cannot do."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from irc.ir import op as ops
from irc.ir.limits import compiling
from irc.ir.nodes import TRUE, Block, Graph
from irc.ir.types import Type
from irc.runtime.calling import MOST_SIGNATURES, Compiled, Function
from irc.runtime.native.compilation import Code, compile_graph
from irc.runtime.native.statements import Status
from irc.runtime.native.tracing import storage
from irc.runtime.native.views import DOUBLE, INT, TOO_LARGE, Role, Unsupported, View, allocate
from irc.runtime.numpy.kernels.draws import bookmark
from irc.runtime.numpy.source import to_function

_FIRST_GUESS, _LAST_GUESS = 64, 1 << 22  # Of the trips of a `while` loop.
_FIRST_ROOM = 1 << 13  # For the trips of a nest of them.
_SMALL_ARENA = 4 << 20
_MOST_FIXED_INTEGERS = 4
_LAYOUT_QUERIES = ("aten::is_contiguous", "aten::is_set_to")


class NativeCompiled(Compiled):
    def __init__(self, graph: Graph, primitives_for: Callable[[Sequence[Type]], Graph]) -> None:
        super().__init__(graph, primitives_for)
        self._variant_for = lru_cache(MOST_SIGNATURES)(_Variant)
        self._keys_like = lru_cache(MOST_SIGNATURES)(lambda loose: set[Hashable]())
        self._latest: Callable[..., Any] = lambda *args: None

    def __call__(self, *args: Any) -> tuple[Any, ...]:
        try:
            results = self._latest(*args)  # It checks the arguments itself.
        except MemoryError:
            results = None
        return results if results.__class__ is tuple else super().__call__(*args)

    def _build(self, signature: tuple[Type, ...]) -> Function:
        with compiling():
            graph = self._primitives_for(signature)
        in_numpy = lru_cache(1)(lambda: to_function(graph))
        asks_layout = graph.uses(*_LAYOUT_QUERIES)

        def call(*values: Any) -> tuple[Any, ...]:
            try:
                variant, arrays = self._choose(graph, values)
                if asks_layout and not _lie_plainly(arrays):
                    raise Unsupported("it asks how its inputs lie in memory")
                results = variant.run(_passable(arrays, graph, values))
            except Unsupported as reason:
                results = in_numpy()(*values)  # If the arguments are at fault, this says why.
                self.fallbacks.add(f"the whole graph, because {reason}")
                return results
            self.fallbacks.update(variant.code.called)
            if variant.shortcut and not asks_layout:
                self._latest = variant.shortcut
            return results

        return call

    def _choose(self, graph: Graph, values: Sequence[Any]) -> tuple[_Variant, list[Any]]:
        """Integers are compiled in, as they often are sizes, until they have kept changing."""
        arrays: list[Any] = []
        key = _key(values, arrays)
        if any(type(value) is int for value in values):
            with_integers: list[Any] = []
            loose = _key(values, with_integers, passed=(float, int))
            seen = self._keys_like(loose)
            if len(seen) < _MOST_FIXED_INTEGERS:
                seen.add(key)
            if key not in seen and not (variant := self._variant_for(graph, loose)).obstacle:
                return variant, with_integers
        return self._variant_for(graph, key), arrays


def _key(value: Any, arrays: list[Any], passed: tuple[type, ...] = (float,)) -> tuple[Any, Any]:
    """What the code is made for: sizes, structure, and all plain data but the numbers that are
    `passed` at run time. Also collects the arrays to pass."""
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return np.ndarray, (value.dtype.str, value.shape)
    if isinstance(value, passed) and np.array(value).dtype in (DOUBLE, INT):
        arrays.append(np.array(value))
        return storage.Number, arrays[-1].dtype
    if isinstance(value, (list, tuple)):
        return type(value), tuple([_key(item, arrays, passed) for item in value])
    if isinstance(value, dict):
        return dict, tuple([(name, _key(item, arrays, passed)) for name, item in value.items()])
    if value is None or isinstance(value, (int, str)):
        return type(value), value
    raise Unsupported(f"an input is a {type(value).__name__}")


def _symbolic(key: Any) -> Any:
    kind, content = key
    if kind is np.ndarray:
        return allocate(np.dtype(content[0]), content[1], role=Role.INPUT)
    if kind is storage.Number:
        return storage.Number(allocate(content, role=Role.INPUT))
    if kind is dict:
        return {name: _symbolic(item) for name, item in content}
    return kind(map(_symbolic, content)) if kind in (list, tuple) else content


def _lie_plainly(arrays: list[Any]) -> bool:
    spans = sorted(np.lib.array_utils.byte_bounds(array) for array in arrays if array.size)
    apart = all(end <= start for (_, end), (start, _) in pairwise(spans))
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
        (array if array.flags.c_contiguous and array.flags.aligned else array.copy()).view(
            array.dtype.str
        )
        for array in arrays
    ]


def _taking_numbers(function: Callable[..., Any], inputs: Sequence[Any]) -> Callable[..., Any]:
    """Lets code that takes arrays take the graph's own arguments."""
    plain = [(i, value) for i, value in enumerate(inputs) if not isinstance(value, View)][::-1]

    def call(*args: Any) -> Any:
        if len(args) != len(inputs):
            return None
        arrays = list(args)
        for place, expected in plain:
            given = args[place]
            if type(expected) is storage.Number and type(given) in (int, float):
                arrays[place] = np.array(given)
            elif type(given) is type(expected) and given == expected:
                del arrays[place]
            else:
                return None
        return function(*arrays)

    return call if plain else function


def _while_depth(block: Block) -> int:
    depths = [
        _while_depth(inner) + (node.op is ops.LOOP and inner.outputs[0] is not TRUE)
        for node in block.nodes
        for inner in node.blocks
    ]
    return max(depths, default=0)


class _Variant:
    """The code for one combination of sizes."""

    code: Code

    def __init__(self, graph: Graph, key: Hashable) -> None:
        self._graph, self._key = graph, key
        # The room for nested loops multiplies.
        with compiling():
            self._nesting = max(_while_depth(graph), 1)
        self._guess = max(min(_FIRST_GUESS, int(_FIRST_ROOM ** (1 / self._nesting))), 2)
        self.obstacle: str | None = None
        self.shortcut: Callable[..., Any] | None = None  # Gives a tuple if it could serve a call.
        self._compile()

    def _compile(self) -> None:
        try:
            inputs = _symbolic(self._key)
            with compiling():
                self.code = compile_graph(self._graph, inputs, self._guess)
        except Unsupported as reason:
            self.obstacle = str(reason)
            return
        except MemoryError:
            self.obstacle = TOO_LARGE
            return
        flat = not any(isinstance(value, (list, tuple, dict)) for value in inputs)
        tensors = all(isinstance(value, View) for value in self.code.results)
        if flat and tensors and not self._graph.written and not self.code.draws:
            self.shortcut = _taking_numbers(self.code.function, inputs)

    def run(self, arrays: list[Any]) -> tuple[Any, ...]:
        while not self.obstacle:
            code = self.code
            # A run that is given up must leave its draws to the one that takes its place.
            rewind = bookmark() if code.draws else lambda: None
            try:
                made = code.function(*arrays)
            except MemoryError as error:
                rewind()
                raise Unsupported(TOO_LARGE) from error
            if isinstance(made, tuple):
                found = dict(zip(storage.leaves(code.results), made))
                return tuple(storage.read(code.results, found.__getitem__))
            rewind()
            if made != Status.FULL:
                raise Unsupported("a check failed at run time")
            if self._guess >= _LAST_GUESS:
                self.obstacle = "a list grew too long"
            else:
                # Room that is not used is never touched, so it is cheaper than compiling again.
                growth = 16 if code.arena_bytes < _SMALL_ARENA else 4
                self._guess *= max(growth // self._nesting**2, 2)
                self._compile()
        raise Unsupported(self.obstacle)
