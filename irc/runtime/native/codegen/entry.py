"""Wraps generated code as a built-in function of Python, so that a call costs no interpreted step.

The function takes arrays. It gives None unless each has exactly the expected dtype and sizes, and
lies in row-major order. Otherwise it gives a tuple of new arrays, or the `Status` of a failure,
or raises what Python has raised meanwhile.
"""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from irc.runtime.native import machine
from irc.runtime.native.codegen.assembly import Function, Module, Term
from irc.runtime.native.statements import Status
from irc.runtime.native.views import INT, View

_HEADER = object.__basicsize__
# The public fields of NumPy's `PyArrayObject`, which its ABI fixes.
_TYPE, _DATA, _RANK, _SIZES, _DTYPE, _FLAGS = (_HEADER + 8 * word for word in (-1, 0, 1, 2, 5, 6))
_CONTIGUOUS_AND_ALIGNED = 0x101
_METH_FASTCALL = 0x80
# One arena waits here between calls, beside a count of the latest calls that have each needed under
# a quarter of it. The interpreter's lock guards both.
_SPARE_ARENA = np.array([None])
_SMALL_CALLS = np.zeros(1, np.int64)
_MOST_SMALL_CALLS = 256


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


class Entry:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.function = module.function("ptr", "ptr", "ptr", "i64", name="entry")

    def build(
        self,
        body: Function,
        inputs: Sequence[View],
        outputs: Sequence[View],
        arena_bytes: int,
        brief: bool,
    ) -> Callable[..., Any]:
        """A `brief` body keeps the interpreter's lock."""
        function = self.function
        _, arguments, count = function.parameters
        self._decline_if(count.test("ne", len(inputs)))
        self._check(arguments, inputs)
        results = self._made(self._python("PyTuple_New", function.integer(len(outputs))))
        with self._each([[(view.shape, view.dtype)] for view in outputs]) as (index, row):
            array = self._made(self._empty(row.load("ptr")), results)
            function.call("PyTuple_SetItem", [results, index, array], "i32")
        holder = self._take_arena(arena_bytes + machine.CACHE_LINE, results)
        address = _field(holder, _DATA, "i64") + (machine.CACHE_LINE - 1) & -machine.CACHE_LINE
        arena = address.convert("inttoptr", "ptr")
        with function.loop(0, len(inputs)) as index:
            array = arguments.advanced("ptr", index).load("ptr")
            arena.advanced("ptr", index).store(_field(array, _DATA, "ptr"))
        with function.loop(0, len(outputs)) as index:
            array = self._python("PyTuple_GetItem", results, index)
            arena.advanced("ptr", index + len(inputs)).store(_field(array, _DATA, "ptr"))

        state = None if brief else self._python("PyEval_SaveThread")
        status = function.call(body.name, [arena], "i64")
        if state:
            function.call("PyEval_RestoreThread", [state], "void")
        self._release(self._swap_spare(holder))
        with function.when(status.test("ne", 0), likely=False):
            self._release(results)
            with function.when(status.test("eq", Status.RAISED)):
                function.leave(function.pointer(0))
            function.leave(self._python("PyLong_FromLongLong", status))
        function.finish(results)

        engine = machine.load(str(self.module))
        definition = _MethodDef(
            b"graph", engine.get_function_address("entry"), _METH_FASTCALL, None
        )
        weakref.finalize(definition, _SPARE_ARENA.fill, None)  # No other code may need so much.
        kept = [*self.module.kept, engine, definition]
        return _new_builtin(ctypes.addressof(definition), kept, None)  # type: ignore[no-any-return]

    def _python(self, name: str, *operands: Term) -> Term:
        return self.function.call(name, operands, "ptr")

    def _release(self, reference: Term) -> None:
        self.function.call("Py_DecRef", [reference], "void")

    def _made(self, reference: Term, *owned: Term) -> Term:
        """Passes Python's exception on if the reference is null."""
        with self.function.when(reference.test("eq", 0), likely=False):
            for other in owned:
                self._release(other)
            self.function.leave(reference)
        return reference

    def _decline_if(self, condition: Term) -> None:
        with self.function.when(condition, likely=False):
            self.function.call("Py_IncRef", [self.function.reference(None)], "void")
            self.function.leave(self.function.reference(None))

    @contextmanager
    def _each(self, rows: Sequence[Sequence[Any]]) -> Iterator[tuple[Term, Term]]:
        """A loop over rows of objects, so that the code does not grow with their number."""
        table = np.array([[id(item) for item in row] for row in rows], np.uintp)
        self.module.kept += [rows, table]
        start = self.function.pointer(table.ctypes.data)
        with self.function.loop(0, len(rows)) as index:
            yield index, start.advanced("i8", index * table.strides[0])

    def _check(self, arguments: Term, inputs: Sequence[View]) -> None:
        function = self.function
        rows = [(view.dtype, np.array([len(view.shape), *view.shape], INT)) for view in inputs]
        with self._each(rows) as (index, row):
            array = arguments.advanced("ptr", index).load("ptr")
            self._decline_if(_field(array, _TYPE, "ptr").test("ne", function.reference(np.ndarray)))
            expected = _field(_field(row, 8, "ptr"), _DATA, "ptr")
            rank = expected.load("i64")
            flags = _field(array, _FLAGS, "i32") & _CONTIGUOUS_AND_ALIGNED
            self._decline_if(
                _field(array, _DTYPE, "ptr").test("ne", row.load("ptr"))
                | _field(array, _RANK, "i32").convert("sext", "i64").test("ne", rank)
                | flags.test("ne", _CONTIGUOUS_AND_ALIGNED)
            )
            with function.loop(0, rank) as axis:
                size = _field(array, _SIZES, "ptr").advanced("i64", axis).load("i64")
                self._decline_if(size.test("ne", expected.advanced("i64", axis + 1).load("i64")))

    def _empty(self, layout: Term) -> Term:
        return self._python("PyObject_CallObject", self.function.reference(np.empty), layout)

    def _swap_spare(self, holder: Term) -> Term:
        place = self.function.pointer(_SPARE_ARENA.ctypes.data)
        spare = place.load("ptr")
        place.store(holder)
        return spare

    def _take_arena(self, size: int, results: Term) -> Term:
        function = self.function
        nothing = function.reference(None)
        function.call("Py_IncRef", [nothing], "void")
        spare = self._swap_spare(nothing)
        holder, room = function.variable(spare), function.variable(function.integer(0))
        with function.when(spare.test("ne", nothing), likely=True):
            room.set(_field(spare, _SIZES, "ptr").load("i64"))
        counter = function.pointer(_SMALL_CALLS.ctypes.data)
        small_calls = room.get().test("sgt", 4 * size).choose(counter.load("i64") + 1, 0)
        counter.store(small_calls)
        unfit = room.get().test("slt", size) | small_calls.test("sgt", _MOST_SMALL_CALLS)
        with function.when(unfit, likely=False):
            self._release(spare)
            holder.set(self._made(self._empty(function.reference((size, np.uint8))), results))
        return holder.get()


def _field(structure: Term, offset: int, element: str) -> Term:
    return structure.advanced("i8", offset).load(element)
