"""Kernels for pointwise arithmetic, rounding, comparisons and choices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from irc.runtime.numpy.arrays import (
    DIRECT,
    KERNELS,
    LARGE,
    Array,
    common_dtype,
    elementwise,
    kernel,
    promoted,
)

_UFUNCS: dict[str, Callable[..., Array]] = {
    "neg": np.negative,
    "abs": np.abs,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": np.round,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "gcd": np.gcd,
    "nextafter": np.nextafter,
    "signbit": np.signbit,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "bitwise_and": np.bitwise_and,
    "bitwise_or": np.bitwise_or,
    "bitwise_xor": np.bitwise_xor,
    "bitwise_not": np.invert,
    "bitwise_left_shift": np.left_shift,
    "bitwise_right_shift": np.right_shift,
}
for _name, _function in _UFUNCS.items():
    elementwise(f"aten::{_name}", _function)


def _scaling(name: str, function: Callable[..., Array], floats: bool) -> None:
    @kernel(name)
    def scale(self: Array, other: Any) -> Array:
        if self.dtype == np.float16 and common_dtype(self, other) == np.float16:
            # PyTorch does not round a number to half precision first, where it might overflow.
            return function(self, other, dtype=np.float32).astype(np.float16)
        return function(*promoted(self, other, floats=floats))

    DIRECT[name] = function


_scaling("aten::mul", np.multiply, floats=False)
_scaling("aten::div", np.divide, floats=True)
DIRECT["aten::add"] = lambda self, other, alpha: self + (other if alpha == 1 else other * alpha)
DIRECT["aten::sub"] = lambda self, other, alpha: self - (other if alpha == 1 else other * alpha)


def _times(array: Array, alpha: Any) -> Array:
    return array if alpha == 1 else array * np.asarray(alpha).astype(array.dtype)


@kernel("aten::add")
def add(self: Array, other: Any, alpha: Any) -> Array:
    self, other = promoted(self, other)
    return self + _times(other, alpha)


@kernel("aten::sub")
def sub(self: Array, other: Any, alpha: Any) -> Array:
    self, other = promoted(self, other)
    return self - _times(other, alpha)


@kernel("aten::add_")
def add_(self: Array, other: Array, alpha: Any) -> Array:
    return np.add(self, _times(other, alpha), out=self, casting="unsafe")


@kernel("aten::sign")
def sign(self: Array) -> Array:
    """That of NaN is zero."""
    return np.subtract(self > 0, self < 0, dtype=np.int8).astype(self.dtype)


def _dividing(function: Callable[..., Array]) -> Callable[..., Array]:
    def divide(self: Array, other: Any) -> Array:
        self, other = promoted(self, other)
        if other.dtype.kind != "f" and self.size and not other.all():
            raise ZeroDivisionError("integer division by zero")
        return function(self, other)

    return divide


def _remainder(self: Array, other: Array) -> Array:
    """NumPy's is slow on floats. float64 gives a float32's exactly, unless the quotient is huge."""
    if self.dtype == np.float32 and self.size >= LARGE and other.size and np.isfinite(other).all():
        times = np.floor(np.divide(self, other, dtype=np.float64))
        if -(2**24) < times.min() and times.max() < 2**24:
            return np.copysign((self - times * other).astype(np.float32), other)
    return np.remainder(self, other)


KERNELS["aten::floor_divide"] = _dividing(np.floor_divide)
KERNELS["aten::remainder"] = _dividing(_remainder)
KERNELS["aten::fmod"] = _dividing(np.fmod)

KERNELS["aten::frexp"] = np.frexp


@kernel("aten::where")
def where(condition: Array, self: Any, other: Any) -> Array:
    self, other = promoted(self, other)
    if condition.size < max(LARGE, self.size, other.size) or condition.dtype != bool:
        return np.where(condition, self, other)
    # `np.where` branches, and mispredicts on a mask such as ReLU's. Masking the bits does not.
    first, second = self.view(f"i{self.itemsize}"), other.view(f"i{self.itemsize}")
    chosen = (first ^ second) * condition
    chosen ^= second
    return chosen.view(self.dtype)
