"""Curved activations. Most have a rule that calls PyTorch's fused backward op."""

from __future__ import annotations

import math
from typing import Any

from irc.ir.types import tensor
from irc.ops.inference import same, same_rank, shape_of
from irc.ops.pointwise import REAL, derivative
from irc.ops.promotion import as_float
from irc.ops.rectifiers import ACTIVATION, KINKS, fused_backward, with_options
from irc.ops.registry import alias, decomposition, rule, unary
from irc.script import Rule, Scalar, Tensor, aten, original

_FINITE = "V([-800.0, -3.0, 0.0, 3.0, 800.0])"
_SMOOTH: dict[str, Any] = dict(ACTIVATION, samples=f"T(2, 3); T(); H(3); {_FINITE}")

# Exponential pieces

_ELU = ("Scalar alpha=1", "Scalar scale=1", "Scalar input_scale=1")


@derivative("elu", *_ELU, **with_options("0.5, 2, 3"))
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


@decomposition(unary("celu", "Scalar alpha=1.0"), **with_options("2"))
def celu(self: Tensor, alpha: Scalar) -> Tensor:
    return aten.elu(self, alpha, 1, 1 / alpha)


@decomposition(unary("selu"), **ACTIVATION)
def selu(self: Tensor) -> Tensor:
    """The two constants keep a standard normal's mean and variance."""
    return aten.elu(self, 1.6732632423543772, 1.0507009873554805)


@derivative("softplus", "Scalar beta=1", "Scalar threshold=20", **with_options("2, 1"))
def softplus(grad: Tensor, self: Tensor, result: Tensor, beta: Scalar, limit: Scalar) -> Tensor:
    return aten.softplus_backward(grad, self, beta, limit)


@softplus.decomposition
def smooth_ramp(self: Tensor, beta: Scalar, limit: Scalar) -> Tensor:
    scaled = self * beta
    return aten.where(scaled > limit, self, aten.log_sigmoid(-scaled) / -beta)


@fused_backward("softplus", "Scalar beta", "Scalar threshold", options="2, 1")
def softplus_backward(grad: Tensor, self: Tensor, beta: Scalar, limit: Scalar) -> Tensor:
    scaled = self * beta
    return grad * aten.where(scaled > limit, 1, scaled.sigmoid())


# Sigmoids and gates


@derivative("sigmoid", samples=f"T(2, 3); I(3); B(2); H(3); {KINKS}")
def sigmoid(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return aten.sigmoid_backward(grad, result)


@sigmoid.decomposition
def logistic(self: Tensor) -> Tensor:
    return ((-as_float(self)).exp() + 1).reciprocal()


alias("sigmoid", unary("special_expit"), **REAL)


@fused_backward("sigmoid", operand="output")
def sigmoid_backward(grad: Tensor, output: Tensor) -> Tensor:
    return grad * (1 - output) * output


# PyTorch's fused backward op reads a buffer that only its CPU kernel fills.
@derivative("log_sigmoid", **ACTIVATION)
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


@fused_backward("silu")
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


@fused_backward("mish")
def mish_backward(grad: Tensor, self: Tensor) -> Tensor:
    gate = _mish_gate(self)
    return grad * (gate + aten.tanh_backward(self * self.sigmoid(), gate))


_APPROXIMATE = ("*", 'str approximate="none"')
_ROOT_HALF, _TANH_SCALE, _CUBIC = math.sqrt(0.5), math.sqrt(2 / math.pi), 0.044715


@derivative(
    "gelu",
    *_APPROXIMATE,
    **_SMOOTH | {"samples": f"T(2, 3); T(4), approximate='tanh'; H(3); {_FINITE}"},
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


@fused_backward("gelu", *_APPROXIMATE, options="approximate='none'; approximate='tanh'")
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
