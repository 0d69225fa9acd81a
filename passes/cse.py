"""Common subexpressions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence

from irc.ir.nodes import Graph, Node, Value
from irc.ir.op import CONSTANT, GET_ATTR, LOOP, Sharing
from irc.ir.rewrite import Rewriter, rewrite
from irc.passes.alias import AliasAnalysis, Memory


def cse(graph: Graph) -> Graph:
    """Reuse the results of an equal, earlier node, unless a write comes between the two or changes
    a result of either."""
    aliases = AliasAnalysis(graph)
    versions = Counter[Memory]()
    returned, taken = aliases.reach(graph.outputs) | aliases.outside(), set[Hashable]()

    def visit(node: Node, out: Rewriter) -> Sequence[Value]:
        old = out.original
        if node.op is LOOP or not node.blocks:  # A loop's writes come before its next trip.
            versions.update(aliases.written(old))
        if node.blocks or not (node.op.pure or node.op is GET_ATTR):
            return out.keep(node)
        if any(map(aliases.is_written, old.outputs)) or _is_unprinted(node):
            return out.keep(node)
        if any(v.type.mutable for v in old.inputs) and aliases.writes_everything_anywhere:
            return out.keep(node)
        state = frozenset((memory, versions[memory]) for memory in aliases.reach(old.inputs))
        # The text of the attributes tells 0.0 from -0.0. The types hold a trace's `no_grad`.
        key = (node.op, node.inputs, repr(node.attrs), *(v.type for v in node.outputs), state)
        found: Sequence[Value] | None = out.scope.get(key)
        escapes = (
            not returned.isdisjoint(aliases.reach(old.outputs)) and node.op.sharing is Sharing.FRESH
        )
        if found is None or (escapes and key in taken):  # Two results must stay two tensors.
            found = out.keep(node)
            out.scope.setdefault(key, found)
        if escapes:
            taken.add(key)
        return found

    return rewrite(graph, visit)


def _is_unprinted(node: Node) -> bool:
    """Tensor constants that print alike need not be equal."""
    return node.op is CONSTANT and node.outputs[0].type.holds_tensor
