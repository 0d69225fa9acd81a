"""Views of some of a tensor's elements, and the ops that put such a part back."""

from __future__ import annotations

from typing import Any

from irc.ir.builder import FOREVER, Builder
from irc.ir.emitter import UNKNOWN, constant
from irc.ir.nodes import NONE, ONE, ZERO, Value
from irc.ir.op import Layout, View
from irc.ir.types import Type
from irc.ops.inference import axis, of_rank, same, same_rank, sized_by
from irc.ops.registry import decomposition, rule
from irc.ops.views import view_schema, with_shape
from irc.script import Rule, Tensor, aten, internal, original


def _select_type(self: Value, dim: Value, index: Value) -> Type:
    shape, at = self.type.shape, axis(dim, self.type.rank)
    if shape is None or at is None:
        return with_shape(self, shape and of_rank(len(shape) - 1))
    return with_shape(self, shape[:at] + shape[at + 1 :])


@rule(
    view_schema("select.int", "int dim", "SymInt index"),
    typing=_select_type,
    view=View.PART,
    layout=Layout.FOLLOWS,
    samples="T(3, 4), 0, 1; T(3, 4), -1, -2; T(3), 0, 0",
)
def select(self: Tensor, dim: int, index: int) -> Rule:
    def backward(grad: Tensor) -> Tensor:
        return aten.select_backward(grad, self.size(), dim, index)

    return original(), backward


@decomposition(
    "aten::select_backward(Tensor grad_output, SymInt[] input_sizes, int dim, SymInt index)"
    " -> Tensor",
    typing=sized_by(1),
    samples="T(4), [3, 4], 0, 1",
)
def select_backward(grad_output: Tensor, input_sizes: list[int], dim: int, index: int) -> Tensor:
    return grad_output.new_zeros(input_sizes).select_scatter(grad_output, dim, index)


@decomposition(
    "aten::select_scatter(Tensor self, Tensor src, int dim, SymInt index) -> Tensor",
    typing=same,
    samples="T(3, 4), T(3), 1, -1",
)
def select_scatter(self: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    return internal.put(self, src, False, "aten::select/2", dim, index)


def _slice_type(self: Value, dim: Value, *bounds: Value) -> Type:
    shape, at = self.type.shape, axis(dim, self.type.rank)
    if shape is None or at is None:
        return same_rank(self)
    size, known = shape[at], [constant(bound) for bound in bounds]
    length = None if size is None or UNKNOWN in known else len(range(size)[slice(*known)])
    return with_shape(self, (*shape[:at], length, *shape[at + 1 :]))


BOUNDS = "int dim=0, SymInt? start=None, SymInt? end=None, SymInt step=1"


@rule(
    view_schema("slice.Tensor", BOUNDS),
    typing=_slice_type,
    view=View.PART,
    layout=Layout.FOLLOWS,
    samples="T(5, 4), 0, 1, None, 2; T(3, 4), -1, None, -1; T(3), 0, 2, 1; T(3), 0, -9, 9",
)
def slice_(self: Tensor, dim: int, start: int | None, end: int | None, step: int) -> Rule:
    def backward(grad: Tensor) -> Tensor:
        first = 0 if start is None else int(start)
        last = FOREVER if end is None else int(end)
        return aten.slice_backward(grad, self.size(), dim, first, last, step)

    return original(), backward


@slice_.fold
def whole_slice(
    out: Builder, self: Value, dim: Value, start: Value, end: Value, step: Value
) -> Any:
    return self if start in (NONE, ZERO) and end in (NONE, FOREVER) and step is ONE else None


@decomposition(
    "aten::slice_backward(Tensor grad_output, SymInt[] input_sizes, int dim, SymInt start, "
    "SymInt end, SymInt step) -> Tensor",
    typing=sized_by(1),
    samples="T(2, 4), [5, 4], 0, 1, 5, 2",
)
def slice_backward(grad_output: Tensor, input_sizes: list[int], *bounds: int) -> Tensor:
    return grad_output.new_zeros(input_sizes).slice_scatter(grad_output, *bounds)


@decomposition(
    f"aten::slice_scatter(Tensor self, Tensor src, {BOUNDS}) -> Tensor",
    typing=same,
    samples="T(5, 2), T(2, 2), 0, 1, None, 2",
)
def slice_scatter(self: Tensor, src: Tensor, *bounds: Any) -> Tensor:
    return internal.put(self, src, False, "aten::slice/4", *bounds)


@decomposition(
    view_schema("narrow", "int dim", "SymInt start", "SymInt length"),
    typing=same_rank,
    view=View.PART,
    layout=Layout.FOLLOWS,
    samples="T(5, 2), 0, 1, 3; T(2, 5), -1, -2, 2",
)
def narrow(self: Tensor, dim: int, start: int, length: int) -> Tensor:
    first = start + self.size(dim) if start < 0 else start
    return self.slice(dim, first, first + length)


@decomposition(
    view_schema("narrow.Tensor", "int dim", "Tensor start", "SymInt length"),
    typing=same_rank,
    fixed=("start",),
    layout=Layout.FOLLOWS,
    samples="T(5, 2), 0, L(1), 3",
)
def narrow_from_tensor(self: Tensor, dim: int, start: Tensor, length: int) -> Tensor:
    return self.narrow(dim, int(start), length)


DIAGONAL = "int offset=0, int dim1=0, int dim2=1"


@rule(
    view_schema("diagonal", DIAGONAL),
    typing=lambda self, *_: with_shape(self, self.type.shape and of_rank(len(self.type.shape) - 1)),
    view=View.PART,
    samples="T(3, 4); T(3, 2, 4), -1, -1, 0",
)
def diagonal(self: Tensor, offset: int, dim1: int, dim2: int) -> Rule:
    def backward(grad: Tensor) -> Tensor:
        return aten.diagonal_backward(grad, self.size(), offset, dim1, dim2)

    return original(), backward


@decomposition(
    "aten::diagonal_backward(Tensor grad_output, SymInt[] input_sizes, int offset, int dim1, "
    "int dim2) -> Tensor",
    typing=sized_by(1),
    samples="T(3), [3, 4], 1, 0, 1",
)
def diagonal_backward(grad_output: Tensor, input_sizes: list[int], *where: int) -> Tensor:
    return grad_output.new_zeros(input_sizes).diagonal_scatter(grad_output, *where)


@decomposition(
    f"aten::diagonal_scatter(Tensor self, Tensor src, {DIAGONAL}) -> Tensor",
    typing=same,
    samples="T(3, 4), T(3), 1",
)
def diagonal_scatter(self: Tensor, src: Tensor, *where: int) -> Tensor:
    return internal.put(self, src, False, "aten::diagonal/3", *where)
