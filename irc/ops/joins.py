"""Ops that make one tensor of several, or give several tensors one shape."""

from __future__ import annotations

from collections.abc import Callable

from irc.ir import types
from irc.ir.nodes import Value
from irc.ir.op import Layout, Script, Sharing
from irc.ir.types import Type, tensor
from irc.ops.inference import axis, of_rank, same_dtype
from irc.ops.registry import Declaration, decomposition, rule
from irc.script import Rule, Tensor, aten, known, original, prim

_have_one_dtype = known(lambda tensors: tensors.item.dtype is not None)
_have_one_rank = known(lambda tensors: tensors.item.rank is not None)


def _dtypes(tensors: list[Tensor]) -> list[int] | None:
    return None if _have_one_dtype(tensors) else [each.dtype for each in tensors]


def _unpromoted(pieces: list[Tensor], dtypes: list[int] | None) -> list[Tensor]:
    return pieces if dtypes is None else [piece.to(dtype) for dtype, piece in zip(dtypes, pieces)]


def _cat_type(tensors: Value, dim: Value) -> Type:
    item = tensors.type.item
    at = axis(dim, item.rank)
    if item.shape is None or at is None:
        return tensor(item.dtype, of_rank(item.rank))
    return tensor(item.dtype, (*item.shape[:at], None, *item.shape[at + 1 :]))


@rule(
    "aten::cat(Tensor[] tensors, int dim=0) -> Tensor",
    typing=_cat_type,
    layout=Layout.FOLLOWS,
    linear=True,
    samples="[T(2, 3), T(1, 3)]; [T(2, 1), F(2, 0), F(2, 2), I(2, 1)], -1; [T(3)]; "
    "[T(0), T(2, 2), T(2, 1)], 1; [T(0), T(0)], 1",
)
def cat(tensors: list[Tensor], dim: int) -> Rule:
    """An empty vector may stand among tensors of any rank, and whatever `dim` is."""
    result = original()
    rank, dtypes = result.dim(), _dtypes(tensors)
    at = 0 if dim not in [0, -1] and rank == 1 else dim
    if _have_one_rank(tensors):
        sizes, widths = None, [each.size(at) for each in tensors]
    else:
        sizes = [each.size() for each in tensors]
        widths = [size[at] if len(size) == rank else 0 for size in sizes]

    def backward(grad: Tensor) -> list[Tensor]:
        pieces = grad.split_with_sizes(widths, at)
        if sizes is not None:
            pieces = [piece.reshape(size) for size, piece in zip(sizes, pieces)]
        return _unpromoted(pieces, dtypes)

    return result, backward


@decomposition(
    *(f"aten::{name}(Tensor[] tensors, int dim=0) -> Tensor" for name in ("concat", "concatenate")),
    typing=_cat_type,
    layout=Layout.FOLLOWS,
    samples="[T(2, 3), T(2, 1)], 1",
)
def concatenate(tensors: list[Tensor], dim: int) -> Tensor:
    return aten.cat(tensors, dim)


def _stack_type(tensors: Value, dim: Value) -> Type:
    item = tensors.type.item
    if item.shape is None:
        return tensor(item.dtype)
    at = axis(dim, len(item.shape) + 1)
    if at is None:
        return tensor(item.dtype, of_rank(len(item.shape) + 1))
    return tensor(item.dtype, (*item.shape[:at], tensors.type.length, *item.shape[at:]))


@rule(
    "aten::stack(Tensor[] tensors, int dim=0) -> Tensor",
    typing=_stack_type,
    layout=Layout.FOLLOWS,
    linear=True,
    samples="[T(2, 3), T(2, 3)], 1; [T(2), F(2), I(2)], -1; [T()]; [T(0), T(0)]",
)
def stack(tensors: list[Tensor], dim: int) -> Rule:
    dtypes = _dtypes(tensors)

    def backward(grad: Tensor) -> list[Tensor]:
        return _unpromoted(grad.unbind(dim), dtypes)

    return original(), backward


@stack.decomposition
def stack_as_cat(tensors: list[Tensor], dim: int) -> Tensor:
    return aten.cat([each.unsqueeze(dim) for each in tensors], dim)


def _joining(
    *names: str, samples: str = "[T(2), T(2)]; [T(), T(1)]; [T(2, 3), T(2, 3)]"
) -> Callable[[Script], Declaration]:
    return decomposition(
        *(f"aten::{name}(Tensor[] tensors) -> Tensor" for name in names),
        typing=lambda tensors: tensor(tensors.type.item.dtype),
        layout=Layout.FOLLOWS,
        samples=samples,
    )


@_joining("hstack")
def hstack(tensors: list[Tensor]) -> Tensor:
    return aten.cat([aten.atleast_1d(each) for each in tensors], 0 if tensors[0].dim() < 2 else 1)


@_joining("vstack", "row_stack")
def vstack(tensors: list[Tensor]) -> Tensor:
    return aten.cat([aten.atleast_2d(each) for each in tensors], 0)


@_joining("dstack")
def dstack(tensors: list[Tensor]) -> Tensor:
    return aten.cat([aten.atleast_3d(each) for each in tensors], 2)


@_joining("column_stack")
def column_stack(tensors: list[Tensor]) -> Tensor:
    return aten.cat([t.reshape([t.numel(), 1]) if t.dim() < 2 else t for t in tensors], 1)


@_joining("block_diag", samples="[T(2, 3), F(2), T(), T(0, 2), T(1, 0)]")
def block_diag(tensors: list[Tensor]) -> Tensor:
    blocks = [aten.atleast_2d(each) for each in tensors]
    rows, before, width = [], 0, sum(block.size(1) for block in blocks)
    for block in blocks:
        rows.append(aten.constant_pad_nd(block, [before, width - before - block.size(1)]))
        before += block.size(1)
    return aten.cat(rows, 0)


# One shape for all


def _broadcast_type(tensors: Value) -> Type:
    item = tensors.type.item
    return types.list_of(tensor(item.dtype, of_rank(item.rank)), tensors.type.length)


@decomposition(
    "aten::broadcast_tensors(Tensor[] tensors) -> Tensor[]",
    typing=_broadcast_type,
    sharing=Sharing.MAYBE,
    samples="[T(2, 1), F(3), T()]; [T(2)]",
)
def broadcast_tensors(tensors: list[Tensor]) -> list[Tensor]:
    size: list[int] = []
    for each in tensors:
        size = prim.BroadcastSizes(size, each.size())
    return [each.expand(size) for each in tensors]


@decomposition(
    "aten::meshgrid(Tensor[] tensors) -> Tensor[]",
    "aten::meshgrid.indexing(Tensor[] tensors, *, str indexing) -> Tensor[]",
    typing=lambda tensors, *_: types.list_of(
        tensor(tensors.type.item.dtype, of_rank(tensors.type.length)), tensors.type.length
    ),
    sharing=Sharing.MAYBE,
    samples="[T(2), T(), T(3)]; [T(2), T(3), T(1)], indexing='xy'; [T(2)], indexing='xy'; "
    "[T(2), T(3)], indexing='ij'",
)
def meshgrid(tensors: list[Tensor], indexing: str = "ij") -> list[Tensor]:
    if indexing != "ij" and indexing != "xy":
        raise ValueError("meshgrid: indexing must be 'ij' or 'xy'")
    size = [each.numel() for each in tensors]
    grids = [
        each.reshape([size[dim]] + [1] * (len(size) - 1 - dim)).expand(size)
        for dim, each in enumerate(tensors)
    ]
    if indexing == "xy" and len(tensors) > 1:
        return [grid.transpose(0, 1) for grid in grids]
    return grids


@decomposition(
    "aten::cartesian_prod(Tensor[] tensors) -> Tensor",
    typing=lambda tensors: tensor(tensors.type.item.dtype),
    sharing=Sharing.MAYBE,
    samples="[T(2), T(3), T(1)]; [T(2)]; [T(0), T(2)]",
)
def cartesian_prod(tensors: list[Tensor]) -> Tensor:
    if len(tensors) == 1:
        return tensors[0]
    return aten.stack([grid.flatten() for grid in aten.meshgrid(tensors)], 1)


@decomposition(
    "aten::combinations(Tensor self, int r=2, bool with_replacement=False) -> Tensor",
    typing=same_dtype,
    samples="T(4); T(3), 3, True; T(2), 1; T(2), 3; T(2), 0",
)
def combinations(self: Tensor, r: int, with_replacement: bool) -> Tensor:
    if r == 0:
        return self.new_zeros([0])
    choices = aten._dim_arange(self, 0)
    chosen = choices.unsqueeze(1)
    for _ in range(r - 1):
        last = chosen[:, -1:]
        pairs = (last <= choices if with_replacement else last < choices).nonzero()
        chosen = aten.cat([chosen.index_select(0, pairs[:, 0]), pairs[:, 1:]], 1)
    return self[chosen]
