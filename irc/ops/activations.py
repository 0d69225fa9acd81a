"""Activation functions. Most have a rule that calls PyTorch's fused backward op."""

from __future__ import annotations

import math
from typing import Any

from irc.ir.types import tensor
from irc.ops.inference import promotes, same, same_rank, shape_of
from irc.ops.pointwise import REAL, alias, as_float, derivative, scaled_unless
from irc.ops.registry import decomposition, rule, unary
from irc.script import Rule, Scalar, Tensor, aten, original

_KINKS = "V([-inf, -3.0, -1.0, -0.5, 0.0, 0.5, 1.0, 3.0, 6.0, 30.0, inf])"
_FINITE = "V([-800.0, -3.0, 0.0, 3.0, 800.0])"
_SIXTH = 0.1666666716337204  # PyTorch has it in single precision, whatever the dtype.
_FLOAT: dict[str, Any] = dict(pointwise=True, typing=same, samples=f"T(2, 3); T(); T(0); {_KINKS}")
_SMOOTH: dict[str, Any] = dict(_FLOAT, samples=f"T(2, 3); T(); H(3); {_FINITE}")


def _with(options: str) -> dict[str, Any]:
    """The facts of an activation, with samples that also pass these options."""
    return dict(_FLOAT, samples=f"{_FLOAT['samples']}; T(5), {options}; {_KINKS}, {options}")


def _fused(name: str, *more: str, options: str = "", operand: str = "self") -> Any:
    """Declare the fused backward op of an activation. It takes a gradient, then a tensor."""
    parameters = ", ".join(["Tensor grad_output", f"Tensor {operand}", *more])
    return decomposition(
        f"aten::{name}_backward({parameters}) -> Tensor",
        pointwise=True,
        typing=promotes(2),
        samples="; ".join(f"T(2, 3), T(2, 3), {each}" for each in options.split("; ")),
    )


# Straight pieces


@derivative("relu", linear=True, **_FLOAT | dict(samples="T(2, 3); I(3, low=-1); V([0.0, nan])"))
def relu(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return aten.threshold_backward(grad, result, 0)


@relu.decomposition
def positive_part(self: Tensor) -> Tensor:
    return self.clamp_min(0)


@derivative("threshold", "Scalar threshold", "Scalar value", linear=True, **_with("0.5, 2"))
def threshold(grad: Tensor, self: Tensor, result: Tensor, limit: Scalar, value: Scalar) -> Tensor:
    return aten.threshold_backward(grad, self, limit)


@threshold.decomposition
def replaced_up_to(self: Tensor, limit: Scalar, value: Scalar) -> Tensor:
    return self.masked_fill(self <= limit, value)


@_fused("threshold", "Scalar threshold", options="0.5")
def threshold_backward(grad: Tensor, self: Tensor, limit: Scalar) -> Tensor:
    return aten.where(self <= limit, 0, grad)


@derivative("leaky_relu", "Scalar negative_slope=0.01", **_with("-2"))
def leaky_relu(grad: Tensor, self: Tensor, result: Tensor, slope: Scalar) -> Tensor:
    return aten.leaky_relu_backward(grad, self, slope, False)


@leaky_relu.decomposition
def sloped_below_zero(self: Tensor, slope: Scalar) -> Tensor:
    return aten.where(self > 0, self, self * slope)


@_fused("leaky_relu", "Scalar negative_slope", "bool self_is_result", options="0.1, False")
def leaky_relu_backward(grad: Tensor, self: Tensor, slope: Scalar, self_is_result: bool) -> Tensor:
    return aten.where(self > 0, grad, grad * slope)


@derivative("hardtanh", "Scalar min_val=-1", "Scalar max_val=1", linear=True, **_with("-0.5, 3"))
def hardtanh(grad: Tensor, self: Tensor, result: Tensor, low: Scalar, high: Scalar) -> Tensor:
    return aten.hardtanh_backward(grad, self, low, high)


@hardtanh.decomposition
def clamped(self: Tensor, low: Scalar, high: Scalar) -> Tensor:
    return self.maximum(self.new_full([], low)).minimum(self.new_full([], high))


@_fused("hardtanh", "Scalar min_val", "Scalar max_val", options="-0.5, 1")
def hardtanh_backward(grad: Tensor, self: Tensor, low: Scalar, high: Scalar) -> Tensor:
    return aten.where((self <= low) | (self >= high), 0, grad)


@decomposition(unary("relu6"), **_FLOAT)
def relu6(self: Tensor) -> Tensor:
    return aten.hardtanh(self, 0, 6)


@derivative("hardsigmoid", **_FLOAT)
def hardsigmoid(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return aten.hardsigmoid_backward(grad, self)


@hardsigmoid.decomposition
def ramp(self: Tensor) -> Tensor:
    return aten.relu6(self + 3) / 6


@_fused("hardsigmoid")
def hardsigmoid_backward(grad: Tensor, self: Tensor) -> Tensor:
    return aten.where(self.abs() < 3, grad * _SIXTH, 0)


@derivative("hardswish", **_FLOAT)
def hardswish(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return aten.hardswish_backward(grad, self)


@hardswish.decomposition
def times_ramp(self: Tensor) -> Tensor:
    return self * aten.hardsigmoid(self)


@_fused("hardswish")
def hardswish_backward(grad: Tensor, self: Tensor) -> Tensor:
    return aten.where(self <= -3, 0, grad) * aten.where(self >= 3, 1, self.clamp_min(-3) / 3 + 0.5)


@derivative("hardshrink", "Scalar lambd=0.5", linear=True, **_with("1"))
def hardshrink(grad: Tensor, self: Tensor, result: Tensor, width: Scalar) -> Tensor:
    return aten.hardshrink_backward(grad, self, width)


@hardshrink.decomposition
def zero_near_zero(self: Tensor, width: Scalar) -> Tensor:
    return aten.hardshrink_backward(self, self, width)


@derivative("softshrink", "Scalar lambd=0.5", linear=True, **_with("1"))
def softshrink(grad: Tensor, self: Tensor, result: Tensor, width: Scalar) -> Tensor:
    return aten.softshrink_backward(grad, self, width)


@softshrink.decomposition
def shifted_to_zero(self: Tensor, width: Scalar) -> Tensor:
    return self - aten.hardtanh(self, -width, width)


for _name in ("hardshrink", "softshrink"):

    @_fused(_name, "Scalar lambd", options="0.5")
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


# Exponential pieces

_ELU = ("Scalar alpha=1", "Scalar scale=1", "Scalar input_scale=1")


@derivative("elu", *_ELU, **_with("0.5, 2, 3"))
def elu(grad: Tensor, self: Tensor, result: Tensor, *factors: Scalar) -> Tensor:
    return aten.elu_backward(grad, *factors, False, self)


@elu.decomposition
def exponential_below_zero(self: Tensor, alpha: Scalar, scale: Scalar, rate: Scalar) -> Tensor:
    return aten.where(self > 0, self * scale, (self * rate).expm1() * (alpha * scale))


@decomposition(
    "aten::elu_backward(Tensor grad_output, Scalar alpha, Scalar scale, Scalar input_scale, "
    "bool is_result, Tensor self_or_result) -> Tensor",
    pointwise=True,
    typing=lambda *operands: tensor(operands[0].type.dtype, shape_of(operands)),
    samples="T(5), 0.5, 2, 3, False, T(5); T(5), 0.5, 2, 3, True, T(5)",
)
def elu_backward(
    grad: Tensor, alpha: Scalar, scale: Scalar, rate: Scalar, is_result: bool, self: Tensor
) -> Tensor:
    above = self > 0
    below = aten.where(above, 0, self)  # So that the unused exponential cannot overflow.
    slope = below + alpha * scale if is_result else (below * rate).exp() * (alpha * scale)
    return grad * aten.where(above, scale, slope * rate)


@decomposition(unary("celu", "Scalar alpha=1.0"), **_with("2"))
def celu(self: Tensor, alpha: Scalar) -> Tensor:
    return aten.elu(self, alpha, 1, 1 / alpha)


@decomposition(unary("selu"), **_FLOAT)
def selu(self: Tensor) -> Tensor:
    """The two constants keep a standard normal's mean and variance."""
    return aten.elu(self, 1.6732632423543772, 1.0507009873554805)


@derivative("softplus", "Scalar beta=1", "Scalar threshold=20", **_with("2, 1"))
def softplus(grad: Tensor, self: Tensor, result: Tensor, beta: Scalar, limit: Scalar) -> Tensor:
    return aten.softplus_backward(grad, self, beta, limit)


@softplus.decomposition
def smooth_ramp(self: Tensor, beta: Scalar, limit: Scalar) -> Tensor:
    scaled = self * beta
    return aten.where(scaled > limit, self, aten.log_sigmoid(-scaled) / -beta)


@_fused("softplus", "Scalar beta", "Scalar threshold", options="2, 1")
def softplus_backward(grad: Tensor, self: Tensor, beta: Scalar, limit: Scalar) -> Tensor:
    scaled = self * beta
    return grad * aten.where(scaled > limit, 1, scaled.sigmoid())


# Sigmoids and gates


@derivative("sigmoid", samples=f"T(2, 3); I(3); B(2); H(3); {_KINKS}")
def sigmoid(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return aten.sigmoid_backward(grad, result)


@sigmoid.decomposition
def logistic(self: Tensor) -> Tensor:
    return ((-as_float(self)).exp() + 1).reciprocal()


alias("sigmoid", unary("special_expit"), **REAL)


@_fused("sigmoid", operand="output")
def sigmoid_backward(grad: Tensor, output: Tensor) -> Tensor:
    return grad * (1 - output) * output


# PyTorch's fused backward op reads a buffer that only its CPU kernel fills.
@derivative("log_sigmoid", **_FLOAT)
def log_sigmoid(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad * (-self).sigmoid()


@log_sigmoid.decomposition
def log_of_logistic(self: Tensor) -> Tensor:
    return self.clamp_max(0) - (-self.abs()).exp().log1p()


@derivative("silu", **_SMOOTH)
def silu(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return aten.silu_backward(grad, self)


@silu.decomposition
def gated_by_sigmoid(self: Tensor) -> Tensor:
    return self * self.sigmoid()


@_fused("silu")
def silu_backward(grad: Tensor, self: Tensor) -> Tensor:
    gate = self.sigmoid()
    return grad * (gate * (self * (1 - gate) + 1))


@derivative("mish", **_SMOOTH)
def mish(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return aten.mish_backward(grad, self)


def _mish_gate(self: Tensor) -> Tensor:
    return aten.softplus(self).tanh()


@mish.decomposition
def gated_by_tanh(self: Tensor) -> Tensor:
    return self * _mish_gate(self)


@_fused("mish")
def mish_backward(grad: Tensor, self: Tensor) -> Tensor:
    gate = _mish_gate(self)
    return grad * (gate + aten.tanh_backward(self * self.sigmoid(), gate))


_APPROXIMATE = ("*", 'str approximate="none"')
_ROOT_HALF, _TANH_SCALE, _CUBIC = math.sqrt(0.5), math.sqrt(2 / math.pi), 0.044715


@derivative(
    "gelu",
    *_APPROXIMATE,
    **_SMOOTH | dict(samples=f"T(2, 3); T(4), approximate='tanh'; H(3); {_FINITE}"),
)
def gelu(grad: Tensor, self: Tensor, result: Tensor, approximate: str) -> Tensor:
    return aten.gelu_backward(grad, self, approximate=approximate)


def _gelu_step(self: Tensor, approximate: str) -> Tensor:
    """Twice the normal distribution function, less one."""
    if approximate == "tanh":
        return (self * (self * self * (_CUBIC * _TANH_SCALE) + _TANH_SCALE)).tanh()
    if approximate != "none":
        raise ValueError("the approximation of gelu must be 'none' or 'tanh'")
    return (self * _ROOT_HALF).erf()


@gelu.decomposition
def gated_by_normal(self: Tensor, approximate: str) -> Tensor:
    return self * 0.5 * (_gelu_step(self, approximate) + 1)


@_fused("gelu", *_APPROXIMATE, options="approximate='none'; approximate='tanh'")
def gelu_backward(grad: Tensor, self: Tensor, approximate: str) -> Tensor:
    step, squared = _gelu_step(self, approximate), self * self
    if approximate == "tanh":
        slope = aten.tanh_backward(squared * (3 * _CUBIC) + 1, step)
    else:
        slope = (squared * -0.5).exp()
    return grad * ((step + 1 + self * slope * _TANH_SCALE) * 0.5)


def _halves(self: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    half = self.size(dim) // 2
    if half * 2 != self.size(dim):
        raise ValueError("glu needs an even size in its dimension")
    return self.narrow(dim, 0, half), self.narrow(dim, half, half)


@rule(unary("glu", "int dim=-1"), typing=same_rank, samples="T(3, 4); T(2, 3), 0")
def glu(self: Tensor, dim: int) -> Rule:
    def backward(grad: Tensor) -> Tensor:
        return aten.glu_backward(grad, self, dim)

    return original(), backward


@glu.decomposition
def gated_by_second_half(self: Tensor, dim: int) -> Tensor:
    value, logit = _halves(self, dim)
    return value * logit.sigmoid()


@decomposition(
    "aten::glu_backward(Tensor grad_output, Tensor self, int dim) -> Tensor",
    typing=lambda grad, self, dim: same(self),
    samples="T(3, 2), T(3, 4), -1",
)
def glu_backward(grad: Tensor, self: Tensor, dim: int) -> Tensor:
    value, logit = _halves(self, dim)
    gate = logit.sigmoid()
    return aten.cat([grad * gate, aten.sigmoid_backward(grad * value, gate)], dim)
