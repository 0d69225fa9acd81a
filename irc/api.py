"""The standard pipelines, put together."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import irc.ops  # noqa: F401  Declares the operators.
from irc.errors import Document, Error, nearest, raise_first
from irc.gradient import Gradient
from irc.ir import parser
from irc.ir.deadcode import without_dead_code
from irc.ir.limits import compiling
from irc.ir.nodes import Graph
from irc.ir.types import Type
from irc.passes import opaque
from irc.passes.differentiate import reverse
from irc.passes.lower import lower
from irc.passes.prepare import flatten_outputs, for_derivative, for_inputs, prepare
from irc.passes.specialize import every_composite, specialize
from irc.passes.wrt import candidates, nothing_reached

DIALECTS = ("aten",)
RECOMPUTE = ("none",)
BACKENDS = ("numpy",)


def parse(text: str, *, name: str = "<text>", graph: int | None = None) -> Graph:
    """Read IR text. Errors call it `name`. `graph` picks one of several, counting from 1."""
    if not isinstance(text, str):
        raise Error(f"parse takes text, not a {type(text).__name__}", hint="pass str(graph)")
    return parser.parse(text, name, graph)


def decode(data: bytes, name: str) -> str:
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError as error:
        cause = f"the text is not UTF-8: byte {error.start} is {data[error.start]:#04x}"
        raise Error(cause, hint="save it as UTF-8", document=Document(name, "")) from None


def load(path: str | os.PathLike[str], *, graph: int | None = None) -> Graph:
    """Read a file of IR text."""
    name = os.fspath(path)
    try:
        data = Path(name).read_bytes()
    except OSError as error:
        raise Error(f"cannot read it: {error.strerror}", document=Document(name, "")) from None
    return parse(decode(data, name), name=name, graph=graph)


def differentiate(
    graph: Graph,
    wrt: Iterable[str] | None = None,
    *,
    recompute: str = "none",
    dialect: str = "aten",
    static: bool = False,
) -> Gradient:
    """The reverse-mode derivative with respect to the inputs named in `wrt`."""
    _choose("recompute", recompute, RECOMPUTE)
    _choose("dialect", dialect, DIALECTS)
    with compiling():
        prepared = prepare(flatten_outputs(_checked(graph)))
        attempts = candidates(prepared, wrt)
        typed = for_derivative(prepared, static)
        for positions in attempts:
            sources = [typed.inputs[i] for i in positions]
            primal = for_inputs(typed, sources)
            raise_first(opaque.obstacles(primal))
            derivative = reverse(primal, sources, only_reached=wrt is None)
            if derivative.grads:
                return Gradient(derivative)
        raise nothing_reached(primal, sources)


def compile(graph: Graph, backend: str = "numpy") -> Callable[..., tuple[Any, ...]]:
    """A function from NumPy arrays to a tuple with one item for each result of the graph."""
    _choose("backend", backend, BACKENDS)
    from irc.runtime.calling import Compiled

    with compiling():
        prepared = prepare(_checked(graph), guard_overlap=False)  # `Compiled` checks it faster.
        prepared = for_inputs(prepared, [prepared.inputs[i] for i in candidates(prepared, None)[0]])

    def primitives_for(input_types: Sequence[Type]) -> Graph:
        with compiling():
            typed = without_dead_code(specialize(prepared, input_types, every_composite))
            return lower(typed, every_composite)

    return Compiled(prepared, primitives_for)


def _checked(graph: Graph) -> Graph:
    if not isinstance(graph, Graph):
        raise Error(f"expected a graph, not a {type(graph).__name__}", hint="call irc.parse first")
    return graph


def _choose(option: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        hint = nearest(str(value), choices) or f"choose from: {', '.join(choices)}"
        raise Error(f"unknown {option} '{value}'", hint=hint)
