"""Which values a gradient can flow through: a static fixed point over branches and loops."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import product

from irc.ir.dataflow import closure, flows, grouped
from irc.ir.nodes import Constant, Graph, Node, Value, Values, literal, walk
from irc.ir.op import IF, LIST, LOOP, Sharing
from irc.ir.rewrite import Rewriter, rewrite
from irc.ir.types import Type


def may_require_grad(type_: Type) -> bool:
    """Whether it has a float tensor that is not marked `requires_grad=0`."""
    if type_.kind == "Tensor":
        return type_.holds_float and type_.marks.requires_grad is not False
    return any(map(may_require_grad, type_.args))


def differentiable_inputs(node: Node) -> Values:
    op = node.op
    if not op.differentiable:
        return ()
    if op.fixed_at:
        return tuple([value for i, value in enumerate(node.inputs) if i not in op.fixed_at])
    return node.inputs


def varied(nodes: Sequence[Node], sources: Iterable[Value]) -> set[Value]:
    """The values that may hold floats and depend differentiably on the sources."""
    found = set(sources)
    for node in nodes:
        if node.blocks:
            edges = grouped(_edges([node]))
            found |= reached(edges, found.intersection(edges))
        elif not found.isdisjoint(differentiable_inputs(node)):
            for value in node.outputs[: node.op.results]:
                if value.type.holds_float:
                    found.add(value)
    return found


def feeding(root: Node, targets: Iterable[Value]) -> set[Value]:
    """The values that the targets depend on differentiably, by way of a branch or a loop."""
    return reached(grouped((target, source) for source, target in _edges([root])), targets)


def _edges(nodes: Sequence[Node]) -> Iterator[tuple[Value, Value]]:
    for node in walk(nodes):
        if node.op is IF or node.op is LOOP:
            yield from flows(node)
        else:
            yield from product(differentiable_inputs(node), node.outputs[: node.op.results])


def reached(edges: Mapping[Value, Sequence[Value]], starts: Iterable[Value]) -> set[Value]:
    """The starts, and all that the edges lead to through values that may hold floats."""
    return closure(starts, lambda v: [to for to in edges.get(v, ()) if to.type.holds_float])


def uncertain(
    nodes: Sequence[Node], active: set[Value], leaves: Collection[Value] = ()
) -> set[Value]:
    """The active values that do not require grad on every path."""
    lists = {node.outputs[0]: node.inputs for node in walk(nodes) if node.op is LIST}
    starts: list[Value] = []
    edges: defaultdict[Value, list[Value]] = defaultdict(list)
    supports: Counter[Value] = Counter()  # One certain operand is enough for a computed value.
    for node in walk(nodes):
        if node.op is IF or node.op is LOOP:
            pairs = list(flows(node))
        elif node.op.sharing is Sharing.HOLDS:
            pairs = [(v, out) for v in node.inputs if v.type.holds_tensor for out in node.outputs]
        else:
            operands = {
                item for v in differentiable_inputs(node) for item in lists.get(v, (v,))
            } & active
            present = [value for value in operands if value.type.kind != "Optional"]
            if operands and not present:  # Each may be None.
                starts += active.intersection(node.outputs)
            pairs = list(product(present, node.outputs))
            supports.update(target for _, target in pairs)
        for source, target in pairs:
            if target in active and target not in leaves:
                if source in active:
                    edges[source].append(target)
                elif not isinstance(source, Constant):
                    starts.append(target)

    def left_without_support(doubtful: Value) -> list[Value]:
        supports.subtract(edges[doubtful])
        return [target for target in edges[doubtful] if supports[target] <= 0]

    return closure(starts, left_without_support)


def _marked_regardless(nodes: Sequence[Node], active: set[Value]) -> list[Value]:
    """The results that eager may mark in any case: it gives a history to a draw, to a
    `floor_divide` and to all results of a `_foreach` op, though no gradient comes back."""

    def marks(node: Node, kind: str) -> bool:
        draws = node.op.random and not kind.endswith("_like")
        named = kind.startswith(("aten::floor_divide", "aten::_foreach_"))
        return (draws or named) and not active.isdisjoint(node.inputs)

    lines = {n.origin.line for n in nodes if n.origin and marks(n, n.origin.op)}
    return [v for n in nodes if n.origin and n.origin.line in lines for v in n.outputs]


def answer_requires_grad(graph: Graph, sources: Sequence[Value]) -> Graph:
    """Replace each `prim::requires_grad` by what an eager call would say."""
    nodes, top_level = list(walk(graph.nodes)), set(graph.nodes)
    # `name_sources` renames a tensor right after each `requires_grad_()`.
    markers = {node: after for node, after in zip(nodes, nodes[1:]) if node.kind == "irc::leaf"}
    leaves = {after.outputs[0] for after in markers.values()}
    active = varied(graph.nodes, [*sources, *leaves])
    doubts = uncertain(graph.nodes, active, leaves)
    marked = _marked_regardless(nodes, active)
    unknown = varied(graph.nodes, marked) - active if marked else set()
    casts = {v for n in nodes if n.kind == "aten::to" for v in n.outputs if v.type.dtype is None}
    maybe_set: set[Value] = set()  # By a branch or a loop that is over.
    edges = grouped(_edges(graph.nodes) if markers else ())

    def newly_set(value: Value) -> list[Value]:
        return [to for to in edges[value] if to.type.holds_float and to not in maybe_set]

    def visit(node: Node, out: Rewriter) -> Values:
        if out.original in markers and out.original not in top_level:
            maybe_set.update(closure(out.original.inputs, newly_set))
        if node.kind != "prim::requires_grad":
            return out.keep(node)
        (asked,) = out.original.inputs
        if asked in doubts or (asked in maybe_set and asked not in active):
            cause = f"whether {asked} requires grad depends on the path taken at run time"
            raise node.error(cause, "pass the answer to the program as a bool")
        if asked in unknown and asked.type.holds_float:
            cause = f"no gradient flows through {asked}, but PyTorch may say that it requires grad"
            raise node.error(cause, "detach it before asking")
        if asked in active and asked in casts:  # It may be a cast to an integer dtype.
            return (out.call("aten::is_floating_point", node.inputs[0]),)
        return (literal(asked in active),)

    return rewrite(graph, visit)
