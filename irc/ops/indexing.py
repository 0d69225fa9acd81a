"""Reads and writes at positions that tensors give. All come down to `index` and `index_put`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from irc.ir import types
from irc.ir.builder import Builder
from irc.ir.dtypes import DType
from irc.ir.nodes import Value
from irc.ir.op import TABLE, Layout, Script
from irc.ir.types import tensor
from irc.ops.gradients import fitted
from irc.ops.inference import of_rank, same, same_dtype, same_rank, shape_of, sized_by
from irc.ops.reducing import count_over
from irc.ops.registry import Declaration, declare, decomposition, rule, unary
from irc.script import Rule, Scalar, Tensor, aten, original

Indices = list[Tensor]  # An item may be None, which takes a whole dimension.

_PLACES = (
    "T(4, 3), [L([3, 0, -1])]",
    "T(3, 4), [None, L([[1, 1], [2, 0]])]",
    "T(3, 2, 4), [L([[0], [2]]), None, L([1, 3])]",
    "T(2, 3, 2), [L([[True, False, True], [False, False, True]])]",
    "T(2, 3), [L([True, False]), L([2, 0])]",
    "T(3), [L(1)]",
    "T(3), [I(0)]",
)


def _both_forms(name: str, twin: str, *more: str) -> list[str]:
    return [unary(name, "Tensor?[] indices", *more), unary(twin, "Tensor[] indices", *more)]


def partial_read(*schemas: str, **facts: Any) -> Callable[[Script], Declaration]:
    """Declare a read by its `accumulate` script. Its rule is that script on zeros."""

    def declared(accumulate: Script) -> Declaration:
        def read(self: Tensor, *args: Any) -> Rule:
            def backward(grad: Tensor) -> Tensor:
                return accumulate(grad.new_zeros(self.size()), grad, self, *args)

            return original(), backward

        return declare(*schemas, rule=read, accumulate=accumulate, linear=True, **facts)

    return declared


@partial_read(
    *_both_forms("index.Tensor", "index.Tensor_hacked_twin"),
    typing=same_dtype,
    fixed=("indices",),
    samples="; ".join(_PLACES),
)
def index(total: Tensor, grad: Tensor, self: Tensor, indices: Indices) -> Tensor:
    return total.index_put(indices, grad, True)


@index.fold
def with_known_rank(out: Builder, self: Value, indices: Value) -> Value | None:
    """The rank depends on each item of the list, and a typing sees only what they all share."""
    items, rank, widest = out.known_items(indices), self.type.rank, 0
    if items is None or rank is None:
        return None
    for item in (item.type for item in items if item.type is not types.NONE):
        if item.dtype is None or item.rank is None:
            return None
        is_mask = item.dtype in (DType.Bool, DType.Byte)
        rank -= item.rank if is_mask else 1
        widest = max(widest, 1 if is_mask else item.rank)
    op = TABLE.resolve("aten::index", (self.type, indices.type))
    like = Value(tensor(self.type.dtype, of_rank(rank + widest)), "index")
    return out.add(op, (self, indices), (like,))[0]


@decomposition(
    *_both_forms("_unsafe_index.Tensor", "_unsafe_index.Tensor_hacked_twin"),
    typing=same_dtype,
    fixed=("indices",),
    samples="T(3, 2), [L([2, 0])]",
)
def unchecked_index(self: Tensor, indices: Indices) -> Tensor:
    return aten.index(self, indices)


_PUT = ("Tensor values", "bool accumulate=False")


@rule(
    *_both_forms("index_put", "index_put.hacked_twin", *_PUT),
    typing=same,
    fixed=("indices",),
    in_place="aten::index_put_",
    layout=Layout.FOLLOWS,
    linear=True,
    samples="; ".join(f"{place}, T(), True" for place in _PLACES)
    + "; T(4, 3), [L([3, 0])], T(2, 3); T(3, 4), [None, L([2, 0])], T(3, 1); T(3), [L(1)], T(); "
    "T(3), [I(0)], T(0); T(3), [L([True, False, True])], T(2); T(3, 2), [L([1, 1])], T(2, 2), True",
)
def index_put(self: Tensor, indices: Indices, values: Tensor, accumulate: bool) -> Rule:
    def backward(grad: Tensor) -> tuple[Tensor, None, Tensor]:
        part = fitted(aten.index(grad, indices), values)
        return grad if accumulate else grad.index_put(indices, grad.new_zeros([])), None, part

    return original(), backward


# Along one dimension


def as_vector(self: Tensor) -> Tensor:
    """Indexing ops take a scalar for a vector of one."""
    return self.unsqueeze(0) if self.dim() == 0 else self


def not_negative(index: Tensor, what: str = "an index") -> Tensor:
    """For an op in which, unlike in `index`, a negative one does not count from the end."""
    if bool((index < 0).any()):
        raise IndexError(f"{what} is negative")
    return index


def as_ints(self: Tensor) -> list[int]:
    return [int(self[index]) for index in range(self.size(0))]


def _along(self: Tensor, dim: int, index: Tensor) -> Indices:
    skipped = dim + max(self.dim(), 1) if dim < 0 else dim
    return [None] * skipped + [as_vector(not_negative(index))]


def with_put(self: Tensor, indices: Indices, values: Tensor, accumulate: bool = False) -> Tensor:
    if self.dim() == 0:
        return self.unsqueeze(0).index_put(indices, values, accumulate).select(0, 0)
    return self.index_put(indices, values, accumulate)


ALONG = "int dim, Tensor index"


@partial_read(
    unary("index_select", ALONG),
    typing=same_rank,
    fixed=("index",),
    layout=Layout.FOLLOWS,
    samples="T(4, 2), 0, L([3, 0, 3]); T(2, 3), -1, L(1); T(), 0, L([0]); T(3), 0, I(0)",
)
def index_select(total: Tensor, grad: Tensor, self: Tensor, dim: int, index: Tensor) -> Tensor:
    return total.index_add(dim, index, grad)


@index_select.decomposition
def select_by_index(self: Tensor, dim: int, index: Tensor) -> Tensor:
    rows = aten.index(as_vector(self), _along(self, dim, index))
    return rows.reshape([]) if self.dim() == 0 else rows


def _rows_for(source: Tensor, grad: Tensor, dim: int, index: Tensor) -> Tensor:
    rows = grad.index_select(dim, index)
    return rows if source.dim() == grad.dim() else rows.reshape(source.size())


_ROWS = "T(4, 2), 0, L([3, 0]), T(2, 2); T(2, 3), -1, L(1), T(2, 1); T(), 0, L([0]), T()"
WRITING: dict[str, Any] = {
    "typing": same,
    "fixed": ("index",),
    "layout": Layout.FOLLOWS,
    "linear": True,
}


@rule(
    unary("index_add", ALONG, "Tensor source", "*", "Scalar alpha=1"),
    in_place="aten::index_add_",
    samples=f"{_ROWS}; T(2, 3), 1, L([1, 1]), T(2, 2), alpha=-2",
    **WRITING,
)
def index_add(self: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Scalar) -> Rule:
    def backward(grad: Tensor) -> tuple[Tensor, None, Tensor]:
        return grad, None, _rows_for(source, grad, dim, index) * alpha

    return original(), backward


@index_add.decomposition
def add_by_index(self: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Scalar) -> Tensor:
    return with_put(self, _along(self, dim, index), (source * alpha).to(self.dtype), True)


@decomposition(
    "aten::index_select_backward(Tensor grad, SymInt[] self_sizes, int dim, Tensor index)"
    " -> Tensor",
    typing=sized_by(1),
    fixed=("index",),
    samples="T(2, 2), [3, 2], 0, L([1, 1])",
)
def index_select_backward(grad: Tensor, self_sizes: list[int], dim: int, index: Tensor) -> Tensor:
    return grad.new_zeros(self_sizes).index_add(dim, index, grad)


@decomposition(unary("index_copy", ALONG, "Tensor source"), samples=_ROWS, **WRITING)
def index_copy(self: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return with_put(self, _along(self, dim, index), source)


def lying_along(vector: Tensor, self: Tensor, dim: int) -> Tensor:
    """A vector, in a shape that broadcasts against `self` with its elements along `dim`."""
    rank = self.dim()
    return vector.reshape([vector.numel() if each == dim % rank else 1 for each in range(rank)])


@decomposition(
    unary("index_fill.int_Tensor", ALONG, "Tensor value"),
    unary("index_fill.int_Scalar", ALONG, "Scalar value"),
    samples="T(3, 2), 0, L([2, 2, 0]), T(); T(2, 3), -1, L(1), 1.5; T(), 0, L([0]), T()",
    **WRITING,
)
def index_fill(self: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    """A mask counts a repeated index once, as the gradient of `value` must."""
    chosen = self.new_zeros([count_over(self, [dim])], dtype=DType.Bool)
    chosen = chosen.index_put([index], chosen.new_ones([]))
    return self.masked_fill(lying_along(chosen, self, dim), value)


# In row-major order


@decomposition(
    unary("take", "Tensor index"),
    typing=lambda self, index: tensor(self.type.dtype, index.type.shape),
    fixed=("index",),
    samples="T(2, 3), L([[5, 0], [-1, 2]]); T(), L(0); T(2), I(0)",
)
def take(self: Tensor, index: Tensor) -> Tensor:
    return self.flatten()[index.contiguous()]


@decomposition(
    unary("put", "Tensor index", "Tensor source", "bool accumulate=False"),
    samples="T(2, 3), L([[5], [0]]), T(2); T(2, 2), L([1, 1, -1]), T(3), True; T(), L(0), T(1)",
    **WRITING,
)
def put(self: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    flat = self.flatten().index_put([index.flatten()], source.flatten(), accumulate)
    return flat.reshape(self.size())


# Masks

_FINDING: dict[str, Any] = {
    "typing": lambda self: tensor(DType.Long, (None, self.type.rank)),
    "differentiable": False,
    "samples": "B(2, 3); V([0.0, nan]); T(); V(0.0); T(0, 2)",
}

declare(unary("nonzero"), **_FINDING)


@decomposition(unary("argwhere"), **_FINDING)
def argwhere(self: Tensor) -> Tensor:
    return self.nonzero()


@decomposition(
    "aten::where(Tensor condition) -> Tensor[]",
    "aten::nonzero_numpy(Tensor self) -> Tensor[]",
    typing=lambda self: types.list_of(
        tensor(DType.Long, (None,)), None if self.type.rank is None else max(self.type.rank, 1)
    ),
    differentiable=False,
    samples="B(2, 3); B()",
)
def nonzero_coordinates(self: Tensor) -> list[Tensor]:
    return as_vector(self).nonzero().unbind(1)


@decomposition(
    unary("masked_select", "Tensor mask"),
    typing=lambda self, _: tensor(self.type.dtype, (None,)),
    fixed=("mask",),
    layout=Layout.ROW_MAJOR,
    samples="T(2, 3), B(3); T(3), B(2, 1); T(), L(True)",
)
def masked_select(self: Tensor, mask: Tensor) -> Tensor:
    self, mask = aten.broadcast_tensors([self, mask])
    return as_vector(self)[as_vector(mask)]


@decomposition(
    unary("masked_scatter", "Tensor mask", "Tensor source"),
    typing=lambda self, mask, _: tensor(self.type.dtype, shape_of((self, mask))),
    fixed=("mask",),
    layout=Layout.FOLLOWS,
    samples="T(2, 3), B(3), T(2, 4); T(3), B(2, 1), T(6); T(), L(True), T()",
)
def masked_scatter(self: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    self, mask = aten.broadcast_tensors([self, mask])
    count = int(mask.sum())
    return with_put(
        self.clone(memory_format=0), [as_vector(mask)], source.flatten().narrow(0, 0, count)
    )


def _clamped(self: Tensor, indices: Indices) -> Indices:
    return [
        None if each is None else each.clamp(-self.size(dim), self.size(dim) - 1)
        for dim, each in enumerate(indices)
    ]


@decomposition(
    unary("_unsafe_masked_index", "Tensor mask", "Tensor?[] indices", "Scalar fill"),
    typing=same_dtype,
    fixed=("mask", "indices"),
    samples="T(3, 2), L([[True], [False]]), [L([1, 7])], 2.5; T(0), L([False]), [L([0])], 1",
)
def masked_index(self: Tensor, mask: Tensor, indices: Indices, fill: Scalar) -> Tensor:
    """An index may be out of range where the mask is false."""
    if self.numel() == 0:
        size = self.size()
        for dim, each in enumerate(indices):
            size[dim] = size[dim] if each is None else 1
        self = self.new_full(size, fill)
    return aten.index(self, _clamped(self, indices)).masked_fill(~mask, fill)


@decomposition(
    unary(
        "_unsafe_masked_index_put_accumulate", "Tensor mask", "Tensor?[] indices", "Tensor values"
    ),
    typing=same,
    fixed=("mask", "indices"),
    samples="T(3), L([True, False]), [L([1, 7])], T(2); T(0), L([False]), [L([0])], T(1)",
)
def masked_index_put(self: Tensor, mask: Tensor, indices: Indices, values: Tensor) -> Tensor:
    if self.numel() == 0:
        return self.clone()
    return self.index_put(_clamped(self, indices), values.masked_fill(~mask, 0), True)
