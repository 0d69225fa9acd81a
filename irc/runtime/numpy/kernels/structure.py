"""Kernels that make, describe, copy and view arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from irc.ir.dtypes import OF_NUMBER
from irc.runtime.numpy.arrays import FROM_NUMPY, KERNELS, Array, common_dtype, kernel, numpy_dtype

KERNELS.update(
    {
        "aten::size": lambda self: list(self.shape),
        "aten::size.int": lambda self, dim: self.shape[dim],
        "aten::dim": lambda self: self.ndim,
        "aten::numel": lambda self: self.size,
        "prim::dtype": lambda self: int(FROM_NUMPY[self.dtype]),
        "prim::device": lambda self: "cpu",
        "prim::is_cpu": lambda self: True,
        "aten::is_floating_point": lambda self: self.dtype.kind == "f",
        "aten::is_contiguous": lambda self: bool(self.flags.c_contiguous),
        "aten::stride": lambda self: [step // self.itemsize for step in self.strides],
        "aten::stride.int": lambda self, dim: self.strides[dim] // self.itemsize,
        "aten::element_size": lambda self: self.itemsize,
        "aten::_version": lambda self: 0,  # Asked only around unknown ops, which cannot run here.
        "aten::get_device": lambda self: -1,
        "aten::is_autocast_cpu_enabled": lambda: False,
        "aten::storage_offset": lambda self: 0,  # An array counts as a storage of its own.
        "aten::is_autocast_enabled": lambda: False,
        "aten::result_type": lambda *operands: int(FROM_NUMPY[common_dtype(*operands)]),
        "aten::Int": lambda self: int(self.item()),
        "aten::Float": lambda self: float(self.item()),
        "aten::Bool": lambda self: bool(self.item()),
        "aten::item": lambda self: self.item(),
        "aten::ScalarImplicit": lambda self: self.item(),
        "prim::tolist": lambda self, rank, kind: self.tolist(),
        "prim::NumToTensor": np.array,
        "aten::detach": lambda self: self,
        "prim::data": lambda self: self,
        "aten::clone": lambda self, memory_format: self.copy(),
        "aten::contiguous": lambda self, memory_format: np.asarray(self, order="C"),
        "aten::reshape": lambda self, shape: self.reshape(shape),
        "aten::permute": lambda self, dims: self.transpose(dims),
        "aten::transpose": lambda self, a, b: self.swapaxes(a, b) if self.ndim else self,
    }
)
for _name in ("aten::is_complex", "prim::is_cuda", "prim::is_meta", "prim::is_mps", "prim::is_xpu"):
    KERNELS[_name] = lambda self: False


@kernel("aten::is_contiguous.memory_format")
def is_in_format(self: Array, memory_format: int) -> bool:
    rank = {2: 4, 3: 5}.get(memory_format)  # The formats whose channels come last.
    if rank is None:
        return bool(self.flags.c_contiguous)
    return self.ndim == rank and bool(np.moveaxis(self, 1, -1).flags.c_contiguous)


def _dtype_for(number: Any, dtype: int | None) -> np.dtype[Any]:
    return numpy_dtype(OF_NUMBER[type(number).__name__] if dtype is None else dtype)


@kernel("aten::full")
def full(size: list[int], value: Any, dtype: int | None, *_: Any) -> Array:
    return np.full(size, value, _dtype_for(value, dtype))


@kernel("aten::arange")
def arange(start: Any, end: Any, step: Any, dtype: int | None, *_: Any) -> Array:
    count = math.ceil((end - start) / step)
    if count < 0:
        raise ValueError("the bounds of arange do not agree with the sign of its step")
    steps = np.arange(count).reshape(count)  # Near 2**63, NumPy gives nothing in place of an error.
    return (start + steps * step).astype(_dtype_for(start + end + step, dtype))


@kernel("aten::tensor")
def tensor(data: Any, dtype: int | None, *_: Any) -> Array:
    array = np.array(data)
    return array.astype(_dtype_for(array.dtype.type(0).item(), dtype))


@kernel("aten::to")
def to(self: Array, dtype: int, non_blocking: bool, copy: bool, memory_format: Any) -> Array:
    return self.astype(numpy_dtype(dtype), copy=copy)


@kernel("aten::to.device")
def to_device(self: Array, device: str, *options: Any) -> Array:
    return to(self, *options)


@kernel("aten::copy_")
def copy_(self: Array, source: Array, *_: Any) -> Array:
    if source is not self:
        np.copyto(self, source, casting="unsafe")
    return self


def along(array: Array, dim: int, index: Any) -> Array:
    """A view of `array` with `index` applied to one dimension."""
    return array[(slice(None),) * range(array.ndim)[dim] + (index, ...)]


@kernel("aten::unsqueeze")
def unsqueeze(self: Array, dim: int) -> Array:
    return self[(slice(None),) * range(self.ndim + 1)[dim] + (None,)]


@kernel("aten::select")
def select(self: Array, dim: int, index: int) -> Array:
    return self[index, ...] if dim == 0 else along(self, dim, index)


@kernel("aten::slice")
def slice_(self: Array, dim: int, start: int | None, end: int | None, step: int) -> Array:
    if step <= 0:
        raise ValueError("the step of a slice must be positive")
    return along(self, dim, slice(start, end, step))


@kernel("aten::diagonal")
def diagonal(self: Array, offset: int, dim1: int, dim2: int) -> Array:
    view = self.diagonal(offset, dim1, dim2)
    view.flags.writeable = self.flags.writeable
    return view


@kernel("aten::squeeze")
def squeeze(self: Array, dims: int | list[int] | None = None) -> Array:
    if dims is None or not self.ndim:
        return self.squeeze()
    return self.squeeze(tuple(dim for dim in np.atleast_1d(dims) if self.shape[dim] == 1))


@kernel("aten::expand")
def expand(self: Array, size: list[int], implicit: bool) -> Array:
    shape = tuple(self.shape[i - len(size)] if n == -1 else n for i, n in enumerate(size))
    return self if shape == self.shape else np.broadcast_to(self, shape)


def _storage(array: Array) -> Array:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


@kernel("aten::as_strided")
def as_strided(self: Array, size: list[int], stride: list[int], offset: int | None) -> Array:
    """Only the empty view with which the guards compare storages."""
    if size != [0]:
        raise ValueError("as_strided depends on strides, which values do not have here")
    return self[np.newaxis][:0]


@kernel("aten::is_set_to")
def is_set_to(self: Array, other: Array) -> bool:
    if self.size or other.size:
        return bool(self.__array_interface__ == other.__array_interface__)
    return bool(np.may_share_memory(_storage(self), _storage(other)))
