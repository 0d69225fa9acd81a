"""Dead code."""

from __future__ import annotations

from irc.ir.deadcode import without_dead_code
from irc.ir.nodes import Graph, Node, used_in
from irc.ir.op import CREATE_OBJECT, GET_ATTR
from irc.passes.alias import AliasAnalysis

_MOST_ROUNDS = 4  # Each may show more writes to be needed. After the last, all of them are kept.


def dce(graph: Graph) -> Graph:
    """Drop the nodes whose results nothing reads, and the writes that nothing can see."""
    aliases = AliasAnalysis(graph)
    seen = aliases.outside() | aliases.reach(graph.outputs)
    rounds = 0

    def needed(node: Node) -> bool:
        op = node.op
        if op.writes and not op.random:
            return rounds == _MOST_ROUNDS or not seen.isdisjoint(aliases.written(node))
        return not op.pure and op not in (GET_ATTR, CREATE_OBJECT)

    while True:
        result = without_dead_code(graph, needed)
        read = aliases.reach(used_in(result.nodes))
        if read <= seen or rounds == _MOST_ROUNDS or not any(op.writes for op in graph.ops):
            return result
        seen |= read
        rounds += 1
