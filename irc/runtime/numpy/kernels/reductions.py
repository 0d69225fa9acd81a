"""Kernels that reduce, scan and sort. A scalar takes the dimensions 0 and -1, as in PyTorch."""

from __future__ import annotations

from typing import Any

import numpy as np

from irc.runtime.numpy.arrays import KERNELS, Array, kernel, numpy_dtype


def _axes(self: Array, dims: list[int] | None) -> tuple[int, ...] | None:
    return tuple(dims) if dims and self.ndim else None


def _accumulated(function: Any, self: Array, dtype: int | None, **how: Any) -> Array:
    """Integers accumulate in int64 and halves in float32, unless `dtype` says otherwise."""
    if dtype is not None:
        self = self.astype(numpy_dtype(dtype), copy=False)
    elif self.dtype.kind != "f":
        return function(self, dtype=np.int64, **how)
    if self.dtype == np.float16:
        return function(self, dtype=np.float32, **how).astype(np.float16)
    return function(self, dtype=self.dtype, **how)


@kernel("aten::sum")
def sum_(self: Array, dims: list[int] | None, keepdim: bool, dtype: int | None) -> Array:
    return _accumulated(np.add.reduce, self, dtype, axis=_axes(self, dims), keepdims=keepdim)


@kernel("aten::prod")
def prod(self: Array, dim: int, keepdim: bool, dtype: int | None) -> Array:
    return _accumulated(np.multiply.reduce, self, dtype, axis=_axes(self, [dim]), keepdims=keepdim)


def _scan(ufunc: np.ufunc) -> Any:
    return lambda self, dim, dtype=None: _accumulated(
        ufunc.accumulate, np.atleast_1d(self), dtype, axis=dim
    ).reshape(self.shape)


def _extreme(ufunc: np.ufunc) -> Any:
    return lambda self, dims, keepdim: ufunc.reduce(self, _axes(self, dims), keepdims=keepdim)


def _position(find: Any) -> Any:
    return lambda self, dim, keepdim: find(self, dim if self.ndim else None, keepdims=keepdim)


KERNELS.update(
    {
        "aten::cumsum": _scan(np.add),
        "aten::cumprod": _scan(np.multiply),
        "aten::logcumsumexp": _scan(np.logaddexp),
        "aten::amax": _extreme(np.maximum),
        "aten::amin": _extreme(np.minimum),
        "aten::argmax": _position(np.argmax),
        "aten::argmin": _position(np.argmin),
    }
)


@kernel("aten::argsort")
def argsort(self: Array, stable: bool, dim: int, descending: bool) -> Array:
    if not self.ndim:
        return np.zeros((), np.int64)
    if not descending:
        return np.argsort(self, dim, kind="stable")
    # Reversing twice keeps equal elements in their order, and needs no negation.
    return self.shape[dim] - 1 - np.flip(np.argsort(np.flip(self, dim), dim, kind="stable"), dim)
