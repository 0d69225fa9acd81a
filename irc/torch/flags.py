"""Whether an output requires grad may depend on the path taken. Then forward works that out."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from irc.ir import types
from irc.ir.builder import Builder
from irc.ir.deadcode import without_dead_code
from irc.ir.nodes import FALSE, TRUE, Block, Graph, Node, Value, Values, literal
from irc.ir.op import IF, LIST, LOOP
from irc.passes.requires_grad import differentiable_inputs, uncertain, varied
from irc.passes.specialize import refold

_TENSORS, _BOOLS = types.list_of(types.TENSOR), types.list_of(types.BOOL)
# These do to a list of flags what they do to a list of tensors.
_REARRANGING = (
    *("irc::append", "irc::insert", "irc::set_item", "irc::delete"),
    *("aten::add", "aten::slice", "aten::mul"),
)


def with_flags(graph: Graph, sources: Sequence[Value]) -> Graph:
    """Needs a pure graph. After its outputs comes a bool for each: whether it requires grad. A list
    of tensors may have one for each item. That of another container holds for all in it."""
    active = varied(graph.nodes, sources)
    if uncertain(graph.nodes, active).isdisjoint(graph.outputs):
        known = [literal(value in active) for value in graph.outputs]
        return graph.replace(outputs=[*graph.outputs, *known])
    whole = _Flags(active, sources)
    items = _ItemFlags(whole)
    nodes = items.nodes(whole.nodes(graph.nodes))
    flags = [(items if items.follows(value) else whole).of(value) for value in graph.outputs]
    return without_dead_code(refold(graph.replace(nodes=nodes, outputs=[*graph.outputs, *flags])))


class _Flags:
    """Computes a flag beside each value that it follows, through branches and loops."""

    type = types.BOOL
    blank: Value = FALSE

    def __init__(self, active: set[Value], sources: Sequence[Value]) -> None:
        self.active = active
        self.flags: dict[Value, Value] = dict.fromkeys(sources, TRUE)

    def follows(self, value: Value) -> bool:
        return value in self.active

    def of(self, value: Value) -> Value:
        return self.flags.get(value, self.blank)

    def compute(self, out: Builder, node: Node, result: Value) -> Value:
        flag: Value = FALSE
        for operand in differentiable_inputs(node):
            flag = out.call("aten::__or__", flag, self.of(operand), name="requires_grad")
        return flag

    def nodes(self, nodes: Sequence[Node]) -> list[Node]:
        out = Builder()
        for node in nodes:
            if node.op is IF or node.op is LOOP:
                out.nodes.append(self._control(node))
            else:
                out.nodes.append(node)
                followed = filter(self.follows, node.outputs)
                self.flags.update({value: self.compute(out, node, value) for value in followed})
        return out.nodes

    def _control(self, node: Node) -> Node:
        places = [i - len(node.outputs) for i, v in enumerate(node.outputs) if self.follows(v)]

        def used(values: Values) -> Values:
            return values + tuple(self.of(values[i]) for i in places)

        def defined(values: Values) -> Values:
            self.flags.update({values[i]: Value(self.type, "requires_grad") for i in places})
            return used(values)

        blocks = []
        for block in node.blocks:
            params = defined(block.inputs) if node.op is LOOP else ()
            blocks.append(Block(params, tuple(self.nodes(block.nodes)), used(block.outputs)))
        inputs = used(node.inputs) if node.op is LOOP else node.inputs
        return attrs.evolve(
            node, inputs=inputs, outputs=defined(node.outputs), blocks=tuple(blocks)
        )


class _ItemFlags(_Flags):
    """A list of flags beside each list of tensors."""

    type = _BOOLS
    blank = literal([], _BOOLS)

    def __init__(self, whole: _Flags) -> None:
        super().__init__(whole.active, ())
        self.whole = whole

    def follows(self, value: Value) -> bool:
        return value.type.erased is _TENSORS

    def compute(self, out: Builder, node: Node, result: Value) -> Value:
        if node.op is LIST:
            return out.make_list(list(map(self.whole.of, node.inputs)), types.BOOL)
        if node.kind in _REARRANGING:
            operands = [
                (self if self.follows(v) else self.whole).of(v) if v.type.holds_tensor else v
                for v in node.inputs
            ]
            return out.call(node.kind, *operands)
        single = out.make_list([self.whole.of(result)], types.BOOL)
        return out.call("aten::mul", single, out.call("aten::len", result))
