"""The largest and the smallest elements. Which of several equal ones gets the gradient differs."""

from __future__ import annotations

from typing import Any

from irc.ir.dtypes import DType
from irc.ir.nodes import Value
from irc.ir.op import Layout
from irc.ir.types import Type, tensor
from irc.ops.inference import promotes, sized_by
from irc.ops.reducing import OVER_DIM, OVER_DIMS, kept, listed, reduced_shape, reduces
from irc.ops.registry import declare, decomposition, rule, unary
from irc.script import Rule, Tensor, aten, operator, original

PICKS = "(Tensor values, Tensor indices)"
TIES = "V([[1.0, 3.0, 3.0], [0.0, 0.0, 2.0]])"
_OWN: dict[str, Any] = {"typing": reduces(lambda dtype: dtype), "layout": Layout.FOLLOWS}


def pick_types(self: Value, dim: Value, keepdim: Value) -> tuple[Type, Type]:
    shape = reduced_shape(self, dim, keepdim)
    return tensor(self.type.dtype, shape), tensor(DType.Long, shape)


def sorted_types(self: Value, *_: Value) -> tuple[Type, Type]:
    return tensor(self.type.dtype, self.type.shape), tensor(DType.Long, self.type.shape)


def pick_rule(self: Tensor, dim: int, keepdim: bool = True) -> Rule:
    """For an op that gives some elements along `dim`, and their indices."""
    values, indices = original()

    def backward(grad: Tensor) -> Tensor:
        return aten.value_selecting_reduction_backward(grad, dim, indices, self.size(), keepdim)

    return (values, indices), backward


def picked(self: Tensor, dim: int, indices: Tensor, keepdim: bool) -> tuple[Tensor, Tensor]:
    """The results of such an op that picks one element. `indices` has the rank of `self`."""
    values = self.gather(dim, indices)
    if keepdim or self.dim() == 0:
        return values, indices
    return values.select(dim, 0), indices.select(dim, 0)


@decomposition(
    "aten::value_selecting_reduction_backward(Tensor grad, int dim, Tensor indices, "
    "SymInt[] sizes, bool keepdim) -> Tensor",
    typing=sized_by(3),
    fixed=("indices",),
    samples="T(2), 1, L([2, 0]), [2, 3], False; T(1, 2), 0, L([[1, 0]]), [2, 2], True",
)
def put_back(grad: Tensor, dim: int, indices: Tensor, sizes: list[int], keepdim: bool) -> Tensor:
    if not keepdim and len(sizes) > 0:
        grad, indices = grad.unsqueeze(dim), indices.unsqueeze(dim)
    return grad.new_zeros(sizes).scatter(dim, indices, grad)


def shared_by_ties(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    """The gradient of one element picked from all of `self`, spread over those equal to it."""
    is_picked = (self == result) | (self.isnan() & result.isnan())
    return aten.where(is_picked, grad / is_picked.sum(), 0)


def shared_along(grad: Tensor, self: Tensor, result: Tensor, dim: Any, keepdim: bool) -> Tensor:
    """Likewise along some dimensions. Nothing equals a NaN here, so it spreads to its whole row."""
    is_picked = self == kept(result, self, dim, keepdim)
    return kept(grad, self, dim, keepdim) / is_picked.sum(dim, True) * is_picked


def whole_rule(self: Tensor) -> Rule:
    result = original()

    def backward(grad: Tensor) -> Tensor:
        return shared_by_ties(grad, self, result)

    return result, backward


@rule(
    *(unary(name, "int[1] dim=[]", "bool keepdim=False") for name in ("amax", "amin")),
    samples=f"{OVER_DIMS}; T(2, 3); I(3), [0]; {TIES}, [1]; V([nan, 1.0])",
    **_OWN,
)
def amax(self: Tensor, dim: list[int], keepdim: bool) -> Rule:
    result = original()

    def backward(grad: Tensor) -> Tensor:
        return shared_along(grad, self, result, dim, keepdim)

    return result, backward


def _extreme(name: str) -> None:
    of_two, along, position = (operator(form) for form in (f"{name}imum", f"a{name}", f"arg{name}"))

    @decomposition(
        unary(f"{name}.other", "Tensor other"),
        pointwise=True,
        typing=promotes(2),
        samples="T(2, 3), T(3); V([1.0]), V([1.0])",
    )
    def pairwise(self: Tensor, other: Tensor) -> Tensor:
        return of_two(self, other)

    @declare(
        unary(name), rule=whole_rule, samples=f"T(2, 3); T(); {TIES}; V([nan, 1.0, nan])", **_OWN
    ).decomposition
    def whole(self: Tensor) -> Tensor:
        return along(self)

    @declare(
        f"aten::{name}.dim(Tensor self, int dim, bool keepdim=False) -> {PICKS}",
        rule=pick_rule,
        typing=pick_types,
        results=1,
        layout=Layout.FOLLOWS,
        samples=f"{OVER_DIM}; {TIES}, 1; V([1.0, nan]), 0",
    ).decomposition
    def with_indices(self: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
        return picked(self, dim, position(self, dim, True), keepdim)

    declare(
        unary(f"arg{name}", "int? dim=None", "bool keepdim=False"),
        typing=reduces(lambda dtype: DType.Long),
        differentiable=False,
        layout=Layout.FOLLOWS,
        samples=f"{OVER_DIM}; {TIES}; T(2, 3), None, True",
    )


_extreme("max")
_extreme("min")


@decomposition(
    "aten::aminmax(Tensor self, *, int? dim=None, bool keepdim=False) -> (Tensor min, Tensor max)",
    typing=lambda *operands: (_OWN["typing"](*operands),) * 2,
    layout=Layout.FOLLOWS,
    samples=f"T(2, 3); T(), dim=0; T(2, 3), keepdim=True; {TIES}, dim=1",
)
def aminmax(self: Tensor, dim: int | None, keepdim: bool) -> tuple[Tensor, Tensor]:
    return self.amin(listed(dim), keepdim), self.amax(listed(dim), keepdim)
