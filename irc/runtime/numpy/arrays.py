"""What kernels share: the registry, dtypes, and PyTorch's promotion.

A tensor is always an `ndarray`, 0-d ones too, and a `Scalar` is always a Python number.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np

from irc.errors import Error
from irc.ir.dtypes import OF_NUMBER, DType, result_dtype

Array: TypeAlias = Any  # NumPy's stubs cannot follow dtypes that are chosen at run time.
_Kernel = TypeVar("_Kernel", bound=Callable[..., Any])

# From so many elements on, a faster method repays the extra calls that it takes.
LARGE = 4096

KERNELS: dict[str, Callable[..., Any]] = {}
# What gives the same result as a kernel, where the operands are floats of the result's dtype.
DIRECT: dict[str, Callable[..., Any]] = {}

_UNSUPPORTED = (DType.BFloat16, DType.ComplexHalf, DType.ComplexFloat, DType.ComplexDouble)
_TO_NUMPY = {dtype: np.dtype(dtype.common_name) for dtype in DType if dtype not in _UNSUPPORTED}
FROM_NUMPY = {numpy: dtype for dtype, numpy in _TO_NUMPY.items()}


def kernel(*names: str) -> Callable[[_Kernel], _Kernel]:
    """Register a kernel for ops, named `aten::op` or `aten::op.overload`. It gets every operand of
    the schema by position, and must neither write nor return one unless the schema says so."""

    def register(function: _Kernel) -> _Kernel:
        KERNELS.update(dict.fromkeys(names, function))
        return function

    return register


def elementwise(name: str, function: Callable[..., Any], floats: bool = False) -> None:
    """Register a ufunc that works in its operands' common dtype. With `floats`, in a float one."""
    KERNELS[name] = lambda *operands: function(*promoted(*operands, floats=floats))
    DIRECT[name] = function


def numpy_dtype(code: int) -> np.dtype[Any]:
    found = _TO_NUMPY.get(code)  # type: ignore[call-overload]
    if found is None:
        name = DType(code).common_name if code in list(DType) else f"dtype {code}"
        raise Error(f"the NumPy back end does not support {name}", hint="use float32")
    return found  # type: ignore[no-any-return]


def common_dtype(*operands: Any, floats: bool = False) -> np.dtype[Any]:
    arrays, zero_dims, numbers = [], [], []
    for operand in operands:
        if not isinstance(operand, np.ndarray):
            numbers.append(OF_NUMBER[type(operand).__name__])
        elif operand.ndim:
            arrays.append(FROM_NUMPY[operand.dtype])
        else:
            zero_dims.append(FROM_NUMPY[operand.dtype])
    dtype = result_dtype(arrays, zero_dims, numbers)
    return numpy_dtype(DType.Float if floats and not dtype.is_float else dtype)


def promoted(*operands: Any, floats: bool = False) -> list[Array]:
    """Tensors and numbers, as arrays of the dtype that PyTorch would compute in."""
    dtype = getattr(operands[0], "dtype", None)
    if (
        dtype is None
        or dtype.kind != "f"
        or any(getattr(v, "dtype", dtype) != dtype for v in operands)
    ):
        dtype = common_dtype(*operands, floats=floats)
    return [np.asarray(operand).astype(dtype, copy=False) for operand in operands]
