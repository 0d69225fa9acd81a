"""Whether an output requires grad may depend on the path taken. Then forward works that out.

A value's flags look like the value, with a bool in place of each tensor.
"""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from irc.ir import types
from irc.ir.builder import Builder
from irc.ir.deadcode import without_dead_code
from irc.ir.nodes import (
    FALSE,
    TRUE,
    Block,
    Graph,
    Literal,
    Node,
    Uninitialized,
    Value,
    Values,
    literal,
    uninitialized,
)
from irc.ir.op import IF, LOOP, Sharing
from irc.ir.types import Type
from irc.passes.requires_grad import differentiable_inputs, uncertain, varied
from irc.passes.specialize import refold


def with_flags(graph: Graph, sources: Sequence[Value]) -> Graph:
    """Needs a pure graph. After its outputs come the flags of each, or one bool for all in it."""
    active = varied(graph.nodes, sources)
    paths = any(node.blocks and not active.isdisjoint(node.outputs) for node in graph.nodes)
    if not paths and uncertain(graph.nodes, active).isdisjoint(graph.outputs):
        known = [literal(value in active) for value in graph.outputs]
        return graph.replace(outputs=[*graph.outputs, *known])
    flags = _Flags(active, sources)
    nodes = flags.nodes(graph.nodes)
    found = [flags.of(value) if value in active else FALSE for value in graph.outputs]
    return without_dead_code(refold(graph.replace(nodes=nodes, outputs=[*graph.outputs, *found])))


def _flags_type(type_: Type) -> Type:
    if not type_.holds_tensor:
        return type_
    if type_.kind in ("Tensor", "Union"):
        return types.BOOL if type_.kind == "Tensor" else types.ANY
    return types.make(type_.kind, tuple(map(_flags_type, type_.args)))


class _Flags:
    """Computes the flags beside each value. What moves items moves their flags in the same way."""

    def __init__(self, active: set[Value], sources: Sequence[Value]) -> None:
        self.active = active
        self.flags: dict[Value, Value] = dict.fromkeys(sources, TRUE)

    def of(self, value: Value) -> Value:
        if value in self.flags or not value.type.holds_tensor:
            return self.flags.get(value, value)
        if isinstance(value, Uninitialized):
            return uninitialized(_flags_type(value.type))
        if isinstance(value, Literal) and value.type.kind != "Tensor":  # An empty container.
            return literal(value.value, _flags_type(value.type))
        return FALSE

    def _define(self, values: Sequence[Value]) -> Values:
        flags = tuple(Value(_flags_type(value.type), "requires_grad") for value in values)
        self.flags.update(zip(values, flags))
        return flags

    def _needs_flags(self, value: Value) -> bool:
        """A container that is not active may yet be the start of one that is."""
        return value in self.active or (value.type.holds_tensor and value.type.kind != "Tensor")

    def nodes(self, nodes: Sequence[Node]) -> list[Node]:
        out = Builder()
        for node in nodes:
            if node.op is IF or node.op is LOOP:
                out.nodes.append(self._control(node))
                continue
            out.nodes.append(node)
            wanted = list(filter(self._needs_flags, node.outputs))
            if wanted and node.op.sharing is Sharing.HOLDS and node.op.pure:
                inputs = tuple(map(self.of, node.inputs))
                out.nodes.append(
                    attrs.evolve(node, inputs=inputs, outputs=self._define(node.outputs))
                )
            elif wanted:
                self._computed(out, node, wanted)
        return out.nodes

    def _computed(self, out: Builder, node: Node, results: Sequence[Value]) -> None:
        flag: Value = FALSE
        for operand in filter(self.active.__contains__, differentiable_inputs(node)):
            some = _any(out, self.of(operand), operand.type)
            flag = out.call("aten::__or__", flag, some, name="requires_grad")
        for value in results:
            self.flags[value] = _spread(out, flag if value in self.active else FALSE, value)

    def _control(self, node: Node) -> Node:
        """Blocks hand on the flags after their values. Places count from the end of those."""
        places = [i for i, v in enumerate(node.outputs, -len(node.outputs)) if self._needs_flags(v)]

        def used(values: Values) -> Values:
            return values + tuple(self.of(values[i]) for i in places)

        def defined(values: Values) -> Values:
            return values + self._define([values[i] for i in places])

        blocks = []
        for block in node.blocks:
            params = defined(block.inputs) if node.op is LOOP else ()
            blocks.append(Block(params, tuple(self.nodes(block.nodes)), used(block.outputs)))
        inputs = used(node.inputs) if node.op is LOOP else node.inputs
        return attrs.evolve(
            node, inputs=inputs, outputs=defined(node.outputs), blocks=tuple(blocks)
        )


def _spread(out: Builder, flag: Value, value: Value) -> Value:
    return out.map_tensors(lambda _: flag, value)


def _any(out: Builder, flags: Value, type_: Type) -> Value:
    """Whether a tensor of an active operand requires grad."""
    if type_.kind == "Optional":
        return out.if_some(flags, lambda some: _any(out, some, type_.item), lambda: FALSE)
    if type_.kind == "List" and type_.item.kind == "Tensor":
        return out.call("aten::any", flags)
    return flags if type_.kind == "Tensor" else TRUE
