"""Element types, and how PyTorch promotes them."""

from __future__ import annotations

from collections.abc import Iterable
from enum import IntEnum
from string import ascii_lowercase


class DType(IntEnum):
    """An element type. Its name is the one in IR types, its value the int that ops take."""

    Byte = 0
    Char = 1
    Short = 2
    Int = 3
    Long = 4
    Half = 5
    Float = 6
    Double = 7
    ComplexHalf = 8
    ComplexFloat = 9
    ComplexDouble = 10
    Bool = 11
    BFloat16 = 15

    @property
    def category(self) -> int:
        """0 for bool, 1 for integers, 2 for floats, 3 for complex numbers."""
        if self is DType.Bool:
            return 0
        if self <= DType.Long:
            return 1
        return 3 if DType.ComplexHalf <= self <= DType.ComplexDouble else 2

    @property
    def is_float(self) -> bool:
        return self.category == 2

    @property
    def is_complex(self) -> bool:
        return self.category == 3

    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
        return 1 if self is DType.Bool else int(self.common_name.lstrip(ascii_lowercase)) // 8

    @property
    def common_name(self) -> str:
        """The name that both PyTorch and NumPy use, such as `float32`."""
        return _COMMON_NAMES[self]


_COMMON_NAMES = dict(
    zip(
        DType,
        "uint8 int8 int16 int32 int64 float16 float32 float64 complex32 complex64 complex128 "
        "bool bfloat16".split(),
    )
)
BY_COMMON_NAME = {name: dtype for dtype, name in _COMMON_NAMES.items()}

# What a Python number of each type becomes when it decides a result's type.
OF_NUMBER = {
    "bool": DType.Bool,
    "int": DType.Long,
    "float": DType.Float,
    "complex": DType.ComplexFloat,
}


def promote(first: DType, second: DType) -> DType:
    """The smallest type that holds both, as `torch.promote_types` gives it."""
    pair = {first, second}
    if pair == {DType.Byte, DType.Char}:
        return DType.Short
    if pair == {DType.Half, DType.BFloat16}:
        return DType.Float
    if DType.Double in pair and (first.is_complex or second.is_complex):
        return DType.ComplexDouble
    return max(pair, key=lambda dtype: (dtype.category, dtype is not DType.BFloat16, dtype))


def result_dtype(
    arrays: Iterable[DType], zero_dims: Iterable[DType] = (), numbers: Iterable[DType] = ()
) -> DType:
    """The type that an op computes in. A later group counts only if its category is higher."""
    result: DType | None = None
    for group in (arrays, zero_dims, numbers):
        widest: DType | None = None
        for dtype in group:
            widest = dtype if widest is None else promote(widest, dtype)
        if widest is not None and (result is None or widest.category > result.category):
            result = widest if result is None else promote(result, widest)
    assert result is not None
    return result
