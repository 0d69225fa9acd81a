"""Constant folding."""

from __future__ import annotations

from collections.abc import Sequence

from irc.ir import op as ops
from irc.ir.emitter import constant
from irc.ir.nodes import Graph, Node, Value
from irc.ir.op import Sharing
from irc.ir.rewrite import Rewriter
from irc.passes.alias import AliasAnalysis


def fold(graph: Graph) -> Graph:
    """Compute what constants decide: numbers, containers that nothing writes, and branches. Tensor
    ops stay as they are, and no annotation is relied on."""
    return _Folder(AliasAnalysis(graph)).run(graph)


class _Folder(Rewriter):
    def __init__(self, aliases: AliasAnalysis) -> None:
        super().__init__(pure=True)
        self.aliases = aliases

    def visit(self, node: Node) -> Sequence[Value]:
        op, old = node.op, self.original
        if op is ops.IF and (decided := self.decided(node.inputs[0])) is not None:
            return self.inline(node.blocks[0 if decided else 1])
        if op is ops.LOOP and self._never_runs(node):
            return node.inputs[2:]
        plain = op.python or op.sharing is Sharing.HOLDS or op in (ops.CONSTANT, ops.IS_INSTANCE)
        containers = [v for v in old.inputs + old.outputs if v.type.kind != "Tensor"]
        if (
            plain
            and op.pure
            and not any(map(self.aliases.is_written, containers))
            and not _is_marked(node)
        ):
            return self.rebuild(node)
        outputs = self.keep(node)
        for value in outputs:
            del self.defs[value]  # No fold may look through it: it may be written, or be a hint.
        return outputs

    def _never_runs(self, loop: Node) -> bool:
        trips = constant(loop.inputs[0])
        return self.decided(loop.inputs[1]) is False or (isinstance(trips, int) and trips <= 0)


def _is_marked(node: Node) -> bool:
    """The items that a trace unpacks carry its only sign of `no_grad`."""
    return any(
        value.type.marks.requires_grad is False and value.type.holds_float for value in node.outputs
    )
