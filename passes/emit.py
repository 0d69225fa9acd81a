"""The last step: a functionalized graph becomes one that PyTorch runs as it is."""

from __future__ import annotations

from collections.abc import Sequence

from irc.ir.nodes import Graph, Value
from irc.passes.guards import type_guards
from irc.passes.lower import lower
from irc.passes.opaque import guard_unknown_ops


def emit(graph: Graph, guarded: Sequence[Value]) -> Graph:
    """`guarded` are the inputs whose types the graph relies on."""
    graph = lower(guard_unknown_ops(graph))
    return graph.replace(nodes=(*type_guards(guarded), *graph.nodes))
