"""Ops that make a tensor from sizes and numbers. None has a gradient."""

from __future__ import annotations

from typing import Any

from irc.ir import types
from irc.ir.dtypes import OF_NUMBER, DType
from irc.ir.emitter import constant
from irc.ir.nodes import Value
from irc.ir.op import Layout, Sharing
from irc.ir.types import Type, tensor
from irc.ops.inference import cast_type, dtype_from, of_rank, shape_from
from irc.ops.promotion import dtype_or
from irc.ops.registry import declare, decomposition
from irc.script import Scalar, Tensor, aten

OPTIONS = "ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None"
FORMAT = "MemoryFormat? memory_format=None"
LIKE_OPTIONS = f"{OPTIONS}, {FORMAT}"
MADE: dict[str, Any] = {"differentiable": False, "layout": Layout.ROW_MAJOR}
_LIKE: dict[str, Any] = {"differentiable": False, "layout": Layout.FOLLOWS}


def sized(size: Value, dtype: Value, *_: Value) -> Type:
    return tensor(dtype_from(dtype, DType.Float), shape_from(size))


def made_of_rank(rank: int, default: DType = DType.Float) -> Any:
    return lambda *operands: tensor(dtype_from(operands[-4], default), (None,) * rank)


def like(self: Value, *operands: Value) -> Type:
    return cast_type(self, operands[-5])


def _new(self: Value, size: Value, *operands: Value) -> Type:
    return tensor(dtype_from(operands[-4], self.type.dtype), shape_from(size))


@declare(
    f"aten::full(SymInt[] size, Scalar fill_value, *, {OPTIONS}) -> Tensor",
    samples="[2, 3], 1.5; [], 2; [0, 2], 2, dtype=7",
    **MADE,
).typing
def full_type(size: Value, fill_value: Value, dtype: Value, *_: Value) -> Type:
    return tensor(dtype_from(dtype, OF_NUMBER.get(fill_value.type.kind)), shape_from(size))


@declare(
    f"aten::zeros(SymInt[] size, *, {OPTIONS}) -> Tensor",
    typing=sized,
    samples="[2, 3]; [2], dtype=4",
    **MADE,
).decomposition
def zeros(size: list[int], dtype: int | None, layout: Any, device: Any, *_: Any) -> Tensor:
    return aten.full(size, 0, dtype=dtype_or(dtype), device=device)


declare(
    f"aten::empty.memory_format(SymInt[] size, *, {LIKE_OPTIONS}) -> Tensor",
    decomposition=zeros,
    typing=sized,
    **MADE,
)


@decomposition(
    f"aten::ones(SymInt[] size, *, {OPTIONS}) -> Tensor", typing=sized, samples="[2, 3]", **MADE
)
def ones(size: list[int], dtype: int | None, layout: Any, device: Any, *_: Any) -> Tensor:
    return aten.full(size, 1, dtype=dtype_or(dtype), device=device)


@decomposition(
    f"aten::scalar_tensor(Scalar s, *, {OPTIONS}) -> Tensor",
    typing=lambda s, dtype, *_: tensor(dtype_from(dtype, DType.Float), ()),
    samples="2; 0.5, dtype=7",
    **MADE,
)
def scalar_tensor(s: Scalar, dtype: int | None, layout: Any, device: Any, *_: Any) -> Tensor:
    return aten.full([], s, dtype=dtype_or(dtype), device=device)


@decomposition(
    f"aten::new_full(Tensor self, SymInt[] size, Scalar fill_value, *, {OPTIONS}) -> Tensor",
    typing=_new,
    samples="T(2), [3, 1], 2; T(2), [], 2.5, dtype=6",
    **MADE,
)
def new_full(
    self: Tensor, size: list[int], value: Scalar, dtype: Any, layout: Any, device: Any, *_: Any
) -> Tensor:
    dtype = dtype_or(dtype, self.dtype)
    return aten.full(size, value, dtype=dtype, device=self.device if device is None else device)


@decomposition(
    f"aten::full_like(Tensor self, Scalar fill_value, *, {LIKE_OPTIONS}) -> Tensor",
    typing=like,
    samples="T(2, 3), 2; I(3), 1.5, dtype=7",
    **_LIKE,
)
def full_like(self: Tensor, value: Scalar, dtype: Any, layout: Any, device: Any, *_: Any) -> Tensor:
    return self.new_full(self.size(), value, dtype=dtype, device=device)


def _filled_with(name: str, value: int) -> None:
    """Declare `new_<name>` and `<name>_like`."""
    defined = name != "empty"

    @decomposition(
        f"aten::new_{name}(Tensor self, SymInt[] size, *, {OPTIONS}) -> Tensor",
        typing=_new,
        samples="T(2), [3, 1]; T(2), [2], dtype=4" * defined,
        **MADE,
    )
    def new(self: Tensor, size: list[int], dtype: Any, layout: Any, device: Any, *_: Any) -> Tensor:
        return self.new_full(size, value, dtype=dtype, device=device)

    @decomposition(
        f"aten::{name}_like(Tensor self, *, {LIKE_OPTIONS}) -> Tensor",
        typing=like,
        samples="T(2, 3); B(2), dtype=7" * defined,
        **_LIKE,
    )
    def alike(self: Tensor, dtype: Any, layout: Any, device: Any, *_: Any) -> Tensor:
        return self.new_full(self.size(), value, dtype=dtype, device=device)


_filled_with("zeros", 0)
_filled_with("ones", 1)
_filled_with("empty", 0)


def _range_type(*operands: Value) -> Type:
    kinds = {bound.type.kind for bound in operands[:-4]}
    default = DType.Float if "float" in kinds else DType.Long if kinds == {"int"} else None
    return tensor(dtype_from(operands[-4], default), (None,))


declare(
    f"aten::arange.start_step(Scalar start, Scalar end, Scalar step=1, *, {OPTIONS}) -> Tensor",
    typing=_range_type,
    samples="1, 8, 2; 3, 0, -0.5; 0, 3, 1, dtype=7",
    **MADE,
)


@decomposition(
    f"aten::arange(Scalar end, *, {OPTIONS}) -> Tensor",
    typing=_range_type,
    samples="4; 2.5",
    **MADE,
)
def arange(end: Scalar, dtype: Any, layout: Any, device: Any, *_: Any) -> Tensor:
    return aten.arange(0, end, 1, dtype=dtype, device=device)


@decomposition(
    f"aten::arange.start(Scalar start, Scalar end, *, {OPTIONS}) -> Tensor",
    typing=_range_type,
    samples="1, 4",
    **MADE,
)
def arange_from(
    start: Scalar, end: Scalar, dtype: Any, layout: Any, device: Any, *_: Any
) -> Tensor:
    return aten.arange(start, end, 1, dtype=dtype, device=device)


@decomposition(
    "aten::_dim_arange(Tensor like, int dim) -> Tensor",
    typing=lambda like, dim: tensor(DType.Long, (None,)),
    samples="T(2, 3), -1",
    **MADE,
)
def dim_arange(like: Tensor, dim: int) -> Tensor:
    return aten.arange(like.size(dim), device=like.device)


@declare(
    *(
        f"aten::tensor{data}, *, ScalarType? dtype=None, Device? device=None, "
        "bool requires_grad=False) -> Tensor"
        for data in (".bool(bool t", ".float(float t", ".int(int t", "(t[] data")
    ),
    samples="1.5; True; 2, dtype=7; [1, 2]; [0.5], dtype=7",
    **MADE,
).typing
def tensor_type(data: Value, dtype: Value, *_: Value) -> Type:
    item, rank = data.type, 0
    while item.kind == "List":
        item, rank = item.item, rank + 1
    default = None if item is types.NEVER else OF_NUMBER.get(item.kind)
    return tensor(dtype_from(dtype, default), of_rank(rank))


_PLACED = "ScalarType? dtype=None, Device? device=None"


@decomposition(
    *(
        f"aten::as_tensor.{data}, *, {_PLACED}) -> Tensor"
        for data in ("bool(bool t", "float(float t", "int(int t", "list(t[] data")
    ),
    typing=tensor_type,
    samples="1.5; True; 2, dtype=7; [1, 2]",
    **MADE,
)
def data_as_tensor(data: Any, dtype: int | None, device: Any) -> Tensor:
    return aten.tensor(data, dtype=dtype, device=device)


def _has_dtype(data: Tensor, dtype: int | None, device: Any) -> bool:
    return (dtype is None or dtype == data.dtype) and (device is None or device == data.device)


@decomposition(
    f"aten::as_tensor(Tensor(a) data, *, {_PLACED}) -> Tensor(a)",
    typing=cast_type,
    sharing=Sharing.MAYBE,
    layout=Layout.FOLLOWS,
    returns_self=_has_dtype,
    samples="T(2); F(2), dtype=7",
)
def tensor_as_tensor(data: Tensor, dtype: int | None, device: Any) -> Tensor:
    return data.to(device, dtype, False, False)


@declare("prim::tolist(Tensor self, int rank, int kind) -> Any", differentiable=False).typing
def nested_list_type(self: Value, rank: Value, kind: Value) -> Type:
    nested = (types.INT, types.FLOAT, types.BOOL, types.COMPLEX)[constant(kind)]
    for _ in range(constant(rank)):
        nested = types.list_of(nested)
    return nested
