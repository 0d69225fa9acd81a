"""In-place ops that change a tensor's shape or history, but not its memory.

`x.unsqueeze_(0)` is `x = x.unsqueeze(0)`, if `x` is the only name that the tensor still has.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

from irc.errors import Error
from irc.ir.nodes import FALSE, TRUE, Graph, Node, Value, walk
from irc.ir.op import CAST
from irc.passes.grad_mode import AUTOGRAD_CALLS
from irc.passes.ownership import STORED, Ownership, Site
from irc.passes.variables import Reassigning
from irc.script.templates import Expander

_RESHAPING = "unsqueeze squeeze t transpose swapaxes swapdims".split()
_FLAG = "aten::requires_grad_"
_PLAIN_FORMS = {f"aten::{name}_": f"aten::{name}" for name in (*_RESHAPING, "detach")}
_PLAIN_FORMS[_FLAG] = "aten::detach"


def rebind(graph: Graph) -> Graph:
    # `torch.tensor(..., requires_grad=True)` matters only to a program that asks autograd.
    asks = graph.uses("aten::tensor") and graph.uses("prim::requires_grad", *AUTOGRAD_CALLS)
    if not (asks or graph.uses(*_PLAIN_FORMS)):
        return graph
    graph = Expander(pure=False).run(graph)  # An in-place op's result becomes its operand.
    changes = list(filter(_changes, walk(graph.nodes)))
    if changes:
        _SoleNames(graph, changes).run(node.inputs[0] for node in changes)
    return _Rebinder({node.inputs[0] for node in changes}, asks).run(graph)


def _sets_flag(node: Node) -> bool:
    return node.op.known and node.kind == _FLAG and node.inputs[1] is TRUE


def _changes(node: Node) -> bool:
    return node.op.known and node.kind in _PLAIN_FORMS and not _sets_flag(node)


class _SoleNames(Ownership):
    """Refuses a change that another name could see. A view has a shape of its own, but takes its
    history from its base again after a write."""

    def __init__(self, graph: Graph, changes: Sequence[Node]) -> None:
        super().__init__(graph, queries_read=True)
        self.changes = changes
        self.detaches = any(_PLAIN_FORMS[node.kind] == "aten::detach" for node in changes)

    def hands_on(self, node: Node) -> bool:
        return node.op is CAST or bool(node.op.returns_self)

    def note_results(self, node: Node) -> None:
        op = node.op
        if op.makes_new_tensors:
            self.owned.update(node.outputs)
            if not (self.detaches and op.differentiable):
                return
        if not op.known:
            for value in node.inputs:
                self.lend(value, STORED)
        super().note_results(node)

    def visit(self, node: Node, position: int) -> None:
        if _changes(node) and not self._is_sole(node.inputs[0], position):
            raise self._refusal(position)

    def move(self, value: Value, site: Site, position: int, taker: Value) -> None:
        last_read = self.live.reads_at(value, position) == 1 and not self.live.is_live(
            value, position
        )
        if not (last_read and self._is_sole(value, position)):
            raise self._refusal(position)

    def leave_loop(self, loop: Node) -> None:
        """What one trip keeps of a tensor from outside, the next trip's change would reach."""
        span, kept = self.live.open[-1], {STORED, *loop.blocks[0].inputs}
        for change in self.changes:
            tensor, position = change.inputs[0], self.live.position[change]
            if span.start <= position <= span.end and self.live.is_outer(tensor):
                if not kept.isdisjoint(self.holders(tensor)):
                    raise self._refusal(position)

    def _is_sole(self, tensor: Value, position: int) -> bool:
        _, *others = self.holders(tensor)
        seen = (self.live.is_used(other, position) for other in others)
        return tensor in self.owned and not any(seen)

    def _refusal(self, position: int) -> Error:
        later = (node for node in self.changes if self.live.position[node] >= position)
        node = next(later, self.changes[-1])
        plain = _PLAIN_FORMS[node.kind].partition("::")[2]
        hint = f"assign the result of {plain}(), which changes nothing"
        return node.error(f"{node.kind} changes a tensor that may have other names", hint)


class _Rebinder(Reassigning):
    def __init__(self, changing: set[Value], asks_autograd: bool) -> None:
        super().__init__(changing)
        self.asks_autograd = asks_autograd

    def assigns(self, node: Node) -> Iterable[Hashable]:
        return node.inputs[:1] if _changes(node) else ()

    def step(self, node: Node) -> Sequence[Value]:
        if _sets_flag(node):
            self.apply("irc::leaf", node.inputs[:1])
            return node.inputs[:1]
        if _changes(node):
            result = self.variables[self.original.inputs[0]] = self._plain(node)
            return (result,)
        if self.asks_autograd and node.kind == "aten::tensor" and node.op.known:
            return self._tensor(node)
        return self.rebuild(node)

    def _plain(self, change: Node) -> Value:
        tensor, *args = change.inputs
        if change.kind == _FLAG and args.pop() is not FALSE:
            raise change.error("requires_grad_ needs a constant flag")
        return self.call(_PLAIN_FORMS[change.kind], tensor, *args, name=tensor.name)

    def _tensor(self, node: Node) -> Sequence[Value]:
        *args, requires_grad = node.inputs
        if requires_grad not in (TRUE, FALSE):
            raise node.error("torch.tensor needs a constant for requires_grad")
        made = self.keep(node.with_inputs([*args, FALSE]))
        if requires_grad is TRUE:
            self.apply("irc::leaf", made)
        return made
