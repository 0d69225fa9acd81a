"""Reads and writes in which each element has an index of its own along one dimension."""

from __future__ import annotations

import math
from typing import Any

from irc.ir.dtypes import DType
from irc.ir.op import Layout
from irc.ir.types import tensor
from irc.ops.indexing import (
    ALONG,
    WRITING,
    Indices,
    as_vector,
    not_negative,
    partial_read,
    with_put,
)
from irc.ops.inference import same_dtype
from irc.ops.registry import declare, decomposition, rule, unary
from irc.script import Rule, Tensor, aten, is_tensor, original, prim


def _coordinates(dim: int, index: Tensor) -> Indices:
    """Each element's own position, but for `index` along `dim`."""
    index = as_vector(not_negative(index)).to(DType.Long)
    rank = index.dim()
    return [
        index
        if each == dim % rank
        else aten._dim_arange(index, each).reshape([index.size(each)] + [1] * (rank - 1 - each))
        for each in range(rank)
    ]


def _is_void(index: Tensor, self: Tensor) -> bool:
    """An empty index may have any rank."""
    return max(index.dim(), 1) != max(self.dim(), 1) and index.numel() == 0


@partial_read(
    unary("gather", ALONG, "*", "bool sparse_grad=False"),
    typing=lambda self, dim, index, _: tensor(self.type.dtype, index.type.shape),
    fixed=("index",),
    layout=Layout.FOLLOWS,
    samples="T(3, 4), 1, I(2, 5); T(3, 2, 2), -3, I(4, 2, 1); T(), 0, L([0, 0]); T(3), 0, L(1); "
    "T(3), 0, I(0); T(3), 0, I(2, 0)",
)
def gather(total: Tensor, grad: Tensor, self: Tensor, dim: int, index: Tensor, _: bool) -> Tensor:
    return total.scatter_add(dim, index, grad)


@gather.decomposition
def gather_by_index(self: Tensor, dim: int, index: Tensor, _: bool) -> Tensor:
    if _is_void(index, self):
        return self.new_zeros(index.size())
    values = aten.index(as_vector(self), _coordinates(dim, index))
    return values.reshape([]) if index.dim() == 0 else values


@decomposition(
    unary("take_along_dim", "Tensor indices", "int? dim=None"),
    typing=same_dtype,
    fixed=("indices",),
    samples="T(2, 3), L([[5, 0]]); T(2, 3), L([[2, -1]]), 1; T(3, 1), I(2, 2), -2",
)
def take_along_dim(self: Tensor, indices: Tensor, dim: int | None) -> Tensor:
    if dim is None:
        return self.flatten().gather(0, indices.flatten())
    size, index_size = self.size(), indices.size()
    size[dim], index_size[dim] = 1, 1
    common = prim.BroadcastSizes(size, index_size)
    common[dim] = -1
    return self.expand(common).gather(dim, indices.expand(common) % self.size(dim))


def used_part(src: Tensor, index: Tensor) -> Tensor:
    """A source may be larger than the index. What lies beyond is not read."""
    src = as_vector(src)
    for dim, size in enumerate(as_vector(index).size()):
        src = src.slice(dim, 0, size)
    return src


def for_source(used: Tensor, src: Tensor) -> Tensor:
    """The gradient of a source, from that of its used part."""
    size = src.size()
    if used.numel() == math.prod(size):
        return used.reshape(size)
    used = as_vector(used)
    margins = [n for dim in reversed(range(len(size))) for n in (0, size[dim] - used.size(dim))]
    return aten.constant_pad_nd(used, margins)


def _scatter_rule(self: Tensor, dim: int, index: Tensor, src: Any) -> Rule:
    def backward(grad: Tensor) -> tuple[Tensor, None, None, Tensor]:
        share = for_source(grad.gather(dim, index), src) if is_tensor(src) else None
        return grad.scatter(dim, index, 0), None, None, share

    return original(), backward


_SOURCES = (
    "T(3, 4), 1, L([[3, 0], [1, 2]]), T(2, 2); T(3, 2), -2, L([[2, 0]]), T(1, 2); "
    "T(), 0, L(0), T(); T(3), 0, I(0), T(0)"
)


@declare(
    unary("scatter.value", ALONG, "Scalar value"),
    unary("scatter.src", ALONG, "Tensor src"),
    rule=_scatter_rule,
    in_place="aten::scatter_",
    samples=f"{_SOURCES}; T(2, 3), 1, I(2, 2), 1.5; B(3), 0, L([1]), 1",
    **WRITING,
).decomposition
def scatter(self: Tensor, dim: int, index: Tensor, src: Any) -> Tensor:
    if _is_void(index, self):
        return self.clone()
    values = used_part(src, index) if is_tensor(src) else self.new_full([], src)
    return with_put(self, _coordinates(dim, index), values)


@rule(
    unary("scatter_add", ALONG, "Tensor src"),
    in_place="aten::scatter_add_",
    samples=f"{_SOURCES}; T(2, 3), 1, I(2, 5), T(2, 5)",
    **WRITING,
)
def scatter_add(self: Tensor, dim: int, index: Tensor, src: Tensor) -> Rule:
    def backward(grad: Tensor) -> tuple[Tensor, None, Tensor]:
        return grad, None, for_source(grad.gather(dim, index), src)

    return original(), backward


@scatter_add.decomposition
def add_at_coordinates(self: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    if _is_void(index, self):
        return self.clone()
    return with_put(self, _coordinates(dim, index), used_part(src, index), True)
