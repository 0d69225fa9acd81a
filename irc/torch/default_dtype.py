"""Follows `torch.set_default_dtype`. Type inference and the back ends take it to be float32."""

from __future__ import annotations

from collections.abc import Sequence

from irc.ir.dtypes import DType
from irc.ir.nodes import NONE, Graph, Node, Value, literal, walk
from irc.ir.rewrite import Rewriter, rewrite


def spell_out(graph: Graph, default: DType) -> Graph:
    """Needs a functionalized graph whose inputs have dtypes."""
    return rewrite(
        graph, lambda node, out: out.rebuild(_spelled_out(out, node, default)), pure=True
    )


def _spelled_out(out: Rewriter, node: Node, default: DType) -> Node:
    """The node, changed to give `default` where it would have fallen back on float32."""
    op = node.op
    if op.typing is None or op.writes or not _starts_afresh(node):
        return node
    inferred = op.typing(*node.inputs)
    if isinstance(inferred, tuple) or inferred.dtype is not DType.Float:
        return node
    if (place := _dtype_place(node)) is not None:
        return node.with_inputs(
            [*node.inputs[:place], literal(int(default)), *node.inputs[place + 1 :]]
        )
    if not op.pointwise or node.kind == "aten::where":
        return node
    return node.with_inputs(
        out.call("aten::to", v, int(default), False, False, None) if v.type.kind == "Tensor" else v
        for v in node.inputs
    )


def require_spelled_out(graph: Graph, default: DType) -> None:
    for node in walk(graph.nodes):
        made = any(value.type.dtype is DType.Float for value in node.outputs)
        if made and node.op.schema and _starts_afresh(node):
            raise node.error(
                f"{node.kind} depends on the default dtype, which is {default.common_name}",
                "give it a dtype, or cast its operands",
            )


def _starts_afresh(node: Node) -> bool:
    """Whether neither an operand nor a `dtype` argument can make its result float32."""
    place = _dtype_place(node)
    return (place is None or node.inputs[place] is NONE) and not _may_be_float(node.inputs)


def _may_be_float(values: Sequence[Value]) -> bool:
    held = (value.type.item if value.type.kind == "List" else value.type for value in values)
    return any(type_.holds_tensor and type_.dtype in (None, DType.Float) for type_ in held)


def _dtype_place(node: Node) -> int | None:
    parameters = node.op.schema.parameters if node.op.schema else ()
    return next((i for i, each in enumerate(parameters) if each.name == "dtype"), None)
