"""Typing, written once for each family.

A typing function gets the op's operands as IR values, and gives its result types. What it cannot
know it leaves as None. It must never claim what is false for some run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest

from irc.ir import types
from irc.ir.dtypes import OF_NUMBER, DType, result_dtype
from irc.ir.emitter import UNKNOWN, constant
from irc.ir.nodes import Value
from irc.ir.types import Shape, Type, tensor

Typing = Callable[..., Type]


def same(self: Value, *_: Value) -> Type:
    """The dtype and shape of the first operand."""
    return tensor(self.type.dtype, self.type.shape)


def same_dtype(self: Value, *_: Value) -> Type:
    return tensor(self.type.dtype)


def same_rank(self: Value, *_: Value) -> Type:
    return tensor(self.type.dtype, of_rank(self.type.rank))


def sized_by(position: int) -> Typing:
    """The dtype of the first operand, and the shape that the one at `position` asks for."""
    return lambda *operands: tensor(operands[0].type.dtype, shape_from(operands[position]))


def cast_type(self: Value, dtype: Value, *_: Value) -> Type:
    """The first operand, in the dtype that the second may ask for."""
    return tensor(dtype_from(dtype, self.type.dtype), self.type.shape)


def of_rank(rank: int | None) -> Shape | None:
    return None if rank is None else (None,) * rank


def shape_from(size: Value) -> Shape | None:
    """The shape that an `int[]` operand asks for. A -1 in it is an unknown size."""
    sizes = constant(size)
    if isinstance(sizes, tuple):
        return tuple(None if n < 0 else n for n in sizes)
    return of_rank(size.type.length)


def dtype_from(dtype: Value, default: DType | None) -> DType | None:
    """The dtype that a `ScalarType?` operand asks for."""
    code = constant(dtype)
    return None if code is UNKNOWN else default if code is None else DType(code)


def axis(dim: Value, rank: int | None) -> int | None:
    """A `dim` operand, counted from the front."""
    index = constant(dim)
    if rank is None or not isinstance(index, int):
        return None
    return range(max(rank, 1))[index]


def broadcast(shapes: Iterable[Shape | None]) -> Shape | None:
    reverse = []
    for shape in shapes:
        if shape is None:
            return None
        reverse.append(shape[::-1])
    result = []
    for sizes in zip_longest(*reverse, fillvalue=1):
        large = [size for size in sizes if size not in (None, 1)]
        result.append(large[0] if large else None if None in sizes else 1)
    return tuple(result[::-1])


def shape_of(operands: Sequence[Value]) -> Shape | None:
    """The shape that the tensors among the operands broadcast to."""
    return broadcast(types.required(v.type).shape for v in operands if v.type.holds_tensor)


def common_dtype(operands: Sequence[Value]) -> DType | None:
    """The dtype that tensors and numbers promote to."""
    arrays, zero_dims, numbers, unranked = [], [], [], []
    for type_ in (value.type for value in operands if value.type is not types.NONE):
        if type_.kind in OF_NUMBER:
            numbers.append(OF_NUMBER[type_.kind])
        elif type_.dtype is None:
            return None
        elif type_.shape is None:
            unranked.append(type_.dtype)
        elif type_.shape:
            arrays.append(type_.dtype)
        else:
            zero_dims.append(type_.dtype)
    if unranked and len({*arrays, *zero_dims, *unranked}) > 1:
        return None  # It depends on which of them have dimensions.
    return result_dtype(arrays + unranked, zero_dims, numbers)


def floated(dtype: DType | None) -> DType | None:
    """Integers and bools become the default float type."""
    return DType.Float if dtype is not None and dtype.category < 2 else dtype


def promotes(count: int) -> Typing:
    """Pointwise, in the common dtype of the first `count` operands."""
    return lambda *operands: tensor(common_dtype(operands[:count]), shape_of(operands))


def floats(count: int) -> Typing:
    """Like `promotes`, but integers give floats."""
    return lambda *operands: tensor(floated(common_dtype(operands[:count])), shape_of(operands))


def boolean(*operands: Value) -> Type:
    return tensor(DType.Bool, shape_of(operands))
