"""The `requires-grad` pass: says in each tensor's type whether it requires grad."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import product

import attrs

from irc.ir import types
from irc.ir.dataflow import flows, grouped
from irc.ir.nodes import Graph, Node, Value, walk
from irc.ir.op import IF, LOOP
from irc.ir.types import Type
from irc.passes.alias import AliasAnalysis, Memory
from irc.passes.inline import has_executor_nodes
from irc.passes.prepare import as_function
from irc.passes.requires_grad import differentiable_inputs, reached
from irc.passes.retyping import Retyping
from irc.passes.wrt import candidates

PROFILE = "prim::profile"
_PASSING = (PROFILE, "prim::RequiresGradCheck", "prim::TypeCheck")


def mark_requires_grad(graph: Graph, wrt: Iterable[str] | None = None) -> Graph:
    """Infer the flags from those of the inputs, or from `wrt`. Where that does not decide one, it
    comes from a profile of any use of the value, or stays unsaid."""
    if not has_executor_nodes(graph):
        graph = as_function(graph)  # A trace's own marks become `detach` before they are replaced.
    if wrt is None:
        said = {value: _flag(value.type) for value in graph.inputs if value.type.holds_float}
    else:
        chosen = {graph.inputs[i] for i in candidates(graph, wrt)[0]}
        said = {value: value in chosen for value in graph.inputs if value.type.holds_float}
    sure = [value for value, flag in said.items() if flag]
    unsure = [value for value, flag in said.items() if flag is None]
    found = flags(graph, sure, unsure)
    for value in graph.inputs if wrt is None else ():
        del found[value]
    return _Marker(found).run(graph)


def _flag(type_: Type) -> bool | None:
    if type_.kind == "Tensor":
        return type_.marks.requires_grad
    parts = {_flag(arg) for arg in type_.args if arg.holds_float}
    return parts.pop() if len(parts) == 1 else None


def _nodes(graph: Graph) -> Iterator[Node]:
    for node in walk(graph.nodes):
        yield node
        if isinstance(body := node.attr("Subgraph"), Graph):
            yield from _nodes(body)


def _renamings(node: Node) -> Iterator[tuple[Value, Value]]:
    """The values that a node passes on as they are, each with its new name."""
    if isinstance(body := node.attr("Subgraph"), Graph):
        yield from zip(node.inputs, body.inputs)
        yield from zip(body.outputs, node.outputs)
    elif node.kind in _PASSING:
        yield from zip(node.inputs, node.outputs)


def _edges(node: Node) -> Iterable[tuple[Value, Value]]:
    if node.op in (IF, LOOP):
        return flows(node)
    results = (*node.outputs[: node.op.results], *(node.inputs[i] for i in node.op.writes))
    return list(_renamings(node)) or product(differentiable_inputs(node), results)


def flags(graph: Graph, sure: Sequence[Value], unsure: Sequence[Value]) -> dict[Value, bool | None]:
    """For each value: whether a gradient can flow from it to one of the `sure` inputs. Where only
    `unsure` ones could decide that, what a profile says, or None."""
    nodes = list(_nodes(graph))
    edges = grouped(edge for node in nodes for edge in _edges(node))
    _spread_writes(graph, nodes, edges)
    defined = [*graph.inputs, *(v for node in nodes for v in _defined_by(node))]
    possible, profiled = reached(edges, [*sure, *unsure]), _profiled(nodes)
    hinted = [value for value in possible.difference(graph.inputs) if profiled.get(value)]
    certain = reached(edges, [*sure, *hinted])
    return {v: v in certain or (profiled.get(v) if v in possible else False) for v in defined}


def _defined_by(node: Node) -> Iterator[Value]:
    yield from node.outputs
    body = node.attr("Subgraph")
    for block in (*node.blocks, *([body] if isinstance(body, Graph) else [])):
        yield from block.inputs


def _spread_writes(graph: Graph, nodes: list[Node], edges: defaultdict[Value, list[Value]]) -> None:
    """What is written into a value reaches whatever may be the same memory, or hold it."""
    targets = [node.inputs[i] for node in nodes if node.op.differentiable for i in node.op.writes]
    if not targets:
        return
    aliases = AliasAnalysis(graph)
    hubs: dict[Memory, Value] = {}
    for target in targets:
        edges[target].append(hubs.setdefault(aliases.memory(target), Value(types.TENSOR, "")))
    for value in {value for node in nodes for value in node.inputs}:
        for memory in hubs.keys() & aliases.contents(value):
            edges[hubs[memory]].append(value)


def _profiled(nodes: list[Node]) -> dict[Value, bool]:
    """The first use of a value may lie on a path that never ran, so every use is searched."""
    found: dict[Value, bool] = {}
    for node in nodes:
        flag = node.attr("profiled_type", types.TENSOR).marks.requires_grad
        if node.kind == PROFILE and node.inputs and flag is not None:
            for value in (node.inputs[0], *node.outputs):
                found[value] = found.get(value, False) or flag
    older = grouped((new, old) for node in nodes for old, new in _renamings(node))
    for flag in (False, True):  # Where profiles disagree, requiring grad loses nothing.
        seen = [value for value, said in found.items() if said is flag]
        found.update(dict.fromkeys(reached(older, seen), flag))
    return found


class _Marker(Retyping):
    """The type of a list has no marks, and stays."""

    def __init__(self, found: dict[Value, bool | None]) -> None:
        super().__init__()
        self.found = found

    def type_of(self, value: Value) -> Type:
        if value.type.kind == "Tensor" and value in self.found:
            return types.marked(value.type, self.found[value])
        return value.type

    def visit(self, node: Node) -> Iterable[Node]:
        marked = tuple((k, self.run(v) if isinstance(v, Graph) else v) for k, v in node.attrs)
        return super().visit(attrs.evolve(node, attrs=marked))
