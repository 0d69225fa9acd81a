"""Fake quantization: rounding to a grid of integers, with the gradient passed straight through."""

from __future__ import annotations

from typing import Any

from irc.ir.dtypes import DType
from irc.ops.indexing import lying_along
from irc.ops.inference import same
from irc.ops.promotion import widened
from irc.ops.registry import decomposition, unary
from irc.script import Tensor, aten, internal, is_tensor

_RANGE = "int quant_min, int quant_max"
_GRID = "Tensor scale, Tensor zero_point"


def _fake(self: Tensor, scale: Tensor, zero_point: Any, low: int, high: int) -> Any:
    """The result, and where it was not clamped."""
    scale = scale.detach().to(DType.Float)
    steps = (widened(self.detach()) * scale.reciprocal()).round() + zero_point
    inside = (steps >= low) & (steps <= high)
    rounded = ((steps.clamp(low, high) - zero_point) * scale).to(self.dtype)
    return internal.overwrite(aten.where(inside, self, 0), rounded), inside


def _per_tensor(self: Tensor, scale: Any, zero_point: Any, low: int, high: int) -> Any:
    if is_tensor(scale):
        return _fake(self, scale.reshape([]), zero_point.detach().reshape([]), low, high)
    return _fake(self, self.new_full([], scale, dtype=DType.Float), zero_point, low, high)


@decomposition(
    unary("fake_quantize_per_tensor_affine", "float scale, int zero_point", _RANGE),
    unary("fake_quantize_per_tensor_affine.tensor_qparams", _GRID, _RANGE),
    typing=same,
    fixed=("scale", "zero_point"),
    samples="F(3, 4), 0.3, 1, -2, 3; V([-1, 0.25, 0.75, 9]), 0.5, 0, 0, 7; "
    "F(9), F(1, low=0.2, high=0.4), L([1]).int(), -2, 3",
)
def per_tensor(*operands: Any) -> Tensor:
    return _per_tensor(*operands)[0]


decomposition(
    f"aten::fake_quantize_per_tensor_affine_cachemask(Tensor self, float scale, int zero_point, "
    f"{_RANGE}) -> (Tensor output, Tensor mask)",
    results=1,
    samples="F(3, 4), 0.3, 1, -2, 3",
)(_per_tensor)


@decomposition(
    unary("fake_quantize_per_channel_affine", _GRID, "int axis", _RANGE),
    typing=same,
    fixed=("scale", "zero_point"),
    samples="F(2, 3, 4), F(3, low=0.2, high=0.4), I(3).int(), 1, -2, 3",
)
def per_channel(self: Tensor, scale: Tensor, zero_point: Tensor, axis: int, *ends: int) -> Tensor:
    if zero_point.is_floating_point():
        raise NotImplementedError("fake quantization needs an integer zero point here")
    grid = lying_along(scale, self, axis), lying_along(zero_point, self, axis)
    return _fake(self, *grid, *ends)[0]
