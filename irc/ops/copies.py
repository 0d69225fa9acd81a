"""Copies, casts, and writes through views."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from irc.ir.builder import Builder
from irc.ir.emitter import constant
from irc.ir.nodes import FALSE, Value, Values
from irc.ir.op import Layout, Sharing, View
from irc.ir.types import Type, tensor
from irc.ops.creation import OPTIONS
from irc.ops.inference import dtype_from, same, shape_from
from irc.ops.registry import declare, decomposition, rule
from irc.script import Rule, Scalar, Tensor, aten, internal, is_tensor, macro, original

_FLAGS = "bool non_blocking=False, bool copy=False"
_FORMAT = "MemoryFormat? memory_format=None"

Step = tuple[str, Values]  # A view op, and its operands after the first.


def encode(steps: Sequence[Step]) -> list[Any]:
    """A chain of views as the last operands of `irc::put`."""
    path = " ".join(f"{kind}/{len(args)}" for kind, args in steps)
    return [path, *(arg for _, args in steps for arg in args)]


def decode(path: Value, *args: Value) -> Iterator[Step]:
    for step in constant(path).split():
        kind, _, count = step.partition("/")
        yield kind, args[: int(count)]
        args = args[int(count) :]


def follow(out: Builder, base: Value, *encoded: Value) -> Value:
    for kind, args in decode(*encoded):
        base = out.call(kind, base, *args)
    return base


_follow = macro(follow)


@rule(
    "irc::put(Tensor self, Tensor value, bool accumulate, str path, ...) -> Tensor",
    typing=same,
    broadcasts=True,
    linear=True,
    layout=Layout.FOLLOWS,
    in_place="aten::copy_",
)
def put(self: Tensor, value: Tensor, accumulate: bool, path: str, *args: Any) -> Rule:
    """`self`, with `value` written or added to the view that `path` leads to."""
    result = original()

    def backward(grad: Tensor) -> tuple[Tensor, Tensor]:
        part = _follow(grad, path, *args) if result.is_floating_point() else None
        if part is not None and path != "":  # The view may have more dimensions than `self`.
            part = aten._grad_sum_to_size(part, value.size())
        if accumulate:
            return grad, part
        return internal.put(grad, grad.new_zeros([]), False, path, *args), part

    return result, backward


@declare(
    "aten::copy_(Tensor(a!) self, Tensor src, bool non_blocking=False) -> Tensor(a!)",
    "aten::copy_.Tensor(Tensor(a!) self, Tensor other) -> Tensor(a!)",
    "aten::copy_.int(Tensor(a!) self, int other) -> Tensor(a!)",
    "aten::copy_.float(Tensor(a!) self, float other) -> Tensor(a!)",
    "aten::fill_.Scalar(Tensor(a!) self, Scalar value) -> Tensor(a!)",
    "aten::fill_.Tensor(Tensor(a!) self, Tensor value) -> Tensor(a!)",
).functional
def written(self: Tensor, value: Any, *_: Any) -> Tensor:
    return value if is_tensor(value) else self.new_full([], value)


@declare("aten::zero_(Tensor(a!) self) -> Tensor(a!)").functional
def zeroed(self: Tensor) -> Tensor:
    return self.new_zeros([])


@decomposition(
    "aten::fill.Scalar(Tensor self, Scalar value) -> Tensor",
    "aten::fill.Tensor(Tensor self, Tensor value) -> Tensor",
    typing=same,
    layout=Layout.FOLLOWS,
    samples="T(2), 1.5; T(2), T()",
)
def fill(self: Tensor, value: Scalar) -> Tensor:
    return internal.put(self, written(self, value), False, "")


@decomposition(
    "aten::copy(Tensor self, Tensor src, bool non_blocking=False) -> Tensor",
    typing=same,
    layout=Layout.FOLLOWS,
    samples="T(2, 3), T(3); F(2), T(2)",
)
def copy(self: Tensor, src: Tensor, non_blocking: bool) -> Tensor:
    return internal.put(self, src, False, "")


def _unchanged(self: Tensor, *_: Any) -> Rule:
    def backward(grad: Tensor) -> Tensor:
        return grad

    return original(), backward


clone = declare(
    f"aten::clone(Tensor self, *, {_FORMAT}) -> Tensor",
    rule=_unchanged,
    typing=same,
    pointwise=True,
    linear=True,
    samples="T(2, 3)",
)

contiguous = declare(
    "aten::contiguous(Tensor(a) self, *, MemoryFormat memory_format=0) -> Tensor(a)",
    rule=_unchanged,
    typing=same,
    pointwise=True,
    linear=True,
    sharing=Sharing.MAYBE,
    view=View.WHOLE,
    layout=Layout.ROW_MAJOR,
    samples="T(2, 3)",
)


@contiguous.returns_self
def already_contiguous(self: Tensor, memory_format: int) -> bool:
    return memory_format == 0 and self.is_contiguous()


@declare(
    "irc::conform(Tensor(a) self, int[] size, ScalarType dtype) -> Tensor(a)",
    rule=_unchanged,
    typing=lambda self, size, dtype: _cast_type(self, dtype),
    pointwise=True,
    linear=True,
    sharing=Sharing.MAYBE,
).decomposition
def conform(self: Tensor, size: list[int], dtype: int) -> Tensor:
    """What an in-place op computed, in its operand's dtype. It fails if it has grown."""
    return self.expand(size).to(dtype)


@rule(
    "irc::assume(Tensor(a) self, int[] size) -> Tensor(a)",
    typing=lambda self, size: tensor(self.type.dtype, shape_from(size)),
    view=View.WHOLE,
    layout=Layout.FOLLOWS,
    fold=lambda out, self, size: self if self.type.shape == constant(size) else None,
)
def assume(self: Tensor, size: list[int]) -> Rule:
    """`self`, which an annotation says is of this size."""

    def backward(grad: Tensor) -> Tensor:
        return grad

    return self, backward


@assume.decomposition
def assumed(self: Tensor, size: list[int]) -> Tensor:
    return self


# Copies each tensor of a value into the same place in an input, at the end of a graph.
declare("irc::write_back(t input, t value) -> ()", writes=(0,))


def cast_rule(self: Tensor, *_: Any) -> Rule:
    result = original()

    def backward(grad: Tensor) -> Tensor:
        return grad if result.is_floating_point() else None

    return result, backward


def _cast_type(self: Value, dtype: Value, *_: Value) -> Type:
    return tensor(dtype_from(dtype, self.type.dtype), self.type.shape)


_CAST: dict[str, Any] = dict(linear=True, layout=Layout.FOLLOWS, fixed=("other",))
_MAY_CAST: dict[str, Any] = dict(_CAST, sharing=Sharing.MAYBE)

to_dtype = declare(
    f"aten::to.dtype(Tensor(a) self, ScalarType dtype, {_FLAGS}, {_FORMAT}) -> Tensor(a)",
    rule=cast_rule,
    typing=_cast_type,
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
    f"aten::to.device(Tensor(a) self, Device device, ScalarType dtype, {_FLAGS}, {_FORMAT})"
    " -> Tensor(a)",
    typing=lambda self, device, dtype, *_: _cast_type(self, dtype),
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
        dtype = self.dtype if dtype is None else int(dtype)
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
    f"to.other({_SELF}, Tensor other, {_FLAGS}, {_FORMAT})", _of_other, _like_other, "T(3), F(2)"
)
_cast_with(f"type_as({_SELF}, Tensor other)", _of_other, _like_other, "T(3), F(2); T(3), I(2)")
_cast_with(
    f"to.dtype_layout({_SELF}, *, {OPTIONS}, {_FLAGS}, {_FORMAT})",
    _of_options,
    _cast_type,
    "T(3), dtype=6, device=CPU",
)
_cast_with(
    f"to.prim_Device({_SELF}, Device? device, int? dtype=None, {_FLAGS})",
    _of_device,
    lambda self, device, dtype, *_: _cast_type(self, dtype),
    "T(3), CPU, None",
)
_cast_with(f"to.prim_dtype({_SELF}, int? dtype=None, {_FLAGS})", _of_dtype, _cast_type, "T(3), 6")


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
    f"aten::_to_copy(Tensor self, *, {OPTIONS}, bool non_blocking=False, {_FORMAT}) -> Tensor",
    typing=_cast_type,
    samples="T(3), dtype=6",
)
def to_copy(self: Tensor, dtype: int | None, layout: Any, device: Any, *_: Any) -> Tensor:
    return self.to(device, dtype, False, True)
