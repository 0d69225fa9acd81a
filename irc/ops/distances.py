"""Distances and similarities between vectors."""

from __future__ import annotations

import math

from irc.ir.types import tensor
from irc.ops.gradients import summed_to
from irc.ops.inference import same_rank
from irc.ops.matrices import wider
from irc.ops.registry import decomposition, rule, unary
from irc.script import Rule, Scalar, Tensor, aten, internal, original, prim

# The values of cdist's `compute_mode`. By default it uses a product only for many points.
_BY_SIZE, ALWAYS_PRODUCT, _NEVER_PRODUCT = range(3)
_MANY_POINTS = 25


def _differences(x1: Tensor, x2: Tensor) -> Tensor:
    return x1.unsqueeze(-2) - x2.unsqueeze(-3)


def _by_product(x1: Tensor, x2: Tensor, p: float, compute_mode: int | None) -> bool:
    """Whether PyTorch expands the squares, which is faster and less exact."""
    mode = _BY_SIZE if compute_mode is None else int(compute_mode)
    if p != 2 or mode == _NEVER_PRODUCT:
        return False
    return mode == ALWAYS_PRODUCT or max(x1.size(-2), x2.size(-2)) > _MANY_POINTS


def _divided(self: Tensor, distance: Tensor) -> Tensor:
    """`self / distance`, or zero where the distance is."""
    touching = distance == 0
    return (self / distance.masked_fill(touching, 1)).masked_fill(touching, 0)


@rule(
    "aten::cdist(Tensor x1, Tensor x2, float p=2., int? compute_mode=None) -> Tensor",
    "aten::_cdist_forward(Tensor x1, Tensor x2, float p, int? compute_mode) -> Tensor",
    typing=wider,
    uniform=True,
    samples="T(2, 3), T(4, 3); T(2, 1, 2, 3), T(2, 3, 3), 2, 1; T(2, 3), T(2, 2, 3), 1; "
    "T(2, 3), T(2, 3), 0.5; T(2, 3), T(2, 3), 3; T(2, 3), T(2, 3), inf; T(2, 3), T(2, 3), 0; "
    "T(2, 0), T(3, 0), inf; T(0, 2), T(3, 2); V([[1, 2], [0, 1]]), V([[1, 2], [1, 3]]), 0.5; "
    "V([[1, 2], [0, 1]]), V([[1, 2]]), inf; V([[1, 2], [0, 1]]), V([[1, 2]]), 2, 1",
)
def cdist(x1: Tensor, x2: Tensor, p: float, compute_mode: int | None) -> Rule:
    result = original()

    def towards(grad: Tensor, points: Tensor, others: Tensor, distances: Tensor) -> Tensor:
        if _by_product(x1, x2, p, compute_mode):
            pull = _divided(grad, distances)
            return summed_to(pull.sum([-1], True) * points - pull @ others, points)
        grad, distances = grad.contiguous(), distances.contiguous()
        return summed_to(aten._cdist_backward(grad, points, others, p, distances), points)

    def backward(grad: Tensor) -> tuple[Tensor, Tensor]:
        return towards(grad, x1, x2, result), towards(grad.mT, x2, x1, result.mT)

    return result, backward


@cdist.decomposition
def cdist_as_norms(x1: Tensor, x2: Tensor, p: float, compute_mode: int | None) -> Tensor:
    if _by_product(x1, x2, p, compute_mode):
        squares = (x1 * x1).sum([-1], True) + (x2 * x2).sum([-1], True).mT
        return (squares - (x1 @ x2.mT) * 2).clamp_min(0).sqrt()
    differences = _differences(x1, x2)
    if x1.size(-1) == 0:  # The largest of nothing would be an error.
        return differences.sum([-1])
    return aten.linalg_vector_norm(differences, p, [-1])


@decomposition(
    "aten::_cdist_backward(Tensor grad, Tensor x1, Tensor x2, float p, Tensor cdist) -> Tensor",
    typing=same_rank,
    samples="T(2, 3), T(2, 2), T(3, 2), 2, T(2, 3, low=1)",
)
def cdist_backward(grad: Tensor, x1: Tensor, x2: Tensor, p: float, cdist: Tensor) -> Tensor:
    differences, distances = _differences(x1, x2), cdist.unsqueeze(-1)
    if p == 2:
        return (_divided(grad.unsqueeze(-1), distances) * differences).sum([-2])
    if p == 0:
        slopes = aten.zeros_like(differences)
    elif p == 1:
        slopes = differences.sign()
    elif p == math.inf:  # Unlike in a norm, each of several largest differences gets it all.
        slopes = differences.sign() * (differences.abs() == distances)
    else:
        shares = _divided(differences.abs(), distances).masked_fill(differences == 0, 1)
        slopes = differences.sign() * shares ** (p - 1)
    return (grad.unsqueeze(-1) * slopes).sum([-2])


@decomposition(
    unary("pdist", "float p=2."),
    unary("_pdist_forward", "float p=2."),
    typing=lambda self, p: tensor(self.type.dtype, (None,)),
    samples="T(4, 3); T(3, 2), 1.5; T(1, 2); V([[1, 2], [1, 2], [0, 1]]), inf",
)
def pdist(self: Tensor, p: float) -> Tensor:
    positions = aten.arange(self.size(0), device=self.device)
    return aten.cdist(self, self, p, _NEVER_PRODUCT).masked_select(positions[:, None] < positions)


@decomposition(
    unary("dist", "Tensor other", "Scalar p=2"),
    samples="T(2, 3), T(3); T(3), T(), 1; T(), T(), 3; V([1, 2]), V([1, 2]); "
    "V([1, 2]), V([0, 1]), inf",
)
def dist(self: Tensor, other: Tensor, p: Scalar) -> Tensor:
    return aten.linalg_vector_norm(self - other, p)


@decomposition(
    "aten::pairwise_distance(Tensor x1, Tensor x2, float p=2., float eps=1e-06, "
    "bool keepdim=False) -> Tensor",
    samples="T(2, 3), T(3); T(3), T(3), 1, 0.1, True; T(2, 3), T(2, 3), -1",
)
def pairwise_distance(x1: Tensor, x2: Tensor, p: float, eps: float, keepdim: bool) -> Tensor:
    return aten.linalg_vector_norm(x1 - x2 + eps, p, [-1], keepdim)


@decomposition(
    "aten::cosine_similarity(Tensor x1, Tensor x2, int dim=1, float eps=1e-08) -> Tensor",
    samples="T(2, 3), T(2, 3); T(2, 1), T(3), -1; V([[0, 0], [0.1, 0.2]]), V([[1, 2]]), 1, 0.5; "
    "I(2, 3, low=1), T(2, 3)",
)
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int, eps: float) -> Tensor:
    dtype, size = aten.result_type(x1, x2), prim.BroadcastSizes(x1.size(), x2.size())

    def direction(vectors: Tensor) -> Tensor:
        vectors = vectors.to(dtype).expand(size)
        length = aten.linalg_vector_norm(vectors, 2, [dim], True)
        # PyTorch's gradient ignores that the length is clamped.
        return vectors / internal.overwrite(length, length.clamp_min(eps))

    return (direction(x1) * direction(x2)).sum([dim])
