"""Max pooling and unpooling. Indices count through a flattened *plane*: the pooled dimensions."""

from __future__ import annotations

import math
from typing import Any

from irc.ir.dtypes import DType
from irc.ir.nodes import Value
from irc.ir.types import Type, tensor
from irc.ops.inference import same_rank
from irc.ops.registry import Declaration, decomposition, rule
from irc.ops.windows import (
    adaptive_bounds,
    counting,
    per_axis,
    resized,
    sizes_of,
    unpooled_type,
    window_span,
    window_starts,
)
from irc.script import Rule, Tensor, aten, operator, original


def _with_indices(values: Type) -> tuple[Type, Type]:
    return values, tensor(DType.Long, values.shape)


def _pooled_types(self: Value, *_: Value) -> tuple[Type, Type]:
    return _with_indices(same_rank(self))


def _resized_types(self: Value, output_size: Value) -> tuple[Type, Type]:
    return _with_indices(resized(self, output_size))


def _sliding(like: Tensor, axis: int, size: int, *options: Any) -> Tensor:
    """The (places, taps) members of an axis' windows. A tap in the padding repeats a neighbour."""
    kernel_size, stride, padding, dilation, ceil_mode = options
    width, gap = per_axis(kernel_size, axis), per_axis(dilation, axis)
    step = per_axis(stride, axis) if stride else width
    span, pad = window_span(width, gap), per_axis(padding, axis)
    starts = window_starts(like, size, span, step, pad, ceil_mode).unsqueeze(1)
    first, last = -(starts // gap), (size - 1 - starts) // gap
    if gap > size and bool((first > last).any()):
        raise RuntimeError("a pooling window holds nothing but padding")
    return starts + counting(width, like).maximum(first).minimum(last) * gap


def _adaptive(like: Tensor, axis: int, size: int, output_size: list[int]) -> Tensor:
    index, ends = adaptive_bounds(like, size, per_axis(output_size, axis))
    return index.minimum(ends - 1).t()


def _maxima(self: Tensor, count: int, windows: Any, *options: Any) -> tuple[Tensor, Tensor]:
    """Of equal elements the first wins, and of NaNs the last."""
    members = self.new_zeros([1, 1], dtype=DType.Long)
    shape = self.size()[:-count]
    for axis in range(count):
        size = self.size(axis - count)
        inner = windows(self, axis, size, *options)
        members = members[:, None, :, None] * size + inner[:, None]
        members = members.flatten(2).flatten(0, 1)
        shape.append(inner.size(0))
    planes = self.flatten(-count)
    read = planes.index_select(-1, members.flatten()).unflatten(-1, members.size())
    indices = members.expand(read.size()).gather(-1, read.argmax(-1, True)).select(-1, 0)
    if bool(planes.isnan().any()):
        last_nan = aten.where(read.isnan(), members, -1).amax([-1])
        indices = aten.where(last_nan < 0, indices, last_nan)
    return planes.gather(-1, indices).reshape(shape), indices.reshape(shape)


def _fractional(self: Tensor, count: int, pool: Any, *options: Any) -> tuple[Tensor, Tensor]:
    """Some of the windows of stride one. Each plane has its own random offsets."""
    kernel_size, output_size, random_samples = options
    values, indices = pool(self, kernel_size, [1])
    shape = self.size()[:-count]
    planes = math.prod(shape)
    offsets = random_samples.flatten(0, -2)[:planes]
    chosen = indices.new_zeros([planes, 1])
    for axis in range(count):
        last, places = values.size(axis - count) - 1, output_size[axis]
        # The samples of 2-d pooling start with the width's, and those of 3-d with the depth's.
        offset = offsets[:, 1 - axis if count == 2 else axis, None]
        step = offset.new_full([], last) / max(places - 1, 1)
        starts = ((counting(places - 1, self) + offset) * step).to(DType.Long)
        starts = aten.constant_pad_nd(starts - (offset * step).to(DType.Long), [0, 1], last)
        chosen = (chosen.unsqueeze(2) * (last + 1) + starts.unsqueeze(1)).flatten(1)
        shape.append(places)
    return (
        values.flatten(-count).flatten(0, -2).gather(1, chosen).reshape(shape),
        indices.flatten(-count).flatten(0, -2).gather(1, chosen).reshape(shape),
    )


def _declare_pool(name: str, count: int, parameters: str, passed: int, **facts: Any) -> Declaration:
    """An op that gives values and indices. Its fused gradient takes the first `passed` options."""
    fused = operator(f"{name}_backward")
    options = "".join(f"{part.partition('=')[0]}, " for part in parameters.split(", ")[:passed])
    image, indices = ", ".join("4" * count), f"I(1, {', '.join('2' * count)})"
    given = {0: "", 2: "2, 2, ", 5: "2, 2, 0, 1, False, "}[passed]

    @decomposition(
        f"aten::{name}_backward(Tensor grad_output, Tensor self, {options}Tensor indices)"
        " -> Tensor",
        typing=unpooled_type,
        fixed=("self", "indices"),
        samples=f"T{indices[1:]}, T(1, {image}), {given}{indices}",
    )
    def to_the_winners(grad_output: Tensor, self: Tensor, *rest: Any) -> Tensor:
        sizes = self.size()
        planes = grad_output.new_zeros(sizes[:-count] + [math.prod(sizes[-count:])])
        total = planes.scatter_add(-1, rest[-1].flatten(-count), grad_output.flatten(-count))
        return total.reshape(sizes)

    @rule(f"aten::{name}(Tensor self, {parameters}) -> (Tensor, Tensor)", results=1, **facts)
    def pool(self: Tensor, *options: Any) -> Rule:
        values, indices = original()

        def backward(grad: Tensor) -> Tensor:
            return fused(grad, sizes_of(self, grad), *options[:passed], indices)

        return (values, indices), backward

    return pool


def _sliding_parameters(count: int) -> str:
    ints = f"int[{count}]"
    return (
        f"{ints} kernel_size, {ints} stride=[], {ints} padding=0, {ints} dilation=1, "
        "bool ceil_mode=False"
    )


def _declare_values_only(count: int) -> None:
    with_indices = operator(f"max_pool{count}d_with_indices")

    @decomposition(
        f"aten::max_pool{count}d(Tensor self, {_sliding_parameters(count)}) -> Tensor",
        typing=same_rank,
        samples=f"T(2, {', '.join('543'[:count])}), 2, 1",
    )
    def values_only(self: Tensor, *options: Any) -> Tensor:
        maxima, indices = with_indices(self, *options)  # The text takes these names.
        return maxima


def _declare_pools(count: int) -> None:
    name, ints = f"max_pool{count}d_with_indices", f"int[{count}]"
    sliding, image = operator(name), ", ".join("565"[:count])
    ties = f"V([[1, 1, -inf, -inf, nan, nan]] * 4).reshape({[1, -1, 2][:count] + [6]})"

    @_declare_pool(
        name,
        count,
        _sliding_parameters(count),
        5,
        typing=_pooled_types,
        samples=f"T(2, {image}), 2; T(1, 2, {image}), 3, 2, 1, 2, True; T(0, 1, {image}), [2];"
        f"{ties}, 2",
    ).decomposition
    def in_windows(self: Tensor, *options: Any) -> Any:
        return _maxima(self, count, _sliding, *options)

    @_declare_pool(
        f"adaptive_max_pool{count}d",
        count,
        f"{ints} output_size",
        0,
        typing=_resized_types,
        samples=f"T(2, {image}), {[3, 7, 2][:count]}; T(1, 2, {image}), 1; {ties}, 3",
    ).decomposition
    def in_adaptive_windows(self: Tensor, output_size: list[int]) -> Any:
        return _maxima(self, count, _adaptive, output_size)

    @_declare_pool(
        f"fractional_max_pool{count}d",
        count,
        f"{ints} kernel_size, {ints} output_size, Tensor random_samples",
        2,
        typing=lambda self, kernel_size, output_size, _: _resized_types(self, output_size),
        fixed=("random_samples",),
        samples=f"T(2, 3, {image}), 2, {[3, 3, 1][:count]}, T(2, 3, {count}, low=0, high=1);"
        f"T(2, {image}), 2, 3, T(1, 2, {count}, low=0, high=1)",
    ).decomposition
    def in_random_windows(self: Tensor, *options: Any) -> Any:
        return _fractional(self, count, sliding, *options)


for _count in (1, 2, 3):
    _declare_values_only(_count)
for _count in (2, 3):
    _declare_pools(_count)


@decomposition(
    f"aten::max_pool1d_with_indices(Tensor self, {_sliding_parameters(1)}) -> (Tensor, Tensor)",
    typing=_pooled_types,
    results=1,
    samples="T(2, 5), 2; T(1, 2, 7), 3, 2, 1, 2, True",
)
def max_pool1d(self: Tensor, kernel_size: Any, stride: Any, *options: Any) -> Any:
    padding, dilation, ceil_mode = options
    step = stride[0] if stride else kernel_size[0]
    values, indices = self.unsqueeze(-2).max_pool2d_with_indices(
        [1, kernel_size[0]], [1, step], [0, padding[0]], [1, dilation[0]], ceil_mode
    )
    return values.squeeze(-2), indices.squeeze(-2)


@decomposition(
    "aten::adaptive_max_pool1d(Tensor self, int[1] output_size) -> (Tensor, Tensor)",
    typing=_resized_types,
    results=1,
    samples="T(2, 5), 3",
)
def adaptive_max_pool1d(self: Tensor, output_size: list[int]) -> Any:
    values, indices = self.unsqueeze(-2).adaptive_max_pool2d([1, output_size[0]])
    return values.squeeze(-2), indices.squeeze(-2)


def _declare_unpool(count: int, more: str, sample: str) -> None:
    @rule(
        f"aten::max_unpool{count}d(Tensor self, Tensor indices, SymInt[{count}] output_size{more})"
        " -> Tensor",
        typing=lambda self, indices, output_size, *_: resized(self, output_size),
        fixed=("indices",),
        linear=True,
        samples=sample,
    )
    def unpool(self: Tensor, indices: Tensor, *_: Any) -> Rule:
        def backward(grad: Tensor) -> Tensor:
            return grad.flatten(-count).gather(-1, indices.flatten(-count)).reshape(self.size())

        return original(), backward

    @unpool.decomposition
    def scattered(self: Tensor, indices: Tensor, output_size: list[int], *_: Any) -> Tensor:
        leading = self.size()[:-count]
        planes = self.new_zeros(leading + [math.prod(output_size)])
        filled = planes.scatter(-1, indices.flatten(-count), self.flatten(-count))
        return filled.reshape(leading + output_size)


_declare_unpool(2, "", "T(2, 1, 2), L([[[5, 2]], [[0, 7]]]), [2, 4]")
_declare_unpool(
    3, ", int[3] stride, int[3] padding", "T(1, 1, 1, 2), L([[[[9, 2]]]]), [2, 2, 4], 2, 0"
)
