"""Ops on the parts of floating-point numbers: sign, exponent, neighbours, NaN and infinity."""

from __future__ import annotations

import math
from typing import Any

from irc.ir.dtypes import DType
from irc.ir.types import tensor
from irc.ops.inference import promotes, same
from irc.ops.pointwise import PAIRS, REAL_PAIR, derivative
from irc.ops.promotion import as_float, as_floats
from irc.ops.registry import binary, rule, unary
from irc.script import Rule, Tensor, aten, original

_ODD = "V([-1.0, -0.0, 0.0, 2.0, inf, -inf, nan])"


@rule(
    *binary("copysign"), **REAL_PAIR | {"samples": f"{PAIRS}; V([[-1.0], [0.0]]), V([-0.0, 0.0])"}
)
def copysign(self: Tensor, other: Tensor) -> Rule:
    result = original()

    def backward(grad: Tensor) -> tuple[Tensor, Tensor]:
        return grad * aten.where(self == 0, 0, result / self), aten.zeros_like(grad)

    return result, backward


@copysign.decomposition
def with_sign_of(self: Tensor, other: Tensor) -> Tensor:
    self, other = as_floats(self, other)
    return aten.where(other.signbit(), -self.abs(), self.abs())


@derivative("angle", linear=True, samples=f"T(2, 3); I(3, low=-1); {_ODD}")
def angle(grad: Tensor, *_: Any) -> Tensor:
    return aten.zeros_like(grad)


@angle.decomposition
def half_turn_if_negative(self: Tensor) -> Tensor:
    self = as_float(self)
    return aten.where(self.isnan(), self, (self < 0).to(self.dtype) * math.pi)


@rule(
    "aten::frexp.Tensor(Tensor self) -> (Tensor mantissa, Tensor exponent)",
    typing=lambda self: (same(self), tensor(DType.Int, self.type.shape)),
    results=1,
    samples="T(2, 3); T(); V([0.0, 1.0, -1024.0])",
)
def frexp(self: Tensor) -> Rule:
    mantissa, exponent = original()

    def backward(grad: Tensor) -> Tensor:
        return grad / exponent.to(grad.dtype).exp2()

    return (mantissa, exponent), backward


@rule(
    unary("ldexp.Tensor", "Tensor other"),
    pointwise=True,
    samples="T(2, 3), T(3); T(3), I(3); I(3), T(3); F(3), T(); H(3), I(3); I(3), I(3); T(), F(3)",
)
def ldexp(self: Tensor, other: Tensor) -> Rule:
    result = original()

    def backward(grad: Tensor) -> tuple[Tensor, Tensor]:
        return grad.ldexp(other), grad * result * math.log(2)

    return result, backward


@ldexp.decomposition
def times_power_of_two(self: Tensor, other: Tensor) -> Tensor:
    if self.is_floating_point() and not other.is_floating_point():
        # Two steps, since the power alone may be out of range.
        half = other // 2
        first, second = half.to(DType.Double).exp2(), (other - half).to(DType.Double).exp2()
        return (self.to(DType.Double) * first * second).to(self.dtype)
    return self * other.exp2()


@rule(
    unary("nextafter", "Tensor other"),
    pointwise=True,
    linear=True,
    typing=promotes(2),
    samples="T(2, 3), T(3); V([0.0, 1.0]), V([1.0])",
)
def nextafter(self: Tensor, other: Tensor) -> Rule:
    def backward(grad: Tensor) -> tuple[Tensor, Tensor]:
        return aten.where(self == other, 0, grad), aten.zeros_like(grad)

    return original(), backward


@derivative(
    "nan_to_num",
    *(f"float? {name}=None" for name in ("nan", "posinf", "neginf")),
    linear=True,
    typing=same,
    samples=f"T(2, 3); I(3), 1.5; {_ODD}; {_ODD}, 1.0, 2.0, 3.0; {_ODD}, inf, -inf; "
    f"{_ODD}.float(); {_ODD}.half()",
)
def nan_to_num(grad: Tensor, self: Tensor, *_: Any) -> Tensor:
    return aten.where(self.isfinite(), grad, 0)


def _largest(dtype: int) -> float:
    if dtype == DType.Double:
        return 1.7976931348623157e308
    if dtype == DType.Float:
        return 3.4028234663852886e38
    return 65504.0 if dtype == DType.Half else 3.3895313892515355e38


@nan_to_num.decomposition
def made_finite(self: Tensor, nan: Any, posinf: Any, neginf: Any) -> Tensor:
    if not self.is_floating_point():
        return self.clone()
    largest = _largest(self.dtype)
    result = self.masked_fill(self.isnan(), 0.0 if nan is None else float(nan))
    result = result.masked_fill(self.isposinf(), largest if posinf is None else float(posinf))
    return result.masked_fill(self.isneginf(), -largest if neginf is None else float(neginf))
