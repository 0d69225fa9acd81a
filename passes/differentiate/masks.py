"""Masks take a byte for each element, so they are often the cheapest thing to save."""

from __future__ import annotations

from collections.abc import Sequence

from irc.ir.builder import Builder
from irc.ir.nodes import TRUE, Literal, Node, literal
from irc.ir.op import TABLE
from irc.script.templates import run_script

_MASKING = {
    f"aten::{name}_backward"
    for name in ("threshold", "hardtanh", "leaky_relu", "hardshrink", "softshrink", "hardsigmoid")
}


def with_mask_shown(node: Node) -> Sequence[Node]:
    """The node, or its decomposition if that reads the forward operand only through a mask."""
    if node.kind not in _MASKING or node.op.decomposition is None:
        return (node,)
    out = Builder()
    out.origin = node.origin
    (result,) = run_script(out, node.op.decomposition, node.inputs)
    if out.raised or not out.nodes or out.nodes[-1].outputs != (result,):
        return (node,)
    *first, last = out.nodes
    return (*first, Node(last.op, last.inputs, node.outputs, last.origin, last.attrs, last.blocks))


def from_its_mask(node: Node) -> Node | None:
    """For a dropout, a node that gives its result again, and draws nothing."""
    if node.kind != "aten::native_dropout":
        return None
    (operand, p, train), (result, mask) = node.inputs, node.outputs
    if train is not TRUE or not isinstance(p, Literal) or p.value >= 1:
        return None
    inputs = (operand, mask, literal(1 / (1 - p.value)))
    op = TABLE.resolve("aten::native_dropout_backward", [value.type for value in inputs])
    return Node(op, inputs, (result,), node.origin)
