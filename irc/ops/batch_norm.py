"""Batch and instance normalization.

The ops that users call write running statistics, mostly without their schemas saying so. Each
decomposes into a pure op, which carries the rule, and copies of the new statistics.
"""

from __future__ import annotations

import math
from typing import Any

from irc.ir.dtypes import DType
from irc.ir.nodes import Value
from irc.ir.types import Type
from irc.ops.inference import of_rank, same
from irc.ops.promotion import widened
from irc.ops.registry import declare, decomposition, rule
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
from irc.script import Rule, Tensor, aten, internal, original, wants

_OPERANDS = f"Tensor input, {AFFINE}"
_RUNNING = "Tensor running_mean, Tensor running_var"
_OPTIONAL = "Tensor? running_mean, Tensor? running_var"
_WRITTEN = "Tensor(a!) running_mean, Tensor(b!) running_var"
_RATES = "float momentum, float eps"
_FIVE = "(Tensor, Tensor, Tensor, Tensor, Tensor)"
_STATISTICS = ("running_mean", "running_var")
_PURE: dict[str, Any] = {
    "results": 1,
    "fixed": _STATISTICS,
    "refuses": _STATISTICS,
    "uniform": True,
}
_WRITING: dict[str, Any] = {"results": 1, "fixed": _STATISTICS, "writes": (3, 4)}
_SAMPLE = "T(3, 2, 2), T(2), T(2), T(2), T(2, low=1)"


def _types(input: Value, *_: Value) -> tuple[Type, ...]:
    return same(input), statistics_type(input, of_rank(1)), statistics_type(input, of_rank(1))


def _by_channel(self: Tensor) -> Tensor:
    sizes = self.size()
    return widened(self).reshape([sizes[0], sizes[1], math.prod(sizes[2:])])


def _column(statistic: Tensor) -> Tensor:
    return widened(statistic).unsqueeze(1)


def _results(unit: Tensor, mean: Tensor, rstd: Tensor, input: Tensor, *parameters: Tensor) -> Any:
    result = affine(unit, parameters[0], parameters[1], [input.size(1), 1]).reshape(input.size())
    return in_dtypes((result, mean.flatten(), rstd.flatten()), input, *parameters)


def _by_the_batch(input: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Any:
    """The op's three results, then the mean and the unbiased variance."""
    mean, centered, variance = moments(_by_channel(input), [0, 2])
    rstd, count = (variance + eps).rsqrt(), centered.size(0) * centered.size(2)
    results = _results(centered * rstd, mean, rstd, input, weight, bias)
    return *results, mean.flatten(), variance.flatten() * count / (count - 1)


def _pullback(input: Tensor, weight: Tensor, bias: Tensor, *rest: Any) -> Rule:
    """In training the running statistics are about to change, so backward must not hold them."""
    running_mean, running_var, training, _, eps = rest
    results = original()
    held = (None, None) if training else (running_mean, running_var)

    def backward(grad: Tensor) -> Any:
        if grad.numel() == 0:  # The fused op would divide by zero, which ends the process.
            zeros = results[1].new_zeros([grad.size(1)])
            return grad, zeros, zeros
        mask = [wants(input), wants(weight), wants(bias)]
        return aten.native_batch_norm_backward(
            grad, input, weight, *held, *results[1:3], training, eps, mask
        )

    return results, backward


@rule(
    f"aten::_native_batch_norm_legit_no_training({_OPERANDS}, {_RUNNING}, {_RATES}) -> {THREE}",
    typing=_types,
    samples=f"{_SAMPLE}, 0.1, 0.01; T(1, 2), None, None, T(2), T(2, low=1), 0.1, 0.0",
    **_PURE,
)
def frozen(input: Tensor, weight: Tensor, bias: Tensor, *rest: Any) -> Rule:
    running_mean, running_var, momentum, eps = rest
    return _pullback(input, weight, bias, running_mean, running_var, False, momentum, eps)


@frozen.decomposition
def by_running_statistics(input: Tensor, weight: Tensor, bias: Tensor, *rest: Any) -> Any:
    running_mean, running_var, _, eps = rest
    unit = (_by_channel(input) - _column(running_mean)) * (_column(running_var) + eps).rsqrt()
    return _results(unit, unit.new_zeros([0]), unit.new_zeros([0]), input, weight, bias)


def _tracking_types(input: Value, *rest: Value) -> tuple[Type, ...]:
    return *_types(input), same(rest[2]), same(rest[3])


@declare(
    f"aten::_native_batch_norm_legit_functional({_OPERANDS}, {_RUNNING}, bool training, {_RATES})"
    f" -> {_FIVE}",
    rule=_pullback,
    typing=_tracking_types,
    samples=f"{_SAMPLE}, True, 0.3, 0.01; {_SAMPLE}, False, 0.3, 0.01",
    **_PURE,
).decomposition
def with_new_statistics(input: Tensor, weight: Tensor, bias: Tensor, *rest: Any) -> Any:
    running_mean, running_var, training, momentum, eps = rest
    if not training:
        results = by_running_statistics(input, weight, bias, *rest[:2], momentum, eps)
        return *results, running_mean.clone(), running_var.clone()
    results = _by_the_batch(input, weight, bias, eps)
    mean, variance = results[3:]
    new_mean = mean * momentum + running_mean * (1 - momentum)
    new_var = variance * momentum + running_var * (1 - momentum)
    return *results[:3], new_mean.to(running_mean.dtype), new_var.to(running_var.dtype)


@declare(
    f"irc::batch_norm({_OPERANDS}, {_RUNNING}, bool training, {_RATES}) -> {_FIVE}",
    rule=_pullback,
    typing=_tracking_types,
    **_PURE,
).decomposition
def tracking_unless_empty(input: Tensor, weight: Tensor, bias: Tensor, *rest: Any) -> Any:
    """PyTorch's pure op fails on an empty batch. This one keeps the test from the derivative."""
    running_mean, running_var = rest[:2]
    if input.numel() == 0:
        unused = running_mean.new_zeros([0])
        return input.clone(), unused, unused, running_mean.clone(), running_var.clone()
    return aten._native_batch_norm_legit_functional(input, weight, bias, *rest)


def _normalize(input: Tensor, weight: Tensor, bias: Tensor, *rest: Any) -> Any:
    """`native_batch_norm`, with its writes spelled out."""
    running_mean, running_var, training, momentum, eps = rest
    if (running_mean is None) != (running_var is None):
        raise ValueError("running_mean and running_var must both be given, or neither")
    if running_mean is None or running_var is None:
        if not training:
            raise RuntimeError("running_mean must be given in evaluation mode")
        if input.numel() == 0:
            return input.clone(), input.new_zeros([0]), input.new_zeros([0])
        return with_names(aten._native_batch_norm_legit(input, weight, bias, True, momentum, eps))
    operands = input, weight, bias, running_mean, running_var
    if not training:
        return with_names(aten._native_batch_norm_legit_no_training(*operands, momentum, eps))
    results = internal.batch_norm(*operands, True, momentum, eps)
    new_mean, new_var = results[3:]
    running_mean.copy_(new_mean.detach())
    running_var.copy_(new_var.detach())
    return with_names(results)


for _name, _statistics in (
    ("native_batch_norm", _OPTIONAL),
    ("_native_batch_norm_legit", _WRITTEN),
):
    decomposition(
        f"aten::{_name}({_OPERANDS}, {_statistics}, bool training, {_RATES}) -> {THREE}",
        samples=f"{_SAMPLE}, True, 0.3, 0.01; {_SAMPLE}, False, 0.3, 0.01",
        **_WRITING,
    )(_normalize)


@rule(
    f"aten::_native_batch_norm_legit.no_stats({_OPERANDS}, bool training, {_RATES}) -> {THREE}",
    typing=_types,
    samples="T(3, 2, 2), T(2), None, True, 0.1, 0.01; T(4, 2), None, T(2), True, 0.1, 1e-5",
    **_PURE,
)
def untracked(input: Tensor, weight: Tensor, bias: Tensor, training: bool, *rates: float) -> Rule:
    return _pullback(input, weight, bias, None, None, True, *rates)


@untracked.decomposition
def by_batch_statistics(input: Tensor, weight: Tensor, bias: Tensor, *rest: Any) -> Any:
    training, momentum, eps = rest
    return _by_the_batch(input, weight, bias, eps)[:3]


@decomposition(
    "aten::native_batch_norm_backward(Tensor grad_out, Tensor input, Tensor? weight, "
    f"{_OPTIONAL}, Tensor? save_mean, Tensor? save_invstd, bool train, float eps, "
    f"bool[3] output_mask) -> {THREE}",
    typing=lambda grad, input, *_: gradient_types(input, of_rank(1)),
    fixed=(*_STATISTICS, "save_mean", "save_invstd"),
    samples="T(3, 1), V([[0], [3], [3]]), T(1), None, None, V([2]), V([0.5]), True, 2.0,"
    "[True] * 3; T(3, 2), T(3, 2), T(2), T(2), T(2, low=1), T(0), T(0), False, 0.1, [True] * 3",
)
def batch_gradients(grad: Tensor, input: Tensor, weight: Tensor, *saved: Any) -> Any:
    running_mean, running_var, mean, rstd, train, eps, _ = saved
    grad, channels = _by_channel(grad), _by_channel(input)
    scaled = affine(grad, weight, None, [input.size(1), 1])
    if train and mean is not None and rstd is not None:
        unit, scale = standardized_by(channels, [0, 2], mean[None, :, None], rstd[None, :, None])
        to_input = through_standardizing(scaled, unit, scale, [0, 2])
    elif running_mean is not None and running_var is not None:
        scale = (_column(running_var.detach()) + eps).rsqrt()
        unit, to_input = (channels - _column(running_mean.detach())) * scale, scaled * scale
    else:
        raise RuntimeError("native_batch_norm_backward lacks its statistics")
    grads = to_input.reshape(input.size()), (grad * unit).sum([0, 2]), grad.sum([0, 2])
    return in_dtypes(grads, input, weight, None)


@decomposition(
    f"aten::batch_norm({_OPERANDS}, {_OPTIONAL}, bool training, {_RATES}, bool cudnn_enabled)"
    " -> Tensor",
    samples=f"{_SAMPLE}, True, 0.3, 0.01, True; {_SAMPLE}, False, 0.3, 0.01, True;"
    "T(3, 2), None, None, None, None, True, 0.1, 1e-5, True;"
    "T(0, 2), T(2), T(2), T(2), T(2, low=1), True, 0.1, 1e-5, True;"
    "T(0, 2), T(2), T(2), T(2), T(2, low=1), False, 0.1, 1e-5, True;"
    "T(2, 2, 0), T(2), None, None, None, True, 0.1, 1e-5, True",
    **_WRITING,
)
def batch_norm(input: Tensor, *rest: Any) -> Tensor:
    return _normalize(input, *rest[:7])[0]


@decomposition(
    f"aten::_batch_norm_impl_index({_OPERANDS}, {_OPTIONAL}, bool training, {_RATES},"
    " bool cudnn_enabled) -> (Tensor, Tensor, Tensor, Tensor, int)",
    samples=f"{_SAMPLE}, True, 0.3, 0.01, True",
    **_WRITING,
)
def with_index(input: Tensor, *rest: Any) -> Any:
    """The form in an executor's optimized graph."""
    return *_normalize(input, *rest[:7]), input.new_zeros([0], dtype=DType.Byte), 0


@decomposition(
    f"aten::_batch_norm_with_update({_OPERANDS}, {_WRITTEN}, {_RATES})"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    samples=f"{_SAMPLE}, 0.3, 0.01",
    **_WRITING,
)
def with_update(input: Tensor, *rest: Any) -> Any:
    return *_normalize(input, *rest[:4], True, *rest[4:]), input.new_zeros([0], dtype=DType.Byte)


@decomposition(
    f"aten::_batch_norm_no_update({_OPERANDS}, {_OPTIONAL}, {_RATES})"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    results=1,
    fixed=_STATISTICS,
    samples=f"{_SAMPLE}, 0.3, 0.01",
)
def without_update(input: Tensor, *rest: Any) -> Any:
    return *_normalize(input, *rest[:4], False, *rest[4:]), input.new_zeros([0], dtype=DType.Byte)


def _for_each_instance(self: Tensor, batch: int) -> Tensor:
    return None if self is None else self.repeat([batch])


@decomposition(
    f"aten::instance_norm({_OPERANDS}, {_OPTIONAL}, bool use_input_stats, {_RATES}, "
    "bool cudnn_enabled) -> Tensor",
    samples=f"{_SAMPLE}, True, 0.3, 0.01, True; {_SAMPLE}, False, 0.3, 0.01, True;"
    "T(2, 2, 3), None, None, None, None, True, 0.1, 1e-5, True",
    **_WRITING,
)
def instance_norm(input: Tensor, weight: Tensor, bias: Tensor, *rest: Any) -> Tensor:
    running_mean, running_var, use_input_stats = rest[:3]
    if not use_input_stats:
        return aten.batch_norm(input, weight, bias, *rest)
    batch, channels = input.size(0), input.size(1)
    means, variances = (
        _for_each_instance(running_mean, batch),
        _for_each_instance(running_var, batch),
    )
    parameters = _for_each_instance(weight, batch), _for_each_instance(bias, batch)
    instances = input.flatten(0, 1).unsqueeze(0)
    result = aten.batch_norm(instances, *parameters, means, variances, True, *rest[3:])
    for running, updated in ((running_mean, means), (running_var, variances)):
        if running is not None and updated is not None:
            running.copy_(updated.detach().reshape([batch, channels]).mean([0]))
    return result.reshape(input.size())
