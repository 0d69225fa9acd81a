"""The instructions for each pointwise operation, cast and reduction."""

from __future__ import annotations

from collections.abc import Callable
from operator import add, mul, neg, sub, truediv

from irc.runtime.native.codegen import elementary
from irc.runtime.native.codegen.assembly import Term, element_type
from irc.runtime.native.statements import COMPARISONS, Status
from irc.runtime.native.views import Dtype

_PLAIN: dict[str, Callable[..., Term]] = {
    "copy": lambda x: x,
    "add": add,
    "sub": sub,
    "mul": mul,
    "div": truediv,
    "neg": neg,
    "bitwise_and": lambda x, y: x & y,
    "bitwise_or": lambda x, y: x | y,
    "bitwise_xor": lambda x, y: x.binary("xor", y),
    "where": lambda mask, x, y: mask.test("ne", 0).choose(x, y),
}
_INTRINSICS = {name: name for name in ("sqrt", "floor", "ceil", "trunc", "copysign")}
_INTRINSICS["round"] = "roundeven"


def cast(x: Term, source: Dtype, target: Dtype) -> Term:
    element = element_type(target)
    if target.kind == "b" and source.kind != "b":
        return x.test("une" if x.is_float else "ne", 0).convert("zext", element)
    if element == x.element:
        return x
    widens, signed = target.itemsize > source.itemsize, source.kind == "i"
    if target.kind == "f":
        resize = "fpext" if widens else "fptrunc"
        return x.convert(resize if x.is_float else "sitofp" if signed else "uitofp", element)
    if x.is_float:  # What does not fit gives the lowest int64, as it does in PyTorch on x86.
        whole = x.convert("fptosi", "i64")
        x = x.intrinsic("fabs").test("olt", 2.0**63).choose(whole, -(1 << 63))
        return x if element == "i64" else x.convert("trunc", element)
    return x.convert(("sext" if signed else "zext") if widens else "trunc", element)


def _compare(name: str, dtype: Dtype, x: Term, y: Term) -> Term:
    if dtype.kind == "f":
        return x.test("une" if name == "ne" else f"o{name}", y)
    return x.test(name if name in ("eq", "ne") else "su"[dtype.kind != "i"] + name, y)


def compute(name: str, dtype: Dtype, *operands: Term) -> Term:
    """The operands are of `dtype`, but for the mask of `where`."""
    x = operands[0]
    if dtype.kind == "b" and name == "add":
        return x | operands[1]
    if name in _PLAIN:
        return _PLAIN[name](*operands)
    if name in COMPARISONS:
        return _compare(name, dtype, *operands).convert("zext", "i8")
    if name in _INTRINSICS:
        return x.intrinsic(_INTRINSICS[name], *operands[1:])
    if name in ("maximum", "minimum"):
        beats = _compare("gt" if name == "maximum" else "lt", dtype, *operands)
        return (beats | x.test("uno", x) if x.is_float else beats).choose(*operands)
    if name == "abs":
        return (
            x.intrinsic("fabs") if x.is_float else _compare("lt", dtype, x, x.like(0)).choose(-x, x)
        )
    if name == "bitwise_not":
        return x.binary("xor", 1 if dtype.kind == "b" else -1)
    if name in _CHECKED:
        return _CHECKED[name](*operands)
    return elementary.apply(name, *operands)


def across_lanes(combine: str, dtype: Dtype, x: Term) -> Term:
    if x.is_float:
        start = {"add": [-0.0], "mul": [1.0]}.get(combine, [])
        return x.across(f"f{combine}", *(x.function.constant(v, x.element) for v in start))
    if combine in ("add", "mul"):
        return x.across("or" if dtype.kind == "b" and combine == "add" else combine)
    return x.across("su"[dtype.kind != "i"] + combine[:3])


def fail_if(condition: Term, status: Status | Term = Status.FAILED) -> None:
    function = condition.function
    with function.when(condition.across("or"), likely=False):
        function.leave(function.integer(status))


def _index(index: Term, size: Term) -> Term:
    position = index.test("slt", 0).choose(index + size, index)
    fail_if(position.test("slt", 0) | position.test("sge", size))
    return position


def _room(length: Term, capacity: Term) -> Term:
    fail_if(length.test("uge", capacity), Status.FULL)
    return length


def _floor_divide(x: Term, y: Term) -> Term:
    fail_if(y.test("eq", 0))
    negates = y.test("eq", -1)  # The processor traps where the lowest integer is divided by it.
    quotient = negates.choose(-x, x.binary("sdiv", negates.choose(y.like(1), y)))
    rest = x - quotient * y
    return (rest.test("ne", 0) & rest.binary("xor", y).test("slt", 0)).choose(
        quotient - 1, quotient
    )


_CHECKED: dict[str, Callable[..., Term]] = {
    "index": _index,
    "room": _room,
    "floor_divide": _floor_divide,
    "remainder": lambda x, y: x - _floor_divide(x, y) * y,
}
