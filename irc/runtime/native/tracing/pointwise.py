"""The lowerings of pointwise ops and casts."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from irc.runtime.native.statements import COMPARISONS, FUNCTIONS
from irc.runtime.native.tracing.callbacks import stand_ins
from irc.runtime.native.tracing.numbers import float_remainder, known
from irc.runtime.native.tracing.recording import Recorder
from irc.runtime.native.tracing.storage import operand
from irc.runtime.native.views import BOOL, View
from irc.runtime.numpy.arrays import common_dtype, numpy_dtype


def common(*operands: Any, floats: bool = False) -> Any:
    return common_dtype(*stand_ins(list(operands)), floats=floats)


def _pointwise(operation: str, kinds: str, out: Recorder, *given: Any) -> Any:
    """`kinds` are those of the dtypes that it has code for. With only "f" it makes floats."""
    dtype = common(*given, floats=kinds == "f")
    if dtype.kind not in kinds:
        return NotImplemented
    return out.map(operation, list(map(operand, given)), dtype)


def scaled(operation: str, out: Recorder, self: Any, other: Any, alpha: Any) -> Any:
    dtype = common(self, other)
    if dtype == BOOL and operation == "sub":
        return NotImplemented
    other = (
        operand(other) if alpha == 1 else out.map("mul", [operand(other), operand(alpha)], dtype)
    )
    return out.map(operation, [operand(self), other], dtype)


def _power(out: Recorder, self: Any, exponent: Any) -> Any:
    dtype, base = common(self, exponent), operand(self)
    if isinstance(exponent, (int, float)) and dtype != BOOL:
        if exponent in (1, 2, 3):
            first = out.map("copy", [base], dtype)
            return reduce(lambda x, y: out.map("mul", [x, y]), [first] * int(exponent))
        if exponent in (0.5, -0.5) and dtype.kind == "f":
            root = out.map("sqrt", [base], dtype)
            return root if exponent > 0 else out.map("div", [1, root], dtype)
        if exponent in (-1, -2) and dtype.kind == "f":
            return out.map("div", [1, _power(out, self, -exponent)], dtype)
    return out.map("pow", [base, operand(exponent)], dtype) if dtype.kind == "f" else NotImplemented


def _remainder(out: Recorder, *given: Any) -> Any:
    dtype = common(*given)
    if dtype.kind != "f":
        return _pointwise("remainder", "i", out, *given)
    return float_remainder(out, list(map(operand, given)), dtype)


def _fmod(out: Recorder, *given: Any) -> Any:
    return _pointwise("fmod", "f", out, *given) if common(*given).kind == "f" else NotImplemented


def _signbit(out: Recorder, self: View) -> View:
    signed = out.map("copysign", [1, self], self.dtype) if self.dtype.kind == "f" else self
    return out.map("lt", [signed, 0])


def _where(out: Recorder, condition: View, self: Any, other: Any) -> View:
    mask = condition if condition.dtype == BOOL else out.map("copy", [condition], BOOL)
    return out.map("where", [mask, operand(self), operand(other)], common(self, other))


def _sign(out: Recorder, self: View) -> View:
    return out.map("sub", [out.map("gt", [self, 0]), out.map("lt", [self, 0])], self.dtype)


def _rounding(operation: str, out: Recorder, self: View) -> View:
    return out.map(operation if self.dtype.kind == "f" else "copy", [self])


def _to(out: Recorder, self: View, *options: Any) -> View:
    dtype, _, copy, _ = known(out, list(options[-4:]))
    if numpy_dtype(dtype) == self.dtype and copy is False:
        return self
    return out.map("copy", [self], numpy_dtype(dtype))


LOWERINGS: dict[str, Callable[..., Any]] = {
    **{name: partial(_pointwise, name, "f") for name in (*FUNCTIONS, "div", "sqrt")},
    **{
        name: partial(_pointwise, name, "biuf")
        for name in (*COMPARISONS, "mul", "maximum", "minimum")
    },
    **{name: partial(_pointwise, name, "iuf") for name in ("neg", "abs")},
    **{
        f"bitwise_{n}": partial(_pointwise, f"bitwise_{n}", "biu")
        for n in ("and", "or", "xor", "not")
    },
    **{name: partial(_rounding, name) for name in ("floor", "ceil", "trunc", "round")},
    "add": partial(scaled, "add"),
    "sub": partial(scaled, "sub"),
    "floor_divide": partial(_pointwise, "floor_divide", "i"),
    "remainder": _remainder,
    "fmod": _fmod,
    "signbit": _signbit,
    "pow": _power,
    "where": _where,
    "sign": _sign,
    "to": _to,
}
