"""Interpolation. Each mode is a linear map on one axis, applied to every axis in turn.

A mode gives its taps from a 0-d tensor that has the dtype to compute in, the axis' old and new
sizes, `align_corners`, and the scale factor that the user gave, if any.
"""

from __future__ import annotations

import math
from typing import Any

from irc.ir.dtypes import DType
from irc.ops.inference import same_rank, sized_by
from irc.ops.promotion import widened
from irc.ops.registry import decomposition, rule
from irc.ops.windows import apply_taps, counting, resized, transpose_taps
from irc.script import Rule, Tensor, aten, operator, original

CUBIC_SLOPE = -0.75


def _spacing(like: Tensor, old: int, new: int, align_corners: bool, scale: Any) -> Tensor:
    """How far apart the new elements lie, in old elements. Its rounding can decide an index."""
    if align_corners:
        return like.new_full([], (old - 1) / (new - 1) if new > 1 else 0.0)
    return like.new_full([], 1 / scale if scale is not None and scale > 0 else old / new)


def _centres(like: Tensor, new: int) -> Tensor:
    return counting(new, like).to(like.dtype) + 0.5


def _sources(like: Tensor, old: int, new: int, align_corners: bool, scale: Any) -> Tensor:
    """Where each new element lies among the old ones."""
    spacing = _spacing(like, old, new, align_corners, scale)
    if align_corners:
        return counting(new, like).to(like.dtype) * spacing
    return _centres(like, new) * spacing - 0.5


def _nearest(like: Tensor, old: int, new: int, _: bool, scale: Any) -> Any:
    single = like.to(DType.Float)
    places = counting(new, like).to(DType.Float) * _spacing(single, old, new, False, scale)
    return places.to(DType.Long).clamp(0, old - 1), None


def _ignores_scale(old: int, new: int, output_size: list[int]) -> bool:
    """PyTorch's CPU kernel for small images does, along an axis that it keeps or doubles."""
    return sum(output_size) <= 128 and (new == old or new == 2 * old)


def _nearest_exact(like: Tensor, old: int, new: int, _: bool, scale: Any) -> Any:
    single = like.to(DType.Float)
    places = _centres(single, new) * _spacing(single, old, new, False, scale)
    return places.to(DType.Long).clamp(0, old - 1), None


def _linear(like: Tensor, old: int, new: int, align_corners: bool, scale: Any) -> Any:
    sources = _sources(like, old, new, align_corners, None if old == new else scale).clamp(0)
    below = sources.floor().clamp(None, old - 1)
    beyond = (sources - below).clamp(0, 1)
    index = below.to(DType.Long) + counting(2, like).unsqueeze(1)
    return index.clamp(0, old - 1), aten.stack([1 - beyond, beyond])


def cubic_kernel(distance: Tensor, slope: float) -> Tensor:
    """Keys' piecewise cubic, for distances up to two. `slope` is its derivative at one."""
    near = ((slope + 2) * distance - (slope + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * slope
    return aten.where(distance < 1, near, far)


def _cubic(like: Tensor, old: int, new: int, align_corners: bool, scale: Any) -> Any:
    sources = _sources(like, old, new, align_corners, scale)
    below = sources.floor().clamp(None, old - 1)
    offsets = counting(4, like).unsqueeze(1) - 1
    distances = ((sources - below).clamp(0, 1) - offsets).abs()
    return (below.to(DType.Long) + offsets).clamp(0, old - 1), cubic_kernel(distances, CUBIC_SLOPE)


def _antialiased(radius: int, kernel: Any) -> Any:
    """A mode whose kernel widens as the image shrinks. Its weights sum to one inside the image."""

    def taps(like: Tensor, old: int, new: int, align_corners: bool, scale: Any) -> Any:
        spacing = _spacing(like, old, new, align_corners, None if old == new else scale)
        centres, width = _centres(like, new) * spacing, spacing.clamp(1)
        first = (centres - width * radius + 0.5).to(DType.Long).clamp(0)
        count = math.ceil(float(width) * radius) * 2 + 1
        index = first + counting(count, like).unsqueeze(1)
        distances = ((index - centres + 0.5) / width).abs()
        unused = (distances >= radius) | (index >= old)
        weights = kernel(distances).masked_fill(unused, 0)
        totals = weights.sum([0])
        return index.masked_fill(unused, old), weights / totals.masked_fill(totals == 0, 1)

    return taps


def _tent(distance: Tensor) -> Tensor:
    return 1 - distance


def _catmull_rom(distance: Tensor) -> Tensor:
    return cubic_kernel(distance, -0.5)


def _lanczos(distance: Tensor) -> Tensor:
    return distance.sinc() * (distance / 3).sinc()


def _declare(name: str, count: int, mode: Any) -> None:
    forward, fused = operator(name), operator(f"{name}_backward")
    blends = "nearest" not in name
    flag, corners = "bool align_corners, " * blends, "False, " * blends
    scale_names = ["scales"] if count == 1 else [f"scales_{axis}" for axis in "dhw"[-count:]]
    options = flag + ", ".join(f"float? {scale}=None" for scale in scale_names)
    output_size = f"SymInt[{count}] output_size"
    old, new, factors = [4, 5, 2][:count], [7, 3, 5][:count], [1.7, 0.6, 2.0][:count]

    def taps_for(self: Tensor, output_size: list[int], *options: Any) -> Any:
        like = widened(self.new_zeros([]))

        def taps(axis: int, size: int) -> Any:
            align_corners = options[0] if blends else False
            new, scale = output_size[axis], options[axis - count]
            if name == "upsample_nearest2d" and scale is not None:
                scale = None if _ignores_scale(size, new, output_size) else scale
            return mode(like, size, new, align_corners, scale)

        return taps

    @rule(
        f"aten::{name}(Tensor self, {output_size}, {options}) -> Tensor",
        typing=lambda self, output_size, *_: resized(self, output_size),
        linear=True,
        samples=f"T(2, 2, *{old}), {new}, {corners}; F(1, 2, *{new}), {old}, {'True' * blends};"
        f"T(0, 1, *{old}), 1, {corners}",
    )
    def resize(self: Tensor, output_size: list[int], *options: Any) -> Rule:
        def backward(grad: Tensor) -> Tensor:
            return fused(grad, output_size, self.size(), *options)

        return original(), backward

    @resize.decomposition
    def axis_by_axis(self: Tensor, output_size: list[int], *options: Any) -> Tensor:
        if blends and not self.is_floating_point():
            raise NotImplementedError("interpolating integers is not supported")
        wide = widened(self) if blends else self
        return apply_taps(wide, count, taps_for(self, output_size, *options)).to(self.dtype)

    @decomposition(
        f"aten::{name}.vec(Tensor input, SymInt[]? output_size, {flag}float[]? scale_factors)"
        " -> Tensor",
        typing=same_rank,
        samples=f"T(1, 2, *{old}), {new}, {corners}None; T(1, 2, *{old}), None, {corners}{factors}",
    )
    def by_size_or_factors(input: Tensor, output_size: Any, *options: Any) -> Tensor:
        scale_factors = options[-1]
        if scale_factors is None:
            return forward(input, list(output_size), *options[:-1], *[None] * count)
        scales = [scale_factors[axis] for axis in range(count)]
        sizes = [int(input.size(axis + 2) * scales[axis]) for axis in range(count)]
        return forward(input, sizes, *options[:-1], *scales)

    @rule(
        f"aten::{name}_backward(Tensor grad_output, {output_size}, "
        f"SymInt[{count + 2}] input_size, {options}) -> Tensor",
        typing=sized_by(2),
        linear=True,
        samples=f"T(1, 2, *{new}), {new}, {[1, 2, *old]}, {corners}",
    )
    def transpose(grad_output: Tensor, output_size: Any, input_size: Any, *options: Any) -> Rule:
        def backward(grad: Tensor) -> Tensor:
            return forward(grad, output_size, *options)

        return original(), backward

    @transpose.decomposition
    def added_back(grad: Tensor, output_size: Any, input_size: Any, *options: Any) -> Tensor:
        taps = taps_for(grad, output_size, *options)
        return transpose_taps(widened(grad), input_size, count, taps).to(grad.dtype)


for _count, _prefix in enumerate(("", "bi", "tri"), 1):
    _declare(f"upsample_nearest{_count}d", _count, _nearest)
    _declare(f"_upsample_nearest_exact{_count}d", _count, _nearest_exact)
    _declare(f"upsample_{_prefix}linear{_count}d", _count, _linear)
_declare("upsample_bicubic2d", 2, _cubic)
_declare("_upsample_bilinear2d_aa", 2, _antialiased(1, _tent))
_declare("_upsample_bicubic2d_aa", 2, _antialiased(2, _catmull_rom))
_declare("_upsample_lanczos2d_aa", 2, _antialiased(3, _lanczos))
