"""Sums, products and counts along dimensions."""

from __future__ import annotations

import math
from typing import Any

from irc.ir.dtypes import DType
from irc.ir.emitter import constant
from irc.ir.nodes import FALSE, NONE, Value
from irc.ir.op import Layout, Script
from irc.ir.types import Type, tensor
from irc.ops.inference import floated
from irc.ops.promotion import as_float, cast, uncast, widened
from irc.ops.reducing import (
    DTYPE,
    OVER_DIM,
    OVER_DIMS,
    Dims,
    count_over,
    kept,
    listed,
    reduced_shape,
    reduces,
    sum_type,
    summed_dtype,
)
from irc.ops.registry import declare, decomposition, rule, unary
from irc.script import Rule, Scalar, Tensor, aten, operator, original

# Sums


def _over_dims(name: str, dim: str = "int[1]? dim") -> str:
    return unary(name, dim, "bool keepdim=False", DTYPE)


_SUM: dict[str, Any] = {"typing": sum_type, "layout": Layout.FOLLOWS, "linear": True}
_ALONG = f"{OVER_DIMS}; T(2, 3), None, True; T(2, 3), []; F(2, 3), [0], dtype=7; H(4), [0]"


def _sum_rule(self: Tensor, dim: Dims, keepdim: bool, dtype: int | None) -> Rule:
    result = original()

    def backward(grad: Tensor) -> Tensor:
        return uncast(kept(grad, self, dim, keepdim).expand(self.size()), self, result, dtype)

    return result, backward


def spread_mean(grad: Tensor, self: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    return kept(grad / count_over(self, dim), self, dim, keepdim).expand(self.size())


def _mean_rule(self: Tensor, dim: Dims, keepdim: bool, dtype: int | None) -> Rule:
    result = original()

    def backward(grad: Tensor) -> Tensor:
        return uncast(spread_mean(grad, self, dim, keepdim), self, result, dtype)

    return result, backward


declare(
    _over_dims("sum.dim_IntList"),
    rule=_sum_rule,
    samples=f"{_ALONG}; B(2, 3), [1]; I(3), [0], dtype=3",
    **_SUM,
)


@declare(_over_dims("mean.dim"), rule=_mean_rule, samples=_ALONG, **_SUM).decomposition
def mean_along(self: Tensor, dim: Dims, keepdim: bool, dtype: int | None) -> Tensor:
    self = cast(self, dtype)
    return (widened(self).sum(dim, keepdim) / count_over(self, dim)).to(self.dtype)


def _of_everything(name: str, rule_along: Script) -> None:
    along = operator(name)

    @rule(unary(name, DTYPE), samples="T(2, 3); T(); V([]); F(3), dtype=7", **_SUM)
    def whole(self: Tensor, dtype: int | None) -> Rule:
        return rule_along(self, None, False, dtype)

    @whole.decomposition
    def along_all(self: Tensor, dtype: int | None) -> Tensor:
        return along(self, None, False, dtype=dtype)


_of_everything("sum", _sum_rule)
_of_everything("mean", _mean_rule)


@rule(
    *(
        unary(name, "int[1] dim", "bool keepdim=False")
        for name in ("logsumexp", "special_logsumexp")
    ),
    typing=reduces(floated),
    layout=Layout.FOLLOWS,
    samples=f"{OVER_DIMS}; I(2, 3), [1]; V([[], []]), [1]; "
    "V([[-inf, -inf], [-inf, 900.0], [inf, 0.0]]), [1]",
)
def logsumexp(self: Tensor, dim: list[int], keepdim: bool) -> Rule:
    result = original()

    def backward(grad: Tensor) -> Tensor:
        return kept(grad, self, dim, keepdim) * (self - kept(result, self, dim, keepdim)).exp()

    return result, backward


@logsumexp.decomposition
def shifted_logsumexp(self: Tensor, dim: list[int], keepdim: bool) -> Tensor:
    self = as_float(self)
    if self.numel() == 0:
        return self.sum(dim, keepdim).log()
    peak = self.amax(dim, keepdim).detach()
    shift = peak.masked_fill(peak.abs() == math.inf, 0)
    return (self - kept(shift, self, dim, keepdim)).exp().sum(dim, keepdim).log() + shift


_SKIPPING: dict[str, Any] = {
    "typing": sum_type,
    "layout": Layout.FOLLOWS,
    "samples": f"{OVER_DIMS}; F(3), dtype=7; V([[nan, 1.0], [2.0, 3.0]]), [1]",
}


@decomposition(_over_dims("nansum", "int[1]? dim=None"), **_SKIPPING)
def nansum(self: Tensor, dim: Dims, keepdim: bool, dtype: int | None) -> Tensor:
    return self.masked_fill(self.isnan(), 0).sum(dim, keepdim, dtype=dtype)


@decomposition(_over_dims("nanmean", "int[1]? dim=None"), **_SKIPPING)
def nanmean(self: Tensor, dim: Dims, keepdim: bool, dtype: int | None) -> Tensor:
    return self.nansum(dim, keepdim, dtype=dtype) / (self == self).sum(dim, keepdim)


@decomposition(
    unary("trace"),
    typing=lambda self: tensor(summed_dtype(self, NONE), ()),
    samples="T(2, 3); I(2, 2)",
)
def trace(self: Tensor) -> Tensor:
    return self.diagonal().sum()


# Products


def has_zeros(self: Tensor) -> bool:
    return bool((self == 0).any())


def _products_before(self: Tensor, dim: int) -> Tensor:
    return shifted_in(self, dim, 1).cumprod(dim)


def shifted_in(self: Tensor, dim: int, first: Scalar) -> Tensor:
    """Each element moves one place on along `dim`, and the last drops out."""
    start = aten.full_like(self.slice(dim, 0, 1), first)
    return aten.cat([start, self.slice(dim, 0, -1)], dim)


def _products_of_others(self: Tensor, result: Tensor, dim: int) -> Tensor:
    if self.dim() == 0:
        return aten.ones_like(self)
    if has_zeros(self):
        return _products_before(self, dim) * _products_before(self.flip([dim]), dim).flip([dim])
    return result / self


@rule(
    _over_dims("prod.dim_int", "int dim"),
    typing=sum_type,
    layout=Layout.FOLLOWS,
    samples=f"{OVER_DIM}; I(3), 0; F(3), 0, dtype=7; "
    "T(3, 3) * L([[0, 1, 1], [0, 0, 1], [1, 1, 1]]), 1",
)
def prod(self: Tensor, dim: int, keepdim: bool, dtype: int | None) -> Rule:
    result = original()

    def backward(grad: Tensor) -> Tensor:
        others = _products_of_others(cast(self, dtype), kept(result, self, [dim], keepdim), dim)
        return uncast(kept(grad, self, [dim], keepdim) * others, self, result, dtype)

    return result, backward


@decomposition(unary("prod", DTYPE), typing=sum_type, samples="T(2, 3); T(); T(0); V([0.0, 2.0])")
def product_of_all(self: Tensor, dtype: int | None) -> Tensor:
    return self.flatten().prod(0, dtype=dtype)


# Counts and truth

_COUNTING: dict[str, Any] = {
    "typing": reduces(lambda dtype: DType.Long),
    "differentiable": False,
    "layout": Layout.FOLLOWS,
}


@decomposition(unary("count_nonzero", "int? dim=None"), samples="I(2, 3); B(2, 3), 1", **_COUNTING)
def count_nonzero(self: Tensor, dim: int | None) -> Tensor:
    return (self != 0).sum(listed(dim))


@decomposition(unary("count_nonzero.dim_IntList", "int[] dim"), samples="I(2, 3), [0]", **_COUNTING)
def count_nonzero_along(self: Tensor, dim: list[int]) -> Tensor:
    return (self != 0).sum(dim)


def _truth_type(self: Value, dim: Value = NONE, keepdim: Value = FALSE) -> Type:
    own = self.type.dtype
    dtype = own if own in (None, DType.Byte) else DType.Bool
    return tensor(
        dtype, self.type.shape if constant(dim) == () else reduced_shape(self, dim, keepdim)
    )


def _quantifier(name: str) -> None:
    """Declare `all` or `any`. For these two, an empty list of dimensions reduces none."""
    wants_all = name == "all"
    facts: dict[str, Any] = {
        "typing": _truth_type,
        "differentiable": False,
        "layout": Layout.FOLLOWS,
    }

    def along(self: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
        if dim is not None and len(dim) == 0:
            holds = self != 0
        elif wants_all:
            holds = (self == 0).sum(dim, keepdim) == 0
        else:
            holds = (self != 0).sum(dim, keepdim) != 0
        return holds.to(DType.Byte) if self.dtype == DType.Byte else holds

    declare(unary(name), decomposition=along, samples="B(2, 3); T(0); V([nan, 1.0])", **facts)

    @decomposition(
        unary(f"{name}.dim", "int dim", "bool keepdim=False"),
        samples="B(4, 2), -1; I(3, 2), 0, True; B(), 0",
        **facts,
    )
    def along_one(self: Tensor, dim: int, keepdim: bool) -> Tensor:
        return along(self, [dim], keepdim)

    declare(
        unary(f"{name}.dims", "int[]? dim=None", "bool keepdim=False"),
        decomposition=along,
        samples="B(2, 3, 2), [0, -1]; I(3), []; B(2, 2), None, True",
        **facts,
    )


_quantifier("all")
_quantifier("any")
