"""Places the buffers: small ones on the stack, and the rest in an arena where they take turns."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from irc.runtime.native.codegen.assembly import Function, Term, element_type
from irc.runtime.native.machine import CACHE_LINE, THREADS
from irc.runtime.native.statements import PART, Block, Nest, Repeat, walk
from irc.runtime.native.views import Buffer, Role, View

_LARGEST_ON_STACK = 256
_STACK_BYTES = 128 << 10
_PAGE = 4096
POINTER_BYTES = 8


def _lines(size: int) -> int:
    return -(-size // CACHE_LINE) * CACHE_LINE


def _bytes(buffer: Buffer) -> int:
    return buffer.size * buffer.dtype.itemsize


class Plan:
    """The arena starts with the address of each of the caller's arrays. Then come the buffers, and
    then each thread's scratch space."""

    def __init__(self, program: Block, arrays: Sequence[Buffer]) -> None:
        self.arrays = {buffer: index for index, buffer in enumerate(arrays)}
        self.offsets: dict[Buffer, int] = {}
        self.constants: list[Buffer] = []
        self._spans: dict[Buffer, list[int]] = {}  # The first and the last time that it matters.
        self._clock = 0
        self._survey(program)
        planned, stack = [], 0
        for buffer in self._spans:
            small = _bytes(buffer) <= _LARGEST_ON_STACK
            if buffer.role is Role.CONSTANT:
                self.constants.append(buffer)
            elif buffer.within and _bytes(buffer) <= buffer.dtype.itemsize:
                continue
            elif small and stack < _STACK_BYTES:
                stack += _lines(_bytes(buffer))
            elif buffer.is_ours:
                planned.append(buffer)
        start = _lines(POINTER_BYTES * len(arrays))
        start = self._assign([buffer for buffer in planned if not buffer.within], start)
        # Threads that write near each other would make the prefetchers fight for lines.
        self.scratch = (
            self._assign([buffer for buffer in planned if buffer.within], start) - start + _PAGE
        )
        self.size = start + THREADS * self.scratch

    def _survey(self, block: Block) -> set[Buffer]:
        seen: set[Buffer] = set()
        for statement in block:
            start = self._clock = self._clock + 1
            flat = isinstance(statement, Nest)
            inner = walk([statement]) if flat else [statement]
            touched = {view.buffer: None for each in inner for view in each.touches()}
            touched.pop(PART, None)
            for buffer in touched:
                self._spans.setdefault(buffer, [start, start])[1] = start
            for child in () if flat else statement.blocks():
                touched.update(dict.fromkeys(self._survey(child)))
            for buffer in touched if isinstance(statement, Repeat) else ():
                span = self._spans[buffer]
                if span[0] <= start or buffer.role is Role.LASTING:
                    span[:] = min(span[0], start), self._clock
            seen.update(touched)
        return seen

    def _assign(self, buffers: list[Buffer], start: int) -> int:
        """First fit, in order of birth. Gives the end of the space that is used."""
        live: dict[int, int] = {}  # The end of each range, by its start.
        deaths: list[tuple[int, int]] = []
        top = start
        for buffer in sorted(buffers, key=self._spans.__getitem__):
            birth, death = self._spans[buffer]
            while deaths and deaths[0][0] < birth:
                del live[heapq.heappop(deaths)[1]]
            size, offset = _lines(_bytes(buffer)) + CACHE_LINE, start
            for begin in sorted(live):
                if begin - offset >= size:
                    break
                offset = live[begin]
            self.offsets[buffer], live[offset] = offset, offset + size
            heapq.heappush(deaths, (death, offset))
            top = max(top, offset + size)
        return top


class Frame:
    """The addresses of the buffers in the program's main function."""

    def __init__(self, plan: Plan, function: Function) -> None:
        self.plan, self.function = plan, function
        self.part = function.integer(0)  # Which share of a parallel loop the function runs.
        self._bases: dict[Buffer, Term] = {}

    def base(self, buffer: Buffer) -> Term:
        if buffer not in self._bases:
            with self.function.at_entry():
                self._bases[buffer] = self._locate(buffer)
        return self._bases[buffer]

    def _locate(self, buffer: Buffer) -> Term:
        plan, function, arena = self.plan, self.function, self.function.parameters[0]
        if buffer.role is Role.CONSTANT:
            return function.pointer(buffer.data.ctypes.data)
        if buffer in plan.arrays:
            return arena.advanced("ptr", plan.arrays[buffer]).load("ptr")
        if buffer in plan.offsets:
            return arena.advanced("i8", plan.offsets[buffer])
        element = element_type(buffer.dtype)
        if buffer.size != 1:
            return function.reserve(f"[{buffer.size} x {element}]", CACHE_LINE)
        # An absent number may be read before its guard, and LLVM must not take that for undefined.
        pointer = function.reserve(element)
        pointer.store(function.constant(0, element))
        return pointer

    def address(self, view: View, counters: Sequence[Term] = ()) -> Term:
        """Of the element at these counters along the first axes, and at zero along the rest."""
        element = element_type(view.dtype)
        pointer = self.base(view.buffer).advanced(element, view.offset)
        for variable, stride in view.terms:
            index = self.part if variable is PART else self.read(View(variable, (), ()))
            pointer = pointer.advanced(element, index * stride)
        return moved(pointer, view, counters)

    def read(self, view: View) -> Term:
        return self.address(view).load(element_type(view.dtype))

    def share(self, count: int, unit: int = 1) -> tuple[Term, Term]:
        """The bounds of this function's share of `count` trips, in multiples of `unit`."""
        start, stop = (
            (part * (count // unit)).binary("udiv", THREADS) * unit
            for part in (self.part, self.part + 1)
        )
        return start, stop

    @contextmanager
    def every_index(self, sizes: Sequence[int], parallel: bool) -> Iterator[list[Term]]:
        """One loop over several axes, so that threads get even shares."""
        count = math.prod(sizes)
        with self.function.loop(*(self.share(count) if parallel else (0, count))) as number:
            yield [
                number.binary("udiv", math.prod(sizes[axis + 1 :])).binary("urem", size)
                for axis, size in enumerate(sizes)
            ]


class KernelFrame(Frame):
    """Those in a function that takes a table of addresses and its part. Its code is thus the same
    for each of a model's equal layers."""

    def __init__(self, plan: Plan, function: Function) -> None:
        super().__init__(plan, function)
        self.part = function.parameters[1]
        self.table: list[Buffer] = []

    def _locate(self, buffer: Buffer) -> Term:
        if buffer.within and buffer not in self.plan.offsets:
            return super()._locate(buffer)
        pointer = self.function.parameters[0].advanced("ptr", len(self.table)).load("ptr")
        self.table.append(buffer)
        return pointer.advanced("i8", self.part * self.plan.scratch) if buffer.within else pointer


def moved(pointer: Term, view: View, counters: Sequence[Term | None]) -> Term:
    for counter, stride in zip(counters, view.strides):
        if counter and stride:
            pointer = pointer.advanced(element_type(view.dtype), counter * stride)
    return pointer
