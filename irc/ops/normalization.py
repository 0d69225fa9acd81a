"""Layer, group, RMS and weight normalization."""

from __future__ import annotations

import math
from typing import Any

from irc.ir.nodes import Value
from irc.ir.op import Layout
from irc.ir.types import Type
from irc.ops.inference import of_rank, same, shape_from
from irc.ops.promotion import epsilon, widened
from irc.ops.registry import decomposition, rule
from irc.ops.standardizing import (
    AFFINE,
    THREE,
    affine,
    gradient_types,
    in_dtypes,
    moments,
    standardized_by,
    statistics_type,
    through_standardizing,
    with_names,
)
from irc.script import Rule, Tensor, aten, original, wants

_OPTIONAL_AFFINE = "Tensor? weight=None, Tensor? bias=None, float eps=1e-05"

# Layer normalization


@decomposition(
    f"aten::layer_norm(Tensor input, SymInt[] normalized_shape, {_OPTIONAL_AFFINE}, "
    "bool cudnn_enable=True) -> Tensor",
    typing=same,
    layout=Layout.ROW_MAJOR,
    samples="T(2, 3), [3], T(3), T(3); T(2, 3), [2, 3]",
)
def layer_norm(input: Tensor, shape: Any, weight: Tensor, bias: Tensor, eps: float, _: bool) -> Any:
    return with_names(aten.native_layer_norm(input, shape, weight, bias, eps))[0]


def _layer_types(input: Value, normalized_shape: Value, *_: Value) -> tuple[Type, ...]:
    shape, count = input.type.shape, normalized_shape.type.length
    reduced = shape[:-count] + (1,) * count if shape and count else of_rank(input.type.rank)
    return same(input), statistics_type(input, reduced), statistics_type(input, reduced)


def _last_dims(input: Tensor, normalized_shape: list[int]) -> list[int]:
    return list(range(-len(normalized_shape), 0))


def _check_last_sizes(input: Tensor, normalized_shape: list[int]) -> None:
    if input.size()[-len(normalized_shape) :] != normalized_shape:
        raise RuntimeError(f"an input of size {input.size()} does not end in {normalized_shape}")


@rule(
    f"aten::native_layer_norm(Tensor input, SymInt[] normalized_shape, {AFFINE}, float eps)"
    f" -> {THREE}",
    typing=_layer_types,
    results=1,
    uniform=True,
    layout=Layout.ROW_MAJOR,
    samples="T(2, 3, 4), [3, 4], T(3, 4), T(3, 4), 0.1; T(3), [3], None, T(3), 1e-5;"
    "F(2, 3), [3], F(3), None, 1e-5; T(0, 3), [3], T(3), T(3), 1e-5; H(2, 4), [4], H(4), H(4), 0.1",
)
def native_layer_norm(input: Tensor, shape: Any, weight: Tensor, bias: Tensor, eps: float) -> Rule:
    result, mean, rstd = original()

    def backward(grad: Tensor) -> Any:
        mask = [wants(input), wants(weight), wants(bias)]
        return aten.native_layer_norm_backward(grad, input, shape, mean, rstd, weight, bias, mask)

    return (result, mean, rstd), backward


@native_layer_norm.decomposition
def over_last_dims(input: Tensor, shape: Any, weight: Tensor, bias: Tensor, eps: float) -> Any:
    _check_last_sizes(input, shape)
    mean, centered, variance = moments(widened(input), _last_dims(input, shape))
    rstd = (variance + eps).rsqrt()
    if math.prod(shape) == 0:
        mean = mean.new_zeros(mean.size())
    return in_dtypes(
        (affine(centered * rstd, weight, bias, shape), mean, rstd), input, weight, bias
    )


@decomposition(
    "aten::native_layer_norm_backward(Tensor grad_out, Tensor input, SymInt[] normalized_shape, "
    f"Tensor mean, Tensor rstd, {AFFINE}, bool[3] output_mask) -> {THREE}",
    typing=lambda grad, input, shape, *_: gradient_types(input, shape_from(shape)),
    fixed=("mean", "rstd", "bias"),
    samples="T(1, 3), V([[0, 3, 3]]), [3], V([[2]]), V([[0.5]]), T(3), T(3), [True] * 3",
)
def layer_gradients(grad: Tensor, input: Tensor, shape: Any, *saved: Any) -> Any:
    mean, rstd, weight, bias, _ = saved
    dims, grad = _last_dims(input, shape), widened(grad)
    unit, rstd = standardized_by(widened(input), dims, mean, rstd)
    to_input = through_standardizing(affine(grad, weight, None, shape), unit, rstd, dims)
    rows = [math.prod(input.size()[: -len(shape)])] + shape
    grads = to_input, (grad * unit).reshape(rows).sum([0]), grad.reshape(rows).sum([0])
    return in_dtypes(grads, input, weight, bias)


# Group normalization


@decomposition(
    f"aten::group_norm(Tensor input, int num_groups, {_OPTIONAL_AFFINE}, bool cudnn_enabled=True)"
    " -> Tensor",
    typing=same,
    layout=Layout.FOLLOWS,
    samples="T(2, 4, 3), 2, T(4), T(4); T(2, 3), 1; T(0, 2, 3), 2, T(2)",
)
def group_norm(input: Tensor, groups: int, weight: Tensor, bias: Tensor, *options: Any) -> Tensor:
    sizes = input.size()
    layout = sizes[0], sizes[1], math.prod(sizes[2:]), groups
    results = aten.native_group_norm(input.contiguous(), weight, bias, *layout, options[0])
    return with_names(results)[0]


_GROUPS = "SymInt N, SymInt C, SymInt HxW, int group"


@rule(
    f"aten::native_group_norm(Tensor input, {AFFINE}, {_GROUPS}, float eps) -> {THREE}",
    typing=lambda input, *_: (same(input), *[statistics_type(input, of_rank(2))] * 2),
    uniform=True,
    layout=Layout.FOLLOWS,
    samples="T(2, 4, 3), T(4), T(4), 2, 4, 3, 2, 0.1",
)
def native_group_norm(input: Tensor, weight: Tensor, bias: Tensor, *options: Any) -> Rule:
    batch, channels, area, groups, _ = options
    result, mean, rstd = original()

    def backward(grad: Tensor, of_mean: Tensor = None, of_rstd: Tensor = None) -> Any:
        mask, scale = [wants(input), wants(weight), wants(bias)], weight
        if weight is None and wants(bias):  # The fused op fails on a bias without a weight.
            scale = mean.new_ones([channels], dtype=bias.dtype)
        to_input, to_weight, to_bias = aten.native_group_norm_backward(
            grad.contiguous(), input, mean, rstd, scale, batch, channels, area, groups, mask
        )
        rows = input.reshape([batch, groups, channels // groups * area])
        if of_mean is not None:
            to_input = _with_mean_share(to_input, of_mean.unsqueeze(2).expand(rows.size()))
        if of_rstd is not None:
            slopes = (mean.unsqueeze(2) - rows) * rstd.pow(3).unsqueeze(2)
            to_input = _with_mean_share(to_input, of_rstd.unsqueeze(2) * slopes)
        return to_input, to_weight, to_bias

    return (result, mean, rstd), backward


def _with_mean_share(total: Tensor, rows: Tensor) -> Tensor:
    return total + (rows / rows.size(2)).reshape(total.size()).to(total.dtype)


def _in_groups(self: Tensor, batch: int, channels: int, area: int, groups: int) -> Tensor:
    if channels % groups != 0:
        raise RuntimeError(f"{channels} channels do not divide into {groups} groups")
    return widened(self).reshape([batch, groups, channels // groups, area])


@native_group_norm.decomposition
def over_groups(input: Tensor, weight: Tensor, bias: Tensor, *options: Any) -> Any:
    batch, channels, area, groups, eps = options
    grouped = _in_groups(input, batch, channels, area, groups)
    mean, centered, variance = moments(grouped, [2, 3])
    rstd = (variance + eps).rsqrt()
    result = affine(centered * rstd, weight, bias, grouped.size()[1:3] + [1])
    results = result.reshape(input.size()), mean.flatten(1), rstd.flatten(1)
    return in_dtypes(results, input, weight, bias)


@decomposition(
    "aten::native_group_norm_backward(Tensor grad_out, Tensor input, Tensor mean, Tensor rstd, "
    f"Tensor? weight, {_GROUPS}, bool[3] output_mask) -> {THREE}",
    typing=lambda grad, input, *_: gradient_types(input, of_rank(1)),
    fixed=("mean", "rstd"),
    samples="T(1, 3), V([[0, 3, 3]]), V([[2]]), V([[0.5]]), T(3), 1, 3, 1, 1, [True] * 3",
)
def group_gradients(grad: Tensor, input: Tensor, mean: Tensor, rstd: Tensor, *rest: Any) -> Any:
    weight, layout = rest[0], rest[1:5]
    grad, grouped = _in_groups(grad, *layout), _in_groups(input, *layout)
    unit, rstd = standardized_by(grouped, [2, 3], mean[..., None, None], rstd[..., None, None])
    scaled = affine(grad, weight, None, grouped.size()[1:3] + [1])
    to_input = through_standardizing(scaled, unit, rstd, [2, 3]).reshape(input.size())
    grads = to_input, (grad * unit).sum([0, 3]).flatten(), grad.sum([0, 3]).flatten()
    return in_dtypes(grads, input, weight, None)


# Normalization by a norm


@decomposition(
    "aten::_fused_rms_norm(Tensor input, int[] normalized_shape, Tensor? weight, float? eps)"
    " -> (Tensor, Tensor)",
    samples="T(2, 3), [3], T(3), 0.1",
)
def fused_rms_norm(input: Tensor, shape: list[int], weight: Tensor, eps: float | None) -> Any:
    _check_last_sizes(input, shape)
    wide = widened(input)
    mean_square = wide.pow(2).mean(_last_dims(input, shape), True)
    rstd = (mean_square + (epsilon(wide) if eps is None else float(eps))).rsqrt()
    unit = wide * rstd
    return (unit if weight is None else unit * weight).to(input.dtype), rstd


@decomposition(
    "aten::rms_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, float? eps=None)"
    " -> Tensor",
    typing=same,
    samples="T(2, 3, 2), [3, 2], T(3, 2), 0.1; T(3), [3]; H(2, 3), [3], H(3); V([0, 0]), [2]",
)
def rms_norm(input: Tensor, *options: Any) -> Tensor:
    return aten._fused_rms_norm(input, *options)[0]


@decomposition(
    "aten::norm_except_dim(Tensor v, int pow=2, int dim=0) -> Tensor",
    samples="T(2, 3, 2); T(2, 3, 2), 1, 1; T(2, 3), 2, -1; T(3)",
)
def norm_except_dim(v: Tensor, power: int, dim: int) -> Tensor:
    if dim == -1:
        return aten.linalg_vector_norm(v, power)
    shape = [1] * v.dim()
    shape[dim] = v.size(dim)
    rows = v.transpose(0, dim).unsqueeze(-1).flatten(1)
    return aten.linalg_vector_norm(rows, power, [1]).reshape(shape)


@decomposition(
    "aten::_weight_norm(Tensor v, Tensor g, int dim=0) -> Tensor",
    samples="T(2, 3, 2), T(2, 1, 1); T(2, 3, 2), T(1, 3, 1), 1; T(2, 3), T(), -1",
)
def weight_norm(v: Tensor, g: Tensor, dim: int) -> Tensor:
    return v * (g / aten.norm_except_dim(v, 2, dim))


@decomposition(
    "aten::_weight_norm_interface(Tensor v, Tensor g, int dim=0) -> (Tensor, Tensor)",
    results=1,
    samples="T(2, 3, 2), T(2, 1, 1); T(2, 3), T(1, 3), 1",
)
def weight_and_norms(v: Tensor, g: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    norms = aten.norm_except_dim(widened(v), 2, dim)
    return (v * (g / norms)).to(v.dtype), norms.detach()
