"""Replaces each gradient that a program takes itself with the nodes that compute it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from irc.errors import raise_first
from irc.ir.nodes import NONE, Block, Graph, Node, Value
from irc.ir.rewrite import Rewriter, rewrite
from irc.ops.autograd import GRAD
from irc.passes.differentiate.residuals import Connected, connect
from irc.passes.differentiate.reverse import ReverseSweep
from irc.passes.differentiate.shares import Share
from irc.passes.requires_grad import varied
from irc.passes.specialize import refold
from irc.script import Tensor, aten
from irc.script.templates import run_script


def lower_gradients(graph: Graph, sources: Sequence[Value]) -> Graph:
    """Needs a specialized graph whose calls `name_sources` has seen. `sources` are the inputs that
    require grad. The first call goes first, since a later one may differentiate its result."""
    while GRAD in graph.ops:
        graph = refold(_lower_first(graph, sources))
    return rewrite(graph, _without_markers)


def _without_markers(node: Node, out: Rewriter) -> Sequence[Value]:
    return node.inputs if node.kind in ("irc::track", "irc::leaf") else out.keep(node)


def _up_to_call(block: Block) -> tuple[list[Value], list[Node]] | None:
    """The parameters and the nodes that are in scope at the first call, which comes last."""
    for index, node in enumerate(block.nodes):
        if node.op is GRAD:
            return list(block.inputs), list(block.nodes[: index + 1])
        for inner in node.blocks:
            if found := _up_to_call(inner):
                return [*block.inputs, *found[0]], [*block.nodes[:index], *found[1]]
    return None


def _lower_first(graph: Graph, sources: Sequence[Value]) -> Graph:
    found = _up_to_call(graph)
    assert found
    inputs, (*nodes, call) = found
    outputs, seeds, create_graph, _, *asked = call.inputs
    sweep = ReverseSweep(inputs, nodes, varied(nodes, asked))
    sweep.origin = call.origin
    sweep.accumulate(outputs, Share(_seeds(sweep, outputs, seeds)))
    shares = _sweep_to_sources(sweep, nodes, asked, varied(graph.nodes, sources))
    raise_first(sweep.obstacles)
    sweep.origin = call.origin

    def result(share: Share | None) -> Value:
        value = sweep.optional(share)
        return sweep.branch(create_graph, lambda: [value], lambda: [sweep.detached(value)])[0]

    results = [result(shares.get(value)) for value in asked]
    return _Splicer(call, connect(sweep, inputs, nodes, results), results).run(graph)


def _seeds(sweep: ReverseSweep, outputs: Value, given: Value) -> Value:
    def seed(output: Value, grad: Value = NONE) -> Value:
        size, dtype, device = (
            sweep.call(q, output) for q in ("aten::size", "prim::dtype", "prim::device")
        )
        return run_script(sweep, _seed, (grad, size, dtype, device))[0]

    return sweep.if_some(
        given,
        lambda some: sweep.map_list(seed, outputs, some),
        lambda: sweep.map_list(seed, outputs),
    )


def _seed(grad: Tensor, size: list[int], dtype: int, device: Any) -> Tensor:
    if grad is None:
        if math.prod(size) != 1:
            raise RuntimeError("a gradient can be left out only for an output of one element")
        return aten.ones(size, dtype=dtype, device=device)
    if grad.size() != size:
        raise RuntimeError("a gradient must have the size of its output")
    return grad.to(dtype)


def _sweep_to_sources(
    sweep: ReverseSweep, nodes: list[Node], asked: Sequence[Value], required: set[Value]
) -> dict[Value, Share | None]:
    """A source's history starts at its node, or at `requires_grad_()` if it had none before."""
    starts = {value: i for i, node in enumerate(nodes) for value in node.outputs if value in asked}
    for i, node in reversed(list(enumerate(nodes))):
        if node.kind == "irc::leaf" and node.inputs[0] in asked and node.inputs[0] not in required:
            starts[node.inputs[0]] = i
    shares, end = {}, len(nodes)
    for value in sorted(dict.fromkeys(asked), key=lambda v: -starts.get(v, -1)):
        start = starts.get(value, -1)
        sweep.sweep(nodes[start + 1 : end])
        shares[value], end = sweep.level.totals.get(value), start + 1
    return shares


class _Splicer(Rewriter):
    def __init__(self, call: Node, connected: Connected, results: Sequence[Value]) -> None:
        super().__init__()
        self.replaced, self.connected, self.results = call, connected, results

    def visit(self, node: Node) -> Sequence[Value]:
        if self.original is self.replaced:
            self.nodes += (*self.connected.first, *self.connected.backward)
            return [self.coerce(new, old.type) for new, old in zip(self.results, node.outputs)]
        if self.original not in self.connected.forward:
            return self.keep(node)
        self.nodes += self.connected.forward[self.original]
        return node.outputs
