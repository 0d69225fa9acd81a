"""Propagates the inputs' dtypes and ranks through a graph, and folds what they decide."""

from __future__ import annotations

from collections.abc import Sequence

from irc.ir import types
from irc.ir.nodes import NONE, Graph, Node, Value, literal
from irc.ir.op import CONSTANT, DICT, LIST, TABLE, TUPLE, Op, Sharing
from irc.ir.rewrite import Rewriter, rewrite
from irc.ir.types import Type
from irc.passes.outputs import split_copies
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
    out = Expander(True, expands)
    graph = _with_distinct_outputs(graph, out.run(graph, inputs), out)
    return _with_assumed_types(graph) if static else graph


def _with_distinct_outputs(old: Graph, new: Graph, out: Expander) -> Graph:
    """Results that were new tensors stay so: a write to one must not change another."""
    if len(old.outputs) == 1 and old.outputs[0].type.kind == "Tensor":
        if new.outputs[0] not in new.inputs:
            return new
    made = {value: node for node in old.nodes for value in node.outputs}
    owners = dict(zip(new.inputs, old.inputs))
    clone = TABLE.resolve("aten::clone", (types.TENSOR, types.NONE))
    nodes, copies = split_copies(new)
    out.nodes = list(nodes)

    def distinct(before: Value, after: Value) -> Value:
        was, now = made.get(before), out.defs.get(after)
        if was and now and was.op is now.op and was.op in (TUPLE, LIST, DICT):
            op, operands = now.op, tuple(map(distinct, was.inputs, now.inputs))
            if operands == now.inputs or len(was.inputs) != len(now.inputs):
                return after
        elif owners.setdefault(after, before) is before or after.type.kind != "Tensor":
            return after
        elif was and was.op.sharing is Sharing.FRESH and not was.blocks:
            op, operands = clone, (after, NONE)
        else:
            return after
        result = Value(after.type, before.name)
        out.nodes.append(Node(op, operands, (result,), was.origin))
        return result

    outputs = tuple(map(distinct, old.outputs, new.outputs))
    unchanged = outputs == new.outputs
    return new if unchanged else new.replace(nodes=[*out.nodes, *copies], outputs=outputs)


def _with_assumed_types(graph: Graph) -> Graph:
    """Give each node the type that is assumed of its result, so that its rule sees it too."""
    assumed = {n.inputs[0]: n.outputs[0] for n in reversed(graph.nodes) if n.kind == "irc::assume"}

    def visit(node: Node, out: Rewriter) -> Sequence[Value]:
        if node.kind == "irc::assume" and node.inputs[0].type is node.outputs[0].type:
            return node.inputs[:1]
        outputs = tuple(Value(assumed[v].type, v.name) if v in assumed else v for v in node.outputs)
        return out.keep(Node(node.op, node.inputs, outputs, node.origin, node.attrs, node.blocks))

    return rewrite(graph, visit)


def refold(graph: Graph, expands: Expands | None = None) -> Graph:
    """Specialize a graph again, for the types that its inputs have. It keeps those very inputs."""
    return Expander(True, expands or without_rule).run(graph)


def expand_only(graph: Graph, expands: Expands) -> Graph:
    """Decompose some ops of a specialized graph, and fold nothing else: not its guards, which the
    types would make look needless."""
    return _OnlyExpanding(True, expands).run(graph)


class _OnlyExpanding(Expander):
    def visit(self, node: Node) -> Sequence[Value]:
        if node.op.decomposition and self.expands and self.expands(node.op):
            return self.rebuild(node)
        return self.keep(node)


def assume_sizes(graph: Graph) -> Graph:
    """Record the sizes in the annotations in a form that later passes keep and rely on."""

    def visit(node: Node, out: Rewriter) -> Sequence[Value]:
        results = out.keep(node)
        if node.op.writes or node.op is CONSTANT or out.original not in top_level:
            return results
        return [_assumed(out, value) for value in results]

    top_level = set(graph.nodes)
    return rewrite(graph, visit)


def _assumed(out: Rewriter, value: Value) -> Value:
    shape = value.type.shape
    if value.type.kind != "Tensor" or not shape or None in shape:
        return value
    return out.call("irc::assume", value, literal(shape), name=value.name)


def every_composite(op: Op) -> bool:
    """Leaves only primitives."""
    return True


def without_rule(op: Op) -> bool:
    """Leaves the ops that have a derivative of their own, or need none, or must have none."""
    return op.differentiable and op.rule is None and not op.inference_only
