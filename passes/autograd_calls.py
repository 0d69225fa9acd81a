"""The first half of `lower-autograd`: `backward` and `.grad` become `aten::grad` and variables."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

from irc.ir import types
from irc.ir.nodes import NONE, TRUE, Graph, Node, Value, Values, used_in, walk
from irc.ir.op import Sharing
from irc.ops import gradients
from irc.ops.autograd import GRAD
from irc.passes.variables import Threading

_MARKERS = ("irc::leaf", "aten::retain_grad")
_NO_HISTORY = types.make("Tensor", marks=types.Marks(requires_grad=False))


def lower_backward(graph: Graph, sources: Sequence[Value]) -> Graph:
    """Needs a graph without objects. `sources` are the inputs that require grad. The `.grad` of
    each becomes an optional input and an update: `drop_unused_grads` removes the needless ones."""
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
    grads, first = graph.inputs[own_inputs:], len(graph.outputs) - len(graph.updates)
    unchanged = {
        v.name
        for v, name in zip(graph.outputs[first:], graph.updates)
        if v in grads and v.name == name
    }
    kept = [
        (v, name) for v, name in zip(graph.outputs[first:], graph.updates) if name not in unchanged
    ]
    outputs = [*graph.outputs[:first], *(value for value, _ in kept)]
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


class _Lowering(Threading):
    def __init__(self, leaves: dict[Value, None], tested: set[Value], held: set[Value]) -> None:
        super().__init__()
        self.leaves, self.held = leaves, held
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
        if node.kind == "aten::retain_grad":
            return ()
        if node.kind == "prim::grad":
            return (self._read(node),)
        if node.kind == "aten::backward":
            self._backward(node)
            return ()
        return self.rebuild(node)

    def _read(self, node: Node) -> Value:
        grad = self.variables.get(self.original.inputs[0])
        if grad is None:
            raise node.error(
                f"cannot tell which tensor's .grad {node.inputs[0]}.grad is",
                "read it from an input, an attribute, or a tensor that you called requires_grad_ on",
            )
        if self.original.outputs[0] in self.tested:
            return grad
        return self.if_some(grad, lambda some: some, lambda: self._missing(node.inputs[0]))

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
            def first() -> Value:
                return self.map_tensors(lambda t: self.call("aten::clone", t, None), new)

            return self.if_some(total, lambda old: added(old, new), first, grad.name)

        self.variables[leaf] = self.if_some(grad, with_share, lambda: total, grad.name)
