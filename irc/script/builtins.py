"""Python's built-in functions, and the things that a `for` loop can go over."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from irc.ir.builder import Builder
from irc.ir.emitter import LONGEST_FOLDED_LIST, constant
from irc.ir.nodes import ONE, ZERO, Literal, Value, literal
from irc.script.calls import as_value, call_op
from irc.script.language import Unsupported


class Iteration(NamedTuple):
    length: Value
    at: Callable[[Value], Any]
    unrolls: bool  # Whether its items are at hand, so that a loop over it should unroll.


def iterate(out: Builder, source: Any) -> Iteration:
    if isinstance(source, Iteration):
        return source
    if isinstance(source, Value):
        if source.type.kind == "Optional":
            source = out.narrow(source)
        if source.type.kind == "Dict":
            source = out.call("aten::keys", source)
        if source.type.kind == "Tuple":
            source = out.unpack(source)
        elif source.type.kind == "List":
            known = out.known_items(source)
            if known is None:
                return _counted(
                    out.call("aten::len", source),
                    lambda i: out.call("aten::__getitem__", source, i),
                )
            source = known
    if not isinstance(source, tuple):
        raise Unsupported("a loop goes over a range, a list or a tuple")
    return Iteration(literal(len(source)), lambda i: source[constant(i)], True)


def _counted(length: Value, at: Callable[[Value], Any]) -> Iteration:
    return Iteration(
        length, at, isinstance(length, Literal) and length.value <= LONGEST_FOLDED_LIST
    )


def _range(out: Builder, *bounds: Value) -> Iteration:
    start, stop, step = (ZERO, bounds[0], ONE) if len(bounds) == 1 else (*bounds, ONE)[:3]
    if step is ONE:
        length = call_op(out, "aten::sub", [stop, start])
        return _counted(length, lambda i: call_op(out, "aten::add", [i, start]))
    length = call_op(out, "aten::__range_length", [start, stop, step])
    return _counted(length, lambda i: call_op(out, "aten::__derive_index", [i, start, step]))


def _at(out: Builder, source: Any) -> Iteration:
    """Like `iterate`, but indexable at run time too."""
    items = iterate(out, source)
    if isinstance(source, Value) and source.type.kind == "List":
        return items._replace(at=lambda i: out.call("aten::__getitem__", source, i))
    return items


def _enumerate(out: Builder, source: Any) -> Iteration:
    items = iterate(out, source)
    return items._replace(at=lambda i: (i, items.at(i)))


def _zip(out: Builder, *sources: Any) -> Iteration:
    """As long as its first argument, which must not be the longest."""
    parts = [_at(out, source) for source in sources]
    return parts[0]._replace(at=lambda i: tuple(part.at(i) for part in parts))


def _reversed(out: Builder, source: Any) -> Iteration:
    items = iterate(out, source)
    last = out.call("aten::sub", items.length, 1)
    return items._replace(at=lambda i: items.at(out.call("aten::sub", last, i)))


def collect(out: Builder, source: Any) -> Value:
    items = iterate(out, source)
    if items.unrolls:
        count = constant(items.length)
        return out.make_list([as_value(out, items.at(literal(i))) for i in range(count)])
    return out.tabulate(items.length, lambda i: as_value(out, items.at(i)))


def _reduce(out: Builder, kind: str, source: Any, start: Value) -> Value:
    items = iterate(out, source)

    def step(index: Value, total: Value) -> Value:
        result: Value = call_op(out, kind, [total, items.at(index)])
        return result

    if not items.unrolls:
        return out.repeat(items.length, [start], lambda i, carried: [step(i, carried[0])])[0]
    for index in range(constant(items.length)):
        start = step(literal(index), start)
    return start


def _len(out: Builder, source: Any) -> Any:
    return (
        literal(len(source)) if isinstance(source, tuple) else call_op(out, "aten::len", [source])
    )


def _op(kind: str) -> Callable[..., Any]:
    return lambda out, *args: call_op(out, kind, args)


_MATH = "sqrt exp log log1p sin cos tan tanh floor ceil isinf isnan isfinite".split()

BUILTINS: dict[Any, Callable[..., Any]] = {
    range: _range,
    enumerate: _enumerate,
    zip: _zip,
    reversed: _reversed,
    list: collect,
    len: _len,
    sum: lambda out, source: _reduce(out, "aten::add", source, ZERO),
    math.prod: lambda out, source: _reduce(out, "aten::mul", source, ONE),
    all: lambda out, source: _reduce(out, "aten::__and__", source, literal(True)),
    any: lambda out, source: _reduce(out, "aten::__or__", source, literal(False)),
    int: _op("aten::Int"),
    float: _op("aten::Float"),
    bool: _op("aten::Bool"),
    abs: _op("prim::abs"),
    min: _op("prim::min"),
    max: _op("prim::max"),
    sorted: _op("aten::sorted"),
    **{getattr(math, name): _op(f"aten::{name}") for name in _MATH},
}
