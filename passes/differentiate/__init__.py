"""Reverse mode: from a functionalized graph to its forward, backward and joint graphs."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from irc.errors import raise_first
from irc.ir import types
from irc.ir.deadcode import prune
from irc.ir.nodes import Block, Graph, Node, Value, Values, walk
from irc.ops.gradients import gradient_type
from irc.passes import guards
from irc.passes.differentiate.boundary import named_uniquely, with_structure
from irc.passes.differentiate.residuals import connect, spliced
from irc.passes.differentiate.reverse import ReverseSweep
from irc.passes.differentiate.shares import Share, gradient_name
from irc.passes.outputs import cotangent_positions, split_copies
from irc.passes.requires_grad import varied

RECOMPUTE = ("none", "cheap", "loops")


@attrs.frozen
class Derivative:
    """The parts from which the three graphs are put together. None of them writes, but for
    forward's final copies into its inputs."""

    primal: Graph
    forward_nodes: Sequence[Node]
    copies: Sequence[Node]
    saved: Values
    cotangents: dict[int, Value]  # By the position of their outputs.
    backward_nodes: Sequence[Node]
    grads: dict[Value, Value]  # By their inputs.

    def forward(self) -> Graph:
        nodes = [*self.forward_nodes, *self.copies]
        return self._graph(self.primal.inputs, nodes, self.primal.outputs + self.saved)

    def backward(self) -> Graph:
        inputs = (*self.saved, *self.cotangents.values())
        nodes, grads = tuple(self.backward_nodes), tuple(self.grads.values())
        return Graph(inputs, nodes, grads, origin=self.primal.origin)

    def joint(self) -> Graph:
        inputs = (*self.primal.inputs, *self.cotangents.values())
        nodes = [*self.forward_nodes, *self.backward_nodes, *self.copies]
        return self._graph(inputs, nodes, (*self.primal.outputs, *self.grads.values()))

    def _graph(self, inputs: Values, nodes: Sequence[Node], outputs: Values) -> Graph:
        nodes = prune(nodes, outputs)
        return self.primal.replace(inputs=inputs, nodes=nodes, outputs=outputs, updates=())


def reverse(
    graph: Graph,
    wrt: Sequence[Value],
    only_reached: bool = False,
    recompute: str = "none",
    sparse: bool = False,
) -> Derivative:
    """Needs a functionalized and specialized graph whose ops have rules. With `only_reached`,
    inputs that no gradient can reach are left out. `sparse` follows PyTorch's autograd: only
    outputs that depend on `wrt` take a cotangent, and None stands for any absent gradient."""
    nodes, copies = split_copies(graph)
    sweep, cotangents = _swept(graph, nodes, wrt, sparse)
    grads = {}
    for value in wrt:
        share: Share | None = sweep.take(value)
        if share or not only_reached:
            sweep.origin = sweep.origin_of(value)
            name = gradient_name(value)
            grads[value] = (
                sweep.optional(share) if sparse else with_structure(sweep, value, share, name)
            )
    results = list(grads.values())
    if recompute == "none":
        connected = connect(sweep, graph.inputs, nodes, results)
    else:
        from irc.passes.differentiate.recompute import SparingConnector

        whole, written = Block(graph.inputs, tuple(nodes), ()), {n.inputs[0] for n in copies}
        connected = SparingConnector(sweep, whole, results, written, recompute == "loops").connect()
    forward = spliced(connected.first, nodes, connected.forward)
    saved = tuple(connected.saved)
    return Derivative(graph, forward, copies, saved, cotangents, connected.backward, grads)


def reached_inputs(graph: Graph, wrt: Sequence[Value]) -> list[Value]:
    """Those of `wrt` that a gradient reaches. It refuses what `reverse` would."""
    sweep, _ = _swept(graph, split_copies(graph)[0], wrt, sparse=False)
    return [value for value in wrt if sweep.take(value)]


def _swept(
    graph: Graph, nodes: Sequence[Node], wrt: Sequence[Value], sparse: bool
) -> tuple[ReverseSweep, dict[int, Value]]:
    """The sweep from the cotangents down to the inputs, and those cotangents."""
    sweep = ReverseSweep(graph.inputs, nodes, varied(nodes, wrt))
    sweep.scopes = _modules_of_attributes(graph)
    taken = {value.name for value in graph.inputs}
    cotangents = {}
    positions = [
        i for i in cotangent_positions(graph) if not sparse or graph.outputs[i] in sweep.active
    ]
    for position in positions:
        output = graph.outputs[position]
        sweep.origin = sweep.origin_of(output)
        name = named_uniquely(gradient_name(output, "cotangent"), taken)
        type_ = gradient_type(output.type) if sparse else types.unmarked(output.type)
        if sparse and (len(positions) > 1 or type_.kind != "Tensor"):
            type_ = types.optional(type_)
        cotangent = cotangents[position] = Value(type_, name)
        if output in sweep.active:
            if output.type.kind == "Tensor" and not sparse:
                size, dtype = sweep.call("aten::size", output), sweep.call("prim::dtype", output)
                what, origin = f"output {position}", sweep.origin._replace(note=guards.NOTE)
                sweep.nodes += guards.like_guard(cotangent, size, dtype, what, origin)
            sweep.accumulate(output, sweep.share(cotangent))
    sweep.sweep(nodes)
    raise_first(sweep.obstacles)
    return sweep, cotangents


def _modules_of_attributes(graph: Graph) -> dict[Value, str]:
    """The scope in which a trace first reads each attribute."""
    unread = {value for value in graph.inputs if value.name in graph.attributes}
    scopes = {}
    for node in walk(graph.nodes) if unread else ():
        if node.origin and node.origin.scope and not unread.isdisjoint(node.inputs):
            scopes.update(dict.fromkeys(unread.intersection(node.inputs), node.origin.scope))
            unread.difference_update(node.inputs)
    return scopes
