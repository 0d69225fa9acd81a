"""What the pointwise families share: short forms of declaration, and small scripts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from irc.ir.builder import Builder
from irc.ir.nodes import Value, Values
from irc.ir.op import Script
from irc.ops.inference import floats
from irc.ops.registry import Declaration, declare, unary
from irc.script import Rule, Scalar, Tensor, aten, is_tensor, macro, original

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


def by_position(name: str) -> Any:
    """`aten::<name>` for a script that has every operand in order, the keyword-only ones too."""

    def call(out: Builder, *operands: Value) -> Value | Values:
        results = out.apply(f"aten::{name}", operands)
        return results if results[1:] else results[0]

    return macro(call)


def alias(target: str, *schemas: str, **facts: Any) -> Declaration:
    """Declare overloads that mean `aten::<target>` on the same operands."""
    call = by_position(target)

    def renamed(*operands: Any) -> Tensor:
        return call(*operands)

    return declare(*schemas, decomposition=renamed, **facts)


def number_first(name: str) -> str:
    """The schema of an op on a number and a tensor."""
    return f"aten::{name}(Scalar self, Tensor other) -> Tensor"


def as_tensor(value: Scalar, beside: Tensor) -> Tensor:
    """A tensor as it is, or a number as a 0-d tensor that promotes with `beside` as it would."""
    if is_tensor(value):
        return value
    return beside.new_full([], value, dtype=aten.result_type(beside, value))


def as_tensors(self: Any, other: Any) -> tuple[Tensor, Tensor]:
    """Two operands, of which one may be a number, in their common dtype."""
    self, other = as_tensor(self, other), as_tensor(other, self)
    dtype = aten.result_type(self, other)
    return self.to(dtype), other.to(dtype)


def as_float(self: Tensor) -> Tensor:
    """Integers and bools in the default float type."""
    return self.to(aten.result_type(self, 1.0))


def as_floats(self: Any, other: Any) -> tuple[Tensor, Tensor]:
    self, other = as_tensors(self, other)
    return as_float(self), as_float(other)


def scaled_unless(mask: Tensor, grad: Tensor, slope: Tensor) -> Tensor:
    """`grad * slope`, but zero under the mask. Masking the product alone would leave a NaN in
    forward mode, which multiplies last."""
    return aten.where(mask, 0, grad) * aten.where(mask, 0, slope)
