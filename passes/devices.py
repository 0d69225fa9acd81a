"""A trace names the device that it ran on. The graph should run wherever its inputs live."""

from __future__ import annotations

from collections.abc import Sequence

from irc.ir import types
from irc.ir.emitter import constant
from irc.ir.nodes import Graph, Node, Value, walk
from irc.ir.op import CONSTANT
from irc.ir.rewrite import Rewriter, rewrite


def follow_inputs(graph: Graph) -> Graph:
    """If the marks put all inputs on one device, ask an input wherever the text names that one."""
    marked = [value for value in graph.inputs if value.type.marks.device]
    if len({value.type.marks.device for value in marked}) != 1:
        return graph
    device = marked[0].type.marks.device
    named: set[Value] = set()
    for node in walk(graph.nodes):
        if node.op is CONSTANT and node.outputs[0].type is types.DEVICE:
            named.update(node.outputs if node.attr("value") == device else ())
        named.update(v for v in node.inputs if v.type is types.DEVICE and constant(v) == device)
    if not named:
        return graph
    first = Rewriter()
    asked = first.call("prim::device", marked[0], name="device")

    def visit(node: Node, out: Rewriter) -> Sequence[Value]:
        if not named.isdisjoint(node.inputs):
            node = node.with_inputs(asked if value in named else value for value in node.inputs)
        return out.keep(node)

    result = rewrite(graph, visit)
    return result.replace(nodes=[*first.nodes, *result.nodes])
