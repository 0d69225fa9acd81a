"""What the pointwise families share: mostly short forms of declaration."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from irc.ir.op import Script
from irc.ops.inference import floats
from irc.ops.registry import Declaration, declare, unary
from irc.script import Rule, Tensor, aten, original

PAIRS = "T(2, 3), T(3); T(2, 1), T(1, 3); T(), F(2); F(3), I(3, low=1); T(3), 1.5; I(3), 2"
ANYWHERE = "T(2, 3); T(); T(0); I(3)"
POSITIVE = "T(2, 3, low=0.5); H(2, low=0.5); I(3, low=1); V([0.0, -1.0, inf, nan])"
REAL: dict[str, Any] = {"pointwise": True, "typing": floats(1), "samples": ANYWHERE}
REAL_PAIR: dict[str, Any] = {"pointwise": True, "typing": floats(2), "samples": PAIRS}


def derivative(name: str, *more: str, **facts: Any) -> Callable[[Script], Declaration]:
    """Declare a real function of one tensor, with `more` parameters that take no gradient. The
    decorated script gives its gradient from `grad`, `self`, `result` and those parameters."""

    def declared(gradient: Script) -> Declaration:
        def rule(self: Tensor, *options: Any) -> Rule:
            result = original()

            def backward(grad: Tensor) -> Tensor:
                return gradient(grad, self, result, *options)

            return result, backward

        return declare(unary(name, *more), rule=rule, **REAL | facts)

    return declared


def scaled_unless(mask: Tensor, grad: Tensor, slope: Tensor) -> Tensor:
    """`grad * slope`, but zero under the mask. Masking the product alone would leave a NaN in
    forward mode, which multiplies last."""
    return aten.where(mask, 0, grad) * aten.where(mask, 0, slope)
