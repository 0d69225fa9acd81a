"""Calls from generated code into Python, whose lock that code may have let go of."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from irc.runtime.native.codegen.assembly import Function, Term
from irc.runtime.native.codegen.operations import fail_if
from irc.runtime.native.statements import Call, Status
from irc.runtime.native.views import INT, View, allocate


@contextmanager
def _locked(function: Function) -> Iterator[None]:
    state = function.call("PyGILState_Ensure", [], "i32")
    yield
    function.call("PyGILState_Release", [state], "void")


def handle_signals(function: Function) -> None:
    """Run the handlers of the signals that have come, and leave if one raises."""
    with _locked(function):
        outcome = function.call("PyErr_CheckSignals", [], "i32")
    fail_if(outcome.test("ne", 0), Status.RAISED)


def call_python(call: Call, table: Term) -> None:
    """The table has the address of each of the call's views."""
    function = table.function
    callee = function.reference(_callback(call.function, [*call.given, *call.results]))
    with _locked(function):
        address = function.call("PyLong_FromVoidPtr", [table], "ptr")
        outcome = function.call("PyObject_CallOneArg", [callee, address], "ptr")
        for reference in (address, outcome):
            function.call("Py_DecRef", [reference], "void")
    fail_if(outcome.test("eq", 0), Status.RAISED)
    fail_if(outcome.test("ne", function.reference(True)))


def _callback(function: Callable[..., None], views: Sequence[View]) -> Callable[[int], bool]:
    table = allocate(INT, [len(views)])

    def callback(address: int) -> bool:
        arrays = map(_array_at, _array_at(address, table).tolist(), views)
        try:
            with np.errstate(all="ignore"):
                function(*arrays)
        except Exception:  # The NumPy back end will say where and why.
            return False
        return True

    return callback


def _array_at(address: int, view: View) -> Any:
    strides = tuple(stride * view.dtype.itemsize for stride in view.strides)
    if not view.size:
        return np.empty(view.shape, view.dtype)
    layout = {"shape": view.shape, "strides": strides, "typestr": view.dtype.str, "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=layout | {"data": (address, False)}))
