"""What a program can ask about a tensor, and the conversions between tensors and numbers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from irc.ir import types
from irc.ir.builder import Builder
from irc.ir.dtypes import DType
from irc.ir.emitter import UNKNOWN, constant
from irc.ir.nodes import Value, literal
from irc.ir.types import Type, tensor
from irc.ops.inference import common_dtype
from irc.ops.registry import declare, decomposition
from irc.ops.scalars import plain
from irc.script import Tensor


def _query(schema: str, answer: Callable[[Type], Any] = lambda type_: None, **facts: Any) -> None:
    """`answer` reads the result off the operand's type, or gives None."""

    def fold(out: Builder, self: Value) -> Value | None:
        found = answer(self.type)
        return None if found is None else literal(found, types.INTS)

    declare(schema, fold=fold, query=True, differentiable=False, **facts)


def _sizes(type_: Type) -> Any:
    return None if type_.shape is None or None in type_.shape else type_.shape


def _count(type_: Type) -> int | None:
    return None if _sizes(type_) is None else int(math.prod(_sizes(type_)))


def _of_dtype(read: Callable[[DType], Any]) -> Callable[[Type], Any]:
    return lambda type_: None if type_.dtype is None else read(type_.dtype)


_query(
    "aten::size(Tensor self) -> int[]",
    _sizes,
    typing=lambda self: types.list_of(types.INT, self.type.rank),
)
_query("aten::dim(Tensor self) -> int", lambda type_: type_.rank)
_query("aten::numel(Tensor self) -> int", _count)
_query("prim::dtype(Tensor a) -> int", _of_dtype(int))
_query("aten::is_floating_point(Tensor self) -> bool", _of_dtype(lambda dtype: dtype.is_float))
_query("aten::is_complex(Tensor self) -> bool", _of_dtype(lambda dtype: dtype.is_complex))
_query("prim::device(Tensor a) -> Device")
for _name in ("is_cuda", "is_cpu", "is_meta", "is_mps", "is_xpu"):
    _query(f"prim::{_name}(Tensor a) -> bool")
# Only dense tensors are supported.
for _name in ("is_nested", "is_sparse", "is_sparse_csr", "is_mkldnn", "is_quantized"):
    _query(f"prim::{_name}(Tensor a) -> bool", lambda type_: False)
_query("prim::layout(Tensor a) -> Layout", lambda type_: 0)


@declare("aten::size.int(Tensor self, int dim) -> int", query=True, differentiable=False).fold
def known_size(out: Builder, self: Value, dim: Value) -> Value | None:
    shape, index = self.type.shape, constant(dim)
    if shape is None or index is UNKNOWN or not -len(shape) <= index < len(shape):
        return None
    return None if shape[index] is None else literal(shape[index])


@decomposition("aten::len.Tensor(Tensor t) -> int")
def length(t: Tensor) -> int:
    return t.size(0)


@decomposition("aten::is_same_size(Tensor self, Tensor other) -> bool")
def is_same_size(self: Tensor, other: Tensor) -> bool:
    return self.size() == other.size()


@declare(
    "aten::result_type.Tensor(Tensor tensor, Tensor other) -> ScalarType",
    "aten::result_type.Scalar(Tensor tensor, Scalar other) -> ScalarType",
    "aten::result_type.Scalar_Tensor(Scalar scalar, Tensor tensor) -> ScalarType",
    "aten::result_type.Scalar_Scalar(Scalar scalar1, Scalar scalar2) -> ScalarType",
    differentiable=False,
).fold
def known_result_type(out: Builder, *operands: Value) -> Value | None:
    dtype = common_dtype(operands)
    return None if dtype is None else literal(int(dtype))


plain("aten::promote_types(ScalarType type1, ScalarType type2) -> ScalarType", "promote({0}, {1})")


@plain("prim::BroadcastSizes(int[] a, int[] b) -> int[]", "broadcast_sizes({0}, {1})").typing
def broadcast_sizes_type(a: Value, b: Value) -> Type:
    first, second = a.type.length, b.type.length
    return types.list_of(types.INT, None if first is None or second is None else max(first, second))


plain(
    "aten::_size_if_not_equal(int[] self_size, int[] other_size) -> int[]?",
    "None if {0} == {1} else {0}",
)

# These read how a tensor lies in memory. The guards on inputs use them.
declare(
    "aten::is_contiguous(Tensor self) -> bool",
    "aten::is_contiguous.memory_format(Tensor self, MemoryFormat memory_format) -> bool",
    "aten::stride(Tensor self) -> int[]",
    "aten::stride.int(Tensor self, int dim) -> int",
    "aten::is_set_to(Tensor self, Tensor tensor) -> bool",
    "aten::_version(Tensor self) -> int",
    differentiable=False,
    effect=True,
)
declare("aten::is_autocast_enabled() -> bool", differentiable=False)


def _unwrapped(kind: str | None) -> Any:
    """Traces pass each size through a tensor and back."""

    def fold(out: Builder, self: Value) -> Value | None:
        wrapped = out.definition(self, "prim::NumToTensor")
        if wrapped is None or wrapped.inputs[0].type is not types.INT:
            return None
        return out.call(kind, wrapped.inputs[0]) if kind else wrapped.inputs[0]

    return fold


def _number_type(self: Value) -> Type:
    category = None if self.type.dtype is None else self.type.dtype.category
    return {1: types.INT, 2: types.FLOAT}.get(category or 0, types.SCALAR)


for _name, _type in (("Int", "int"), ("Float", "float"), ("Bool", "bool")):
    _fold = _unwrapped(f"aten::{_name}")
    declare(f"aten::{_name}.Tensor(Tensor a) -> {_type}", fold=_fold, differentiable=False)
declare(
    "aten::item(Tensor self) -> Scalar",
    "aten::ScalarImplicit(Tensor a) -> Scalar",
    fold=_unwrapped(None),
    typing=_number_type,
    differentiable=False,
)


@decomposition("aten::IntImplicit(Tensor a) -> int")
def int_implicit(a: Tensor) -> int:
    return int(a)


@decomposition("aten::FloatImplicit(Tensor a) -> float")
def float_implicit(a: Tensor) -> float:
    return float(a)


@decomposition("aten::is_nonzero(Tensor self) -> bool")
def is_nonzero(self: Tensor) -> bool:
    return bool(self)


_WRAPPED = {"int": DType.Long, "float": DType.Double, "bool": DType.Bool}
declare(
    "prim::NumToTensor.Scalar(Scalar a) -> Tensor",
    "prim::NumToTensor.bool(bool a) -> Tensor",
    typing=lambda a: tensor(_WRAPPED.get(a.type.kind), ()),
    differentiable=False,
)
