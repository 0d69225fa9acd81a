"""From a graph as PyTorch prints it to one that can be differentiated or compiled."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from irc.ir.deadcode import without_dead_code
from irc.ir.nodes import Graph, Value, walk
from irc.ir.op import CONSTANT, TABLE, Op
from irc.ir.rewrite import Rewriter
from irc.ir.types import Type
from irc.ir.verifier import verify
from irc.passes.devices import follow_inputs
from irc.passes.fast_paths import is_for_inference, without_fast_paths
from irc.passes.grad_mode import AUTOGRAD_CALLS, resolve_grad_mode
from irc.passes.identity import settle_identity
from irc.passes.inline import inline
from irc.passes.lift import lift_attributes, lift_constants
from irc.passes.rebinding import rebind
from irc.passes.requires_grad import answer_requires_grad
from irc.passes.specialize import assume_sizes, refold, specialize, without_rule
from irc.passes.traces import read_trace
from irc.passes.wrt import candidates


def as_function(graph: Graph, static: bool = False) -> Graph:
    """A graph with no subgraphs, objects, tensor constants or grad mode. It may still write."""
    verify(graph, overloads=False)
    if any(not op.known and op.name in AUTOGRAD_CALLS for op in graph.ops):
        verify(graph)
    graph = inline(graph)
    for node in walk(graph.nodes) if not all(op.known for op in graph.ops) else ():
        if node.blocks and not node.op.known:
            raise node.error(f"unknown op {node.kind} has blocks")
    if any(op.name.startswith("^") for op in graph.ops):
        from irc.passes.python_ops import bind_python_ops

        graph = bind_python_ops(graph)
    if graph.uses("prim::CreateObject"):
        from irc.passes.records import records_as_tuples

        graph = records_as_tuples(graph)
    graph = lift_attributes(graph)
    if not all(op.known for op in graph.ops):  # No op on enums is known.
        from irc.passes.enums import enums_as_names

        graph = enums_as_names(graph)
    for step in (lift_constants, read_trace, follow_inputs, settle_identity, rebind):
        graph = step(graph)
    return resolve_grad_mode(assume_sizes(graph) if static else graph)


def _may_write(op: Op) -> bool:
    """A node that fits no overload may still come to fit one, as its operands' types narrow."""
    return bool(op.writes) or (not op.known and any(o.writes for o in TABLE.overloads(op.name)))


class Program:
    """A graph, prepared: a function that writes nothing but final copies into its inputs."""

    def __init__(
        self,
        graph: Graph,
        wrt: Iterable[str] | None = None,
        static: bool = False,
        guard_overlap: bool = True,
    ) -> None:
        graph = as_function(graph, static)
        self.static = static
        self.candidates = candidates(graph, wrt)
        self._own_inputs = len(graph.inputs)
        self.takes_gradients = graph.uses(*AUTOGRAD_CALLS, "irc::leaf", "aten::retain_grad")
        # Most graphs need none of these passes, and importing them would slow every start.
        if self.takes_gradients:
            from irc.passes.autograd_calls import lower_backward

            graph = lower_backward(graph, self._sources(graph, self.candidates[0]))
        if graph.uses("aten::as_strided", "aten::as_strided_copy", "aten::as_strided_scatter"):
            from irc.passes.strided import resolve_strides

            graph = resolve_strides(graph)
        if any(map(_may_write, graph.ops)):
            from irc.passes.functionalize import functionalize

            graph = functionalize(graph, guard_overlap)
        if self.takes_gradients:
            from irc.passes.grad_sources import name_sources

            graph = name_sources(graph)
        self.graph = graph

    @staticmethod
    def _sources(graph: Graph, positions: Sequence[int]) -> list[Value]:
        return [graph.inputs[i] for i in positions]

    def typed(self, positions: Sequence[int], input_types: Sequence[Type] | None = None) -> Graph:
        """Specialized, with a rule for each op, and with all settled that depends on which inputs
        require grad: those at `positions`."""
        graph = specialize(self.graph, input_types, without_rule, self.static)
        if any(not op.known or op is CONSTANT for op in graph.ops):
            graph = without_dead_code(graph)
        return self._settled(graph, self._sources(graph, positions))

    def runnable(self) -> Graph:
        """As generic as it can stay, for a back end that specializes it for each call."""
        if not (self.takes_gradients or self.graph.uses("prim::requires_grad")):
            return self.graph
        annotated = {value.name: value for value in self.graph.inputs}
        graph = self.typed(self.candidates[0], [value.type.erased for value in self.graph.inputs])
        return Rewriter().run(graph, [annotated[value.name] for value in graph.inputs])

    def _settled(self, graph: Graph, sources: Sequence[Value]) -> Graph:
        if graph.uses("prim::requires_grad"):
            graph = refold(answer_requires_grad(graph, sources))
        if any(map(is_for_inference, graph.ops)):
            graph = refold(without_fast_paths(graph, sources))
        if self.takes_gradients:
            from irc.passes.autograd_calls import drop_unused_grads
            from irc.passes.lower_autograd import lower_gradients

            graph = without_dead_code(lower_gradients(graph, sources))
            graph = drop_unused_grads(graph, self._own_inputs)
        return graph
