"""Undoes what PyTorch's executor did to a graph: subgraphs, guards, fallbacks and profiles."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from irc.ir import types
from irc.ir.nodes import FALSE, NONE, TRUE, Graph, Node, Value, uninitialized
from irc.ir.op import CONSTANT
from irc.ir.rewrite import Rewriter
from irc.ops import gradients

_SUBGRAPHS = {
    "prim::DifferentiableGraph",
    "prim::TensorExprGroup",
    "prim::FusionGroup",
    "prim::CudaFusionGroup",
    "prim::FallbackGraph",
    "prim::fork",
}
_IDENTITIES = {"prim::profile", "prim::profile_ivalue", "aten::wait"}
# Each picks between a specialized arm and a fallback that computes the same.
_CHECKS = {
    "prim::RequiresGradCheck",
    "prim::TypeCheck",
    "prim::TensorExprDynamicGuard",
    "prim::CudaFusionGuard",
}
_UNDEFINED_TESTS = {"prim::AutogradAnyNonZero", "prim::AutogradAllZero", "prim::AutogradAllNonZero"}
_KINDS = (
    *_SUBGRAPHS,
    *_IDENTITIES,
    *_CHECKS,
    *_UNDEFINED_TESTS,
    *("prim::ConstantChunk", "prim::BroadcastSizes"),
    *("prim::GradOf", "prim::AutogradZero", "prim::AutogradAdd"),
)


def inline(graph: Graph) -> Graph:
    """Put each subgraph's nodes in its place. The marks on values go too: the executor's say that
    nothing requires grad."""
    return _Inliner().run(graph) if has_executor_nodes(graph) else graph


def has_executor_nodes(graph: Graph) -> bool:
    return graph.uses(*_KINDS)


def _is_whole(node: Node) -> bool:
    kinds = [types.required(value.type).kind for value in node.inputs]
    if node.kind == "prim::ConstantChunk":
        return kinds == ["Tensor"] and all(type(node.attr(key)) is int for key in ("chunks", "dim"))
    if node.kind == "prim::BroadcastSizes":
        return bool(kinds) and all(value.type.erased is types.INTS for value in node.inputs)
    if node.kind == "prim::AutogradAdd":
        return len(kinds) == 2 and set(kinds) <= {"Tensor", "NoneType"}
    if node.kind == "prim::GradOf":
        return len(node.blocks) == 1
    if node.kind in ("prim::profile", "prim::profile_ivalue", *_CHECKS):
        if node.kind in _CHECKS and [value.type for value in node.outputs[-1:]] != [types.BOOL]:
            return False
        passed = node.outputs[: len(node.outputs) - (node.kind in _CHECKS)]
        return len(passed) <= len(node.inputs) and all(
            types.accepts(b.type.erased, a.type.erased)
            or types.accepts(a.type.erased, b.type.erased)
            for a, b in zip(node.inputs, passed)
        )
    return node.kind != "prim::CallFunction" or bool(kinds)


class _Inliner(Rewriter):
    """An undefined tensor becomes None. Tensor inputs are defined, so every test for one folds."""

    def visit(self, node: Node) -> Sequence[Value]:
        kind, inputs = node.kind, node.inputs
        if not _is_whole(node):
            raise node.error(
                f"{kind} does not have the operands, attributes or blocks that it needs"
            )
        if kind in _SUBGRAPHS:
            return self._inline_subgraph(node)
        if kind in _IDENTITIES:
            return inputs
        if kind in _CHECKS:
            return (*inputs[: len(node.outputs) - 1], TRUE)
        if kind in _UNDEFINED_TESTS:
            defined = [value is not NONE for value in inputs]
            holds = all(defined) if kind == "prim::AutogradAllNonZero" else any(defined)
            return (TRUE if holds != (kind == "prim::AutogradAllZero") else FALSE,)
        if kind == "prim::AutogradZero":
            return (NONE,)
        if kind == "prim::AutogradAdd":
            return (gradients.add(self, inputs[0], inputs[1]),)
        if kind == "prim::GradOf":
            defined_any = any(value is not NONE for value in inputs)
            return self.inline(node.blocks[0]) if defined_any else [NONE] * len(node.outputs)
        if kind == "prim::ConstantChunk":
            pieces = self.call("aten::chunk", inputs[0], node.attr("chunks"), node.attr("dim"))
            return self.unpack(pieces, len(node.outputs), node.outputs)
        if kind == "prim::BroadcastSizes":
            return (reduce(lambda a, b: self.call(kind, a, b), inputs),)
        if kind == "prim::CallFunction" and self._is_fallback(inputs[0]):
            self.fail("the executor's fallback for these inputs is not in the text")
            return [uninitialized(value.type) for value in node.outputs]
        return self.rebuild(node)

    def _inline_subgraph(self, node: Node) -> Sequence[Value]:
        body = node.attr("Subgraph")
        if not isinstance(body, Graph):
            raise node.error(f"the body of {node.kind} is not in the text")
        if len(body.inputs) != len(node.inputs) or len(body.outputs) < len(node.outputs):
            raise node.error(f"{node.kind} does not match the inputs and results of its body")
        self.env.update(zip(body.inputs, node.inputs))
        return self.inline(body)[: len(node.outputs)]  # The rest are its saved values.

    def _is_fallback(self, function: Value) -> bool:
        node = self.defs.get(function)
        return bool(node and node.op is CONSTANT and node.attr("fallback"))
