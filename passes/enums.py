"""A member of an enum becomes its name, a `str`: PyTorch's parser reads no enums."""

from __future__ import annotations

from irc.ir import types
from irc.ir.nodes import Block, Graph, Node, Value, Values, literal
from irc.ir.op import CONSTANT, TABLE
from irc.ir.types import Type


def _named(type_: Type) -> Type:
    if type_.kind.startswith("Enum<"):
        return types.STR
    args = tuple(map(_named, type_.args))
    return type_ if args == type_.args else types.make(type_.kind, args, fields=type_.fields)


def enums_as_names(graph: Graph) -> Graph:
    """Needs a graph without objects. An enum input then takes the name of its member."""
    env: dict[Value, Value] = {}

    def defined(values: Values) -> Values:
        env.update(
            {v: Value(_named(v.type), v.name) for v in values if _named(v.type) is not v.type}
        )
        return used(values)

    def used(values: Values) -> Values:
        return tuple(env.get(value, value) for value in values)

    def block(old: Block) -> Block:
        inputs, nodes = defined(old.inputs), []
        for node in old.nodes:
            operands = used(node.inputs)
            if node.kind == "prim::EnumValue":
                hint = "compare the members themselves, or hold the value in an attribute"
                raise node.error("the text does not tell the values of an enum", hint)
            if node.kind == "prim::EnumName":
                env[node.outputs[0]] = operands[0]
            elif node.op is CONSTANT and node.outputs[0].type.kind.startswith("Enum<"):
                env[node.outputs[0]] = literal(node.attr("value").text.rpartition(".")[2])
            else:
                op = (
                    node.op
                    if node.op.known
                    else TABLE.resolve(node.kind, [v.type for v in operands])
                )
                blocks = tuple(map(block, node.blocks))
                nodes.append(
                    Node(op, operands, defined(node.outputs), node.origin, node.attrs, blocks)
                )
        return Block(inputs, tuple(nodes), used(old.outputs))

    body = block(graph)
    return graph.replace(inputs=body.inputs, nodes=body.nodes, outputs=body.outputs)
