"""Kernels for pointwise arithmetic."""

from __future__ import annotations

from typing import Any

import numpy as np

from irc.runtime.numpy.arrays import DIRECT, Array, elementwise, kernel, promoted

elementwise("aten::neg", np.negative)
elementwise("aten::mul", np.multiply)
elementwise("aten::div", np.divide, floats=True)
DIRECT["aten::add"] = lambda self, other, alpha: self + (other if alpha == 1 else other * alpha)
DIRECT["aten::sub"] = lambda self, other, alpha: self - (other if alpha == 1 else other * alpha)


@kernel("aten::add")
def add(self: Array, other: Any, alpha: Any) -> Array:
    self, other = promoted(self, other)
    return self + (other if alpha == 1 else other * other.dtype.type(alpha))


@kernel("aten::sub")
def sub(self: Array, other: Any, alpha: Any) -> Array:
    self, other = promoted(self, other)
    return self - (other if alpha == 1 else other * other.dtype.type(alpha))


@kernel("aten::add_")
def add_(self: Array, other: Array, alpha: Any) -> Array:
    return np.add(self, other, out=self, casting="unsafe")
