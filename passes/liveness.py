"""Whether a value can still be read after a point of the program."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from typing import NamedTuple

from irc.ir.nodes import Block, Graph, Node, Value
from irc.ir.op import LOOP


class Span(NamedTuple):
    start: int
    end: int  # Where the block yields.
    after: int  # Where its node is over.
    repeats: bool


class Liveness:
    """Numbers the nodes in the order of the text. A sweep keeps `open` up to date as it goes.

    No write changes a tensor's sizes, so asking for them keeps it alive only if `queries_read`.
    """

    def __init__(self, graph: Graph, queries_read: bool = False) -> None:
        self._queries_read = queries_read
        self.position: dict[Node, int] = {}
        self.spans: dict[Block, Span] = {}
        self.uses: defaultdict[Value, list[int]] = defaultdict(list)
        self.open: list[Span] = []  # The blocks around the point in question, outermost first.
        self._depth: dict[Value, int] = {}
        self._queried: dict[Value, int] = {}
        self._count = 0
        self.end = self._number(graph, 0)
        self.loops = [span for span in self.spans.values() if span.repeats]

    def _number(self, block: Block, depth: int) -> int:
        self._depth.update(dict.fromkeys(block.inputs, depth))
        for node in block.nodes:
            self._count += 1
            self.position[node] = self._count
            if self._queries_read or not (node.op.query and node.inputs[0].type.kind == "Tensor"):
                self._use(node.inputs)
            else:
                self._queried[node.inputs[0]] = self._count
            bounds = [(self._count + 1, self._number(inner, depth + 1)) for inner in node.blocks]
            for inner, (start, end) in zip(node.blocks, bounds):
                self.spans[inner] = Span(start, end, self._count, node.op is LOOP)
            for value in node.outputs:
                self._depth[value] = depth
        self._count += 1
        self._use(block.outputs)
        return self._count

    def _use(self, values: tuple[Value, ...]) -> None:
        for value in values:
            if value.type.mutable:
                self.uses[value].append(self._count)

    def reads_at(self, value: Value, position: int) -> int:
        uses = self.uses.get(value, ())
        return bisect_right(uses, position) - bisect_left(uses, position)

    def is_live(self, value: Value, position: int) -> bool:
        """Whether some path from `position` reads the value before it is defined again."""
        uses = self.uses.get(value)
        if not uses:
            return False
        for span in reversed(self.open[self._depth.get(value, 0) :]):
            following = bisect_left(uses, span.start if span.repeats else position + 1)
            if following < len(uses) and uses[following] <= span.end:
                return True
            position = span.after  # This skips the other arm.
        return uses[-1] > position

    def is_used(self, value: Value, position: int) -> bool:
        """Whether the value is read at `position`, or is live after it."""
        return self.is_live(value, position) or bool(self.reads_at(value, position))

    def last_use(self, value: Value) -> int:
        return self.uses[value][-1] if self.uses.get(value) else 0

    def last_mention(self, value: Value) -> int:
        return max(self.last_use(value), self._queried.get(value, 0))

    def is_outer(self, value: Value) -> bool:
        """Whether the value comes from outside the innermost open block."""
        return self._depth.get(value, 0) < len(self.open)
