"""Ops that rearrange or repeat elements, whatever their values."""

from __future__ import annotations

from typing import Any

from irc.ir.op import Layout, View
from irc.ir.types import tensor
from irc.ops.inference import of_rank, same, same_rank, shape_from
from irc.ops.reductions import operator
from irc.ops.registry import declare, rule, unary
from irc.ops.views import view_schema
from irc.script import Rule, Tensor, aten, internal, original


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


_MOVING: dict[str, Any] = dict(rule=_movedim_rule, typing=same_rank, view=View.WHOLE)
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


# Repetition


def _padded_size(self: Tensor, rank: int) -> list[int]:
    return [1] * (rank - self.dim()) + self.size()  # type: ignore[no-any-return]


def _interleaved(first: list[int], second: list[int]) -> list[int]:
    return [size for pair in zip(first, second) for size in pair]


@rule(
    unary("repeat", "SymInt[] repeats"),
    typing=lambda self, repeats: tensor(self.type.dtype, of_rank(repeats.type.length)),
    layout=Layout.ROW_MAJOR,
    linear=True,
    samples="T(2, 3), [2, 1, 3]; T(), []; T(), [2]; T(2), [0]; T(2), [1]",
)
def repeat(self: Tensor, repeats: list[int]) -> Rule:
    def backward(grad: Tensor) -> Tensor:
        size = _padded_size(self, len(repeats))
        copies = grad.reshape(_interleaved(repeats, size))
        return copies.sum([2 * dim for dim in range(len(repeats))]).reshape(self.size())

    return original(), backward


@repeat.decomposition
def repeat_by_expanding(self: Tensor, repeats: list[int]) -> Tensor:
    size = _padded_size(self, len(repeats))
    single = self.reshape(_interleaved([1] * len(repeats), size))
    copies = single.expand(_interleaved(repeats, size)).clone()
    return copies.reshape([times * n for times, n in zip(repeats, size)])


# Triangles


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

# Windows


@rule(
    view_schema("unfold", "int dimension", "int size", "int step"),
    typing=lambda self, *_: tensor(
        self.type.dtype, of_rank(None if self.type.rank is None else self.type.rank + 1)
    ),
    samples="T(2, 6), 1, 3, 2; T(5, 2), -2, 2, 3; T(), 0, 1, 1; T(), 0, 0, 1; T(3), 0, 0, 2",
)
def unfold(self: Tensor, dimension: int, size: int, step: int) -> Rule:
    def backward(grad: Tensor) -> Tensor:
        return aten.unfold_backward(grad, self.size(), dimension, size, step)

    return original(), backward


@rule(
    "aten::unfold_backward(Tensor grad_in, SymInt[] input_sizes, int dim, int size, int step)"
    " -> Tensor",
    typing=lambda grad, sizes, *_: tensor(grad.type.dtype, shape_from(sizes)),
    linear=True,
    samples="T(2, 2, 3), [2, 6], 1, 3, 2",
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
    for start in range(size):
        bounds = (dim, start, start + span, step)
        total = internal.put(total, grad.select(-1, start), True, "aten::slice/4", *bounds)
    return total
