"""Matrix products and convolutions. Both become one `Product` over strided views."""

from __future__ import annotations

from typing import Any

import numpy as np

from irc.runtime.native.statements import Product
from irc.runtime.native.tracing.numbers import known
from irc.runtime.native.tracing.recording import Recorder
from irc.runtime.native.views import View, allocate

_FEW_COLUMNS = 8  # A result with fewer is computed transposed, to fill its vectors.


def _contract(out: Recorder, result: View, left: View, right: View) -> None:
    """The operands have the result's axes, then those to sum along."""
    shape = np.broadcast_shapes(left.shape, right.shape)
    if left.dtype != right.dtype:
        raise TypeError("the dtypes differ")
    if 0 in shape:
        out.copy(result, 0)
        return
    own: list[int | None] = [*range(len(result.shape))]
    target = result.picked(own + [None] * (len(shape) - len(own)), shape)
    out.emit(Product(target, left.broadcast(shape), right.broadcast(shape)))


def matmul(out: Recorder, self: View, other: View) -> View:
    left = self.picked([None, 0]) if len(self.shape) == 1 else self
    right = other.picked([0, None]) if len(other.shape) == 1 else other
    (*_, rows, depth), (*_, other_depth, columns) = left.shape, right.shape
    if depth != other_depth:
        raise ValueError("the inner sizes differ")
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    row, column = len(batch), len(batch) + 1
    last = [column, row] if columns < min(rows, _FEW_COLUMNS) else [row, column]
    result = allocate(self.dtype, (*batch, rows, columns), [*range(row), *last])
    left = left.broadcast((*batch, rows, depth)).picked([*range(row), row, None, column])
    right = right.broadcast((*batch, depth, columns)).picked([*range(row), None, column, row])
    _contract(out, result, left, right)
    kept = [axis for axis, view in ((row, self), (column, other)) if len(view.shape) > 1]
    return result.picked([*range(row), *kept])


def convolution(out: Recorder, input: View, weight: View, bias: View | None, *options: Any) -> Any:
    """The result has its channels innermost, where the product wants its vectors."""
    *geometry, transposed, extra, groups = known(out, list(options))
    count = len(weight.shape) - 2
    if count < 1 or not input.size or not weight.size or (bias and bias.dtype != input.dtype):
        return NotImplemented
    stride, padding, dilation, extra = (
        np.broadcast_to(v, count).tolist() for v in (*geometry, extra)
    )
    channels = weight.shape[0] if transposed else weight.shape[1] * groups
    fits = len(input.shape) == count + 2 and input.shape[1] == channels
    if (
        not fits
        or weight.shape[0] % groups
        or min(stride + dilation) < 1
        or min(padding + extra) < 0
    ):
        raise ValueError("the sizes do not fit")
    spans = [(taps - 1) * gap for taps, gap in zip(weight.shape[2:], dilation)]
    filters = weight.split(0, groups)  # Groups, their outputs, their inputs, and the taps.
    taps = range(3, 3 + count)
    if transposed:  # A plain convolution of the input with gaps in it, by the mirrored filters.
        filters = filters.picked([0, 2, 1, *taps])
        for axis in taps:
            filters = filters.flipped(axis)
        before = [span - pad for span, pad in zip(spans, padding)]
        image = _padded(out, input, before, [sum(p) for p in zip(before, extra)], stride)
        stride = [1] * count
    else:
        image = _padded(out, input, padding, padding, [1] * count)
    places = [(n - span - 1) // step + 1 for n, span, step in zip(image.shape[2:], spans, stride)]
    if min(places) < 1:
        return NotImplemented

    batch, outputs = input.shape[0], filters.shape[1]
    result = allocate(input.dtype, (batch, groups * outputs, *places), [0, *range(2, 2 + count), 1])
    image = image.split(1, groups)
    by_batch, by_group, by_input, *by_place = image.strides
    windows = image.restrided(
        (batch, groups, 1, *places, *filters.shape[2:]),
        (
            by_batch,
            by_group,
            0,
            *np.multiply(by_place, stride).tolist(),
            by_input,
            *np.multiply(by_place, dilation).tolist(),
        ),
    )
    _contract(
        out,
        result.split(1, groups),
        windows,
        filters.picked([None, 0, 1, *[None] * count, 2, *taps]),
    )
    if bias is None:
        return result
    biased = out.map("add", [result, bias.picked([*range(len(bias.shape)), *[None] * count])])
    return biased if biased.shape == result.shape else NotImplemented


def _padded(
    out: Recorder, image: View, before: list[int], after: list[int], steps: list[int]
) -> View:
    """With zeros around it, and between its elements where a step is over 1. Margins below zero
    crop."""
    if not any(before + after) and max(steps) == 1:
        return image
    axes = list(zip(range(2, len(image.shape)), image.shape[2:], before, after, steps))
    sizes = [max(low, 0) + (n - 1) * step + 1 + max(high, 0) for _, n, low, high, step in axes]
    whole = allocate(image.dtype, (*image.shape[:2], *sizes), image.order())
    out.copy(whole, 0)
    inside = whole
    for axis, size, low, high, step in axes:
        inside = inside.narrowed(axis, max(low, 0), size, step)
        whole = whole.narrowed(axis, max(-low, 0), low + (size - 1) * step + 1 + high)
    out.copy(inside, image)
    return whole
