"""Ops that cut a tensor into a list of views."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from irc.ir import types
from irc.ir.nodes import Value
from irc.ir.op import Sharing
from irc.ir.types import Type, tensor
from irc.ops.indexing import as_ints
from irc.ops.inference import axis, of_rank, same_rank
from irc.ops.registry import declare, decomposition, rule
from irc.script import Rule, Tensor, aten, known, original, some


def split_schema(name: str, *more: str) -> str:
    return f"aten::{name}({', '.join(['Tensor(a -> *) self', *more])}) -> Tensor(a)[]"


_is_dense = known(lambda grads: grads.item.kind == "Tensor")  # No item can be None.


def _rejoined(
    join: Any, grads: list[Tensor], self: Tensor, dim: int, size_of: Callable[[int], list[int]]
) -> Tensor:
    """The gradients of the pieces in one tensor, with zeros for those that have none."""

    def zeros(size: list[int]) -> Tensor:
        return aten.zeros(size, dtype=self.dtype, device=self.device)

    if _is_dense(grads):
        return join(grads, dim) if len(grads) > 0 else zeros(self.size())
    is_absent = True
    for grad in grads:
        is_absent &= grad is None
    if is_absent:
        return None
    return join([zeros(size_of(i)) if g is None else some(g) for i, g in enumerate(grads)], dim)


def _unbind_type(self: Value, dim: Value) -> Type:
    shape, at = self.type.shape, axis(dim, self.type.rank)
    if shape is None or at is None:
        return types.list_of(tensor(self.type.dtype, shape and of_rank(len(shape) - 1)))
    return types.list_of(tensor(self.type.dtype, shape[:at] + shape[at + 1 :]), shape[at])


@rule(
    split_schema("unbind.int", "int dim=0"),
    typing=_unbind_type,
    samples="T(2, 3); T(2, 3), -1; T(2); T(0, 2)",
)
def unbind(self: Tensor, dim: int) -> Rule:
    def size_of(index: int) -> list[int]:
        size, at = self.size(), dim + self.dim() if dim < 0 else dim
        return size[:at] + size[at + 1 :]

    def backward(grads: list[Tensor]) -> Tensor:
        return _rejoined(aten.stack, grads, self, dim, size_of)

    return original(), backward


@unbind.decomposition
def selections(self: Tensor, dim: int) -> list[Tensor]:
    return [self.select(dim, index) for index in range(self.size(dim))]


def _pieces_rule(self: Tensor, dim: int, width_of: Callable[[int], int]) -> Rule:
    def size_of(index: int) -> list[int]:
        size: list[int] = self.size()
        size[dim] = width_of(index)
        return size

    def backward(grads: list[Tensor]) -> Tensor:
        return _rejoined(aten.cat, grads, self, dim, size_of)

    return original(), backward


def _pieces_type(self: Value, how: Value, dim: Value) -> Type:
    return types.list_of(same_rank(self), how.type.length if how.type.kind == "List" else None)


_PIECES: dict[str, Any] = {"typing": _pieces_type, "sharing": Sharing.VIEW}


def _even_rule(self: Tensor, split_size: int, dim: int) -> Rule:
    def width_of(index: int) -> int:
        return min(split_size, self.size(dim) - index * split_size)

    return _pieces_rule(self, dim, width_of)


@declare(
    split_schema("split.Tensor", "SymInt split_size", "int dim=0"),
    split_schema("unsafe_split.Tensor", "SymInt split_size", "int dim=0"),
    rule=_even_rule,
    samples="T(5, 2), 2; T(2, 4), 2, -1; T(0), 0; T(2), 3",
    **_PIECES,
).decomposition
def split(self: Tensor, split_size: int, dim: int) -> list[Tensor]:
    starts = range(0, max(self.size(dim), 1), max(split_size, 1))
    return [self.slice(dim, start, start + split_size) for start in starts]


@rule(
    *(
        split_schema(name, "SymInt[] split_sizes", "int dim=0")
        for name in ("split.sizes", "split_with_sizes", "unsafe_split_with_sizes")
    ),
    samples="T(5, 2), [2, 0, 3]; T(2, 3), [3], -1",
    **_PIECES,
)
def split_with_sizes(self: Tensor, split_sizes: list[int], dim: int) -> Rule:
    def width_of(index: int) -> int:
        return split_sizes[index]

    return _pieces_rule(self, dim, width_of)


@split_with_sizes.decomposition
def consecutive_slices(self: Tensor, split_sizes: list[int], dim: int) -> list[Tensor]:
    if sum(split_sizes) != self.size(dim):
        raise ValueError("the sizes of a split must add up to the size of the dimension")
    pieces, start = [], 0
    for width in split_sizes:
        pieces.append(self.slice(dim, start, start + width))
        start += width
    return pieces


def _chunk_width(self: Tensor, chunks: int, dim: int) -> Any:
    return (self.size(dim) + (chunks - 1)) // chunks


@rule(
    *(split_schema(name, "int chunks", "int dim=0") for name in ("chunk", "unsafe_chunk")),
    samples="T(5, 2), 2; T(2, 4), 3, -1; T(0), 2",
    **_PIECES,
)
def chunk(self: Tensor, chunks: int, dim: int) -> Rule:
    def width_of(index: int) -> int:
        width = _chunk_width(self, chunks, dim)
        return min(width, self.size(dim) - index * width)

    return _pieces_rule(self, dim, width_of)


@chunk.decomposition
def chunk_as_slices(self: Tensor, chunks: int, dim: int) -> list[Tensor]:
    width = _chunk_width(self, chunks, dim)
    count = chunks if width == 0 else (self.size(dim) + width - 1) // width
    return [self.slice(dim, i * width, (i + 1) * width) for i in range(count)]


# NumPy's ways to split

_CUTS: dict[str, Any] = {"typing": lambda self, *_: types.list_of(same_rank(self))}


@decomposition(
    split_schema("tensor_split.sections", "SymInt sections", "int dim=0"),
    samples="T(5, 2), 3; T(2, 2), 3, -1",
    **_CUTS,
)
def into_sections(self: Tensor, sections: int, dim: int) -> list[Tensor]:
    width, longer = self.size(dim) // sections, self.size(dim) % sections
    return self.split_with_sizes([width + int(i < longer) for i in range(sections)], dim)


@decomposition(
    split_schema("tensor_split.indices", "SymInt[] indices", "int dim=0"),
    samples="T(5, 2), [1, 3]; T(2, 4), [3, 1, -1, 9], -1; T(2), []",
    **_CUTS,
)
def at_indices(self: Tensor, indices: list[int], dim: int) -> list[Tensor]:
    starts, ends = [0] + indices, indices + [self.size(dim)]
    return [self.slice(dim, start, end) for start, end in zip(starts, ends)]


@decomposition(
    split_schema("tensor_split.tensor_indices_or_sections", "Tensor cuts", "int dim=0"),
    fixed=("cuts",),
    samples="T(5), L(2); T(5), L([1, 3])",
    **_CUTS,
)
def as_tensor_says(self: Tensor, cuts: Tensor, dim: int) -> list[Tensor]:
    if cuts.dim() == 0:
        return self.tensor_split(int(cuts), dim)
    return self.tensor_split(as_ints(cuts), dim)


def _along_axis(name: str, dim: int) -> None:
    @decomposition(
        split_schema(f"{name}.int", "int sections"),
        split_schema(f"{name}.array", "int[] indices"),
        samples="T(2, 4, 2), 2; T(3, 2, 3), [1, 2]" + "; T(4), 2" * (name == "hsplit"),
        **_CUTS,
    )
    def split_along(self: Tensor, cuts: Any) -> list[Tensor]:
        return self.tensor_split(cuts, 0 if dim == 1 and self.dim() == 1 else dim)


_along_axis("vsplit", 0)
_along_axis("hsplit", 1)
_along_axis("dsplit", 2)
