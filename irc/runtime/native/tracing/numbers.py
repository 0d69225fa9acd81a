"""Arithmetic on numbers that are only known at run time."""

from __future__ import annotations

import math
from typing import Any

from irc.ir.expressions import as_function
from irc.ir.nodes import Node
from irc.runtime.native.statements import COMPARISONS, FUNCTIONS, Call
from irc.runtime.native.tracing.callbacks import substituted
from irc.runtime.native.tracing.recording import Recorder
from irc.runtime.native.tracing.storage import NUMBER_DTYPES, Number, leaves, operand
from irc.runtime.native.views import BOOL, DOUBLE, INT, Dtype, Unsupported, View, allocate

_ARITHMETIC = {name: name for name in ("add", "sub", "mul", "neg", "abs", *COMPARISONS)}
_ARITHMETIC |= {f"__{name}__": f"bitwise_{name}" for name in ("and", "or", "xor", "not")}
_ON_INTS = {"floordiv": "floor_divide", "remainder": "remainder"}
_REAL = FUNCTIONS | {"div", "pow", "sqrt"}
_RESULTS = {"bool": BOOL, "int": INT, "float": DOUBLE}


def known(out: Recorder, value: Any) -> Any:
    """The value of an operand that sizes depend on. A likely one is assumed, behind a check."""
    if isinstance(value, list):
        return [known(out, item) for item in value]
    if not isinstance(value, Number):
        return value
    if value.likely is None:
        raise Unsupported("a size depends on the data or on a loop's counter")
    out.require(out.map("eq", [value.place, value.likely]))
    return value.likely


def arithmetic(out: Recorder, node: Node, given: list[Any], called: set[str]) -> Number:
    name = node.kind.partition("::")[2]
    result = _lowered(out, name, list(map(operand, given)))
    if result is None:
        result = _in_python(out, node, given)
        called.add(node.kind)
    return Number(result, origin=_origin(name, *given) if result.dtype == INT else None)


def _origin(name: str, first: Any, second: Any = None, *_: Any) -> Any:
    """It tells the size of a slice such as `x[i - 1 : i + 2]`."""
    if name == "add" and isinstance(first, int):
        first, second = second, first
    if name not in ("add", "sub") or not isinstance(second, int):
        return None
    base, shift = first.parts
    return base, shift + (second if name == "add" else -second)


def _lowered(out: Recorder, name: str, given: list[Any]) -> View | None:
    dtypes = {NUMBER_DTYPES[type(v)] if type(v) in NUMBER_DTYPES else v.dtype for v in given}
    dtype = DOUBLE if DOUBLE in dtypes else INT if INT in dtypes else BOOL
    if name in _ARITHMETIC:
        return out.map(_ARITHMETIC[name], given, dtype)
    if name in _ON_INTS and dtype == INT:
        return out.map(_ON_INTS[name], given, INT)
    if name == "remainder":
        out.require(out.map("ne", [given[1], 0], DOUBLE))
        return out.map("copysign", [float_remainder(out, given, DOUBLE), given[1]])
    if name in ("isinf", "isfinite"):
        return out.map("eq" if name == "isinf" else "lt", [out.map("abs", given, DOUBLE), math.inf])
    if name == "isnan":
        return out.map("ne", given * 2, DOUBLE)
    if name in _REAL and (name != "log" or len(given) == 1):
        return out.map(name, given, DOUBLE)
    if name in ("Float", "Bool"):
        return out.map("copy", given, DOUBLE if name == "Float" else BOOL)
    if name in ("Int", "floor", "ceil"):
        return to_int(out, given[0] if name == "Int" or dtype != DOUBLE else out.map(name, given))
    if name in ("min", "max"):
        first = out.map("lt" if name == "min" else "gt", given, dtype)
        return out.map("where", [first, *given], dtype)
    if name == "__derive_index":
        index, start, step = given
        return out.map("add", [out.map("mul", [index, step], INT), start])
    if name == "__range_length":
        start, stop, step = given
        short = out.map("floor_divide", [out.map("sub", [start, stop], INT), step])
        return out.map("maximum", [out.map("neg", [short]), 0])
    return None


def _in_python(out: Recorder, node: Node, given: list[Any]) -> View:
    kinds = [value.type.kind for value in node.outputs]
    if len(kinds) != 1 or kinds[0] not in _RESULTS:
        raise Unsupported(f"it has {node.kind} on a number that depends on the run")
    assert node.op.python
    compute, sources = as_function(node.op.python, len(given)), leaves(given)

    def function(*arrays: Any) -> None:
        arrays[-1][...] = compute(*substituted(given, dict(zip(sources, arrays)).__getitem__))

    result = allocate(_RESULTS[kinds[0]])
    out.emit(Call(function, tuple(sources), (result,), random=False))
    return result


def float_remainder(out: Recorder, given: list[Any], dtype: Dtype) -> View:
    """It has the sign of the divisor, where `fmod` has that of the dividend."""
    rest, divisor = out.map("fmod", given, dtype), given[1]
    signs = [out.map("lt", [number, 0], dtype) for number in (rest, divisor)]
    wraps = out.map("bitwise_and", [out.map("ne", signs), out.map("ne", [rest, 0])])
    return out.map("where", [wraps, out.map("add", [rest, divisor]), rest], dtype)


def to_int(out: Recorder, number: Any) -> View:
    if number.dtype.kind == "f":
        out.require(out.map("lt", [out.map("abs", [number]), 2.0**63]))
    return out.map("copy", [number], INT)
