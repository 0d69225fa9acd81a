"""Kernels that reduce, scan and sort. A scalar takes the dimensions 0 and -1, as in PyTorch."""

from __future__ import annotations

from typing import Any

import numpy as np

from irc.runtime.numpy.arrays import KERNELS, Array, kernel, numpy_dtype, promoted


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


@kernel("aten::searchsorted")
def searchsorted(
    sequence: Array, values: Any, out_int32: bool, right: bool, side: Any, sorter: Array
) -> Array:
    sequence, values = promoted(sequence, values)
    if sorter is not None:
        sequence = np.take_along_axis(sequence, sorter, -1)
    places = np.empty(values.shape, np.int32 if out_int32 else np.int64)
    for row in np.ndindex(sequence.shape[:-1]):
        places[row] = sequence[row].searchsorted(values[row], "right" if right else side or "left")
    return places
