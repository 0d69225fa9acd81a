"""Operator schemas, and which operands fit them."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import attrs
from lark import Lark, LarkError, Token, Transformer

from irc import grammar
from irc.errors import Error
from irc.ir import types
from irc.ir.types import Type

REQUIRED: Any = object()

_SYNONYMS = dict.fromkeys(("SymInt", "ScalarType", "Layout", "MemoryFormat", "DeviceIndex"), "int")
_SYNONYMS |= {"SymBool": "bool", "SymFloat": "float", "number": "Scalar"}
_NAMED_DEFAULTS = {"Mean": 1, "contiguous_format": 0, "long": 4, "strided": 0}


class Parameter(NamedTuple):
    type: Type
    name: str = ""
    default: Any = REQUIRED
    alias: str = ""  # What stands in `Tensor(a!)`.
    repeat: int = 0  # The 2 of `int[2]`: how often a bare int is repeated.


@attrs.frozen(eq=False)
class Schema:
    name: str
    overload: str
    parameters: tuple[Parameter, ...]
    results: tuple[Parameter, ...]
    positional: int  # How many parameters come before the keyword-only ones.
    variadic: bool
    text: str

    def accepts(self, given: Sequence[Type]) -> bool:
        count = len(self.parameters)
        if len(given) < count or (len(given) > count and not self.variadic):
            return False
        return all(types.accepts(p.type, type_) for p, type_ in zip(self.parameters, given))

    def result_types(self, given: Sequence[Type]) -> tuple[Type, ...]:
        """The declared results, each type variable standing for all that it matched."""
        bound: dict[str, Type] = {}
        for parameter, type_ in zip(self.parameters, given):
            _bind(parameter.type, type_, bound)
        return tuple(_substitute(result.type, bound) for result in self.results)


def _bind(pattern: Type, given: Type, bound: dict[str, Type]) -> None:
    if types.is_variable(pattern):
        bound[pattern.kind] = types.join(bound.get(pattern.kind, types.NEVER), given)
    elif pattern.kind == "Optional":
        _bind(pattern.item, types.required(given), bound)
    else:
        for inner, actual in zip(pattern.args, given.args):
            _bind(inner, actual, bound)


def _substitute(pattern: Type, bound: dict[str, Type]) -> Type:
    if types.is_variable(pattern):
        return bound.get(pattern.kind, types.ANY)
    args = tuple(_substitute(arg, bound) for arg in pattern.args)
    return types.optional(args[0]) if pattern.kind == "Optional" else types.make(pattern.kind, args)


class _Reader(Transformer[Token, Any]):
    """Reads each type as a nameless `Parameter`, and a parenthesized list as a Python list."""

    def start(self, parts: list[Any]) -> list[Any]:
        return parts

    parameters = start

    def stars(self, parts: list[Any]) -> str:
        return str(parts[0])

    def tuple_of(self, parts: list[Any]) -> Any:
        return parts[0]

    def named(self, parts: list[Any]) -> Parameter:
        return Parameter(types.make(_SYNONYMS.get(parts[0], str(parts[0]))))

    def dict_of(self, parts: list[Any]) -> Parameter:
        return Parameter(types.dict_of(_one(parts[0]).type, _one(parts[1]).type))

    def list_of(self, parts: list[Any]) -> Parameter:
        item = _one(parts[0])
        return item._replace(type=types.list_of(item.type), repeat=int(parts[1][1:-1] or 0))

    def optional(self, parts: list[Any]) -> Parameter:
        item = _one(parts[0])
        return item._replace(type=types.optional(item.type))

    def aliased(self, parts: list[Any]) -> Parameter:
        item = _one(parts[0])
        return item._replace(alias=item.alias + parts[1][1:-1])

    def parameter(self, parts: list[Any]) -> Any:
        typed, name, default = parts
        if name is None:
            return typed
        named = _one(typed)._replace(name=str(name))
        if default is None:
            return named
        text = default[1:]
        value = _NAMED_DEFAULTS[text] if text in _NAMED_DEFAULTS else ast.literal_eval(text)
        return named._replace(default=value)


def _one(typed: Parameter | list[Parameter]) -> Parameter:
    if isinstance(typed, list):
        return Parameter(types.tuple_of(_one(item).type for item in typed))
    return typed


@cache
def _parser() -> Lark:
    return grammar.load("schema", _Reader())


def parse_schema(text: str) -> Schema:
    try:
        parts: Any = _parser().parse(text)
    except (LarkError, ValueError, SyntaxError) as error:
        hint = "write it as PyTorch does: 'mylib::op(Tensor x, float scale=1.0) -> Tensor'"
        raise Error(f"cannot read the schema '{text}'", hint=hint) from error
    operator, parameters, results = parts
    name, _, overload = str(operator).partition(".")
    return Schema(
        name,
        overload,
        tuple(_one(p) for p in parameters if not isinstance(p, str)),
        tuple(map(_one, results if isinstance(results, list) else [results])),
        parameters.index("*") if "*" in parameters else len(parameters),
        "..." in parameters,
        text,
    )
