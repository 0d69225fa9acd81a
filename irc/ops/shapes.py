"""Ops that rearrange or mask elements, whatever their values."""

from __future__ import annotations

from typing import Any

from irc.ir.nodes import Value
from irc.ir.op import Layout, View
from irc.ir.types import Type, tensor
from irc.ops.inference import of_rank, same, same_dtype, same_rank, sized_by
from irc.ops.registry import declare, decomposition, rule, unary
from irc.ops.views import view_schema
from irc.script import Rule, Tensor, aten, internal, operator, original


def _one_more_dimension(self: Value, *_: Value) -> Type:
    rank = self.type.rank
    return tensor(self.type.dtype, None if rank is None else of_rank(rank + 1))


@rule(
    unary("flip", "int[] dims"),
    typing=same,
    layout=Layout.FOLLOWS,
    linear=True,
    samples="T(2, 3, 2), [0, -2]; T(), [0]; T(2), []",
)
def flip(self: Tensor, dims: list[int]) -> Rule:
    def backward(grad: Tensor) -> Tensor:
        return grad.flip(dims)

    return original(), backward


@decomposition(unary("fliplr"), typing=same, layout=Layout.FOLLOWS, samples="T(2, 3)")
def fliplr(self: Tensor) -> Tensor:
    return self.flip([1])


@decomposition(unary("flipud"), typing=same, layout=Layout.FOLLOWS, samples="T(2, 3)")
def flipud(self: Tensor) -> Tensor:
    return self.flip([0])


@rule(
    unary("rot90", "int k=1", "int[] dims=[0, 1]"),
    typing=same_rank,
    linear=True,
    samples="T(2, 3); T(2, 3), 2; T(2, 3, 4), -1, [2, 0]; T(2, 3), 4",
)
def rot90(self: Tensor, k: int, dims: list[int]) -> Rule:
    def backward(grad: Tensor) -> Tensor:
        return grad.rot90(-k, dims)

    return original(), backward


@rot90.decomposition
def flipped_and_transposed(self: Tensor, k: int, dims: list[int]) -> Tensor:
    if k % 2 == 0:
        return self.clone() if k % 4 == 0 else self.flip(dims)
    return self.flip([dims[1] if k % 4 == 1 else dims[0]]).transpose(dims[0], dims[1])


@rule(
    unary("roll", "SymInt[1] shifts", "int[1] dims=[]"),
    typing=same,
    layout=Layout.FOLLOWS,
    linear=True,
    samples="T(2, 3), [2]; T(3, 4), [-1, 9], [0, -1]; T(3), [0], [0]; T(0, 2), [1], [0]; T(), [1]",
)
def roll(self: Tensor, shifts: list[int], dims: list[int]) -> Rule:
    def backward(grad: Tensor) -> Tensor:
        return grad.roll([-shift for shift in shifts], dims)

    return original(), backward


def _rolled(self: Tensor, shift: int, dim: int) -> Tensor:
    cut = -shift % max(self.size(dim), 1)
    return aten.cat([self.slice(dim, cut), self.slice(dim, 0, cut)], dim)


@roll.decomposition
def swapped_ends(self: Tensor, shifts: list[int], dims: list[int]) -> Tensor:
    if len(dims) == 0:
        return _rolled(self.flatten(), shifts[0], 0).reshape(self.size())
    for dim, shift in zip(dims, shifts):
        self = _rolled(self, shift, dim)
    return self


def _moved_order(rank: int, source: list[int], destination: list[int]) -> list[int]:
    moved = [dim % rank for dim in source]
    places = [dim % rank for dim in destination]
    order = [dim for dim in range(rank) if dim not in moved]
    for place in sorted(places):
        order.insert(place, moved[places.index(place)])
    return order


def _movedim_rule(self: Tensor, source: Any, destination: Any) -> Rule:
    def backward(grad: Tensor) -> Tensor:
        return grad.movedim(destination, source)

    return original(), backward


_MOVING: dict[str, Any] = {"rule": _movedim_rule, "typing": same_rank, "view": View.WHOLE}
_MOVES = ("movedim", "moveaxis")


@declare(
    *(view_schema(f"{name}.int", "int source", "int destination") for name in _MOVES),
    samples="T(2, 3, 4), 0, -1; T(2, 3, 4), 2, 1; T(), 0, -1",
    **_MOVING,
).decomposition
def move_one(self: Tensor, source: int, destination: int) -> Tensor:
    return move_several(self, [source], [destination])


@declare(
    *(view_schema(f"{name}.intlist", "int[] source", "int[] destination") for name in _MOVES),
    samples="T(2, 3, 4, 1), [0, -1], [2, 0]; T(2), [], []",
    **_MOVING,
).decomposition
def move_several(self: Tensor, source: list[int], destination: list[int]) -> Tensor:
    return self if self.dim() == 0 else self.permute(_moved_order(self.dim(), source, destination))


# Triangles and diagonals


def _triangle(name: str) -> None:
    same_op, is_lower = operator(name), name == "tril"

    @rule(
        unary(name, "SymInt diagonal=0"),
        typing=same,
        layout=Layout.FOLLOWS,
        linear=True,
        samples="T(3, 4); T(2, 3, 2), -1; B(2, 3), 1; T(0, 2); V([[nan, inf], [inf, 1.0]])",
    )
    def triangle(self: Tensor, diagonal: int) -> Rule:
        def backward(grad: Tensor) -> Tensor:
            return same_op(grad, diagonal)

        return original(), backward

    @triangle.decomposition
    def masked(self: Tensor, diagonal: int) -> Tensor:
        offsets = aten._dim_arange(self, -1) - aten._dim_arange(self, -2).unsqueeze(1)
        return self.masked_fill(offsets > diagonal if is_lower else offsets < diagonal, 0)


_triangle("tril")
_triangle("triu")


@rule(
    unary("diag_embed", "int offset=0", "int dim1=-2", "int dim2=-1"),
    typing=_one_more_dimension,
    layout=Layout.ROW_MAJOR,
    linear=True,
    samples="T(3); T(2, 3), -1, 2, 0; T(0), 1",
)
def diag_embed(self: Tensor, *where: int) -> Rule:
    def backward(grad: Tensor) -> Tensor:
        return grad.diagonal(*where)

    return original(), backward


@diag_embed.decomposition
def on_zeros(self: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    size, side, rank = self.size()[:-1], self.size(-1) + abs(offset), self.dim() + 1
    size.insert(min(dim1 % rank, dim2 % rank), side)
    size.insert(max(dim1 % rank, dim2 % rank), side)
    return self.new_zeros(size).diagonal_scatter(self, offset, dim1, dim2)


@decomposition(
    unary("diag", "int diagonal=0"),
    typing=same_dtype,
    layout=Layout.ROW_MAJOR,
    samples="T(3), 1; T(3, 4), -1",
)
def diag(self: Tensor, diagonal: int) -> Tensor:
    return self.diag_embed(diagonal) if self.dim() == 1 else self.diagonal(diagonal).clone()


@decomposition(
    unary("diagflat", "int offset=0"),
    typing=lambda self, _: tensor(self.type.dtype, (None, None)),
    layout=Layout.ROW_MAJOR,
    samples="T(2, 2), 1; T()",
)
def diagflat(self: Tensor, offset: int) -> Tensor:
    return self.flatten().diag_embed(offset)


# Windows


@rule(
    view_schema("unfold", "int dimension", "int size", "int step"),
    typing=_one_more_dimension,
    samples="T(2, 6), 1, 3, 2; T(5, 2), -2, 2, 3; T(), 0, 1, 1; T(), 0, 0, 1; T(3), 0, 0, 2",
)
def unfold(self: Tensor, dimension: int, size: int, step: int) -> Rule:
    def backward(grad: Tensor) -> Tensor:
        return aten.unfold_backward(grad, self.size(), dimension, size, step)

    return original(), backward


@rule(
    "aten::unfold_backward(Tensor grad_in, SymInt[] input_sizes, int dim, int size, int step)"
    " -> Tensor",
    typing=sized_by(1),
    linear=True,
    samples="T(2, 2, 3), [2, 6], 1, 3, 2; T(2, 3, 4), [5, 3], -2, 4, 1; T(4, 2), [5], 0, 2, 1",
)
def unfold_backward(grad_in: Tensor, input_sizes: list[int], *window: int) -> Rule:
    def backward(grad: Tensor) -> Tensor:
        return grad.unfold(*window)

    return original(), backward


@unfold_backward.decomposition
def added_windows(grad: Tensor, input_sizes: list[int], dim: int, size: int, step: int) -> Tensor:
    if len(input_sizes) == 0:
        return grad.sum()
    total, span = grad.new_zeros(input_sizes), input_sizes[dim] - size + 1
    at = dim % len(input_sizes)
    if grad.size(at) < size:  # Fewer windows than places in each, as for frames of sound.
        for index in range(grad.size(at)):
            window = grad.select(at, index).movedim(-1, at)
            bounds = (at, index * step, index * step + size, 1)
            total = internal.put(total, window, True, "aten::slice/4", *bounds)
        return total
    for start in range(size):
        bounds = (at, start, start + span, step)
        total = internal.put(total, grad.select(-1, start), True, "aten::slice/4", *bounds)
    return total
