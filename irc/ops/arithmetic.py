"""Pointwise arithmetic. The driver undoes broadcasting and restores dtypes."""

from __future__ import annotations

from typing import Any

from irc.ops.inference import promotes, same
from irc.ops.pointwise import PAIRS, REAL_PAIR, derivative
from irc.ops.promotion import as_tensor
from irc.ops.registry import alias, binary, decomposition, rule, unary
from irc.script import Rule, Scalar, Tensor, aten, original

_PROMOTES: dict[str, Any] = {"pointwise": True, "typing": promotes(2), "samples": PAIRS}
_SUM: dict[str, Any] = dict(
    _PROMOTES, linear=True, samples=f"{PAIRS}; T(2), T(2), alpha=0.5; T(2), 2, 3"
)
_NEGATION: dict[str, Any] = {
    "pointwise": True,
    "linear": True,
    "typing": same,
    "samples": "T(3); I(2)",
}


def _with_alpha(name: str) -> tuple[str, str]:
    return (
        unary(f"{name}.Tensor", "Tensor other", "*", "Scalar alpha=1"),
        unary(f"{name}.Scalar", "Scalar other", "Scalar alpha=1"),
    )


@rule(*_with_alpha("add"), **_SUM)
def add(self: Tensor, other: Tensor, alpha: Scalar) -> Rule:
    def backward(grad: Tensor) -> tuple[Tensor, Tensor]:
        return grad, grad * alpha

    return original(), backward


@rule(*_with_alpha("sub"), **_SUM)
def sub(self: Tensor, other: Tensor, alpha: Scalar) -> Rule:
    def backward(grad: Tensor) -> tuple[Tensor, Tensor]:
        return grad, grad * -alpha

    return original(), backward


@rule(*_with_alpha("rsub"), **_SUM)
def rsub(self: Tensor, other: Tensor, alpha: Scalar) -> Rule:
    def backward(grad: Tensor) -> tuple[Tensor, Tensor]:
        return grad * -alpha, grad

    return original(), backward


@rsub.decomposition
def swapped_difference(self: Tensor, other: Tensor, alpha: Scalar) -> Tensor:
    return as_tensor(other, self).sub(self, alpha=alpha)


@derivative("neg", **_NEGATION)
def neg(grad: Tensor, *_: Any) -> Tensor:
    return -grad


@rule(*binary("mul"), **_PROMOTES)
def mul(self: Tensor, other: Tensor) -> Rule:
    def backward(grad: Tensor) -> tuple[Tensor, Tensor]:
        return grad * other, grad * self

    return original(), backward


def quotient_gradients(grad: Tensor, divisor: Tensor, quotient: Tensor) -> tuple[Tensor, Tensor]:
    scaled = grad / divisor
    return scaled, -scaled * quotient  # divisor * divisor would overflow sooner.


@rule(*binary("div"), **REAL_PAIR)
def div(self: Tensor, other: Tensor) -> Rule:
    def backward(grad: Tensor) -> tuple[Tensor, Tensor]:
        # Eager saves the operands. The result, on top of an input, would be more.
        return quotient_gradients(grad, other, self / other)

    return original(), backward


alias("sub", *_with_alpha("subtract"), **_SUM)
alias("neg", unary("negative"), **_NEGATION)
alias("mul", *binary("multiply"), **_PROMOTES)
alias("div", *binary("divide"), *binary("true_divide"), **REAL_PAIR)


# Several steps in one


@rule(
    unary("addcmul", "Tensor tensor1", "Tensor tensor2", "*", "Scalar value=1"),
    pointwise=True,
    typing=promotes(3),
    samples="T(2, 3), T(3), T(2, 1), value=0.5; T(3), I(3), F(3); I(2), I(2), I(2), value=2",
)
def addcmul(self: Tensor, tensor1: Tensor, tensor2: Tensor, value: Scalar) -> Rule:
    def backward(grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        scaled = grad * value
        return grad, scaled * tensor2, scaled * tensor1

    return original(), backward


def _beside(self: Tensor, other: Tensor) -> Tensor:
    return other.to(aten.result_type(self, other))


@addcmul.decomposition
def add_product(self: Tensor, tensor1: Tensor, tensor2: Tensor, value: Scalar) -> Tensor:
    first, second = _beside(self, tensor1), _beside(self, tensor2)
    return self.add(first * second, alpha=value)


@decomposition(
    unary("addcdiv", "Tensor tensor1", "Tensor tensor2", "*", "Scalar value=1"),
    pointwise=True,
    typing=promotes(3),
    samples="T(2, 3), T(3), T(2, 1, low=1), value=0.5; T(3), I(3), F(3, low=1)",
)
def addcdiv(self: Tensor, tensor1: Tensor, tensor2: Tensor, value: Scalar) -> Tensor:
    return self.add(_beside(self, tensor1) / _beside(self, tensor2), alpha=value)


@rule(
    unary("lerp.Scalar", "Tensor end", "Scalar weight"),
    unary("lerp.Tensor", "Tensor end", "Tensor weight"),
    pointwise=True,
    typing=promotes(3),
    samples="T(2, 3), T(3), 0.25; T(3), T(), 1; T(3), T(2, 1), T(2, 3); F(3), F(3), T()",
)
def lerp(self: Tensor, end: Tensor, weight: Tensor) -> Rule:
    def backward(grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return grad * (1 - weight), grad * weight, grad * (end - self)

    return original(), backward


@lerp.decomposition
def from_the_nearer_end(self: Tensor, end: Tensor, weight: Tensor) -> Tensor:
    """So that a weight of 1 gives `end` exactly."""
    weight, span = as_tensor(weight, self), end - self
    return aten.where(weight.abs() < 0.5, self + weight * span, end - span * (1 - weight))
