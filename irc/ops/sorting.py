"""Sorting, and what rests on it. Equal elements keep their order, and NaN counts as largest."""

from __future__ import annotations

import math
from typing import Any

from irc.ir.dtypes import DType
from irc.ir.emitter import constant
from irc.ir.nodes import Value
from irc.ir.op import Layout
from irc.ir.types import Type, tensor
from irc.ops.extremes import PICKS, TIES, pick_rule, pick_types, picked, sorted_types, whole_rule
from irc.ops.inference import of_rank, same
from irc.ops.reducing import OVER_DIM, count_over
from irc.ops.reductions import shifted_in
from irc.ops.registry import declare, decomposition, rule, unary
from irc.script import Rule, Tensor, aten

_ORDER = "int dim=-1, bool descending=False"
_PICKING: dict[str, Any] = {"results": 1, "layout": Layout.FOLLOWS}
_POSITIONS: dict[str, Any] = {
    "typing": lambda self, *_: tensor(DType.Long, self.type.shape),
    "differentiable": False,
}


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
    typing=sorted_types,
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
    typing=sorted_types,
    samples=f"{TIES}, stable=True, descending=True; T(3, 2), stable=None, dim=0",
    **_PICKING,
)
def stable_sort(self: Tensor, stable: bool | None, dim: int, descending: bool) -> Rule:
    return pick_rule(self, dim)


@stable_sort.decomposition
def in_stable_order(self: Tensor, stable: bool | None, dim: int, descending: bool) -> Any:
    return in_order(self, dim, descending)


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
    if not 1 <= k <= count_over(self, [dim]):
        raise IndexError("k is out of range for this dimension")
    order = self.argsort(dim)
    return picked(self, dim, order if self.dim() == 0 else order.narrow(dim, k - 1, 1), keepdim)


@decomposition(unary("msort"), typing=same, layout=Layout.FOLLOWS, samples="T(3, 2)")
def msort(self: Tensor) -> Tensor:
    return self.sort(0)[0]


# Medians and modes


def _median_along(self: Tensor, dim: int, keepdim: bool, skips_nan: bool) -> Any:
    """The lower of two middle elements."""
    order, missing = self.argsort(dim), self.isnan().sum([dim], True)
    present = count_over(self, [dim]) - missing
    middle = (present - 1).clamp_min(0) // 2
    if skips_nan:
        rank = middle.masked_fill(present == 0, (count_over(self, [dim]) - 1) // 2)
    else:
        rank = aten.where(missing > 0, present, middle)  # The first NaN.
    return picked(self, dim, order.gather(dim, rank), keepdim)


def _median(name: str) -> None:
    skips_nan = name == "nanmedian"
    gaps = "V([[nan, 2.0, 1.0, 3.0], [1.0, 1.0, 1.0, 2.0], [0.0, nan, 4.0, nan]])"

    @declare(
        unary(name),
        rule=whole_rule,
        typing=lambda self: tensor(self.type.dtype, ()),
        samples=f"T(2, 3); T(); V([]); I(5); {gaps}",
    ).decomposition
    def whole(self: Tensor) -> Tensor:
        if self.numel() == 0:
            return self.new_full([], math.nan)
        return _median_along(self.flatten(), 0, False, skips_nan)[0]

    @declare(
        f"aten::{name}.dim(Tensor self, int dim, bool keepdim=False) -> {PICKS}",
        rule=pick_rule,
        typing=pick_types,
        samples=f"{OVER_DIM}; {gaps}, 1",
        **_PICKING,
    ).decomposition
    def along(self: Tensor, dim: int, keepdim: bool) -> Any:
        return _median_along(self, dim, keepdim, skips_nan)


_median("median")
_median("nanmedian")


@declare(
    f"aten::mode(Tensor self, int dim=-1, bool keepdim=False) -> {PICKS}",
    rule=pick_rule,
    typing=pick_types,
    samples=f"{OVER_DIM}; {TIES}; V([2.0, 1.0, 2.0, 1.0, 0.0])",
    **_PICKING,
).decomposition
def mode(self: Tensor, dim: int, keepdim: bool) -> Any:
    """The smallest of the most frequent values, at its last place."""
    order = self.argsort(dim)
    if self.dim() == 0:
        return self.clone(), order
    values, ranks = self.gather(dim, order), aten.ones_like(order).cumsum(dim)
    continues = values == shifted_in(values, dim, 0)
    run_starts = ranks.masked_fill(continues & (ranks > 1), 0).cummax(dim)[0]
    return picked(self, dim, order.gather(dim, (ranks - run_starts).argmax(dim, True)), keepdim)


# Searches


def _places_type(values: Value, out_int32: Value) -> Type:
    dtype = {False: DType.Long, True: DType.Int}.get(constant(out_int32))
    return tensor(dtype, values.type.shape if values.type.holds_tensor else ())


_SEARCH = "*, bool out_int32=False, bool right=False"

declare(
    *(
        f"aten::searchsorted.{kind}(Tensor sorted_sequence, {kind} self, {_SEARCH}, "
        "str? side=None, Tensor? sorter=None) -> Tensor"
        for kind in ("Tensor", "Scalar")
    ),
    typing=lambda sequence, values, out_int32, *_: _places_type(values, out_int32),
    differentiable=False,
    samples="L([1, 2, 2]), I(2, 3); L([[0, 1], [1, 2]]), I(2, 3), right=True, out_int32=True; "
    "L([2, 0, 1]), 1, side='right', sorter=L([1, 2, 0]); L([0, 1]), 0.5",
)


@decomposition(
    *(
        f"aten::bucketize.{kind}({kind} self, Tensor boundaries, {_SEARCH}) -> Tensor"
        for kind in ("Tensor", "Scalar")
    ),
    typing=lambda values, boundaries, out_int32, _: _places_type(values, out_int32),
    differentiable=False,
    samples="T(2, 3), L([-1, 0, 1]); 1, L([0, 1]), right=True",
)
def bucketize(self: Tensor, boundaries: Tensor, out_int32: bool, right: bool) -> Tensor:
    return aten.searchsorted(boundaries, self, out_int32=out_int32, right=right)
