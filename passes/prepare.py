"""From a graph as PyTorch prints it to one that can be differentiated or compiled."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from irc.ir.builder import Builder
from irc.ir.deadcode import without_dead_code
from irc.ir.nodes import Graph, Node, Value, uninitialized, walk
from irc.ir.op import CONSTANT, IF, TUPLE
from irc.ir.rewrite import Rewriter, rewrite
from irc.ir.verifier import verify
from irc.passes.grad_mode import resolve_grad_mode
from irc.passes.inline import inline
from irc.passes.lift import lift_attributes, lift_constants
from irc.passes.requires_grad import answer_requires_grad, differentiable_inputs, varied
from irc.passes.specialize import specialize, without_rule
from irc.passes.traces import read_trace


def flatten_outputs(graph: Graph) -> Graph:
    """Each tuple among the program's own outputs gives way to its items, depth first."""
    count = len(graph.outputs) - len(graph.updates)
    if all(value.type.kind != "Tuple" for value in graph.outputs[:count]):
        return graph
    out = Builder(pure=False)
    out.defs = {node.outputs[0]: node for node in graph.nodes if node.op is TUPLE}

    def leaves(value: Value) -> Iterator[Value]:
        if value.type.kind != "Tuple":
            yield value
            return
        for item in out.unpack(value):
            yield from leaves(item)

    outputs = [leaf for value in graph.outputs[:count] for leaf in leaves(value)]
    return graph.replace(
        nodes=[*graph.nodes, *out.nodes], outputs=[*outputs, *graph.outputs[count:]]
    )


def as_function(graph: Graph) -> Graph:
    """A graph with no subgraphs, objects, tensor constants or grad mode. It may still write."""
    verify(graph, overloads=False)
    for step in (inline, lift_attributes, lift_constants, read_trace, resolve_grad_mode):
        graph = step(graph)
    return graph


def prepare(graph: Graph, guard_overlap: bool = True) -> Graph:
    """`as_function`, and with no writes but final copies into the inputs."""
    graph = as_function(graph)
    if any(op.writes for op in graph.ops):
        from irc.passes.functionalize import functionalize

        graph = functionalize(graph, guard_overlap)
    return graph


def for_derivative(graph: Graph, static: bool = False) -> Graph:
    """A prepared graph, specialized, with each op that has no rule decomposed."""
    graph = specialize(graph, expands=without_rule, static=static)
    if any(not op.known or op is CONSTANT for op in graph.ops):
        graph = without_dead_code(graph)
    return graph


def for_inputs(graph: Graph, wrt: Sequence[Value]) -> Graph:
    """Settle what depends on which inputs require grad. The graph keeps its inputs."""
    if graph.uses("prim::requires_grad"):
        graph = _refold(answer_requires_grad(graph, wrt))
    if any(op.inference_only for op in graph.ops):
        graph = _refold(_without_fast_paths(graph, wrt))
    return graph


def _refold(graph: Graph) -> Graph:
    return rewrite(graph, lambda node, out: out.rebuild(node), pure=True)


def fast_paths(graph: Graph, wrt: Sequence[Value]) -> list[Node]:
    """The ops in `If` arms that a gradient would pass, and PyTorch cannot differentiate."""
    active = varied(graph.nodes, wrt)
    branches = (node for node in walk(graph.nodes) if node.op is IF)
    return [
        node
        for branch in branches
        for block in branch.blocks
        for node in block.nodes
        if node.op.inference_only and not active.isdisjoint(differentiable_inputs(node))
    ]


def _without_fast_paths(graph: Graph, wrt: Sequence[Value]) -> Graph:
    doomed = set(fast_paths(graph, wrt))

    def visit(node: Node, out: Rewriter) -> Sequence[Value]:
        if out.original not in doomed:
            return out.keep(node)
        out.fail(f"{node.kind} has no derivative: this path is for inference only")
        return [uninitialized(value.type) for value in node.outputs]

    return rewrite(graph, visit)
