"""Saves less than `residuals` alone: a cut in each block chooses what backward computes again,
and loops may be checkpointed. docs/memory.md tells what to expect."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from irc.ir.deadcode import prune
from irc.ir.emitter import constant
from irc.ir.nodes import Block, Constant, Node, Value, used_in, walk
from irc.ir.op import CAST, LIST_UNPACK, LOOP, Sharing, View
from irc.passes.differentiate import buffers
from irc.passes.differentiate.checkpoints import checkpoint
from irc.passes.differentiate.cut import to_recompute
from irc.passes.differentiate.hoisting import Hoister
from irc.passes.differentiate.masks import from_its_mask
from irc.passes.differentiate.replay import plan_replay
from irc.passes.differentiate.residuals import Connected, Connector, Kept
from irc.passes.differentiate.reverse import ReverseSweep
from irc.passes.differentiate.sizes import SMALLER, Sizes

_FEW_TRIPS = 16  # A loop known to be this short leaves checkpoints to the loops inside it.
_SURCHARGE = 1.02  # Of two equal values, save forward's own: something else may hold it too.
_FILLING = {  # As cheap as pointwise ops.
    f"aten::{name}"
    for name in "zeros ones full arange eye zeros_like ones_like full_like new_zeros new_ones "
    "new_full clone tril triu native_dropout_backward".split()
}


class SparingConnector(Connector):
    def __init__(
        self,
        sweep: ReverseSweep,
        graph: Block,
        results: Sequence[Value],
        written: Collection[Value],
        loops: bool,
    ) -> None:
        """`graph` is forward. To save one of its `written` inputs is to copy it."""
        self._hoister = Hoister(sweep.facts, results)
        self._backward = self._hoister.remaining(prune(sweep.nodes, results), graph)
        super().__init__(sweep, self._backward, results)
        self._graph, self._loops = graph, loops
        held = [value for value in graph.inputs if value not in written]
        self._sizes = Sizes(sweep.facts, held, walk(graph.nodes))
        self._updated = buffers.updated(graph.nodes)
        hoisted = [node for nodes in self._hoister.joining.values() for node in nodes]
        self._read = {*self.needed, *used_in(hoisted)}  # What backward read before any moved.
        self._paid: set[Value] = set()  # Saved anyway, under another name.
        self._replaying = False  # Whether the current block lies in a checkpointed loop.
        self._innermost_loop = 0  # The depth of its body.

    def connect(self) -> Connected:
        kept = self.keep(self._graph, 0, None)
        return Connected(kept.changes, kept.first, kept.saved, self._served(self._backward, kept))

    # Forward

    def _extend(self, block: Block, kept: Kept) -> None:
        """Each hoisted node follows the last one that it reads, which need not then outlive it."""
        hoisted = self._hoister.joining.get(block, ())
        self._sizes.note(hoisted)
        groups = [kept.changes.get(node) or [node] for node in block.nodes] if hoisted else []
        made_at = {v: i for i, group in enumerate(groups) for n in group for v in n.outputs}
        for node in hoisted:
            place = max(made_at.get(value, -1) for value in node.inputs)
            made_at.update(dict.fromkeys(node.outputs, place))
            if place < 0:
                kept.first.append(node)
            else:
                kept.changes.setdefault(block.nodes[place], groups[place]).append(node)

    def _recompute(self, nodes: Sequence[Node], depth: int, loop: int | None) -> dict[Value, Node]:
        cheap = self._cheap(nodes)
        if self._replaying:  # The replay is the one more pass that the loop may cost.
            cheap = [node for node in cheap if node.outputs[0] in self._hoister.hoisted]
        chosen = self._cut(cheap, depth)
        for node in chosen:
            self.needed.update(node.inputs)
        free = super()._recompute(nodes, depth, loop)
        return {v: node for node in chosen for v in node.outputs if v not in free} | free

    def _cut(self, cheap: Sequence[Node], depth: int) -> list[Node]:
        def cost(value: Value) -> float:
            if not value.type.holds_tensor or isinstance(value, Constant) or value in self._paid:
                return 0
            once = self.facts.depth.get(value, depth) < self._innermost_loop
            surcharge = _SURCHARGE if value in self._hoister.hoisted else 1
            return self._sizes.bytes(value) * surcharge / (SMALLER if once else 1)

        return to_recompute(cheap, self.needed, cost)

    def _cheap(self, nodes: Sequence[Node]) -> list[Node]:
        """The nodes that backward may run again. None is random, and none reads what is updated
        in place, since that would have to be copied."""
        updated, pieces, cheap = self._updated, set[Value](), []
        for node in nodes:
            node = (node.op.random and from_its_mask(node)) or node
            op = node.op
            if not op.pure or op.in_place or not any(v.type.holds_tensor for v in node.outputs):
                continue
            is_view = op.sharing is Sharing.VIEW or op.view is View.RESHAPE or op is CAST
            if not updated.isdisjoint(node.inputs):
                updated.update(node.outputs if is_view else ())
            elif is_view or op.pointwise or op.name in _FILLING:
                pieces.update(node.outputs if op.sharing is Sharing.VIEW else ())
                cheap.append(node)
            elif (op is LIST_UNPACK or op.name == "aten::__getitem__") and node.inputs[0] in pieces:
                cheap.append(node)
        return cheap

    def _note_same_memory(self, pairs: Iterable[tuple[Value, Value]]) -> None:
        """A block yields the first of each pair as the second. To save both costs only one."""
        for yielded, taker in pairs:
            if yielded in self._read and taker in self._read:
                self._paid.update((yielded, taker))
            elif taker in self.needed:
                self._paid.add(yielded)

    def _export_from_if(self, node: Node, depth: int, loop: int | None) -> list[Node]:
        for block in node.blocks:
            self._note_same_memory(zip(block.outputs, node.outputs))
        return super()._export_from_if(node, depth, loop)

    def _export_from_loop(self, node: Node, depth: int, loop: int | None) -> list[Node]:
        (body,) = node.blocks
        self._note_same_memory(zip(body.outputs[1:], body.inputs[1:]))
        outer = self._replaying, self._innermost_loop
        wanted = self._loops and not self._replaying and not self._leaves_it_to_inner(node)
        self._replaying, self._innermost_loop = self._replaying or wanted, depth
        kept = self.kept[body] = self.keep(body, depth, loop or depth)
        self._replaying, self._innermost_loop = outer

        nodes, mirror = self._nodes_of(body), self.mirrors[node]
        replay = plan_replay(body, nodes, kept.saved) if wanted else None
        if replay is None:
            return [self._taped(node)]
        done = checkpoint(node, nodes, mirror, replay)
        self.replaced[mirror] = done.backward
        self.needed.update(used_in([*done.backward, *done.prologue]))
        kept.prologue[:0] = done.prologue
        kept.aliases.update(done.aliases)
        return done.forward

    def _leaves_it_to_inner(self, loop: Node) -> bool:
        trips, inner = constant(loop.inputs[0]), walk(loop.blocks[0].nodes)
        short = isinstance(trips, int) and trips <= _FEW_TRIPS
        return short and any(node.op is LOOP and node in self.mirrors for node in inner)

    def _holders(self, kept: Kept, available: list[Value], depth: int) -> list[Value]:
        """To ask a recomputed tensor for its size would bring it to life too soon."""
        return [*kept.saved, *(available if depth else ())]

    # Backward

    def _served(self, backward: Sequence[Node], kept: Kept) -> list[Node]:
        nodes = super()._served(backward, kept)
        count = len(kept.prologue)
        return _when_needed(nodes[:count], nodes[count:]) if count else nodes


def _when_needed(prologue: Sequence[Node], nodes: Sequence[Node]) -> list[Node]:
    """Each node of the prologue just before its first reader, so that its result lives briefly."""
    waiting = {value: i for i, node in enumerate(prologue) for value in node.outputs}
    result: list[Node] = []

    def supply(values: Sequence[Value]) -> None:
        due, pending = [], list(values)
        while pending:
            index = waiting.get(pending.pop())
            if index is not None:
                due.append(index)
                pending += prologue[index].inputs
                for value in prologue[index].outputs:
                    del waiting[value]
        result.extend(prologue[index] for index in sorted(due))

    for node in nodes:
        supply(used_in([node]) if node.blocks else node.inputs)
        result.append(node)
    supply(list(waiting))  # The block may yield them.
    return result
