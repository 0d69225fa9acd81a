"""What a graph returns, and what it leaves in its inputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from irc.ir.builder import Builder
from irc.ir.nodes import Graph, Node, Value


def flatten_outputs(graph: Graph) -> Graph:
    """Each tuple among the program's own outputs gives way to its items, depth first."""
    own = graph.own_outputs
    if all(value.type.kind != "Tuple" for value in own):
        return graph
    out = Builder(pure=False)
    out.defs = {v: n for n in graph.nodes for v in n.outputs if v.type.kind == "Tuple"}

    def leaves(value: Value) -> Iterator[Value]:
        if value.type.kind != "Tuple":
            yield value
            return
        out.origin = out.defs[value].origin if value in out.defs else graph.origin
        for item in out.unpack(value):
            yield from leaves(item)

    outputs = [leaf for value in own for leaf in leaves(value)]
    return graph.replace(
        nodes=[*graph.nodes, *out.nodes], outputs=[*outputs, *graph.outputs[len(own) :]]
    )


def split_copies(graph: Graph) -> tuple[Sequence[Node], Sequence[Node]]:
    """A functionalized graph's nodes, and its final copies into its inputs."""
    end = len(graph.nodes)
    while end and graph.nodes[end - 1].op.writes:
        end -= 1
    return graph.nodes[:end], graph.nodes[end:]


def cotangent_positions(graph: Graph) -> list[int]:
    return [i for i, value in enumerate(graph.own_outputs) if value.type.holds_float]
