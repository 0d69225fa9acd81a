"""Distinct values, counts and membership. PyTorch differentiates none of these."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from irc.ir.dtypes import DType
from irc.ir.nodes import Value
from irc.ir.op import Script
from irc.ir.types import Type, tensor
from irc.ops.gradients import no_derivative
from irc.ops.registry import Declaration, declare, decomposition, unary
from irc.script import Tensor, aten, is_tensor


def _distinct_slices(self: Tensor, dim: int, sorts: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The slices, which of them each old one is, and how often each occurs."""
    rows = self.movedim(dim, 0).unsqueeze(-1).flatten(1)
    order = aten._dim_arange(rows, 0)
    for column in range(rows.size(1) if sorts else 0):
        order = order[rows[:, -1 - column][order].argsort(stable=True)]
    rows = rows[order]
    changes = (rows[1:] != rows[:-1]).any(1)
    is_first = aten.cat([changes.new_ones([min(rows.size(0), 1)]), changes])
    groups, firsts = is_first.cumsum(0) - 1, order[is_first]
    counts = aten.zeros_like(firsts).index_add(0, groups, aten.ones_like(groups))
    return self.index_select(dim, firsts), groups.index_put([order], groups), counts


def _distinct_elements(self: Tensor, sorts: bool, with_inverse: bool, with_counts: bool) -> Any:
    values, inverse, counts = _distinct_slices(self.flatten(), 0, sorts)
    inverse = inverse.reshape(self.size()) if with_inverse else inverse.new_zeros([0])
    return values, inverse, counts if with_counts else counts.new_zeros([0])


def _unique(
    name: str, parameters: str, samples: str, results: int = 3
) -> Callable[[Script], Declaration]:
    def typing(self: Value, *_: Value) -> tuple[Type, ...]:
        return (tensor(self.type.dtype), tensor(DType.Long), tensor(DType.Long, (None,)))[:results]

    return decomposition(
        f"aten::{name}(Tensor self, {parameters}) -> ({', '.join(['Tensor'] * results)})",
        rule=no_derivative,
        typing=typing,
        results=1,
        samples=samples,
    )


_EXTRAS = "bool return_inverse=False, bool return_counts=False"


@_unique("_unique", "bool sorted=True, bool return_inverse=False", "I(2, 3), True, True", 2)
def unique_with_inverse(self: Tensor, _: bool, with_inverse: bool) -> Any:
    return _distinct_elements(self, True, with_inverse, False)[:2]


@_unique("_unique2", f"bool sorted=True, {_EXTRAS}", "I(5); I(2, 3), True, True, True; I(0)")
def unique(self: Tensor, _: bool, with_inverse: bool, with_counts: bool) -> Any:
    return _distinct_elements(self, True, with_inverse, with_counts)


@_unique("unique_dim", f"int dim, bool sorted=True, {_EXTRAS}", "I(2, 9), -1, True, True, True")
def unique_slices(self: Tensor, dim: int, *_: bool) -> Any:
    return _distinct_slices(self, dim, True)


@_unique(
    "unique_consecutive",
    f"{_EXTRAS}, int? dim=None",
    "I(3, 3), True, True; I(9, 1), True, True, 0",
)
def unique_runs(self: Tensor, with_inverse: bool, with_counts: bool, dim: int | None) -> Any:
    if dim is None:
        return _distinct_elements(self, False, with_inverse, with_counts)
    return _distinct_slices(self, int(dim), False)


def _bins_type(self: Value, weights: Value, _: Value) -> Type:
    return tensor(None if weights.type.holds_tensor else DType.Long, (None,))


@declare(
    unary("bincount", "Tensor? weights=None", "SymInt minlength=0"),
    rule=no_derivative,
    typing=_bins_type,
    fixed=("self",),
    samples="I(5); I(0); I(3), I(3), 6",
).decomposition
def bincount(self: Tensor, weights: Tensor, minlength: int) -> Tensor:
    length = minlength if self.numel() == 0 else max(int(self.max()) + 1, minlength)
    if weights is None:
        shares = aten.ones_like(self, dtype=DType.Long)
    else:
        shares = weights.to(DType.Float if weights.dtype == DType.Float else DType.Double)
    return shares.new_zeros([length]).index_add(0, self.to(DType.Long), shares)


@decomposition(
    *(
        f"aten::isin.{first}_{second}({first} elements, {second} test_elements, *, "
        "bool assume_unique=False, bool invert=False) -> Tensor"
        for first, second in (("Tensor", "Tensor"), ("Tensor", "Scalar"), ("Scalar", "Tensor"))
    ),
    typing=lambda elements, *_: tensor(DType.Bool, elements.type.shape),
    differentiable=False,
    samples="I(2, 3), L([[0], [2]]); I(3), 1, invert=True; 1, I(3); I(2), I(0); "
    "V([nan, inf, 1.0, 2.0]), V([nan, 1.0, nan]); V([0.5, 1.0]), L([1, 0])",
)
def isin(elements: Any, test_elements: Any, _: bool, invert: bool) -> Tensor:
    if not is_tensor(test_elements):
        found = elements == test_elements
    elif not is_tensor(elements):
        found = (test_elements == elements).any()
    elif test_elements.numel() == 0:
        found = aten.zeros_like(elements, dtype=DType.Bool)
    else:
        ordered = test_elements.flatten().sort()[0]
        searchable = ordered.nan_to_num(math.inf, math.inf, -math.inf)
        places = aten.searchsorted(searchable, elements.contiguous())
        found = ordered.take(places.clamp_max(ordered.size(0) - 1)) == elements
    return ~found if invert else found


@decomposition(
    unary("histc", "int bins=100", "Scalar min=0", "Scalar max=0"),
    typing=lambda self, *_: tensor(self.type.dtype, (None,)),
    differentiable=False,
    samples="T(2, 9), 4; T(9), 3, -1, 1; V([2, 2]), 3; V([0, 1, 2, 3, nan]), 3, 0, 3",
)
def histogram(self: Tensor, bins: int, lowest: float, highest: float) -> Tensor:
    low, high = float(lowest), float(highest)
    if low == high and self.numel() > 0:
        low, high = float(self.min()), float(self.max())
    if low == high:
        low, high = low - 1, high + 1
    inside = self.masked_select((self >= low) & (self <= high))
    places = ((inside - low) * bins / (high - low)).to(DType.Long).clamp_max(bins - 1)
    return self.new_zeros([bins]).index_add(0, places, aten.ones_like(inside))
