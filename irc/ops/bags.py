"""Sums, means and maxima over bags of a table's rows."""

from __future__ import annotations

from typing import Any

from irc.ir.dtypes import DType
from irc.ir.types import tensor
from irc.ops.registry import decomposition, rule
from irc.script import Rule, Tensor, aten, original

_SUM, _MEAN, _MAX = range(3)
_BAG = (
    "Tensor weight, Tensor indices, Tensor offsets, bool scale_grad_by_freq=False, int mode=0, "
    "bool sparse=False, Tensor? per_sample_weights=None, bool include_last_offset=False"
)
_BAG_RESULTS = "(Tensor, Tensor, Tensor, Tensor)"
_BAGS = "T(4, 2), L([0, 3, 3, 1, 2]), L([0, 2, 2]), False"


def _largest_in_bags(rows: Tensor, bags: Tensor, count: int) -> Tensor:
    """For each bag and column, the first row that is largest. `len(rows)` for an empty bag."""
    rows, length, size = rows.detach(), rows.size(0), [count, rows.size(1)]
    bags = bags.unsqueeze(1).expand(rows.size())
    largest = rows.new_zeros(size).scatter_reduce(0, bags, rows, "amax", include_self=False)
    is_largest = (rows == largest.gather(0, bags)) | rows.isnan()
    places = aten.where(is_largest, aten._dim_arange(rows, 0).unsqueeze(1), length)
    return places.new_full(size, length).scatter_reduce(0, bags, places, "amin")


def _bags_of(
    weight: Tensor, indices: Tensor, offsets: Tensor, has_last: bool, padding_idx: int | None = None
) -> tuple[Tensor, Tensor]:
    """Each index's bag, and each bag's size. Padding goes to an extra bag after the last."""
    count = offsets.size(0) - int(has_last)
    bags = aten.searchsorted(offsets, aten._dim_arange(indices, 0), right=True) - 1
    if padding_idx is not None:
        bags = bags.masked_fill(indices == padding_idx % weight.size(0), count)
    return bags, bags.new_zeros([count + 1]).index_add(0, bags, aten.ones_like(bags))[:count]


def _with_zero_row(rows: Tensor) -> Tensor:
    return aten.constant_pad_nd(rows, [0, 0, 0, 1])


@rule(
    f"aten::embedding_bag({_BAG}) -> {_BAG_RESULTS}",
    f"aten::embedding_bag.padding_idx({_BAG}, int? padding_idx=None) -> {_BAG_RESULTS}",
    typing=lambda weight, *_: (tensor(weight.type.dtype, (None, None)), *[tensor()] * 3),
    fixed=("indices", "offsets"),
    results=1,
    samples=f"{_BAGS}, 1; {_BAGS}, 2; {_BAGS}, 1, False, None, False, None",
)
def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    by_freq: bool,
    mode: int,
    sparse: bool,
    scales: Tensor,
    *bagging: Any,
) -> Rule:
    results = original()

    def backward(grad: Tensor) -> tuple[Tensor, None, None, Tensor]:
        if by_freq:
            raise NotImplementedError(
                "with scale_grad_by_freq, PyTorch's CPU kernel scales rows by the counts of others"
            )
        bags, sizes = _bags_of(weight, indices, offsets, *bagging)
        total, sizes = grad.new_zeros(weight.size()), sizes.unsqueeze(1)
        if mode == _MAX:
            winners = results[3].masked_fill(sizes == 0, 0).to(DType.Long)
            return total.scatter_add(0, winners, grad.masked_fill(sizes == 0, 0)), None, None, None
        shares = grad / sizes.clamp_min(1) if mode == _MEAN else grad
        rows = _with_zero_row(shares).index_select(0, bags)
        if scales is None:
            return total.index_add(0, indices, rows), None, None, None
        scales_grad = (rows * weight.index_select(0, indices)).sum([1])
        return total.index_add(0, indices, rows * scales.unsqueeze(1)), None, None, scales_grad

    return results, backward


@embedding_bag.decomposition
def reduced_rows(weight: Tensor, indices: Tensor, offsets: Tensor, *options: Any) -> Any:
    """The last three results are working data, which in PyTorch vary with mode and device."""
    _, mode, _, scales = options[:4]
    bags, sizes = _bags_of(weight, indices, offsets, *options[4:])
    rows, count = weight.index_select(0, indices), sizes.size(0)
    if mode == _MAX:
        places = _largest_in_bags(rows, bags, count + 1)[:count]
        winners = aten.constant_pad_nd(indices, [0, 1])[places]
        return _with_zero_row(rows).gather(0, places), bags, sizes, winners
    if scales is not None:
        rows = rows * scales.unsqueeze(1)
    sums = rows.new_zeros([count + 1, rows.size(1)]).index_add(0, bags, rows)[:count]
    if mode == _MEAN:
        sums = sums / sizes.clamp_min(1).unsqueeze(1)
    return sums, bags, sizes, sizes.clone()


@decomposition(
    *(
        f"aten::{name}({_BAG}, int padding_idx=-1) -> {_BAG_RESULTS}"
        for name in ("_embedding_bag", "_embedding_bag_forward_only")
    ),
    fixed=("indices", "offsets"),
    results=1,
    samples=f"{_BAGS}, 1; {_BAGS}, 2",
)
def with_plain_padding(*operands: Any) -> Any:
    """Here a negative `padding_idx` stands for none."""
    padding_idx = operands[-1]
    return aten.embedding_bag(*operands[:-1], padding_idx if padding_idx >= 0 else None)
