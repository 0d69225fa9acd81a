"""In-place ops that change a tensor's shape or history, but not its memory.

`x.unsqueeze_(0)` is `x = x.unsqueeze(0)`, if `x` is the only name that the tensor has.
"""

from __future__ import annotations

from collections.abc import Sequence

from irc.ir.nodes import FALSE, TRUE, Block, Graph, Node, Value, used_in, walk
from irc.ir.op import Sharing
from irc.ir.rewrite import Rewriter
from irc.passes.grad_mode import AUTOGRAD_CALLS

_RESHAPING = "unsqueeze squeeze t transpose swapaxes swapdims".split()
_PLAIN_FORMS = {f"aten::{name}_": f"aten::{name}" for name in (*_RESHAPING, "detach")}
_FLAG = "aten::requires_grad_"


def rebind(graph: Graph) -> Graph:
    # `torch.tensor(..., requires_grad=True)` matters only to a program that asks autograd.
    asks = graph.uses("aten::tensor") and graph.uses("prim::requires_grad", *AUTOGRAD_CALLS)
    leaves = set(filter(_makes_leaf, walk(graph.nodes))) if asks else set()
    return _Rebinder(leaves).run(graph) if leaves or graph.uses(_FLAG, *_PLAIN_FORMS) else graph


def _makes_leaf(node: Node) -> bool:
    return node.kind == "aten::tensor" and node.op.known and node.inputs[-1] is not FALSE


class _Rebinder(Rewriter):
    def __init__(self, leaves: set[Node]) -> None:
        super().__init__()
        self.leaves = leaves
        self.alone: set[Value] = set()  # Made by the current block, and not passed on since.
        self.renamed: dict[Value, Value] = {}
        self.lookup = self._latest

    def _latest(self, value: Value, default: Value) -> Value:
        value = self.env.get(value, default)
        while value in self.renamed:
            value = self.renamed[value]
        return value

    def inline(self, block: Block) -> list[Value]:
        outer, self.alone = self.alone, set()
        outputs = super().inline(block)
        self.alone = outer
        return outputs

    def visit(self, node: Node) -> Sequence[Value]:
        if node.op.known and node.kind == _FLAG and node.inputs[1] is TRUE:
            self.apply("irc::leaf", node.inputs[:1])
            return node.inputs[:1]
        if node.op.known and (node.kind == _FLAG or node.kind in _PLAIN_FORMS):
            return (self._rebound(node),)
        if self.original in self.leaves:
            if node.inputs[-1] is not TRUE:
                raise node.error("torch.tensor needs a constant for requires_grad")
            leaf = self.keep(node.with_inputs([*node.inputs[:-1], FALSE]))
            self.apply("irc::leaf", leaf)
            return leaf
        results = self.rebuild(node)
        may_be_operand = node.blocks or node.op.sharing in (Sharing.MAYBE, Sharing.HOLDS)
        if may_be_operand and node.kind != "aten::reshape":
            self.alone.difference_update(used_in([node]))
        elif not node.op.writes:
            self.alone.update(results)
        return results

    def _rebound(self, node: Node) -> Value:
        tensor, *args = node.inputs
        if node.kind == _FLAG and args.pop() is not FALSE:
            raise node.error("requires_grad_ needs a constant flag")
        kind = _PLAIN_FORMS.get(node.kind, "aten::detach")
        if tensor not in self.alone:
            hint = f"assign the result of {kind.partition('::')[2]}(), which changes nothing"
            raise node.error(f"{node.kind} changes a tensor that may have other names", hint)
        result = self.renamed[tensor] = self.call(kind, tensor, *args, name=tensor.name)
        self.alone.add(result)
        return result
