"""When generated code can let go of a value. A local would live until its function returns."""

from __future__ import annotations

from collections import defaultdict

from irc.ir.nodes import Block, Node, Value, used_in


def finished_with(block: Block) -> dict[Node, list[Value]]:
    """For each node of the block, the arrays and tapes that nothing reads after it."""
    last = _made_in(block)
    finished: defaultdict[Node, list[Value]] = defaultdict(list)
    for node in block.nodes:
        for value in used_in([node]) if node.blocks else node.inputs:
            if value in last:
                last[value] = node
        for inner in node.blocks:  # What they yield goes on under another name.
            made = _made_in(inner)
            finished[node] += [value for value in dict.fromkeys(inner.outputs) if value in made]
    yielded = set(block.outputs)
    for value, node in last.items():
        if value not in yielded:
            finished[node].append(value)
    return finished


def _made_in(block: Block) -> dict[Value, Node]:
    assigning = (node for node in block.nodes if not node.op.returns_written)
    return {value: node for node in assigning for value in node.outputs if _may_be_large(value)}


def _may_be_large(value: Value) -> bool:
    type_ = value.type
    return type_.shape != () if type_.holds_tensor else type_.mutable and type_.length is None
