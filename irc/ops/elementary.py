"""Powers, logarithms, and the trigonometric and hyperbolic functions."""

from __future__ import annotations

import math
from typing import Any

from irc.ir.dtypes import DType
from irc.ir.nodes import ONE
from irc.ir.types import tensor
from irc.ops.inference import promotes, shape_of
from irc.ops.pointwise import PAIRS, POSITIVE, REAL, REAL_PAIR, derivative, scaled_unless
from irc.ops.promotion import as_tensors
from irc.ops.registry import alias, decomposition, rule, unary
from irc.script import Rule, Tensor, aten, is_tensor, original

# Powers


def _powers(name: str) -> tuple[str, str, str]:
    return (
        unary(f"{name}.Tensor_Tensor", "Tensor exponent"),
        unary(f"{name}.Tensor_Scalar", "Scalar exponent"),
        f"aten::{name}.Scalar(Scalar self, Tensor exponent) -> Tensor",
    )


@rule(
    *_powers("pow"),
    pointwise=True,
    typing=promotes(2),
    samples="T(2, 3, low=0.5), T(3); T(3), I(3); I(3, low=1), T(3); T(3), 2; T(3), 3; T(3), 1; "
    "T(3, low=0.5), -0.5; I(3), 2; I(3), 0.5; L([-2, -1, 1, 2]), L([[-1], [-2], [3]]); 2, T(3); "
    "0.5, I(3); V([0.0, 2.0]), 0; V([0.0, 2.0]), 0.5; 0, V([-1.0, 0.0, 2.0]); "
    "V([[0.0], [2.0], [-1.0]]), V([-1.0, 0.0, 1.0, 2.0])",
)
def pow_(self: Tensor, exponent: Tensor) -> Rule:
    result = original()

    def backward(grad: Tensor) -> Any:
        if not is_tensor(exponent):
            if exponent == 0:
                return aten.zeros_like(grad)
            return grad * (self ** (exponent - 1) * exponent)
        base, power = as_tensors(self, exponent)
        by_base = scaled_unless(power == 0, grad, power * base ** (power - 1))
        return by_base, grad * aten.where((base == 0) & (power >= 0), 0, result * base.log())

    return result, backward


def _in_double(operand: Any) -> Any:
    return operand.to(DType.Double) if is_tensor(operand) else float(operand)


@decomposition(
    *_powers("float_power"),
    pointwise=True,
    typing=lambda *operands: tensor(DType.Double, shape_of(operands)),
    samples="F(3, low=0.5), T(); I(3), 2; T(3), 2; 2, F(3)",
)
def float_power(self: Any, exponent: Any) -> Tensor:
    return _in_double(self) ** _in_double(exponent)


@derivative("square", typing=lambda self: promotes(2)(self, ONE), samples="T(2, 3); I(3); B(2)")
def square(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad * (self * 2)


@square.decomposition
def times_itself(self: Tensor) -> Tensor:
    factor = self.to(aten.result_type(self, 2))
    return factor * factor


@derivative("sqrt", samples=POSITIVE)
def sqrt(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad / (result * 2)


@derivative("rsqrt", samples=POSITIVE)
def rsqrt(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad * -0.5 * result**3


@rsqrt.decomposition
def over_the_root(self: Tensor) -> Tensor:
    return self.sqrt().reciprocal()


@derivative("reciprocal", samples=POSITIVE)
def reciprocal(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return -grad * (result * result)


@reciprocal.decomposition
def one_over(self: Tensor) -> Tensor:
    return self.new_ones([]) / self


# Exponentials and logarithms


@derivative("exp")
def exp(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad * result


@derivative("exp2")
def exp2(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad * result * math.log(2)


@exp2.decomposition
def power_of_two(self: Tensor) -> Tensor:
    return 2.0**self


@derivative("expm1")
def expm1(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad * (result + 1)


@derivative("log", samples=POSITIVE)
def log(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad / self


# These two are primitives so that they are exact at the powers of their base.
@derivative("log2", samples=POSITIVE)
def log2(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad / (self * math.log(2))


@derivative("log10", samples=POSITIVE)
def log10(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad / (self * math.log(10))


@derivative("log1p", samples=POSITIVE)
def log1p(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad / (self + 1)


for _name in ("exp2", "expm1"):
    alias(_name, unary(f"special_{_name}"), **REAL)
alias("log1p", unary("special_log1p"), **REAL | {"samples": POSITIVE})


def _sum_of_powers(name: str, log_of_base: float) -> None:
    """Declare the logarithm of the sum of two powers, in one base."""

    @rule(
        unary(name, "Tensor other"),
        pointwise=True,
        typing=promotes(2),
        samples="T(2, 3), T(3); F(3), T(); V([[-inf], [0.0], [900.0], [inf]]), V([-inf, 0.0, inf])",
    )
    def log_of_sum(self: Tensor, other: Tensor) -> Rule:
        def backward(grad: Tensor) -> tuple[Tensor, Tensor]:
            lead = (self - other) * log_of_base
            return grad * lead.sigmoid(), grad * (-lead).sigmoid()

        return original(), backward

    @log_of_sum.decomposition
    def from_the_larger(self: Tensor, other: Tensor) -> Tensor:
        gap = aten.where(self == other, 0, self - other).abs()  # Equal infinities have none.
        return self.maximum(other) + (gap * -log_of_base).exp().log1p() / log_of_base


_sum_of_powers("logaddexp", 1)
_sum_of_powers("logaddexp2", math.log(2))


# Circles and hyperbolas

_INSIDE = "T(2, 3, low=-0.9, high=0.9); V([-1.0, 0.0, 1.0, 2.0]); I(2, high=1)"
_ABOVE_ONE = "T(2, 3, low=1.5); V([0.0, 1.0]); I(2, low=2)"


@derivative("sin")
def sin(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad * self.cos()


@derivative("cos")
def cos(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad * -self.sin()


@derivative("tan", samples=_INSIDE)
def tan(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad * (result * result + 1)


@derivative("asin", samples=_INSIDE)
def asin(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad * (1 - self * self).rsqrt()


@derivative("acos", samples=_INSIDE)
def acos(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad * -(1 - self * self).rsqrt()


@derivative("atan")
def atan(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad / (self * self + 1)


@derivative("sinh")
def sinh(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad * self.cosh()


@derivative("cosh")
def cosh(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad * self.sinh()


@derivative("tanh")
def tanh(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return aten.tanh_backward(grad, result)


@decomposition(
    "aten::tanh_backward(Tensor grad_output, Tensor output) -> Tensor",
    pointwise=True,
    typing=promotes(2),
    samples="T(3), T(3)",
)
def tanh_backward(grad_output: Tensor, output: Tensor) -> Tensor:
    return grad_output * (1 - output * output)


@derivative("asinh")
def asinh(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad * (self * self + 1).rsqrt()


@derivative("acosh", samples=_ABOVE_ONE)
def acosh(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad * (self * self - 1).rsqrt()


@derivative("atanh", samples=_INSIDE)
def atanh(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad / (1 - self * self)


for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _samples = _ABOVE_ONE if _name == "cosh" else _INSIDE
    alias(f"a{_name}", unary(f"arc{_name}"), **REAL | {"samples": _samples})


@rule(unary("atan2", "Tensor other"), **REAL_PAIR | {"samples": f"{PAIRS}; V(0.0), V([0.0, -1.0])"})
def atan2(self: Tensor, other: Tensor) -> Rule:
    def backward(grad: Tensor) -> tuple[Tensor, Tensor]:
        squared = self * self + other * other
        scaled = grad / aten.where(squared == 0, math.inf, squared)
        return scaled * other, -scaled * self

    return original(), backward


alias("atan2", unary("arctan2", "Tensor other"), **REAL_PAIR)


@rule(
    unary("hypot", "Tensor other"),
    pointwise=True,
    typing=promotes(2),
    samples="T(2, 3), T(3); F(3), I(3); V([0.0, 1e200]), V([0.0, 1e200])",
)
def hypot(self: Tensor, other: Tensor) -> Rule:
    result = original()

    def backward(grad: Tensor) -> tuple[Tensor, Tensor]:
        return grad * (self / result), grad * (other / result)

    return result, backward


@decomposition(unary("deg2rad"), **REAL)
def deg2rad(self: Tensor) -> Tensor:
    return self * (math.pi / 180)


@decomposition(unary("rad2deg"), **REAL)
def rad2deg(self: Tensor) -> Tensor:
    return self * (180 / math.pi)
