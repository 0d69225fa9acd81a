"""The names that scripts use, and what the compiler holds in their variables besides IR values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from irc.ir.nodes import literal
from irc.ir.types import Type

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


def known(test: Callable[[Type], bool]) -> Any:
    """A function for scripts that asks of its argument's type, and so always folds."""
    return macro(lambda out, value: literal(test(value.type)))


def operator(name: str) -> Any:
    """`aten.<name>`, for a script that serves several ops."""
    return Namespace(f"aten::{name}")


# Whether an argument is a tensor, in a script that serves `Scalar` overloads too.
is_tensor = known(lambda type_: type_.kind == "Tensor")
is_list = known(lambda type_: type_.kind == "List")
# An optional that is not None, where nothing else would unwrap it: as a result, or in a list.
some = macro(lambda out, optional: out.narrow(optional))


aten: Any = Namespace("aten")
prim: Any = Namespace("prim")
internal: Any = Namespace("irc")

original: Any = Intrinsic("original")  # `original()` is the op on the rule's own arguments.
wants: Any = Intrinsic("wants")  # `wants(x)` says whether the argument `x` needs a gradient.
