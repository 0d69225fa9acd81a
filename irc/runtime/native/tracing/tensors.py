"""The lowering of each primitive on tensors. One that gives `NotImplemented` calls NumPy."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import groupby, pairwise
from typing import Any

import attrs
import numpy as np

from irc.ir.nodes import Node
from irc.runtime.native.tracing import indexing, pointwise, products, reductions
from irc.runtime.native.tracing.callbacks import call_numpy, kernel_of, stand_ins
from irc.runtime.native.tracing.numbers import known, to_int
from irc.runtime.native.tracing.recording import Recorder
from irc.runtime.native.tracing.storage import Number, leaves, operand
from irc.runtime.native.tracing.strides import reshape, restride
from irc.runtime.native.views import BOOL, DOUBLE, INT, Role, Unsupported, View, allocate, constant
from irc.runtime.numpy.arrays import numpy_dtype

_VIEWS = "select slice permute transpose unsqueeze squeeze expand diagonal unfold detach data"
_QUERIES = (
    "size dim numel dtype device is_floating_point is_complex result_type storage_offset "
    "is_autocast_enabled is_cpu is_cuda is_meta is_mps is_xpu"
)
_ASKS = frozenset(_QUERIES.split())
_RESTRIDES = frozenset(_VIEWS.split())


def apply_tensor_op(out: Recorder, node: Node, given: list[Any], called: set[str]) -> Any:
    name = node.kind.partition("::")[2]
    if any(given[position].buffer.role is Role.STAND_IN for position in node.op.writes):
        raise Unsupported("it writes through a reshape that has to copy")
    if name in _ASKS:
        sizes = given if name == "result_type" else known(out, given)
        return kernel_of(node)(*stand_ins(sizes))
    if name == "select" and isinstance(given[2], Number):
        self, dim, index = given
        dim = range(len(self.shape))[known(out, dim)]
        return self.selected(dim, out.index(index.place, self.shape[dim]))
    if name == "slice" and all(isinstance(bound, Number) for bound in given[2:4]):
        if given[2].parts[0] == given[3].parts[0]:
            return _window(out, *given)
    if name in _RESTRIDES:
        self, *options = known(out, given)
        return restride(self, lambda array: kernel_of(node)(array, *options))
    if name in ("arange", "tensor", "NumToTensor") and not leaves(given):
        return out.dense(constant(kernel_of(node)(*given)))  # The program writes it.
    result = _LOWERINGS[name](out, *given) if name in _LOWERINGS else NotImplemented
    if result is NotImplemented:
        result = call_numpy(out, node, given)
        called.add(node.kind)
    return result


def _full(out: Recorder, size: Any, value: Any, dtype: Any, *_: Any) -> View:
    chosen = pointwise.common(value) if dtype is None else numpy_dtype(known(out, dtype))
    if not isinstance(value, Number):
        np.full((), value, chosen)  # It raises if the value does not fit.
    result = allocate(chosen, known(out, size))
    out.copy(result, operand(value))
    return result


def _write(combine: str | None, out: Recorder, self: View, source: Any, *options: Any) -> None:
    if combine:  # The sum is taken in the common dtype, and rounded once.
        source = pointwise.scaled(combine, out, self, source, *options)
    elif isinstance(source, View) and len(source.shape) > len(self.shape):
        source = reshape(out, source, list(source.shape[len(source.shape) - len(self.shape) :]))
    if self.distinct < self.size:
        raise ValueError("a broadcast view cannot be written")
    out.copy(self, operand(source))


def _window(out: Recorder, self: View, dim: Any, start: Number, end: Number, step: Any) -> View:
    """A slice of a fixed size at a place that varies. NumPy deals with one that is cut short."""
    dim, span = range(len(self.shape))[known(out, dim)], end.parts[1] - start.parts[1]
    if not 0 < span <= self.shape[dim] or known(out, step) != 1:
        raise Unsupported("a size depends on the data or on a loop's counter")
    out.require(out.map("ge", [start.place, 0]))
    first = out.index(start.place, self.shape[dim] - span + 1)
    return attrs.evolve(
        self.narrowed(dim, 0, span), terms=(*self.terms, (first, self.strides[dim]))
    )


def _flip(out: Recorder, self: View, dims: Any) -> View:
    return out.dense(
        reduce(View.flipped, reductions.axes_of(out, self, dims) if dims else (), self)
    )


def _cat(out: Recorder, tensors: list[View], dim: Any) -> View:
    dtypes = {tensor.dtype for tensor in tensors}
    dtype = dtypes.pop() if len(dtypes) == 1 else pointwise.common(*tensors) if tensors else None
    parts = [tensor for tensor in tensors if tensor.shape != (0,)] or [tensors[0]]
    dim = range(len(parts[0].shape))[known(out, dim)]
    if len({(len(p.shape), p.shape[:dim], p.shape[dim + 1 :]) for p in parts}) > 1:
        raise ValueError("the sizes do not match")
    shape, start = list(parts[0].shape), 0
    shape[dim] = sum(part.shape[dim] for part in parts)
    result = allocate(dtype, shape)  # type: ignore[arg-type]
    for run in _evenly_spaced(parts, dim):
        count, size = run.shape[dim : dim + 2]
        out.copy(result.narrowed(dim, start, count * size).split(dim, count), run)
        start += count * size
    return result


def _evenly_spaced(views: list[View], axis: int) -> Iterator[View]:
    """Joins each run of such views, as a tape's items are, along a new axis."""

    def layout(view: View) -> tuple[Any, ...]:
        return view.buffer, view.shape, view.strides, view.terms

    for _, group in groupby(views, layout):
        alike = list(group)
        steps = {second.offset - first.offset for first, second in pairwise(alike)}
        for run in [alike] if len(steps) == 1 else [[view] for view in alike]:
            shape, strides = list(run[0].shape), list(run[0].strides)
            shape.insert(axis, len(run))
            strides.insert(axis, run[1].offset - run[0].offset if len(run) > 1 else 0)
            yield run[0].restrided(shape, strides)


def _item(dtype: Any, out: Recorder, self: View) -> Number:
    element = reshape(out, self, [])
    dtype = {"b": BOOL, "f": DOUBLE}.get(self.dtype.kind, INT) if dtype is None else dtype
    return Number(to_int(out, element) if dtype == INT else out.map("copy", [element], dtype))


def _of_inputs(*views: View) -> None:
    if any(view.buffer.role is not Role.INPUT for view in views):
        raise Unsupported("it asks how a result lies in memory")


def _is_contiguous(out: Recorder, self: View) -> bool:
    _of_inputs(self)
    return self.is_row_major or not self.size


def _is_set_to(out: Recorder, self: View, other: View) -> bool:
    _of_inputs(self, other)
    return self == other if self.size or other.size else self.buffer is other.buffer


def _as_strided(out: Recorder, self: View, size: Any, *_: Any) -> Any:
    return self.restrided([0], [1]) if size == [0] else NotImplemented


_LOWERINGS: dict[str, Callable[..., Any]] = {
    **pointwise.LOWERINGS,
    **reductions.LOWERINGS,
    "full": _full,
    "clone": lambda out, self, _: out.dense(self),
    "contiguous": lambda out, self, _: self,  # Later steps lay their operands out as they need.
    "copy_": partial(_write, None),
    "add_": partial(_write, "add"),
    "reshape": reshape,
    "flip": _flip,
    "cat": _cat,
    "NumToTensor": lambda out, number: out.map("copy", [number.place]),
    "item": partial(_item, None),
    "ScalarImplicit": partial(_item, None),
    "Int": partial(_item, INT),
    "Float": partial(_item, DOUBLE),
    "Bool": partial(_item, BOOL),
    "is_contiguous": _is_contiguous,
    "is_set_to": _is_set_to,
    "as_strided": _as_strided,
    "index": indexing.gather,
    "index_put": indexing.scattered,
    "index_put_": indexing.scatter,
    "scatter_reduce": indexing.scatter_reduce,
    "matmul": products.matmul,
    "convolution": products.convolution,
}
