"""Where gradients enter and leave a graph."""

from __future__ import annotations

from irc.ir import types
from irc.ir.nodes import NONE, Value
from irc.ir.types import Type
from irc.ops import gradients
from irc.passes.differentiate.shares import Share, ShareBuilder


def named_uniquely(stem: str, taken: set[str]) -> str:
    name, count = stem, 0
    while name in taken:
        count += 1
        name = f"{stem}.{count}"
    taken.add(name)
    return name


def structure_type(primal: Type) -> Type:
    """The type of what `with_structure` gives."""
    if primal.kind == "Tensor":
        return primal
    if primal.kind == "Dict":
        return types.dict_of(primal.args[0], structure_type(primal.item))
    if primal.kind == "Optional":
        return types.optional(structure_type(primal.item))
    if primal.kind in ("List", "Tuple"):
        return types.make(primal.kind, tuple(map(structure_type, primal.args)))
    return types.NONE


def with_structure(
    out: ShareBuilder, primal: Value, share: Share | None, name: str, zero_integers: bool = True
) -> Value:
    """A gradient as users get it: zeros where a tensor went unused or holds integers, and None
    for whatever is not a tensor."""

    def shaped(primal: Value, grad: Value) -> Value:
        kind = primal.type.kind
        if kind == "Optional":
            return out.if_some(primal, lambda some: shaped(some, grad), name=name)
        if kind not in ("Tensor", "List", "Tuple", "Dict"):
            return NONE
        if grad.type.kind == "Optional":
            return out.if_some(
                grad, lambda g: shaped(primal, g), lambda: shaped(primal, NONE), name
            )
        absent = not grad.type.holds_tensor
        if kind == "Tensor":
            return gradients.zeros(out, primal, name) if absent else _if_float(primal, grad)
        if kind == "Tuple":
            parts = out.unpack(primal)
            shares = (NONE,) * len(parts) if absent else out.unpack(grad)
            return out.make_tuple(list(map(shaped, parts, shares)), name)
        if kind == "List":
            if absent:
                return out.map_list(lambda item: shaped(item, NONE), primal)
            return out.map_list(shaped, primal, grad)

        def entry(key: Value) -> Value:
            part = NONE if absent else out.call("aten::get", grad, key)
            return shaped(out.call("aten::__getitem__", primal, key), part)

        return out.map_dict(entry, primal)

    def _if_float(primal: Value, grad: Value) -> Value:
        if not zero_integers:
            return grad
        return out.branch(
            out.call("aten::is_floating_point", primal),
            lambda: [grad],
            lambda: [out.call("aten::zeros_like", grad, *[NONE] * 5, name=name)],
            (Value(types.TENSOR, name),),
        )[0]

    return shaped(primal, share.value if share else NONE)
