"""Decides where lowering must copy, so that every other update can work in place."""

from __future__ import annotations

from irc.ir.nodes import Graph, Node, Value
from irc.ir.op import CAST, IF, LOOP, View
from irc.passes.ownership import Ownership, Site


def takes_over(node: Node) -> bool:
    """Whether the result may be updated in place of the first operand. View or copy, a reshape of
    what is owned and dead is owned."""
    return node.op is CAST or node.kind == "aten::reshape"


class CopyPlan(Ownership):
    def __init__(self, graph: Graph, tensors: bool) -> None:
        super().__init__(graph)
        self.copied: set[Site] = set()
        self.cloned: set[Value] = set()  # Small views, copied in place of their large base.
        self.same: dict[Value, Value] = {}  # The older value that is the very same object.
        self.updates = {
            node
            for node in self.live.position
            if node.op.in_place and (tensors or node.outputs[0].type.kind != "Tensor")
        }
        self.run(node.inputs[0] for node in self.updates)

    def hands_on(self, node: Node) -> bool:
        return takes_over(node)

    def visit(self, node: Node, position: int) -> None:
        if node in self.updates:
            self.move(node.inputs[0], (node, 0), position, node.outputs[0])

    def move(self, value: Value, site: Site, position: int, taker: Value) -> None:
        free = value in self.owned and self.live.reads_at(value, position) == 1
        views = self._views_in_the_way(value, value, position) if free else None
        if views is None or self.live.is_live(value, position):
            self.copied.add(site)
        else:
            self.cloned.update(views)

    def _views_in_the_way(self, value: Value, root: Value, position: int) -> list[Value] | None:
        """The smallest partial views through which `value` is still in use. None if it is in use
        in any other way."""
        views, pending, seen = [], [value], {value}
        while pending:
            for borrower in self.borrowers_of(pending.pop(), root):
                if borrower in seen or borrower in self.cloned:
                    continue
                seen.add(borrower)
                node = self.defs.get(borrower)
                used = self.live.is_used(borrower, position)
                if node and node.op.view is View.PART:
                    inner = None if used else self._views_in_the_way(borrower, root, position)
                    views += [borrower] if inner is None else inner
                elif used:
                    return None
                else:
                    pending.append(borrower)
        return views

    def is_invariant(self, loop: Node, index: int) -> bool:
        """Whether a carry is one object on every trip, once its updates work in place."""
        (body,) = loop.blocks
        copied = (body, index + 1) in self.copied
        return not copied and self._oldest(body.outputs[index + 1]) is body.inputs[index + 1]

    def _oldest(self, value: Value) -> Value:
        """The first name of the object that `value` is."""
        chain = []
        while value not in self.same and (older := self._older(value)):
            chain.append(value)
            value = older
        oldest = self.same.get(value, value)
        self.same.update(dict.fromkeys([*chain, value], oldest))
        return oldest

    def _older(self, value: Value) -> Value | None:
        node = self.defs.get(value)
        if node in self.updates:
            return None if (node, 0) in self.copied else node.inputs[0]
        if node is None or not node.blocks or value not in self.wanted and node.op is IF:
            return None
        index = node.outputs.index(value)
        if node.op is LOOP:
            handed_on = (node, index + 2) not in self.copied and self.is_invariant(node, index)
            return node.inputs[index + 2] if handed_on else None
        first, second = (self._oldest(block.outputs[index]) for block in node.blocks)
        copied = any((block, index) in self.copied for block in node.blocks)
        return first if first is second and not copied else None
