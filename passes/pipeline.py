"""The named passes, and their composition.

Each named pass takes any graph and gives one that PyTorch can run or has printed. So any order
works, if gradients are taken before ops are decomposed. A pass that needs a graph without writes
removes them itself, and puts them back.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import attrs

from irc.errors import Error, choose
from irc.ir.deadcode import without_dead_code
from irc.ir.limits import compiling
from irc.ir.nodes import Graph
from irc.ir.verifier import verify
from irc.passes.alias_notes import note_aliases
from irc.passes.cse import cse
from irc.passes.dce import dce
from irc.passes.derive import Runs, derive
from irc.passes.dialects import DIALECTS
from irc.passes.differentiate import RECOMPUTE
from irc.passes.emit import emit
from irc.passes.fold import fold
from irc.passes.inline import inline
from irc.passes.lower import lower
from irc.passes.marks import flags, mark_requires_grad
from irc.passes.prepare import Program
from irc.passes.profile import observed_input_types, profile
from irc.passes.scatters import with_scatters
from irc.passes.specialize import specialize
from irc.passes.subgraphs import REGION, differentiate_regions, subgraphs
from irc.passes.wrt import candidates, wrt_names


@attrs.frozen
class Options:
    wrt: tuple[str, ...] | None = None
    inputs: Runs | None = None
    dialect: str = "aten"
    static: bool = False
    recompute: str = "none"


class Pass(NamedTuple):
    run: Callable[[Graph, Options], Graph]
    summary: str


def _functionalize(graph: Graph, options: Options) -> Graph:
    program = Program(graph, options.wrt)
    return without_dead_code(lower(with_scatters(program.runnable()), tensors=False))


def _lower_autograd(graph: Graph, options: Options) -> Graph:
    program = Program(graph, options.wrt)
    return emit(program.runnable(), (), options.dialect) if program.takes_gradients else graph


def _specialized(graph: Graph, options: Options, dialect: str) -> Graph:
    program = Program(graph, options.wrt, options.static)
    graph = program.runnable()
    given = observed_input_types(graph, options.inputs, options.static) if options.inputs else None
    graph = without_dead_code(specialize(graph, given, static=options.static))
    return emit(graph, graph.inputs, dialect)


def _differentiate(graph: Graph, options: Options) -> Graph:
    if graph.uses(REGION):
        sources = [graph.inputs[i] for i in candidates(graph, options.wrt)[0]]
        active = {value for value, flag in flags(graph, sources, ()).items() if flag}
        return differentiate_regions(graph, active, options.dialect, options.recompute)
    derivative = derive(
        graph, options.wrt, options.static, options.inputs, recompute=options.recompute
    )
    return emit(derivative.joint(), derivative.primal.inputs, options.dialect)


PASSES = {
    "inline": Pass(
        lambda graph, _: inline(graph),
        "put subgraphs in place, without the executor's guards and profiles",
    ),
    "profile": Pass(
        lambda graph, o: profile(graph, o.inputs, o.wrt),
        "run on the inputs, and record each tensor's type in prim::profile nodes",
    ),
    "requires-grad": Pass(
        lambda graph, o: mark_requires_grad(graph, o.wrt), "mark which tensors require grad"
    ),
    "alias": Pass(
        lambda graph, _: note_aliases(graph),
        "say in comments what may share memory, and what each node writes",
    ),
    "functionalize": Pass(
        _functionalize, "replace tensor writes with pure ops and final copies into the inputs"
    ),
    "lower-autograd": Pass(
        _lower_autograd, "replace grad, backward and .grad with the nodes that compute them"
    ),
    "subgraphs": Pass(
        lambda graph, _: subgraphs(graph), "group the largest differentiable regions"
    ),
    "specialize": Pass(
        lambda graph, o: _specialized(graph, o, o.dialect),
        "propagate the inputs' dtypes and ranks behind guards, and fold",
    ),
    "decompose": Pass(
        lambda graph, o: _specialized(graph, o, "core"),
        "specialize, and leave only the primitives of the core dialect",
    ),
    "differentiate": Pass(
        _differentiate, "give the joint graph, or each region its forward and backward graph"
    ),
    "cse": Pass(lambda graph, _: cse(graph), "merge equal nodes"),
    "dce": Pass(lambda graph, _: dce(graph), "drop unused nodes and unseen writes"),
    "fold": Pass(lambda graph, _: fold(graph), "compute what constants decide"),
}
_EMITTING = ("lower-autograd", "specialize", "differentiate")  # These give the chosen dialect.


def _check_order(passes: Sequence[object], dialect: str) -> None:
    lowering = ("decompose", *(_EMITTING if dialect == "core" else ()))
    for position, each in enumerate(passes):
        if each in lowering and "differentiate" in passes[position + 1 :]:
            raise Error(
                f"differentiate must run before {each} leaves the core dialect",
                hint="primitives keep an op's values, but not its gradient at kinks like relu(0)",
            )


class Pipeline:
    """Passes to run in order: names from `PASSES`, and any functions from graph to graph.

    `after_each(name, graph, seconds)` is called with each pass's result.
    """

    def __init__(
        self,
        *passes: str | Callable[[Graph], Graph],
        wrt: Iterable[str] | None = None,
        inputs: Runs | None = None,
        dialect: str = "aten",
        static: bool = False,
        recompute: str = "none",
        verify_each: bool = False,
        after_each: Callable[[str, Graph, float], None] | None = None,
    ) -> None:
        choose("dialect", dialect, DIALECTS)
        choose("recompute", recompute, RECOMPUTE)
        for each in passes:
            if not callable(each):
                choose("pass", each, PASSES)
        _check_order(passes, dialect)
        names = None if wrt is None else tuple(wrt_names(wrt))
        self.passes, self.options = passes, Options(names, inputs, dialect, static, recompute)
        self.verify_each, self.after_each = verify_each, after_each

    def __call__(self, graph: Graph) -> Graph:
        with compiling():
            verify(graph, overloads=False)
            for each in self.passes:
                graph = self._run(each, graph)
        return graph

    def _run(self, each: str | Callable[[Graph], Graph], graph: Graph) -> Graph:
        name = each if isinstance(each, str) else getattr(each, "__name__", type(each).__name__)
        start = time.perf_counter()
        result = PASSES[each].run(graph, self.options) if isinstance(each, str) else each(graph)
        seconds = time.perf_counter() - start
        if not isinstance(result, Graph):
            raise Error(f"the pass {name} returned a {type(result).__name__}, not a graph")
        if self.verify_each:
            try:
                verify(result, overloads=False)
            except Error as error:
                error.cause = f"after the pass {name}: {error.cause}"
                raise
        if self.after_each:
            self.after_each(name, result, seconds)
        return result
