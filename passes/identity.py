"""Answers `a is b` for tensors, before equal values merge or an op folds to its operand."""

from __future__ import annotations

from collections.abc import Sequence

from irc.ir.nodes import Graph, Node, Value, literal, walk
from irc.ir.rewrite import Rewriter, rewrite

_TESTS = ("aten::__is__", "aten::__isnot__")


def settle_identity(graph: Graph) -> Graph:
    tests = [
        node
        for node in (walk(graph.nodes) if graph.uses(*_TESTS) else ())
        if node.kind in _TESTS and all(value.type.kind == "Tensor" for value in node.inputs)
    ]
    if not tests:
        return graph
    made = {v for node in walk(graph.nodes) if node.op.makes_new_tensors for v in node.outputs}
    original = made.union(graph.inputs)
    apart = {
        node
        for node in tests
        if len(original.intersection(node.inputs)) == 2 and not made.isdisjoint(node.inputs)
    }

    def visit(node: Node, out: Rewriter) -> Sequence[Value]:
        return [literal(node.kind != _TESTS[0])] if out.original in apart else out.keep(node)

    return rewrite(graph, visit)
