"""Views of all of a tensor's elements: in another order, in another shape, or repeated."""

from __future__ import annotations

import math
from typing import Any

from irc.ir.builder import Builder
from irc.ir.emitter import UNKNOWN, constant
from irc.ir.nodes import NONE, Value
from irc.ir.op import Layout, Sharing, View
from irc.ir.types import Shape, Type, tensor
from irc.ops.gradients import summed_to
from irc.ops.inference import axis, of_rank, same, same_dtype, same_rank, shape_from, sized_by
from irc.ops.registry import declare, decomposition, rule
from irc.script import Rule, Tensor, original


def view_schema(name: str, *more: str) -> str:
    return f"aten::{name}({', '.join(['Tensor(a) self', *more])}) -> Tensor(a)"


def wrapped(dim: int, rank: int) -> int:
    """A dimension counted from the front. A scalar takes 0 and -1, as if it had one."""
    return dim % max(rank, 1)


def with_shape(self: Value, shape: Shape | None) -> Type:
    return tensor(self.type.dtype, shape)


# Orders of dimensions


def _permute_type(self: Value, dims: Value) -> Type:
    shape, order = self.type.shape, constant(dims)
    if shape is None or order is UNKNOWN:
        return with_shape(self, of_rank(dims.type.length if shape is None else len(shape)))
    return with_shape(self, tuple(shape[dim] for dim in order))


def inverse_permutation(dims: list[int]) -> list[int]:
    inverse = [0] * len(dims)
    for position, dim in enumerate(dims):
        inverse[dim] = position
    return inverse


@rule(
    view_schema("permute", "int[] dims"),
    typing=_permute_type,
    view=View.WHOLE,
    samples="T(2, 3, 4), [2, 0, -2]; T(), []",
)
def permute(self: Tensor, dims: list[int]) -> Rule:
    def backward(grad: Tensor) -> Tensor:
        return grad.permute(inverse_permutation(dims))

    return original(), backward


def _transpose_type(self: Value, dim0: Value, dim1: Value) -> Type:
    shape, first, second = self.type.shape, axis(dim0, self.type.rank), axis(dim1, self.type.rank)
    if not shape or first is None or second is None:
        return same_rank(self)
    swap = {first: second, second: first}
    return with_shape(self, tuple(shape[swap.get(dim, dim)] for dim in range(len(shape))))


@rule(
    view_schema("transpose.int", "int dim0", "int dim1"),
    typing=_transpose_type,
    view=View.WHOLE,
    samples="T(2, 3, 4), 0, -1; T(), 0, -1; T(3), 0, 0",
)
def transpose(self: Tensor, dim0: int, dim1: int) -> Rule:
    def backward(grad: Tensor) -> Tensor:
        return grad.transpose(dim0, dim1)

    return original(), backward


@rule(
    view_schema("t"),
    typing=lambda self: with_shape(self, self.type.shape and self.type.shape[::-1]),
    view=View.WHOLE,
    samples="T(2, 3); T(3); T()",
)
def t(self: Tensor) -> Rule:
    def backward(grad: Tensor) -> Tensor:
        return grad.t()

    return original(), backward


@t.decomposition
def t_as_transpose(self: Tensor) -> Tensor:
    return self.transpose(0, -1)


@t.fold
def twice_transposed(out: Builder, self: Value) -> Value | None:
    inner = out.definition(self, "aten::t")
    return inner.inputs[0] if inner else None


@decomposition(
    *map(view_schema, ("mT", "mH", "adjoint")),
    typing=same_rank,
    view=View.WHOLE,
    samples="T(2, 3, 4)",
)
def matrix_transpose(self: Tensor) -> Tensor:
    return self if self.dim() == 0 else self.transpose(-2, -1)


@decomposition(
    *map(view_schema, ("numpy_T", "matrix_H")), typing=same_rank, view=View.WHOLE, samples="T(2, 3)"
)
def reversed_dimensions(self: Tensor) -> Tensor:
    return self.permute([self.dim() - 1 - dim for dim in range(self.dim())])


@decomposition(
    view_schema("alias"),
    typing=same,
    view=View.WHOLE,
    layout=Layout.FOLLOWS,
    samples="T(2)",
)
def same_memory(self: Tensor) -> Tensor:
    return self


# Dimensions of size one


def _unsqueeze_type(self: Value, dim: Value) -> Type:
    shape = self.type.shape
    if shape is None:
        return same_dtype(self)
    at = axis(dim, len(shape) + 1)
    return with_shape(
        self, of_rank(len(shape) + 1) if at is None else (*shape[:at], 1, *shape[at:])
    )


@rule(
    view_schema("unsqueeze", "int dim"),
    typing=_unsqueeze_type,
    view=View.WHOLE,
    layout=Layout.FOLLOWS,
    samples="T(2, 3), 1; T(2), -1; T(), 0",
)
def unsqueeze(self: Tensor, dim: int) -> Rule:
    def backward(grad: Tensor) -> Tensor:
        return grad.select(dim, 0)

    return original(), backward


def _squeeze_type(self: Value, dims: Value | None = None) -> Type:
    shape, chosen = self.type.shape, constant(dims) if dims else None
    if not shape or chosen is UNKNOWN:
        return with_shape(self, () if shape == () else None)
    every = range(len(shape))
    at = every if chosen is None else [chosen] if isinstance(chosen, int) else chosen
    at = [every[dim] for dim in at]
    if any(shape[dim] is None for dim in at):
        return same_dtype(self)
    return with_shape(self, tuple(n for dim, n in enumerate(shape) if n != 1 or dim not in at))


def reshape_rule(self: Tensor, *_: Any) -> Rule:
    def backward(grad: Tensor) -> Tensor:
        return grad.reshape(self.size())

    return original(), backward


declare(
    view_schema("squeeze"),
    view_schema("squeeze.dim", "int dim"),
    view_schema("squeeze.dims", "int[] dim"),
    rule=reshape_rule,
    typing=_squeeze_type,
    view=View.WHOLE,
    layout=Layout.FOLLOWS,
    samples="T(1, 3, 1); T(1, 3), 0; T(2, 3), -1; T(), 0; T(1, 3, 1), [1, -1]",
)


# New shapes


def _reshape_type(self: Value, size: Value) -> Type:
    shape, old = shape_from(size), self.type.shape
    if shape and old is not None and None not in old and constant(size) is not UNKNOWN:
        count, given = (math.prod(n for n in each if n is not None) for each in (old, shape))
        shape = tuple(count // given if n is None else n for n in shape)
    return with_shape(self, shape)


RESHAPES: dict[str, Any] = {"view": View.RESHAPE, "layout": Layout.FOLLOWS, "linear": True}

reshape = declare(
    view_schema("reshape", "SymInt[] shape"),
    rule=reshape_rule,
    typing=_reshape_type,
    sharing=Sharing.MAYBE,
    samples="T(2, 6), [3, -1]; T(1), []; T(0, 3), [3, 0]",
    **RESHAPES,
)


@reshape.fold
def same_shape(out: Builder, self: Value, size: Value) -> Value | None:
    sized = out.definition(size, "aten::size")
    return (
        self if constant(size) == self.type.shape or (sized and sized.inputs[0] is self) else None
    )


@declare(
    view_schema("view", "SymInt[] size"),
    view_schema("_unsafe_view", "SymInt[] size"),
    rule=reshape_rule,
    typing=_reshape_type,
    samples="T(2, 6), [3, -1]",
    **RESHAPES,
).decomposition
def view(self: Tensor, size: list[int]) -> Tensor:
    return self.reshape(size)


def _like_other(self: Value, other: Value) -> Type:
    return with_shape(self, other.type.shape)


for _name, _sharing in (("view_as", Sharing.VIEW), ("reshape_as", Sharing.MAYBE)):

    @decomposition(
        view_schema(_name, "Tensor other"),
        typing=_like_other,
        fixed=("other",),
        sharing=_sharing,
        samples="T(2, 3), T(6)",
        **RESHAPES,
    )
    def reshape_as(self: Tensor, other: Tensor) -> Tensor:
        return self.reshape(other.size())


def _flatten_type(self: Value, start_dim: Value, end_dim: Value) -> Type:
    rank = self.type.rank
    first, last = axis(start_dim, rank), axis(end_dim, rank)
    if rank is None or first is None or last is None:
        return with_shape(
            self, (None,) if (constant(start_dim), constant(end_dim)) == (0, -1) else None
        )
    return with_shape(self, of_rank(max(rank, 1) - (last - first)))


def _spans_one(self: Tensor, start_dim: int, end_dim: int) -> bool:
    return self.dim() > 0 and wrapped(start_dim, self.dim()) == wrapped(end_dim, self.dim())


@declare(
    view_schema("flatten.using_ints", "int start_dim=0", "int end_dim=-1"),
    returns_self=_spans_one,
    rule=reshape_rule,
    typing=_flatten_type,
    sharing=Sharing.MAYBE,
    samples="T(2, 3, 4), 1; T(); T(2, 0, 4), 0, -2; T(3)",
    **RESHAPES,
).decomposition
def flatten(self: Tensor, start_dim: int, end_dim: int) -> Tensor:
    sizes = self.size()
    first, last = wrapped(start_dim, len(sizes)), wrapped(end_dim, len(sizes)) + 1
    return self.reshape(sizes[:first] + [math.prod(sizes[first:last])] + sizes[last:])


def _unflatten_type(self: Value, dim: Value, sizes: Value) -> Type:
    rank, count = self.type.rank, sizes.type.length
    return with_shape(self, None if rank is None or count is None else of_rank(rank + count - 1))


@declare(
    view_schema("unflatten.int", "int dim", "SymInt[] sizes"),
    rule=reshape_rule,
    typing=_unflatten_type,
    samples="T(2, 6), -1, [2, -1]; T(4, 0), 0, [-1, 2]",
    **RESHAPES,
).decomposition
def unflatten(self: Tensor, dim: int, sizes: list[int]) -> Tensor:
    old, at = self.size(), wrapped(dim, self.dim())
    inferred = [old[at] // -math.prod(sizes) if size == -1 else size for size in sizes]
    return self.reshape(old[:at] + inferred + old[at + 1 :])


# Broadcasting


@rule(
    view_schema("expand", "SymInt[] size", "*", "bool implicit=False"),
    typing=sized_by(1),
    layout=Layout.FOLLOWS,
    samples="T(3, 1), [2, -1, 4]; T(), [2]; T(1), [0]",
)
def expand(self: Tensor, size: list[int], implicit: bool) -> Rule:
    def backward(grad: Tensor) -> Tensor:
        return summed_to(grad, self)

    return original(), backward


expand.fold(lambda out, self, size, implicit: same_shape(out, self, size))


@decomposition(
    view_schema("expand_as", "Tensor other"),
    typing=_like_other,
    fixed=("other",),
    layout=Layout.FOLLOWS,
    samples="T(3, 1), T(2, 3, 4)",
)
def expand_as(self: Tensor, other: Tensor) -> Tensor:
    return self.expand(other.size())


@rule(
    "aten::_grad_sum_to_size(Tensor(a) self, int[]? size) -> Tensor(a)",
    typing=lambda self, size: same(self) if size is NONE else with_shape(self, shape_from(size)),
    sharing=Sharing.MAYBE,
    linear=True,
    samples="T(2, 3, 4), [3, 1]; T(2), []; T(2), None; T(2, 3), [2, 3]",
)
def sum_to_size(self: Tensor, size: list[int] | None) -> Rule:
    def backward(grad: Tensor) -> Tensor:
        return grad.expand(self.size())

    return original(), backward


@sum_to_size.returns_self
def already_of_size(self: Tensor, size: list[int] | None) -> bool:
    return size is None or self.size() == size


@sum_to_size.fold
def needless_sum(out: Builder, self: Value, size: Value) -> Value | None:
    earlier = out.definition(self, "aten::_grad_sum_to_size")
    if size is NONE or (earlier and earlier.inputs[1] is size):
        return self
    return same_shape(out, self, size)
