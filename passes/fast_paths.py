"""Arms that a model takes only in inference. A gradient that would pass one makes it raise."""

from __future__ import annotations

from collections.abc import Sequence

from irc.ir.nodes import Graph, Node, Value, uninitialized, walk
from irc.ir.op import IF, Op
from irc.ir.rewrite import Rewriter, rewrite
from irc.passes.requires_grad import differentiable_inputs, varied

# `nn.TransformerEncoder` uses nested tensors, which we do not know, only if nothing requires grad.
_NESTING = ("aten::_nested_tensor_from_mask", "aten::to_padded_tensor")


def is_for_inference(op: Op) -> bool:
    return op.inference_only or (not op.known and op.name in _NESTING)


def fast_paths(graph: Graph, wrt: Sequence[Value]) -> list[Node]:
    """The ops in `If` arms that a gradient would pass, and PyTorch cannot differentiate."""
    active = varied(graph.nodes, wrt)
    branches = (node for node in walk(graph.nodes) if node.op is IF)
    return [
        node
        for branch in branches
        for block in branch.blocks
        for node in block.nodes
        if is_for_inference(node.op) and not active.isdisjoint(differentiable_inputs(node))
    ]


def without_fast_paths(graph: Graph, wrt: Sequence[Value]) -> Graph:
    doomed = set(fast_paths(graph, wrt))

    def visit(node: Node, out: Rewriter) -> Sequence[Value]:
        if out.original not in doomed:
            return out.keep(node)
        out.fail(f"{node.kind} has no derivative: this path is for inference only")
        return [uninitialized(value.type) for value in node.outputs]

    return rewrite(graph, visit)
