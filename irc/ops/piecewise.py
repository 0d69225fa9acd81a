"""Pointwise choices: by a mask, between bounds, or by size."""

from __future__ import annotations

from typing import Any

from irc.ir.nodes import Value
from irc.ir.types import Type, tensor
from irc.ops.inference import common_dtype, promotes, shape_of
from irc.ops.promotion import as_tensor
from irc.ops.registry import alias, decomposition, rule, unary
from irc.script import Rule, Scalar, Tensor, aten, is_tensor, original

# Masks


def _where_type(condition: Value, *choices: Value) -> Type:
    return tensor(common_dtype(choices), shape_of((condition, *choices)))


@rule(
    *(
        f"aten::where.{overload}(Tensor condition, {first} self, {second} other) -> Tensor"
        for overload, first, second in (
            ("self", "Tensor", "Tensor"),
            ("ScalarOther", "Tensor", "Scalar"),
            ("ScalarSelf", "Scalar", "Tensor"),
            ("Scalar", "Scalar", "Scalar"),
        )
    ),
    pointwise=True,
    linear=True,
    fixed=("condition",),
    typing=_where_type,
    samples="B(2, 3), T(3), T(2, 1); B(4), F(4), T(); B(4), T(), 2; B(4), I(4), 0.5; "
    "B(4), 1.5, F(4); B(4), 1, 2; B(), 1, 0.5",
)
def where(condition: Tensor, self: Tensor, other: Tensor) -> Rule:
    def backward(grad: Tensor) -> tuple[None, Tensor, Tensor]:
        return None, aten.where(condition, grad, 0), aten.where(condition, 0, grad)

    return original(), backward


@rule(
    unary("masked_fill.Scalar", "Tensor mask", "Scalar value"),
    unary("masked_fill.Tensor", "Tensor mask", "Tensor value"),
    pointwise=True,
    linear=True,
    fixed=("mask",),
    typing=lambda self, mask, value: tensor(self.type.dtype, shape_of((self, mask))),
    samples="T(2, 3), B(3), 2; F(3), B(2, 3), T(); I(4), B(4), 1.5; B(4), B(4), 1",
)
def masked_fill(self: Tensor, mask: Tensor, value: Scalar) -> Rule:
    def backward(grad: Tensor) -> tuple[Tensor, None, Tensor]:
        return aten.where(mask, 0, grad), None, aten.where(mask, grad, 0)

    return original(), backward


@masked_fill.decomposition
def masked_fill_as_where(self: Tensor, mask: Tensor, value: Scalar) -> Tensor:
    filler = value.to(self.dtype) if is_tensor(value) else self.new_full([], value)
    return aten.where(mask, filler, self)


@decomposition(
    unary("heaviside", "Tensor values"),
    pointwise=True,
    typing=promotes(2),
    samples="L([[-1], [0], [2]]), I(2); B(3), B(3); T(3), T(3)",
)
def heaviside(self: Tensor, values: Tensor) -> Tensor:
    return aten.where(self == 0, values, (self > 0).to(self.dtype))


# The larger and the smaller

_EXTREME: dict[str, Any] = {
    "pointwise": True,
    "linear": True,
    "typing": promotes(2),
    "samples": "T(2, 3), T(3); F(3), T(); I(3), T(3); B(3), B(3); "
    "V([0.0, 1.0, nan, 1.0, nan, inf]), V([0.0, 2.0, 1.0, nan, nan, inf])",
}


def _shared(grad: Tensor, ties: Tensor, first_loses: Tensor, second_loses: Tensor) -> Any:
    share = aten.where(ties, grad / 2, grad)
    return aten.where(first_loses, 0, share), aten.where(second_loses, 0, share)


@rule(unary("maximum", "Tensor other"), **_EXTREME)
def maximum(self: Tensor, other: Tensor) -> Rule:
    def backward(grad: Tensor) -> Any:
        return _shared(grad, self == other, self < other, self > other)

    return original(), backward


@rule(unary("minimum", "Tensor other"), **_EXTREME)
def minimum(self: Tensor, other: Tensor) -> Rule:
    def backward(grad: Tensor) -> Any:
        return _shared(grad, self == other, self > other, self < other)

    return original(), backward


@decomposition(unary("fmax", "Tensor other"), **_EXTREME)
def fmax(self: Tensor, other: Tensor) -> Tensor:
    return aten.where((self >= other) | other.isnan(), self, other)


@decomposition(unary("fmin", "Tensor other"), **_EXTREME)
def fmin(self: Tensor, other: Tensor) -> Tensor:
    return aten.where((self <= other) | other.isnan(), self, other)


# Bounds

_EDGES = "V([-1.0, 0.0, 0.5, 1.0, 2.0, nan])"
_BOUND: dict[str, Any] = {
    "pointwise": True,
    "linear": True,
    "typing": promotes(2),
    "samples": f"T(2, 3), T(3); T(4), 0; I(3), 0.5; {_EDGES}, 1; {_EDGES}, V([1.0])",
}


@rule(unary("clamp_min", "Scalar min"), unary("clamp_min.Tensor", "Tensor min"), **_BOUND)
def clamp_min(self: Tensor, low: Scalar) -> Rule:
    def backward(grad: Tensor) -> tuple[Tensor, Tensor]:
        return aten.where(self >= low, grad, 0), aten.where(self < low, grad, 0)

    return original(), backward


@clamp_min.decomposition
def at_least(self: Tensor, low: Scalar) -> Tensor:
    return self.maximum(as_tensor(low, self))


@rule(unary("clamp_max", "Scalar max"), unary("clamp_max.Tensor", "Tensor max"), **_BOUND)
def clamp_max(self: Tensor, high: Scalar) -> Rule:
    def backward(grad: Tensor) -> tuple[Tensor, Tensor]:
        return aten.where(self <= high, grad, 0), aten.where(self > high, grad, 0)

    return original(), backward


@clamp_max.decomposition
def at_most(self: Tensor, high: Scalar) -> Tensor:
    return self.minimum(as_tensor(high, self))


def _clamps(name: str) -> tuple[str, str]:
    return (
        unary(name, "Scalar? min=None", "Scalar? max=None"),
        unary(f"{name}.Tensor", "Tensor? min=None", "Tensor? max=None"),
    )


_BOUNDS: dict[str, Any] = {"pointwise": True, "linear": True, "typing": promotes(3)}


@rule(
    *_clamps("clamp"),
    samples="T(5), -0.5, 0.5; T(4), None, 0; I(3), 0.5; T(2, 3), T(3), T(2, 1); T(3), T(3); "
    f"T(3), None, T(); {_EDGES}, 0, 1; {_EDGES}, 1, 0; "
    f"{_EDGES}.expand(3, 6), V([0.0]), V([[1.0], [0.0], [-1.0]])",
    **_BOUNDS,
)
def clamp(self: Tensor, low: Any, high: Any) -> Rule:
    def backward(grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if low is None:
            return aten.where(self <= high, grad, 0), None, aten.where(self > high, grad, 0)
        if high is None:
            return aten.where(self >= low, grad, 0), aten.where(self < low, grad, 0), None
        return (
            aten.where((self >= low) & (self <= high), grad, 0),
            aten.where((self < low) & (low < high), grad, 0),
            aten.where((self > high) | (high < low), grad, 0),
        )

    return original(), backward


@clamp.decomposition
def between(self: Tensor, low: Any, high: Any) -> Tensor:
    if low is None and high is None:
        raise ValueError("clamp needs at least one bound")
    raised = self if low is None else self.clamp_min(low)
    return raised if high is None else raised.clamp_max(high)


alias("clamp", *_clamps("clip"), samples="T(4), -0.5, 0.5; T(4), T(4)", **_BOUNDS)
