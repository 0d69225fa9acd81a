"""Runs a graph on sizes. What they decide is computed now, and the rest is recorded."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import attrs

from irc.ir import op as ops
from irc.ir.nodes import TRUE, Block, Constant, Graph, Literal, Node, Value
from irc.runtime.native.statements import Branch, Fail, Repeat, Statement
from irc.runtime.native.tracing import storage
from irc.runtime.native.tracing.callbacks import MISUSE
from irc.runtime.native.tracing.constants import Constants
from irc.runtime.native.tracing.history import History
from irc.runtime.native.tracing.lessons import Lessons, Retrace
from irc.runtime.native.tracing.lists import Lists
from irc.runtime.native.tracing.plain import PlainOps
from irc.runtime.native.tracing.recording import Recorder
from irc.runtime.native.tracing.storage import (
    NEVER,
    Number,
    Stored,
    Tape,
    form_of,
    leaves,
    list_in,
    operand,
    store,
)
from irc.runtime.native.tracing.tensors import apply_tensor_op
from irc.runtime.native.tracing.unrolling import Unrolling, attempts
from irc.runtime.native.views import BOOL, INT, Role, Unsupported, View, allocate

_MOST_RETRIES = 300  # Without getting any further.
_MOST_WASTED_VISITS = 150_000  # To nodes, in an attempt. A bolder one would take longer still.
_UNBOUNDED = 1 << 30  # A `while` loop is given more trips than this.


class _Raised(Exception):
    """The block that is being traced always fails."""


def trace(graph: Graph, inputs: Sequence[Any], guess: int) -> tuple[Recorder, list[Any], set[str]]:
    """The statements, the results, and the ops that call NumPy. Loops of an unknown count get room
    for `guess` trips."""
    *modest, boldest = attempts(graph, len(leaves(inputs)))
    for unrolling in modest:
        tracer = _Tracer(unrolling, guess)
        try:
            return tracer.run(graph, inputs)
        except Unsupported:
            if tracer.visits > _MOST_WASTED_VISITS:
                raise
    return _Tracer(boldest, guess).run(graph, inputs)


class _Tracer:
    def __init__(self, unrolling: Unrolling, guess: int) -> None:
        self.lessons, self.unrolling, self.guess = Lessons(), unrolling, guess
        self.out = Recorder()
        self.lists = Lists(self.out, self.lessons)
        self.plain = PlainOps(self.lists, guess)
        self.constants = Constants(self.lessons)
        self.env: dict[Value, Any] = {}
        self.path: tuple[int, ...] = ()  # The trips of the enclosing unrolled loops.
        self.visits = 0

    def run(self, graph: Graph, inputs: Sequence[Any]) -> tuple[Recorder, list[Any], set[str]]:
        history, lessons = History(graph, self.lists, self.plain.changed), self.lessons
        first = furthest = retries = 0
        while retries < _MOST_RETRIES:
            self.path, self.plain.region = (), graph
            try:
                for step in range(first, len(graph.nodes) + 1):
                    if step > furthest:
                        furthest, retries = step, 0
                    history.begin(step > 0 and bool(graph.nodes[step - 1].blocks))
                    if step:
                        self._node(graph.nodes[step - 1])
                    else:
                        self._bind_inputs(graph, inputs)
                results = list(map(self._get, graph.outputs))
            except _Raised:
                self.out.emit(Fail())
                results = [NEVER] * len(graph.outputs)
            except (Retrace, Unsupported):
                if not lessons.refuted:
                    raise
            if not lessons.refuted:
                return self.out, results, self.plain.called
            first, retries = history.rewind(), retries + 1
        raise Unsupported("the sizes in its loops do not settle")

    def _bind_inputs(self, graph: Graph, inputs: Sequence[Any]) -> None:
        for value, given in zip(graph.inputs, inputs):
            if value.name in graph.written:
                self.env[value] = given  # A stored copy would not pass the writes on.
            else:
                self._bind([value], [given])

    def _get(self, value: Value) -> Any:
        if isinstance(value, Constant):
            constant = value.value if isinstance(value, Literal) else NEVER
            return list(constant) if isinstance(constant, tuple) else constant
        return self.env[value]

    def _bind(self, values: Sequence[Value], results: Sequence[Any]) -> None:
        for value, result in zip(values, results, strict=True):
            self.env[value] = self.plain.settle(result, (value, self.path))

    def _arm(self, block: Block, statements: Any) -> list[Any]:
        """Trace a block that is run or not as a whole. If it must fail, it yields `NEVER`."""
        region, self.plain.region = self.plain.region, block
        path, trips = self.path, list(self.lists.trips)
        with self.out.into(statements):
            try:
                return self._block(block)
            except _Raised:
                self.out.emit(Fail())
                return [NEVER] * len(block.outputs)
            finally:
                self.plain.region, self.path, self.lists.trips = region, path, trips

    def _block(self, block: Block) -> list[Any]:
        for node in block.nodes:
            self._node(node)
        return list(map(self._get, block.outputs))

    def _node(self, node: Node) -> None:
        self.visits += 1
        given = list(map(self._get, node.inputs))
        if node.op is ops.IF:
            results = self._branch(node, given[0])
        elif node.op is ops.LOOP:
            results = self._loop(node, *given)
        else:
            results = self._apply(node, given)
        self._bind(node.outputs, results)

    def _apply(self, node: Node, given: list[Any]) -> Sequence[Any]:
        op = node.op
        if op is ops.RAISE or (
            op.schema and op.sharing is not ops.Sharing.HOLDS and any(v is NEVER for v in given)
        ):
            raise _Raised
        try:
            if op.python or op.schema is None:
                result = self.plain.apply(node, given, self.path)
            else:
                operands = list(map(self.plain.opened, given))
                result = self.constants.fold(node, operands, (node, self.path))
                if result is NotImplemented:
                    result = apply_tensor_op(self.out, node, operands, self.plain.called)
                    if isinstance(result, View) and op.sharing is ops.Sharing.FRESH:
                        self.plain.computed.add(result.buffer)
        except MISUSE:
            raise _Raised from None
        if op.returns_written:
            return [given[position] for position in op.writes]
        several = len(node.outputs) > 1 or op in (ops.LIST_UNPACK, ops.TUPLE_UNPACK)
        if several and len(result) != len(node.outputs):
            raise _Raised
        return result if several else [result][: len(node.outputs)]

    def _check_settled(self) -> None:
        """What follows must not learn from values that rest on a refuted assumption."""
        if self.lessons.refuted:
            raise Retrace

    def _branch(self, node: Node, condition: Any) -> Sequence[Any]:
        if condition is NEVER:
            raise _Raised
        if not isinstance(condition, Number):
            return self._block(node.blocks[0 if condition else 1])
        branch = Branch(condition.place, [], [])
        before = {tape: tape.known for tape in self.lists.tapes}
        yielded, lengths = [], []
        for block, statements in zip(node.blocks, branch.blocks()):
            yielded.append(self._arm(block, statements))
            lengths.append([tape.known for tape in before])
            for tape, known in before.items():
                tape.known = known
        for tape, first, second in zip(before, *lengths):
            tape.known = first if first == second else None
        self._check_settled()
        results = [self._merge(branch, *parts) for parts in zip(node.outputs, *yielded)]
        if _only_fails(branch.then) and not branch.otherwise:  # A branch would stop fusion.
            self.out.require(self.out.map("eq", [branch.condition, False]))
        else:
            self.out.emit(branch)
        return results

    def _merge(self, branch: Branch, output: Value, first: Any, second: Any) -> Any:
        if first is second:
            return first
        site = (output, self.path)
        slot = storage.make_slot(
            self.lessons.widen(site, storage.join(*map(form_of, (first, second))))
        )
        slot = self._sharing(slot, site, [v for v in (first, second) if v not in (None, NEVER)])
        for statements, value in zip(branch.blocks(), (first, second)):
            with self.out.into(statements):
                store(self.out, slot, value)
        if not isinstance(slot, Stored):
            return slot
        tape = self.lists.adopt(slot, site, first, second)
        tape.known = None if Tape in (type(first), type(second)) else tape.known
        return tape

    def _sharing(self, slot: Any, site: Any, values: list[Any]) -> Any:
        """A list that only passes through a branch keeps its items where they are. A copy on each
        trip of a loop would cost the square of its length."""
        own, sources = list_in(slot), list(map(list_in, values))
        tapes = [value for value in values if isinstance(value, Tape)]
        if not own or not sources or not sources[0] or any(tape.lent_to for tape in tapes):
            return slot
        if not all(_same_items(source, sources[0]) for source in sources):
            return slot
        if not storage.same(form_of(own), form_of(sources[0])):
            return slot
        for name in (site, *(tape.site for tape in tapes)):  # Each may write what another has read.
            self.lessons.learn("overwritten", name)
        shared = attrs.evolve(own, item=sources[0].item)
        return shared if own is slot else attrs.evolve(slot, value=shared)

    def _loop(self, node: Node, trips: Any, condition: Any, *carried: Any) -> Sequence[Any]:
        if trips is NEVER or condition is NEVER:
            raise _Raised
        if condition is False or (isinstance(trips, int) and trips <= 0):
            return carried
        rolled = {("rolled", (node, self.path)), ("rolled", node)} & self.lessons.facts
        if condition is True and isinstance(trips, int) and not rolled:
            most = self.unrolling.most_trips(node.blocks[0], self.env)
            if trips <= most or (trips > _UNBOUNDED and most > 1):
                return self._unroll(node, trips, most, carried)
        return self._repeat(node, trips, condition, carried)

    @property
    def _effort(self) -> int:
        """In statements. Nodes that give none take time too."""
        return self.out.count + self.visits // 8

    def _unroll(self, node: Node, trips: int, most: int, carried: Sequence[Any]) -> Sequence[Any]:
        (body,), path, start = node.blocks, self.path, self._effort
        for trip in range(trips):
            self.path = (*path, trip)
            self._bind(body.inputs, [trip, *carried])
            goes_on, *carried = self._block(body)
            self.path = path
            if goes_on is False or trip + 1 == trips:
                break
            too_large = self._effort - start > self.unrolling.statements
            if goes_on is not True or trip + 1 == most or too_large:
                self.lessons.learn("rolled", node if too_large else (node, path))
                raise Retrace
        return carried

    def _repeat(self, node: Node, trips: Any, condition: Any, initial: Sequence[Any]) -> list[Any]:
        (body,) = node.blocks
        stops = condition is not True or body.outputs[0] is not TRUE
        flag = self.out.variable(operand(condition), BOOL) if stops else None
        loop = Repeat(allocate(INT), operand(trips), flag, [])
        sites = [(param, self.path) for param in body.inputs[1:]]
        slots = [
            storage.make_slot(self.lessons.widen(*pair), role=Role.LASTING)
            for pair in zip(sites, map(form_of, initial))
        ]
        for slot, value in zip(slots, initial):
            store(self.out, slot, value)
        params = list(map(self._param, slots, sites, initial))

        counted = trips if isinstance(trips, int) and not stops else None
        starts = {tape: (tape.known, object()) for tape in self.lists.tapes}
        for tape, (_, trip) in starts.items():
            tape.known = (trip, 0)
        bounded = isinstance(trips, int) and (counted or trips < self.guess)
        self.lists.trips.append(trips if bounded else self.guess)
        goes_on, *results = self._trip(body, loop, params)
        self.lists.trips.pop()
        for site, result in zip(sites, results):
            self.lessons.widen(site, form_of(result))
        self._check_settled()
        with self.out.into(loop.body):
            self._hand_on([Number(flag) if flag else True, *slots], [goes_on, *results])
        self.out.emit(loop)

        ends: dict[Tape, Any] = {tape: tape for tape in starts} | {
            param: result for param, result in zip(params, results) if isinstance(param, Tape)
        }
        lengths = {tape: _length_after(*starts[tape], ends[tape], counted) for tape in starts}
        for tape, length in lengths.items():
            tape.known = length
            tape.needs = max(tape.needs, getattr(ends[tape], "needs", 0))
        return [p if isinstance(p, Tape) else _fresh(slot) for p, slot in zip(params, slots)]

    def _param(self, slot: Any, site: Any, initial: Any) -> Any:
        return self.lists.adopt(slot, site, initial) if isinstance(slot, Stored) else _fresh(slot)

    def _trip(self, body: Block, loop: Repeat, params: list[Any]) -> list[Any]:
        region, self.plain.region = self.plain.region, body
        with self.out.into(loop.body):
            self._bind(body.inputs, [Number(loop.counter), *params])
        self.plain.region = region
        return self._arm(body, loop.body)

    def _hand_on(self, slots: list[Any], values: list[Any]) -> None:
        """Store all at once: a value may lie in a slot that is stored before it."""
        taken = {view.buffer for view in leaves(slots)}

        def rescue(staying: list[View], view: View) -> View:
            return self.out.dense(view) if view.buffer in taken and view not in staying else view

        staged = []
        for slot, value in zip(slots, values):
            own = list_in(slot)
            items = leaves(own.item) if own and _same_items(own, list_in(value)) else []
            stays = leaves(value) == leaves(slot)
            staged.append(value if stays else storage.map_leaves(partial(rescue, items), value))
        for slot, value in zip(slots, staged):
            store(self.out, slot, value)


def _same_items(first: Stored | None, second: Stored | None) -> bool:
    return bool(first and second and leaves(first.item) == leaves(second.item))


def _fresh(slot: Any) -> Any:
    """The value in a slot, with lists of its own for the program to change."""
    return storage.map_leaves(lambda view: view, slot)


def _length_after(before: Any, trip: object, end: Any, trips: int | None) -> Any:
    """What is known of a list's length after a loop, from its growth in one trip."""
    known = end.known if isinstance(end, Tape) else None
    if before is None or known is None or known[0] is not trip:
        return None
    if known[1] == 0:
        return before
    return None if trips is None else (before[0], before[1] + trips * known[1])


def _only_fails(arm: Sequence[Statement]) -> bool:
    return len(arm) == 1 and isinstance(arm[0], Fail) and arm[0].unless is None
