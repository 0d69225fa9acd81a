"""Groups what can be differentiated into `prim::DifferentiableGraph` nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from irc.ir import op as ops
from irc.ir.dataflow import defined_in
from irc.ir.nodes import Block, Constant, Graph, Node, Value, used_in, walk
from irc.ir.op import TABLE, Sharing
from irc.ir.rewrite import Rewriter, rewrite
from irc.passes.alias import AliasAnalysis
from irc.passes.derive import derive
from irc.passes.emit import emit
from irc.passes.prepare import as_function
from irc.script.templates import Expander

REGION = "prim::DifferentiableGraph"


def subgraphs(graph: Graph) -> Graph:
    """Make the largest regions that neither cross a write or an effect nor form a cycle."""
    graph = as_function(graph)
    graph = Expander(pure=False).run(graph)  # Constants become literals, which every region sees.
    block = _Grouper(graph).block(graph)
    return graph.replace(nodes=block.nodes)


class _Grouper:
    def __init__(self, graph: Graph) -> None:
        self.aliases = AliasAnalysis(graph)

    def fits(self, node: Node) -> bool:
        """A container that a later node writes is made outside the regions."""
        return all(map(_is_differentiable, walk([node]))) and not any(
            self.aliases.is_written(v) for v in node.outputs if v.type.kind != "Tensor"
        )

    def block(self, block: Block) -> Block:
        groups: list[list[Node] | Node] = []
        run: list[Node] = []
        for node in block.nodes:
            if all(
                inner.op.pure or inner.op is ops.RAISE and node.blocks for inner in walk([node])
            ):
                run.append(node)
            else:
                groups += (*self._layers(run), node)
                run = []
        groups += self._layers(run)
        nodes, later = [], set(block.outputs)
        for group in reversed(groups):
            if isinstance(group, Node):
                nodes.append(group.with_blocks(map(self.block, group.blocks)))
            else:
                nodes += reversed(_as_region(group, later))
            later.update(used_in(group if isinstance(group, list) else [group]))
        return Block(block.inputs, tuple(reversed(nodes)), block.outputs)

    def _layers(self, run: Sequence[Node]) -> list[list[Node] | Node]:
        """Regions take the odd layers, and other nodes the even. Each node goes as early as it can,
        so that a new region starts only after a node outside has used the last one."""
        layer_of: dict[Value, int] = {}
        layers: defaultdict[int, list[Node]] = defaultdict(list)
        checked = 0  # Nothing moves above a branch that may raise.
        for node in run:
            layer = max([checked, *(layer_of.get(value, 0) for value in used_in([node]))])
            layer += layer % 2 != self.fits(node)
            layers[layer].append(node)
            layer_of.update(dict.fromkeys(node.outputs, layer))
            if any(inner.op is ops.RAISE for inner in walk([node])):
                checked = layer
        return [group for i in sorted(layers) for group in ([layers[i]] if i % 2 else layers[i])]


def _is_differentiable(node: Node) -> bool:
    op = node.op
    if op is ops.CONSTANT:
        return False
    structural = op.schema is None or op.sharing is Sharing.HOLDS
    return op.known and bool(structural or op.rule or op.decomposition or not op.differentiable)


def _as_region(nodes: list[Node], later: set[Value]) -> list[Node]:
    outputs = tuple(value for node in nodes for value in node.outputs if value in later)
    computes = (n for n in walk(nodes) if n.op.schema and n.op.differentiable)
    if (
        not any(value.type.holds_float for node in computes for value in node.outputs)
        or not outputs
    ):
        return nodes
    inner = set(defined_in(nodes))
    inputs = tuple(
        v for v in dict.fromkeys(used_in(nodes)) if v not in inner and not isinstance(v, Constant)
    )
    params = [Value(value.type.erased, value.name) for value in inputs]
    body = Expander(pure=False).run(
        Graph(inputs, tuple(nodes), outputs, origin=nodes[0].origin), params
    )
    return [
        Node(TABLE.resolve(REGION, ()), inputs, outputs, nodes[0].origin, (("Subgraph", body),))
    ]


def differentiate_regions(graph: Graph, active: set[Value], dialect: str, recompute: str) -> Graph:
    """Give each region that a gradient enters its forward graph, which returns its saved values
    after its results, and a `Backward` graph."""

    def visit(node: Node, out: Rewriter) -> Sequence[Value]:
        body = node.attr("Subgraph")
        if node.kind != REGION or active.isdisjoint(out.original.outputs) or node.attr("Backward"):
            return out.keep(node)
        wrt = [param.name for param, v in zip(body.inputs, out.original.inputs) if v in active]
        own = body.replace(outputs=body.outputs[: len(node.outputs)])
        derivative = derive(own, wrt, flatten=False, recompute=recompute)
        forward = emit(derivative.forward(), derivative.primal.inputs, dialect)
        attrs = (("Subgraph", forward), ("Backward", emit(derivative.backward(), (), dialect)))
        return out.keep(Node(node.op, node.inputs, node.outputs, node.origin, attrs))

    return rewrite(graph, visit)
