"""How an operator is declared. docs/rules.md explains the facts that a declaration can state."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeVar

from irc.ir.builder import Builder
from irc.ir.nodes import Value, Values
from irc.ir.op import TABLE, Script
from irc.script import Tensor, macro

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Declaration:
    """The facts that some overloads share. Each method is a decorator that adds one."""

    def __init__(self, facts: dict[str, Any]) -> None:
        self._facts = facts

    def _add(self, fact: str, function: _Function) -> _Function:
        self._facts[fact] = function
        return function

    def rule(self, script: _Function) -> _Function:
        return self._add("rule", script)

    def decomposition(self, script: _Function) -> _Function:
        return self._add("decomposition", script)

    def accumulate(self, script: _Function) -> _Function:
        return self._add("accumulate", script)

    def returns_self(self, script: _Function) -> _Function:
        return self._add("returns_self", script)

    def functional(self, script: _Function) -> _Function:
        return self._add("functional", script)

    def typing(self, function: _Function) -> _Function:
        return self._add("typing", function)

    def fold(self, function: _Function) -> _Function:
        return self._add("fold", function)


def _loading_family() -> str:
    """The module whose top level is running, whichever helper it declares through."""
    frame = sys._getframe()
    while frame.f_code.co_name != "<module>" and frame.f_back:
        frame = frame.f_back
    return str(frame.f_globals["__name__"])


def declare(*schemas: str, **facts: Any) -> Declaration:
    family = _loading_family()
    for schema in schemas:
        TABLE.declare(schema, facts, family)
    return Declaration(facts)


def rule(*schemas: str, **facts: Any) -> Callable[[Script], Declaration]:
    """Declare overloads, with the decorated script as their derivative."""
    return lambda script: declare(*schemas, rule=script, **facts)


def decomposition(*schemas: str, **facts: Any) -> Callable[[Script], Declaration]:
    """Declare overloads, with the decorated script as their definition."""
    return lambda script: declare(*schemas, decomposition=script, **facts)


def always(*operands: Any) -> bool:
    """The `returns_self` of an op that is the identity."""
    return True


def unary(name: str, *more: str) -> str:
    """The schema of an op on one tensor, with `more` parameters."""
    return f"aten::{name}({', '.join(['Tensor self', *more])}) -> Tensor"


def binary(name: str) -> tuple[str, str]:
    """The schemas of an op whose second operand is a tensor or a number."""
    return unary(f"{name}.Tensor", "Tensor other"), unary(f"{name}.Scalar", "Scalar other")


def by_position(name: str) -> Any:
    """`aten::<name>` for a script that has every operand in order, the keyword-only ones too."""

    def call(out: Builder, *operands: Value) -> Value | Values:
        results = out.apply(f"aten::{name}", operands)
        return results if results[1:] else results[0]

    return macro(call)


def alias(target: str, *schemas: str, **facts: Any) -> Declaration:
    """Declare overloads that mean `aten::<target>` on the same operands."""
    call = by_position(target)

    def renamed(*operands: Any) -> Tensor:
        return call(*operands)

    return declare(*schemas, decomposition=renamed, **facts)


def number_first(name: str) -> str:
    """The schema of an op on a number and a tensor."""
    return f"aten::{name}(Scalar self, Tensor other) -> Tensor"
