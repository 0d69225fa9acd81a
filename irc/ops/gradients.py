"""What rules do to gradients whatever their op: add them, fit them, pass them on."""

from __future__ import annotations

from typing import Any

from irc.ir import types
from irc.ir.builder import Builder
from irc.ir.nodes import NONE, ONE, Value, Values
from irc.ir.types import Type
from irc.script import Rule, Tensor, aten, macro, original


def gradient_type(primal: Type) -> Type:
    """The widest type that a present gradient of a `primal` can have."""
    primal = types.required(primal)
    if not primal.holds_tensor:
        return types.NONE
    if primal.kind == "Tensor":
        return types.tensor(primal.dtype, primal.shape)
    parts = [types.optional(gradient_type(arg)) for arg in primal.args]
    if primal.kind == "Dict":
        return types.dict_of(primal.args[0], parts[1])
    return types.make(primal.kind, tuple(parts))


def add(out: Builder, first: Value, second: Value, name: str = "") -> Value:
    """The sum of two gradients of one value. Either may be None, at any depth."""
    if not (first.type.holds_tensor and second.type.holds_tensor):
        return first if first.type.holds_tensor else second if second.type.holds_tensor else NONE
    kind = first.type.kind
    if second.type.kind == "Optional":
        return out.if_some(second, lambda some: add(out, first, some, name), lambda: first, name)
    if kind == "Optional":
        return out.if_some(first, lambda some: add(out, some, second, name), lambda: second, name)
    if kind == "List":
        return out.map_list(lambda a, b: add(out, a, b), first, second)
    if kind == "Tuple":
        return out.make_tuple([add(out, *pair) for pair in zip(*map(out.unpack, (first, second)))])
    if kind == "Dict":
        return _add_dicts(out, first, second)
    return out.call("aten::add", first, second, ONE, name=name)


def _add_dicts(out: Builder, first: Value, second: Value) -> Value:
    keys = out.call("aten::keys", second)

    def step(index: Value, carried: Values) -> Values:
        key = out.call("aten::__getitem__", keys, index)
        shares = out.call("aten::get", carried[0], key), out.call("aten::__getitem__", second, key)
        return (out.call("irc::set_item", carried[0], key, add(out, *shares)),)

    return out.repeat(out.call("aten::len", keys), [first], step)[0]


def zeros(out: Builder, primal: Value, name: str = "") -> Value:
    """A gradient that adds nothing: zeros for a tensor, and a container of Nones for the rest."""
    type_ = gradient_type(primal.type)
    if type_.kind == "List":
        single = out.make_list([NONE], type_.item.erased)
        return out.call("aten::mul", single, out.call("aten::len", primal), name=name)
    if type_.kind == "Dict":
        return out.make_dict([], type_, name)
    if type_.kind == "Tuple":
        return out.make_tuple([NONE] * len(type_.args), name)
    size, dtype, device = (
        out.call(query, primal) for query in ("aten::size", "prim::dtype", "prim::device")
    )
    return out.call("aten::zeros", size, dtype, NONE, device, NONE, name=name)


add_gradients = macro(add)
no_gradients = macro(zeros)


def summed_to(grad: Tensor, operand: Tensor) -> Tensor:
    """Undoes the broadcasting of an operand."""
    return aten._grad_sum_to_size(grad, operand.size())


def fitted(grad: Tensor, operand: Tensor | None) -> Tensor | None:
    """Undoes the broadcasting and the promotion of an operand."""
    return None if operand is None else summed_to(grad, operand).to(operand.dtype)


def identity_rule(*_: Any) -> Rule:
    """For an op whose result stands for its first operand."""

    def backward(grad: Tensor) -> Tensor:
        return grad

    return original(), backward


def no_derivative(*_: Any) -> Rule:
    raise NotImplementedError("it has no derivative, in PyTorch either")
