"""The standard pipelines, put together."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import irc.ops  # noqa: F401  Declares the operators.
from irc.errors import Error, choose
from irc.gradient import Gradient
from irc.ir import parser, verifier
from irc.ir.limits import compiling
from irc.ir.nodes import Graph
from irc.ir.verifier import require_graph
from irc.passes.derive import Runs, derive, reached_sources
from irc.passes.dialects import DIALECTS as DIALECTS
from irc.passes.dialects import verify_core
from irc.passes.differentiate import RECOMPUTE as RECOMPUTE
from irc.passes.emit import emit

if TYPE_CHECKING:
    from irc.runtime.calling import Compiled

BACKENDS = ("numpy", "native")


def parse(text: str, *, name: str = "<text>", graph: int | None = None) -> Graph:
    """Read IR text. Errors call it `name`. `graph` picks one of several, counting from 1."""
    if not isinstance(text, str):
        raise Error(f"parse takes text, not a {type(text).__name__}", hint="pass str(graph)")
    if not isinstance(graph, int | None):
        raise Error(f"graph= takes a number from 1 on, not {graph!r}")
    return parser.parse(text, name, graph)


def differentiate(
    graph: Graph,
    wrt: Iterable[str] | None = None,
    *,
    recompute: str = "none",
    dialect: str = "aten",
    static: bool = False,
    inputs: Runs | None = None,
) -> Gradient:
    """The reverse-mode derivative with respect to the inputs named in `wrt`. Given example
    `inputs`, it serves only their dtypes and ranks, and is smaller for that."""
    choose("recompute", recompute, RECOMPUTE)
    choose("dialect", dialect, DIALECTS)
    with compiling():
        return Gradient(
            derive(require_graph(graph), wrt, static, inputs, recompute=recompute), dialect
        )


def jvp(
    graph: Graph,
    wrt: Iterable[str] | None = None,
    *,
    dialect: str = "aten",
    static: bool = False,
    inputs: Runs | None = None,
) -> Graph:
    """Forward mode: (inputs..., tangents...) -> (outputs..., updates..., tangents...)."""
    from irc.passes.differentiate.forward import forward_mode

    choose("dialect", dialect, DIALECTS)
    with compiling():
        primal, sources = reached_sources(require_graph(graph), wrt, static, inputs)
        return emit(forward_mode(primal, sources), primal.inputs, dialect)


def compile(graph: Graph, backend: str = "numpy") -> Compiled:
    """A function from NumPy arrays to a tuple with one item for each result of the graph."""
    from irc.passes.executable import executable

    choose("backend", backend, BACKENDS)
    with compiling():
        return executable(require_graph(graph), backend=backend)


def verify(graph: Graph, dialect: str = "aten") -> None:
    """Raise an `Error` at the first fault of scope, structure or type, or of the dialect."""
    choose("dialect", dialect, DIALECTS)
    verifier.verify(graph)
    if dialect == "core":
        verify_core(graph)
