"""Turns a functionalized graph into one that PyTorch can run.

Each update works in place where nothing can see the old value, and on a copy elsewhere. So
filling a buffer or a tape in a loop costs one item a trip.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from irc.ir import types
from irc.ir.builder import Builder
from irc.ir.emitter import constant
from irc.ir.nodes import (
    NONE,
    Block,
    Graph,
    Literal,
    Node,
    Uninitialized,
    Value,
    Values,
    literal,
    used_in,
)
from irc.ir.op import IF, LOOP, TABLE, Op
from irc.ops.copies import follow
from irc.passes.copy_plan import CopyPlan
from irc.passes.ownership import Ownership, Site
from irc.passes.specialize import expand_only
from irc.script.templates import Expander, Expands

_UNUSED = (Value(types.ANY, "_"),)  # PyTorch needs a name even for a result that nothing reads.
_BLANKS = {"bool": False, "int": 0, "float": 0.0, "Scalar": 0, "str": "", "Device": "cpu"}


def lower(graph: Graph, expands: Expands | None = None, tensors: bool = True) -> Graph:
    """Needs a functionalized graph. Without `tensors`, only lists and dicts change in place:
    `with_scatters` must have run. Views that it `expands` are decomposed."""
    if not any(map(_needs_lowering, graph.ops)) and not _has_uninitialized(graph):
        return graph
    if any(map(_is_notation, graph.ops)):
        graph = expand_only(graph, expands or _is_notation)
    if any(op.writes for op in graph.ops):
        graph = _apart_from_written(graph)
    out = _Lowering(CopyPlan(graph, tensors), expands or _is_notation)
    outputs = list(map(out.defined, out.inline(graph)))
    return graph.replace(nodes=out.nodes, outputs=outputs)


def _apart_from_written(graph: Graph) -> Graph:
    """What is read after the final copies into the inputs must not share their memory."""
    copies = [node for node in graph.nodes if node.op.writes]
    sharing = Ownership(graph)
    sharing.run(())
    reached = {
        node.inputs[0]: sharing.reachable(node.inputs[:1], lambda v: v.type.holds_tensor)
        for node in copies
    }
    owners = Counter(value for values in reached.values() for value in values)
    out = Builder()

    def apart(value: Value, target: Value | None = None) -> Value:
        """To copy an input onto itself is harmless."""
        if owners[value] == (value in reached[target] if target else 0):
            return value
        return out.cloned(value)

    outputs = list(map(apart, graph.outputs))
    copies = [node.with_inputs([node.inputs[0], apart(*node.inputs[::-1])]) for node in copies]
    nodes = [node for node in graph.nodes if not node.op.writes]
    return graph.replace(nodes=[*nodes, *out.nodes, *copies], outputs=outputs)


def _needs_lowering(op: Op) -> bool:
    return bool(op.in_place or op.writes) or op.name.startswith("irc::") or _is_notation(op)


def _has_uninitialized(graph: Graph) -> bool:
    used = (
        (*graph.outputs, *used_in(graph.nodes)) if graph.uses(IF.name, LOOP.name) else graph.outputs
    )
    return Uninitialized in set(map(type, used))


def _is_notation(op: Op) -> bool:
    """Whether an op exists only for us, and its decomposition is how PyTorch says it."""
    if op.custom and not op.rule:
        return True
    return op.name.startswith(("irc::conform", "irc::assume", "irc::batch_norm", "python::"))


class _Lowering(Expander):
    def __init__(self, plan: CopyPlan, expands: Expands | None) -> None:
        super().__init__(False, expands)
        self.plan = plan

    def _write_back(self, target: Value, value: Value) -> Values:
        kind = target.type.kind
        if kind == "Optional":
            given = self.call("aten::__isnot__", target, NONE)
            self.branch(given, lambda: self._write_back(self.narrow(target), value), tuple)
        elif kind == "Tensor":
            self.call("aten::copy_", target, self.narrow(value), False, name="_")
        elif kind == "Tuple":
            for pair in zip(self.unpack(target), self.unpack(self.narrow(value))):
                self._write_back(*pair)
        elif kind in ("List", "Dict") and target.type.holds_tensor:
            pair = (target, self.narrow(value))
            keys = self.call("aten::keys", target) if kind == "Dict" else None

            def step(index: Value, _: Values) -> Values:
                place = self.call("aten::__getitem__", keys, index) if keys else index
                return self._write_back(*(self.call("aten::__getitem__", v, place) for v in pair))

            self.repeat(self.call("aten::len", target), (), step)
        return ()

    def visit(self, node: Node) -> Sequence[Value]:
        original = self.original
        if node.op is IF:
            return self._lower_if(original, node)
        if node.op is LOOP:
            return self._lower_loop(original, node)
        if node.kind == "irc::write_back":
            return self._write_back(*node.inputs)
        if node.kind == "irc::overwrite":
            return (self._overwrite(*node.inputs),)
        copied = (original, 0) in self.plan.copied
        ours = node.kind.startswith("irc::") and not node.op.effect
        if ours or (original in self.plan.updates and not copied):
            base = self._handed_on(node.inputs[0], (original, 0), node.outputs[0])
            self._write(node.op, base, node.inputs[1:])
            return (base,)
        if copied and not node.op.in_place:
            node = node.with_inputs([self._copy(node.inputs[0], node.outputs[0]), *node.inputs[1:]])
        if any(isinstance(value, Uninitialized) for value in node.inputs):
            node = node.with_inputs(map(self.defined, node.inputs))
        outputs = self.keep(node)
        return [self._clone(v) if v in self.plan.cloned else v for v in outputs]

    def _overwrite(self, history: Value, value: Value) -> Value:
        result = self._clone(history)
        self.call("aten::copy_", *(self.call("aten::detach", v) for v in (result, value)), False)
        return result

    def _write(self, op: Op, base: Value, operands: Values) -> None:
        assert op.in_place
        if op.name != "irc::put":
            self.apply(op.in_place, (base, *map(self.defined, operands)), (), _UNUSED)
            return
        value, accumulate, *path = operands
        view = follow(self, base, *path)
        if constant(accumulate):
            self.call("aten::add_", view, value, 1, name="_")
        else:
            self.call("aten::copy_", view, value, False, name="_")

    def _lower_if(self, original: Node, node: Node) -> Sequence[Value]:
        arms = [self.capture(lambda: self._yields(block, node.outputs)) for block in node.blocks]  # noqa: B023
        results = list(node.outputs)
        kept = []
        for i, (first, second) in enumerate(zip(arms[0].outputs, arms[1].outputs)):
            if first is second:
                results[i] = first
            else:
                kept.append(i)
        blocks = tuple(Block((), tuple(a.nodes), tuple(a.outputs[i] for i in kept)) for a in arms)
        outputs = tuple(node.outputs[i] for i in kept)
        self.nodes.append(Node(IF, node.inputs, outputs, node.origin, (), blocks))
        return results

    def _lower_loop(self, original: Node, node: Node) -> Sequence[Value]:
        (body,) = node.blocks
        params = body.inputs[1:]
        initial = [
            self._handed_on(value, (original, i + 2), params[i])
            for i, value in enumerate(node.inputs[2:])
        ]
        kept = [i for i in range(len(params)) if not self.plan.is_invariant(original, i)]
        results = list(initial)
        self.env.update(zip(params, initial))
        for i in kept:
            self.env[params[i]], results[i] = params[i], node.outputs[i]
        arm = self.capture(lambda: self._yields(body, body.inputs))
        block = Block(
            (body.inputs[0], *(params[i] for i in kept)),
            tuple(arm.nodes),
            (arm.outputs[0], *(arm.outputs[i + 1] for i in kept)),
        )
        inputs = (*node.inputs[:2], *(initial[i] for i in kept))
        outputs = tuple(node.outputs[i] for i in kept)
        self.nodes.append(Node(LOOP, inputs, outputs, node.origin, (), (block,)))
        return results

    def _yields(self, block: Block, takers: Values) -> list[Value]:
        values = self.inline(block)
        return [self._handed_on(v, (block, i), takers[i]) for i, v in enumerate(values)]

    def _handed_on(self, value: Value, site: Site, taker: Value) -> Value:
        return self._copy(value, taker) if site in self.plan.copied else self.defined(value)

    def _copy(self, value: Value, taker: Value) -> Value:
        kind = value.type.kind
        if kind == "Optional":
            return self.if_some(value, lambda some: self._copy(some, taker))
        if isinstance(value, Literal):
            item = types.required(taker.type).item.erased
            return self.make_list(self.known_items(value) or (), item, taker.name)
        if kind == "Tensor":
            return self._clone(value)
        return self.call("aten::list" if kind == "List" else "aten::copy", value, name=taker.name)

    def _clone(self, tensor: Value) -> Value:
        op = TABLE.resolve("aten::clone", (types.TENSOR, types.NONE))
        return self.add(op, (tensor, NONE), (tensor,))[0]

    def defined(self, value: Value) -> Value:
        """A harmless value in place of an uninitialized one: forward may tape or return it."""
        if not isinstance(value, Uninitialized):
            return value
        type_ = value.type.erased
        if type_.kind == "Tensor":
            return self.call("aten::empty", literal([0]), *[NONE] * 5, name="unset")
        if type_.kind == "List":
            return self.make_list([], type_.item, "unset")
        if type_.kind == "Dict":
            return self.make_dict([], type_, "unset")
        if type_.kind == "Tuple":
            return self.make_tuple([self.defined(item) for item in self.unpack(value)], "unset")
        return literal(_BLANKS.get(type_.kind), type_)
