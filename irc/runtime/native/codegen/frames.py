"""How a function finds the buffers that it uses."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from irc.runtime.native.codegen.assembly import Function, Term, element_type
from irc.runtime.native.codegen.memory import Plan
from irc.runtime.native.machine import CACHE_LINE, THREADS
from irc.runtime.native.statements import PART
from irc.runtime.native.views import Buffer, Role, View


class Frame:
    """The addresses of the buffers in a function that takes the arena."""

    def __init__(self, plan: Plan, function: Function) -> None:
        self.plan, self.function = plan, function
        self.part = function.integer(0)  # Which share of a parallel loop the function runs.
        self._bases: dict[Buffer, Term] = {}

    def _origin(self, buffer: Buffer) -> int:
        """The element that its base points to."""
        return 0

    def _base(self, buffer: Buffer) -> Term:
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
        element, buffer = element_type(view.dtype), view.buffer
        pointer = self._base(buffer).advanced(element, view.offset - self._origin(buffer))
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
    """Those in a function that takes its part, and the addresses of the elements in `table`."""

    def __init__(self, plan: Plan, function: Function, table: Sequence[View]) -> None:
        super().__init__(plan, function)
        self.part = function.parameters[1]
        self._passed = {view.buffer: (index, view.offset) for index, view in enumerate(table)}

    def _origin(self, buffer: Buffer) -> int:
        return self._passed[buffer][1] if buffer in self._passed else 0

    def _locate(self, buffer: Buffer) -> Term:
        if buffer not in self._passed:
            return super()._locate(buffer)
        pointer = self.function.parameters[0].advanced("ptr", self._passed[buffer][0]).load("ptr")
        return pointer.advanced("i8", self.part * self.plan.scratch) if buffer.within else pointer


def moved(pointer: Term, view: View, counters: Sequence[Term | None]) -> Term:
    for counter, stride in zip(counters, view.strides):
        if counter and stride:
            pointer = pointer.advanced(element_type(view.dtype), counter * stride)
    return pointer
