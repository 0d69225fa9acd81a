"""Lists whose length or items depend on the run, such as a loop's tapes."""

from __future__ import annotations

import math
from typing import Any

import attrs

from irc.runtime.native.tracing.lessons import Lessons
from irc.runtime.native.tracing.recording import Recorder
from irc.runtime.native.tracing.storage import (
    NEVER,
    Leaf,
    Number,
    Stored,
    Tape,
    as_stored,
    form_of,
    item_at,
    join,
    make_slot,
    map_leaves,
    operand,
    same,
    store,
)
from irc.runtime.native.views import INT, Unsupported


class Lists:
    """The facts that it learns of a site: `stored`, not a Python list; `overwritten`, so that an
    item must be copied as it is read; `separate`, a copy that cannot share its source's items."""

    def __init__(self, out: Recorder, lessons: Lessons) -> None:
        self.out, self.lessons = out, lessons
        self.tapes: list[Tape] = []
        self.trips: list[int] = []  # Of the enclosing loops, known or guessed.

    def adopt(self, slot: Stored, site: Any, *sources: Any) -> Tape:
        """A list in a slot that was filled from one of the `sources`."""
        tapes = [source for source in sources if isinstance(source, Tape)]
        counts = [len(source) for source in sources if isinstance(source, list)]
        lengths = {tape.known for tape in tapes} | {(None, count) for count in counts}
        certain = len(lengths) == 1 and len(tapes) + len(counts) == len(sources)
        depth = min([len(self.trips), *(tape.depth for tape in tapes)])
        needs = max([*counts, *(tape.needs for tape in tapes)], default=slot.capacity)
        self.tapes.append(Tape(slot, site, lengths.pop() if certain else None, depth, needs))
        return self.tapes[-1]

    def new(self, source: list[Any] | Tape, site: Any) -> Tape:
        form = as_stored(form_of(source))
        slot = make_slot(self.lessons.widen(site, form))
        store(self.out, slot, source)
        return self.adopt(slot, site, source)

    def copy(self, source: Tape, site: Any) -> Tape:
        if ("separate", site) in self.lessons.facts:
            return self.new(source, site)
        length = self.out.variable(source.slot.length, INT)
        tape = self.adopt(attrs.evolve(source.slot, length=length), source.site, source)
        tape.lent_to = source.lent_to = (site, source.lent_to)
        return tape

    def length(self, tape: Tape) -> Any:
        if tape.known and tape.known[0] is None:
            return tape.known[1]
        return Number(self.out.variable(tape.slot.length, INT))

    def items(self, tape: Tape) -> list[Any]:
        count = self.length(tape)
        if not isinstance(count, int):
            raise Unsupported("it needs the length of a list that depends on the data")
        return [self.get(tape, index) for index in range(count)]

    def _position(self, tape: Tape, index: Any) -> Any:
        length = self.length(tape)
        if isinstance(length, int) and isinstance(index, int):
            return range(length)[index]
        # An absent list's length is arbitrary, and the check of its presence may come later.
        bound = self.out.map("minimum", [operand(length), tape.slot.capacity], INT)
        return self.out.index(operand(index), bound)

    def get(self, tape: Tape, index: Any) -> Any:
        if tape.slot.item is NEVER:
            raise IndexError("the list is always empty")
        item = item_at(tape.slot, self._position(tape, index))
        if ("overwritten", tape.site) in self.lessons.facts:
            return map_leaves(self.out.dense, item)
        return item

    def _prepare(self, tape: Tape, item: Any) -> bool:
        """Learn what a write implies. False if the slot turns out not to hold the item."""
        lent = tape.lent_to
        while lent:
            site, lent = lent
            self.lessons.learn("separate", site)
        form = form_of(tape)
        wanted = Stored(Leaf(INT), form_of(item), tape.needs)
        if same(join(form, wanted), form):
            return True
        self.lessons.refuted.append(tape.site)
        tape.slot = make_slot(self.lessons.widen(tape.site, join(form, wanted)))
        return False

    def set(self, tape: Tape, index: Any, item: Any) -> None:
        self.lessons.learn("overwritten", tape.site)
        if self._prepare(tape, item):
            store(self.out, item_at(tape.slot, self._position(tape, index)), item)

    def append(self, tape: Tape, item: Any) -> None:
        if ("shortened", tape.site) in self.lessons.facts:
            self.lessons.learn("overwritten", tape.site)
        tape.needs += math.prod(self.trips[tape.depth :])
        if self._prepare(tape, item):
            place = self.out.map("room", [tape.slot.length, tape.slot.capacity], INT)
            store(self.out, item_at(tape.slot, place.buffer), item)
            self.out.copy(tape.slot.length, self.out.map("add", [place, 1]))
        tape.known = tape.known and (tape.known[0], tape.known[1] + 1)

    def drop_last(self, tape: Tape) -> None:
        self.lessons.learn("shortened", tape.site)
        self.out.copy(tape.slot.length, self.out.map("index", [-1, tape.slot.length], INT))
        tape.known = tape.known and (tape.known[0], tape.known[1] - 1)
