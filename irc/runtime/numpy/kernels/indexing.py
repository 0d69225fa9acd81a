"""Kernels that index, join and rearrange arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from irc.runtime.numpy.arrays import Array, common_dtype, kernel
from irc.runtime.numpy.kernels.structure import along

_FEW = 256  # Below so many elements, finding their flat positions costs more than it saves.


def _key(indices: list[Array]) -> tuple[Any, ...]:
    return tuple(
        slice(None) if each is None else each.astype(bool) if each.dtype == np.uint8 else each
        for each in indices
    )


@kernel("aten::index")
def index(self: Array, indices: list[Array]) -> Array:
    return self[_key(indices)]


@kernel("aten::index_put_")
def index_put_(self: Array, indices: list[Array], values: Array, accumulate: bool) -> Array:
    key = _key(indices)
    if not accumulate:
        self[key] = values
    elif all(isinstance(each, slice) or each.dtype == bool or each.size == 1 for each in key):
        self[key] += values  # No position repeats.
    elif values.size < _FEW or not self.flags.c_contiguous or not _are_positions(key):
        np.add.at(self, key, values)
    else:
        _add_to_rows(self, key, values)
    return self


def _are_positions(key: tuple[Any, ...]) -> bool:
    return all(not isinstance(each, slice) and each.dtype.kind == "i" for each in key)


def _add_to_rows(self: Array, key: tuple[Array, ...], values: Array) -> None:
    """`np.add.at` is many times faster on one dimension."""
    sizes, row = self.shape[: len(key)], self.shape[len(key) :]
    rows = np.ravel_multi_index([np.where(i < 0, i + n, i) for i, n in zip(key, sizes)], sizes)
    width = math.prod(row)
    positions = rows[..., np.newaxis] * width + np.arange(width)
    np.add.at(self.ravel(), positions.ravel(), np.broadcast_to(values, rows.shape + row).ravel())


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
    coordinates[dim] = index
    key, combine = tuple(coordinates), _COMBINING[reduce]
    if not include_self:  # An extreme has no identity, but any one of its candidates serves.
        result[key] = src if combine.identity is None else combine.identity
    combine.at(result, key, src)
    if reduce == "mean":
        counts = np.full(result.shape, int(include_self))
        np.add.at(counts, key, 1)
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
