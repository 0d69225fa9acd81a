"""Signs, rounding, and division that rounds or leaves a remainder."""

from __future__ import annotations

from typing import Any

from irc.ir.emitter import UNKNOWN, constant
from irc.ir.nodes import Value
from irc.ir.types import Type, tensor
from irc.ops.arithmetic import quotient_gradients
from irc.ops.inference import floats, promotes, same, shape_of
from irc.ops.pointwise import PAIRS, derivative
from irc.ops.promotion import as_tensor, as_tensors, widened
from irc.ops.registry import alias, binary, declare, decomposition, number_first, rule, unary
from irc.script import Rule, Tensor, aten, original

_STEPS: dict[str, Any] = {
    "pointwise": True,
    "typing": same,
    "samples": "T(2, 3); T(); I(3, low=-1); V([-2.5, -1.5, -0.0, 0.0, 0.5, 1.0, inf, nan])",
}


def _flat(grad: Tensor, *_: Any) -> Tensor:
    return aten.zeros_like(grad)


for _name in ("sign", "floor", "ceil", "trunc", "round"):
    derivative(_name, linear=True, **_STEPS)(_flat)
alias("sign", unary("sgn"), **_STEPS)
alias("trunc", unary("fix"), **_STEPS)


@derivative("abs", **_STEPS)
def abs_(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad * self.sign()


alias("abs", unary("absolute"), **_STEPS)


@decomposition(
    unary("round.decimals", "*", "int decimals"),
    unary("special_round", "*", "int decimals=0"),
    **_STEPS | {"samples": "T(4), decimals=2; V([15.0, 25.0, 149.0]), decimals=-1"},
)
def round_to_decimals(self: Tensor, decimals: int) -> Tensor:
    if decimals == 0:
        return self.round()
    wide, power = widened(self), 10.0 ** abs(decimals)
    rounded = (wide * power).round() / power if decimals > 0 else (wide / power).round() * power
    return rounded.to(self.dtype)


@derivative("frac", linear=True, **_STEPS | {"samples": "T(2, 3); V([-1.5, 0.0, 2.0, inf])"})
def frac(grad: Tensor, *_: Any) -> Tensor:
    return grad


@frac.decomposition
def beyond_the_whole(self: Tensor) -> Tensor:
    return self - self.trunc()


# Division

_SIGNED = "I(6, low=-7, high=7), L([2, -2, 3, -3, 1, 5]); I(4, low=-7, high=7), -3"
_DIVIDED: dict[str, Any] = {
    "pointwise": True,
    "typing": promotes(2),
    "samples": f"{PAIRS}; {_SIGNED}; V([1.0, -4.0, 0.0]), V([0.1, 2.0, -3.0])",
}

# PyTorch refuses to differentiate it. Its slope is zero wherever it has one.
declare(
    unary("floor_divide", "Tensor other"),
    unary("floor_divide.Scalar", "Scalar other"),
    differentiable=False,
    **_DIVIDED,
)


def _quotient_type(self: Value, other: Value, rounding_mode: Value) -> Type:
    mode = constant(rounding_mode)
    if mode is UNKNOWN:
        return tensor(None, shape_of((self, other)))
    return (floats(2) if mode is None else promotes(2))(self, other)


def _with_mode(name: str) -> list[str]:
    return [
        unary(f"{name}.{kind}_mode", f"{kind} other", "*", "str? rounding_mode")
        for kind in ("Tensor", "Scalar")
    ]


_MODES: dict[str, Any] = {
    "pointwise": True,
    "typing": _quotient_type,
    "samples": "; ".join(
        f"{operands}, rounding_mode={mode!r}"
        for operands in f"T(2, 3), T(3); T(3), 0.3; {_SIGNED}".split("; ")
        for mode in (None, "floor", "trunc")
    ),
}


@rule(*_with_mode("div"), **_MODES)
def div(self: Tensor, other: Tensor, rounding_mode: str | None) -> Rule:
    result = original()

    def backward(grad: Tensor) -> tuple[Tensor, Tensor]:
        if rounding_mode is None:
            return quotient_gradients(grad, other, result)
        return _flat(grad), _flat(grad)

    return result, backward


@div.decomposition
def rounded_quotient(self: Tensor, other: Tensor, rounding_mode: str | None) -> Tensor:
    if rounding_mode is None:
        return self / other
    if rounding_mode == "floor":
        return self // other
    if rounding_mode != "trunc":
        raise ValueError("the rounding mode of div must be None, 'floor' or 'trunc'")
    self, other = as_tensors(self, other)
    return (
        (self / other).trunc() if self.is_floating_point() else (self - self.fmod(other)) // other
    )


alias("div", *_with_mode("divide"), **_MODES)


def _remainder_rule(rounding_mode: str) -> Any:
    def remainder(self: Tensor, other: Tensor) -> Rule:
        def backward(grad: Tensor) -> tuple[Tensor, Tensor]:
            return grad, -grad * self.div(other, rounding_mode=rounding_mode)

        return original(), backward

    return remainder


declare(*binary("fmod"), rule=_remainder_rule("trunc"), **_DIVIDED)
declare(*binary("remainder"), rule=_remainder_rule("floor"), **_DIVIDED)


@decomposition(
    number_first("remainder.Scalar_Tensor"),
    **_DIVIDED | {"samples": "2.5, I(3, low=1); 7, L([-2])"},
)
def remainder_of_number(self: Any, other: Tensor) -> Tensor:
    return as_tensor(self, other) % other


_DIVISORS: dict[str, Any] = dict(
    _DIVIDED, differentiable=False, samples="L([[0], [-4], [9]]), L([0, 6, -3])"
)

declare(unary("gcd", "Tensor other"), **_DIVISORS)


@decomposition(unary("lcm", "Tensor other"), **_DIVISORS)
def lcm(self: Tensor, other: Tensor) -> Tensor:
    return (self // self.gcd(other).clamp_min(1) * other).abs()


alias("abs", "prim::abs(Tensor x) -> Tensor", samples="T(3)")
