"""Changes of dtype and device: `to`, in all its spellings."""

from __future__ import annotations

from typing import Any

from irc.ir.builder import Builder
from irc.ir.emitter import constant
from irc.ir.nodes import FALSE, Value
from irc.ir.op import Layout, Sharing
from irc.ir.types import Type, tensor
from irc.ops.creation import FORMAT, OPTIONS
from irc.ops.inference import cast_type, same
from irc.ops.promotion import dtype_or
from irc.ops.registry import declare, decomposition
from irc.script import Rule, Tensor, aten, original

_FLAGS = "bool non_blocking=False, bool copy=False"


def _cast_rule(self: Tensor, *_: Any) -> Rule:
    result = original()

    def backward(grad: Tensor) -> Tensor:
        return grad if result.is_floating_point() else None

    return result, backward


_CAST: dict[str, Any] = dict(linear=True, layout=Layout.FOLLOWS, fixed=("other",))
_MAY_CAST: dict[str, Any] = dict(_CAST, sharing=Sharing.MAYBE)

to_dtype = declare(
    f"aten::to.dtype(Tensor(a) self, ScalarType dtype, {_FLAGS}, {FORMAT}) -> Tensor(a)",
    rule=_cast_rule,
    typing=cast_type,
    pointwise=True,
    samples="T(3), 6; T(3), 7, False, True; T(3), 4; I(3), 7",
    **_MAY_CAST,
)


@to_dtype.fold
def no_cast(out: Builder, self: Value, dtype: Value, _: Value, copy: Value, format: Value) -> Any:
    own = out.definition(dtype, "prim::dtype")
    unchanged = self.type.dtype == constant(dtype) or (own and own.inputs[0] is self)
    return self if unchanged and copy is FALSE and constant(format) in (None, 1) else None


@to_dtype.returns_self
def same_dtype(self: Tensor, dtype: int, non_blocking: bool, copy: bool, *_: Any) -> bool:
    return not copy and self.dtype == dtype


to_device = declare(
    f"aten::to.device(Tensor(a) self, Device device, ScalarType dtype, {_FLAGS}, {FORMAT})"
    " -> Tensor(a)",
    typing=lambda self, device, dtype, *_: cast_type(self, dtype),
    samples="T(3), CPU, 6",
    **_MAY_CAST,
)


@to_device.rule
def move_rule(self: Tensor, *_: Any) -> Rule:
    result = original()

    def backward(grad: Tensor) -> Tensor:
        return grad.to(self.device, self.dtype) if result.is_floating_point() else None

    return result, backward


@to_device.returns_self
def same_place(self: Tensor, device: Any, dtype: int, _: bool, copy: bool, *rest: Any) -> bool:
    return not copy and self.dtype == dtype and self.device == device


def _cast_with(parameters: str, arguments: Any, typing: Any, samples: str = "") -> None:
    """Declare a spelling of `to`. `arguments` gives its device, its dtype and whether to copy."""

    @decomposition(f"aten::{parameters} -> Tensor(a)", typing=typing, samples=samples, **_MAY_CAST)
    def cast(self: Tensor, *args: Any) -> Tensor:
        device, dtype, copy = arguments(*args)
        dtype = dtype_or(dtype, self.dtype)
        if device is None:
            return self.to(dtype, False, copy)
        return self.to(device, dtype, False, copy, None)

    @cast.returns_self
    def changes_nothing(self: Tensor, *args: Any) -> bool:
        device, dtype, copy = arguments(*args)
        stays = device is None or aten.eq(self.device, device)
        return not copy and stays and (dtype is None or self.dtype == dtype)


def _of_other(other: Tensor, non_blocking: bool = False, copy: bool = False, *_: Any) -> Any:
    return None, other.dtype, copy


def _of_options(
    dtype: Any, layout: Any, device: Any, pin: Any, _: bool, copy: bool, *rest: Any
) -> Any:
    return device, dtype, copy


def _of_device(device: Any, dtype: Any, non_blocking: bool, copy: bool) -> Any:
    return device, dtype, copy


def _of_dtype(dtype: Any, non_blocking: bool, copy: bool) -> Any:
    return None, dtype, copy


def _like_other(self: Value, other: Value, *_: Value) -> Type:
    return tensor(other.type.dtype, self.type.shape)


_SELF = "Tensor(a) self"
_cast_with(
    f"to.other({_SELF}, Tensor other, {_FLAGS}, {FORMAT})", _of_other, _like_other, "T(3), F(2)"
)
_cast_with(f"type_as({_SELF}, Tensor other)", _of_other, _like_other, "T(3), F(2); T(3), I(2)")
_cast_with(
    f"to.dtype_layout({_SELF}, *, {OPTIONS}, {_FLAGS}, {FORMAT})",
    _of_options,
    cast_type,
    "T(3), dtype=6, device=CPU",
)
_cast_with(
    f"to.prim_Device({_SELF}, Device? device, int? dtype=None, {_FLAGS})",
    _of_device,
    lambda self, device, dtype, *_: cast_type(self, dtype),
    "T(3), CPU, None",
)
_cast_with(f"to.prim_dtype({_SELF}, int? dtype=None, {_FLAGS})", _of_dtype, cast_type, "T(3), 6")


def _of_flags(non_blocking: bool, copy: bool) -> Any:
    return None, None, copy


_cast_with(f"to.prim_other({_SELF}, {_FLAGS})", _of_flags, same, "T(3)")


def _on_the_cpu() -> Any:
    return aten.device("cpu"), None, False


def _on_the_gpu() -> Any:
    return aten.device("cuda"), None, False


_cast_with(f"cuda({_SELF})", _on_the_gpu, same)
_cast_with(f"cpu({_SELF})", _on_the_cpu, same, "T(3)")


@decomposition(
    f"aten::_to_copy(Tensor self, *, {OPTIONS}, bool non_blocking=False, {FORMAT}) -> Tensor",
    typing=cast_type,
    samples="T(3), dtype=6",
)
def to_copy(self: Tensor, dtype: int | None, layout: Any, device: Any, *_: Any) -> Tensor:
    return self.to(device, dtype, False, True)
