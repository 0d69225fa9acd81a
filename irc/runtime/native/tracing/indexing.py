"""Reads and writes through tensors of indices, which are checked."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import gt
from typing import Any

import attrs
import numpy as np

from irc.runtime.native.statements import identity
from irc.runtime.native.tracing.numbers import known
from irc.runtime.native.tracing.recording import Recorder
from irc.runtime.native.views import BOOL, INT, Unsupported, View, constant

_COMBINES = {"sum": "add", "prod": "mul", "amax": "maximum", "amin": "minimum"}


def _are_positions(indices: list[View | None]) -> bool:
    return all(index is None or index.dtype.kind == "i" for index in indices) and any(indices)


def _offsets(out: Recorder, index: View, size: int, stride: int) -> View:
    if not index.is_known:
        return out.map("mul", [out.map("index", [index.compact(), size], INT), stride])
    positions = index.compact().values().astype(INT)
    if np.any((positions < -size) | (positions >= size)):
        raise IndexError("an index is out of range")
    return constant(np.where(positions < 0, positions + size, positions) * stride)


def _counts_up(offsets: View, stride: int) -> bool:
    """Whether its index is an `arange` along one axis, such as `gather` has for most of them."""
    if not offsets.is_known or offsets.size < 2 or offsets.size not in offsets.shape:
        return False
    return np.array_equal(offsets.values().ravel(), np.arange(offsets.size) * stride)


def _indexed(out: Recorder, self: View, indices: list[View | None]) -> tuple[View, list[int]]:
    """The indices' axes replace the indexed ones if those are adjacent, and else come first.
    Also gives an order of the axes that follows the memory."""
    given = {axis: index for axis, index in enumerate(indices) if index}
    shared = np.broadcast_shapes(*(index.shape for index in given.values()))
    steps, reach, parts = [0] * len(shared), 0, []
    for axis, index in given.items():
        stride = self.strides[axis]
        offsets = _offsets(out, index, self.shape[axis], stride)
        if _counts_up(offsets, stride) and not steps[along := _long_axis(offsets)]:
            steps[along] = stride
        else:
            parts.append(offsets)
            reach = max(reach, abs(stride))
    offsets = reduce(lambda first, second: out.map("add", [first, second]), parts or [constant(0)])
    rest = self.picked([axis for axis in range(len(self.shape)) if axis not in given])
    at = min(given) if max(given) - min(given) == len(given) - 1 else 0

    def spliced(own: Sequence[int], others: Sequence[int]) -> list[int]:
        return [*others[:at], *own, *others[at:]]

    shape, spread = spliced(shared, rest.shape), offsets.broadcast(shared)
    indirect = spread.restrided(shape, spliced(spread.strides, [0] * len(rest.shape)))
    roughly = self.restrided(shape, spliced([step or reach for step in steps], rest.strides))
    view = self.restrided(shape, spliced(steps, rest.strides))
    return attrs.evolve(view, indirect=indirect), roughly.order()


def _long_axis(view: View) -> int:
    """Counted from the end."""
    return view.shape.index(view.size) - len(view.shape)


def gather(out: Recorder, self: View, indices: list[View | None]) -> Any:
    if not _are_positions(indices):
        raise Unsupported("a mask decides the size of a tensor")
    return out.dense(*_indexed(out, self, indices))


def scatter(out: Recorder, self: View, indices: list[View | None], values: View, adds: Any) -> Any:
    if not isinstance(adds, bool) or values.dtype != self.dtype:
        return NotImplemented
    if not _are_positions(indices):
        return _put_where(out, self, indices, values, adds)
    target, _ = _indexed(out, self, indices)
    if len(values.shape) > len(target.shape):
        return NotImplemented
    out.copy(target, values, "add" if adds else None)
    return self


def _put_where(
    out: Recorder, self: View, indices: list[View | None], values: View, adds: bool
) -> Any:
    """Through one mask, with the same values for each place that it picks."""
    given = [(axis, index) for axis, index in enumerate(indices) if index]
    if len(given) != 1 or given[0][1].dtype != BOOL:
        return NotImplemented
    ((first, mask),) = given
    later = len(self.shape) - first - len(mask.shape)
    if self.shape[first:][: len(mask.shape)] != mask.shape or len(values.shape) > later:
        return NotImplemented
    values = values.broadcast(self.shape[len(self.shape) - later :])
    new = out.map("add", [self, values]) if adds else values
    mask = mask.picked([*range(len(mask.shape)), *[None] * later])
    out.copy(self, out.map("where", [mask, new, self], self.dtype))
    return self


def scatter_reduce(
    out: Recorder, self: View, dim: Any, index: View, source: View, kind: str, includes_self: Any
) -> Any:
    rank = len(self.shape)
    alike = 0 < rank == len(index.shape) == len(source.shape) and source.dtype == self.dtype
    if not alike or not index.size or any(map(gt, index.shape, source.shape)):
        return NotImplemented
    if kind not in _COMBINES or not _are_positions([index]) or not isinstance(includes_self, bool):
        return NotImplemented
    indices: list[View | None] = list(map(constant, np.indices(index.shape, INT, sparse=True)))
    axis, own = known(out, dim), index.compact()
    # A negative index does not count from the end here, so it is put out of range.
    indices[axis] = out.map("where", [out.map("lt", [own, 0]), self.shape[axis], own], INT)
    indices[axis] = indices[axis].broadcast(index.shape)
    result = out.dense(self)
    target, _ = _indexed(out, result, indices)
    if not includes_self:
        out.copy(target, identity(_COMBINES[kind], self.dtype))
    out.copy(target, source.restrided(index.shape, source.strides), _COMBINES[kind])
    return result


def scattered(out: Recorder, self: View, *operands: Any) -> Any:
    return scatter(out, out.dense(self), *operands)
