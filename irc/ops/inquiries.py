"""The rarer questions that a program asks about tensors, and its assertions."""

from __future__ import annotations

from typing import Any

from irc.ir.dtypes import DType
from irc.ir.op import Sharing
from irc.ops.registry import alias, declare, decomposition, unary
from irc.ops.scalars import plain
from irc.script import Tensor, aten, prim, some

declare(
    "aten::element_size(Tensor self) -> int",
    "aten::get_device(Tensor self) -> int",
    "aten::is_autocast_cpu_enabled() -> bool",
    differentiable=False,
)
plain("aten::Size(int[] sizes) -> int[]", "list({0})")
plain("prim::index(Device self) -> int?", "int({0}.partition(':')[2]) if ':' in {0} else None")


@decomposition("prim::itemsize(Tensor a) -> int")
def item_size(self: Tensor) -> int:
    return aten.element_size(self)


@decomposition("prim::nbytes(Tensor a) -> int")
def byte_count(self: Tensor) -> int:
    return aten.element_size(self) * self.numel()


@decomposition("aten::is_signed(Tensor self) -> bool")
def is_signed(self: Tensor) -> bool:
    return self.dtype != DType.Byte and self.dtype != DType.Bool


@decomposition(
    "aten::is_conj(Tensor self) -> bool",
    "aten::is_neg(Tensor self) -> bool",
    "aten::has_torch_function(...) -> bool",
)
def never(*_: Any) -> bool:
    return False


@decomposition("aten::is_leaf(Tensor self) -> bool", "aten::retains_grad(Tensor self) -> bool")
def about_history(self: Tensor) -> bool:
    """Left to run time, these would describe a run without autograd."""
    raise NotImplementedError("is_leaf and retains_grad are not supported: pass the answer in")


@decomposition("aten::can_cast(ScalarType from_, ScalarType to) -> bool")
def can_cast(source: int, target: int) -> bool:
    return _category(source) <= _category(target)


def _category(dtype: int) -> int:
    if dtype == DType.Bool:
        return 0
    if dtype <= DType.Long:
        return 1
    return 3 if DType.ComplexHalf <= dtype <= DType.ComplexDouble else 2


@decomposition("aten::_unwrap_optional(t? optional) -> t", sharing=Sharing.HOLDS, effect=True)
def unwrap(optional: Any) -> Any:
    if optional is None:
        raise RuntimeError("Unwrapping null optional")
    return some(optional)


@decomposition("aten::broadcast_shapes(int[] a, int[] b) -> int[]")
def broadcast_shapes(first: list[int], second: list[int]) -> list[int]:
    return prim.BroadcastSizes(first, second)


@decomposition(
    "aten::_assert_async(Tensor self) -> ()",
    "aten::_assert_async.msg(Tensor self, str assert_msg) -> ()",
    "aten::_assert_scalar(Scalar self, str assert_msg) -> ()",
    effect=True,
)
def require(self: Any, message: str = "expected a value that is not zero") -> tuple[()]:
    if bool(self == 0):
        raise RuntimeError(message)
    return ()


@decomposition(unary("_shape_as_tensor"), differentiable=False, samples="T(2, 3)")
def shape_as_tensor(self: Tensor) -> Tensor:
    return aten.tensor(self.size(), dtype=DType.Long)


alias("all", unary("_is_all_true"), differentiable=False, samples="B(2, 3); L([True])")
alias("any", unary("_is_any_true"), differentiable=False, samples="B(2, 3); L([False])")
