"""The names that scripts use, and what the compiler holds in their variables besides IR values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from irc.ir.builder import Builder
from irc.ir.nodes import Value, literal

# For annotations. At compile time each of these is an IR value.
Tensor: TypeAlias = Any
Scalar: TypeAlias = Any
Rule: TypeAlias = tuple[Any, Callable[..., Any]]


class Unsupported(Exception):
    """A script goes outside the subset. The interpreter adds the line."""


class Namespace:
    """`aten` in `aten.sin(x)`. With a `::` in its name, it is one operator."""

    def __init__(self, name: str) -> None:
        self.name = name


class Macro:
    """A Python function that builds IR itself. It gets the builder, then the arguments."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function


class Intrinsic:
    """A name whose meaning depends on the rule that is being compiled."""

    def __init__(self, name: str) -> None:
        self.name = name


def macro(function: Callable[..., Any]) -> Any:
    return Macro(function)


@macro
def is_tensor(out: Builder, value: Value) -> Value:
    """Whether an argument is a tensor, in a script that serves `Scalar` overloads too."""
    return literal(value.type.kind == "Tensor")


aten: Any = Namespace("aten")
prim: Any = Namespace("prim")
internal: Any = Namespace("irc")

original: Any = Intrinsic("original")  # `original()` is the op on the rule's own arguments.
wants: Any = Intrinsic("wants")  # `wants(x)` says whether the argument `x` needs a gradient.
