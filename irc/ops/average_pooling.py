"""Average pooling: sums over windows, divided by their sizes."""

from __future__ import annotations

from typing import Any

from irc.ops.inference import same_rank
from irc.ops.promotion import widened
from irc.ops.registry import decomposition, rule
from irc.ops.windows import (
    adaptive_bounds,
    apply_taps,
    counting,
    or_zero,
    per_axis,
    resized,
    sizes_of,
    transpose_taps,
    unpooled_type,
    window_starts,
)
from irc.script import Rule, Tensor, aten, operator, original


def _sliding(like: Tensor, axis: int, size: int, *options: Any) -> Any:
    """The taps of an axis' windows, and what each sum is divided by."""
    kernel_size, stride, padding, ceil_mode, count_include_pad, divisor = options
    width, pad = per_axis(kernel_size, axis), per_axis(padding, axis)
    step = per_axis(stride, axis) if stride else width
    starts = window_starts(like, size, width, step, pad, ceil_mode)
    index = or_zero(starts + counting(width, like).unsqueeze(1), size)
    if divisor is not None:
        return index, starts.new_full(starts.size(), int(divisor) if axis == 0 else 1)
    margin = pad if count_include_pad else 0
    return index, (starts + width).clamp(None, size + margin) - starts.clamp(-margin)


def _adaptive(like: Tensor, axis: int, size: int, output_size: list[int]) -> Any:
    index, ends = adaptive_bounds(like, size, per_axis(output_size, axis))
    return index.masked_fill(index >= ends, size), ends - index[0]


def _taps_and_divisors(self: Tensor, count: int, windows: Any, *options: Any) -> Any:
    def taps(axis: int, size: int) -> Any:
        return windows(self, axis, size, *options)[0], None

    divisors = windows(self, 0, self.size(-count), *options)[1]
    for axis in range(1, count):
        divisors = (
            divisors.unsqueeze(-1) * windows(self, axis, self.size(axis - count), *options)[1]
        )
    return taps, divisors


def _averaged(self: Tensor, count: int, windows: Any, *options: Any) -> Tensor:
    taps, divisors = _taps_and_divisors(self, count, windows, *options)
    if not self.is_floating_point():
        return apply_taps(self, count, taps).div(divisors, rounding_mode="trunc")
    sums = apply_taps(widened(self), count, taps)
    return (sums / divisors.to(sums.dtype)).to(self.dtype)


def _shared_out(grad: Tensor, self: Tensor, count: int, windows: Any, *options: Any) -> Tensor:
    taps, divisors = _taps_and_divisors(self, count, windows, *options)
    wide = widened(grad)
    return transpose_taps(wide / divisors.to(wide.dtype), self.size(), count, taps).to(grad.dtype)


_TRANSPOSE: dict[str, Any] = {"typing": unpooled_type, "fixed": ("self",), "linear": True}


def _declare_sliding(count: int) -> None:
    name, ints = f"avg_pool{count}d", f"int[{count}]"
    forward, fused = operator(name), operator(f"{name}_backward")
    image, pooled = ", ".join("456"[:count]), ", ".join("334"[:count])

    @rule(
        f"aten::{name}(Tensor self, {ints} kernel_size, {ints} stride=[], {ints} padding=0, "
        "bool ceil_mode=False, bool count_include_pad=True, int? divisor_override=None) -> Tensor",
        typing=same_rank,
        linear=True,
        samples=f"T(2, {image}), 2; T(1, 2, {image}), 3, 2, 1, True; T(0, 1, {image}), 2;"
        f"F(1, {image}), [3], [2], [1], True, False; T(1, {image}), 2, 1, 0, False, True, 3;"
        f"I(1, {image}, low=-9, high=9), 2",
    )
    def pool(self: Tensor, *options: Any) -> Rule:
        def backward(grad: Tensor) -> Tensor:
            return fused(grad, sizes_of(self, grad), *options)

        return original(), backward

    @pool.decomposition
    def averaged(self: Tensor, *options: Any) -> Tensor:
        return _averaged(self, count, _sliding, *options)

    @rule(
        f"aten::{name}_backward(Tensor grad_output, Tensor self, {ints} kernel_size, "
        f"{ints} stride, {ints} padding, bool ceil_mode, bool count_include_pad, "
        "int? divisor_override) -> Tensor",
        samples=f"T(1, {pooled}), T(1, {image}), 3, 2, 1, True, False, None",
        **_TRANSPOSE,
    )
    def transpose(grad_output: Tensor, self: Tensor, *options: Any) -> Rule:
        def backward(grad: Tensor) -> Tensor:
            return forward(grad, *options)

        return original(), backward

    @transpose.decomposition
    def shared_out(grad_output: Tensor, self: Tensor, *options: Any) -> Tensor:
        return _shared_out(grad_output, self, count, _sliding, *options)


def _declare_adaptive(count: int) -> None:
    name, parameters = f"adaptive_avg_pool{count}d", f"Tensor self, SymInt[{count}] output_size"
    forward, fused = operator(f"_{name}"), operator(f"_{name}_backward")
    image, sizes = ", ".join("534"[:count]), [3, 5, 2][:count]

    @decomposition(
        f"aten::{name}({parameters}) -> Tensor",
        typing=resized,
        samples=f"T(2, {image}), {sizes}; T(2, 2, {image}), 1",
    )
    def mean_or_pool(self: Tensor, output_size: list[int]) -> Tensor:
        if all(output_size[axis] == 1 for axis in range(count)):
            return self.mean(list(range(-count, 0)), True)
        return forward(self, output_size)

    @rule(
        f"aten::_{name}({parameters}) -> Tensor",
        typing=resized,
        linear=True,
        samples=f"T(2, {image}), {sizes}; T(0, 2, {image}), 2",
    )
    def pool(self: Tensor, output_size: list[int]) -> Rule:
        def backward(grad: Tensor) -> Tensor:
            return fused(grad, sizes_of(self, grad))

        return original(), backward

    @pool.decomposition
    def averaged(self: Tensor, output_size: list[int]) -> Tensor:
        return _averaged(self, count, _adaptive, output_size)

    @rule(
        f"aten::_{name}_backward(Tensor grad_output, Tensor self) -> Tensor",
        samples=f"T(2, *{sizes}), T(2, {image})",
        **_TRANSPOSE,
    )
    def transpose(grad_output: Tensor, self: Tensor) -> Rule:
        def backward(grad: Tensor) -> Tensor:
            return forward(grad, grad_output.size()[-count:])

        return original(), backward

    @transpose.decomposition
    def shared_out(grad_output: Tensor, self: Tensor) -> Tensor:
        return _shared_out(grad_output, self, count, _adaptive, grad_output.size()[-count:])


for _count in (2, 3):
    _declare_sliding(_count)
    _declare_adaptive(_count)


@decomposition(
    "aten::avg_pool1d(Tensor self, int[1] kernel_size, int[1] stride=[], int[1] padding=[0], "
    "bool ceil_mode=False, bool count_include_pad=True) -> Tensor",
    typing=same_rank,
    samples="T(2, 5), 2; T(1, 2, 6), 3, 2, 1, True, False",
)
def avg_pool1d(self: Tensor, kernel_size: Any, stride: Any, padding: Any, *flags: bool) -> Tensor:
    step = stride[0] if stride else kernel_size[0]
    row = self.unsqueeze(-2)
    return aten.avg_pool2d(row, [1, kernel_size[0]], [1, step], [0, padding[0]], *flags).squeeze(-2)


@decomposition(
    "aten::adaptive_avg_pool1d(Tensor self, int[1] output_size) -> Tensor",
    typing=resized,
    samples="T(2, 5), 3; T(2, 2, 3), 1",
)
def adaptive_avg_pool1d(self: Tensor, output_size: list[int]) -> Tensor:
    return aten.adaptive_avg_pool2d(self.unsqueeze(-2), [1, output_size[0]]).squeeze(-2)
