"""Fuses assignments into trees of loops, and shares large ones among threads.

Assignments are grouped under a common outermost loop wherever each trip depends only on itself,
and each group is treated in the same way one axis further in. So a normalization becomes one loop
over rows, with a few loops along the row in it.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

import attrs

from irc.runtime.native.machine import CACHE_LINE, THREADS
from irc.runtime.native.scheduling.footprints import disjoint, footprint, in_step
from irc.runtime.native.scheduling.shrinking import shrink
from irc.runtime.native.statements import (
    FUNCTIONS,
    PART,
    Assign,
    Block,
    Fail,
    Nest,
    Statement,
    Tiles,
    Transposition,
    copying,
    identity,
    walk,
)
from irc.runtime.native.views import Buffer, Role, View, allocate, coalesce

_SMALL = 1 << 14  # Smaller work is done as early as possible, out of the way of later fusion.
_SHORTEST_REST = 8  # A loop is not split into runs that are too short for vectors.
_MOST_MEMBERS = 120
_MOST_VIEWS = 16  # Of one buffer in a group, that a write is compared with.
_REACH = 12  # How many groups an assignment tries to join.
_WINDOW = 128  # How many of the latest groups stay open. It keeps the time linear.
_PARALLEL_WORK = 400_000  # Below it, moving the data between cores costs more than it saves.
_FUNCTION_COST = 12
_COSTLY = FUNCTIONS | {"pow", "fmod"}


def fuse(program: Block) -> Block:
    uses = Counter(view.buffer for statement in walk(program) for view in statement.touches())

    def visit(block: Block) -> None:
        for statement in block:
            for inner in statement.blocks():
                visit(inner)
        ordered = [_in_loop_order(s) if isinstance(s, Assign) else s for s in block]
        block[:] = [new for s in _Level(0).arrange(ordered) for new in _finish(s, uses)]

    visit(program)
    return program


def _in_loop_order(assign: Assign) -> Assign:
    views = [assign.target, *assign.sources()]
    order = (
        max(views, key=lambda view: view.distinct).order() if assign.starts else views[0].order()
    )
    if assign.target.indirect:  # Where indices repeat, the last one wins.
        order = sorted(order)
    axes, sizes = coalesce(views, order)
    return assign.mapped(lambda view: view.picked(axes, sizes))


def _accesses(statement: Statement) -> Iterator[tuple[View, bool]]:
    """Each view, and whether it is written."""
    yield from ((view, False) for view in statement.reads())
    yield from ((view, True) for view in statement.targets())


@attrs.define(eq=False)
class _Group:
    extent: int | None  # None for a statement that has no loop to share.
    members: Block = attrs.Factory(list)
    accesses: dict[Buffer, dict[tuple[View, bool], None]] = attrs.Factory(lambda: defaultdict(dict))
    volumes: set[int] = attrs.Factory(set)
    checks: bool = False  # Then it cannot be shared among threads.
    closed: bool = False


class _Level:
    """Groups statements under loops over one axis."""

    def __init__(self, depth: int) -> None:
        self.depth = depth
        self.groups: list[_Group] = []
        self.barrier: _Group | None = None  # Nothing moves before it.
        self.writer: dict[Buffer, _Group] = {}
        self.readers: dict[Buffer, set[_Group]] = defaultdict(set)

    def arrange(self, statements: Block) -> Block:
        closed = []
        for statement in statements:
            for part in self._with_start(statement):
                self._place(part)
            while len(self.groups) > _WINDOW:
                closed.append(self.groups.pop(0))
                closed[-1].closed = True
        return [self._nested(group) for group in closed + self.groups]

    def _with_start(self, statement: Statement) -> Block:
        """A sum is cleared just outside the first loop that it is gathered over."""
        if not isinstance(statement, Assign) or not statement.starts:
            return [statement]
        target, depth = statement.target, self.depth
        if len(target.shape) == depth:
            return [attrs.evolve(statement, combine=None, starts=False)]
        if target.strides[depth]:
            return [statement]
        assert statement.combine
        kept = [axis for axis, stride in enumerate(target.strides) if stride or axis < depth]
        start = copying(target.picked(kept), identity(statement.combine, target.dtype))
        return [start, attrs.evolve(statement, starts=False)]

    def _place(self, statement: Statement) -> None:
        accesses = list(_accesses(statement))
        earlier = {self.barrier, *(self.writer.get(view.buffer) for view, _ in accesses)}
        earlier.update(*(self.readers[view.buffer] for view in statement.targets()))
        if isinstance(statement, Assign):
            earlier.update(map(self.writer.get, statement.waits_for))
        after = max([self.groups.index(g) for g in earlier if g and not g.closed], default=-1)
        shape = statement.target.shape[self.depth :] if isinstance(statement, Assign) else ()
        # The caller's arrays are written last, once nothing can fail.
        final = any(view.buffer.role is Role.INPUT for view in statement.targets())
        movable = isinstance(statement, (Assign, Tiles, Transposition, Fail)) and not (
            final and not self.depth
        )
        group = (
            self._join(shape, accesses, after, statement.has_effect) if shape and movable else None
        )
        if group is None:
            group = _Group(shape[0] if shape else None)
            early = movable and isinstance(statement, Assign) and math.prod(shape) < _SMALL
            self.groups.insert(after + 1 if early else len(self.groups), group)
        if not movable:
            self.barrier = group
        group.members.append(statement)
        group.checks |= statement.has_effect
        group.volumes.add(math.prod(shape))
        for view, written in accesses:
            group.accesses[view.buffer][view, written] = None
            if written:
                self.writer[view.buffer], self.readers[view.buffer] = group, set()
            else:
                self.readers[view.buffer].add(group)

    def _join(
        self, shape: tuple[int, ...], accesses: list[tuple[View, bool]], after: int, checks: bool
    ) -> _Group | None:
        later = self.groups[max(after, 0) :]
        volume = math.prod(shape)
        for group in later if len(later) <= _REACH else [later[0], *later[-_REACH:]]:
            if group.extent is None or group is self.barrier or len(group.members) >= _MOST_MEMBERS:
                continue
            passes = volume < _SMALL <= max(group.volumes) and self.groups.index(group) > after
            extent, longer = sorted((group.extent, shape[0]))
            rest = (volume if extent < shape[0] else min(group.volumes)) // extent
            fits = longer % extent == 0 and (extent == longer or rest >= _SHORTEST_REST)
            if checks != group.checks and not self.depth and {volume} != group.volumes:
                fits &= max(volume, *group.volumes) < _SMALL
            related = self._relation(group, accesses, extent) if fits else None
            if related or (related is False and extent == longer and volume in group.volumes):
                group.extent = extent
                return group
            if passes:
                break  # What is small goes first, so that its readers can join the large loop.
        return None

    def _relation(
        self, group: _Group, accesses: list[tuple[View, bool]], extent: int
    ) -> bool | None:
        """None if one loop would be wrong, and otherwise whether it would reuse data."""
        related = False
        for view, written in accesses:
            others = group.accesses.get(view.buffer, ())
            if written and len(others) > _MOST_VIEWS:
                return None
            for other, also_written in others:
                if related and not written and not also_written:
                    continue
                if min(len(view.shape), len(other.shape)) <= self.depth:  # A run-time index.
                    if written or also_written:
                        return None
                    continue
                first, second = (footprint(v, self.depth, extent) for v in (view, other))
                same = (
                    view == other
                    and first.step
                    and not view.indirect
                    and all(view.strides[self.depth :])
                )
                if same or in_step(first, second):
                    related = True
                elif (written or also_written) and not disjoint(first, second, extent):
                    return None
        return related

    def _nested(self, group: _Group) -> Statement:
        extent, depth = group.extent, self.depth
        if extent is None:
            return group.members[0]
        members: Block = [
            m if m.target.shape[depth] == extent else m.mapped(lambda v: v.split(depth, extent))
            for m in group.members
            if isinstance(m, Assign)
        ]
        return Nest(extent, _Level(depth + 1).arrange(members))


def _finish(statement: Statement, uses: Counter[Buffer]) -> Block:
    if not isinstance(statement, Nest):
        return [statement]
    assigns = [inner for inner in walk([statement]) if isinstance(inner, Assign)]
    work = sum(a.target.size * (_FUNCTION_COST if a.operation in _COSTLY else 1) for a in assigns)
    in_order = any(assign.has_effect or assign.target.indirect for assign in assigns)
    statement.parallel = THREADS > 1 and work >= _PARALLEL_WORK and not in_order
    shrink(statement, uses)
    if not statement.parallel:
        return [statement]
    before: Block = []
    after: Block = []
    for assign in assigns:
        shared = assign.target.buffer
        if not shared.within and not assign.target.strides[0]:
            # Each thread gathers a sum of its own.
            assert assign.combine
            whole = View(shared, (THREADS, shared.size), (0, 1))
            sums = allocate(shared.dtype, (THREADS, shared.size + CACHE_LINE))
            assign.target = attrs.evolve(
                assign.target, buffer=sums.buffer, terms=((PART, sums.strides[0]),)
            )
            before.append(_in_loop_order(copying(sums, identity(assign.combine, shared.dtype))))
            total = Assign(
                whole, "copy", (sums.narrowed(1, 0, shared.size),), shared.dtype, assign.combine
            )
            after.append(_in_loop_order(total))
    return [*_Level(0).arrange(before), statement, *_Level(0).arrange(after)]
