"""Elementary functions on vectors, good to a few units in the last place.

Each reduces its argument to a short range and sums a series there. The rarer functions, and
arguments too large to reduce, go to the C library a lane at a time.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from irc.runtime.native.codegen.assembly import Term
from irc.runtime.native.machine import HAS_FMA

_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459")
_LN2 = Fraction("0.69314718055994530941723212145817656807550013436025525412068001")
_LARGEST_REDUCED_ANGLE = 1e5


class _Format(NamedTuple):
    scalar: Any
    bits: str  # The integer type of the same width.
    fraction: int
    bias: int
    exp_terms: int
    log_terms: int
    wave_degree: int
    atan_terms: int

    @property
    def rounder(self) -> float:
        """Adding it rounds to an integer, which then stands in the low bits."""
        return 1.5 * 2.0**self.fraction

    def parts(self, exact: Fraction, count: int) -> list[float]:
        """Floats that add up to a constant."""
        first = float(self.scalar(float(exact)))
        return [first, *self.parts(exact - Fraction(first), count - 1)] if count else []


_FORMATS = {
    "float": _Format(
        np.float32, "i32", 23, 127, exp_terms=7, log_terms=4, wave_degree=9, atan_terms=9
    ),
    "double": _Format(
        np.float64, "i64", 52, 1023, exp_terms=13, log_terms=10, wave_degree=17, atan_terms=20
    ),
}


def apply(name: str, *operands: Term) -> Term:
    x, write = operands[0], _INLINE.get(name) if HAS_FMA else None
    write = write or partial(_from_library, name)
    if not x.function.compact:
        return write(*operands)
    module, symbol = x.function.module, f"{name}.{x.mangled}"
    if symbol not in module.functions:
        shared = module.function(x.type, *[x.type] * len(operands), name=symbol)
        shared.finish(write(*(Term(shared, p.name, x.element, x.lanes) for p in shared.parameters)))
    return x.function.call(symbol, operands, x.element, x.lanes)


def _from_library(name: str, *operands: Term) -> Term:
    first = operands[0]
    function, symbol = first.function, name + "f" * (first.element == "float")
    result = function.variable(first)
    with function.loop(0, first.lanes) as lane:
        value = function.call(symbol, [operand.lane(lane) for operand in operands], first.element)
        result.set(result.get().with_lane(lane, value))
    return result.get()


def _series(x: Term, coefficients: Sequence[float]) -> Term:
    """From the constant term up."""
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total.fma(x, coefficient)
    return total


def _at_most(x: Term, bound: float) -> Term:
    """NaN stays."""
    return x.test("ogt", bound).choose(x.like(bound), x)


def _at_least(x: Term, bound: float) -> Term:
    return x.test("olt", bound).choose(x.like(bound), x)


def _exp_parts(x: Term) -> tuple[Term, Term, Term]:
    """`n`, `r` and `q`, such that `exp(x) = 2**n * (1 + r * q)`."""
    format = _FORMATS[x.element]
    shifted = x.fma(1 / math.log(2), format.rounder)
    multiple = shifted - format.rounder
    for part in format.parts(_LN2, 2):
        x = multiple.fma(-part, x)
    power = shifted.convert("bitcast", format.bits) - x.like(format.rounder).convert(
        "bitcast", format.bits
    )
    return power, x, _series(x, [1 / math.factorial(n + 1) for n in range(format.exp_terms)])


def _two_to(power: Term, element: str) -> Term:
    format = _FORMATS[element]
    return (power + format.bias).binary("shl", format.fraction).convert("bitcast", element)


def _exp(x: Term) -> Term:
    format = _FORMATS[x.element]
    limit = (format.bias + format.fraction + 2) * math.log(2)
    power, rest, series = _exp_parts(_at_least(_at_most(x, limit), -limit))
    half = power.binary("ashr", 1)  # Two factors reach infinity and the subnormal numbers.
    return rest.fma(series, 1) * _two_to(half, x.element) * _two_to(power - half, x.element)


def _moderate_expm1(x: Term) -> Term:
    power, rest, series = _exp_parts(x)
    scale = _two_to(power, x.element)
    return scale.fma(rest * series, scale - 1)


def _expm1(x: Term) -> Term:
    near = _moderate_expm1(_at_least(x, -50)).intrinsic("copysign", x)
    return x.test("ogt", 50).choose(_exp(x), near)


def _tanh(x: Term) -> Term:
    size = _at_most(x.intrinsic("fabs"), 20)
    grown = _moderate_expm1(size + size)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def _log(x: Term) -> Term:
    format = _FORMATS[x.element]
    tiny = x.test("olt", 2.0 ** (1 - format.bias))
    bits = tiny.choose(x * 2.0**format.fraction, x).convert("bitcast", format.bits)
    # The mantissa is taken between the square roots of 1/2 and 2.
    power = (bits - x.like(math.sqrt(0.5)).convert("bitcast", format.bits)).binary(
        "ashr", format.fraction
    )
    above = (bits - power.binary("shl", format.fraction)).convert("bitcast", x.element) - 1
    count = tiny.choose(power - format.fraction, power).convert("sitofp", x.element)
    ratio = above / (above + 2)
    square = ratio * ratio
    tail = square * _series(square, [2 / (2 * n + 3) for n in range(format.log_terms)])
    result = ratio.fma(tail - above, above)
    for part in reversed(format.parts(_LN2, 2)):
        result = count.fma(part, result)
    special = x.test("oeq", 0).choose(
        x.like(-math.inf), x.test("olt", 0).choose(x.like(math.nan), x)
    )
    return (x.test("ogt", 0) & x.test("olt", math.inf)).choose(result, special)


def _log1p(x: Term) -> Term:
    """The quotient makes up for what the sum rounds away."""
    total = x + 1
    exact = total.test("oeq", 1) | total.test("oeq", math.inf)
    return exact.choose(x, _log(total) * (x / (total - 1)))


def _pow(x: Term, y: Term) -> Term:
    """float64 has digits enough for a float32's power to be taken through its logarithm."""
    if x.element != "float":
        return _from_library("pow", x, y)
    base, exponent = (operand.convert("fpext", "double") for operand in (x, y))
    result = x.function.variable(_exp(_log(base) * exponent).convert("fptrunc", "float"))
    odd = result.get().test("uno", 0) | x.convert("bitcast", "i32").test("slt", 0)
    with x.function.when(odd.across("or"), likely=False):
        result.set(odd.choose(_from_library("pow", x, y), result.get()))
    return result.get()


def _wave(name: str, x: Term) -> Term:
    """Both are a sine or a cosine of the distance from the nearest quarter turn."""
    format = _FORMATS[x.element]
    shifted = x.fma(2 / math.pi, format.rounder)
    multiple, rest = shifted - format.rounder, x
    for part in format.parts(_PI / 2, 3):
        rest = multiple.fma(-part, rest)
    square = rest * rest
    terms = [(-1) ** (n // 2) / math.factorial(n) for n in range(format.wave_degree + 1)]
    sine = (rest * square).fma(_series(square, terms[3::2]), rest)
    quarter = shifted.convert("bitcast", format.bits) + int(name == "cos")
    size = (quarter & 1).test("ne", 0).choose(_series(square, terms[::2]), sine)
    near = (quarter & 2).test("ne", 0).choose(-size, size)
    result = x.function.variable(near if name == "cos" else x.test("oeq", 0).choose(x, near))
    far = x.intrinsic("fabs").test("ogt", _LARGEST_REDUCED_ANGLE)
    with x.function.when(far.across("or"), likely=False):
        result.set(far.choose(_from_library(name, x), result.get()))
    return result.get()


def _atan2(y: Term, x: Term) -> Term:
    """The angle is folded into the first half of an octant, and unfolded again."""
    format = _FORMATS[x.element]
    high, wide = y.intrinsic("fabs"), x.intrinsic("fabs")
    steep = high.test("ogt", wide)
    slope = steep.choose(wide, high) / steep.choose(high, wide)
    diagonal = high.test("oeq", 0).choose(high, 1)  # For two zeros and two infinities too.
    slope = high.test("oeq", wide).choose(diagonal, slope)
    upper = slope.test("ogt", math.tan(math.pi / 8))
    rest = upper.choose((slope - 1) / (slope + 1), slope)
    square = rest * rest
    terms = [(-1) ** n / (2 * n + 1) for n in range(1, format.atan_terms)]
    angle = (rest * square).fma(_series(square, terms), rest)
    angle = upper.choose(angle + math.pi / 4, angle)
    angle = steep.choose(-angle + math.pi / 2, angle)
    behind = x.convert("bitcast", format.bits).test("slt", 0)
    return behind.choose(-angle + math.pi, angle).intrinsic("copysign", y)


def _other_leg(x: Term) -> Term:
    """Of a right triangle in the unit circle."""
    return (-x).fma(x, 1).intrinsic("sqrt")


@cache
def _erf_series() -> tuple[list[float], list[float]]:
    """For `erf(x) / x` in `x**2` up to 1, and for `log(erfc(x))` in `x - 1` from there to 4."""

    def fitted(function: Callable[[float], float], degree: int, end: float) -> list[float]:
        fit = Chebyshev.interpolate(np.vectorize(function), degree, [0, end])
        return list(fit.convert(kind=Polynomial).coef)

    return (
        fitted(lambda square: math.erf(square**0.5) / square**0.5, 6, 1),
        fitted(lambda beyond: math.log(math.erfc(beyond + 1)), 8, 3),
    )


def _erf(x: Term) -> Term:
    if x.element != "float":
        return _from_library("erf", x)
    inner, outer = _erf_series()
    size = _at_most(x.intrinsic("fabs"), 4)
    power, rest, series = _exp_parts(_series(size - 1, outer))
    far = (-rest.fma(series, 1)).fma(_two_to(power, x.element), 1).intrinsic("copysign", x)
    return size.test("oge", 1).choose(far, x * _series(x * x, inner))


_INLINE: dict[str, Callable[..., Term]] = {
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "pow": _pow,
    "tanh": _tanh,
    "erf": _erf,
    "sin": lambda x: _wave("sin", x),
    "cos": lambda x: _wave("cos", x),
    "atan2": _atan2,
    "atan": lambda x: _atan2(x, x.like(1)),
    "asin": lambda x: _atan2(x, _other_leg(x)),
    "acos": lambda x: _atan2(_other_leg(x), x),
}
