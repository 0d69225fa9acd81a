"""Steers clear of a fault in PyTorch's interpreter.

It evaluates a node with one result, used once, in the midst of its user's operands. If that node
holds a loop which reads an earlier operand too, the loop takes that read for the last one, frees
the value, and fails on its second trip. A cast of the earlier operand keeps the text's order.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from irc.ir.nodes import Block, Constant, Graph, Node, Origin, Value, used_in, walk
from irc.ir.op import CAST, LOOP

_WHY = "makes PyTorch run the loop first"


def pin_loops(graph: Graph) -> Graph:
    if LOOP not in graph.ops:
        return graph
    block = _pinned(graph, Counter([*used_in(graph.nodes), *graph.outputs]))
    return graph.replace(nodes=block.nodes, outputs=block.outputs)


def _pinned(block: Block, uses: Counter[Value]) -> Block:
    nodes: list[Node] = []
    deferred: dict[Value, set[Value]] = {}  # What the loops read that computing each would run.

    def operands(values: Sequence[Value], origin: Origin | None) -> tuple[list[Value], set[Value]]:
        result, read = list(values), set[Value]()
        for i in reversed(range(len(values))):
            if values[i] in read and not isinstance(values[i], Constant):
                result[i] = Value(values[i].type, values[i].name)
                noted = (origin or Origin(CAST.name, None))._replace(note=_WHY)
                nodes.append(Node(CAST, (values[i],), (result[i],), noted))
            more = deferred.pop(values[i], None)
            if more:
                read, more = sorted((read, more), key=len, reverse=True)
                read |= more
        return result, read

    for node in block.nodes:
        inputs, read = operands(node.inputs, node.origin) if deferred else (None, set())
        if len(node.outputs) == 1 and uses[node.outputs[0]] == 1:
            if node.blocks and any(inner.op is LOOP for inner in walk([node])):
                read.update(used_in([node]))
            if read:
                deferred[node.outputs[0]] = read
        if node.blocks:
            node = node.with_blocks([_pinned(inner, uses) for inner in node.blocks])
        nodes.append(node.with_inputs(inputs) if inputs else node)
    outputs, _ = operands(block.outputs, None)
    return Block(block.inputs, tuple(nodes), tuple(outputs))
