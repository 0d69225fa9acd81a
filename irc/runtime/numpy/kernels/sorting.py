"""Kernels that sort and search. Equal elements keep their order, and NaN counts as largest."""

from __future__ import annotations

from typing import Any

import numpy as np

from irc.ops.indexing import not_negative
from irc.runtime.numpy.arrays import LARGE, Array, kernel, promoted

_LONG = 64  # A line that is worth two sorts.


def _ascending(lines: Array) -> Array:
    if lines.shape[-1] < _LONG:
        return np.argsort(lines, kind="stable")
    # Only NumPy's unstable sorts are vectorized. A second one puts equal elements in order.
    order, length = np.argsort(lines), lines.shape[-1]
    values = np.take_along_axis(lines, order, -1)
    rises = (values[..., 1:] != values[..., :-1]) & (values[..., :-1] == values[..., :-1])
    if rises.all():
        return order
    offsets = np.insert(rises.cumsum(-1), 0, 0, -1) * length
    return np.sort(offsets + order) - offsets


def _order(lines: Array, descending: bool) -> Array:
    if not descending:
        return _ascending(lines)
    # Reversing twice keeps equal elements in their order, and needs no negation.
    return lines.shape[-1] - 1 - _ascending(lines[..., ::-1])[..., ::-1]


@kernel("aten::argsort")
def argsort(self: Array, stable: bool, dim: int, descending: bool) -> Array:
    lines = np.atleast_1d(self).swapaxes(dim, -1)
    return _order(lines, descending).swapaxes(dim, -1).reshape(self.shape)


def _top_places(lines: Array, k: int, largest: bool) -> Array:
    """Sorts only the `k` that a partition finds, unless the last of them has its equal."""
    if k and lines.size >= LARGE:
        rank = -k if largest else k - 1
        last = np.partition(lines, rank)[..., [rank]]
        found = np.flatnonzero(~(lines < last if largest else lines > last))
        if found.size == last.size * k:
            places = found.reshape(*lines.shape[:-1], k) % lines.shape[-1]
            order = _order(np.take_along_axis(lines, places, -1), largest)
            return np.take_along_axis(places, order, -1)
    return _order(lines, largest)[..., :k]


@kernel("aten::topk")
def topk(self: Array, k: int, dim: int, largest: bool, _: bool) -> tuple[Array, Array]:
    if not self.ndim:
        return self.copy(), np.zeros((), np.int64)
    if not 0 <= k <= self.shape[dim]:
        raise IndexError("k is out of range for this dimension")
    places = _top_places(self.swapaxes(dim, -1), k, largest).swapaxes(dim, -1)
    return np.take_along_axis(self, places, dim), places


@kernel("aten::searchsorted")
def searchsorted(
    sequence: Array, values: Any, out_int32: bool, right: bool, side: Any, sorter: Array
) -> Array:
    sequence, values = promoted(sequence, values)
    if sorter is not None:
        sequence = np.take_along_axis(sequence, not_negative(sorter), -1)
    places = np.empty(values.shape, np.int32 if out_int32 else np.int64)
    for row in np.ndindex(sequence.shape[:-1]):
        places[row] = sequence[row].searchsorted(values[row], "right" if right else side or "left")
    return places
