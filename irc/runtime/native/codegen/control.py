"""Writes a program's control flow, and hands its loops to `nests` and `tiles`."""

from __future__ import annotations

from irc.runtime.native.codegen.assembly import Function, Module, Term
from irc.runtime.native.codegen.frames import Frame
from irc.runtime.native.codegen.kernels import Kernel, Kernels, write_kernel
from irc.runtime.native.codegen.memory import Plan
from irc.runtime.native.codegen.nests import write_assign
from irc.runtime.native.codegen.operations import fail_if
from irc.runtime.native.codegen.python import call_python, handle_signals
from irc.runtime.native.codegen.threads import dispatcher
from irc.runtime.native.statements import (
    Assign,
    Block,
    Branch,
    Call,
    Fail,
    Repeat,
    Routine,
    Statement,
    Status,
    Tiles,
    walk,
)

_INLINED_WORK = 2048
_WORK_BETWEEN_SIGNALS = 1 << 27  # Tens of milliseconds. Python's lock may take five to get.
_STATEMENT_WORK = 8


def write_program(module: Module, plan: Plan, program: Block) -> Function:
    """A function from an arena to a `Status`."""
    writer = _Writer(module, plan, Kernels(module, plan), compact=False)
    writer.work().store(writer.function.integer(0))
    return writer.run(program)


class _Writer:
    def __init__(self, module: Module, plan: Plan, kernels: Kernels, compact: bool) -> None:
        self.module, self.plan, self.kernels = module, plan, kernels
        self.function = module.function("i64", "ptr", compact=compact)
        self.frame = Frame(plan, self.function)

    def run(self, block: Block) -> Function:
        self._block(block)
        self.function.finish(self.function.integer(Status.DONE))
        return self.function

    def work(self) -> Term:
        """Points to how much the loops have done since signals were last handled."""
        return self.function.parameters[0].advanced("i8", self.plan.work_offset)

    def _block(self, block: Block) -> None:
        for statement in block:
            self._statement(statement)

    def _statement(self, statement: Statement) -> None:
        frame, function = self.frame, self.function
        if isinstance(statement, Assign):
            write_assign(frame, statement)
        elif isinstance(statement, Kernel):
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
            self._loop(statement)
        elif isinstance(statement, Routine):
            routine = _Writer(self.module, self.plan, self.kernels, compact=True).run(
                statement.body
            )
            status = function.call(routine.name, function.parameters, "i64")
            fail_if(status.test("ne", Status.DONE), status)
        elif isinstance(statement, Call):
            views = (*statement.given, *statement.results)
            call_python(statement, self._table([frame.address(view) for view in views]))

    def _loop(self, loop: Repeat) -> None:
        frame, function = self.frame, self.function
        trips = loop.trips if isinstance(loop.trips, int) else frame.read(loop.trips)
        flag = frame.address(loop.condition) if loop.condition else None
        compact, function.compact = function.compact, False
        with function.loop(0, trips, flag=flag) as counter:
            frame.address(loop.counter).store(counter)
            self._block(loop.body)
            work = self.work().load("i64") + (_STATEMENT_WORK + _work_outside_loops(loop.body))
            self.work().store(work)
            with function.when(work.test("ugt", _WORK_BETWEEN_SIGNALS), likely=False):
                self.work().store(function.integer(0))
                handle_signals(function)
        function.compact = compact

    def _kernel(self, statement: Kernel) -> None:
        """Large ones get functions of their own, and so do all in compact code, where many are
        likely to be equal."""
        function, parts = self.function, list(walk([statement]))
        work = sum(view.size for part in parts for view in part.targets())
        small = work < _INLINED_WORK and not statement.parallel
        if (small and not function.compact) or any(part.has_effect for part in parts):
            compact, function.compact = function.compact, function.compact and small
            write_kernel(self.frame, statement)
            function.compact = compact
            return
        compact = function.compact and work < _INLINED_WORK // 8 * len(parts)
        name, passed = self.kernels.function_for(statement, compact)
        kernel = Term(function, f"@{name}", "ptr")
        table = self._table([self.frame.address(view) for view in passed])
        if statement.parallel:
            function.call(function.pointer(dispatcher()), [kernel, table], "void")
        else:
            function.call(kernel, [table, function.integer(0)], "void")

    def _table(self, pointers: list[Term]) -> Term:
        table = self.function.reserve(f"[{len(pointers)} x ptr]")
        for index, pointer in enumerate(pointers):
            table.advanced("ptr", index).store(pointer)
        return table


def _work_outside_loops(block: Block) -> int:
    """Roughly, in elements of a pointwise op. Inner loops count their own."""
    total = 0
    for statement in block:
        elements = sum(view.size for view in statement.targets())
        total += _STATEMENT_WORK + (elements // 16 if isinstance(statement, Tiles) else elements)
        if not isinstance(statement, Repeat):
            total += sum(map(_work_outside_loops, statement.blocks()))
    return min(total, _WORK_BETWEEN_SIGNALS)
