"""Common subexpressions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence

from irc.ir.nodes import Graph, Node, Value
from irc.ir.op import CONSTANT, GET_ATTR, LOOP, Sharing
from irc.ir.rewrite import Rewriter
from irc.passes.alias import AliasAnalysis, Memory


def cse(graph: Graph) -> Graph:
    """Reuse the results of an equal, earlier node, unless a write comes between the two or changes
    a result of either."""
    return _Merger(graph).run(graph)


class _Merger(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.aliases = AliasAnalysis(graph)
        self.versions = Counter[Memory]()  # How often each has been written so far.
        self.returned = self.aliases.reach(graph.outputs) | self.aliases.outside()
        self.taken: set[Hashable] = set()  # The keys whose results the caller may get.

    def visit(self, node: Node) -> Sequence[Value]:
        old = self.original
        if node.op is LOOP or not node.blocks:  # A loop's writes come before its next trip.
            self.versions.update(self.aliases.written(old))
        if not self._may_merge(old):
            return self.keep(node)
        # The text of the attributes tells 0.0 from -0.0. The types hold a trace's `no_grad`.
        results = (value.type for value in node.outputs)
        key = (node.op, node.inputs, repr(node.attrs), *results, self._versions_read(old))
        found: Sequence[Value] | None = self.scope.get(key)
        escapes = self._escapes(old)
        if found is None or (escapes and key in self.taken):  # Two results must stay two tensors.
            found = self.keep(node)
            self.scope.setdefault(key, found)
        if escapes:
            self.taken.add(key)
        return found

    def _may_merge(self, node: Node) -> bool:
        if node.blocks or not (node.op.pure or node.op is GET_ATTR) or _is_unprinted(node):
            return False
        if self.aliases.writes_everything_anywhere and any(v.type.mutable for v in node.inputs):
            return False
        return not any(map(self.aliases.is_written, node.outputs))

    def _versions_read(self, node: Node) -> Hashable:
        """A container op reads the container, and not what that holds."""
        if node.op.sharing is Sharing.HOLDS:
            read = {self.aliases.memory(value) for value in node.inputs if value.type.mutable}
        else:
            read = self.aliases.reach(node.inputs)
        return frozenset((memory, self.versions[memory]) for memory in read & self.aliases.changing)

    def _escapes(self, node: Node) -> bool:
        fresh = node.op.sharing is Sharing.FRESH
        return fresh and not self.returned.isdisjoint(self.aliases.reach(node.outputs))


def _is_unprinted(node: Node) -> bool:
    """Tensor constants that print alike need not be equal."""
    return node.op is CONSTANT and node.outputs[0].type.holds_tensor
