"""Other spellings of the views in `views.py` and `splits.py`, and their copying twins."""

from __future__ import annotations

from typing import Any

from irc.ir.dtypes import DType
from irc.ir.op import Layout, Sharing, View
from irc.ir.types import tensor
from irc.ops.inference import same, same_dtype, same_rank, sized_by
from irc.ops.parts import BOUNDS, DIAGONAL
from irc.ops.registry import always, declare, decomposition, unary
from irc.ops.views import RESHAPES, already_of_size, view_schema
from irc.script import Tensor, aten, operator


@decomposition(
    view_schema("swapaxes", "int axis0", "int axis1"),
    view_schema("swapdims", "int dim0", "int dim1"),
    typing=same_rank,
    view=View.WHOLE,
    samples="T(2, 3, 4), 0, -1",
)
def swapaxes(self: Tensor, dim0: int, dim1: int) -> Tensor:
    return self.transpose(dim0, dim1)


@decomposition(
    view_schema("broadcast_to", "SymInt[] size"),
    typing=sized_by(1),
    layout=Layout.FOLLOWS,
    samples="T(3, 1), [2, 3, 2]",
)
def broadcast_to(self: Tensor, size: list[int]) -> Tensor:
    return self.expand(size)


@decomposition(
    unary("sum_to_size", "SymInt[] size"),
    returns_self=already_of_size,
    sharing=Sharing.MAYBE,
    samples="T(2, 3, 2), [3, 1]; T(2), [2]; T(2), []; B(2), [1]; B(2), [2]",
    layout=Layout.FOLLOWS,
)
def sum_to_size(self: Tensor, size: list[int]) -> Tensor:
    if not self.is_floating_point() and self.size() != size:
        self = self.to(DType.Long)
    return aten._grad_sum_to_size(self, size)


@decomposition(
    view_schema("ravel"),
    typing=lambda self: tensor(self.type.dtype, (None,)),
    sharing=Sharing.MAYBE,
    samples="T(2, 3); T()",
    **RESHAPES,
)
def ravel(self: Tensor) -> Tensor:
    return self.flatten()


def _at_least(rank: int) -> None:
    name = f"atleast_{rank}d"

    def padded(self: Tensor) -> Tensor:
        if self.dim() >= rank:
            return self
        if self.dim() == 0:
            return self.reshape([1] * rank)
        matrix = self.unsqueeze(0) if self.dim() == 1 else self
        return matrix.unsqueeze(-1) if rank == 3 else matrix

    def has_rank(self: Tensor) -> bool:
        return self.dim() >= rank

    declare(
        unary(name),
        decomposition=padded,
        returns_self=has_rank,
        typing=same_dtype,
        sharing=Sharing.MAYBE,
        samples="T(); T(2); T(2, 3); T(1, 2, 3)",
        **RESHAPES,
    )

    @decomposition(
        f"aten::{name}.Sequence(Tensor[] tensors) -> Tensor[]",
        sharing=Sharing.MAYBE,
        samples="[T(), T(2), T(2, 3)]",
    )
    def each_padded(tensors: list[Tensor]) -> list[Tensor]:
        return [padded(each) for each in tensors]


for _rank in (1, 2, 3):
    _at_least(_rank)


def _expanded(self: Tensor, size: list[int], implicit: bool) -> Tensor:
    return self.expand(size)


def _copying(view: str, parameters: str, samples: str, result: str = "Tensor") -> None:
    """Declare `<view>_copy`. `view` may name an overload."""
    name, dot, overload = view.partition(".")
    viewed = {"view": operator("reshape"), "expand": _expanded}.get(name) or operator(name)
    gives_list = result != "Tensor"

    @decomposition(
        f"aten::{name}_copy{dot}{overload}(Tensor self{parameters}) -> {result}",
        layout=Layout.ROW_MAJOR,
        samples=samples,
    )
    def copy(self: Tensor, *args: Any) -> Any:
        if gives_list:
            return [piece.clone(memory_format=0) for piece in viewed(self, *args)]
        return viewed(self, *args).clone(memory_format=0)


_copying("alias", "", "T(2)")
_copying("lift_fresh", "", "T(2)")
_copying("t", "", "T(2, 3)")
_copying("squeeze", "", "T(1, 2)")
_copying("squeeze.dim", ", int dim", "T(1, 2), 0")
_copying("squeeze.dims", ", int[] dim", "T(1, 2), [0, 1]")
_copying("unsqueeze", ", int dim", "T(2), 1")
_copying("transpose.int", ", int dim0, int dim1", "T(2, 3), 0, 1")
_copying("permute", ", int[] dims", "T(2, 3), [1, 0]")
_copying("view", ", SymInt[] size", "T(2, 3), [-1]")
_copying("expand", ", SymInt[] size, *, bool implicit=False", "T(2), [3, 2]")
_copying("select.int", ", int dim, SymInt index", "T(2, 3), 1, 1")
_copying("slice.Tensor", f", {BOUNDS}", "T(4), 0, 1")
_copying("narrow", ", int dim, SymInt start, SymInt length", "T(4), 0, 1, 2")
_copying("diagonal", f", {DIAGONAL}", "T(3, 3), 1")
_copying("unfold", ", int dimension, int size, int step", "T(4), 0, 2, 1")
_copying("unbind.int", ", int dim=0", "T(2, 3)", "Tensor[]")
_copying("split.Tensor", ", SymInt split_size, int dim=0", "T(3), 2", "Tensor[]")
_copying("split_with_sizes", ", SymInt[] split_sizes, int dim=0", "T(3), [1, 2]", "Tensor[]")


# On real tensors these give their operand back.


@decomposition(
    *(
        f"aten::{name}(Tensor(a) self) -> Tensor(a)"
        for name in "positive real conj resolve_conj resolve_neg lift_fresh".split()
    ),
    unary("conj_physical"),
    typing=same,
    linear=True,
    sharing=Sharing.VIEW,
    view=View.WHOLE,
    layout=Layout.FOLLOWS,
    returns_self=always,
    samples="T(2, 3); I(2)",
)
def itself(self: Tensor) -> Tensor:
    return self
