"""Buffers, and strided views of them. All sizes are known when the code is made."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import Any, TypeAlias

import attrs
import numpy as np

Dtype: TypeAlias = np.dtype[Any]
Sizes = tuple[int, ...]
BOOL, INT, FLOAT, DOUBLE = (np.dtype(name) for name in ("bool", "int64", "float32", "float64"))
TOO_LARGE = "its buffers do not fit in memory"


class Unsupported(Exception):
    """The graph needs something that native code cannot do. The text says what."""


class Role(Enum):
    TEMPORARY = auto()
    LASTING = auto()  # A carry or a list's items, which outlive the trip of a loop.
    STAND_IN = auto()  # A copy where NumPy might have made a view, so nothing may write it.
    INPUT = auto()
    OUTPUT = auto()
    CONSTANT = auto()


@attrs.define(eq=False)
class Buffer:
    dtype: Dtype
    size: int
    role: Role = Role.TEMPORARY
    data: Any = None  # The array that holds a constant.
    within: int = 0  # If not 0, it lives within a trip of so many fused loops, in each thread.

    @property
    def is_ours(self) -> bool:
        """Whether only the generated code sees it, and only during a call."""
        return self.role not in (Role.INPUT, Role.OUTPUT, Role.CONSTANT)


@attrs.frozen(cache_hash=True)
class View:
    """Strides and offsets count elements."""

    buffer: Buffer
    shape: Sizes
    strides: Sizes
    offset: int = 0
    terms: tuple[tuple[Buffer, int], ...] = ()  # Each adds a run-time integer times a stride.
    indirect: View | None = None  # A further offset for each element.

    @property
    def dtype(self) -> Dtype:
        return self.buffer.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def distinct(self) -> int:
        """Its size without the axes that it is broadcast along."""
        return math.prod([size for size, stride in zip(self.shape, self.strides) if stride])

    @property
    def is_known(self) -> bool:
        return self.buffer.role is Role.CONSTANT and not self.terms and not self.indirect

    def values(self) -> Any:
        """The elements of a view that is known."""
        size = self.dtype.itemsize
        if not self.size:
            return np.empty(self.shape, self.dtype)
        strides = [stride * size for stride in self.strides]
        return np.ndarray(self.shape, self.dtype, self.buffer.data, self.offset * size, strides)

    def addressing(self) -> Iterator[View]:
        """What is read to find its elements."""
        for variable, _ in self.terms:
            yield View(variable, (), ())
        if self.indirect:
            yield self.indirect
            yield from self.indirect.addressing()

    def restrided(self, shape: Sequence[int], strides: Sequence[int], shift: int = 0) -> View:
        return View(self.buffer, tuple(shape), tuple(strides), self.offset + shift, self.terms)

    def picked(self, axes: Sequence[int | None], shape: Sequence[int] | None = None) -> View:
        """A view with these of its axes, and a broadcast one for each None."""
        sizes = [1 if a is None else self.shape[a] for a in axes] if shape is None else shape
        strides = tuple([0 if a is None else self.strides[a] for a in axes])
        indirect = self.indirect and self.indirect.picked(axes, sizes)
        return View(self.buffer, tuple(sizes), strides, self.offset, self.terms, indirect)

    def broadcast(self, shape: Sizes) -> View:
        if shape == self.shape:
            return self
        if np.broadcast_shapes(self.shape, shape) != shape:
            raise ValueError("the sizes do not broadcast")
        own = [None if size == 1 else axis for axis, size in enumerate(self.shape)]
        return self.picked([None] * (len(shape) - len(own)) + own, shape)

    def compact(self) -> View:
        """With a size of 1 along the axes that it is broadcast along."""
        sizes = [size if stride else min(size, 1) for size, stride in zip(self.shape, self.strides)]
        return self.restrided(sizes, self.strides)

    def narrowed(self, axis: int, start: int, count: int, step: int = 1) -> View:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * step
        return self.restrided(shape, strides, start * self.strides[axis])

    def flipped(self, axis: int) -> View:
        return self.narrowed(axis, max(self.shape[axis] - 1, 0), self.shape[axis], -1)

    def selected(self, axis: int, index: int | Buffer) -> View:
        rest, stride = self.picked(self._other_axes(axis)), self.strides[axis]
        if isinstance(index, int):
            return attrs.evolve(rest, offset=self.offset + index * stride)
        return attrs.evolve(rest, terms=(*self.terms, (index, stride)))

    def _other_axes(self, axis: int) -> list[int]:
        return [other for other in range(len(self.shape)) if other != axis]

    def split(self, axis: int, outer: int) -> View:
        """With two axes for one, of which the first has the size `outer`."""
        inner, stride = self.shape[axis] // outer, self.strides[axis]
        shape = (*self.shape[:axis], outer, inner, *self.shape[axis + 1 :])
        strides = (*self.strides[:axis], stride * inner, stride, *self.strides[axis + 1 :])
        indirect = self.indirect and self.indirect.split(axis, outer)
        return View(self.buffer, shape, strides, self.offset, self.terms, indirect)

    def order(self) -> list[int]:
        """Its axes, from the outermost in memory to the innermost."""
        return sorted(range(len(self.shape)), key=lambda a: -(abs(self.strides[a]) or math.inf))

    def continues(self, outer: int, inner: int) -> bool:
        """Whether one loop can stand for the loops over these two axes."""
        joined = self.strides[outer] == self.strides[inner] * self.shape[inner]
        return joined and (self.indirect is None or self.indirect.continues(outer, inner))

    @property
    def is_row_major(self) -> bool:
        wanted = dense_strides(self.shape)
        return all(n == 1 or a == b for n, a, b in zip(self.shape, self.strides, wanted))


def dense_strides(shape: Sizes, order: Sequence[int] | None = None) -> Sizes:
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], step = step, step * max(shape[axis], 1)
    return tuple(strides)


def allocate(
    dtype: Dtype,
    shape: Sequence[int] = (),
    order: Sequence[int] | None = None,
    role: Role = Role.TEMPORARY,
) -> View:
    if dtype == np.float16:
        raise Unsupported("it computes in float16")
    if min(shape, default=0) < 0:
        raise ValueError("a size is negative")
    if math.prod(filter(None, shape)) >= 1 << 40:
        raise Unsupported(TOO_LARGE)
    sizes = tuple(shape)
    return View(Buffer(dtype, math.prod(sizes), role), sizes, dense_strides(sizes, order))


def constant(values: Any) -> View:
    array = np.array(values, order="C")
    view = allocate(np.dtype(array.dtype.str), array.shape, role=Role.CONSTANT)
    view.buffer.data = array
    return view


def coalesce(views: Sequence[View], order: Sequence[int]) -> tuple[list[int], list[int]]:
    """The fewest loops that visit these axes of the views in order: an axis and a size for each."""
    axes: list[int] = []
    sizes: list[int] = []
    for axis in order:
        size = views[0].shape[axis]
        if size == 1:
            continue
        if axes and all(view.continues(axes[-1], axis) for view in views):
            axes.pop()
            size *= sizes.pop()
        axes.append(axis)
        sizes.append(size)
    return axes, sizes
