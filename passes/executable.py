"""From a prepared graph to a function that runs it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from irc.ir.deadcode import without_dead_code
from irc.ir.nodes import Graph
from irc.ir.types import Type
from irc.passes.lower import lower
from irc.passes.prepare import Program
from irc.passes.specialize import every_composite, specialize

if TYPE_CHECKING:
    from irc.runtime.calling import Compiled


def executable(graph: Graph, wrt: Sequence[str] | None = None, backend: str = "numpy") -> Compiled:
    """`wrt` names the inputs that require grad, for a program that asks."""
    from irc.runtime.calling import Compiled

    program = Program(graph, wrt, guard_overlap=False)  # `Compiled` checks it faster.
    prepared = program.runnable()

    def primitives_for(input_types: Sequence[Type]) -> Graph:
        typed = without_dead_code(specialize(prepared, input_types, every_composite))
        return lower(typed, every_composite)

    if backend == "native":
        from irc.runtime.native.backend import NativeCompiled

        return NativeCompiled(prepared, primitives_for)
    return Compiled(prepared, primitives_for)
