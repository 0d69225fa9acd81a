"""Wraps generated code as a built-in function of Python, so that a call costs no interpreted step.

The function takes arrays. It gives None unless each has exactly the expected dtype and sizes, and
lies in row-major order. Otherwise it gives a tuple of new arrays, or the `Status` of a failure.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from irc.runtime.native import machine
from irc.runtime.native.codegen.assembly import Function, Module, Term
from irc.runtime.native.views import View

_HEADER = object.__basicsize__
# The public fields of NumPy's `PyArrayObject`, which its ABI fixes.
_TYPE, _DATA, _RANK, _SIZES, _DTYPE, _FLAGS = (_HEADER + 8 * word for word in (-1, 0, 1, 2, 5, 6))
_CONTIGUOUS_AND_ALIGNED = 0x101
_METH_FASTCALL = 0x80
# One arena waits here between calls. The interpreter's lock guards it.
_SPARE_ARENA = ctypes.c_void_p()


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
    def __init__(self, module: Module, kept: list[Any]) -> None:
        """The function keeps alive what is in `kept`."""
        self.module, self.kept = module, kept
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
        arrays = [arguments.advanced("ptr", index).load("ptr") for index in range(len(inputs))]
        for array, view in zip(arrays, inputs):
            self._check(array, view)
        results = self._made(self._python("PyTuple_New", function.integer(len(outputs))))
        for index, view in enumerate(outputs):
            arrays.append(self._made(self._empty(view.shape, view.dtype), results))
            function.call("PyTuple_SetItem", [results, function.integer(index), arrays[-1]], "i32")
        holder = self._take_arena(arena_bytes + machine.CACHE_LINE, results)
        address = _field(holder, _DATA, "i64") + (machine.CACHE_LINE - 1) & -machine.CACHE_LINE
        arena = address.convert("inttoptr", "ptr")
        for index, array in enumerate(arrays):
            arena.advanced("ptr", index).store(_field(array, _DATA, "ptr"))

        state = None if brief else self._python("PyEval_SaveThread")
        status = function.call(body.name, [arena], "i64")
        if state:
            function.call("PyEval_RestoreThread", [state], "void")
        self._release(self._swap_spare(holder))
        with function.when(status.test("ne", 0), likely=False):
            self._release(results)
            function.leave(self._python("PyLong_FromLongLong", status))
        function.finish(results)

        engine = machine.load(str(self.module))
        definition = _MethodDef(
            b"graph", engine.get_function_address("entry"), _METH_FASTCALL, None
        )
        self.kept += [engine, definition]
        return _new_builtin(ctypes.addressof(definition), self.kept, None)  # type: ignore[no-any-return]

    def _object(self, value: Any) -> Term:
        self.kept.append(value)
        return self.function.pointer(id(value))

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
            self.function.call("Py_IncRef", [self._object(None)], "void")
            self.function.leave(self._object(None))

    def _check(self, array: Term, view: View) -> None:
        self._decline_if(_field(array, _TYPE, "ptr").test("ne", self._object(np.ndarray)))
        flags = _field(array, _FLAGS, "i32") & _CONTIGUOUS_AND_ALIGNED
        self._decline_if(
            _field(array, _DTYPE, "ptr").test("ne", self._object(view.dtype))
            | _field(array, _RANK, "i32").test("ne", len(view.shape))
            | flags.test("ne", _CONTIGUOUS_AND_ALIGNED)
        )
        for axis, size in enumerate(view.shape):
            self._decline_if(_field(_field(array, _SIZES, "ptr"), 8 * axis, "i64").test("ne", size))

    def _empty(self, shape: tuple[int, ...], dtype: Any) -> Term:
        operands = self._object(np.empty), self._object((shape, dtype))
        return self._python("PyObject_CallObject", *operands)

    def _swap_spare(self, holder: Term) -> Term:
        place = self.function.pointer(ctypes.addressof(_SPARE_ARENA))
        spare = place.load("ptr")
        place.store(holder)
        return spare

    def _take_arena(self, size: int, results: Term) -> Term:
        function = self.function
        spare = self._swap_spare(function.pointer(0))
        holder, room = function.variable(spare), function.variable(function.integer(0))
        with function.when(spare.test("ne", 0), likely=True):
            room.set(_field(spare, _SIZES, "ptr").load("i64"))
        with function.when(room.get().test("slt", size), likely=False):
            self._release(spare)
            holder.set(self._made(self._empty((size,), np.uint8), results))
        return holder.get()


def _field(structure: Term, offset: int, element: str) -> Term:
    return structure.advanced("i8", offset).load(element)
