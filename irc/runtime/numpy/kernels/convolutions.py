"""The convolution kernel: windows of the input, laid out for one matrix product a group."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from irc.runtime.numpy.arrays import Array, kernel
from irc.runtime.numpy.kernels.products import matmul

_WORKSPACE = 1 << 23  # How many elements of windows to lay out at once, if the work can be cut.


@kernel("aten::convolution")
def convolution(input: Array, weight: Array, bias: Array | None, *options: Any) -> Array:
    stride, padding, dilation, transposed, extra, groups = options
    _check(input, weight, bias, transposed, groups)
    count, dtype = weight.ndim - 2, input.dtype
    stride, padding, dilation, extra = (
        np.broadcast_to(each, count).tolist() for each in (stride, padding, dilation, extra)
    )
    if min(stride + dilation) < 1 or min(padding + extra) < 0:
        raise ValueError("strides and dilations must be positive, and padding not negative")
    if dtype == np.float16:
        input, weight = input.astype(np.float32), weight.astype(np.float32)
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(weight.shape[2:], dilation)]
    weight = np.ascontiguousarray(weight)

    places = input.shape[2:]
    if not transposed:
        reach = zip(places, padding, spans, stride)
        places = [(size + 2 * pad - span) // step + 1 for size, pad, span, step in reach]
    for_one_row = math.prod(weight.shape[1:]) * groups * math.prod(places[1:])
    rows = _cut(places[0], for_one_row)

    def convolve(images: Array) -> Array:
        if transposed:
            return _spread(images, weight, groups, rows, spans, stride, padding, dilation, extra)
        windows = _windows(images, spans, stride, padding, dilation)
        return _joined([_correlate(windows[:, :, part], weight, groups) for part in rows], 2)

    batches = _cut(len(input), for_one_row * places[0])
    result = _joined([convolve(input[part]) for part in batches], 0)
    if bias is not None:
        result += bias.reshape(-1, *[1] * count)
    return np.ascontiguousarray(result, dtype)


def _cut(count: int, elements: int) -> list[slice]:
    """Shares that fit the workspace, of `count` items that need so many `elements` each."""
    share = max(_WORKSPACE // max(elements, 1), 1)
    return [slice(at, at + share) for at in range(0, max(count, 1), share)]


def _joined(parts: list[Array], axis: int) -> Array:
    return np.concatenate(parts, axis) if parts[1:] else parts[0]


def _check(input: Array, weight: Array, bias: Array | None, transposed: bool, groups: int) -> None:
    fits = input.ndim == weight.ndim > 2 and groups > 0 and weight.shape[0] % groups == 0
    if not fits or input.shape[1] != (weight.shape[0] if transposed else weight.shape[1] * groups):
        raise ValueError(
            f"an input of size {list(input.shape)} does not fit a weight of size "
            f"{list(weight.shape)} in {groups} groups"
        )
    if any(each is not None and each.dtype != input.dtype for each in (weight, bias)):
        raise TypeError("the input, the weight and the bias must have one dtype")


def _windows(
    input: Array, spans: list[int], stride: list[int], padding: list[int], dilation: list[int]
) -> Array:
    """A view of shape (batch, channels, *places, *taps)."""
    if any(padding):
        sizes = input.shape[2:]
        padded: Array = np.zeros(
            (*input.shape[:2], *(size + 2 * pad for size, pad in zip(sizes, padding))), input.dtype
        )
        padded[(..., *(slice(pad, pad + size) for size, pad in zip(sizes, padding)))] = input
        input = padded
    windows = sliding_window_view(input, spans, range(2, input.ndim))  # type: ignore[call-overload]
    return windows[(..., *(slice(None, None, step) for step in stride + dilation))]


def _correlate(windows: Array, weight: Array, groups: int) -> Array:
    count, batch = weight.ndim - 2, len(windows)
    places = windows.shape[2 : 2 + count]
    area, depth = math.prod(places), math.prod(weight.shape[1:])
    filters = weight.reshape(groups, len(weight) // groups, depth)
    windows = windows.reshape(batch, groups, weight.shape[1], *windows.shape[2:])
    place_axes, tap_axes = range(3, 3 + count), range(3 + count, 3 + 2 * count)
    # The copy is fastest with its longest run innermost. For a weight's gradient that is the taps.
    if weight.shape[-1] > places[-1]:
        rows = windows.transpose(1, 0, *place_axes, 2, *tap_axes)
        product = filters @ rows.reshape(groups, batch * area, depth).swapaxes(1, 2)
        return product.reshape(len(weight), batch, *places).swapaxes(0, 1)
    columns = windows.transpose(0, 1, 2, *tap_axes, *place_axes)
    product = filters @ columns.reshape(batch, groups, depth, area)
    return product.reshape(batch, len(weight), *places)


def _spread(
    input: Array, weight: Array, groups: int, rows: list[slice], *geometry: list[int]
) -> Array:
    """The transpose: each element adds a scaled copy of the kernel to the result."""
    spans, stride, padding, dilation, extra = geometry
    sizes = [
        (size - 1) * step + span + more
        for size, step, span, more in zip(input.shape[2:], stride, spans, extra)
    ]
    if any(size < 2 * pad for size, pad in zip(sizes, padding)):
        raise ValueError("the padding is larger than the result")
    result: Array = np.zeros((len(input), weight.shape[1] * groups, *sizes), input.dtype)
    for part in rows:
        onto = result[:, :, part.start * stride[0] :]
        _add_copies(onto, input[:, :, part], weight, groups, stride, dilation)
    return result[(..., *(slice(pad, size - pad) for size, pad in zip(sizes, padding)))]


def _add_copies(
    result: Array, input: Array, weight: Array, groups: int, stride: list[int], dilation: list[int]
) -> None:
    (batch, _, *places), taps, depth = input.shape, weight.shape[2:], len(weight) // groups
    filters = weight.reshape(groups, depth, math.prod(weight.shape[1:])).swapaxes(1, 2)
    columns = matmul(filters, input.reshape(batch, groups, depth, math.prod(places)))
    columns = columns.reshape(*result.shape[:2], *taps, *places)
    for tap in np.ndindex(*taps):
        where = (
            slice(at * gap, at * gap + size * step, step)
            for at, gap, size, step in zip(tap, dilation, places, stride)
        )
        result[(..., *where)] += columns[(slice(None), slice(None), *tap)]
