"""Variance, standard deviation and covariance."""

from __future__ import annotations

import math
from typing import Any

from irc.ir.nodes import Value
from irc.ir.op import Layout, Script
from irc.ir.types import tensor
from irc.ops.gradients import add_gradients
from irc.ops.inference import floated
from irc.ops.promotion import as_float, widened
from irc.ops.reducing import Dims, count_over, kept, reduced_shape
from irc.ops.reductions import spread_mean
from irc.ops.registry import decomposition, rule, unary
from irc.script import Rule, Scalar, Tensor, aten, original


def _variance_grad(grad: Tensor, self: Tensor, dim: Dims, correction: Scalar, keepdim: bool) -> Any:
    freedom = count_over(self, dim) - correction
    centered = self - self.mean(dim, True)
    if dim is None and correction > 1 and freedom <= 0:  # PyTorch drops the sign here.
        return grad * aten.full_like(centered, math.inf).masked_fill(centered == 0, math.nan)
    return kept(grad * (2.0 / freedom), self, dim, keepdim) * centered


def _of_whole(unbiased: bool) -> Any:
    return None, int(unbiased), False


def _of_dims(dim: Dims, unbiased: bool, keepdim: bool) -> Any:
    return dim, int(unbiased), keepdim


def _of_correction(dim: Dims, correction: Scalar, keepdim: bool) -> Any:
    return dim, 1 if correction is None else float(correction), keepdim


def _declare(name: str, parameters: str, options: Script, samples: str) -> None:
    """`options` turns an overload's arguments into `(dim, correction, keepdim)`."""
    is_root, with_mean = name.startswith("std"), "_mean" in name

    def typing(self: Value, *operands: Value) -> Any:
        shape = reduced_shape(self, operands[0], operands[2]) if operands[1:] else ()
        return (tensor(self.type.dtype, shape),) * (1 + with_mean)

    returned = "(Tensor, Tensor)" if with_mean else "Tensor"

    @rule(
        f"aten::{name}(Tensor self, {parameters}) -> {returned}",
        typing=typing,
        layout=Layout.FOLLOWS,
        samples=samples,
    )
    def spread(self: Tensor, *args: Any) -> Rule:
        dim, correction, keepdim = options(*args)
        results = original()
        result = results[0] if with_mean else results

        def backward(grad: Tensor = None, mean_grad: Tensor = None) -> Tensor:
            share = None
            if grad is not None:
                if is_root:
                    is_flat = result == 0
                    grad = (grad / (result.masked_fill(is_flat, 1) * 2)).masked_fill(is_flat, 0)
                share = _variance_grad(grad, self, dim, correction, keepdim)
            if mean_grad is not None:
                share = add_gradients(share, spread_mean(mean_grad, self, dim, keepdim))
            return share

        return results, backward

    @spread.decomposition
    def from_deviations(self: Tensor, *args: Any) -> Any:
        dim, correction, keepdim = options(*args)
        wide = widened(self)
        mean = wide.mean(dim, keepdim)
        centered = wide - kept(mean, self, dim, keepdim)
        freedom = max(float(count_over(self, dim) - correction), 0.0)
        variance = (centered * centered).sum(dim, keepdim) / freedom
        result = (variance.sqrt() if is_root else variance).to(self.dtype)
        return (result, mean.to(self.dtype)) if with_mean else result


for _name in ("var", "std", "var_mean", "std_mean"):
    _declare(_name, "bool unbiased=True", _of_whole, "T(2, 3); T(3), False; V([1.0, 1.0]); V(1.0)")
    _declare(
        f"{_name}.dim",
        "int[1]? dim, bool unbiased=True, bool keepdim=False",
        _of_dims,
        "T(2, 3, 2), [0, -1]; T(2, 3), [1], False, True; T(3), None",
    )
    _declare(
        f"{_name}.correction",
        "int[1]? dim=None, *, Scalar? correction=None, bool keepdim=False",
        _of_correction,
        "T(2, 3); T(4, 3), [0], correction=1.5, keepdim=True; V([1.0, 2.0]), correction=2",
    )


@decomposition(
    unary("cov", "*", "int correction=1", "Tensor? fweights=None", "Tensor? aweights=None"),
    fixed=("fweights",),
    samples="T(2, 4); T(3), correction=0; I(2, 3); T(2, 3), fweights=I(3, low=1); "
    "T(2, 3), fweights=I(3, low=1), aweights=T(3, low=1); T(2, 3), aweights=T(3, low=1)",
)
def cov(self: Tensor, correction: int, fweights: Tensor, aweights: Tensor) -> Tensor:
    rows = as_float(aten.atleast_2d(self))
    weights = rows.new_ones([rows.size(1)])
    if fweights is not None:
        weights = weights * fweights
    if aweights is not None:
        weights = weights * aweights
    total = weights.sum()
    if aweights is None:
        freedom = total - correction
    else:
        freedom = total - correction * (weights * aweights).sum() / total
    centered = rows - (rows * weights).sum([1], True) / total
    return (centered.mm((centered * weights).t()) / freedom.masked_fill(freedom <= 0, 0)).squeeze()


@decomposition(
    unary("corrcoef"),
    typing=lambda self: tensor(floated(self.type.dtype)),
    samples="T(3, 4); T(3)",
)
def corrcoef(self: Tensor) -> Tensor:
    covariance = self.cov()
    if covariance.dim() == 0:
        return covariance / covariance
    deviations = covariance.diagonal().sqrt()
    return (covariance / deviations.unsqueeze(1) / deviations).clamp(-1, 1)
