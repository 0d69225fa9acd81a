"""Losses over the scores of classes."""

from __future__ import annotations

from typing import Any

from irc.ir.dtypes import DType
from irc.ir.emitter import UNKNOWN, constant
from irc.ir.nodes import Value
from irc.ir.types import Type, tensor
from irc.ops.indexing import not_negative
from irc.ops.inference import same
from irc.ops.losses import EACH, MEAN, REDUCTION, SUM, reduced, with_reductions
from irc.ops.pointwise import scaled_unless
from irc.ops.registry import by_position, decomposition, rule, unary
from irc.script import Rule, Scalar, Tensor, aten, internal, original

_LABELS = ("Tensor target", "Tensor? weight=None", REDUCTION, "SymInt ignore_index=-100")
_REQUIRED = "Tensor target, Tensor? weight, int reduction, SymInt ignore_index"

_ROWS = with_reductions(
    "T(4, 3), L([0, 2, 1, 2]), T(3, low=1), {}, 1", "T(3), L(2), None, {}, -100"
)
_ROWS += "; V([[1.0, 2.0]]), L([-100]), None, 1, -100; T(0, 3), I(0), None, 2, -100"
_IMAGES = with_reductions("T(2, 3, 2, 2), I(2, 2, 2), T(3, low=1), {}, 1")
_ANY_RANK = f"{_ROWS}; {_IMAGES}; T(2, 3, 4), I(2, 4), None, 0; T(2, 3, 1, 2, 2), I(2, 1, 2, 2)"


def _loss_type(self: Value, target: Value, weight: Value, reduction: Value, *_: Value) -> Type:
    code, shape = constant(reduction), self.type.shape
    if code is UNKNOWN or (code == EACH and shape is None):
        return tensor(self.type.dtype)
    return tensor(
        self.type.dtype, shape[:1] + shape[2:] if code == EACH and shape and shape[1:] else ()
    )


def _class_dim(self: Tensor) -> int:
    return 0 if self.dim() == 1 else 1


def _by_class(self: Tensor, weight: Tensor | None) -> Tensor:
    """The scores, each times the weight of its class."""
    if weight is None:
        return self
    return self * weight.reshape([-1] + [1] * max(self.dim() - 2, 0))


def _labels(
    self: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Which labels count, all labels made safe to gather by, and their weights. Each has the
    shape of the scores, with a single class."""
    target = target.reshape([1]) if self.dim() == 1 else target.unsqueeze(1)
    counts = target != ignore_index
    index = aten.where(counts, target.to(DType.Long), 0)
    if weight is None:
        return counts, index, counts.to(self.dtype)
    chosen = weight.gather(0, index.flatten()).reshape(index.size())
    return counts, index, aten.where(counts, chosen, 0)


def _negative_likelihood(name: str, samples: str, backward_samples: str) -> None:
    """Declare a loss, its variant that also gives the total weight, and its fused backward op."""
    forward = by_position(f"{name}_forward")
    fused = by_position(f"{name}_backward")

    @decomposition(unary(name, *_LABELS), typing=_loss_type, fixed=("target",), samples=samples)
    def loss(*operands: Any) -> Tensor:
        return forward(*operands)[0]

    @rule(
        f"aten::{name}_forward(Tensor self, {_REQUIRED}) -> (Tensor output, Tensor total_weight)",
        typing=lambda self, *rest: (_loss_type(self, *rest), tensor(self.type.dtype, ())),
        decomposition=_picked,
        results=1,
        fixed=("target",),
        samples=samples,
    )
    def with_total_weight(*operands: Any) -> Rule:
        results = original()

        def backward(grad: Tensor) -> Any:
            return fused(grad, *operands, results[1]), None, _by_weight(grad, *operands, *results)

        return results, backward

    decomposition(
        f"aten::{name}_backward(Tensor grad_output, Tensor self, {_REQUIRED}, Tensor total_weight)"
        " -> Tensor",
        typing=lambda grad, self, *_: same(self),
        fixed=("self", "target", "total_weight"),
        samples=backward_samples,
    )(_placed)


def _picked(
    self: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int
) -> tuple[Tensor, Tensor]:
    counts, index, weights = _labels(self, target, weight, ignore_index)
    index = not_negative(index, "a label that is not ignore_index")
    losses = aten.where(counts, -self.gather(_class_dim(self), index) * weights, 0)
    total_weight = weights.sum()
    if reduction == EACH:  # PyTorch then sums the weights only if there is no batch.
        unbatched = self.dim() == 1
        return losses.select(_class_dim(self), 0), total_weight if unbatched else self.new_zeros([])
    return losses.sum() / total_weight if reduction == MEAN else losses.sum(), total_weight


def _per_label(grad: Tensor, weights: Tensor, reduction: int, total_weight: Tensor) -> Tensor:
    """The gradient of each label's weighted loss."""
    if reduction == MEAN:
        return grad / internal.overwrite(weights.sum(), total_weight)
    return grad.reshape(weights.size()) if reduction == EACH else grad


def _by_weight(
    grad: Tensor,
    self: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    loss: Tensor,
    total_weight: Tensor,
) -> Tensor | None:
    """PyTorch refuses this gradient."""
    if weight is None:
        return None
    counts, index, weights = _labels(self, target, weight, ignore_index)
    slopes = -self.gather(_class_dim(self), index)
    if reduction == MEAN:
        slopes = slopes - loss
    shares = scaled_unless(~counts, _per_label(grad, weights, reduction, total_weight), slopes)
    return grad.new_zeros(weight.size()).scatter_add(0, index.flatten(), shares.flatten())


def _placed(
    grad: Tensor,
    self: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    total_weight: Tensor,
) -> Tensor:
    counts, index, weights = _labels(self, target, weight, ignore_index)
    shares = aten.where(counts, -_per_label(grad, weights, reduction, total_weight) * weights, 0)
    return self.new_zeros(self.size()).scatter(_class_dim(self), index, shares)


_negative_likelihood(
    "nll_loss", _ROWS, "T(2), T(2, 3), I(2), T(3), 0, 1, T(); T(), T(2, 3), I(2), None, 2, 1, T()"
)
_negative_likelihood("nll_loss2d", _IMAGES, "T(), T(2, 3, 1, 2), I(2, 1, 2), T(3), 2, 1, T()")


@decomposition(
    unary("nll_loss_nd", *_LABELS), typing=_loss_type, fixed=("target",), samples=_ANY_RANK
)
def nll_loss_nd(
    self: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int
) -> Tensor:
    if self.dim() <= 2:
        return aten.nll_loss(self, target, weight, reduction, ignore_index)
    if self.dim() == 4:
        return aten.nll_loss2d(self, target, weight, reduction, ignore_index)
    if self.size()[2:] != target.size()[1:]:
        raise ValueError("the target needs the sizes of the input, without that of the classes")
    scores, labels = self.flatten(2).unsqueeze(2), target.flatten(1).unsqueeze(1)
    loss = aten.nll_loss2d(scores, labels, weight, reduction, ignore_index)
    return loss.reshape(target.size()) if reduction == EACH else loss


@decomposition(
    unary("cross_entropy_loss", *_LABELS, "float label_smoothing=0.0"),
    typing=lambda self, target, *rest: (
        _loss_type(self, target, *rest)
        if target.type.dtype in (DType.Long, self.type.dtype)
        else tensor()
    ),
    samples=f"{_ANY_RANK}; T(3), T(3); T(3), L(1), T(3, low=1), 1, -100, 0.2; "
    + with_reductions(
        "T(2, 3, 2), T(2, 3, 2), T(3), {}, -100, 0.2",
        "T(4, 3), L([0, 2, 1, 2]), T(3, low=1), {}, 1, 0.2",
        "T(2, 3, 2), I(2, 2), None, {}, 1, 0.2",
    ),
)
def cross_entropy_loss(
    self: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    smoothing: float,
) -> Tensor:
    dim = _class_dim(self)
    scores = self.log_softmax(dim)
    if target.is_floating_point():
        return _against_probabilities(scores, target, weight, reduction, smoothing)
    loss = aten.nll_loss_nd(scores, target, weight, reduction, ignore_index)
    if smoothing <= 0:
        return loss
    counts, _, weights = _labels(self, target, weight, ignore_index)
    uniform = aten.where(counts, -_by_class(scores, weight).sum([dim], True), 0).select(dim, 0)
    if reduction != EACH:
        uniform = uniform.sum() if reduction == SUM else uniform.sum() / weights.sum()
    return loss * (1 - smoothing) + uniform * (smoothing / self.size(dim))


def _against_probabilities(
    scores: Tensor, target: Tensor, weight: Tensor | None, reduction: int, smoothing: float
) -> Tensor:
    if scores.size() != target.size():
        raise ValueError("a target of probabilities needs the sizes of the input")
    dim = _class_dim(scores)
    if smoothing > 0:
        target = target * (1 - smoothing) + smoothing / scores.size(dim)
    return reduced(-_by_class(scores * target, weight).sum([dim]), reduction)


# Margins


def _as_rows(self: Tensor) -> Tensor:
    return self if self.dim() == 2 else self.reshape([1, self.numel()])


@decomposition(
    unary(
        "multi_margin_loss",
        "Tensor target",
        "Scalar p=1",
        "Scalar margin=1",
        "Tensor? weight=None",
        REDUCTION,
    ),
    fixed=("target",),
    samples=with_reductions("T(4, 3), I(4), 2, 0.5, T(3), {}")
    + "; T(3), L([1]), 1, 1, None, 0; T(3), L(1), 1, 1, None, 0; T(), L(0); V([0.0, 1.0]), L(1)",
)
def multi_margin_loss(
    self: Tensor, target: Tensor, p: Scalar, margin: Scalar, weight: Tensor | None, reduction: int
) -> Tensor:
    rows = _as_rows(self)
    labels = target.reshape([rows.size(0), 1])
    excess = (
        (margin - rows.gather(1, labels) + rows)
        .relu()
        .masked_fill(aten._dim_arange(rows, 1) == labels, 0)
    )
    losses = (excess if p == 1 else excess.square()).mean([1])
    if weight is not None:
        losses = losses * weight.gather(0, labels.flatten())
    return reduced(losses.reshape(target.size()), reduction)


@decomposition(
    unary("multilabel_margin_loss", "Tensor target", REDUCTION),
    fixed=("target",),
    samples=with_reductions("T(2, 4), L([[3, 0, -1, 1], [2, 2, 0, -1]]), {}")
    + "; T(3), L([1, -1, 0]), 0; T(), L(0), 0; V([0.0, 1.0]), L([1, -1]); T(2), L([-1, 0])",
)
def multilabel_margin_loss(self: Tensor, target: Tensor, reduction: int) -> Tensor:
    rows, labels = _as_rows(self), _as_rows(target)
    is_end = not_negative(labels + 1, "a label other than -1") == 0
    listed = is_end.cumsum(1) == 0  # A row's labels end at its first -1.
    most = int(listed.any(0).sum())
    listed, labels = listed[:, :most], labels[:, :most]
    index = aten.where(listed, labels, 0)
    # From here on the dimensions are the row, the label and the class.
    listed = listed.unsqueeze(2)
    is_label = (listed & (index.unsqueeze(2) == aten._dim_arange(rows, 1))).any(1, True)
    excess = (1 - rows.gather(1, index).unsqueeze(2) + rows.unsqueeze(1)).relu()
    losses = aten.where(listed & ~is_label, excess, 0).sum([1, 2]) / rows.size(1)
    return reduced(losses.reshape(self.size()[:-1]), reduction)
