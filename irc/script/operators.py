"""What Python's operators, subscripts and attributes mean on IR values."""

from __future__ import annotations

import ast
from typing import Any

from irc.ir import types
from irc.ir.builder import Builder
from irc.ir.dtypes import DType
from irc.ir.emitter import constant
from irc.ir.nodes import NONE, ONE, Literal, Value, literal
from irc.script.calls import as_value, call_op
from irc.script.language import Unsupported

BINARY: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.FloorDiv: "floordiv",
    ast.Mod: "remainder",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.BitAnd: "__and__",
    ast.BitOr: "__or__",
    ast.BitXor: "__xor__",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Is: "__is__",
    ast.IsNot: "__isnot__",
}
# The op to use when a number stands left of a tensor, with the operands swapped.
_REFLECTED = {"sub": "rsub", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_REFLECTED |= {name: name for name in ("add", "mul", "eq", "ne", "__and__", "__or__", "__xor__")}
_ATTRIBUTES = {
    "dtype": "prim::dtype",
    "device": "prim::device",
    "shape": "aten::size",
    "ndim": "aten::dim",
    "T": "aten::numpy_T",
    "mT": "aten::mT",
}
_CASTS = {dtype.name.lower(): dtype for dtype in DType}
_MINUS_ONE, _UNIT = literal(-1), literal(1.0)


def is_tensor(item: Any) -> bool:
    return isinstance(item, Value) and types.required(item.type).kind == "Tensor"


def truth(out: Builder, item: Any) -> Value:
    value = as_value(out, item)
    if value.type.kind == "bool":
        return value
    if value.type.kind in ("List", "Dict", "str"):
        return out.call("aten::gt", out.call("aten::len", value), 0)
    result: Value = call_op(out, "aten::Bool", [value])
    return result


def unary(out: Builder, operator: ast.unaryop, operand: Any) -> Any:
    if isinstance(operator, ast.Not):
        return out.call("aten::__not__", truth(out, operand))
    if isinstance(operator, ast.UAdd):
        return operand
    return call_op(
        out, "aten::neg" if type(operator) is ast.USub else "aten::bitwise_not", [operand]
    )


def binary(out: Builder, operator: ast.AST, left: Any, right: Any) -> Any:
    if isinstance(operator, (ast.In, ast.NotIn)):
        found = call_op(out, "aten::__contains__", [right, left])
        return found if isinstance(operator, ast.In) else out.call("aten::__not__", found)
    name = BINARY.get(type(operator))
    if name is None:
        raise Unsupported(f"the operator {type(operator).__name__} is not supported")
    if isinstance(left, tuple) and isinstance(right, tuple) and name == "add":
        return left + right
    left, right = as_value(out, left), as_value(out, right)
    if is_tensor(right) and not is_tensor(left):
        if name == "div":
            name, right = "mul", call_op(out, "aten::reciprocal", [right])
        if name in _REFLECTED:
            name, left, right = _REFLECTED[name], right, left
    if is_tensor(left):
        return _on_tensor(out, "floor_divide" if name == "floordiv" else name, left, right)
    if name == "add" and left.type.kind == "List" and right.type.kind == "List":
        joined = types.list_of(types.join(left.type.item, right.type.item))
        left, right = out.coerce(left, joined), out.coerce(right, joined)
    return call_op(out, f"aten::{name}", [left, right])


def _on_tensor(out: Builder, name: str, left: Value, right: Value) -> Any:
    """Rules multiply by `alpha` and the like, which is mostly 1. These shortcuts are exact."""
    floating = left.type.dtype is not None and left.type.dtype.is_float
    if left.type.kind == "Tensor" and name in ("mul", "pow", "div"):
        if (right is ONE and name != "div") or (floating and right in (ONE, _UNIT)):
            return left
        if right is _MINUS_ONE and name == "mul":
            return out.call("aten::neg", left)
    return call_op(out, f"aten::{name}", [left, right])


def attribute(out: Builder, value: Value, name: str) -> Any:
    if name not in _ATTRIBUTES:
        raise Unsupported(f"the attribute .{name} is not supported")
    return call_op(out, _ATTRIBUTES[name], [value])


def method(out: Builder, name: str, args: list[Any], keywords: dict[str, Any]) -> Any:
    """`args[0].name(...)`. Most methods are ops that take their owner first."""
    if name in _CASTS and is_tensor(args[0]):  # `x.long()`
        name, args = "to", [args[0], int(_CASTS[name]), *args[1:]]
    elif name in ("where", "polygamma"):
        if len(args) == 1:
            raise Unsupported(f"pass the first argument of .{name} by position")
        args = [args[1], args[0], *args[2:]]
    return call_op(out, f"aten::{name}", args, keywords)


def subscript(out: Builder, target: Any, index: Any) -> Any:
    if isinstance(target, Value) and target.type.kind == "Tuple":
        target = out.unpack(target)
    if isinstance(target, tuple):
        parts = (index.start, index.stop, index.step) if isinstance(index, slice) else (index,)
        if not all(isinstance(part, Literal) for part in parts):
            raise Unsupported("a tuple needs a constant index")
        return target[slice(*map(constant, parts)) if isinstance(index, slice) else index.value]
    if is_tensor(target):
        return _index_tensor(out, target, index if isinstance(index, tuple) else (index,))
    if isinstance(index, slice):
        return call_op(out, "aten::slice", [target, *_bounds(index)])
    return call_op(out, "aten::__getitem__", [target, index])


def _bounds(index: slice) -> list[Value]:
    return [index.start, index.stop, ONE if index.step is NONE else index.step]


def _index_tensor(out: Builder, tensor: Value, indices: tuple[Any, ...]) -> Any:
    if any(map(is_tensor, indices)):
        if not all(map(is_tensor, indices)):
            raise Unsupported("tensor indices cannot be mixed with others: use aten.index")
        return call_op(out, "aten::index", [tensor, indices])
    split = indices.index(...) if ... in indices else len(indices)
    # Dimensions count from the front before an ellipsis, and from the back after it.
    for dim, step, run in ((0, 1, indices[:split]), (-1, -1, indices[:split:-1])):
        for index in run:
            if isinstance(index, slice):
                tensor = call_op(out, "aten::slice", [tensor, dim, *_bounds(index)])
            elif index is NONE:
                tensor = call_op(out, "aten::unsqueeze", [tensor, dim])
            else:
                tensor = call_op(out, "aten::select", [tensor, dim, index])
                continue
            dim += step
    return tensor
