"""Decides what forward keeps for backward, and carries it out of branches and loops.

A loop appends each value to a tape, and a branch yields it as an extra result. What they give is
then an ordinary value of the block around them, so the same step serves every depth. Values that
have come far travel on in one tuple, so that no block pays for each value of all those inside it.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import attrs

from irc.ir import types
from irc.ir.builder import Builder
from irc.ir.deadcode import prune
from irc.ir.nodes import NONE, ZERO, Block, Constant, Node, Value, literal, used_in, walk
from irc.ir.op import CAST, IF, TUPLE, TUPLE_UNPACK, Sharing
from irc.passes.differentiate.reverse import MIRRORS, ReverseSweep
from irc.passes.differentiate.shares import leader_for
from irc.passes.differentiate.tapes import counting_down, tape, trip_count, with_carries

# What an arm yields for the other arm's values of these types. All others become optional.
_BLANKS = {types.INT: ZERO, types.BOOL: literal(False), types.FLOAT: literal(0.0)}
_MOST_CROSSINGS = 3  # The blocks that a value leaves on its own. Few programs nest any deeper.


class Connected(NamedTuple):
    forward: dict[Node, list[Node]]  # What stands in place of each forward node that changes.
    first: list[Node]  # What forward computes from its inputs, before all else.
    saved: list[Value]
    backward: list[Node]


@attrs.define
class Kept:
    """How one forward block serves the backward block that mirrors it."""

    first: list[Node] = attrs.Factory(list)
    changes: dict[Node, list[Node]] = attrs.Factory(dict)
    saved: list[Value] = attrs.Factory(list)
    prologue: list[Node] = attrs.Factory(list)  # Backward nodes that define forward values anew.
    aliases: dict[Value, Value] = attrs.Factory(dict)


def spliced(
    first: Sequence[Node], nodes: Sequence[Node], changes: dict[Node, list[Node]]
) -> list[Node]:
    result = list(first)
    for node in nodes:
        result += changes.get(node) or (node,)
    return result


def connect(
    sweep: ReverseSweep, inputs: Sequence[Value], nodes: Sequence[Node], results: Sequence[Value]
) -> Connected:
    """Make all that the sweep's code needs for `results` available at the level of `nodes`."""
    backward = prune(sweep.nodes, results)
    connector = Connector(sweep, backward, results)
    kept = connector.keep(Block(tuple(inputs), tuple(nodes), ()), 0, None)
    return Connected(
        kept.changes, kept.first, kept.saved, kept.prologue + connector.attach(backward)
    )


class Connector:
    def __init__(self, sweep: ReverseSweep, backward: Sequence[Node], results: Sequence[Value]):
        self.facts, self.extras = sweep.facts, sweep.extras
        self.needed = {*results, *used_in(backward)}
        self.mirrors = {n.attr(MIRRORS): n for n in walk(backward) if n.blocks and n.attrs}
        self.queries: defaultdict[Value, list[Node]] = defaultdict(list)
        for (_, subject), query in sweep.queries.items():
            if query.outputs[0] in self.needed:
                self.queries[subject].append(query)
        self.kept: dict[Block, Kept] = {}
        self.renamed: dict[Value, Value] = {}
        self.replaced: dict[Node, list[Node]] = {}  # What stands in place of each backward loop.
        self._crossings: Counter[Value] = Counter()  # The blocks that each has been carried out of.

    def keep(self, block: Block, depth: int, loop: int | None) -> Kept:
        """`loop` is the depth of the outermost loop body around the block, if there is one."""
        kept, needed, nodes = Kept(), self.needed, block.nodes
        inputs = block.inputs[1:] if depth else block.inputs  # Backward has a loop's counter.
        for node in nodes:
            if node in self.mirrors:
                export = self._export_from_if if node.op is IF else self._export_from_loop
                kept.changes[node] = export(node, depth + 1, loop)
            elif node in self.extras:
                kept.changes[node] = [node, *self._needed_extras(node)]
        self._extend(block, kept)
        current = spliced(kept.first, nodes, kept.changes) if kept.changes or kept.first else nodes
        recomputed = self._recompute(current, depth, loop)
        kept.prologue += reversed(dict.fromkeys(recomputed.values()))
        defined = [*inputs, *[value for node in current for value in node.outputs]]
        available = [value for value in defined if value in needed]
        kept.saved = [value for value in available if value not in recomputed]
        if self.queries:
            self._answer(kept, inputs, nodes, self._holders(kept, available, depth))
        if depth:
            self._bundle(block, kept)
        return kept

    def _bundle(self, block: Block, kept: Kept) -> None:
        far = tuple(value for value in kept.saved if self._crossings[value] >= _MOST_CROSSINGS)
        if len(far) < 2:
            return
        last, bundle = block.nodes[-1], Value(types.tuple_of(v.type for v in far), "kept")
        kept.changes.setdefault(last, [last]).append(Node(TUPLE, far, (bundle,), last.origin))
        unpack = Node(TUPLE_UNPACK, (bundle,), far, last.origin and last.origin.derived())
        kept.prologue.insert(0, unpack)
        kept.saved = [v for v in kept.saved if self._crossings[v] < _MOST_CROSSINGS] + [bundle]

    def _extend(self, block: Block, kept: Kept) -> None:
        """Where a subclass adds nodes to forward."""

    def _holders(self, kept: Kept, available: list[Value], depth: int) -> list[Value]:
        """The values that backward may put its queries to, best first."""
        return available

    def _needed_extras(self, node: Node) -> Sequence[Node]:
        extras = self.extras[node]
        outputs = (value for extra in extras for value in extra.outputs)
        return prune(extras, [v for v in outputs if v in self.needed or v in self.queries])

    def _answer(
        self, kept: Kept, inputs: Sequence[Value], nodes: Sequence[Node], available: list[Value]
    ) -> None:
        """Backward answers a query itself if it has a tensor that can. Otherwise forward does."""
        standing_in: dict[tuple[Value, Value], Value] = {}
        facts, queries = self.facts, self.queries
        for value in available:
            for leader in (value, facts.shape_leader.get(value), facts.dtype_leader.get(value)):
                for query in queries.get(leader, ()) if leader else ():
                    if leader_for(facts, query.op, value) is leader:
                        standing_in.setdefault((leader, query.outputs[0]), value)

        def ask(subjects: Sequence[Value]) -> list[Node]:
            in_forward = []
            for subject in subjects:
                for query in queries.get(subject, ()):
                    holder = standing_in.get((subject, query.outputs[0]))
                    if holder:
                        kept.prologue.append(query.with_inputs([holder]))
                    else:
                        in_forward.append(query)
                        kept.saved += query.outputs
            return in_forward

        kept.first += ask(inputs)
        for node in nodes:
            group = kept.changes.get(node)
            asked = ask([v for n in group for v in n.outputs] if group else node.outputs)
            if asked:
                kept.changes[node] = [*(group or [node]), *asked]

    def _recompute(self, nodes: Sequence[Node], depth: int, loop: int | None) -> dict[Value, Node]:
        """The needed values that stay off the tapes, last first: what follows cheaply from the
        loop counters and from values outside all loops."""
        if not depth:
            return {}
        depths, outside = self.facts.depth, loop or depth
        free: dict[Value, bool] = {}  # Whether each is also the same on every trip.
        cheap = []

        def at_hand(value: Value) -> bool:
            if isinstance(value, Constant) or value in free or value in self.facts.counters:
                return True
            return depths.get(value, depth) < (outside if value.type.mutable else depth)

        for node in nodes:
            op = node.op
            if op.pure and not node.blocks and not op.query and all(map(at_hand, node.inputs)):
                invariant = all(free.get(v, depths.get(v, 0) < outside) for v in node.inputs)
                reads = op.sharing is Sharing.VIEW or op.name == "aten::__getitem__" or op is CAST
                single = len(node.outputs) == 1 and (op.view or op.sharing is not Sharing.VIEW)
                if (reads and single) or op.on_plain_data or (op.pointwise and invariant and loop):
                    free.update(dict.fromkeys(node.outputs, invariant))
                    cheap.append(node)
        recomputed: dict[Value, Node] = {}
        for node in reversed(cheap):
            if not self.needed.isdisjoint(node.outputs):
                self.needed.update(node.inputs)
                recomputed.update(dict.fromkeys(node.outputs, node))
        return recomputed

    def _export_from_if(self, node: Node, depth: int, loop: int | None) -> list[Node]:
        outputs = list(node.outputs)
        yields = [list(block.outputs) for block in node.blocks]
        for side, block in enumerate(node.blocks):
            kept = self.kept[block] = self.keep(block, depth, loop)
            yielded = dict(zip(block.outputs, node.outputs))
            casts = []
            for value in kept.saved:
                output = yielded.get(value)
                if output is None or output.type.erased is not value.type.erased:
                    blank = _BLANKS.get(value.type, NONE)
                    output = Value(types.join(value.type, blank.type), value.name)
                    self._crossings[output] = self._crossings[value] + 1
                    outputs.append(output)
                    yields[side].append(value)
                    yields[1 - side].append(blank)
                self.needed.add(output)
                if output.type.erased is value.type.erased:
                    kept.aliases[value] = output
                else:
                    casts.append(Node(CAST, (output,), (value,), self.mirrors[node].origin))
            kept.prologue[:0] = casts
        blocks = tuple(
            Block((), tuple(self._nodes_of(block)), tuple(values))
            for block, values in zip(node.blocks, yields)
        )
        return [Node(IF, node.inputs, tuple(outputs), node.origin, node.attrs, blocks)]

    def _export_from_loop(self, node: Node, depth: int, loop: int | None) -> list[Node]:
        (body,) = node.blocks
        self.kept[body] = self.keep(body, depth, loop or depth)
        return [self._taped(node)]

    def _taped(self, loop: Node) -> Node:
        """The loop, with a tape for each value that its body keeps."""
        (body,), mirror = loop.blocks, self.mirrors[loop]
        counter, trips, kept = body.inputs[0], mirror.inputs[0], self.kept[body]
        forward, before, backward = Builder(), Builder(), Builder()
        forward.origin, before.origin, backward.origin = loop.origin, mirror.origin, mirror.origin
        if kept.saved or counter in self.needed:
            step = mirror.blocks[0].inputs[0]
            index = kept.aliases[counter] = counting_down(
                before, backward, trips, step, counter.name
            )
            self.replaced[mirror] = [*before.nodes, mirror]
        carries = [tape(forward, value) for value in kept.saved]
        for value, (*_, full) in zip(kept.saved, carries):
            kept.aliases[value] = backward.call("aten::__getitem__", full, index, name=value.name)
            self.needed.add(full)
            self._crossings[full] = self._crossings[value] + 1
        carries += trip_count(forward, loop, trips)
        kept.prologue[:0] = backward.nodes
        return with_carries(loop, (*self._nodes_of(body), *forward.nodes), carries)

    def _nodes_of(self, block: Block) -> list[Node]:
        kept = self.kept[block]
        return spliced(kept.first, block.nodes, kept.changes)

    def attach(self, nodes: Sequence[Node]) -> list[Node]:
        """Backward nodes, with each mirroring block reading what was kept for it."""
        result = []
        for node in [new for old in nodes for new in self.replaced.get(old, (old,))]:
            if node.blocks:
                mirrored = node.attr(MIRRORS)
                sources = mirrored.blocks if mirrored else (None,) * len(node.blocks)
                blocks = tuple(map(self._attach_block, node.blocks, sources))
                node = Node(node.op, node.inputs, node.outputs, node.origin, (), blocks)
            if self.renamed and not self.renamed.keys().isdisjoint(node.inputs):
                node = node.with_inputs(map(self._rename, node.inputs))
            result.append(node)
        return result

    def _attach_block(self, block: Block, mirrored: Block | None) -> Block:
        nodes = self._served(block.nodes, self.kept[mirrored] if mirrored else Kept())
        return Block(block.inputs, tuple(nodes), tuple(map(self._rename, block.outputs)))

    def _served(self, backward: Sequence[Node], kept: Kept) -> list[Node]:
        """The prologue, and then the backward nodes that read it."""
        self.renamed.update(kept.aliases)
        nodes = []
        for node in kept.prologue:  # The joint graph has both copies, so each needs its own values.
            outputs = tuple(Value(value.type, value.name) for value in node.outputs)
            origin = node.origin
            if origin and not origin.backward:
                origin = origin.derived() if node.op.query else origin.recomputed()
            nodes.append(Node(node.op, tuple(map(self._rename, node.inputs)), outputs, origin))
            self.renamed.update(zip(node.outputs, outputs))
        return nodes + self.attach(backward)

    def _rename(self, value: Value) -> Value:
        while value in self.renamed:
            value = self.renamed[value]
        return value
