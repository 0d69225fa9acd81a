"""Pointwise arithmetic. The driver undoes broadcasting and restores dtypes."""

from __future__ import annotations

from irc.ops.inference import floats, promotes, same
from irc.ops.registry import binary, rule, unary
from irc.script import Rule, Scalar, Tensor, original

PAIRS = "T(2, 3), T(3); T(2, 1), T(1, 3); T(), F(2); F(3), I(3, low=1); T(3), 1.5; I(3), 2"


@rule(
    unary("add.Tensor", "Tensor other", "*", "Scalar alpha=1"),
    unary("add.Scalar", "Scalar other", "Scalar alpha=1"),
    pointwise=True,
    linear=True,
    typing=promotes(2),
    samples=f"{PAIRS}; T(2), T(2), alpha=0.5",
)
def add(self: Tensor, other: Tensor, alpha: Scalar) -> Rule:
    def backward(grad: Tensor) -> tuple[Tensor, Tensor]:
        return grad, grad * alpha

    return original(), backward


@rule(
    unary("sub.Tensor", "Tensor other", "*", "Scalar alpha=1"),
    unary("sub.Scalar", "Scalar other", "Scalar alpha=1"),
    pointwise=True,
    linear=True,
    typing=promotes(2),
    samples=f"{PAIRS}; T(2), T(2), alpha=3",
)
def sub(self: Tensor, other: Tensor, alpha: Scalar) -> Rule:
    def backward(grad: Tensor) -> tuple[Tensor, Tensor]:
        return grad, grad * -alpha

    return original(), backward


@rule(unary("neg"), pointwise=True, linear=True, typing=same, samples="T(3); I(2)")
def neg(self: Tensor) -> Rule:
    def backward(grad: Tensor) -> Tensor:
        return -grad

    return original(), backward


@rule(*binary("mul"), pointwise=True, typing=promotes(2), samples=PAIRS)
def mul(self: Tensor, other: Tensor) -> Rule:
    def backward(grad: Tensor) -> tuple[Tensor, Tensor]:
        return grad * other, grad * self

    return original(), backward


@rule(*binary("div"), pointwise=True, typing=floats(2), samples=PAIRS)
def div(self: Tensor, other: Tensor) -> Rule:
    result = self / other

    def backward(grad: Tensor) -> tuple[Tensor, Tensor]:
        scaled = grad / other
        return scaled, -scaled * result  # other * other would overflow sooner.

    return result, backward
