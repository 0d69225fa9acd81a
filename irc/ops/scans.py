"""Running sums, products and extremes along one dimension."""

from __future__ import annotations

from irc.ir.nodes import Value
from irc.ir.op import Layout
from irc.ir.types import Type, tensor
from irc.ops.extremes import PICKS, sorted_types
from irc.ops.inference import same
from irc.ops.promotion import cast, uncast
from irc.ops.reducing import DTYPE, summed_dtype
from irc.ops.reductions import has_zeros, shifted_in
from irc.ops.registry import rule, unary
from irc.script import Rule, Tensor, original

_ALONG = "T(2, 4), -1; T(3, 2), 0; T(), 0; T(0, 2), 0"


def _scan_type(self: Value, dim: Value, dtype: Value) -> Type:
    return tensor(summed_dtype(self, dtype), self.type.shape)


def _sums_from_the_end(self: Tensor, dim: int) -> Tensor:
    return self.flip([dim]).cumsum(dim).flip([dim])


@rule(
    unary("cumsum", "int dim", DTYPE),
    typing=_scan_type,
    layout=Layout.FOLLOWS,
    linear=True,
    samples=f"{_ALONG}; B(3), 0; F(3), 0, dtype=7",
)
def cumsum(self: Tensor, dim: int, dtype: int | None) -> Rule:
    result = original()

    def backward(grad: Tensor) -> Tensor:
        return uncast(_sums_from_the_end(grad, dim), self, result, dtype)

    return result, backward


def _scaled_sums_from_the_end(self: Tensor, factors: Tensor, dim: int) -> Tensor:
    """Solves `sums[i] = self[i] + factors[i] * sums[i + 1]`, doubling the reach at each step."""
    reach = 1
    while reach < self.size(dim):
        head = self.slice(dim, 0, -reach) + factors * self.slice(dim, reach)
        self = self.slice_scatter(head, dim, 0, -reach)
        factors = factors.slice(dim, 0, -reach) * factors.slice(dim, reach)
        reach *= 2
    return self


def _cumprod_grad(grad: Tensor, self: Tensor, result: Tensor, dim: int) -> Tensor:
    if self.dim() == 0:
        return grad
    if has_zeros(self):
        return shifted_in(result, dim, 1) * _scaled_sums_from_the_end(grad, self.slice(dim, 1), dim)
    return _sums_from_the_end(grad * result, dim) / self


@rule(
    unary("cumprod", "int dim", DTYPE),
    typing=_scan_type,
    layout=Layout.FOLLOWS,
    samples=f"{_ALONG}; I(3), 0; F(3), 0, dtype=7; "
    "T(2, 5) * L([[1, 0, 1, 0, 1], [0, 1, 1, 1, 1]]), 1",
)
def cumprod(self: Tensor, dim: int, dtype: int | None) -> Rule:
    result = original()

    def backward(grad: Tensor) -> Tensor:
        return uncast(_cumprod_grad(grad, cast(self, dtype), result, dim), self, result, dtype)

    return result, backward


@rule(
    unary("logcumsumexp", "int dim"),
    typing=same,
    layout=Layout.FOLLOWS,
    samples=f"{_ALONG}; V([-900.0, 1.0, -inf, 900.0, 899.0]), 0",
)
def logcumsumexp(self: Tensor, dim: int) -> Rule:
    result = original()

    def backward(grad: Tensor) -> Tensor:
        if self.dim() == 0:
            return grad
        decay = (result.slice(dim, 0, -1) - result.slice(dim, 1)).exp()  # At most 1.
        return (self - result).exp() * _scaled_sums_from_the_end(grad, decay, dim)

    return result, backward


@rule(
    *(f"aten::{name}(Tensor self, int dim) -> {PICKS}" for name in ("cummax", "cummin")),
    typing=sorted_types,
    results=1,
    layout=Layout.FOLLOWS,
    samples=f"{_ALONG}; V([1.0, 1.0, 0.0, 2.0, nan, 3.0, nan]), 0",
)
def running_extreme(self: Tensor, dim: int) -> Rule:
    values, indices = original()

    def backward(grad: Tensor) -> Tensor:
        return grad.new_zeros(self.size()).scatter_add(dim, indices, grad)

    return (values, indices), backward
