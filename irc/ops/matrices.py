"""What the families of linear algebra share. Everything here works on batches of matrices."""

from __future__ import annotations

from irc.ir.dtypes import DType
from irc.ir.nodes import Value
from irc.ir.types import Type, tensor
from irc.ops.inference import of_rank, same
from irc.ops.products import agreed_dtype
from irc.script import Tensor, aten

CHECK = "bool check_errors=False"


def with_rank(self: Value, change: int, dtype: DType | None = None) -> Type:
    """A tensor with `change` more dimensions than `self`, by default of its dtype."""
    rank = self.type.rank
    shape = None if rank is None or rank + change < 0 else of_rank(rank + change)
    return tensor(self.type.dtype if dtype is None else dtype, shape)


def with_info(self: Value, *_: Value) -> tuple[Type, Type]:
    """A result like the operand, and LAPACK's status for each matrix."""
    return same(self), with_rank(self, -2, DType.Int)


def wider(first: Value, second: Value, *_: Value) -> Type:
    """A matrix for each pair of matrices of two batches, which broadcast."""
    ranks = first.type.rank, second.type.rank
    rank = None if ranks[0] is None or ranks[1] is None else max(ranks[0], ranks[1])
    return tensor(agreed_dtype(first, second), of_rank(rank))


def identity(size: int, like: Tensor) -> Tensor:
    return like.new_ones([size]).diag_embed()


def identities(like: Tensor) -> Tensor:
    """An identity matrix for each square matrix of `like`."""
    return identity(like.size(-1), like).expand(like.size())


def per_matrix(numbers: Tensor) -> Tensor:
    """One number for each matrix of a batch, in a shape that broadcasts against the batch."""
    return numbers[..., None, None]


def shorter_side(self: Tensor) -> int:
    return int(min(self.size(-2), self.size(-1)))


def symmetric_from_lower(self: Tensor) -> Tensor:
    return self.tril() + self.tril(-1).mT


def joined(corner: Tensor, beside: Tensor, below: Tensor, opposite: Tensor) -> Tensor:
    """The matrix of four blocks, which are given row by row."""
    return aten.cat([aten.cat([corner, beside], -1), aten.cat([below, opposite], -1)], -2)


def solve_upper(upper: Tensor, right_side: Tensor, left: bool = True, unit: bool = False) -> Tensor:
    return aten.linalg_solve_triangular(
        upper, right_side, upper=True, left=left, unitriangular=unit
    )


def solve_lower(lower: Tensor, right_side: Tensor, left: bool = True, unit: bool = False) -> Tensor:
    return aten.linalg_solve_triangular(
        lower, right_side, upper=False, left=left, unitriangular=unit
    )
