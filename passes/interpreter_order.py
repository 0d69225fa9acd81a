"""Steers clear of a fault in PyTorch's interpreter.

It evaluates a node with one result, used once, in the midst of its user's operands. If that node
holds a loop which reads an earlier operand too, the loop takes that read for the last one, frees
the value, and fails on its second trip. A cast of the earlier operand keeps the text's order.
"""

from __future__ import annotations

from collections import Counter

from irc.ir.nodes import Block, Constant, Graph, Node, Origin, Value, Values, used_in
from irc.ir.op import CAST, LOOP

_WHY = "makes PyTorch run the loop first"


def pin_loops(graph: Graph) -> Graph:
    if LOOP not in graph.ops:
        return graph
    block = _Pinner(graph).block(graph)
    return graph.replace(nodes=block.nodes, outputs=block.outputs)


class _Pinner:
    def __init__(self, graph: Graph) -> None:
        self.uses = Counter([*used_in(graph.nodes), *graph.outputs])
        self.loops = 0  # How many have been passed.
        self.read: set[Value] = set()  # What the current node reads from outside itself.

    def block(self, block: Block) -> Block:
        nodes: list[Node] = []
        deferred: dict[Value, set[Value]] = {}  # What the loops read that computing each would run.
        outer = self.read
        for node in block.nodes:
            inputs, in_loops = _pinned(node.inputs, node.origin, deferred, nodes)
            self.read, loops = set(node.inputs), self.loops
            self.loops += node.op is LOOP
            blocks = tuple(map(self.block, node.blocks))
            if len(node.outputs) == 1 and self.uses[node.outputs[0]] == 1:
                if self.loops > loops:
                    in_loops |= self.read
                if in_loops:
                    deferred[node.outputs[0]] = in_loops
            outer |= self.read
            if blocks or inputs != node.inputs:
                node = Node(node.op, inputs, node.outputs, node.origin, node.attrs, blocks)
            nodes.append(node)
        outputs, _ = _pinned(block.outputs, None, deferred, nodes)
        outer.update(block.outputs)
        outer.difference_update(block.inputs, *(node.outputs for node in block.nodes))
        self.read = outer
        return Block(block.inputs, tuple(nodes), outputs)


def _pinned(
    values: Values, origin: Origin | None, deferred: dict[Value, set[Value]], casts: list[Node]
) -> tuple[Values, set[Value]]:
    """The operands, with a cast for each that a loop among the later ones reads. Also all that
    those loops read."""
    result, read = list(values), set[Value]()
    for i in reversed(range(len(values))) if deferred else ():
        if values[i] in read and not isinstance(values[i], Constant):
            result[i] = Value(values[i].type, values[i].name)
            noted = (origin or Origin(CAST.name, None))._replace(note=_WHY)
            casts.append(Node(CAST, (values[i],), (result[i],), noted))
        if more := deferred.pop(values[i], None):
            read, more = sorted((read, more), key=len, reverse=True)
            read |= more
    return tuple(result), read
