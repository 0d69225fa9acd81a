"""Runs a graph on example inputs, and records what each tensor was in `prim::profile` nodes."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any

from irc.errors import Error
from irc.ir import types
from irc.ir.nodes import Constant, Graph, Node, Value, literal, walk
from irc.ir.op import TABLE
from irc.ir.rewrite import Rewriter, rewrite
from irc.ir.types import Type
from irc.passes.executable import executable
from irc.passes.marks import PROFILE, flags
from irc.passes.prepare import as_function
from irc.passes.wrt import InputNames, candidates

Run = Mapping[str, Any]


def arguments(graph: Graph, run: Run, names: Sequence[str] | None = None) -> list[Any]:
    """A run's values in the order of the inputs. One that it does not give is None."""
    names = [value.name for value in graph.inputs] if names is None else names
    if not isinstance(run, Mapping):
        cause = f"example inputs go by name, but one run is a {type(run).__name__}"
        raise Error(cause, hint="pass inputs={'x': x}, or a list of such dicts")
    position = InputNames(names).position
    given = {position(name): value for name, value in run.items()}
    return [given.get(i) for i in range(len(names))]


def observed_input_types(
    graph: Graph, runs: Sequence[Run] | Run, sizes: bool = False
) -> list[Type]:
    """The inputs' types, with what the tensors of all runs have in common."""
    from irc.runtime.arguments import observed_type

    found = [types.unmarked(value.type, sizes) for value in graph.inputs]
    columns = zip(*(arguments(graph, run) for run in _listed(runs)))
    for i, (value, column) in enumerate(zip(graph.inputs, columns)):
        if value.type.kind == "Tensor" and all(given is not None for given in column):
            seen = types.join_all(observed_type(given, value.name) for given in column)
            found[i] = types.unmarked(seen, sizes)
    return found


def _listed(runs: Sequence[Run] | Run) -> Sequence[Run]:
    return runs if isinstance(runs, Sequence) else [runs]


def profile(
    graph: Graph, runs: Sequence[Run] | Run | None, wrt: Sequence[str] | None = None
) -> Graph:
    """Put a `prim::profile` before each use of a tensor. Several runs merge, with each other and
    with the profiles that the graph has. Subgraphs are inlined, and attributes become inputs."""
    if not runs:
        raise Error("the profile pass needs inputs to run on", hint="pass --inputs or --set")
    earlier = _earlier_profiles(graph)
    graph = as_function(graph)
    probed = _probe(graph, _observe)
    seen = _run(probed, _listed(runs), wrt)
    required = flags(graph, [graph.inputs[i] for i in candidates(graph, wrt)[0]], ())

    def record(out: Rewriter, value: Value, site: int) -> Value:
        type_ = _merged([seen.get(site), earlier.get(value.name)], required.get(value))
        attrs = (("profiled_type", type_), ("seen_none", 0))
        like = (Value(types.TENSOR, value.name),)
        return out.add(TABLE.resolve(PROFILE, ()), (out.env.get(value, value),), like, attrs)[0]

    return _probe(graph, record)


def _earlier_profiles(graph: Graph) -> dict[str, Type]:
    nodes = (node for node in walk(graph.nodes) if node.kind == PROFILE and node.inputs)
    found = ((node.inputs[0].name, node.attr("profiled_type", types.TENSOR)) for node in nodes)
    return {name: type_ for name, type_ in found if type_.dtype is not None}


def _probe(graph: Graph, probe: Callable[[Rewriter, Value, int], Value]) -> Graph:
    """The graph with `probe(out, old value, number)` in place of each use of a tensor."""
    sites = count()

    def probed(out: Rewriter, old: Sequence[Value], new: Sequence[Value]) -> list[Value]:
        return [
            probe(out, value, next(sites))
            if value.type.kind == "Tensor" and not isinstance(value, Constant)
            else mapped
            for value, mapped in zip(old, new)
        ]

    def visit(node: Node, out: Rewriter) -> Sequence[Value]:
        return out.keep(node.with_inputs(probed(out, out.original.inputs, node.inputs)))

    result = rewrite(graph, visit)
    out = Rewriter()
    outputs = probed(out, result.outputs, result.outputs)
    return result.replace(nodes=[*result.nodes, *out.nodes], outputs=outputs)


def _observe(out: Rewriter, value: Value, site: int) -> Value:
    out.apply("irc::observe", (value, literal(site)))
    return value


def _run(probed: Graph, runs: Sequence[Run], wrt: Sequence[str] | None) -> dict[int, Type]:
    from irc.runtime.observations import observing

    function = executable(probed, wrt)
    with observing() as seen:
        for run in runs:  # The program may write its inputs.
            function(*copy.deepcopy(arguments(probed, run, function.inputs)))
    return seen


def _merged(observed: Sequence[Type | None], requires_grad: bool | None) -> Type:
    """A use that never ran stays a plain `Tensor`."""
    known = [type_ for type_ in observed if type_]
    if not known:
        return types.TENSOR
    joined = types.join_all(types.unmarked(type_, sizes=True) for type_ in known)
    marks = types.Marks(requires_grad=bool(requires_grad) and joined.holds_float, device="cpu")
    return types.make("Tensor", (), joined.dtype, joined.shape, marks)
