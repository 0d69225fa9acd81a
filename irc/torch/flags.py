"""Whether an output requires grad may depend on the path taken. Then forward works that out."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from irc.ir import types
from irc.ir.builder import Builder
from irc.ir.deadcode import without_dead_code
from irc.ir.nodes import FALSE, TRUE, Block, Graph, Node, Value, Values, literal
from irc.ir.op import IF, LIST, LIST_UNPACK, LOOP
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
    paths = any(node.blocks and not active.isdisjoint(node.outputs) for node in graph.nodes)
    if not paths and uncertain(graph.nodes, active).isdisjoint(graph.outputs):
        known = [literal(value in active) for value in graph.outputs]
        return graph.replace(outputs=[*graph.outputs, *known])
    flags = _Flags(active, sources)
    nodes = flags.nodes(graph.nodes)
    found = [flags.of(value, _is_list(value)) for value in graph.outputs]
    return without_dead_code(refold(graph.replace(nodes=nodes, outputs=[*graph.outputs, *found])))


def _is_list(value: Value) -> bool:
    return value.type.erased is _TENSORS


class _Flags:
    """Computes a flag beside each active value, and a list of flags beside each list of tensors."""

    def __init__(self, active: set[Value], sources: Sequence[Value]) -> None:
        self.active = active
        self.flags: dict[tuple[Value, bool], Value] = {(value, False): TRUE for value in sources}

    def of(self, value: Value, itemized: bool = False) -> Value:
        return self.flags.get((value, itemized), literal([], _BOOLS) if itemized else FALSE)

    def nodes(self, nodes: Sequence[Node]) -> list[Node]:
        out = Builder()
        for node in nodes:
            if node.op is IF or node.op is LOOP:
                out.nodes.append(self._control(node))
                continue
            out.nodes.append(node)
            for position, value in enumerate(node.outputs):
                if value in self.active:
                    self.flags[value, False] = self._whole(out, node, position)
                if _is_list(value):
                    self.flags[value, True] = self._itemized(out, node, value)
        return out.nodes

    def _whole(self, out: Builder, node: Node, position: int) -> Value:
        first, *rest = node.inputs
        if _is_list(first) and (node.kind == "aten::__getitem__" or node.op is LIST_UNPACK):
            return out.call(
                "aten::__getitem__", self.of(first, True), *(rest or [literal(position)])
            )
        flag: Value = FALSE
        for operand in differentiable_inputs(node):
            flag = out.call("aten::__or__", flag, self.of(operand), name="requires_grad")
        return flag

    def _itemized(self, out: Builder, node: Node, result: Value) -> Value:
        if node.op is LIST:
            return out.make_list(list(map(self.of, node.inputs)), types.BOOL)
        if node.kind in _REARRANGING:
            operands = [self.of(v, _is_list(v)) if v.type.holds_tensor else v for v in node.inputs]
            return out.call(node.kind, *operands)
        single = out.make_list([self.of(result)], types.BOOL)
        return out.call("aten::mul", single, out.call("aten::len", result))

    def _control(self, node: Node) -> Node:
        """Blocks hand on the flags after their values. Places count from the end of those."""
        results = list(enumerate(node.outputs, -len(node.outputs)))
        places = [(i, False) for i, value in results if value in self.active]
        places += [(i, True) for i, value in results if _is_list(value)]

        def used(values: Values) -> Values:
            return values + tuple(self.of(values[i], itemized) for i, itemized in places)

        def defined(values: Values) -> Values:
            for i, itemized in places:
                type_ = _BOOLS if itemized else types.BOOL
                self.flags[values[i], itemized] = Value(type_, "requires_grad")
            return used(values)

        blocks = []
        for block in node.blocks:
            params = defined(block.inputs) if node.op is LOOP else ()
            blocks.append(Block(params, tuple(self.nodes(block.nodes)), used(block.outputs)))
        inputs = used(node.inputs) if node.op is LOOP else node.inputs
        return attrs.evolve(
            node, inputs=inputs, outputs=defined(node.outputs), blocks=tuple(blocks)
        )
