"""Drops nodes, branch results and loop carries that nothing needs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from irc.ir.dataflow import closure
from irc.ir.nodes import Block, Graph, Node, Value, used_in
from irc.ir.op import IF, LOOP

Needed = Callable[[Node], bool]


def prune(
    nodes: Sequence[Node], results: Iterable[Value], needed: Needed | None = None
) -> tuple[Node, ...]:
    """The nodes that `results` depend on, and those with an effect, or that are `needed`."""
    live: set[Value | Node] = set(results)
    kept = []
    for node in reversed(nodes):
        if node.op is IF or node.op is LOOP:
            _mark(node, live, needed)
            if node in live:
                kept.append(_trimmed(node, live))
        elif not live.isdisjoint(node.outputs) or (needed(node) if needed else not node.op.pure):
            live.update(used_in([node]) if node.blocks else node.inputs)
            kept.append(node)
    return tuple(reversed(kept))


def without_dead_code(graph: Graph, needed: Needed | None = None) -> Graph:
    return graph.replace(nodes=prune(graph.nodes, graph.outputs, needed))


def _mark(root: Node, live: set[Value | Node], needed: Needed | None) -> None:
    """Add all that is needed under a branch or a loop. A worklist keeps carries linear."""
    needs: defaultdict[Value | Node, list[Value | Node]] = defaultdict(list)
    roots: list[Value | Node] = [value for value in root.outputs if value in live]

    def link(node: Node, parent: Node | None) -> None:
        own = needs[node]
        if parent:
            own.append(parent)
        for value in node.outputs:
            needs[value].append(node)
        if node.op is IF:
            own.append(node.inputs[0])
            for block in node.blocks:
                for output, value in zip(node.outputs, block.outputs):
                    needs[output].append(value)
        elif node.op is LOOP:
            (body,) = node.blocks
            own += (*node.inputs[:2], body.outputs[0])
            carries = zip(node.outputs, body.inputs[1:], node.inputs[2:], body.outputs[1:])
            for output, param, initial, following in carries:
                needs[output].append(param)
                needs[param] += (initial, following)
        else:
            own += used_in([node]) if node.blocks else node.inputs
            if needed(node) if needed else not node.op.pure:
                roots.append(node)
            return
        for block in node.blocks:
            for inner in block.nodes:
                link(inner, node)

    link(root, None)
    live |= closure(roots, needs.__getitem__)


def _trimmed(node: Node, live: set[Value | Node]) -> Node:
    if node.op is not IF and node.op is not LOOP:
        return node
    carried = node.outputs if node.op is IF else node.blocks[0].inputs[1:]
    kept = [value in live for value in carried]

    def trim(values: Sequence[Value]) -> tuple[Value, ...]:
        fixed = len(values) - len(kept)
        return (*values[:fixed], *(value for value, keep in zip(values[fixed:], kept) if keep))

    blocks = tuple(
        Block(
            trim(block.inputs) if block.inputs else (),
            tuple(_trimmed(inner, live) for inner in block.nodes if inner in live),
            trim(block.outputs),
        )
        for block in node.blocks
    )
    inputs = node.inputs if node.op is IF else trim(node.inputs)
    return Node(node.op, inputs, trim(node.outputs), node.origin, node.attrs, blocks)
