"""Places the buffers: small ones on the stack, and the rest in an arena where they take turns."""

from __future__ import annotations

import bisect
import heapq
import sys
from collections.abc import Sequence

from irc.runtime.native.machine import CACHE_LINE, THREADS
from irc.runtime.native.statements import PART, Block, Nest, Repeat, Routine, walk
from irc.runtime.native.views import Buffer, Role

_LARGEST_ON_STACK = 256
_PAGE = 4096
_WORD = 8


def _lines(size: int) -> int:
    return -(-size // CACHE_LINE) * CACHE_LINE


def _bytes(buffer: Buffer) -> int:
    return buffer.size * buffer.dtype.itemsize


class Plan:
    """The arena starts with the address of each of the caller's arrays, and a count of work. Then
    come the buffers, and then each thread's scratch space."""

    def __init__(self, program: Block, arrays: Sequence[Buffer]) -> None:
        self.arrays = {buffer: index for index, buffer in enumerate(arrays)}
        self.work_offset = _WORD * len(arrays)
        self.offsets: dict[Buffer, int] = {}
        self._spans: dict[Buffer, list[int]] = {}  # The first and the last time that it matters.
        self._homes: dict[Buffer, Routine | None] = {}  # The first function that uses it.
        self._outliving: set[Buffer] = set()  # Those that outlive one call of that function.
        self._clock = 0
        self._survey(program, None)
        self.constants = [buffer for buffer in self._spans if buffer.role is Role.CONSTANT]
        planned = [
            buffer
            for buffer in self._spans
            if buffer.is_ours and (_bytes(buffer) > _LARGEST_ON_STACK or buffer in self._outliving)
        ]
        start = _lines(self.work_offset + _WORD)
        start = self._assign([buffer for buffer in planned if not buffer.within], start)
        # Threads that write near each other would make the prefetchers fight for lines.
        self.scratch = (
            self._assign([buffer for buffer in planned if buffer.within], start) - start + _PAGE
        )
        self.size = start + THREADS * self.scratch

    def _survey(self, block: Block, routine: Routine | None) -> set[Buffer]:
        seen: set[Buffer] = set()
        for statement in block:
            start = self._clock = self._clock + 1
            flat = isinstance(statement, Nest)
            inner = walk([statement]) if flat else [statement]
            own = {view.buffer: None for each in inner for view in each.touches()}
            own.pop(PART, None)
            for buffer in own:
                self._spans.setdefault(buffer, [start, start])[1] = start
                if self._homes.setdefault(buffer, routine) is not routine:
                    self._outliving.add(buffer)
            touched = set(own)
            for child in () if flat else statement.blocks():
                touched |= self._survey(
                    child, statement if isinstance(statement, Routine) else routine
                )
            for buffer in touched if isinstance(statement, Repeat) else ():
                span = self._spans[buffer]
                if span[0] <= start or buffer.role is Role.LASTING:
                    span[:] = min(span[0], start), self._clock
                    if self._homes[buffer] is not routine:
                        self._outliving.add(buffer)
            seen |= touched
        return seen

    def _assign(self, buffers: list[Buffer], start: int) -> int:
        """First fit, in order of birth. Gives the end of the space that is used."""
        edges = [start, sys.maxsize]  # Where each free range begins and ends.
        deaths: list[tuple[int, int, int]] = []
        top = start
        for buffer in sorted(buffers, key=self._spans.__getitem__):
            birth, death = self._spans[buffer]
            while deaths and deaths[0][0] < birth:
                _toggle(edges, *heapq.heappop(deaths)[1:])
            size = _lines(_bytes(buffer)) + CACHE_LINE
            offset = next(low for low, high in zip(*[iter(edges)] * 2) if high - low >= size)
            _toggle(edges, offset, offset + size)
            self.offsets[buffer] = offset
            heapq.heappush(deaths, (death, offset, offset + size))
            top = max(top, offset + size)
        return top


def _toggle(edges: list[int], begin: int, end: int) -> None:
    """Take a range that is free, or free one that is taken. Neighbors join by themselves."""
    for edge in (begin, end):
        place = bisect.bisect_left(edges, edge)
        if edges[place] == edge:
            del edges[place]
        else:
            edges.insert(place, edge)
