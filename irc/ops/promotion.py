"""Small scripts that bring operands to the dtype that PyTorch computes in."""

from __future__ import annotations

from typing import Any

from irc.ir.dtypes import DType
from irc.script import Scalar, Tensor, aten, is_tensor


def dtype_or(dtype: int | None, default: int = DType.Float) -> int:
    return default if dtype is None else int(dtype)


def cast(self: Tensor, dtype: int | None) -> Tensor:
    return self if dtype is None else self.to(dtype)


def uncast(grad: Tensor, self: Tensor, result: Tensor, dtype: int | None) -> Tensor:
    """The gradient for an op that first casts `self` to an optional `dtype`."""
    if dtype is None:
        return grad
    return grad.to(self.dtype) if result.is_floating_point() else None


def widened(self: Tensor) -> Tensor:
    """In float32 at least, as PyTorch accumulates."""
    return self.to(aten.promote_types(self.dtype, DType.Float))


def as_tensor(value: Scalar, beside: Tensor) -> Tensor:
    """A tensor as it is, or a number as a 0-d tensor that promotes with `beside` as it would."""
    if is_tensor(value):
        return value
    return beside.new_full([], value, dtype=aten.result_type(beside, value))


def as_tensors(self: Any, other: Any) -> tuple[Tensor, Tensor]:
    """Two operands, of which one may be a number, in their common dtype."""
    self, other = as_tensor(self, other), as_tensor(other, self)
    dtype = aten.result_type(self, other)
    return self.to(dtype), other.to(dtype)


def as_float(self: Tensor) -> Tensor:
    """Integers and bools in the default float type."""
    return self.to(aten.result_type(self, 1.0))


def as_floats(self: Any, other: Any) -> tuple[Tensor, Tensor]:
    self, other = as_tensors(self, other)
    return as_float(self), as_float(other)


def epsilon(self: Tensor) -> float:
    """The spacing at one of float64, or else of float32."""
    return 2.0**-52 if self.dtype == DType.Double else 2.0**-23
