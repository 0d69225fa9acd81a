"""Kernels that index, join and rearrange arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from irc.ops.indexing import not_negative
from irc.runtime.numpy.arrays import LARGE, Array, common_dtype, kernel
from irc.runtime.numpy.kernels.structure import along

_FEW = 1024  # Below so many updates, finding their flat positions costs more than it saves.


def _key(indices: list[Array]) -> tuple[Any, ...]:
    return tuple(
        slice(None) if each is None else each.astype(bool) if each.dtype == np.uint8 else each
        for each in indices
    )


def _are_positions(key: tuple[Any, ...]) -> bool:
    return all(isinstance(each, slice) or each.dtype.kind == "i" for each in key)


def _counted_from_zero(index: Array, size: int) -> Array:
    """Checked, and without the repetitions that `expand` has made."""
    index = index[tuple(slice(None) if step else slice(1) for step in index.strides) + (...,)]
    lowest, highest = index.min(initial=0), index.max(initial=-1)
    if lowest < -size or highest >= size:
        culprit = lowest if lowest < -size else highest
        raise IndexError(f"index {culprit} is out of bounds for size {size}")
    index = index.astype(np.int64, copy=False)
    return index % size if lowest < 0 else index


def _flat_positions(shape: tuple[int, ...], key: tuple[Any, ...]) -> Array:
    """Where the elements that `key` selects lie in row-major order. NumPy reads and updates through
    one flat index several times as fast as through any other key."""
    given = {axis: each for axis, each in enumerate(key) if not isinstance(each, slice)}
    shared = np.broadcast_shapes(*(each.shape for each in given.values()))
    others = [axis for axis in range(len(shape)) if axis not in given]
    # The indices' axes replace the indexed ones if those are adjacent, and else come first.
    split = min(given) if max(given) - min(given) < len(given) else 0
    positions: Array = np.zeros((), np.int64)
    for axis in others[:split]:
        positions = np.add.outer(positions, np.arange(shape[axis]) * math.prod(shape[axis + 1 :]))
    positions = positions.reshape(positions.shape + (1,) * len(shared))
    for axis, each in given.items():
        positions = positions + _counted_from_zero(each, shape[axis]) * math.prod(shape[axis + 1 :])
    positions = np.broadcast_to(positions, positions.shape[:split] + shared)
    for axis in others[split:]:
        positions = np.add.outer(positions, np.arange(shape[axis]) * math.prod(shape[axis + 1 :]))
    return positions


@kernel("aten::index")
def index(self: Array, indices: list[Array]) -> Array:
    key = _key(indices)
    if self.size >= LARGE and self.flags.c_contiguous and _are_positions(key):
        given = [each for each in indices if each is not None]
        if len(given) == 1 and given[0] is indices[-1]:
            return self.take(given[0], len(indices) - 1)
        if len(given) == self.ndim and max(each.size for each in given) >= LARGE:
            return self.take(_flat_positions(self.shape, key))
    return self[key]


def _update_at(ufunc: np.ufunc, self: Array, key: tuple[Any, ...], values: Array) -> None:
    """Like `ufunc.at`."""
    if values.size < _FEW or not self.flags.c_contiguous or not _are_positions(key):
        ufunc.at(self, key, values)
    else:
        positions = _flat_positions(self.shape, key)
        ufunc.at(self.ravel(), positions.ravel(), np.broadcast_to(values, positions.shape).ravel())


@kernel("aten::index_put_")
def index_put_(self: Array, indices: list[Array], values: Array, accumulate: bool) -> Array:
    key = _key(indices)
    if not accumulate:
        self[key] = values
    elif all(isinstance(each, slice) or each.dtype == bool or each.size == 1 for each in key):
        self[key] += values  # No position repeats.
    else:
        _update_at(np.add, self, key, values)
    return self


@kernel("aten::index_put")
def index_put(self: Array, indices: list[Array], values: Array, accumulate: bool) -> Array:
    return index_put_(self.copy(), indices, values, accumulate)


_COMBINING = {"sum": np.add, "prod": np.multiply, "amax": np.maximum, "amin": np.minimum}
_COMBINING |= {"mean": np.add, "max": np.maximum, "min": np.minimum}


@kernel("aten::scatter_reduce")
def scatter_reduce(
    self: Array, dim: int, index: Array, src: Array, reduce: str, include_self: bool
) -> Array:
    if not index.size:
        return self.copy()
    result, index, src = np.atleast_1d(self.copy(), index, src)
    src = src[tuple(map(slice, index.shape))]
    coordinates = list(np.indices(index.shape, sparse=True))
    coordinates[dim] = not_negative(index)
    key, combine = tuple(coordinates), _COMBINING[reduce]
    if not include_self:  # An extreme has no identity, but any one of its candidates serves.
        result[key] = src if combine.identity is None else combine.identity
    _update_at(combine, result, key, src)
    if reduce == "mean":
        counts = np.full(result.shape, int(include_self))
        _update_at(np.add, counts, key, np.ones(index.shape, counts.dtype))
        divide = np.divide if self.dtype.kind == "f" else np.floor_divide
        result = divide(result, np.maximum(counts, 1)).astype(self.dtype)
    return result.reshape(self.shape)


@kernel("aten::nonzero")
def nonzero(self: Array) -> Array:
    return np.argwhere(self)


@kernel("aten::cat")
def cat(tensors: list[Array], dim: int) -> Array:
    if not tensors:
        raise ValueError("there are no tensors to join")
    dtype = tensors[0].dtype
    if any(each.dtype != dtype for each in tensors):
        dtype = common_dtype(*tensors)
    joined = [each for each in tensors if each.shape != (0,)]  # These fit any rank.
    return (
        np.concatenate(joined, dim, dtype=dtype, casting="unsafe") if joined else np.empty(0, dtype)
    )


@kernel("aten::flip")
def flip(self: Array, dims: list[int]) -> Array:
    return (np.flip(self, tuple(dims)) if self.ndim else self).copy()


@kernel("aten::unfold")
def unfold(self: Array, dim: int, size: int, step: int) -> Array:
    if not self.ndim:
        return self[np.newaxis][:size]
    windows = np.lib.stride_tricks.sliding_window_view(self, size, dim)
    return along(windows, range(self.ndim)[dim], slice(None, None, step))
