"""What reductions share: their result types, and scripts for their dimensions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from irc.ir.dtypes import DType
from irc.ir.emitter import UNKNOWN, constant
from irc.ir.nodes import FALSE, NONE, TRUE, Value
from irc.ir.types import Shape, Type, tensor
from irc.ops.inference import dtype_from, of_rank
from irc.script import Tensor

Dims = list[int] | None  # None and [] both stand for all dimensions.

DTYPE = "*, ScalarType? dtype=None"
OVER_DIMS = "T(2, 3, 4), [0, -1]; T(2, 3), [1], True; T(2, 3), [-2]; T(), [0]; T(2, 0), [0]"
OVER_DIM = "T(2, 3, 4), 1; T(2, 3), -1, True; T(), 0; T(), -1, True; T(0, 2), 1"


# Typing


def reduced_shape(self: Value, dim: Value = NONE, keepdim: Value = FALSE) -> Shape | None:
    """`dim` is an int, a list, or None."""
    shape, dims = self.type.shape, constant(dim)
    if shape == () or (dims in (None, ()) and keepdim is FALSE):
        return ()
    if shape is None or keepdim not in (TRUE, FALSE):
        return None
    if dims is UNKNOWN:
        count = 0 if keepdim is TRUE else 1 if dim.type.kind == "int" else dim.type.length or None
        return None if count is None else of_rank(len(shape) - count)
    every = range(len(shape))
    at = [every[d] for d in ((dims,) if isinstance(dims, int) else dims or every)]
    return tuple(1 if d in at else shape[d] for d in every if keepdim is TRUE or d not in at)


def reduces(dtype: Callable[[DType | None], DType | None]) -> Callable[..., Type]:
    """Typing for `(self, dim, keepdim)`, or for `(self)` alone."""
    return lambda self, *how: tensor(dtype(self.type.dtype), reduced_shape(self, *how))


def summed_dtype(self: Value, dtype: Value) -> DType | None:
    own = self.type.dtype
    return dtype_from(dtype, DType.Long if own is not None and own.category < 2 else own)


def sum_type(self: Value, *operands: Value) -> Type:
    return tensor(summed_dtype(self, operands[-1]), reduced_shape(self, *operands[:-1]))


# Scripts


def kept(reduced: Tensor, self: Tensor, dims: Dims, keepdim: bool) -> Tensor:
    """A reduction of `self`, in a shape that broadcasts against it."""
    if keepdim or dims is None or len(dims) == 0:
        return reduced
    if len(dims) == 1:
        is_scalar = -1 <= dims[0] <= 0 and self.dim() == 0
        return reduced if is_scalar else reduced.unsqueeze(dims[0])
    for dim in sorted([dim + self.dim() if dim < 0 else dim for dim in dims]):
        reduced = reduced.unsqueeze(dim)
    return reduced


def listed(dim: int | None) -> list[int]:
    return [] if dim is None else [int(dim)]


def count_over(self: Tensor, dims: Dims) -> Any:
    """How many elements go into each result."""
    if dims is None or len(dims) == 0:
        return self.numel()
    return 1 if self.dim() == 0 else math.prod(self.size(dim) for dim in dims)
