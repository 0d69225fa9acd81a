"""Builds both arms of a script's branch, and merges what they give."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from irc.ir import types
from irc.ir.builder import Builder
from irc.ir.nodes import FALSE, NONE, TRUE, Value
from irc.script.calls import as_value
from irc.script.language import Unsupported


class Raised(Exception):
    """The code under evaluation has certainly raised, so the rest of its statement is skipped."""


def choose(
    out: Builder, condition: Value, then: Callable[[], Any], otherwise: Callable[[], Any]
) -> Any:
    """One of two results, which may be tuples, or the dicts of two arms' variables."""
    decided = out.decided(condition)
    if decided is not None:
        return then() if decided else otherwise()
    results: list[Any] = []

    def build(compute: Callable[[], Any]) -> list[Value]:
        try:
            results.append(compute())
        except Raised:
            results.append(NONE)
        return []

    arms = [
        out.capture(lambda: build(then), (condition, TRUE)),
        out.capture(lambda: build(otherwise), (condition, FALSE)),
    ]
    if arms[0].raised or arms[1].raised:
        out.merge(condition, arms)
        return results[arms[0].raised]
    pairs = list(_differences(*results))
    for side, arm in enumerate(arms):
        out.extend(arm, lambda: [as_value(out, pair[side]) for pair in pairs])  # noqa: B023
    return _merged(results[0], results[1], iter(out.merge(condition, arms)))


def _differences(first: Any, second: Any) -> Iterator[tuple[Any, Any]]:
    """The pairs of parts in which the results of two arms differ."""
    if isinstance(first, dict):
        for name in first:
            if name in second:
                yield from _differences(first[name], second[name])
    elif isinstance(first, tuple) and isinstance(second, tuple) and len(first) == len(second):
        for pair in zip(first, second):
            yield from _differences(*pair)
    elif first is not second:
        if isinstance(first, Value) and isinstance(second, Value):
            if types.join(first.type, second.type) is types.ANY:
                raise Unsupported(f"one arm gives {first.type}, and the other {second.type}")
        yield first, second


def _merged(first: Any, second: Any, results: Iterator[Value]) -> Any:
    if isinstance(first, dict):
        return {k: _merged(item, second[k], results) for k, item in first.items() if k in second}
    if isinstance(first, tuple) and isinstance(second, tuple) and len(first) == len(second):
        return tuple(_merged(a, b, results) for a, b in zip(first, second))
    return first if first is second else next(results)
