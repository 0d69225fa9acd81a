"""Lookups in a table of rows. Gradients are always dense, whatever `sparse` says."""

from __future__ import annotations

from typing import Any

from irc.ir.nodes import Value
from irc.ir.op import Layout
from irc.ir.types import Type, tensor
from irc.ops.indexing import not_negative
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
    return weight[not_negative(indices, "an index of an embedding")]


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
