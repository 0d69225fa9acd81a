"""Gradients that the rules would get wrong without noticing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from irc.errors import Error
from irc.ir.nodes import Graph, Node, Value, walk
from irc.passes.requires_grad import varied


def refused_gradients(graph: Graph, sources: Iterable[Value]) -> Iterator[Error]:
    """Needs a specialized graph."""
    nodes = list(walk(graph.nodes))
    types = {value.type for node in nodes for value in node.outputs}
    complex_types = {t for t in types if t.kind == "complex" or (t.dtype and t.dtype.is_complex)}
    if not complex_types and not any(op.refuses for op in graph.ops):
        return
    active = varied(graph.nodes, sources)
    for node in nodes:
        if not active.isdisjoint(node.inputs) and node.op.differentiable:
            if any(value.type in complex_types for value in (*node.inputs, *node.outputs)):
                yield node.error(
                    f"{_kind(node)} is complex here: complex gradients are not supported"
                )
        for parameter, value in zip(
            node.op.schema.parameters if node.op.schema else (), node.inputs
        ):
            if parameter.name in node.op.refuses and value in active:
                cause = f"{_kind(node)} has no derivative with respect to {parameter.name}"
                yield node.error(
                    cause, "detach that operand, or leave what it depends on out of wrt"
                )


def _kind(node: Node) -> str:
    return node.origin.op if node.origin else node.kind
