"""The function that `irc.compile` returns. It checks its arguments, and keeps code for each
combination of dtypes and ranks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from irc.errors import Error
from irc.ir.limits import compiling
from irc.ir.nodes import Graph
from irc.ir.types import Type
from irc.runtime.arguments import checked_argument
from irc.runtime.numpy.source import to_function
from irc.runtime.overlaps import check_updated, check_written

Function = Callable[..., tuple[Any, ...]]
MOST_SIGNATURES = 64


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
        checked = [
            checked_argument(arg, value.type, value.name) for arg, value in zip(args, inputs)
        ]
        values = [value for value, _ in checked]
        if self._graph.written:
            check_written(dict(zip(self.inputs, values)), self._graph.written)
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


def _result(value: Any) -> Any:
    """Broadcast views are read-only in NumPy, so the caller gets a copy of each."""
    if isinstance(value, np.ndarray):
        return value if value.flags.writeable else value.copy()
    if isinstance(value, dict):
        return {key: _result(item) for key, item in value.items()}
    return type(value)(map(_result, value)) if isinstance(value, (list, tuple)) else value
