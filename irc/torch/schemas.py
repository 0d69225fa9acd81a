"""PyTorch's own schemas, which say how to call an op from Python and what its defaults are."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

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


def resolve(name: str, given: Sequence[Type]) -> Any | None:
    """The overload that TorchScript would run on these operands."""
    for schema in overloads(name):
        parsed = _parsed(str(schema)) if len(schema.arguments) == len(given) else None
        if parsed and parsed.accepts(given):
            return schema
    return None
