"""Lookups in a table of rows. Gradients are always dense, whatever `sparse` says."""

from __future__ import annotations

from typing import Any

from irc.ir.dtypes import DType
from irc.ir.nodes import Value
from irc.ir.op import Layout
from irc.ir.types import Type, tensor
from irc.ops.registry import declare, decomposition, rule
from irc.script import Rule, Tensor, aten, original


def _embedding_type(weight: Value, indices: Value, *_: Value) -> Type:
    shape, row = indices.type.shape, weight.type.shape or (None, None)
    return tensor(weight.type.dtype, None if shape is None else (*shape, row[1]))


@rule(
    "aten::embedding(Tensor weight, Tensor indices, SymInt padding_idx=-1, "
    "bool scale_grad_by_freq=False, bool sparse=False) -> Tensor",
    typing=_embedding_type,
    fixed=("indices",),
    layout=Layout.ROW_MAJOR,
    linear=True,
    samples="T(4, 2), I(2, 3); T(3, 2), L(1); T(3, 2), I(0); "
    "V([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]), L([[0, 1], [2, 2]]), 1, True",
)
def embedding(weight: Tensor, indices: Tensor, padding_idx: int, by_freq: bool, _: bool) -> Rule:
    def backward(grad: Tensor) -> Tensor:
        return aten.embedding_dense_backward(grad, indices, weight.size(0), padding_idx, by_freq)

    return original(), backward


@embedding.decomposition
def looked_up(weight: Tensor, indices: Tensor, *_: Any) -> Tensor:
    return weight[indices]


@embedding.accumulate
def add_to_rows(
    total: Tensor,
    grad: Tensor,
    _: Any,
    indices: Tensor,
    padding_idx: int,
    by_freq: bool,
    *rest: Any,
) -> Tensor:
    positions = indices.flatten()
    rows = grad.reshape([positions.size(0), grad.size(-1)])
    if by_freq:
        counts = positions.new_zeros([total.size(0)])
        counts = counts.index_add(0, positions, aten.ones_like(positions))
        rows = rows / counts.index_select(0, positions).unsqueeze(1)
    if padding_idx >= 0:
        rows = rows.masked_fill((positions == padding_idx).unsqueeze(1), 0)
    return total.index_add(0, positions, rows)


_BACKWARD = "Tensor indices, SymInt num_weights, SymInt padding_idx, bool scale_grad_by_freq"


@decomposition(
    f"aten::embedding_dense_backward(Tensor grad_output, {_BACKWARD}) -> Tensor",
    f"aten::embedding_backward(Tensor grad, {_BACKWARD}, bool sparse) -> Tensor",
    typing=lambda grad, *_: tensor(grad.type.dtype, (None, None)),
    fixed=("indices",),
    layout=Layout.ROW_MAJOR,
    samples="T(4, 2), I(4), 3, 1, False; T(2, 2, 3), I(2, 2), 3, -1, False, False",
)
def embedding_backward(grad: Tensor, indices: Tensor, num_weights: int, *options: Any) -> Tensor:
    return add_to_rows(grad.new_zeros([num_weights, grad.size(-1)]), grad, None, indices, *options)


@declare(
    "aten::embedding_renorm_(Tensor(a!) self, Tensor indices, float max_norm, float norm_type)"
    " -> Tensor(a!)",
    differentiable=False,
    samples="T(4, 3), L([[0, 2], [2, -1]]), 1.0, 2.0",
).functional
def renormalized(self: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    positions = indices.flatten()
    return self.index_put([positions], self[positions].renorm(norm_type, 0, max_norm))


# Bags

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
