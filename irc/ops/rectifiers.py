"""Activations that are made of straight pieces. Their rules call PyTorch's fused backward ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from irc.ir.op import Script
from irc.ops.inference import promotes, same
from irc.ops.pointwise import derivative, scaled_unless
from irc.ops.registry import Declaration, decomposition, rule, unary
from irc.script import Rule, Scalar, Tensor, aten, original

KINKS = "V([-inf, -3.0, -1.0, -0.5, 0.0, 0.5, 1.0, 3.0, 6.0, 30.0, inf])"
_SIXTH = 0.1666666716337204  # PyTorch has it in single precision, whatever the dtype.
ACTIVATION: dict[str, Any] = {
    "pointwise": True,
    "typing": same,
    "samples": f"T(2, 3); T(); T(0); {KINKS}",
}


def with_options(options: str) -> dict[str, Any]:
    """The facts of an activation, with samples that also pass these options."""
    return dict(ACTIVATION, samples=f"{ACTIVATION['samples']}; T(5), {options}; {KINKS}, {options}")


def fused_backward(
    name: str, *more: str, options: str = "", operand: str = "self"
) -> Callable[[Script], Declaration]:
    """Declare the fused backward op of an activation. It takes a gradient, then a tensor."""
    parameters = ", ".join(["Tensor grad_output", f"Tensor {operand}", *more])
    return decomposition(
        f"aten::{name}_backward({parameters}) -> Tensor",
        pointwise=True,
        typing=promotes(2),
        samples="; ".join(f"T(2, 3), T(2, 3), {each}" for each in options.split("; ")),
    )


# Fixed slopes


@derivative("relu", linear=True, **ACTIVATION | {"samples": "T(2, 3); I(3, low=-1); V([0.0, nan])"})
def relu(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return aten.threshold_backward(grad, result, 0)


@relu.decomposition
def positive_part(self: Tensor) -> Tensor:
    return self.clamp_min(0)


@derivative("threshold", "Scalar threshold", "Scalar value", linear=True, **with_options("0.5, 2"))
def threshold(grad: Tensor, self: Tensor, result: Tensor, limit: Scalar, value: Scalar) -> Tensor:
    return aten.threshold_backward(grad, self, limit)


@threshold.decomposition
def replaced_up_to(self: Tensor, limit: Scalar, value: Scalar) -> Tensor:
    return self.masked_fill(self <= limit, value)


@fused_backward("threshold", "Scalar threshold", options="0.5")
def threshold_backward(grad: Tensor, self: Tensor, limit: Scalar) -> Tensor:
    return aten.where(self <= limit, 0, grad)


@derivative("leaky_relu", "Scalar negative_slope=0.01", **with_options("-2"))
def leaky_relu(grad: Tensor, self: Tensor, result: Tensor, slope: Scalar) -> Tensor:
    return aten.leaky_relu_backward(grad, self, slope, False)


@leaky_relu.decomposition
def sloped_below_zero(self: Tensor, slope: Scalar) -> Tensor:
    return aten.where(self > 0, self, self * slope)


@fused_backward("leaky_relu", "Scalar negative_slope", "bool self_is_result", options="0.1, False")
def leaky_relu_backward(grad: Tensor, self: Tensor, slope: Scalar, self_is_result: bool) -> Tensor:
    return aten.where(self > 0, grad, grad * slope)


@derivative(
    "hardtanh", "Scalar min_val=-1", "Scalar max_val=1", linear=True, **with_options("-0.5, 3")
)
def hardtanh(grad: Tensor, self: Tensor, result: Tensor, low: Scalar, high: Scalar) -> Tensor:
    return aten.hardtanh_backward(grad, self, low, high)


@hardtanh.decomposition
def clamped(self: Tensor, low: Scalar, high: Scalar) -> Tensor:
    return self.maximum(self.new_full([], low)).minimum(self.new_full([], high))


@fused_backward("hardtanh", "Scalar min_val", "Scalar max_val", options="-0.5, 1")
def hardtanh_backward(grad: Tensor, self: Tensor, low: Scalar, high: Scalar) -> Tensor:
    return aten.where((self <= low) | (self >= high), 0, grad)


@decomposition(unary("relu6"), **ACTIVATION)
def relu6(self: Tensor) -> Tensor:
    return aten.hardtanh(self, 0, 6)


@derivative("hardsigmoid", **ACTIVATION)
def hardsigmoid(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return aten.hardsigmoid_backward(grad, self)


@hardsigmoid.decomposition
def ramp(self: Tensor) -> Tensor:
    return aten.relu6(self + 3) / 6


@fused_backward("hardsigmoid")
def hardsigmoid_backward(grad: Tensor, self: Tensor) -> Tensor:
    return aten.where(self.abs() < 3, grad * _SIXTH, 0)


@derivative("hardswish", **ACTIVATION)
def hardswish(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return aten.hardswish_backward(grad, self)


@hardswish.decomposition
def times_ramp(self: Tensor) -> Tensor:
    return self * aten.hardsigmoid(self)


@fused_backward("hardswish")
def hardswish_backward(grad: Tensor, self: Tensor) -> Tensor:
    return aten.where(self <= -3, 0, grad) * aten.where(self >= 3, 1, self.clamp_min(-3) / 3 + 0.5)


@derivative("hardshrink", "Scalar lambd=0.5", linear=True, **with_options("1"))
def hardshrink(grad: Tensor, self: Tensor, result: Tensor, width: Scalar) -> Tensor:
    return aten.hardshrink_backward(grad, self, width)


@hardshrink.decomposition
def zero_near_zero(self: Tensor, width: Scalar) -> Tensor:
    return aten.hardshrink_backward(self, self, width)


@derivative("softshrink", "Scalar lambd=0.5", linear=True, **with_options("1"))
def softshrink(grad: Tensor, self: Tensor, result: Tensor, width: Scalar) -> Tensor:
    return aten.softshrink_backward(grad, self, width)


@softshrink.decomposition
def shifted_to_zero(self: Tensor, width: Scalar) -> Tensor:
    return self - aten.hardtanh(self, -width, width)


for _name in ("hardshrink", "softshrink"):

    @fused_backward(_name, "Scalar lambd", options="0.5")
    def shrink_backward(grad: Tensor, self: Tensor, width: Scalar) -> Tensor:
        return aten.where(self.abs() <= width, 0, grad)


# Learned and random slopes


@decomposition(
    unary("prelu", "Tensor weight"), typing=same, samples="T(2, 3, 2), T(3); T(), T(1); T(3), T()"
)
def prelu(self: Tensor, weight: Tensor) -> Tensor:
    channels = [] if self.dim() < 2 else [weight.numel()] + [1] * (self.dim() - 2)
    return aten._prelu_kernel(self, weight.reshape(channels))


@rule(
    unary("_prelu_kernel", "Tensor weight"),
    pointwise=True,
    typing=promotes(2),
    samples="T(2, 3), T(3); V([-1.0, 0.0, 1.0]), T()",
)
def prelu_kernel(self: Tensor, weight: Tensor) -> Rule:
    def backward(grad: Tensor) -> Any:
        return aten._prelu_kernel_backward(grad, self, weight)

    return original(), backward


prelu_kernel.decomposition(sloped_below_zero)


@decomposition(
    "aten::_prelu_kernel_backward(Tensor grad_output, Tensor self, Tensor weight)"
    " -> (Tensor, Tensor)",
    typing=lambda *operands: (promotes(3)(*operands),) * 2,
    samples="T(2, 3), T(2, 3), T(3)",
)
def prelu_backward(grad: Tensor, self: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    return aten.where(self > 0, grad, grad * weight), scaled_unless(self > 0, grad, self)


_SLOPES = (
    "Scalar lower=0.125, Scalar upper=0.3333333333333333, bool training=False, "
    "Generator? generator=None"
)


@rule(
    f"aten::rrelu_with_noise_functional(Tensor self, Tensor noise, {_SLOPES})"
    " -> (Tensor, Tensor noise_out)",
    random=True,
    results=1,
    fixed=("noise",),
    typing=lambda self, noise, *_: (same(self), same(noise)),
    samples="T(5), T(5); T(5), T(5), 0.1, 0.5, True",
)
def rrelu_with_noise(
    self: Tensor, noise: Tensor, lower: Scalar, upper: Scalar, training: bool, generator: Any
) -> Rule:
    result, slopes = original()

    def backward(grad: Tensor) -> Tensor:
        if training:
            return grad * slopes
        return aten.leaky_relu_backward(grad, self, (lower + upper) / 2, False)

    return (result, slopes), backward


@rrelu_with_noise.decomposition
def with_drawn_slopes(
    self: Tensor, noise: Tensor, lower: Scalar, upper: Scalar, training: bool, generator: Any
) -> tuple[Tensor, Tensor]:
    if not training:
        return aten.rrelu(self, lower, upper), noise.clone()
    slopes = aten.where(self > 0, 1, aten.rand_like(self) * (upper - lower) + lower)
    return self * slopes, slopes
