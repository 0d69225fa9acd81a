"""Ops that make one tensor of several, or give several tensors one shape."""

from __future__ import annotations

from irc.ir import types
from irc.ir.builder import Builder
from irc.ir.nodes import Value, literal
from irc.ir.op import Layout, Sharing
from irc.ir.types import Type, tensor
from irc.ops.inference import axis, of_rank
from irc.ops.registry import decomposition, rule
from irc.script import Rule, Tensor, aten, macro, original, prim


@macro
def _have_one_dtype(out: Builder, tensors: Value) -> Value:
    """Whether that is known at compile time."""
    return literal(tensors.type.item.dtype is not None)


@macro
def _have_one_rank(out: Builder, tensors: Value) -> Value:
    """Whether that is known at compile time."""
    return literal(tensors.type.item.rank is not None)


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
