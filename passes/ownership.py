"""Who else can see a value's memory at the moment when it changes.

Functionalization asks this of each write, and lowering of each update that it would like to do in
place. Both need the value to be *owned*: made fresh, or handed on by an owner that never looks at
it again. Whatever else may refer to its memory *borrows* it, and must be dead by then.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from irc.ir import types
from irc.ir.dataflow import closure, definitions, flows
from irc.ir.nodes import Block, Constant, Graph, Node, Uninitialized, Value
from irc.ir.op import CAST, IF, LOOP, Sharing
from irc.ir.types import Type
from irc.passes.liveness import Liveness

Site = tuple[Node | Block, int]  # An operand of a node, or an output of a block.
STORED = Value(types.ANY, "stored")  # It borrows, for ever, what a write puts into a container.


class Ownership:
    """One sweep over a graph. A subclass says what changes, and what to do about a conflict."""

    def __init__(self, graph: Graph, queries_read: bool = False) -> None:
        self.graph = graph
        self.live = Liveness(graph, queries_read)
        self.live.uses[STORED] = [self.live.end + 1]
        self.defs = definitions(graph.nodes)
        self.owned: set[Value] = set()
        self.wanted: set[Value] = set()  # Changed later, perhaps under another name.
        self.borrowers: defaultdict[Value, list[Value]] = defaultdict(list)
        self.links: defaultdict[Value, list[Value]] = defaultdict(list)  # Those, and every move.
        self._shallow: set[tuple[Value, Value]] = set()  # A new container with the same items.
        self._pinned: dict[Value, int] = {}  # Until when a yielded value may gain borrowers.

    def owner_of(self, value: Value) -> Value:
        """The value that must be owned for `value` to change."""
        return value

    def hands_on(self, node: Node) -> bool:
        """Whether a node's result can take its first operand over."""
        return node.op is CAST

    def visit(self, node: Node, position: int) -> None:
        """Called for each node without blocks, before its results exist."""

    def move(self, value: Value, site: Site, position: int, taker: Value) -> None:
        """Called where `value` is handed on to `taker`, which will be changed."""

    def leave_loop(self, loop: Node) -> None:
        """Called when all that a trip hands to the next is known."""

    def run(self, changed: Iterable[Value]) -> None:
        sources: defaultdict[Value, list[Value]] = defaultdict(list)
        for node in self.live.position:
            if node.op is IF or node.op is LOOP:
                for source, target in flows(node):
                    sources[target].append(source)
            elif self.hands_on(node):
                sources[node.outputs[0]].append(node.inputs[0])
        self.wanted = closure(map(self.owner_of, changed), lambda v: map(self.owner_of, sources[v]))
        self._sweep(self.graph)

    def _sweep(self, block: Block) -> None:
        for node in block.nodes:
            position = self.live.position[node]
            if node.op is IF:
                self._sweep_if(node)
            elif node.op is LOOP:
                self._sweep_loop(node, position)
            elif self.hands_on(node) and node.outputs[0] in self.wanted:
                self._hand_on(node.inputs[0], (node, 0), position, node.outputs[0])
            else:
                self.visit(node, position)
                self.note_results(node)

    def _sweep_if(self, node: Node) -> None:
        for block in node.blocks:
            span = self.live.spans[block]
            self._pinned.update(dict.fromkeys(block.outputs, span.after))
            self.live.open.append(span)
            self._sweep(block)
            for i, (value, output) in enumerate(zip(block.outputs, node.outputs)):
                if output in self.wanted:
                    self._hand_on(value, (block, i), span.end, output, lends=False)
            self.live.open.pop()
        for source, output in flows(node):
            self.lend(source, output, shallow=output in self.wanted)

    def _sweep_loop(self, node: Node, position: int) -> None:
        (body,) = node.blocks
        span, params = self.live.spans[body], body.inputs[1:]
        self._pinned.update(dict.fromkeys(params + body.outputs, span.after))
        for i, param in enumerate(params):
            if param in self.wanted:
                self._hand_on(node.inputs[i + 2], (node, i + 2), position, param)
            else:
                self.lend(node.inputs[i + 2], param)
        self.live.open.append(span)
        self._sweep(body)
        for i, param in enumerate(params):
            if param in self.wanted:
                self._hand_on(body.outputs[i + 1], (body, i + 1), span.end, param, lends=False)
        for following, param, output in zip(body.outputs[1:], params, node.outputs):
            self.lend(following, param, shallow=param in self.wanted)
            self.lend(param, output, shallow=param in self.wanted)
            if param in self.wanted:
                self.owned.add(output)
        self.leave_loop(node)
        self.live.open.pop()

    def _hand_on(
        self, value: Value, site: Site, position: int, taker: Value, lends: bool = True
    ) -> None:
        if value.type.mutable and not isinstance(value, Uninitialized):
            self.move(value, site, position, taker)
        self.owned.add(taker)
        if lends:
            self.lend(value, taker, shallow=True)

    def note_results(self, node: Node) -> None:
        """Record whether each result is owned, and what it borrows."""
        op = node.op
        if op.writes and op.sharing is Sharing.HOLDS:
            for i, value in enumerate(node.inputs[1:], 1):
                self.lend(value, STORED, _takes_only_items(node, i))
        if op.returns_written:
            return
        if op.sharing is Sharing.FRESH:
            self.owned.update(node.outputs)
            return
        for output in node.outputs:
            for i, value in enumerate(node.inputs[: 1 if op.sharing is Sharing.VIEW else None]):
                if i not in op.fixed_at or op.sharing is Sharing.HOLDS:
                    self.lend(value, output, _takes_only_items(node, i))
        if makes_container(node):
            self.owned.update(node.outputs)

    def lend(self, value: Value, borrower: Value, shallow: bool = False) -> None:
        """With `shallow`, the borrower refers to what the value holds, but not to the value."""
        if value.type.mutable and borrower.type.mutable:
            self.borrowers[value].append(borrower)
            if not isinstance(value, Constant) and borrower is not STORED:
                self.links[value].append(borrower)
            if shallow:
                self._shallow.add((value, borrower))

    def borrowers_of(self, value: Value, root: Value) -> Iterator[Value]:
        """What may refer to `root` because `value` does."""
        target = types.required(root.type).erased
        is_root = types.required(value.type).erased is target
        for borrower in self.borrowers.get(value, ()):
            if _may_hold(borrower.type.erased, target):
                if not (is_root and (value, borrower) in self._shallow):
                    yield borrower

    def holders(self, root: Value) -> list[Value]:
        """`root`, and all that borrows it."""
        found, seen = [root], {root}
        for value in found:
            for borrower in self.borrowers_of(value, root):
                if borrower not in seen:
                    seen.add(borrower)
                    found.append(borrower)
        return found

    def observers(self, root: Value, position: int, now: bool) -> list[Value]:
        """The holders that are live. With `now`, a read at `position` counts too."""
        observes = self.live.is_used if now else self.live.is_live
        return [value for value in self.holders(root) if observes(value, position)]

    def reachable(self, starts: Iterable[Value], through: Callable[[Value], bool]) -> set[Value]:
        """The values that the memory of `starts` may ever pass to."""
        return closure(starts, lambda value: filter(through, self.links.get(value, ())))

    def forget_finished(self, value: Value, position: int) -> None:
        """Drop borrowers that will never be read again. That keeps repeated writes linear."""

        def needed(each: Value) -> bool:
            last = max(self.live.last_use(each), self._pinned.get(each, 0))
            return last >= position or self.live.is_live(each, position)

        def finished(borrower: Value) -> bool:
            if needed(borrower):
                return False
            return not any(map(needed, closure([borrower], lambda v: self.borrowers.get(v, ()))))

        if value in self.borrowers:
            self.borrowers[value] = [b for b in self.borrowers[value] if not finished(b)]


def _takes_only_items(node: Node, index: int) -> bool:
    """Whether a container op passes on what this operand holds, and not the operand itself."""
    op = node.op
    parameters = op.schema.parameters if op.schema and op.sharing is Sharing.HOLDS else ()
    return index < len(parameters) and not types.is_variable(parameters[index].type)


def makes_container(node: Node) -> bool:
    """Whether a container op's result is a new list or dict, and not an item of one."""
    if node.op.schema is None:
        return node.kind in ("prim::ListConstruct", "prim::DictConstruct")
    return all(result.type.kind in ("List", "Dict") for result in node.op.schema.results)


@cache
def _may_hold(type_: Type, target: Type) -> bool:
    return types.contains(type_, lambda part: part is target or part is types.ANY or part.is_object)
