"""Reads the nodes of early PyTorch releases as today's."""

from __future__ import annotations

from irc.ir import types
from irc.ir.nodes import Element, Node, Value, literal
from irc.ir.op import IF, TABLE
from irc.ir.schema import REQUIRED


def modernized(node: Node) -> list[Node]:
    """Nodes that say the same as one which fits no op, or the node itself."""
    if node.kind == "prim::TensorToBool":
        return [_resolved(node, "aten::Bool", node.inputs)]
    if node.op is IF and node.inputs and node.inputs[0].type.kind == "Tensor" and _is_old(node):
        condition = Value(types.BOOL, "condition")
        test = _resolved(Node(node.op, (), (condition,), node.origin), "aten::Bool", node.inputs)
        return [test, node.with_inputs([condition])]
    if node.kind.startswith("aten::") and node.attrs:
        return [_with_operands(node)]
    return [node]


def _is_old(node: Node) -> bool:
    """Blocks were in braces back then. In today's layout such a condition is a mistake."""
    origin = node.origin
    return bool(origin and origin.document and "{" in origin.document.line(origin.line + 1))


def _resolved(node: Node, kind: str, inputs: tuple[Value, ...]) -> Node:
    return Node(TABLE.resolve(kind, [v.type for v in inputs]), inputs, node.outputs, node.origin)


def _with_operands(node: Node) -> Node:
    """Constant operands were attributes: `aten::add[alpha={1}](%a, %b)`."""
    named = {k: v.value if isinstance(v, Element) else v for k, v in node.attrs}
    if not all(isinstance(part, (int, float)) for v in named.values() for part in _parts(v)):
        return node
    for op in TABLE.overloads(node.kind):
        parameters = op.schema.parameters if op.schema else ()
        given, operands = iter(node.inputs), []
        for parameter in parameters:
            fallback = None if parameter.default is REQUIRED else literal(parameter.default)
            value = named.get(parameter.name)
            if value is not None and parameter.type is types.BOOL:
                value = bool(value)
            operands.append(next(given, fallback) if value is None else literal(value))
        complete = tuple(operand for operand in operands if operand)
        used = named.keys() <= {p.name for p in parameters} and next(given, None) is None
        if used and len(complete) == len(operands):
            result = _resolved(node, node.kind, complete)
            if result.op.known:
                return result
    return node


def _parts(value: object) -> tuple[object, ...]:
    return value if isinstance(value, tuple) else (value,)
