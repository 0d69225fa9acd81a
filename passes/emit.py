"""The last step: a functionalized graph becomes one that PyTorch runs as it is."""

from __future__ import annotations

from collections.abc import Sequence

from irc.ir.deadcode import without_dead_code
from irc.ir.nodes import Graph, Value
from irc.passes.dialects import into_core, verify_core
from irc.passes.guards import type_guards
from irc.passes.interpreter_order import pin_loops
from irc.passes.lower import lower
from irc.passes.opaque import guard_unknown_ops
from irc.passes.scatters import with_scatters
from irc.passes.specialize import expand_only


def emit(graph: Graph, guarded: Sequence[Value], dialect: str = "aten") -> Graph:
    """`guarded` are the inputs whose types the graph relies on."""
    if graph.uses("aten::warn"):  # PyTorch's interpreter crashes on one that was read from text.
        graph = without_dead_code(
            graph, lambda node: not node.op.pure and node.kind != "aten::warn"
        )
    if dialect == "core":
        graph = with_scatters(without_dead_code(expand_only(graph, into_core)), into_core)
        graph = without_dead_code(lower(graph, into_core, tensors=False))
        verify_core(graph)
    else:
        graph = lower(guard_unknown_ops(graph))
    graph = pin_loops(graph)
    return graph.replace(nodes=(*type_guards(guarded), *graph.nodes))
