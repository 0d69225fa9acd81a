"""Softmax and its logarithm."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from irc.ir.dtypes import DType
from irc.ir.nodes import FALSE
from irc.ir.op import Layout, Script
from irc.ir.types import tensor
from irc.ops.inference import cast_type
from irc.ops.promotion import cast, uncast, widened
from irc.ops.reducing import DTYPE
from irc.ops.registry import Declaration, decomposition, rule, unary
from irc.script import Rule, Tensor, operator, original

_SAMPLES = (
    "T(2, 3), -1; T(3, 2), 0; T(), 0; T(2, 0), 1; F(3), 0, dtype=7; V([-inf, 900.0, 899.0]), 0"
)


def _shifted(self: Tensor, dim: int) -> Tensor:
    """With 0 as the largest element, so that `exp` cannot overflow."""
    wide = widened(self)
    return wide if self.numel() == 0 else wide - wide.amax([dim], True).detach()


def _softmax(self: Tensor, dim: int, dtype: int | None) -> Tensor:
    self = cast(self, dtype)
    weights = _shifted(self, dim).exp()
    return (weights / weights.sum([dim], True)).to(self.dtype)


def _log_softmax(self: Tensor, dim: int, dtype: int | None) -> Tensor:
    self = cast(self, dtype)
    shifted = _shifted(self, dim)
    return (shifted - shifted.exp().sum([dim], True).log()).to(self.dtype)


def _safe_softmax(self: Tensor, dim: int, dtype: int | None) -> Tensor:
    """Zeros for a row that is masked out altogether."""
    return _softmax(self, dim, dtype).masked_fill((self == -math.inf).all(dim, True), 0)


def _declare(definition: Script, fused: Any, *schemas: str, samples: str = _SAMPLES) -> None:
    @rule(
        *schemas,
        decomposition=definition,
        typing=lambda self, dim, dtype: cast_type(self, dtype),
        layout=Layout.ROW_MAJOR,
        samples=samples,
    )
    def normalized(self: Tensor, dim: int, dtype: int | None) -> Rule:
        result = original()

        def backward(grad: Tensor) -> Tensor:
            return uncast(fused(grad, result, dim, result.dtype), self, result, dtype)

        return result, backward


_PARAMETERS = "int dim, ScalarType? dtype=None"
_declare(
    _softmax,
    operator("_softmax_backward_data"),
    unary("softmax.int", _PARAMETERS),
    unary("special_softmax", _PARAMETERS),
)
_declare(
    _safe_softmax,
    operator("_softmax_backward_data"),
    unary("_safe_softmax", _PARAMETERS),
    samples="T(2, 3), -1; V([[-inf, -inf], [-inf, 1.0]]), 1",
)
_declare(
    _log_softmax,
    operator("_log_softmax_backward_data"),
    unary("log_softmax.int", _PARAMETERS),
    unary("special_log_softmax", "int dim", DTYPE),
)


def _declare_native(name: str) -> None:
    public = operator(name)

    @decomposition(
        unary(f"_{name}", "int dim", "bool half_to_float"),
        typing=lambda self, dim, widens: tensor(
            self.type.dtype if widens is FALSE else None, self.type.shape
        ),
        layout=Layout.ROW_MAJOR,
        samples="T(2, 3), 0, False",
    )
    def native(self: Tensor, dim: int, half_to_float: bool) -> Tensor:
        return public(self, dim, DType.Float if half_to_float else None)


_declare_native("softmax")
_declare_native("log_softmax")


def _fused(name: str) -> Callable[[Script], Declaration]:
    return decomposition(
        f"aten::_{name}_backward_data(Tensor grad_output, Tensor output, int dim, "
        "ScalarType input_dtype) -> Tensor",
        typing=lambda grad, output, dim, dtype: cast_type(output, dtype),
        layout=Layout.ROW_MAJOR,
        samples="T(2, 3), T(2, 3), -1, 7",
    )


@_fused("softmax")
def softmax_backward(grad_output: Tensor, output: Tensor, dim: int, input_dtype: int) -> Tensor:
    grad = widened(grad_output)
    return (output * (grad - (grad * output).sum([dim], True))).to(input_dtype)


@_fused("log_softmax")
def log_softmax_backward(grad_output: Tensor, output: Tensor, dim: int, input_dtype: int) -> Tensor:
    grad = widened(grad_output)
    return (grad - widened(output).exp() * grad.sum([dim], True)).to(input_dtype)
