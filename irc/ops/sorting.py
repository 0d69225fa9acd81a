"""Sorting, and what rests on it. Equal elements keep their order, and NaN counts as largest."""

from __future__ import annotations

from typing import Any

from irc.ir.dtypes import DType
from irc.ir.nodes import Value
from irc.ir.op import Layout
from irc.ir.types import Type, tensor
from irc.ops.extremes import PICKS, TIES, pick_rule, pick_types, picked
from irc.ops.inference import of_rank
from irc.ops.registry import declare, decomposition, rule, unary
from irc.script import Rule, Tensor

_ORDER = "int dim=-1, bool descending=False"
_PICKING: dict[str, Any] = dict(results=1, layout=Layout.FOLLOWS)
_POSITIONS: dict[str, Any] = dict(
    typing=lambda self, *_: tensor(DType.Long, self.type.shape), differentiable=False
)


def _sorted_types(self: Value, *_: Value) -> tuple[Type, Type]:
    return tensor(self.type.dtype, self.type.shape), tensor(DType.Long, self.type.shape)


@decomposition(unary("argsort", _ORDER), samples="T(2, 3); T(3, 2), 0, True", **_POSITIONS)
def argsort(self: Tensor, dim: int, descending: bool) -> Tensor:
    return self.argsort(stable=True, dim=dim, descending=descending)


declare(
    unary("argsort.stable", "*", "bool stable", _ORDER),
    samples=f"{TIES}, stable=True; V([1.0, nan, 1.0, nan, 2.0]), stable=True, descending=True",
    **_POSITIONS,
)


@rule(
    f"aten::sort(Tensor self, {_ORDER}) -> {PICKS}",
    typing=_sorted_types,
    samples=f"T(2, 3); T(3, 2), 0, True; T(); T(0, 2); {TIES}",
    **_PICKING,
)
def sort(self: Tensor, dim: int, descending: bool) -> Rule:
    return pick_rule(self, dim)


@sort.decomposition
def in_order(self: Tensor, dim: int, descending: bool) -> tuple[Tensor, Tensor]:
    return picked(self, dim, self.argsort(dim, descending), True)


@rule(
    f"aten::sort.stable(Tensor self, *, bool? stable, {_ORDER}) -> {PICKS}",
    typing=_sorted_types,
    samples=f"{TIES}, stable=True, descending=True; T(3, 2), stable=None, dim=0",
    **_PICKING,
)
def stable_sort(self: Tensor, stable: bool | None, dim: int, descending: bool) -> Rule:
    return pick_rule(self, dim)


@stable_sort.decomposition
def in_stable_order(self: Tensor, stable: bool | None, dim: int, descending: bool) -> Any:
    return in_order(self, dim, descending)


def _ranked(self: Tensor, dim: int, start: int, count: int, descending: bool) -> Tensor:
    """The indices of `count` elements that are neighbours in sorted order."""
    order = self.argsort(dim, descending)
    if self.dim() == 0:
        return order
    if start < 0 or count < 0 or start + count > self.size(dim):
        raise IndexError("k is out of range for this dimension")
    return order.narrow(dim, start, count)


def _top_types(self: Value, *_: Value) -> tuple[Type, Type]:
    shape = of_rank(self.type.rank)
    return tensor(self.type.dtype, shape), tensor(DType.Long, shape)


@rule(
    "aten::topk(Tensor self, SymInt k, int dim=-1, bool largest=True, bool sorted=True)"
    f" -> {PICKS}",
    typing=_top_types,
    samples="T(2, 4), 2; T(4, 2), 3, 0, False; T(), 1; T(3), 0",
    **_PICKING,
)
def topk(self: Tensor, k: int, dim: int, *_: bool) -> Rule:
    return pick_rule(self, dim)


@topk.decomposition
def first_in_order(self: Tensor, k: int, dim: int, largest: bool, _: bool) -> Any:
    return picked(self, dim, _ranked(self, dim, 0, k, largest), True)


@rule(
    f"aten::kthvalue(Tensor self, SymInt k, int dim=-1, bool keepdim=False) -> {PICKS}",
    typing=lambda self, k, dim, keepdim: pick_types(self, dim, keepdim),
    samples="T(2, 4), 2; T(4, 2), 4, 0, True; T(), 1",
    **_PICKING,
)
def kthvalue(self: Tensor, k: int, dim: int, keepdim: bool) -> Rule:
    return pick_rule(self, dim, keepdim)


@kthvalue.decomposition
def kth_in_order(self: Tensor, k: int, dim: int, keepdim: bool) -> Any:
    return picked(self, dim, _ranked(self, dim, k - 1, 1, False), keepdim)
