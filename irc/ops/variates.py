"""Draws from distributions that have a parameter for each element."""

from __future__ import annotations

from typing import Any

from irc.ir.dtypes import DType
from irc.ops.draws import DRAW, GENERATOR
from irc.ops.gradients import no_derivative
from irc.ops.inference import promotes, same
from irc.ops.registry import declare, decomposition, rule, unary
from irc.script import Rule, Tensor, aten, original

declare(
    f"aten::poisson(Tensor self, {GENERATOR}) -> Tensor",
    typing=same,
    samples="T(2, 3, low=0); F(low=1)",
    **DRAW,
)
declare(
    f"aten::binomial(Tensor count, Tensor prob, {GENERATOR}) -> Tensor",
    typing=promotes(2),
    samples="V([0, 3, 9]), T(3, low=0, high=1)",
    **DRAW,
)


@rule(
    f"aten::_standard_gamma(Tensor self, {GENERATOR}) -> Tensor",
    typing=same,
    random=True,
    samples="T(2, 3, low=0.5); F(low=1)",
)
def standard_gamma(self: Tensor, generator: Any) -> Rule:
    draws = original()

    def backward(grad: Tensor) -> Tensor:
        return grad * aten._standard_gamma_grad(self, draws)

    return draws, backward


@decomposition(unary("_standard_gamma_grad", "Tensor output"), rule=no_derivative, typing=same)
def at_a_fixed_quantile(self: Tensor, output: Tensor) -> Tensor:
    """How a draw moves with the shape parameter. There is no closed form: PyTorch approximates it
    to about three digits, and this takes central differences of the nearer tail."""
    shape, draw = self.to(DType.Double), output.to(DType.Double)
    step = shape.minimum(shape.sqrt()) * 1e-5
    fall = aten.where(
        draw < shape,
        (shape - step).igamma(draw) - (shape + step).igamma(draw),
        (shape + step).igammac(draw) - (shape - step).igammac(draw),
    )
    over_density = (shape.lgamma() + draw - (shape - 1) * draw.log()).exp()
    return (fall / (step * 2) * over_density).to(self.dtype)
