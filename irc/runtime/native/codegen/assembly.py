"""Writes LLVM IR as text. No text of the user's reaches it."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from irc.runtime.native.machine import VECTOR_BYTES

_WIDTHS = (
    f'"prefer-vector-width"="{8 * VECTOR_BYTES}" "min-legal-vector-width"="{8 * VECTOR_BYTES}"'
)
_FLOATS = {"float": "f32", "double": "f64"}


def element_type(dtype: np.dtype[Any]) -> str:
    """A bool is a byte that holds 0 or 1."""
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return f"i{8 * dtype.itemsize}"


class Term:
    """A scalar or a vector in a function. Arithmetic on it writes instructions."""

    __slots__ = ("element", "function", "lanes", "name")

    def __init__(self, function: Function, name: str, element: str, lanes: int = 1) -> None:
        self.function, self.name, self.element, self.lanes = function, name, element, lanes

    @property
    def type(self) -> str:
        return self.element if self.lanes == 1 else f"<{self.lanes} x {self.element}>"

    @property
    def is_float(self) -> bool:
        return self.element in _FLOATS

    @property
    def mangled(self) -> str:
        return f"v{self.lanes}" * (self.lanes > 1) + _FLOATS.get(self.element, self.element)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, value: Any) -> Term:
        return (
            value
            if isinstance(value, Term)
            else self.function.constant(value, self.element, self.lanes)
        )

    def derive(self, instruction: str, element: str | None = None) -> Term:
        return self.function.value(instruction, element or self.element, self.lanes)

    def binary(self, opcode: str, other: Any) -> Term:
        return self.derive(f"{opcode} {self}, {self.like(other).name}")

    def __add__(self, other: Any) -> Term:
        return self.binary("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Any) -> Term:
        return self.binary("fsub" if self.is_float else "sub", other)

    def __mul__(self, other: Any) -> Term:
        return self.binary("fmul" if self.is_float else "mul", other)

    def __truediv__(self, other: Any) -> Term:
        return self.binary("fdiv", other)

    def __and__(self, other: Any) -> Term:
        return self.binary("and", other)

    def __or__(self, other: Any) -> Term:
        return self.binary("or", other)

    def __neg__(self) -> Term:
        return self.derive(f"fneg {self}") if self.is_float else self.like(0) - self

    def test(self, predicate: str, other: Any) -> Term:
        opcode = "fcmp" if self.is_float else "icmp"
        return self.derive(f"{opcode} {predicate} {self}, {self.like(other).name}", "i1")

    def choose(self, then: Term, otherwise: Any) -> Term:
        return then.derive(f"select {self}, {then}, {then.like(otherwise)}")

    def convert(self, opcode: str, element: str) -> Term:
        return self.derive(
            f"{opcode} {self} to {Term(self.function, '', element, self.lanes).type}", element
        )

    def intrinsic(self, name: str, *others: Any) -> Term:
        operands = [self, *map(self.like, others)]
        return self.function.call(f"llvm.{name}.{self.mangled}", operands, self.element, self.lanes)

    def fma(self, factor: Any, addend: Any) -> Term:
        return self.intrinsic("fmuladd", factor, addend)

    def splat(self, lanes: int) -> Term:
        if lanes == self.lanes:
            return self
        first = Term(self.function, "poison", self.element, lanes).with_lane(0, self)
        return first.derive(
            f"shufflevector {first}, {first.type} poison, <{lanes} x i32> zeroinitializer"
        )

    def lane(self, index: int | Term) -> Term:
        if self.lanes == 1:
            return self
        return self.function.value(
            f"extractelement {self}, {self.function.integer(index)}", self.element
        )

    def with_lane(self, index: int | Term, value: Term) -> Term:
        if self.lanes == 1:
            return value
        return self.derive(f"insertelement {self}, {value}, {self.function.integer(index)}")

    def across(self, reduction: str, *start: Term) -> Term:
        """All lanes, combined in any order."""
        if self.lanes == 1:
            return self
        name = f"llvm.vector.reduce.{reduction}.{self.mangled}"
        return self.function.call(name, [*start, self], self.element, flags="reassoc" * bool(start))

    def advanced(self, element: str, offset: int | Term) -> Term:
        """This pointer, moved by some elements. A vector of offsets gives a vector of pointers."""
        if isinstance(offset, int) and not offset:
            return self
        index = self.function.integer(offset)
        return self.function.value(f"getelementptr {element}, {self}, {index}", "ptr", index.lanes)

    def load(self, element: str, lanes: int = 1) -> Term:
        type_ = Term(self.function, "", element, lanes).type
        return self.function.value(f"load {type_}, {self}, align 1", element, lanes)

    def store(self, value: Term) -> None:
        self.function.emit(f"store {value}, {self}, align 1")


class Module:
    def __init__(self) -> None:
        self.functions: dict[str, Function] = {}
        self.declarations: dict[str, str] = {}
        self.kept: list[Any] = []  # Python objects that must live as long as the code.

    def function(
        self, result: str, *parameters: str, name: str | None = None, compact: bool = False
    ) -> Function:
        name = name or f"f{len(self.functions)}"
        self.functions[name] = Function(self, name, result, parameters, compact)
        return self.functions[name]

    def __str__(self) -> str:
        declared = [text for name, text in self.declarations.items() if name not in self.functions]
        return "\n".join([*declared, *map(str, self.functions.values())])


class Function:
    def __init__(
        self, module: Module, name: str, result: str, parameters: Sequence[str], compact: bool
    ) -> None:
        self.module, self.name, self.result = module, name, result
        self.compact = compact  # Whether what is being written had better be short than fast.
        self.parameters = [Term(self, f"%p{i}", type_) for i, type_ in enumerate(parameters)]
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def __str__(self) -> str:
        header = f"define {self.result} @{self.name}({', '.join(map(str, self.parameters))})"
        return "\n".join(
            [
                f'{header} nounwind "probe-stack"="inline-asm" {_WIDTHS} {{',
                *self._entry,
                *self._lines,
                "}",
            ]
        )

    def emit(self, instruction: str) -> None:
        self._lines.append(instruction)

    def _fresh(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def value(self, instruction: str, element: str, lanes: int = 1) -> Term:
        name = "%" + self._fresh()
        self._lines.append(f"{name} = {instruction}")
        return Term(self, name, element, lanes)

    def constant(self, value: Any, element: str, lanes: int = 1) -> Term:
        if element in _FLOATS:
            exact = float(np.float32(value)) if element == "float" else float(value)
            text = "0x" + struct.pack(">d", exact).hex()
        else:
            text = f"inttoptr (i64 {value} to ptr)" if element == "ptr" else str(int(value))
        return Term(self, text if lanes == 1 else f"splat ({element} {text})", element, lanes)

    def vector(self, values: Sequence[int], element: str) -> Term:
        return Term(
            self, f"<{', '.join(f'{element} {int(v)}' for v in values)}>", element, len(values)
        )

    def integer(self, value: int | Term) -> Term:
        return value if isinstance(value, Term) else self.constant(value, "i64")

    def pointer(self, address: int) -> Term:
        return self.constant(address, "ptr")

    def reference(self, value: Any) -> Term:
        """A borrowed reference to a Python object."""
        self.module.kept.append(value)
        return self.pointer(id(value))

    def call(
        self,
        callee: str | Term,
        operands: Sequence[Any],
        element: str,
        lanes: int = 1,
        flags: str = "",
    ) -> Term:
        """An operand may be a pair of a term and its attributes."""
        pairs = [operand if isinstance(operand, tuple) else (operand, "") for operand in operands]
        result = Term(self, "", element, lanes)
        if isinstance(callee, str) and callee not in self.module.declarations:
            types = ", ".join(term.type for term, _ in pairs)
            self.module.declarations[callee] = f"declare {result.type} @{callee}({types})"
        name = f"@{callee}" if isinstance(callee, str) else callee.name
        listed = ", ".join(f"{term.type} {attributes} {term.name}" for term, attributes in pairs)
        instruction = f"call {flags} {result.type} {name}({listed})"
        if element != "void":
            return self.value(instruction, element, lanes)
        self.emit(instruction)
        return result

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        lines, self._lines = self._lines, self._entry
        yield
        self._lines = lines

    def reserve(self, type_: str, alignment: int = 8) -> Term:
        with self.at_entry():
            return self.value(f"alloca {type_}, align {alignment}", "ptr")

    def variable(self, initial: Term) -> Variable:
        return Variable(self.reserve(initial.type), initial)

    @contextmanager
    def when(self, condition: Term, likely: bool | None = None) -> Iterator[None]:
        then, after = self._fresh(), self._fresh()
        odds = {None: "", True: "9999, i32 1", False: "1, i32 9999"}[likely]
        weights = odds and f', !prof !{{!"branch_weights", i32 {odds}}}'
        self.emit(f"br {condition}, label %{then}, label %{after}{weights}\n{then}:")
        yield
        self.emit(f"br label %{after}\n{after}:")

    def leave(self, value: Term | None = None) -> None:
        self.emit(f"ret {value or 'void'}\n{self._fresh()}:")

    def finish(self, value: Term | None = None) -> None:
        self.emit(f"ret {value or 'void'}")

    @contextmanager
    def loop(
        self, start: int | Term, stop: int | Term, step: int = 1, flag: Term | None = None
    ) -> Iterator[Term]:
        """Counts up. It also ends once the byte that `flag` points to is zero."""
        if (
            isinstance(start, int)
            and isinstance(stop, int)
            and 0 < stop - start <= step
            and not flag
        ):
            yield self.integer(start)
            return
        counter, head = self.variable(self.integer(start)), self._fresh()
        self.emit(f"br label %{head}\n{head}:")
        index = counter.get()
        goes_on = index.test("slt", stop)
        with self.when(goes_on & flag.load("i8").test("ne", 0) if flag else goes_on):
            yield index
            counter.set(index.binary("add nsw", step))
            self.emit(f"br label %{head}\n{self._fresh()}:")


class Variable:
    """LLVM keeps it in a register."""

    def __init__(self, pointer: Term, initial: Term) -> None:
        self._pointer, self._element, self._lanes = pointer, initial.element, initial.lanes
        self.set(initial)

    def get(self) -> Term:
        return self._pointer.load(self._element, self._lanes)

    def set(self, value: Term) -> None:
        self._pointer.store(value)
