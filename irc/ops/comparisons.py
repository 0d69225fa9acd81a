"""Comparisons, and logical and bitwise ops. None has a gradient."""

from __future__ import annotations

import math
from typing import Any

from irc.ir.dtypes import DType
from irc.ops.inference import boolean, promotes, same
from irc.ops.pointwise import PAIRS
from irc.ops.registry import alias, binary, declare, decomposition, number_first, unary
from irc.script import Tensor, aten

_TEST: dict[str, Any] = {"pointwise": True, "differentiable": False, "typing": boolean}
_COMPARED = f"{PAIRS}; V([0.0, 1.0, nan]), V([0.0, 2.0, nan]); I(4), 1; I(4), 0.5; B(3), B(3)"

declare(*binary("eq"), samples=_COMPARED, **_TEST)
for _name, _alias in {
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}.items():
    declare(*binary(_name), samples=_COMPARED, **_TEST)
    alias(_name, *binary(_alias), samples="I(4), I(4); I(4), 1", **_TEST)


# Kinds of numbers

_KINDS: dict[str, Any] = dict(_TEST, samples="V([0.0, -0.0, -1.0, inf, -inf, nan]); I(2); B(2)")


@decomposition(unary("isnan"), **_KINDS)
def isnan(self: Tensor) -> Tensor:
    return self != self


@decomposition(unary("isposinf"), **_KINDS)
def isposinf(self: Tensor) -> Tensor:
    return self == math.inf


@decomposition(unary("isneginf"), **_KINDS)
def isneginf(self: Tensor) -> Tensor:
    return self == -math.inf


@decomposition(unary("isinf"), **_KINDS)
def isinf(self: Tensor) -> Tensor:
    return self.isposinf() | self.isneginf()


@decomposition(unary("isfinite"), **_KINDS)
def isfinite(self: Tensor) -> Tensor:
    return (self > -math.inf) & (self < math.inf)


@decomposition(unary("isreal"), **_KINDS)
def isreal(self: Tensor) -> Tensor:
    return aten.ones_like(self, dtype=DType.Bool)


declare(unary("signbit"), **_KINDS)


# Nearness

_TOLERANCES = "Tensor other, float rtol=1e-05, float atol=1e-08, bool equal_nan=False"
_NEAR = (
    "V([1.0, inf, nan, 2.0]), V([1.0, inf, nan, inf]), 0.1, 0.0, True; I(4), I(4), 0.5; T(), T()"
)


@decomposition(unary("isclose", _TOLERANCES), samples=_NEAR, **_TEST)
def isclose(self: Tensor, other: Tensor, rtol: float, atol: float, equal_nan: bool) -> Tensor:
    distance = (self * 1.0 - other * 1.0).abs()
    near = (self == other) | (distance.isfinite() & (distance <= (other * rtol).abs() + atol))
    return near | (self.isnan() & other.isnan()) if equal_nan else near


@decomposition(f"aten::allclose(Tensor self, {_TOLERANCES}) -> bool", differentiable=False)
def allclose(self: Tensor, other: Tensor, *tolerances: Any) -> bool:
    return bool(self.isclose(other, *tolerances).all())


@decomposition("aten::equal(Tensor self, Tensor other) -> bool", differentiable=False)
def equal(self: Tensor, other: Tensor) -> bool:
    return self.size() == other.size() and bool((self == other).all())


# Bits

_BITS: dict[str, Any] = {
    "pointwise": True,
    "differentiable": False,
    "typing": promotes(2),
    "samples": "I(2, 3, low=-4, high=9), I(3); I(3), 2; B(3), 1; 5, I(3)",
}


def _bitwise(name: str, operator: str, with_number: str) -> None:
    declare(
        unary(f"{name}.Tensor", "Tensor other"),
        unary(f"{name}.{with_number}", "Scalar other"),
        number_first(f"{name}.Scalar_Tensor"),
        **_BITS,
    )
    alias(name, *binary(f"__{operator}__"), **_BITS)


for _name in ("and", "or", "xor"):
    _bitwise(f"bitwise_{_name}", _name, "Scalar")
_bitwise("bitwise_left_shift", "lshift", "Tensor_Scalar")
_bitwise("bitwise_right_shift", "rshift", "Tensor_Scalar")

declare(unary("bitwise_not"), **_BITS | {"typing": same, "samples": "I(3); B(3)"})


# Truth

_LOGICAL: dict[str, Any] = dict(_TEST, samples="B(2, 3), B(3); V([0.0, nan, 2.0]), I(2, 1)")


@decomposition(unary("logical_not"), **_KINDS)
def logical_not(self: Tensor) -> Tensor:
    return ~self.to(DType.Bool)


@decomposition(unary("logical_and", "Tensor other"), **_LOGICAL)
def logical_and(self: Tensor, other: Tensor) -> Tensor:
    return self.to(DType.Bool) & other.to(DType.Bool)


@decomposition(unary("logical_or", "Tensor other"), **_LOGICAL)
def logical_or(self: Tensor, other: Tensor) -> Tensor:
    return self.to(DType.Bool) | other.to(DType.Bool)


@decomposition(unary("logical_xor", "Tensor other"), **_LOGICAL)
def logical_xor(self: Tensor, other: Tensor) -> Tensor:
    return self.to(DType.Bool) ^ other.to(DType.Bool)
