"""Copies a graph with new types for some of its values."""

from __future__ import annotations

from collections.abc import Iterable

from irc.ir import types
from irc.ir.nodes import Block, Graph, Node, Value, Values
from irc.ir.op import TABLE
from irc.ir.types import Type


class Retyping:
    def __init__(self) -> None:
        self.env: dict[Value, Value] = {}

    def replacement(self, type_: Type) -> Type | None:
        """What stands in place of a type, wherever it occurs. None leaves it."""
        return None

    def type_of(self, value: Value) -> Type:
        return self.retyped(value.type)

    def visit(self, node: Node) -> Iterable[Node]:
        """What stands in place of an original node."""
        operands = self.used(node.inputs)
        op = node.op if node.op.known else TABLE.resolve(node.kind, [v.type for v in operands])
        blocks = tuple(map(self._block, node.blocks))
        yield Node(op, operands, self.defined(node.outputs), node.origin, node.attrs, blocks)

    def run(self, graph: Graph) -> Graph:
        body = self._block(graph)
        return graph.replace(inputs=body.inputs, nodes=body.nodes, outputs=body.outputs)

    def retyped(self, type_: Type) -> Type:
        if found := self.replacement(type_):
            return found
        args = tuple(map(self.retyped, type_.args))
        return type_ if args == type_.args else types.make(type_.kind, args, fields=type_.fields)

    def defined(self, values: Values) -> Values:
        for value in values:
            if (type_ := self.type_of(value)) is not value.type:
                self.env[value] = Value(type_, value.name)
        return self.used(values)

    def used(self, values: Iterable[Value]) -> Values:
        return tuple(self.env.get(value, value) for value in values)

    def _block(self, block: Block) -> Block:
        inputs = self.defined(block.inputs)
        nodes = tuple(new for node in block.nodes for new in self.visit(node))
        return Block(inputs, nodes, self.used(block.outputs))
