"""Computes a transposed product in row-major order, as eager autograd does.

The gradient of `w` in `x.mm(w.t())` is one. Adding it to a row-major total would otherwise read it
across its rows, which costs as much as the product.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from irc.ir.deadcode import without_dead_code
from irc.ir.nodes import Graph, Node, Value, used_in
from irc.ir.rewrite import Rewriter, rewrite


def transpose_operands(graph: Graph) -> Graph:
    """Needs a pure graph. `(a @ b).t()` becomes `b.t() @ a.t()`."""
    if not graph.uses("aten::t"):
        return graph
    uses = Counter([*used_in(graph.nodes), *graph.outputs])

    def visit(node: Node, out: Rewriter) -> Sequence[Value]:
        product = out.definition(node.inputs[0], "aten::mm") if node.kind == "aten::t" else None
        if not product or uses[out.original.inputs[0]] > 1:
            return out.keep(node)

        def transposed(value: Value) -> Value:
            earlier = out.definition(value, "aten::t")
            return earlier.inputs[0] if earlier else out.call("aten::t", value)

        first, second = map(transposed, reversed(product.inputs))
        return [out.call("aten::mm", first, second, name=node.outputs[0].name)]

    return without_dead_code(rewrite(graph, visit, pure=True))
