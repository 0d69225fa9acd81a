"""Running sums, products and extremes along one dimension."""

from __future__ import annotations

from irc.ir.nodes import Value
from irc.ir.op import Layout
from irc.ir.types import Type, tensor
from irc.ops.reductions import DTYPE, summed_dtype, uncast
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
