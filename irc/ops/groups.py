"""Reductions over groups of elements, which indices or segment lengths give."""

from __future__ import annotations

import math
from typing import Any

from irc.ir.dtypes import DType
from irc.ir.op import Layout
from irc.ops.indexing import ALONG, lying_along
from irc.ops.inference import same, same_rank
from irc.ops.registry import decomposition, rule, unary
from irc.ops.scatter import for_source, used_part
from irc.script import Rule, Scalar, Tensor, aten, is_tensor, original

_REDUCE = "str reduce, *, bool include_self=True"
_REDUCING: dict[str, Any] = {"typing": same, "fixed": ("index",), "layout": Layout.FOLLOWS}


def _each_way(*arguments: str, ways: str = "prod mean amax amin") -> str:
    return "; ".join(
        f"{given}, '{way}', include_self={flag}"
        for given in arguments
        for way in ways.split()
        for flag in (True, False)
    )


def _products_of_others(
    self: Tensor, dim: int, index: Tensor, src: Tensor, include_self: bool
) -> Tensor:
    """For each source, the product of the rest of its group. A lone zero among those stays a
    factor, for the sake of second derivatives."""

    def over_others(values: Tensor) -> Tensor:
        totals = values.new_zeros(self.size()).scatter_add(dim, index, values)
        return totals.gather(dim, index) - values

    is_zero = src == 0
    nonzero = src.masked_fill(is_zero, 1)
    product = self.scatter_reduce(dim, index, nonzero, "prod", include_self=include_self)
    zeros = over_others(is_zero.to(DType.Long))
    lone_zero = over_others(src.masked_fill(~is_zero, 0)).masked_fill(zeros > 1, 0)
    return product.gather(dim, index) / nonzero * lone_zero.masked_fill(zeros == 0, 1)


@rule(
    unary("scatter_reduce.two", ALONG, "Tensor src", _REDUCE),
    samples=_each_way(
        "T(2, 3), 1, L([[0, 0, 2], [1, 1, 1]]), T(2, 3)",
        "V([1.0, 0.0, 2.0, 5.0]), 0, L([0, 0, 1, 2, 2]), V([1.0, 1.0, 0.0, 0.0, 0.0])",
        ways="sum prod mean amax amin",
    )
    + "; T(), 0, L(0), T(), 'prod'; I(2), 0, I(3, high=2), I(3, low=-3), 'mean'",
    **_REDUCING,
)
def scatter_reduce(
    self: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, include_self: bool
) -> Rule:
    result = original()

    def backward(grad: Tensor) -> tuple[Tensor, None, Tensor]:
        if reduce == "sum":
            own, share = grad, grad.gather(dim, index)
        elif reduce == "mean":
            counts = index.new_full(self.size(), int(include_self))
            own = grad / counts.scatter_add(dim, index, aten.ones_like(index)).clamp_min(1)
            share = own.gather(dim, index)
        elif reduce == "prod":
            used = used_part(src, index).reshape(index.size())
            own = grad * grad.new_ones(self.size()).scatter_reduce(dim, index, used, "prod")
            others = _products_of_others(self, dim, index, used, include_self)
            share = grad.gather(dim, index) * others
        else:  # As in PyTorch, an equal element of `self` counts as a tie even if it is left out.
            wins = used_part(src, index).reshape(index.size()) == result.gather(dim, index)
            stays = self == result
            even = grad / stays.to(DType.Long).scatter_add(dim, index, wins.to(DType.Long))
            own, share = even * stays, even.gather(dim, index) * wins
        return own if include_self else own.scatter(dim, index, 0), None, for_source(share, src)

    return result, backward


@decomposition(
    unary("index_reduce", ALONG, "Tensor source", _REDUCE),
    samples=_each_way("T(3, 2), 0, L([2, 0, 2]), T(3, 2)") + "; T(), 0, L([0]), T(), 'prod'",
    **_REDUCING,
)
def index_reduce(
    self: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool
) -> Tensor:
    spread = lying_along(index.to(DType.Long), source, dim).expand(source.size())
    return self.scatter_reduce(dim, spread, source, reduce, include_self=include_self)


@decomposition(
    unary("scatter.reduce", ALONG, "Tensor src", "*", "str reduce"),
    unary("scatter.value_reduce", ALONG, "Scalar value", "*", "str reduce"),
    samples="I(3), 0, I(4), I(4), reduce='add'; I(3), 0, I(4), 2, reduce='multiply'",
    **_REDUCING,
)
def scatter_with_reduction(self: Tensor, dim: int, index: Tensor, src: Any, reduce: str) -> Tensor:
    values = src if is_tensor(src) else self.new_full(index.size(), src)
    return self.scatter_reduce(dim, index, values, "sum" if reduce == "add" else "prod")


def _segments(data: Tensor, offsets: Tensor, axis: int) -> Tensor:
    """Each element's segment, counted from 1. What lies before the first is in 0."""
    places = aten._dim_arange(data, axis).expand(data.size()[: axis + 1]).contiguous()
    segments = aten.searchsorted(offsets.contiguous(), places, right=True)
    return segments.reshape(segments.size() + [1] * (data.dim() - axis - 1)).expand(data.size())


_CUT = "T(5, 2), '{}', lengths=L([2, 0, 3]), initial=0.5"


@decomposition(
    "aten::segment_reduce(Tensor data, str reduce, *, Tensor? lengths=None, Tensor? indices=None, "
    "Tensor? offsets=None, int axis=0, bool unsafe=False, Scalar? initial=None) -> Tensor",
    typing=same_rank,
    fixed=("lengths", "indices", "offsets"),
    samples="; ".join(map(_CUT.format, ("sum", "prod", "mean", "max", "min")))
    + "; T(2, 3), 'mean', offsets=L([[0, 1, 3], [1, 2, 3]]), axis=1",
)
def segment_reduce(
    data: Tensor,
    reduce: str,
    lengths: Tensor,
    indices: Tensor,
    offsets: Tensor,
    axis: int,
    unsafe: bool,
    initial: Scalar,
) -> Tensor:
    if offsets is None:
        offsets = aten.constant_pad_nd(lengths.cumsum(-1), [1, 0])
    axis, size = axis % data.dim(), data.size()
    segments = _segments(data, offsets, axis)
    size[axis] = offsets.size(-1) + 1

    def reduced(values: Tensor, way: str, neutral: float) -> Tensor:
        start = values.new_full(size, neutral if initial is None else float(initial))
        return start.scatter_reduce(axis, segments, values, way).slice(axis, 1, -1).contiguous()

    if reduce == "max":
        return reduced(data, "amax", -math.inf)
    if reduce == "min":
        return reduced(data, "amin", math.inf)
    if reduce == "prod":
        return reduced(data, "prod", 1.0)
    if reduce == "sum":
        return reduced(data, "sum", 0.0)
    counts = offsets.diff()
    counts = counts.reshape(counts.size() + [1] * (data.dim() - axis - 1))
    means = reduced(data, "sum", 0.0) / counts.clamp_min(1)
    return means.masked_fill(counts == 0, math.nan) if initial is None else means
