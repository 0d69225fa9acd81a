"""Ops on ints, floats, bools and strings. Each is a Python expression over its operands."""

from __future__ import annotations

from typing import Any

from irc.ir import types
from irc.ir.builder import Builder
from irc.ir.nodes import FALSE, ONE, TRUE, ZERO, Value, literal
from irc.ops.registry import Declaration, declare

_PAIRS = (("int", "int"), ("float", "float"), ("int", "float"), ("float", "int"))


def plain(signature: str, python: str, **facts: Any) -> Declaration:
    return declare(signature, python=python, differentiable=False, **facts)


def _on_two_numbers(name: str, python: str, result: str | None = None, **facts: Any) -> None:
    """The result is an int for two ints and otherwise a float, unless `result` says."""
    for first, second in (*_PAIRS, ("Scalar", "Scalar")):
        common = first if first == second else "float"
        mixed = first != second and name.startswith("prim::")
        signature = f"{name}({first} a, {second} b) -> {result or common}"
        plain(signature, f"float({python})" if mixed else python, **facts)


def _identity_on(unit: Value, commutes: bool) -> Any:
    def fold(out: Builder, first: Value, second: Value) -> Value | None:
        if first.type is second.type is types.INT:
            return first if second is unit else second if commutes and first is unit else None
        return None

    return fold


def _if_same_int(result: Value) -> Any:
    return lambda out, a, b: result if a is b and a.type in (types.INT, types.INTS) else None


_on_two_numbers("aten::add", "{0} + {1}", fold=_identity_on(ZERO, True))
_on_two_numbers("aten::sub", "{0} - {1}", fold=_identity_on(ZERO, False))
_on_two_numbers("aten::mul", "{0} * {1}", fold=_identity_on(ONE, True))
plain(  # An executor's unrolled loops use it.
    "aten::__round_to_zero_floordiv.int(int a, int b) -> int",
    "({0} // {1} if ({0} < 0) == ({1} < 0) else -(-{0} // {1}))",
)
_on_two_numbers("aten::floordiv", "{0} // {1}", fold=_identity_on(ONE, False))
_on_two_numbers("aten::remainder", "{0} % {1}")
_on_two_numbers("aten::div", "divide({0}, {1})", "float")
_on_two_numbers("aten::pow", "real(math.pow, {0}, {1})", "float")
_on_two_numbers("aten::fmod", "real(math.fmod, {0}, {1})", "float")
_on_two_numbers("aten::atan2", "math.atan2({0}, {1})", "float")
_on_two_numbers("aten::copysign", "math.copysign({0}, {1})", "float")
_on_two_numbers("aten::log", "divide(real(math.log, {0}), real(math.log, {1}))", "float")
_on_two_numbers("prim::min", "min({1}, {0})")
_on_two_numbers("prim::max", "max({1}, {0})")

for _name, _symbol in dict(eq="==", ne="!=", lt="<", le="<=", gt=">", ge=">=").items():
    _python, _fold = f"{{0}} {_symbol} {{1}}", _if_same_int(literal(_name in ("eq", "le", "ge")))
    _on_two_numbers(f"aten::{_name}", _python, "bool", fold=_fold)
    plain(f"aten::{_name}(str a, str b) -> bool", _python)
    if _name in ("eq", "ne"):
        for _type in ("bool", "Device", "int[]", "float[]", "bool[]", "str[]"):
            plain(f"aten::{_name}({_type} a, {_type} b) -> bool", _python, fold=_fold)

for _name, _symbol in {"and": "&", "or": "|", "xor": "^", "lshift": "<<", "rshift": ">>"}.items():
    plain(f"aten::__{_name}__(int a, int b) -> int", f"{{0}} {_symbol} {{1}}")


def _connective(absorbing: Value) -> Any:
    def fold(out: Builder, first: Value, second: Value) -> Value | None:
        if absorbing in (first, second):
            return absorbing
        neutral = FALSE if absorbing is TRUE else TRUE
        return second if first in (neutral, second) else first if second is neutral else None

    return fold


def _double_negation(out: Builder, self: Value) -> Value | None:
    inner = out.definition(self, "aten::__not__")
    return inner.inputs[0] if inner else None


plain("aten::__and__(bool a, bool b) -> bool", "{0} and {1}", fold=_connective(FALSE))
plain("aten::__or__(bool a, bool b) -> bool", "{0} or {1}", fold=_connective(TRUE))
plain("aten::__xor__(bool a, bool b) -> bool", "{0} != {1}")
plain("aten::__not__(bool self) -> bool", "not {0}", fold=_double_negation)


def _identical(first: Value, second: Value) -> bool | None:
    if first is second:
        return True
    for none, other in ((first.type, second.type), (second.type, first.type)):
        if none is types.NONE and (other is none or not types.accepts(other, none)):
            return other is none
    return None


def _identity_test(expected: bool) -> Any:
    def fold(out: Builder, first: Value, second: Value) -> Value | None:
        identical = _identical(first, second)
        return None if identical is None else literal(identical == expected)

    return fold


plain("aten::__is__(t1 self, t2 obj) -> bool", "{0} is {1}", fold=_identity_test(True))
plain("aten::__isnot__(t1 self, t2 obj) -> bool", "{0} is not {1}", fold=_identity_test(False))

_REAL_FUNCTIONS = (
    "sqrt exp expm1 log log1p log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh "
    "erf erfc gamma lgamma fabs degrees radians"
)
for _type in ("int", "float", "Scalar"):
    plain(f"aten::neg({_type} a) -> {_type}", "-{0}")
    plain(f"prim::abs({_type} a) -> {_type}", "abs({0})")
    _whole, _real = ("Scalar", "Scalar") if _type == "Scalar" else ("int", "float")
    plain(f"aten::floor({_type} a) -> {_whole}", "math.floor({0})")
    plain(f"aten::ceil({_type} a) -> {_whole}", "math.ceil({0})")
    plain(f"aten::round({_type} a) -> {_real}", "float(round({0}))")
    for _name in _REAL_FUNCTIONS.split():
        plain(f"aten::{_name}({_type} a) -> {_real}", f"real(math.{_name}, {{0}})")

for _name in ("isnan", "isinf", "isfinite"):
    plain(f"aten::{_name}(float a) -> bool", f"math.{_name}({{0}})")


def _already(type_: types.Type) -> Any:
    return lambda out, value: value if value.type is type_ else None


for _type in ("bool", "float", "int", "Scalar", "str"):
    plain(f"aten::Int({_type} a) -> int", "int({0})", fold=_already(types.INT))
for _type in ("bool", "int", "Scalar", "str"):
    plain(f"aten::Float({_type} a) -> float", "float({0})", fold=_already(types.FLOAT))
for _type in ("int", "float"):
    plain(f"aten::Bool({_type} a) -> bool", "bool({0})")

plain("aten::Complex(float x, float y) -> complex", "complex({0}, {1})")
plain("aten::__range_length(int lo, int hi, int step) -> int", "len(range({0}, {1}, {2}))")
plain("aten::__derive_index(int index, int start, int step) -> int", "{1} + {0} * {2}")

plain("aten::add(str a, str b) -> str", "{0} + {1}")
plain("aten::len(str s) -> int", "len({0})")
plain("aten::str(t elem) -> str", "show({0})")
plain("aten::format(str self, ...) -> str", "format_text({all})")
plain("aten::device(str a) -> Device", "{0}")
plain("aten::device.with_index(str type, int index) -> Device", "'%s:%d' % ({0}, {1})")
plain("prim::type(Device self) -> str", "{0}.partition(':')[0]")

plain("prim::Print(...) -> ()", "print(*map(show, [{all}]))", effect=True)
plain("aten::warn(str message, int stacklevel=2) -> ()", "warn({0})", effect=True)
