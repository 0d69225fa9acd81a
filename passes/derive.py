"""The standard way from a parsed graph to its derivative."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from irc.errors import Error, raise_first
from irc.ir.nodes import Graph, Value
from irc.passes import opaque
from irc.passes.differentiate import Derivative, reached_inputs, reverse
from irc.passes.outputs import flatten_outputs
from irc.passes.prepare import Program
from irc.passes.refusals import refused_gradients
from irc.passes.wrt import nothing_reached
from irc.script.templates import refusal

Runs = Sequence[Mapping[str, Any]] | Mapping[str, Any]  # Example inputs by name, for each run.


def _primals(
    graph: Graph, wrt: Iterable[str] | None, static: bool, runs: Runs | None
) -> Iterator[tuple[Graph, list[Value]]]:
    """The graph, ready to be differentiated, and its inputs that require grad: first as `wrt` or
    the marks say, then, by default, all that can."""
    program = Program(graph, wrt, static)
    input_types = None
    if runs is not None and len(runs):
        from irc.passes.profile import observed_input_types

        input_types = observed_input_types(program.graph, runs, static)
    for positions in program.candidates:
        primal = program.typed(positions, input_types)
        sources = [primal.inputs[i] for i in positions]
        if found := list(opaque.obstacles(primal)):
            lines = {error.line for error in found}
            raise_first([*found, *(e for e in _missing(primal, sources) if e.line not in lines)])
        if cause := refusal(primal.nodes):
            raise primal.nodes[-1].error(cause)
        if wrt is not None:
            raise_first(refused_gradients(primal, sources))
        yield primal, sources


def _missing(primal: Graph, sources: list[Value]) -> list[Error]:
    """What the sweep would refuse, so that one run lists everything."""
    try:
        reached_inputs(primal, sources)
    except Error as error:
        return [error, *error.others]
    return []


def derive(
    graph: Graph,
    wrt: Iterable[str] | None,
    static: bool = False,
    runs: Runs | None = None,
    flatten: bool = True,
    recompute: str = "none",
) -> Derivative:
    graph = flatten_outputs(graph) if flatten else graph
    for primal, sources in _primals(graph, wrt, static, runs):
        derivative = reverse(primal, sources, only_reached=wrt is None, recompute=recompute)
        if derivative.grads:
            if wrt is None:  # The running statistics are among the sources, but not reached.
                raise_first(refused_gradients(primal, derivative.grads))
            return derivative
    raise nothing_reached(primal, sources)


def reached_sources(
    graph: Graph, wrt: Iterable[str] | None, static: bool, runs: Runs | None
) -> tuple[Graph, list[Value]]:
    """The graph that `derive` would differentiate, and the inputs that would get a gradient."""
    for primal, sources in _primals(flatten_outputs(graph), wrt, static, runs):
        if wrt is not None:
            return primal, sources
        if reached := reached_inputs(primal, sources):
            raise_first(refused_gradients(primal, reached))
            return primal, reached
    raise nothing_reached(primal, sources)
