"""Decides whether a `reshape` or a `contiguous` shares memory, where a write makes that matter.

Values have no strides here. But if the inputs are contiguous, which a guard checks, then so is
most of what is computed from them.
"""

from __future__ import annotations

from collections.abc import Sequence

from irc.ir.dataflow import flows, grouped
from irc.ir.emitter import constant
from irc.ir.nodes import ONE, ZERO, Constant, Graph, Node, Value
from irc.ir.op import IF, LOOP, Layout, Sharing, View
from irc.ir.rewrite import Rewriter
from irc.passes import guards
from irc.passes.functionalize.conflicts import DETACHES, Conflicts

_ROW_MAJOR_FORMATS = (None, 0, 1)  # The default, contiguous_format and preserve_format.


class Layouts:
    def __init__(self, conflicts: Conflicts) -> None:
        self.defs = conflicts.defs
        self.assumed: dict[Value, None] = {}  # The inputs that must be contiguous.
        self._inputs = set(conflicts.graph.inputs)
        self._ordered: set[Value] = set()
        control = (node for node in conflicts.live.position if node.op in (IF, LOOP))
        self._sources = grouped((to, source) for node in control for source, to in flows(node))

    def is_contiguous(self, value: Value) -> bool:
        node = self.defs.get(value)
        while node and _keeps_contiguous(node):
            value = node.inputs[0]
            node = self.defs.get(value)
        fresh = node and not node.blocks and node.op.sharing is Sharing.FRESH
        dense = fresh or value in self._inputs or (node and node.op.layout is Layout.ROW_MAJOR)
        return bool(dense) and self.is_ordered(value)

    def is_ordered(self, value: Value) -> bool:
        """Whether its strides fall from first to last, if those of the `assumed` inputs do."""
        seen, inputs = {value}, []
        pending = [value]
        while pending:
            value = pending.pop()
            node = self.defs.get(value)
            operands: Sequence[Value] = self._sources.get(value, ())
            if value in self._inputs:
                inputs.append(value)
            elif node and not node.blocks:
                follows = node.op.layout is Layout.FOLLOWS or node.op.sharing is Sharing.HOLDS
                ordered = follows or node.op.layout is Layout.ROW_MAJOR
                if not (ordered and _row_major_format(node)):
                    return False
                operands = node.inputs if follows else ()
            for operand in operands:
                known = operand in seen or operand in self._ordered or isinstance(operand, Constant)
                if operand.type.holds_tensor and not known:
                    seen.add(operand)
                    pending.append(operand)
        self._ordered |= seen
        self.assumed.update(dict.fromkeys(inputs))
        return True


def _row_major_format(node: Node) -> bool:
    parameters = node.op.schema.parameters if node.op.schema else ()
    formats = [v for p, v in zip(parameters, node.inputs) if p.name == "memory_format"]
    return all(constant(value) in _ROW_MAJOR_FORMATS for value in formats)


def _keeps_contiguous(node: Node) -> bool:
    op = node.op
    if op.view is View.PART:
        unit_step = op.name == "aten::select" or (
            op.name == "aten::slice" and node.inputs[4] is ONE
        )
        return unit_step and node.inputs[1] is ZERO
    return op.name in DETACHES or (op.view is not None and op.layout is Layout.FOLLOWS)


def as_views(graph: Graph, conflicts: Conflicts) -> Graph | None:
    """The graph with a view for each such op in a conflict whose operand is contiguous, if any."""
    layouts, entangled = Layouts(conflicts), conflicts.entangled()
    certain = {
        node
        for node in conflicts.live.position
        if node.op.view and node.op.sharing is Sharing.MAYBE and node.outputs[0] in entangled
        if _row_major_format(node) and layouts.is_contiguous(node.inputs[0])
    }
    if not certain:
        return None
    out = _Viewer(certain)
    guards.contiguity_guards(out, layouts.assumed)
    return out.run(graph)


class _Viewer(Rewriter):
    def __init__(self, certain: set[Node]) -> None:
        super().__init__()
        self.certain = certain

    def visit(self, node: Node) -> Sequence[Value]:
        if self.original not in self.certain:
            return self.keep(node)
        if node.op.view is View.WHOLE:
            return node.inputs[:1]
        size = self.call("aten::size", *self.keep(node))
        return self.apply("aten::view", (node.inputs[0], size), (), node.outputs)
