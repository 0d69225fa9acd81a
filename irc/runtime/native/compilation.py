"""The steps from a graph and the sizes of its inputs to machine code."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from irc.ir.nodes import Graph
from irc.runtime.native.codegen.assembly import Module
from irc.runtime.native.codegen.control import write_program
from irc.runtime.native.codegen.entry import Entry
from irc.runtime.native.codegen.memory import Plan
from irc.runtime.native.scheduling import fusion, motion, redundancy, routines, tiling, transposes
from irc.runtime.native.statements import Call, Repeat, walk
from irc.runtime.native.tracing import storage
from irc.runtime.native.tracing.interpreter import trace
from irc.runtime.native.tracing.recording import Recorder
from irc.runtime.native.views import Role, Unsupported, View

_BRIEF_WORK = 20_000


@attrs.frozen
class Code:
    function: Callable[..., Any]  # From an array for each leaf of the inputs. See `entry`.
    results: list[Any]  # Slots, whose leaves are the arrays that the function gives.
    called: frozenset[str]  # The ops that run in NumPy.
    draws: bool  # Whether it uses random numbers.
    arena_bytes: int


def compile_graph(graph: Graph, inputs: Sequence[Any], guess: int) -> Code:
    """`inputs` have views for their arrays. Lists get room for `guess` trips of a `while` loop."""
    out, values, called = trace(graph, inputs, guess)
    results = _outputs(out, values)
    program = out.block
    for step in (
        redundancy.merge_duplicates,
        redundancy.without_unused,
        motion.hoist_invariants,
        motion.batch_products,
        redundancy.recompute_cheap,
        redundancy.without_unused,
        tiling.tile_products,
        motion.hoist_invariants,
        transposes.transpose_in_blocks,
        fusion.fuse,
        routines.cut_into_routines,
    ):
        program = step(program)

    given, made = storage.leaves(inputs), storage.leaves(results)
    plan = Plan(program, [view.buffer for view in (*given, *made)])
    module = Module()
    module.kept += plan.constants
    body = write_program(module, plan, program)
    statements = list(walk(program))
    work = sum(view.size for statement in statements for view in statement.targets())
    brief = work < _BRIEF_WORK and not any(isinstance(each, Repeat) for each in statements)
    function = Entry(module).build(body, given, made, plan.size, brief)
    draws = any(isinstance(each, Call) and each.random for each in statements)
    return Code(function, results, frozenset(called), draws, plan.size)


def _outputs(out: Recorder, values: list[Any]) -> list[Any]:
    """Slots in arrays of the caller's own. A tensor that fills its buffer is computed there."""
    if any(value is storage.TEXT for value in values):
        raise Unsupported("a string depends on the data")
    uses = Counter(view.buffer for view in storage.leaves(values))
    slots = []
    for value in values:
        if not (isinstance(value, View) and _fills_its_buffer(value) and uses[value.buffer] == 1):
            slot = storage.make_slot(storage.form_of(value))
            storage.store(out, slot, value)
            value = slot
        slots.append(value)
    for view in storage.leaves(slots):
        view.buffer.role = Role.OUTPUT
    return slots


def _fills_its_buffer(view: View) -> bool:
    whole = view.size == view.buffer.size and view.is_row_major and not view.terms
    return whole and view.buffer.is_ours and view.size > 256
