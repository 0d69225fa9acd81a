"""The lowerings of reductions and scans."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from irc.runtime.native.statements import identity
from irc.runtime.native.tracing.numbers import known
from irc.runtime.native.tracing.recording import Recorder
from irc.runtime.native.tracing.storage import Number
from irc.runtime.native.tracing.strides import reshape
from irc.runtime.native.views import DOUBLE, INT, Role, Unsupported, View, allocate, constant
from irc.runtime.numpy.arrays import numpy_dtype


def axes_of(out: Recorder, self: View, dims: Any) -> list[int]:
    dims, every = known(out, dims), range(len(self.shape))
    if dims is None or dims == [] or not self.shape:
        return list(every)
    axes = [every[dim] for dim in (dims if isinstance(dims, list) else [dims])]
    if len(set(axes)) < len(axes):
        raise ValueError("a dimension is repeated")
    return axes


def _without(result: View, axes: list[int], keepdim: Any) -> View:
    if isinstance(keepdim, Number):
        raise Unsupported("a rank depends on the data")
    kept = [axis for axis in range(len(result.shape)) if keepdim or axis not in axes]
    return result.picked(kept)


def _result_dtype(combine: str, self: View, asked: Any) -> Any:
    widens = combine in ("add", "mul") and self.dtype.kind != "f"
    return numpy_dtype(asked) if asked is not None else INT if widens else self.dtype


def _reduction(
    combine: str, out: Recorder, self: View, dims: Any, keepdim: Any, dtype: Any = None
) -> View:
    chosen = _result_dtype(combine, self, known(out, dtype))
    axes = axes_of(out, self, dims)
    return _without(out.reduce(combine, self, axes, chosen), axes, keepdim)


def _scan(combine: str, out: Recorder, self: View, dim: Any, dtype: Any = None) -> Any:
    """A loop along the axis, whose trips work on all lines at once. Floats run in float64."""
    if not self.shape:
        return NotImplemented
    chosen, (axis,) = _result_dtype(combine, self, known(out, dtype)), axes_of(out, self, dim)
    order = sorted(self.order(), key=lambda other: other != axis)
    source = allocate(chosen, self.shape, order)
    result = allocate(chosen, self.shape, order, Role.LASTING)
    line, wide = source.selected(axis, 0), DOUBLE if chosen.kind == "f" else chosen
    total = allocate(wide, line.shape, line.order(), Role.LASTING)
    out.copy(source, self)
    out.copy(total, identity(combine, wide))
    with out.loop(self.shape[axis]) as counter:
        out.copy(total, source.selected(axis, counter.buffer), combine)
        out.copy(result.selected(axis, counter.buffer), total)
    return result


def _position(combine: str, out: Recorder, self: View, dim: Any, keepdim: Any) -> View:
    """The first place of the extreme, which may be NaN."""
    axes = axes_of(out, self, dim)
    sizes = [size if axis in axes else 1 for axis, size in enumerate(self.shape)]
    places = constant(np.arange(np.prod(sizes, dtype=INT)).reshape(sizes))
    equal = out.map("eq", [self, out.reduce(combine, self, axes, self.dtype)])
    found = out.map("bitwise_or", [equal, out.map("ne", [self, self])])
    candidates = out.map("where", [found, places, places.size], INT)
    return _without(out.reduce("minimum", candidates, axes, INT), axes, keepdim)


def _sum_to_size(out: Recorder, self: View, size: Any) -> View:
    if size is None or tuple(size := known(out, size)) == self.shape:
        return self
    extra = len(self.shape) - len(size)
    axes = [*range(extra), *(extra + axis for axis, count in enumerate(size) if count == 1)]
    return reshape(out, out.reduce("add", self, axes, self.dtype), size)


LOWERINGS: dict[str, Callable[..., Any]] = {
    "sum": partial(_reduction, "add"),
    "prod": partial(_reduction, "mul"),
    "amax": partial(_reduction, "maximum"),
    "amin": partial(_reduction, "minimum"),
    "cumsum": partial(_scan, "add"),
    "cumprod": partial(_scan, "mul"),
    "argmax": partial(_position, "maximum"),
    "argmin": partial(_position, "minimum"),
    "_grad_sum_to_size": _sum_to_size,
}
