"""When generated code can let go of a value. A local would live until its function returns."""

from __future__ import annotations

from collections import defaultdict

from irc.ir.nodes import Block, Node, Value

Place = tuple[Block, Node]


def finished_with(outermost: Block) -> dict[Place, list[Value]]:
    """For each node at any depth, the arrays and tapes that nothing reads after it."""
    finished: defaultdict[Place, list[Value]] = defaultdict(list)
    current: dict[Block, Node] = {}
    last: dict[Value, Place] = {}  # In the block that makes the value.

    def read(value: Value) -> None:
        if value in last:
            home = last[value][0]
            last[value] = home, current[home]

    def visit(block: Block) -> list[Value]:
        """Gives what the block makes and yields. That goes on under another name."""
        for node in block.nodes:
            current[block] = node
            for value in node.inputs:
                read(value)
            for inner in node.blocks:
                finished[block, node] += visit(inner)
            made = () if node.op.returns_written else filter(_may_be_large, node.outputs)
            last.update(dict.fromkeys(made, (block, node)))
        for value in block.outputs:
            read(value)
        own = [v for v in dict.fromkeys(block.outputs) if v in last and last[v][0] is block]
        for value in own:
            del last[value]
        return own

    visit(outermost)
    for value, place in last.items():
        finished[place].append(value)
    return finished


def _may_be_large(value: Value) -> bool:
    type_ = value.type
    return type_.shape != () if type_.holds_tensor else type_.mutable and type_.length is None
