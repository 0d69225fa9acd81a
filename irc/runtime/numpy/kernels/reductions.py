"""Kernels that reduce and scan. A scalar takes the dimensions 0 and -1, as in PyTorch."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from irc.runtime.numpy.arrays import KERNELS, LARGE, Array, kernel, numpy_dtype

_LONGEST_RUN = 256  # Of terms that are added one after another.
_SHORT = 32  # NumPy reduces a shorter contiguous axis slowly, one line at a time.


def _axes(self: Array, dims: list[int] | None) -> tuple[int, ...] | None:
    return tuple(dims) if dims and self.ndim else None


def _accumulated(function: Any, self: Array, dtype: int | None, wide: Any, **how: Any) -> Array:
    """Unless `dtype` says otherwise integers accumulate in int64. Floats do in `wide` at least."""
    if dtype is not None:
        self = self.astype(numpy_dtype(dtype), copy=False)
    elif self.dtype.kind != "f":
        return function(self, dtype=np.int64, **how)
    if self.dtype.kind == "f" and self.dtype < wide:
        return function(self, dtype=wide, **how).astype(self.dtype)
    return function(self, dtype=self.dtype, **how)


def _sum_along(self: Array, axis: int) -> Array:
    """NumPy adds in pairs only along contiguous memory. Elsewhere it keeps one running total, which
    for a million float32 terms is off by a percent. So a long axis is first folded onto itself."""
    length = self.shape[axis]
    if length <= _LONGEST_RUN:  # On a short axis, `einsum` is several times as fast as `sum`.
        axes = list(range(self.ndim))
        return np.einsum(self, axes, axes[:axis] + axes[axis + 1 :])
    if self.strides[axis] == self.itemsize:
        return self.sum(axis)
    lines, whole = np.moveaxis(self, axis, 0), length - length % _LONGEST_RUN
    folded = lines[:whole].reshape(_LONGEST_RUN, -1, *lines.shape[1:]).sum(0)
    return _sum_along(folded, 0) + lines[whole:].sum(0)


def _total(self: Array, dtype: Any, axis: tuple[int, ...] | None, keepdims: bool) -> Array:
    if self.size < LARGE or self.dtype.kind != "f":
        return np.add.reduce(self, axis, dtype, keepdims=keepdims)  # type: ignore[call-overload]
    axes = normalize_axis_tuple(range(self.ndim) if axis is None else axis, self.ndim)
    total = self.astype(dtype, copy=False)
    for each in sorted(axes, key=lambda each: -self.shape[each]):
        total = np.expand_dims(_sum_along(total, each), each)
    return total if keepdims else total.squeeze(axes)


@kernel("aten::sum")
def sum_(self: Array, dims: list[int] | None, keepdim: bool, dtype: int | None) -> Array:
    return _accumulated(_total, self, dtype, np.float32, axis=_axes(self, dims), keepdims=keepdim)


@kernel("aten::_grad_sum_to_size")
def sum_to_size(self: Array, size: list[int] | None) -> Array:
    if size is None or self.shape == tuple(size):
        return self
    extra = self.ndim - len(size)
    dims = [*range(extra), *(extra + i for i, n in enumerate(size) if n == 1)]
    total = sum_(self, dims, False, None) if dims else self
    return total.astype(self.dtype, copy=False).reshape(size)


@kernel("aten::prod")
def prod(self: Array, dim: int, keepdim: bool, dtype: int | None) -> Array:
    axes = _axes(self, [dim])
    return _accumulated(np.multiply.reduce, self, dtype, np.float32, axis=axes, keepdims=keepdim)


def _scan(ufunc: np.ufunc) -> Any:
    return lambda self, dim, dtype=None: _accumulated(
        ufunc.accumulate, np.atleast_1d(self), dtype, np.float64, axis=dim
    ).reshape(self.shape)


def _has_short_lines(self: Array, dim: int) -> bool:
    return bool(self.size >= LARGE and self.shape[dim] < _SHORT)


def _extreme(ufunc: np.ufunc) -> Any:
    def reduce(self: Array, dims: list[int], keepdim: bool) -> Array:
        if len(dims) != 1 or not _has_short_lines(self, dims[0]):
            return ufunc.reduce(self, _axes(self, dims), keepdims=keepdim)
        found = ufunc.reduce(np.ascontiguousarray(np.moveaxis(self, dims[0], 0)))
        return np.expand_dims(found, dims[0]) if keepdim else found

    return reduce


def _position(find: Any, ufunc: np.ufunc) -> Any:
    def search(self: Array, dim: int | None, keepdim: bool) -> Array:
        if dim is None or not _has_short_lines(self, dim):
            return find(self, dim if self.ndim else None, keepdims=keepdim)
        layers = np.ascontiguousarray(np.moveaxis(self, dim, 0))
        hits = (layers == ufunc.reduce(layers)) | (layers != layers)
        countdown = np.arange(len(layers), 0, -1, dtype=np.uint8)
        first = len(layers) - (hits.T * countdown).T.max(0).astype(np.int64)
        return np.expand_dims(first, dim) if keepdim else first

    return search


def _running_extreme(ufunc: np.ufunc) -> Any:
    def scan(self: Array, dim: int) -> tuple[Array, Array]:
        lines = np.atleast_1d(self)
        values = ufunc.accumulate(lines, dim)
        places: Array = np.indices(lines.shape, np.int64, sparse=True)[dim]
        records = np.where((lines == values) | (lines != lines), places, 0)
        return values.reshape(self.shape), np.maximum.accumulate(records, dim).reshape(self.shape)

    return scan


KERNELS.update(
    {
        "aten::cumsum": _scan(np.add),
        "aten::cumprod": _scan(np.multiply),
        "aten::logcumsumexp": _scan(np.logaddexp),
        "aten::cummax": _running_extreme(np.maximum),
        "aten::cummin": _running_extreme(np.minimum),
        "aten::amax": _extreme(np.maximum),
        "aten::amin": _extreme(np.minimum),
        "aten::argmax": _position(np.argmax, np.maximum),
        "aten::argmin": _position(np.argmin, np.minimum),
    }
)
