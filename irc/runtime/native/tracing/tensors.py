"""The lowering of each primitive on tensors. One that gives `NotImplemented` calls NumPy."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import attrs
import numpy as np

from irc.ir.nodes import Node
from irc.runtime.native.statements import COMPARISONS, FUNCTIONS
from irc.runtime.native.tracing import indexing, products
from irc.runtime.native.tracing.callbacks import call_numpy, kernel_of, restride, stand_ins
from irc.runtime.native.tracing.plain import known, to_int
from irc.runtime.native.tracing.recording import Recorder
from irc.runtime.native.tracing.storage import Number, leaves, operand
from irc.runtime.native.views import BOOL, DOUBLE, INT, Role, Unsupported, View, allocate, constant
from irc.runtime.numpy.arrays import common_dtype, numpy_dtype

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


def _common(*operands: Any, floats: bool = False) -> Any:
    return common_dtype(*stand_ins(list(operands)), floats=floats)


# Pointwise


def _pointwise(operation: str, kinds: str, out: Recorder, *given: Any) -> Any:
    """`kinds` are those of the dtypes that it has code for. With only "f" it makes floats."""
    dtype = _common(*given, floats=kinds == "f")
    if dtype.kind not in kinds:
        return NotImplemented
    return out.map(operation, list(map(operand, given)), dtype)


def _scaled(operation: str, out: Recorder, self: Any, other: Any, alpha: Any) -> Any:
    dtype = _common(self, other)
    if dtype == BOOL and operation == "sub":
        return NotImplemented
    other = (
        operand(other) if alpha == 1 else out.map("mul", [operand(other), operand(alpha)], dtype)
    )
    return out.map(operation, [operand(self), other], dtype)


def _power(out: Recorder, self: Any, exponent: Any) -> Any:
    dtype, base = _common(self, exponent), operand(self)
    if isinstance(exponent, (int, float)) and dtype != BOOL:
        if exponent in (1, 2, 3):
            first = out.map("copy", [base], dtype)
            return reduce(lambda x, y: out.map("mul", [x, y]), [first] * int(exponent))
        if exponent in (0.5, -0.5) and dtype.kind == "f":
            root = out.map("sqrt", [base], dtype)
            return root if exponent > 0 else out.map("div", [1, root], dtype)
        if exponent in (-1, -2) and dtype.kind == "f":
            return out.map("div", [1, _power(out, self, -exponent)], dtype)
    return out.map("pow", [base, operand(exponent)], dtype) if dtype.kind == "f" else NotImplemented


def _where(out: Recorder, condition: View, self: Any, other: Any) -> View:
    mask = condition if condition.dtype == BOOL else out.map("copy", [condition], BOOL)
    return out.map("where", [mask, operand(self), operand(other)], _common(self, other))


def _sign(out: Recorder, self: View) -> View:
    return out.map("sub", [out.map("gt", [self, 0]), out.map("lt", [self, 0])], self.dtype)


def _rounding(operation: str, out: Recorder, self: View) -> View:
    return out.map(operation if self.dtype.kind == "f" else "copy", [self])


def _to(out: Recorder, self: View, *options: Any) -> View:
    dtype, _, copy, _ = known(out, list(options[-4:]))
    if numpy_dtype(dtype) == self.dtype and copy is False:
        return self
    return out.map("copy", [self], numpy_dtype(dtype))


# Making, copying and reading


def _full(out: Recorder, size: Any, value: Any, dtype: Any, *_: Any) -> View:
    chosen = _common(value) if dtype is None else numpy_dtype(known(out, dtype))
    if not isinstance(value, Number):
        np.full((), value, chosen)  # It raises if the value does not fit.
    result = allocate(chosen, known(out, size))
    out.copy(result, operand(value))
    return result


def _write(combine: str | None, out: Recorder, self: View, source: Any, *options: Any) -> None:
    if combine:  # The sum is taken in the common dtype, and rounded once.
        source = _scaled(combine, out, self, source, *options)
    elif isinstance(source, View) and len(source.shape) > len(self.shape):
        source = _reshape(out, source, list(source.shape[len(source.shape) - len(self.shape) :]))
    if self.distinct < self.size:
        raise ValueError("a broadcast view cannot be written")
    out.copy(self, operand(source))


def _stand_in(out: Recorder, self: View) -> View:
    copy = out.dense(self)
    copy.buffer.role = Role.STAND_IN
    return copy


def _reshape(out: Recorder, self: View, shape: Any) -> View:
    sizes = known(out, shape)
    try:
        return restride(self, lambda array: array.reshape(sizes, copy=False))
    except ValueError:
        return restride(_stand_in(out, self), lambda array: array.reshape(sizes, copy=False))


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
    return out.dense(reduce(View.flipped, _axes(out, self, dims) if dims else (), self))


def _cat(out: Recorder, tensors: list[View], dim: Any) -> View:
    dtypes = {tensor.dtype for tensor in tensors}
    dtype = dtypes.pop() if len(dtypes) == 1 else _common(*tensors) if tensors else None
    parts = [tensor for tensor in tensors if tensor.shape != (0,)] or [tensors[0]]
    dim = range(len(parts[0].shape))[known(out, dim)]
    if len({(len(p.shape), p.shape[:dim], p.shape[dim + 1 :]) for p in parts}) > 1:
        raise ValueError("the sizes do not match")
    shape, start = list(parts[0].shape), 0
    shape[dim] = sum(part.shape[dim] for part in parts)
    result = allocate(dtype, shape)  # type: ignore[arg-type]
    for part in parts:
        out.copy(result.narrowed(dim, start, part.shape[dim]), part)
        start += part.shape[dim]
    return result


def _item(dtype: Any, out: Recorder, self: View) -> Number:
    element = _reshape(out, self, [])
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


# Reductions


def _axes(out: Recorder, self: View, dims: Any) -> list[int]:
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


def _reduction(
    combine: str, out: Recorder, self: View, dims: Any, keepdim: Any, dtype: Any = None
) -> View:
    widens = combine in ("add", "mul") and self.dtype.kind != "f"
    chosen = numpy_dtype(known(out, dtype)) if dtype is not None else INT if widens else self.dtype
    axes = _axes(out, self, dims)
    return _without(out.reduce(combine, self, axes, chosen), axes, keepdim)


def _position(combine: str, out: Recorder, self: View, dim: Any, keepdim: Any) -> View:
    """The first place of the extreme, which may be NaN."""
    axes = _axes(out, self, dim)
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
    return _reshape(out, out.reduce("add", self, axes, self.dtype), size)


_LOWERINGS: dict[str, Callable[..., Any]] = {
    **{name: partial(_pointwise, name, "f") for name in (*FUNCTIONS, "div", "sqrt")},
    **{
        name: partial(_pointwise, name, "biuf")
        for name in (*COMPARISONS, "mul", "maximum", "minimum")
    },
    **{name: partial(_pointwise, name, "iuf") for name in ("neg", "abs")},
    **{name: partial(_pointwise, name, "i") for name in ("floor_divide", "remainder")},
    **{
        f"bitwise_{n}": partial(_pointwise, f"bitwise_{n}", "biu")
        for n in ("and", "or", "xor", "not")
    },
    **{name: partial(_rounding, name) for name in ("floor", "ceil", "trunc", "round")},
    "add": partial(_scaled, "add"),
    "sub": partial(_scaled, "sub"),
    "pow": _power,
    "where": _where,
    "sign": _sign,
    "to": _to,
    "full": _full,
    "clone": lambda out, self, _: out.dense(self),
    "contiguous": lambda out, self, _: self,  # Later steps lay their operands out as they need.
    "copy_": partial(_write, None),
    "add_": partial(_write, "add"),
    "reshape": _reshape,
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
    "sum": partial(_reduction, "add"),
    "prod": partial(_reduction, "mul"),
    "amax": partial(_reduction, "maximum"),
    "amin": partial(_reduction, "minimum"),
    "argmax": partial(_position, "maximum"),
    "argmin": partial(_position, "minimum"),
    "_grad_sum_to_size": _sum_to_size,
    "index": indexing.gather,
    "index_put": indexing.scattered,
    "index_put_": indexing.scatter,
    "matmul": products.matmul,
    "convolution": products.convolution,
}
