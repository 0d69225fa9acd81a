"""Copies, and writes through views."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from irc.ir.builder import Builder
from irc.ir.emitter import constant
from irc.ir.nodes import Value, Values
from irc.ir.op import Layout, Sharing, View
from irc.ops.creation import FORMAT
from irc.ops.gradients import identity_rule, summed_to
from irc.ops.inference import cast_type, same, sized_by
from irc.ops.registry import declare, decomposition, rule
from irc.script import Rule, Scalar, Tensor, internal, is_tensor, macro, original

Step = tuple[str, Values]  # A view op, and its operands after the first.
# A pure update or a tangent need not have the strides of the tensor that it stands for.
STRIDE_FREE = {"aten::view": "aten::reshape", "aten::_unsafe_view": "aten::reshape"}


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
            part = summed_to(part, value)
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


clone = declare(
    f"aten::clone(Tensor self, *, {FORMAT}) -> Tensor",
    rule=identity_rule,
    typing=same,
    pointwise=True,
    linear=True,
    samples="T(2, 3)",
)

contiguous = declare(
    "aten::contiguous(Tensor(a) self, *, MemoryFormat memory_format=0) -> Tensor(a)",
    rule=identity_rule,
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
    rule=identity_rule,
    typing=lambda self, size, dtype: cast_type(self, dtype),
    pointwise=True,
    linear=True,
    sharing=Sharing.MAYBE,
).decomposition
def conform(self: Tensor, size: list[int], dtype: int) -> Tensor:
    """What an in-place op computed, in its operand's dtype. It fails if it has grown."""
    return self.expand(size).to(dtype)


@rule(
    "irc::assume(Tensor(a) self, int[] size) -> Tensor(a)",
    typing=sized_by(1),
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
