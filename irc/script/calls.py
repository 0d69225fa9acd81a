"""Calls an operator as Python would: with keywords, defaults and implicit conversions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from irc.ir import types
from irc.ir.builder import Builder
from irc.ir.nodes import Value, Values, literal
from irc.ir.op import TABLE
from irc.ir.schema import REQUIRED, Parameter, Schema
from irc.script.language import Unsupported

_EXACT, _UNWRAPPING, _CONVERTING = range(3)
# Python lets these take their list as separate ints: `x.view(2, 3)`.
_SPREAD_SIZES = {
    f"aten::{name}"
    for name in "view reshape permute expand repeat tile flip new_zeros new_ones".split()
}
_FACTORIES = {f"aten::{name}" for name in "zeros ones empty rand randn".split()}


def as_value(out: Builder, item: Any) -> Value:
    """An IR value for what a script variable holds."""
    if isinstance(item, Value):
        return item
    if isinstance(item, tuple):
        return out.make_tuple([as_value(out, part) for part in item])
    if item is None or isinstance(item, (int, float, str, list)):
        return literal(item)
    raise Unsupported(f"a {type(item).__name__} cannot be used as a value")


def call_op(
    out: Builder, kind: str, args: Sequence[Any], keywords: Mapping[str, Any] | None = None
) -> Any:
    """The op's result, or a tuple if it has not just one."""
    args = [as_value(out, arg) for arg in args]
    keywords = {name: as_value(out, arg) for name, arg in (keywords or {}).items()}
    bindings = [
        (op.schema, bound)
        for op in TABLE.overloads(kind)
        if op.schema and (bound := _bind(op.schema, args, keywords)) is not None
    ]
    for leeway in (_EXACT, _UNWRAPPING, _CONVERTING):
        for schema, bound in bindings:
            pairs = list(zip(schema.parameters, bound))
            if all(v is None or _converts(p, v.type, leeway) for p, v in pairs):
                inputs: Values = tuple(_convert(out, p, v or _default(p)) for p, v in pairs)
                results = out.apply(kind, inputs + tuple(args[len(inputs) :]))
                return results[0] if len(results) == 1 else results
    if kind in _SPREAD_SIZES and args[1:] and all(arg.type is types.INT for arg in args[1:]):
        return call_op(out, kind, [args[0], tuple(args[1:])], keywords)
    if kind in _FACTORIES and args and all(arg.type is types.INT for arg in args):
        return call_op(out, kind, [tuple(args)], keywords)
    if not TABLE.overloads(kind):
        raise Unsupported(f"unknown op {kind}")
    given = [str(v.type) for v in args] + [f"{name}={v.type}" for name, v in keywords.items()]
    raise Unsupported(f"no overload of {kind} takes ({', '.join(given)})")


def _bind(
    schema: Schema, args: Sequence[Value], keywords: Mapping[str, Value]
) -> list[Value | None] | None:
    """An argument for each parameter: None where its default serves."""
    rest = schema.parameters[len(args) :]
    if len(args) > schema.positional and not schema.variadic:
        return None
    if not keywords.keys() <= {p.name for p in rest}:
        return None
    if any(p.default is REQUIRED and p.name not in keywords for p in rest):
        return None
    return [*args[: len(schema.parameters)], *(keywords.get(p.name) for p in rest)]


def _default(parameter: Parameter) -> Value:
    return literal(parameter.default)


def _converts(parameter: Parameter, given: types.Type, leeway: int) -> bool:
    if types.accepts(parameter.type, given.erased):
        return True
    wanted = types.required(parameter.type)
    if wanted.kind == "List":
        if given.kind == "Tuple":
            return all(types.accepts(wanted.item, arg.erased) for arg in given.args)
        if given.kind == "List":
            return given.item is types.NEVER or types.accepts(wanted.item, given.item.erased)
        if given.kind == "int" and parameter.repeat:
            return True
    if given.kind == "Optional":
        return leeway >= _UNWRAPPING and _converts(parameter, given.item, leeway)
    return leeway == _CONVERTING and (given.kind, wanted.kind) in _CONVERSIONS


_CONVERSIONS = {
    ("int", "float"): "aten::Float",
    ("Scalar", "float"): "aten::Float",
    ("bool", "Scalar"): "aten::Int",
    ("bool", "int"): "aten::Int",
}


def _convert(out: Builder, parameter: Parameter, value: Value) -> Value:
    if types.accepts(parameter.type, value.type.erased):
        return value
    if value.type.kind == "Optional":
        return _convert(out, parameter, out.narrow(value))
    wanted = types.required(parameter.type)
    if wanted.kind != "List":
        return out.call(_CONVERSIONS[value.type.kind, wanted.kind], value)
    item = types.NEVER if types.is_variable(wanted.item) else wanted.item
    if value.type.kind == "Tuple":
        return out.make_list(out.unpack(value), item)
    if value.type.kind == "List":
        return out.coerce(value, wanted)
    return out.make_list([value] * parameter.repeat, item)
