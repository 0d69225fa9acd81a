"""What a write stores, and how a changed input leaves the graph."""

from __future__ import annotations

from collections.abc import Mapping

from irc.ir import types
from irc.ir.builder import Builder
from irc.ir.nodes import Graph, Node, Value, Values
from irc.ir.op import TABLE
from irc.passes.functionalize.conflicts import Level
from irc.script.calls import call_op
from irc.script.templates import run_script


def written_values(out: Builder, node: Node) -> tuple[Values, Values]:
    """The value for each operand that the node writes, and its other results."""
    op, count = node.op, len(node.op.writes)
    if op.functional is None:
        raise node.error(f"the write that {op.name} makes is not supported")
    if not isinstance(op.functional, str):
        results = run_script(out, op.functional, node.inputs)
        return results[:count], results[count:]
    if op.writes == (0,):
        return out.apply(op.functional, node.inputs, (), node.outputs), ()
    assert op.schema
    keywords = {p.name: value for p, value in zip(op.schema.parameters, node.inputs[:-count])}
    schemas = (overload.schema for overload in TABLE.overloads(op.name) if overload.schema)
    if any(p.name == "pin_memory" for schema in schemas for p in schema.parameters):  # A factory.
        target = node.inputs[-1]
        keywords |= {
            "dtype": out.call("prim::dtype", target),
            "device": out.call("prim::device", target),
        }
    found = call_op(out, op.functional, (), keywords)
    return found if isinstance(found, tuple) else (found,), ()


def copy_back(
    out: Builder, graph: Graph, outputs: list[Value], finals: Mapping[Value, Value], level: Level
) -> Graph:
    """The graph with the builder's nodes. `finals` are the inputs' last values. Changed tensors are
    copied into the inputs, and changed containers become updates."""
    out.origin = None
    if level(types.TENSOR):
        for pair in finals.items():
            out.apply("irc::write_back", pair)
        graph = graph.replace(written=graph.written | {value.name for value in finals})
    else:
        fresh = {v.name: final for v, final in finals.items() if v.name not in graph.updates}
        outputs = [*outputs, *fresh.values()]
        graph = graph.replace(updates=(*graph.updates, *fresh))
    return graph.replace(nodes=out.nodes, outputs=outputs)
