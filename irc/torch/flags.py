"""Whether an output requires grad may depend on the path taken. Then forward works that out."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from irc.ir import types
from irc.ir.builder import Builder
from irc.ir.deadcode import without_dead_code
from irc.ir.nodes import FALSE, TRUE, Block, Graph, Node, Value, Values, literal
from irc.ir.op import IF, LOOP
from irc.passes.requires_grad import differentiable_inputs, uncertain, varied
from irc.passes.specialize import refold


def with_flags(graph: Graph, sources: Sequence[Value]) -> Graph:
    """Needs a pure graph. After its outputs comes a bool for each: whether it requires grad. That
    of a container says whether anything in it does."""
    active = varied(graph.nodes, sources)
    if uncertain(graph.nodes, active).isdisjoint(graph.outputs):
        known = [literal(value in active) for value in graph.outputs]
        return graph.replace(outputs=[*graph.outputs, *known])
    block = _Flags(active, sources).block(graph, graph.outputs)
    return without_dead_code(refold(graph.replace(nodes=block.nodes, outputs=block.outputs)))


class _Flags:
    def __init__(self, active: set[Value], sources: Sequence[Value]) -> None:
        self.active = active
        self.flags: dict[Value, Value] = dict.fromkeys(sources, TRUE)

    def block(self, block: Block, asked: Sequence[Value]) -> Block:
        """The block, which also yields the flags of the values that are `asked` about."""
        out = Builder()
        for node in block.nodes:
            if node.op is IF or node.op is LOOP:
                out.nodes.append(self._control(node))
                continue
            out.nodes.append(node)
            if results := self.active.intersection(node.outputs):
                flag: Value = FALSE
                for operand in self._of(differentiable_inputs(node)):
                    flag = out.call("aten::__or__", flag, operand, name="requires_grad")
                self.flags.update(dict.fromkeys(results, flag))
        return Block(block.inputs, tuple(out.nodes), block.outputs + self._of(asked))

    def _control(self, node: Node) -> Node:
        places = [i for i, value in enumerate(node.outputs) if value in self.active]

        def carried(values: Values) -> Values:
            return tuple(values[i - len(node.outputs)] for i in places)

        blocks = []
        for block in node.blocks:
            params = self._declare(carried(block.inputs)) if node.op is LOOP else ()
            flagged = self.block(block, carried(block.outputs))
            blocks.append(attrs.evolve(flagged, inputs=block.inputs + params))
        inputs = node.inputs + (self._of(carried(node.inputs)) if node.op is LOOP else ())
        outputs = node.outputs + self._declare(carried(node.outputs))
        return Node(node.op, inputs, outputs, node.origin, node.attrs, tuple(blocks))

    def _declare(self, values: Values) -> Values:
        self.flags.update({value: Value(types.BOOL, "requires_grad") for value in values})
        return self._of(values)

    def _of(self, values: Sequence[Value]) -> Values:
        return tuple(self.flags.get(value, FALSE) for value in values)
