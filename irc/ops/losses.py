"""Losses that compare two tensors element by element, or by a margin."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from irc.ir.emitter import UNKNOWN, constant
from irc.ir.nodes import Value
from irc.ir.op import Script
from irc.ir.types import Type, tensor
from irc.ops.gradients import fitted
from irc.ops.inference import common_dtype, same, shape_of
from irc.ops.registry import Declaration, by_position, declare, decomposition, rule, unary
from irc.script import Rule, Tensor, aten, original, prim

EACH, MEAN, SUM = range(3)  # The values of a `reduction` operand.
REDUCTION = "int reduction=1"


def reduced(losses: Tensor, reduction: int) -> Tensor:
    if reduction == MEAN:
        return losses.mean()
    return losses.sum() if reduction == SUM else losses


def _spread(grad: Tensor, count: int, reduction: int) -> Tensor:
    """The gradient of each of `count` losses, from that of their reduction."""
    return grad / count if reduction == MEAN else grad


def with_reductions(*samples: str) -> str:
    """Each sample once for each reduction, which takes the place of its `{}`."""
    return "; ".join(text.format(code) for text in samples for code in (EACH, MEAN, SUM))


def _loss_type(position: int, follows: int | None = None) -> Callable[..., Type]:
    """Typing for a loss on the elements of two tensors, whose reduction is at `position`. Their
    dtypes promote, unless the loss `follows` that of one."""

    def typing(*operands: Value) -> Type:
        code, first = constant(operands[position]), operands[0].type.dtype
        shape = None if code is UNKNOWN else shape_of(operands[:2]) if code == EACH else ()
        if follows is not None:
            return tensor(operands[follows].type.dtype, shape)
        return tensor(common_dtype(operands[:2]) if first and first.is_float else None, shape)

    return typing


# Regression

_PAIRS = with_reductions("T(2, 3), T(2, 3), {}") + "; T(3), T(2, 1), 2; T(), T(); V([]), V([])"


@decomposition(unary("l1_loss", "Tensor target", REDUCTION), typing=_loss_type(2), samples=_PAIRS)
def l1_loss(self: Tensor, target: Tensor, reduction: int) -> Tensor:
    return reduced((self - target).abs(), reduction)


def _of_difference(
    name: str, slope: Script, *width: str, promotes: bool = True
) -> Callable[[Script], Declaration]:
    """Declare an even function of `self - target`, given by the decorated script, and its fused
    backward op. Both scripts take the difference, and then the `width` if there is one."""
    fused = by_position(f"{name}_backward")

    def pull(self: Tensor, target: Tensor, *options: Any) -> Rule:
        def backward(grad: Tensor) -> tuple[Tensor, Tensor]:
            # The fused op neither broadcasts nor promotes.
            size = prim.BroadcastSizes(self.size(), target.size())
            first, second = self.to(grad.dtype).expand(size), target.to(grad.dtype).expand(size)
            return (
                fitted(fused(grad, first, second, *options), self),
                fitted(fused(grad, second, first, *options), target),
            )

        return original(), backward

    @decomposition(
        f"aten::{name}_backward(Tensor grad_output, Tensor self, "
        f"{', '.join(['Tensor target', 'int reduction', *width])}) -> Tensor",
        typing=lambda grad, self, *_: same(self),
        samples="T(5), T(5), T(5), 0{0}; T(), T(5), T(5), 1{0}".format(", 0.7" * len(width)),
    )
    def gradient(grad: Tensor, self: Tensor, target: Tensor, reduction: int, *rest: Any) -> Tensor:
        return _spread(grad, self.numel(), reduction) * slope(self - target, *rest)

    def declared(loss: Script) -> Declaration:
        def definition(self: Tensor, target: Tensor, reduction: int, *rest: Any) -> Tensor:
            losses = loss(self - target, *rest)
            return reduced(losses if promotes else losses.to(self.dtype), reduction)

        return declare(
            unary(name, "Tensor target", REDUCTION, *(f"{each}=1.0" for each in width)),
            rule=pull,
            decomposition=definition,
            typing=_loss_type(2, None if promotes else 0),
            samples=_PAIRS
            + "; F(3), T(3)" * promotes
            + "; V([-2.0, -0.5, 0.0, 0.25, 0.5]), V(0.0), 2, 0.5" * len(width),
        )

    return declared


def _twice(difference: Tensor) -> Tensor:
    return difference * 2


@_of_difference("mse_loss", _twice)
def mse_loss(difference: Tensor) -> Tensor:
    return difference * difference


def _huber_slope(difference: Tensor, delta: float) -> Tensor:
    return aten.hardtanh(difference, -delta, delta)


@_of_difference("huber_loss", _huber_slope, "float delta", promotes=False)
def huber_loss(difference: Tensor, delta: float) -> Tensor:
    distance = difference.abs()
    return aten.where(distance < delta, distance * 0.5 * distance, (distance - delta / 2) * delta)


def _smooth_l1_slope(difference: Tensor, beta: float) -> Tensor:
    return difference.sign() if beta == 0 else _huber_slope(difference, beta) / beta


@_of_difference("smooth_l1_loss", _smooth_l1_slope, "float beta")
def smooth_l1_loss(difference: Tensor, beta: float) -> Tensor:
    distance = difference.abs()
    return aten.where(distance < beta, distance * 0.5 * distance / beta, distance - beta / 2)


# Probabilities

_UNIT = "T(2, 3, low=0.1, high=0.9)"
_LEAST_LOG = -100  # Where PyTorch cuts off the logarithm of a probability.
_LEAST_VARIANCE = 9.999999960041972e-13  # And its divisor: 1e-12, in single precision.


def _weighted(losses: Tensor, weight: Tensor | None) -> Tensor:
    return losses if weight is None else (losses * weight).to(losses.dtype)


@rule(
    unary("binary_cross_entropy", "Tensor target", "Tensor? weight=None", REDUCTION),
    typing=_loss_type(3),
    samples=with_reductions(f"{_UNIT}, {_UNIT}, T(3), {{}}")
    + f"; {_UNIT}, {_UNIT}; V([0.0, 0.0, 1.0, 1.0]), V([0.0, 1.0, 0.0, 1.0])",
)
def binary_cross_entropy(self: Tensor, target: Tensor, weight: Any, reduction: int) -> Rule:
    def backward(grad: Tensor) -> Any:
        each = _spread(grad, self.numel(), reduction)
        return (
            aten.binary_cross_entropy_backward(grad, self, target, weight, reduction),
            _weighted(each * -self.logit(), weight),
            fitted(each * aten.binary_cross_entropy(self, target, None, EACH), weight),
        )

    return original(), backward


@binary_cross_entropy.decomposition
def surprise(self: Tensor, target: Tensor, weight: Any, reduction: int) -> Tensor:
    of_one, of_zero = self.log().clamp_min(_LEAST_LOG), (-self).log1p().clamp_min(_LEAST_LOG)
    return reduced(_weighted((target - 1) * of_zero - target * of_one, weight), reduction)


@decomposition(
    "aten::binary_cross_entropy_backward(Tensor grad_output, Tensor self, Tensor target, "
    f"Tensor? weight=None, {REDUCTION}) -> Tensor",
    typing=lambda grad, self, *_: same(self),
    samples=f"T(), {_UNIT}, {_UNIT}; T(2, 3), {_UNIT}, {_UNIT}, T(3), 0",
)
def binary_cross_entropy_backward(
    grad: Tensor, self: Tensor, target: Tensor, weight: Any, reduction: int
) -> Tensor:
    slope = (self - target) / ((1 - self) * self).clamp_min(_LEAST_VARIANCE)
    return _weighted(_spread(grad, self.numel(), reduction) * slope, weight)


@rule(
    unary(
        "binary_cross_entropy_with_logits",
        "Tensor target",
        "Tensor? weight=None",
        "Tensor? pos_weight=None",
        REDUCTION,
    ),
    typing=_loss_type(4, follows=1),
    samples=with_reductions("T(2, 3), T(2, 3), T(3), T(3), {}")
    + "; T(3), F(3), T(3); T(), T(), None, T(); V([-800.0, 0.0, 800.0]), V([1.0, 0.25, 0.0])",
)
def binary_cross_entropy_with_logits(
    self: Tensor, target: Tensor, weight: Any, pos_weight: Any, reduction: int
) -> Rule:
    def backward(grad: Tensor) -> Any:
        each = _spread(grad, self.numel(), reduction)
        scaled, of_one = each if weight is None else each * weight, aten.log_sigmoid(self)
        if pos_weight is None:
            by_self, by_target = self.sigmoid() - target, -self
        else:
            ones = pos_weight * target
            by_self = (ones + (1 - target)) * self.sigmoid() - ones
            by_target = aten.log_sigmoid(-self) - pos_weight * of_one
        plain = aten.binary_cross_entropy_with_logits(self, target, None, pos_weight, EACH)
        return (
            fitted(scaled * by_self, self),
            fitted(scaled * by_target, target),
            fitted(each * plain, weight),
            fitted(scaled * -target * of_one, pos_weight),
        )

    return original(), backward


@binary_cross_entropy_with_logits.decomposition
def surprise_from_logits(
    self: Tensor, target: Tensor, weight: Any, pos_weight: Any, reduction: int
) -> Tensor:
    of_one = aten.log_sigmoid(self)
    if pos_weight is not None:
        of_one = _weighted(of_one, (pos_weight - 1) * target + 1)
    return reduced(_weighted(((1 - target) * self - of_one).to(target.dtype), weight), reduction)


@decomposition(
    unary("kl_div", "Tensor target", REDUCTION, "*", "bool log_target=False"),
    typing=_loss_type(2),
    samples=with_reductions(f"T(2, 3), {_UNIT}, {{}}")
    + "; T(3), T(3), log_target=True; T(2), V([0.0, 1.0])",
)
def kl_div(self: Tensor, target: Tensor, reduction: int, log_target: bool) -> Tensor:
    if log_target:
        return reduced(target.exp() * (target - self), reduction)
    return reduced(target.xlogy(target) - target * self, reduction)


@decomposition(
    "aten::poisson_nll_loss(Tensor input, Tensor target, bool log_input, bool full, float eps, "
    "int reduction) -> Tensor",
    typing=_loss_type(5),
    samples=f"T(3), T(3), True, False, 0.0, 1; {_UNIT}, T(3, low=0.1), False, True, 0.1, 0",
)
def poisson_nll_loss(
    self: Tensor, target: Tensor, log_input: bool, full: bool, eps: float, reduction: int
) -> Tensor:
    losses = self.exp() - target * self if log_input else self - target * (self + eps).log()
    if full:
        stirling = target * target.log() - target + (target * (2 * math.pi)).log() * 0.5
        losses = (losses + stirling.masked_fill(target <= 1, 0)).to(losses.dtype)
    return reduced(losses, reduction)


# Margins

_SIGNS = "L([1, -1, -1, 1])"
_MARGIN = "float margin"


@decomposition(
    unary("soft_margin_loss", "Tensor target", REDUCTION),
    typing=_loss_type(2, follows=0),
    samples=with_reductions("T(2, 3), T(2, 3), {}"),
)
def soft_margin_loss(self: Tensor, target: Tensor, reduction: int) -> Tensor:
    return reduced(-aten.log_sigmoid(self * target).to(self.dtype), reduction)


@decomposition(
    unary("hinge_embedding_loss", "Tensor target", f"{_MARGIN}=1.0", REDUCTION),
    fixed=("target",),
    samples=with_reductions(f"T(4), {_SIGNS}, 0.5, {{}}") + "; V([1.0, 0.5]), V([-1.0, 0.0])",
)
def hinge_embedding_loss(self: Tensor, target: Tensor, margin: float, reduction: int) -> Tensor:
    apart = aten.where(target != 1, (margin - self).clamp_min(0), 0)
    return reduced(apart + aten.where(target != -1, self, 0), reduction)


def _of_pairs(name: str) -> str:
    return (
        f"aten::{name}(Tensor input1, Tensor input2, Tensor target, {_MARGIN}=0.0, {REDUCTION})"
        " -> Tensor"
    )


@decomposition(
    _of_pairs("margin_ranking_loss"),
    samples=with_reductions("T(4), T(4), T(4), 0.5, {}") + "; V([1.0]), V([1.0]), L([1])",
)
def margin_ranking_loss(
    first: Tensor, second: Tensor, target: Tensor, margin: float, reduction: int
) -> Tensor:
    return reduced((-target * (first - second) + margin).clamp_min(0), reduction)


@decomposition(
    _of_pairs("cosine_embedding_loss"),
    fixed=("target",),
    samples=with_reductions(f"T(4, 3), T(4, 3), {_SIGNS}, -0.5, {{}}") + "; T(3), T(3), L(1)",
)
def cosine_embedding_loss(
    first: Tensor, second: Tensor, target: Tensor, margin: float, reduction: int
) -> Tensor:
    def squared_length(rows: Tensor) -> Tensor:
        return rows.square().sum([-1]) + 1e-12

    cosine = (first * second).sum([-1]) / (squared_length(first) * squared_length(second)).sqrt()
    apart = aten.where(target == -1, (cosine - margin).clamp_min(0), 0)
    return reduced(apart + aten.where(target == 1, 1 - cosine, 0), reduction)


@decomposition(
    f"aten::triplet_margin_loss(Tensor anchor, Tensor positive, Tensor negative, {_MARGIN}=1.0, "
    f"float p=2.0, float eps=1e-06, bool swap=False, {REDUCTION}) -> Tensor",
    samples="T(4, 3), T(4, 3), T(4, 3); T(4, 3), T(1, 3), T(4, 3), 2.0, 3.0, 0.1, True, 0",
)
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float,
    p: float,
    eps: float,
    swap: bool,
    reduction: int,
) -> Tensor:
    near = aten.pairwise_distance(anchor, positive, p, eps)
    far = aten.pairwise_distance(anchor, negative, p, eps)
    if swap:
        far = far.minimum(aten.pairwise_distance(positive, negative, p, eps))
    return reduced((near + margin - far).clamp_min(0), reduction)
