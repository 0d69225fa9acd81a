"""Finds the writes whose effect cannot be followed at compile time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from irc.ir import types
from irc.ir.dataflow import closure
from irc.ir.nodes import Graph, Node, Value, Values
from irc.ir.op import CAST, Sharing
from irc.ir.types import Type
from irc.passes.ownership import STORED, Ownership, Site

Level = Callable[[Type], bool]  # The types whose writes one round removes.

DETACHES = ("aten::detach", "prim::data")


class Conflict(NamedTuple):
    value: Value  # It changes,
    other: Value  # and this may be the same memory.


def written_operands(node: Node) -> Values:
    return tuple(node.inputs[i] for i in node.op.writes)


class Conflicts(Ownership):
    """A *root* is a value that is not certainly a view of another. A write is direct if nothing but
    its root and that root's views can see it."""

    def __init__(self, graph: Graph, level: Level) -> None:
        super().__init__(graph)
        self.level = level
        self.found: list[Conflict] = []
        self.views: dict[Value, Node] = {}
        self.historied: set[Value] = set()  # Detached views that gain a history of their own.
        self.roots: dict[Value, Value] = {}
        self.writes = {
            node: None
            for node in self.live.position
            if node.op.writes and node.kind != "irc::write_back"
            if level(node.inputs[node.op.writes[0]].type)
        }
        self._inputs = set(graph.inputs)
        self._outer_writes: defaultdict[int, dict[Value, None]] = defaultdict(dict)
        self._find_views()
        self.owned |= self._inputs
        written = [value for node in self.writes for value in written_operands(node)]
        # Each stands for a root and its views, so that no write has to look at all of those.
        self._families = {root: Value(root.type, root.name) for root in map(self.owner_of, written)}
        self.run(written)

    def _find_views(self) -> None:
        for node in self.live.position:
            op = node.op
            narrows = op is CAST and node.inputs[0].type.kind == "Optional"
            detaches = op.name in DETACHES and not self._is_temporary(node.inputs[0])
            if (op.view and op.sharing is Sharing.VIEW) or detaches or narrows:
                self.views[node.outputs[0]] = node
                self.roots[node.outputs[0]] = self.owner_of(node.inputs[0])
        for node in filter(self.brings_history, self.writes):
            targets = map(self._beyond_views, written_operands(node))
            self.historied.update(
                v for v in targets if v in self.views and self.views[v].op is not CAST
            )

    def _is_temporary(self, value: Value) -> bool:
        """Whether it is made only to be detached, as every result under `no_grad` is."""
        node = self.defs.get(value)
        if node is None or node.blocks or node.op.sharing is not Sharing.FRESH:
            return False
        return self.live.uses[value] == [self.live.position[node] + 1]

    def brings_history(self, write: Node) -> bool:
        sources = (
            v for i, v in enumerate(write.inputs) if i not in {*write.op.writes, *write.op.fixed_at}
        )
        return any(map(self._may_have_history, sources))

    def _beyond_views(self, value: Value) -> Value:
        while (node := self.defs.get(value)) and node.op.view and node.op.sharing is Sharing.VIEW:
            value = node.inputs[0]
        return value

    def _may_have_history(self, value: Value) -> bool:
        node = self.defs.get(self._beyond_views(value))
        return value.type.holds_tensor and (node is None or node.op.differentiable)

    def owner_of(self, value: Value) -> Value:
        return self.roots.get(value, value)

    def lend(self, value: Value, borrower: Value, shallow: bool = False) -> None:
        super().lend(value, borrower, shallow)
        if borrower not in self.views and (family := self._families.get(self.owner_of(value))):
            super().lend(family, borrower, shallow)

    def hands_on(self, node: Node) -> bool:
        if not node.outputs or node.outputs[0] in self.views or node.op.writes:
            return False
        op = node.op
        one_tensor = len(node.outputs) == 1 and node.outputs[0].type.kind == "Tensor"
        sources = [
            v for i, v in enumerate(node.inputs) if v.type.holds_tensor and i not in op.fixed_at
        ]
        aliases = op.known and op.sharing in (Sharing.MAYBE, Sharing.VIEW) and one_tensor
        return op is CAST or (
            aliases and sources == [node.inputs[0]] and sources[0].type.kind == "Tensor"
        )

    def visit(self, node: Node, position: int) -> None:
        for value in written_operands(node) if node in self.writes else ():
            root = self.owner_of(value)
            self.forget_finished(self._families[root], position)
            seeing = self.observers(self._families[root], position, False)
            others = [other for other in seeing if self.owner_of(other) is not root]
            if others or root not in self.owned:
                self.found.append(Conflict(value, others[0] if others else root))
            for depth, span in enumerate(self.live.open):
                if span.repeats:
                    self._outer_writes[depth][root] = None

    def move(self, value: Value, site: Site, position: int, taker: Value) -> None:
        if not self.level(types.required(value.type)):
            self.found.append(Conflict(taker, value))
            return
        root = self.owner_of(value)
        self.forget_finished(root, position)
        others = self.observers(root, position, True)
        if value in others and self.live.reads_at(value, position) == 1:
            others = [v for v in others if v is not value or self.live.is_live(v, position)]
        if others or root not in self.owned or root in self._inputs:
            self.found.append(Conflict(taker, others[0] if others else root))

    def leave_loop(self, loop: Node) -> None:
        """What one trip lends to a carry, the next trip's write could change."""
        depth = len(self.live.open) - 1
        params = {param for param in (STORED, *loop.blocks[0].inputs) if self.live.last_use(param)}
        for root in self._outer_writes.pop(depth, {}):
            if self.live.is_outer(root):
                held = params.intersection(self.holders(root))
                self.found += [Conflict(root, param) for param in held]

    def holds_level(self, value: Value) -> bool:
        return types.contains(value.type, self.level)

    def entangled(self) -> set[Value]:
        """Every value that may share memory with one that is in a conflict, or hold such a one."""
        neighbours: defaultdict[Value, list[Value]] = defaultdict(list)
        for first, targets in self.links.items():
            for second in targets:
                if self.holds_level(first) and self.holds_level(second):
                    neighbours[first].append(second)
                    neighbours[second].append(first)
        return closure((conflict.value for conflict in self.found), neighbours.__getitem__)
