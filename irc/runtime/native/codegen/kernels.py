"""Loops as functions of a table of addresses. Those that differ only in their buffers, as in a
model's equal layers or the steps of a traced loop, share one function."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, TypeAlias

import attrs
import numpy as np

from irc.runtime.native.codegen.assembly import Module
from irc.runtime.native.codegen.frames import Frame, KernelFrame
from irc.runtime.native.codegen.memory import Plan
from irc.runtime.native.codegen.nests import write_nest
from irc.runtime.native.codegen.tiles import write_tiles, write_transposition
from irc.runtime.native.statements import PART, Nest, Statement, Tiles, Transposition
from irc.runtime.native.views import Buffer, View

Kernel: TypeAlias = Nest | Tiles | Transposition


def write_kernel(frame: Frame, kernel: Kernel) -> None:
    if isinstance(kernel, Nest):
        write_nest(frame, kernel)
    elif isinstance(kernel, Tiles):
        write_tiles(frame, kernel)
    else:
        write_transposition(frame, kernel)


class Kernels:
    def __init__(self, module: Module, plan: Plan) -> None:
        self._module, self._plan = module, plan
        self._names: dict[Hashable, str] = {}

    def function_for(self, kernel: Kernel, compact: bool) -> tuple[str, list[View]]:
        """Its name, and the elements whose addresses it takes."""
        pattern = _Pattern(self._plan)
        key, table = (pattern.of(kernel), compact), list(pattern.passed.values())
        if key not in self._names:
            function = self._module.function("void", "ptr", "i64", compact=compact)
            write_kernel(KernelFrame(self._plan, function, table), kernel)
            function.finish()
            self._names[key] = function.name
        return self._names[key], table


class _Pattern:
    """All that a kernel's code depends on."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._numbers: dict[Buffer, int] = {PART: 0}
        self.passed: dict[
            Buffer, View
        ] = {}  # An element of each that is not on the kernel's stack.

    def of(self, item: Any) -> Hashable:
        if isinstance(item, View):
            return self._of_view(item)
        if isinstance(item, Statement):
            fields = [field.name for field in attrs.fields(type(item)) if field.name != "waits_for"]
            return type(item), *[self.of(getattr(item, name)) for name in fields]
        if isinstance(item, (list, tuple)):
            return tuple(map(self.of, item))
        return (item.dtype, item.tobytes()) if isinstance(item, np.generic) else item

    def _of_view(self, view: View) -> Hashable:
        buffer, offset = view.buffer, view.offset
        passed = buffer is not PART and (not buffer.within or buffer in self._plan.offsets)
        if passed:
            offset -= self.passed.setdefault(buffer, View(buffer, (), (), offset)).offset
        number = self._numbers.setdefault(buffer, len(self._numbers))
        return (
            (number, passed, buffer.dtype, buffer.size, buffer.within),
            (view.shape, view.strides, offset, self.of(view.indirect)),
            *[(self._of_view(View(variable, (), ())), step) for variable, step in view.terms],
        )
