"""PyTorch's own schemas, which say how to call an op from Python and what its defaults are."""

from __future__ import annotations

import re
from functools import cache
from typing import Any, NamedTuple

import torch

from irc.errors import Error
from irc.ir.schema import Schema, parse_schema
from irc.ir.types import Type


@cache
def overloads(name: str) -> list[Any]:
    """The `torch.FunctionSchema`s of an op, in the order in which TorchScript tries them."""
    return list(torch._C._jit_get_schemas_for_operator(name))


@cache
def _parsed(text: str) -> Schema | None:
    try:
        return parse_schema(text)
    except Error:  # It takes a type that no graph of ours holds.
        return None


class Parameter(NamedTuple):
    name: str
    default: str | None  # As `repr` spells it.
    keyword_only: bool
    type: str  # From the schema's text, where alone a `ScalarType` is not an int.


class Overload(NamedTuple):
    name: str
    parameters: list[Parameter]
    gives_list: bool


@cache
def resolve(name: str, given: tuple[Type, ...]) -> Overload | None:
    """The overload that TorchScript would run on these operands."""
    for schema in overloads(name):
        parsed = _parsed(str(schema)) if len(schema.arguments) == len(given) else None
        if parsed and parsed.accepts(given):
            return _described(schema)
    return None


def _described(schema: Any) -> Overload:
    types = {name: type_ for type_, name in re.findall(r"(\w+)\?? (\w+)", str(schema))}
    parameters = [
        Parameter(
            each.name,
            repr(each.default_value) if each.has_default_value() else None,
            each.kwarg_only,
            types.get(each.name, ""),
        )
        for each in schema.arguments
    ]
    gives_list = [result.type.kind() for result in schema.returns] == ["ListType"]
    return Overload(schema.overload_name or "default", parameters, gives_list)
