"""Writes a program's control flow, and hands its loops to `nests` and `tiles`."""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from irc.runtime.native.codegen.assembly import Function, Module, Term
from irc.runtime.native.codegen.memory import Frame, KernelFrame, Plan
from irc.runtime.native.codegen.nests import write_assign, write_nest
from irc.runtime.native.codegen.operations import fail_if
from irc.runtime.native.codegen.threads import dispatcher
from irc.runtime.native.codegen.tiles import write_tiles, write_transposition
from irc.runtime.native.statements import (
    Assign,
    Block,
    Branch,
    Call,
    Fail,
    Nest,
    Repeat,
    Statement,
    Status,
    Tiles,
    Transposition,
    walk,
)
from irc.runtime.native.views import View

_INLINED_WORK = 2048
_Callback = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.POINTER(ctypes.c_uint64))


class ProgramWriter:
    """Writes a function from an arena to a `Status`."""

    def __init__(self, module: Module, plan: Plan) -> None:
        self.module, self.plan = module, plan
        self.function: Function = module.function("i64", "ptr")
        self.frame = Frame(plan, self.function)
        self.callbacks: list[Any] = []  # They must live as long as the code.
        self.interruptions: list[BaseException] = []

    def run(self, program: Block) -> Function:
        self._block(program)
        self.function.finish(self.function.integer(Status.DONE))
        return self.function

    def _block(self, block: Block) -> None:
        for statement in block:
            self._statement(statement)

    def _statement(self, statement: Statement) -> None:
        frame, function = self.frame, self.function
        if isinstance(statement, Assign):
            write_assign(frame, statement)
        elif isinstance(statement, (Nest, Tiles, Transposition)):
            self._kernel(statement)
        elif isinstance(statement, Fail):
            unless = statement.unless
            fail_if(frame.read(unless).test("eq", 0) if unless else function.constant(1, "i1"))
        elif isinstance(statement, Branch):
            condition = frame.read(statement.condition)
            for predicate, arm in zip(("ne", "eq"), statement.blocks()):
                with function.when(condition.test(predicate, 0)):
                    self._block(arm)
        elif isinstance(statement, Repeat):
            trips = (
                statement.trips if isinstance(statement.trips, int) else frame.read(statement.trips)
            )
            flag = frame.address(statement.condition) if statement.condition else None
            with function.loop(0, trips, flag=flag) as counter:
                frame.address(statement.counter).store(counter)
                self._block(statement.body)
        elif isinstance(statement, Call):
            self._call(statement)

    def _kernel(self, statement: Nest | Tiles | Transposition) -> None:
        """Large ones get functions of their own, as LLVM is slow on one long function."""
        function, parts = self.function, list(walk([statement]))
        work = sum(view.size for part in parts for view in part.targets())
        if (work < _INLINED_WORK and not statement.parallel) or any(p.has_effect for p in parts):
            _write_kernel(self.frame, statement)
            return
        frame = KernelFrame(self.plan, self.module.function("void", "ptr", "i64"))
        _write_kernel(frame, statement)
        frame.function.finish()
        kernel = Term(function, f"@{self.module.merged(frame.function).name}", "ptr")
        table = self._table([self.frame.base(buffer) for buffer in frame.table])
        if statement.parallel:
            function.call(function.pointer(dispatcher()), [kernel, table], "void")
        else:
            function.call(kernel, [table, function.integer(0)], "void")

    def _table(self, pointers: list[Term]) -> Term:
        table = self.function.reserve(f"[{len(pointers)} x ptr]")
        for index, pointer in enumerate(pointers):
            table.advanced("ptr", index).store(pointer)
        return table

    def _call(self, call: Call) -> None:
        views, interruptions = [*call.given, *call.results], self.interruptions

        def callback(addresses: Any) -> Status:
            try:
                with np.errstate(all="ignore"):
                    call.function(*(_array_at(addresses[i], view) for i, view in enumerate(views)))
            except BaseException as error:  # Nothing can unwind through native code.
                if not isinstance(error, Exception):
                    interruptions.append(error)
                return Status.FAILED
            return Status.DONE

        self.callbacks.append(_Callback(callback))
        table = self._table([self.frame.address(view) for view in views])
        callee = self.function.pointer(ctypes.cast(self.callbacks[-1], ctypes.c_void_p).value or 0)
        fail_if(self.function.call(callee, [table], "i64").test("ne", Status.DONE))


def _write_kernel(frame: Frame, statement: Nest | Tiles | Transposition) -> None:
    if isinstance(statement, Nest):
        write_nest(frame, statement)
    elif isinstance(statement, Tiles):
        write_tiles(frame, statement)
    else:
        write_transposition(frame, statement)


def _array_at(address: int, view: View) -> Any:
    strides = tuple(stride * view.dtype.itemsize for stride in view.strides)
    if not view.size:
        return np.empty(view.shape, view.dtype)
    layout = {"shape": view.shape, "strides": strides, "typestr": view.dtype.str, "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=layout | {"data": (address, False)}))
