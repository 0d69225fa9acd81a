"""Special functions of statistics: error functions, entropies and the gamma family."""

from __future__ import annotations

import math
from typing import Any

from irc.ir.dtypes import DType
from irc.ops.inference import floats, promotes
from irc.ops.pointwise import POSITIVE, REAL, REAL_PAIR, derivative, scaled_unless
from irc.ops.promotion import as_float, as_floats
from irc.ops.registry import alias, by_position, declare, decomposition, number_first, rule, unary
from irc.script import Rule, Tensor, aten, original, wants

_UNIT: dict[str, Any] = dict(
    REAL, samples="T(2, 3, low=0.1, high=0.9); V([-2.0, -1.0, 0.0, 1.0, 2.0, nan])"
)

# Error functions, and the normal distribution

_ERF_SLOPE = 2 / math.sqrt(math.pi)  # At zero.
_NORMAL_AREA = math.sqrt(2 * math.pi)


@derivative("erf")
def erf(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad * ((-self.square()).exp() * _ERF_SLOPE)


@derivative("erfc")
def erfc(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad * ((-self.square()).exp() * -_ERF_SLOPE)


@derivative("special_erfcx")
def erfcx(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad * (self * result * 2 - _ERF_SLOPE)


@derivative("erfinv", **_UNIT)
def erfinv(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad * (result.square().exp() / _ERF_SLOPE)


alias("erf", unary("special_erf"), **REAL)
alias("erfc", unary("special_erfc"), **REAL)
alias("erfinv", unary("special_erfinv"), **_UNIT)


@decomposition(unary("special_ndtr"), **REAL)
def ndtr(self: Tensor) -> Tensor:
    return ((self * math.sqrt(0.5)).erf() + 1) * 0.5


@derivative("special_ndtri", **_UNIT)
def ndtri(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad * ((result.square() / 2).exp() * _NORMAL_AREA)


@derivative("special_log_ndtr", samples="T(2, 3); I(3); V([-40.0, 40.0])")
def log_ndtr(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad * ((-result - self.square() / 2).exp() / _NORMAL_AREA)


# Logarithms of probabilities

_LOGIT: dict[str, Any] = dict(
    REAL, samples=f"{_UNIT['samples']}; V([-1.0, 0.0, 0.25, 0.5, 0.75, 1.0]), 0.25; I(3), 0.1"
)


@derivative("logit", "float? eps=None", **_LOGIT)
def logit(grad: Tensor, self: Tensor, result: Tensor, eps: float | None) -> Tensor:
    return aten.logit_backward(grad, self.to(grad.dtype), eps)


@logit.decomposition
def log_odds(self: Tensor, eps: float | None) -> Tensor:
    chance = as_float(self)
    if eps is not None and eps >= 0:
        chance = aten.where(chance < eps, eps, chance.clamp_max(1 - eps))
    return (chance / (1 - chance)).log()


@decomposition(
    "aten::logit_backward(Tensor grad_output, Tensor self, float? eps=None) -> Tensor",
    pointwise=True,
    typing=promotes(2),
    samples="T(3), T(3, low=0.1, high=0.9); T(6), T(6), 0.1",
)
def logit_backward(grad: Tensor, self: Tensor, eps: float | None) -> Tensor:
    variance = self * (1 - self)
    if eps is None or eps < 0:
        return grad / aten.where((self < 0) | (self > 1), math.nan, variance)
    outside = (self < eps) | (self > 1 - eps)
    return aten.where(outside, 0, grad) / aten.where(outside, 1, variance)


alias("logit", unary("special_logit", "float? eps=None"), **_LOGIT)


@derivative("special_entr", samples=POSITIVE)
def entr(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad * (-1 - self.log())


@entr.decomposition
def entropy_term(self: Tensor) -> Tensor:
    return aten.where(self < 0, -math.inf, -self.xlogy(self))


def _with_numbers(name: str, tensors: str = "", number: str = "other_scalar") -> list[str]:
    """The schemas of an op of which either operand may be a number."""
    first = "Scalar_Self" if tensors else "self_scalar"
    return [
        unary(f"{name}{tensors}", "Tensor other"),
        unary(f"{name}.{number}", "Scalar other"),
        number_first(f"{name}.{first}"),
    ]


_TIMES_LOG: dict[str, Any] = dict(
    REAL_PAIR,
    samples="T(2, 3), T(3, low=0.5); I(3), F(3, low=1); T(3), 2; 1.5, T(3, low=0.5); "
    "V([[0.0], [1.0]]), V([-2.0, -1.0, 0.0, 1.0, nan])",
)


def _times_logarithm(schemas: list[str], logarithm: Any, offset: int) -> None:
    """Declare `self * log(other + offset)`, which is zero where `self` is."""

    @rule(*schemas, **_TIMES_LOG)
    def product(self: Any, other: Any) -> Rule:
        def backward(grad: Tensor) -> tuple[Tensor, Tensor]:
            factor, inner = as_floats(self, other)
            by_factor = scaled_unless((factor == 0) & (inner <= -offset), grad, logarithm(inner))
            return by_factor, grad * (factor / (inner + offset if offset else inner))

        return original(), backward

    @product.decomposition
    def unless_zero(self: Any, other: Any) -> Tensor:
        self, other = as_floats(self, other)
        return aten.where((self == 0) & ~other.isnan(), 0, self * logarithm(other))


_times_logarithm(_with_numbers("xlogy", ".Tensor", "Scalar_Other"), by_position("log"), 0)
_times_logarithm(_with_numbers("special_xlog1py"), by_position("log1p"), 1)
alias("xlogy", *_with_numbers("special_xlogy"), **_TIMES_LOG)


# The gamma function and its relatives


@derivative("lgamma", samples=f"{POSITIVE}; V([-2.5])")
def lgamma(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad * self.digamma()


_DIGAMMA: dict[str, Any] = dict(REAL, samples="T(2, 3, low=1); I(3, low=1); V([-1.5, 0.0, inf])")


@derivative("digamma", **_DIGAMMA)
def digamma(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad * aten.polygamma(1, self)


alias("lgamma", unary("special_gammaln"), **REAL | {"samples": POSITIVE})
alias("digamma", unary("special_digamma"), unary("special_psi"), **_DIGAMMA)

_POLYGAMMA: dict[str, Any] = {
    "pointwise": True,
    "typing": lambda n, self: floats(1)(self),
    "samples": "0, T(3, low=1); 1, T(3, low=1); 2, I(3, low=1); 3, V([-1.5, -1.0, 0.0, 0.5])",
}


@rule("aten::polygamma(int n, Tensor self) -> Tensor", **_POLYGAMMA)
def polygamma(n: int, self: Tensor) -> Rule:
    def backward(grad: Tensor) -> Tensor:
        return grad * aten.polygamma(n + 1, self)

    return original(), backward


@polygamma.decomposition
def as_zeta(n: int, self: Tensor) -> Tensor:
    if n < 0:
        raise ValueError("the order of polygamma cannot be negative")
    if n == 0:
        return self.digamma()
    factor = -1.0
    for order in range(1, n + 1):
        factor *= -order
    return (aten.special_zeta(n + 1, self.to(DType.Double)) * factor).to(as_float(self).dtype)


@declare("aten::polygamma_(Tensor(a!) self, int n) -> Tensor(a!)").functional
def polygamma_in_place(self: Tensor, n: int) -> Tensor:
    return aten.polygamma(n, self)


alias("polygamma", "aten::special_polygamma(int n, Tensor self) -> Tensor", **_POLYGAMMA)


@decomposition(
    unary("mvlgamma", "int p"),
    unary("special_multigammaln", "int p"),
    **REAL | {"samples": "T(2, 3, low=2), 3; T(low=1), 1; I(3, low=2), 2"},
)
def mvlgamma(self: Tensor, p: int) -> Tensor:
    self = as_float(self)
    halves = aten.arange(p, dtype=self.dtype, device=self.device) / 2
    return (self.unsqueeze(-1) - halves).lgamma().sum([-1]) + p * (p - 1) * math.log(math.pi) / 4


def _refuse_first(name: str) -> None:
    raise NotImplementedError(f"{name} has a derivative only with respect to its second operand")


@rule(
    *_with_numbers("special_zeta"),
    **REAL_PAIR | {"samples": "I(3, low=2), T(2, 1, low=1); 2.5, T(3, low=1); I(3, low=1), 1.5"},
)
def zeta(self: Any, other: Any) -> Rule:
    def backward(grad: Tensor) -> tuple[None, Tensor]:
        if wants(self) and self.is_floating_point():
            _refuse_first("zeta")
        power, start = as_floats(self, other)
        return None, grad * (-power * aten.special_zeta(power + 1, start))

    return original(), backward


def _incomplete_gamma(name: str, other_name: str, sign: int) -> None:
    facts: dict[str, Any] = dict(REAL_PAIR, samples="I(3, low=1), T(2, 1, low=0.5)")

    @rule(unary(name, "Tensor other"), **facts)
    def incomplete(self: Tensor, other: Tensor) -> Rule:
        def backward(grad: Tensor) -> tuple[None, Tensor]:
            if wants(self) and self.is_floating_point():
                _refuse_first(name)
            shape, end = as_floats(self, other)
            return None, grad * sign * ((shape - 1) * end.log() - end - shape.lgamma()).exp()

        return original(), backward

    alias(name, unary(other_name, "Tensor other"), **facts)


_incomplete_gamma("igamma", "special_gammainc", 1)
_incomplete_gamma("igammac", "special_gammaincc", -1)
