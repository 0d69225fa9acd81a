"""Ops that repeat a tensor, or its elements."""

from __future__ import annotations

from typing import Any

from irc.ir.op import Layout
from irc.ir.types import tensor
from irc.ops.inference import of_rank, same_dtype
from irc.ops.registry import decomposition, rule, unary
from irc.script import Rule, Tensor, aten, is_tensor, original


def _padded_size(self: Tensor, rank: int) -> list[int]:
    return [1] * (rank - self.dim()) + self.size()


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


@decomposition(
    unary("tile", "SymInt[] dims"),
    typing=same_dtype,
    layout=Layout.ROW_MAJOR,
    samples="T(2, 3), [2]; T(2), [2, 1]",
)
def tile(self: Tensor, dims: list[int]) -> Tensor:
    return self.repeat([1] * max(self.dim() - len(dims), 0) + dims)


_OUTPUT_SIZE = "*, SymInt? output_size=None"


@decomposition(
    f"aten::repeat_interleave.Tensor(Tensor repeats, {_OUTPUT_SIZE}) -> Tensor",
    typing=lambda repeats, _: tensor(repeats.type.dtype, (None,)),
    differentiable=False,
    samples="L([2, 0, 1]); I(0)",
)
def repeated_positions(repeats: Tensor, _: int | None) -> Tensor:
    places = aten.arange(int(repeats.sum()), device=repeats.device)
    return aten.searchsorted(repeats.cumsum(0), places, right=True).to(repeats.dtype)


@decomposition(
    unary("repeat_interleave.self_Tensor", "Tensor repeats", "int? dim=None", _OUTPUT_SIZE),
    unary("repeat_interleave.self_int", "SymInt repeats", "int? dim=None", _OUTPUT_SIZE),
    typing=same_dtype,
    fixed=("repeats",),
    layout=Layout.ROW_MAJOR,
    samples="T(2, 3), 2; T(2, 3), 2, -2; T(), 3; T(2, 3), L([2, 0, 1]), 1; T(2), L(2); T(2), 0",
)
def repeat_interleave(self: Tensor, repeats: Any, dim: int | None, output_size: Any) -> Tensor:
    source, at = (self.flatten(), 0) if dim is None else (self, dim % self.dim())
    size = source.size()
    if is_tensor(repeats):
        positions = aten.repeat_interleave(repeats.expand([size[at]]), output_size=output_size)
        return source.index_select(at, positions)
    copies = source.unsqueeze(at + 1).expand(size[: at + 1] + [repeats] + size[at + 1 :])
    return copies.clone(memory_format=0).flatten(at, at + 1)
