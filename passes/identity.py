"""Answers `a is b` for tensors, before equal values merge or an op folds to its operand."""

from __future__ import annotations

from collections.abc import Sequence

from irc.ir.nodes import Graph, Node, Value, literal, walk
from irc.ir.op import Sharing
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
    made = {v for node in walk(graph.nodes) if _makes_a_tensor(node) for v in node.outputs}
    original = made.union(graph.inputs)
    apart = {
        node
        for node in tests
        if len(original.intersection(node.inputs)) == 2 and not made.isdisjoint(node.inputs)
    }

    def visit(node: Node, out: Rewriter) -> Sequence[Value]:
        return [literal(node.kind != _TESTS[0])] if out.original in apart else out.keep(node)

    return rewrite(graph, visit)


def _makes_a_tensor(node: Node) -> bool:
    op = node.op
    new = op.sharing in (Sharing.FRESH, Sharing.VIEW) and not (op.writes or op.returns_self)
    return new and op.known and op.schema is not None
