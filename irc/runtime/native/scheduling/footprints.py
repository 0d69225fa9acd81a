"""Which elements each trip of a loop touches."""

from __future__ import annotations

from typing import NamedTuple

from irc.runtime.native.views import View


class Footprint(NamedTuple):
    """Trip `i` of a loop touches the elements from `low + i * step` to `high + i * step`."""

    base: object  # What the enclosing loops and run-time indices add.
    step: int
    low: int
    high: int


def footprint(view: View, depth: int, extent: int) -> Footprint:
    run, stride = view.shape[depth] // extent, view.strides[depth]
    low = high = view.offset
    for size, step in ((run, stride), *zip(view.shape[depth + 1 :], view.strides[depth + 1 :])):
        low, high = low + min((size - 1) * step, 0), high + max((size - 1) * step, 0)
    base = object() if view.indirect else (view.terms, view.strides[:depth])
    return Footprint(base, stride * run, low, high)


def in_step(first: Footprint, second: Footprint) -> bool:
    span = max(first.high, second.high) - min(first.low, second.low)
    return first.base == second.base and first.step == second.step and span < abs(first.step)


def disjoint(first: Footprint, second: Footprint, extent: int) -> bool:
    lower, upper = sorted((first, second), key=lambda each: each.low)
    end = lower.high + max(lower.step, 0) * (extent - 1)
    return first.base == second.base and end < upper.low + min(upper.step, 0) * (extent - 1)
