"""Propagates the inputs' dtypes and ranks through a graph, and folds what they decide."""

from __future__ import annotations

from collections.abc import Sequence

from irc.ir import types
from irc.ir.nodes import Graph, Value
from irc.ir.op import Op
from irc.ir.types import Type
from irc.script.templates import Expander, Expands


def specialize(
    graph: Graph,
    input_types: Sequence[Type] | None = None,
    expands: Expands | None = None,
    static: bool = False,
) -> Graph:
    """Needs a functionalized graph. By default the inputs have the dtypes and ranks that they are
    annotated with, and the sizes too if `static`. Ops that it `expands` are decomposed."""
    if input_types is None:
        input_types = [types.unmarked(value.type, sizes=static) for value in graph.inputs]
    inputs = [Value(type_, value.name) for value, type_ in zip(graph.inputs, input_types)]
    return Expander(True, expands).run(graph, inputs)


def every_composite(op: Op) -> bool:
    """Leaves only primitives."""
    return True


def without_rule(op: Op) -> bool:
    """Leaves the ops that have a derivative of their own, or need none."""
    return op.differentiable and op.rule is None
