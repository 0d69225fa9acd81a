"""Bessel functions, and their relatives sinc and Airy."""

from __future__ import annotations

import math
from typing import Any

from irc.ops.pointwise import REAL, derivative
from irc.ops.promotion import as_float
from irc.ops.registry import alias, declare, decomposition, unary
from irc.script import Tensor, aten

_WITH_ZERO: dict[str, Any] = dict(REAL, samples="T(2, 3); T(); I(3); V([0.0, 1.0])")


def _nonzero(self: Tensor) -> Tensor:
    """A divisor for a formula that is replaced by its limit at zero."""
    return aten.where(self == 0, 1, self)


@derivative("sinc", **_WITH_ZERO)
def sinc(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    slope = ((self * math.pi).cos() - result) / _nonzero(self)
    return grad * aten.where(self == 0, self * (-math.pi * math.pi / 3), slope)


@sinc.decomposition
def sine_over_angle(self: Tensor) -> Tensor:
    angle = self * math.pi
    return aten.where(self == 0, 1, angle.sin() / _nonzero(angle))


# Modified Bessel functions of the first kind


@derivative("i0", **_WITH_ZERO)
def i0(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad * aten.special_i1(self)


@derivative("special_i0e", **_WITH_ZERO)
def i0e(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad * (aten.special_i1e(self) - self.sign() * result)


def _over(first_order: Tensor, self: Tensor) -> Tensor:
    """A function of order one over its argument. The limit at zero is a half."""
    return aten.where(self == 0, 0.5, first_order / _nonzero(self))


@derivative("special_i1", **_WITH_ZERO)
def i1(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad * (self.i0() - _over(result, self))


@derivative("special_i1e", **_WITH_ZERO)
def i1e(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad * (aten.special_i0e(self) - self.sign() * result - _over(result, self))


alias("sinc", unary("special_sinc"), **REAL)
alias("i0", unary("special_i0"), **REAL)

# Autograd takes the results of all that follow for constants.

_CONSTANT: dict[str, Any] = dict(
    REAL, differentiable=False, samples="F(2, 3, low=0.5); I(3, low=1); F(2, low=-3)"
)

declare(
    *(
        unary(f"special_{name}")
        for name in "airy_ai bessel_j0 bessel_j1 bessel_y0 bessel_y1 scaled_modified_bessel_k0 "
        "scaled_modified_bessel_k1".split()
    ),
    **_CONSTANT,
)


@decomposition(unary("special_modified_bessel_i0"), **_CONSTANT)
def modified_bessel_i0(self: Tensor) -> Tensor:
    return self.detach().i0()


@decomposition(unary("special_modified_bessel_i1"), **_CONSTANT)
def modified_bessel_i1(self: Tensor) -> Tensor:
    return aten.special_i1(self.detach())


@decomposition(unary("special_modified_bessel_k0"), **_CONSTANT)
def modified_bessel_k0(self: Tensor) -> Tensor:
    return aten.special_scaled_modified_bessel_k0(self) * (-as_float(self.detach())).exp()


@decomposition(unary("special_modified_bessel_k1"), **_CONSTANT)
def modified_bessel_k1(self: Tensor) -> Tensor:
    return aten.special_scaled_modified_bessel_k1(self) * (-as_float(self.detach())).exp()


@decomposition(unary("special_spherical_bessel_j0"), **_CONSTANT)
def spherical_bessel_j0(self: Tensor) -> Tensor:
    self = self.detach()
    return aten.where(self.isinf(), 0, aten.where(self == 0, 1, self.sin() / self))
