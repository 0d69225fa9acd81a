"""Records work on tensors as statements, and chooses each result's layout."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from irc.runtime.native.statements import (
    COMPARISONS,
    Assign,
    Block,
    Fail,
    Operand,
    Repeat,
    Statement,
    copying,
    gathered_in,
)
from irc.runtime.native.views import BOOL, INT, Buffer, Dtype, Sizes, Unsupported, View, allocate

_SHORT_AXIS = 8  # Shorter ones make poor vectors.
_MOST_STATEMENTS = 100_000


class Recorder:
    def __init__(self) -> None:
        self.block: Block = []
        self.count = 0

    def emit(self, statement: Statement) -> None:
        self.count += 1
        if self.count > _MOST_STATEMENTS:
            raise Unsupported("it is too large")
        self.block.append(statement)

    @contextmanager
    def into(self, block: Block) -> Iterator[None]:
        outer, self.block = self.block, block
        try:
            yield
        finally:
            self.block = outer

    @contextmanager
    def loop(self, trips: int | View) -> Iterator[View]:
        """Gives the counter."""
        loop = Repeat(allocate(INT), trips, None, [])
        with self.into(loop.body):
            yield loop.counter
        self.emit(loop)

    def copy(self, target: View, source: Any, combine: str | None = None) -> None:
        if isinstance(source, View):
            source = source.broadcast(target.shape)
            if source == target and not combine:
                return
            if source.buffer is target.buffer:
                source = self.map("copy", [source])
        else:
            source = _typed(source, target.dtype)
        if target.size:
            self.emit(Assign(target, "copy", (source,), target.dtype, combine))

    def dense(self, source: View, order: Sequence[int] | None = None) -> View:
        """A copy, by default in row-major order."""
        result = allocate(source.dtype, source.shape, order)
        self.copy(result, source)
        return result

    def map(self, operation: str, operands: Sequence[Any], dtype: Dtype | None = None) -> View:
        """A pointwise operation on views and numbers, by default in the first one's dtype."""
        dtype = operands[0].dtype if dtype is None else dtype
        views = [operand for operand in operands if isinstance(operand, View)]
        shapes = {view.shape for view in views} - {()} or {()}
        shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        order = _layout(shape, views)
        result = allocate(BOOL if operation in COMPARISONS else dtype, shape, order)
        if result.size:
            given = [
                self._spread(v, shape, order) if isinstance(v, View) else _typed(v, dtype)
                for v in map(_immediate, operands)
            ]
            self.emit(Assign(result, operation, tuple(given), dtype))
        return result

    def _spread(self, view: View, shape: Sizes, order: Sequence[int]) -> Operand:
        """Broadcast. What is read many times across its layout is laid out again first."""
        wide = view.broadcast(shape)
        inner = next((axis for axis in reversed(order) if shape[axis] > 1), None)
        if inner is None or wide.indirect or wide.strides[inner] in (0, 1):
            return wide
        if wide.distinct * _SHORT_AXIS > wide.size:
            return wide
        return self.dense(wide.compact(), order).broadcast(shape)

    def reduce(self, combine: str, source: View, axes: Sequence[int], dtype: Dtype) -> View:
        """The result keeps the axes, with a size of 1."""
        shape = [1 if axis in axes else size for axis, size in enumerate(source.shape)]
        count = math.prod(source.shape[axis] for axis in axes)
        if count == 0:
            if combine not in ("add", "mul"):
                raise ValueError("an empty tensor has no extreme")
            result = allocate(dtype, shape)
            self.copy(result, int(combine == "mul"))
            return result
        total = allocate(gathered_in(combine, dtype, count), shape, source.order())
        if total.size:
            self.emit(
                Assign(total.broadcast(source.shape), "copy", (source,), dtype, combine, True)
            )
        return self.map("copy", [total], dtype) if total.dtype != dtype else total

    def index(self, index: Any, size: Any) -> Buffer:
        """A variable that holds the index, checked and counted from the front."""
        return self.map("index", [index, size], INT).buffer

    def require(self, condition: View) -> None:
        self.emit(Fail(condition))

    def variable(self, value: Any, dtype: Dtype) -> View:
        result = allocate(dtype)
        self.emit(copying(result, value if isinstance(value, View) else _typed(value, dtype)))
        return result


def _immediate(operand: Any) -> Any:
    uniform = isinstance(operand, View) and operand.is_known and operand.distinct == 1
    return operand.values().flat[0] if uniform else operand


def _typed(number: Any, dtype: Dtype) -> Any:
    return np.asarray(number).astype(dtype)[()]


def _layout(shape: Sizes, views: Sequence[View]) -> list[int]:
    """That of a full-sized operand, where ours count for more than the caller's."""
    if len(shape) < 2:
        return list(range(len(shape)))
    size = math.prod(shape)
    full = [view for view in views if view.distinct == size and not view.indirect]
    if full:
        return max(full, key=lambda view: view.buffer.is_ours).broadcast(shape).order()
    order = sorted(range(len(shape)), key=lambda axis: shape[axis] > 1)
    if shape[order[-1]] < _SHORT_AXIS <= shape[order[-2]]:
        order[-2:] = order[-1], order[-2]
    return order
