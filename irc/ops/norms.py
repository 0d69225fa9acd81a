"""Vector norms of any order."""

from __future__ import annotations

import math
from typing import Any

from irc.ir.nodes import NONE, Value
from irc.ir.op import Layout
from irc.ir.types import Type, tensor
from irc.ops.inference import dtype_from, same
from irc.ops.promotion import cast, uncast, widened
from irc.ops.reducing import DTYPE, OVER_DIMS, Dims, kept, reduced_shape
from irc.ops.registry import decomposition, rule, unary
from irc.script import Rule, Scalar, Tensor, aten, original

_ORDERS = ("0", "1", "2", "inf", "-inf", "0.5", "1.5", "3", "-1")
_KINKS = "V([[0.0, 0.0, 0.0], [0.0, -2.0, 2.0]])"


def _norm_type(self: Value, dtype: Value = NONE, *how: Value) -> Type:
    return tensor(dtype_from(dtype, self.type.dtype), reduced_shape(self, *how))


def _norm_grad(grad: Tensor, self: Tensor, norm: Tensor, order: Scalar, dim: Dims) -> Tensor:
    """`grad` and `norm` broadcast against `self`. At each kink the gradient is 0."""
    if order == 2:
        return grad * (self / norm.masked_fill(norm == 0, math.inf))
    if order == 1:
        return grad * self.sign()
    if abs(order) == math.inf:
        is_extreme = (self.abs() == norm) | self.isnan()
        return grad / is_extreme.sum(dim, True) * (self.sign() * is_extreme)
    if order < 1:
        scaled = self.abs().masked_fill(self == 0, 1) ** (order - 1) * norm ** (1 - order)
        return grad * (self.sign() * scaled)
    return grad * (self.sign() * (self.abs() / norm.masked_fill(norm == 0, 1)) ** (order - 1))


@rule(
    unary("linalg_vector_norm", "Scalar ord=2", "int[1]? dim=None", "bool keepdim=False", DTYPE),
    typing=lambda self, order, dim, keepdim, dtype: _norm_type(self, dtype, dim, keepdim),
    layout=Layout.FOLLOWS,
    samples="T(2, 3); T(); T(0); F(3), dtype=7; T(2, 3, 2), 3, [0, -1], True; "
    + "; ".join(f"T(2, 3), {order}, [1]; {_KINKS}, {order}, [1]" for order in _ORDERS),
)
def vector_norm(self: Tensor, order: Scalar, dim: Dims, keepdim: bool, dtype: int | None) -> Rule:
    result = original()

    def backward(grad: Tensor) -> Tensor:
        if order == 0:
            return None
        grad, norm = kept(grad, self, dim, keepdim), kept(result, self, dim, keepdim)
        return uncast(_norm_grad(grad, cast(self, dtype), norm, order, dim), self, result, dtype)

    return result, backward


def _norm_of_floats(self: Tensor, order: Scalar, dim: Dims, keepdim: bool) -> Tensor:
    if order == 2:
        return (self * self).sum(dim, keepdim).sqrt()
    if order == 1:
        return self.abs().sum(dim, keepdim)
    if order == 0:
        return (self != 0).sum(dim, keepdim, dtype=self.dtype)
    if abs(order) == math.inf:
        dims = [] if dim is None else list(dim)
        return self.abs().amax(dims, keepdim) if order > 0 else self.abs().amin(dims, keepdim)
    return (self.abs() ** order).sum(dim, keepdim) ** (1 / order)


@vector_norm.decomposition
def from_powers(self: Tensor, order: Scalar, dim: Dims, keepdim: bool, dtype: int | None) -> Tensor:
    self = cast(self, dtype)
    return _norm_of_floats(widened(self), order, dim, keepdim).to(self.dtype)


@decomposition(
    unary("norm.Scalar", "Scalar p=2"),
    unary("norm.ScalarOpt_dtype", "Scalar? p", "*", "ScalarType dtype"),
    typing=lambda self, p, dtype=NONE: _norm_type(self, dtype),
    samples="T(2, 3); T(3), 3; F(3), None, dtype=7",
)
def norm(self: Tensor, p: Scalar, dtype: int | None = None) -> Tensor:
    return aten.linalg_vector_norm(self, 2 if p is None else float(p), dtype=dtype)


@decomposition(
    unary("norm.ScalarOpt_dim", "Scalar? p", "int[1] dim", "bool keepdim=False"),
    unary("norm.ScalarOpt_dim_dtype", "Scalar? p, int[1] dim, bool keepdim, *, ScalarType dtype"),
    typing=lambda self, p, dim, keepdim, dtype=NONE: _norm_type(self, dtype, dim, keepdim),
    layout=Layout.FOLLOWS,
    samples="T(2, 3), 1, [1]; T(3), None, [], True; F(2, 3), inf, [0], False, dtype=7",
)
def norm_along(self: Tensor, p: Scalar, dim: Dims, keepdim: bool, dtype: Any = None) -> Tensor:
    return aten.linalg_vector_norm(self, 2 if p is None else float(p), dim, keepdim, dtype=dtype)


@decomposition(
    unary("frobenius_norm.dim", "int[1] dim", "bool keepdim=False"),
    typing=lambda self, *how: _norm_type(self, NONE, *how),
    layout=Layout.FOLLOWS,
    samples=OVER_DIMS,
)
def frobenius_norm(self: Tensor, dim: list[int], keepdim: bool) -> Tensor:
    return aten.linalg_vector_norm(self, 2, dim, keepdim)


@decomposition(
    unary("renorm", "Scalar p", "int dim", "Scalar maxnorm"),
    typing=same,
    layout=Layout.FOLLOWS,
    samples="T(4, 3), 2, 0, 1.5; T(2, 3, 2), inf, -2, 1",
)
def renorm(self: Tensor, p: Scalar, dim: int, maxnorm: Scalar) -> Tensor:
    others = [each for each in range(self.dim()) if each != dim % self.dim()]
    norms = aten.linalg_vector_norm(widened(self), p, others, True)
    is_short = ~(norms > maxnorm)
    scales = maxnorm / (norms.masked_fill(is_short, 1) + 1e-7)
    return (self * scales.masked_fill(is_short, 1)).to(self.dtype)
