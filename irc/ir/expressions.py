"""Ops on plain data, as Python expressions. Constant folding and the back ends share them."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

from irc.ir.dtypes import DType, promote

_POLES: dict[Callable[..., Any], Callable[[float], bool]] = {
    math.log: lambda x: x == 0,
    math.log10: lambda x: x == 0,
    math.pow: lambda x: x == 0,
    math.gamma: lambda x: x == 0,
    math.log1p: lambda x: x == -1,
    math.atanh: lambda x: abs(x) == 1,
    math.lgamma: lambda x: True,  # It fails nowhere else.
}
_ODD = (math.sinh, math.atanh, math.gamma, math.ldexp)  # Where they are infinite, that is.


def _divide(numerator: float, denominator: float) -> float:
    """TorchScript divides as IEEE 754 does, where Python raises."""
    if denominator:
        return numerator / denominator
    return numerator * math.copysign(math.inf, denominator)


def _real(function: Callable[..., Any], *operands: float) -> float:
    """A `math` function as C computes it: NaN or infinity in place of an exception."""
    try:
        return float(function(*operands))
    except OverflowError:
        pass
    except ValueError:
        if not _POLES.get(function, lambda x: False)(operands[0]):
            return math.nan
    if function in (math.log, math.log10, math.log1p):
        return -math.inf
    keeps_sign = function in _ODD or (function is math.pow and operands[1] % 2 == 1)
    return math.copysign(math.inf, operands[0]) if keeps_sign else math.inf


def _show(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e10:
        return f"{value:.0f}."
    return str(value)


def _format(pattern: str, *values: Any) -> str:
    first, *rest = pattern.split("{}")
    return first + "".join(_show(value) + text for value, text in zip(values, rest))


def _broadcast(first: list[int], second: list[int]) -> list[int]:
    rank = max(len(first), len(second))
    pairs = list(zip([1] * (rank - len(first)) + first, [1] * (rank - len(second)) + second))
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        raise ValueError(f"the sizes {first} and {second} do not broadcast")
    return [b if a == 1 else a for a, b in pairs]


def _replaced(container: Any, place: Any, item: Any) -> Any:
    result = container.copy()
    result[place] = item
    return result


def _deleted(container: Any, place: Any) -> Any:
    result = container.copy()
    del result[place]
    return result


NAMESPACE: dict[str, Any] = {
    "replaced": _replaced,
    "deleted": _deleted,
    "math": math,
    "warn": warnings.warn,
    "divide": _divide,
    "real": _real,
    "promote": lambda first, second: int(promote(DType(first), DType(second))),
    "show": _show,
    "format_text": _format,
    "broadcast_sizes": _broadcast,
}


def spell(expression: str, operands: list[str]) -> str:
    """The expression on the given Python operands. `{all}` stands for all of them."""
    return expression.format(*operands, all=", ".join(operands))


@cache
def as_function(expression: str, arity: int) -> Callable[..., Any]:
    names = [f"x{i}" for i in range(arity)]
    function: Callable[..., Any] = eval(
        f"lambda {', '.join(names)}: {spell(expression, names)}", dict(NAMESPACE)
    )
    return function
