"""Resolves `no_grad` and its kin at compile time. Each stop becomes an `aten::detach`."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

from irc.ir.nodes import TRUE, Graph, Node, Value
from irc.ir.op import Sharing
from irc.ir.rewrite import Rewriter
from irc.passes.requires_grad import differentiable_inputs
from irc.passes.variables import Threading
from irc.script import Tensor
from irc.script.templates import run_script

AUTOGRAD_CALLS = ("aten::grad", "aten::backward", "prim::grad")
_KINDS = ("aten::set_grad_enabled", "aten::is_grad_enabled")
# These give each item of a list back as it is, if it has the right size already.
_SIZING = ("aten::broadcast_tensors", "aten::atleast_1d", "aten::atleast_2d", "aten::atleast_3d")
_MODE = "grad mode"


def resolve_grad_mode(graph: Graph) -> Graph:
    """Needs a graph without objects. Grad mode is on when it is called."""
    return _Resolver().run(graph) if graph.uses(*_KINDS) else graph


def without_grad(out: Rewriter, node: Node) -> Sequence[Value]:
    """Rebuild a node as autograd sees it under `no_grad`."""
    op = node.op

    def detached(values: Sequence[Value]) -> list[Value]:
        return list(map(out.detached, values))

    computes = op.differentiable and op.sharing is not Sharing.HOLDS and not op.effect
    if not computes or not any(value.type.holds_tensor for value in node.inputs):
        return out.rebuild(node)
    if op.writes:  # The written tensor keeps its history, as if written through a detached alias.
        results = out.rebuild(node.with_inputs(detached(node.inputs)))
        return [node.inputs[i] for i in op.writes] if op.returns_written else results
    if node.origin and node.origin.op == f"{op.name}_" and _may_have_history(out, node.inputs[0]):
        # It was `t_` or the like. Autograd would keep the old history, and not note the change.
        cause = (
            f"{node.origin.op} under no_grad changes the shape of a tensor that may have history"
        )
        raise node.error(cause, "assign the result of the op without the underscore")
    if op.returns_self:  # Then it is the very tensor, history and all.
        (same,) = run_script(out, op.returns_self, node.inputs)
        return out.branch(same, lambda: node.inputs[:1], lambda: detached(out.rebuild(node)))
    if op.name in _SIZING and node.inputs[0].type.kind == "List":
        return run_script(out, _unchanged_or_detached, (node.inputs[0], *out.rebuild(node)))
    return detached(out.rebuild(node))


def _may_have_history(out: Rewriter, tensor: Value) -> bool:
    node = out.defs.get(tensor)
    return (
        node is None
        or bool(node.blocks)
        or any(v.type.holds_tensor for v in differentiable_inputs(node))
    )


def _unchanged_or_detached(given: list[Tensor], sized: list[Tensor]) -> list[Tensor]:
    return [old if old.size() == new.size() else new.detach() for old, new in zip(given, sized)]


class _Resolver(Threading):
    def __init__(self) -> None:
        super().__init__()
        self.variables[_MODE] = TRUE

    def assigns(self, node: Node) -> Iterable[Hashable]:
        return (_MODE,) if node.kind == "aten::set_grad_enabled" else ()

    def step(self, node: Node) -> Sequence[Value]:
        kind, enabled = node.kind, self.variables[_MODE]
        if node.op.schema and kind in _KINDS:
            if kind == "aten::set_grad_enabled":
                self.variables[_MODE] = node.inputs[0]
            return [enabled] * len(node.outputs)
        if not any(value.type.holds_tensor for value in node.inputs):
            return self.rebuild(node)
        return self.branch(
            enabled, lambda: self.rebuild(node), lambda: without_grad(self, node), node.outputs
        )
