"""The first half of `lower-autograd`: `backward` and `.grad` become `aten::grad` and variables."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

from irc.ir import types
from irc.ir.emitter import constant
from irc.ir.nodes import NONE, TRUE, Block, Graph, Node, Value, Values, literal, used_in, walk
from irc.ir.op import LIST, Sharing
from irc.ir.rewrite import Rewriter
from irc.ops import gradients
from irc.ops.autograd import GRAD
from irc.passes.variables import Threading

_MARKERS = ("irc::leaf", "aten::retain_grad")
_LIST_READS = ("aten::len", "aten::__getitem__")
_MOST_UNROLLED = 256
_NO_HISTORY = types.marked(types.TENSOR, False)


def lower_backward(graph: Graph, sources: Sequence[Value]) -> Graph:
    """Needs a graph without objects. `sources` are the inputs that require grad. The `.grad` of
    each becomes an optional input and an update: `drop_unused_grads` removes the needless ones."""
    graph = _Unroller(graph).run(graph) if graph.uses("prim::grad") else graph
    nodes = list(walk(graph.nodes))
    marked = [node.inputs[0] for node in nodes if node.kind in _MARKERS]
    read = {node.inputs[0] for node in nodes if node.kind == "prim::grad"}
    leaves = dict.fromkeys([*sources, *marked])
    held = [value for value in graph.inputs if value in leaves or value in read]
    grads = {value: Value(_grad_type(value), f"{value.name}.grad") for value in held}
    tested = {*graph.outputs, *(v for n in nodes if n.op.on_plain_data for v in n.inputs)}
    tested -= set(used_in(n for n in nodes if not n.op.on_plain_data and not n.blocks))
    out = _Lowering(leaves, tested, _held_grads(graph))
    out.variables.update(grads.items())
    outputs = [*out.inline(graph), *(out.variables[value] for value in held)]
    return graph.replace(
        inputs=[*graph.inputs, *grads.values()],
        nodes=out.nodes,
        outputs=outputs,
        updates=(*graph.updates, *(grad.name for grad in grads.values())),
    )


def drop_unused_grads(graph: Graph, own_inputs: int) -> Graph:
    """Remove the updates for the `.grad`s that no gradient reaches, and their inputs if unread."""
    grads, first = graph.inputs[own_inputs:], len(graph.own_outputs)
    unchanged = {(grad, grad.name) for grad in grads}
    kept = [pair for pair in zip(graph.outputs[first:], graph.updates) if pair not in unchanged]
    outputs = [*graph.own_outputs, *(value for value, _ in kept)]
    used = {*outputs, *used_in(graph.nodes)}
    inputs = [*graph.inputs[:own_inputs], *(value for value in grads if value in used)]
    return graph.replace(inputs=inputs, outputs=outputs, updates=[name for _, name in kept])


def _grad_type(leaf: Value) -> types.Type:
    type_ = gradients.gradient_type(leaf.type.erased)
    return types.optional(_NO_HISTORY if type_.kind == "Tensor" else type_)


def _held_grads(graph: Graph) -> set[Value]:
    """The tensors whose `.grad` the program may hold while `backward` adds to it in place."""
    nodes, held = list(walk(graph.nodes)), set[Value]()
    last = max((i for i, node in enumerate(nodes) if node.kind == "aten::backward"), default=0)
    owners: dict[Value, Value] = {}  # For each `.grad` that was read, and each view of one.
    for i, node in enumerate(nodes):
        if node.kind == "prim::grad":
            owners[node.outputs[0]] = node.inputs[0]
            held.update(node.inputs if i < last else ())
        elif node.op.sharing is Sharing.HOLDS:
            held.update(owners[value] for value in node.inputs if value in owners)
        elif node.inputs[:1] and node.inputs[0] in owners:
            if node.op.sharing is not Sharing.FRESH or node.op.writes:
                owners.update(dict.fromkeys(node.outputs, owners[node.inputs[0]]))
    yielded = (value for node in nodes for block in node.blocks for value in block.outputs)
    return held | {owners[value] for value in yielded if value in owners}


class _Unroller(Rewriter):
    """`for p in [self.a, self.b]: ... p.grad` is unrolled, to show whose `.grad` it is."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        others = [node for node in walk(graph.nodes) if node.kind not in _LIST_READS]
        used = {v for node in others for b in node.blocks for v in b.outputs}
        self.changing = used.union(*(node.inputs for node in others))

    def visit(self, node: Node) -> Sequence[Value]:
        source = self.defs.get(node.inputs[0]) if node.inputs else None
        if (
            node.kind in _LIST_READS
            and source
            and source.op is LIST
            and self.original.inputs[0] not in self.changing
        ):
            index = constant(node.inputs[-1])
            if node.kind == "aten::len":
                return (literal(len(source.inputs)),)
            if isinstance(index, int) and -len(source.inputs) <= index < len(source.inputs):
                return (source.inputs[index],)
        return self.rebuild(node)

    def is_worth_unrolling(self, body: Block, trips: int) -> bool:
        picks = any(
            n.kind == "aten::__getitem__" and body.inputs[0] in n.inputs for n in body.nodes
        )
        return (
            picks
            and trips <= _MOST_UNROLLED
            and any(n.kind == "prim::grad" for n in walk(body.nodes))
        )


class _Lowering(Threading):
    def __init__(self, leaves: dict[Value, None], tested: set[Value], held: set[Value]) -> None:
        super().__init__()
        self.leaves, self.held = leaves, held
        self.items_of: dict[Value, Node] = {}
        self.tested = tested  # Only returned or compared with None, so they may be None.

    def assigns(self, node: Node) -> Iterable[Hashable]:
        return self.leaves if node.kind == "aten::backward" else ()

    def declare(self, params: Values) -> None:
        self.variables.update({value: NONE for value in params if value in self.leaves})

    def visit(self, node: Node) -> Sequence[Value]:
        original = self.original
        results = super().visit(node)
        self.declare(original.outputs)
        return results

    def step(self, node: Node) -> Sequence[Value]:
        if node.kind == "aten::__getitem__":
            self.items_of[self.original.outputs[0]] = self.original
        if node.kind == "aten::retain_grad":
            return ()
        if node.kind == "prim::grad":
            return (self._read(node),)
        if node.kind == "aten::backward":
            self._backward(node)
            return ()
        return self.rebuild(node)

    def _read(self, node: Node) -> Value:
        grad = self._grad_of(self.original.inputs[0])
        if grad is None:
            raise node.error(
                f"cannot tell which tensor's .grad {node.inputs[0]}.grad is",
                "read it from an input, an attribute, or the result of requires_grad_()",
            )
        if self.original.outputs[0] in self.tested:
            return grad
        return self.if_some(grad, lambda some: some, lambda: self._missing(node.inputs[0]))

    def _grad_of(self, tensor: Value) -> Value | None:
        item = self.items_of.get(tensor)
        if item is None or item.inputs[0] not in self.variables:
            return self.variables.get(tensor)
        whole, place = self.variables[item.inputs[0]], self.env.get(item.inputs[1], item.inputs[1])
        kind = "aten::get" if item.inputs[0].type.kind == "Dict" else item.kind
        return self.if_some(whole, lambda grads: self.call(kind, grads, place))

    def _missing(self, tensor: Value) -> Value:
        self.fail(f"{tensor.name}.grad is None here, and the program uses it as a tensor")
        return NONE

    def _backward(self, node: Node) -> None:
        outputs, seeds, _, create_graph = node.inputs
        if outputs.type.kind == "Tensor":
            outputs = self.make_list([outputs], types.TENSOR)
            seeds = self.make_list([seeds], types.optional(types.TENSOR))
        leaves = [v for v in self.variables if isinstance(v, Value) and v in self.leaves]
        like = tuple(Value(_grad_type(leaf).erased, f"{leaf.name}.grad") for leaf in leaves)
        operands = (outputs, seeds, create_graph, TRUE, *(self.env.get(v, v) for v in leaves))
        for leaf, grad in zip(leaves, self.add(GRAD, operands, like)):
            self._accumulate(leaf, grad, create_graph)

    def _accumulate(self, leaf: Value, grad: Value, create_graph: Value) -> None:
        total = self.variables[leaf]

        def added(old: Value, new: Value) -> Value:
            if leaf not in self.held or new.type.kind != "Tensor":
                return gradients.add(self, old, new, grad.name)
            return self.branch(
                create_graph,
                lambda: [gradients.add(self, old, new, grad.name)],
                lambda: [self.call("aten::add_", old, new, 1)],
            )[0]

        def with_share(new: Value) -> Value:
            return self.if_some(
                total, lambda old: added(old, new), lambda: self.cloned(new), grad.name
            )

        self.variables[leaf] = self.if_some(grad, with_share, lambda: total, grad.name)
