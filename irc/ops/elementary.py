"""Powers, logarithms, and the trigonometric and hyperbolic functions."""

from __future__ import annotations

from typing import Any

from irc.ops.inference import floats, promotes
from irc.ops.registry import decomposition, rule, unary
from irc.script import Rule, Tensor, aten, original

REAL: dict[str, Any] = dict(pointwise=True, typing=floats(1), samples="T(2, 3); T(); I(3)")


@rule(unary("sin"), **REAL)
def sin(self: Tensor) -> Rule:
    def backward(grad: Tensor) -> Tensor:
        return grad * self.cos()

    return original(), backward


@rule(unary("cos"), **REAL)
def cos(self: Tensor) -> Rule:
    def backward(grad: Tensor) -> Tensor:
        return grad * -self.sin()

    return original(), backward


@rule(unary("tanh"), **REAL)
def tanh(self: Tensor) -> Rule:
    result = original()

    def backward(grad: Tensor) -> Tensor:
        return aten.tanh_backward(grad, result)

    return result, backward


@decomposition(
    "aten::tanh_backward(Tensor grad_output, Tensor output) -> Tensor",
    pointwise=True,
    typing=promotes(2),
    samples="T(3), T(3)",
)
def tanh_backward(grad_output: Tensor, output: Tensor) -> Tensor:
    return grad_output * (-output * output + 1)
