"""Removes writes whose aliases are only known at run time.

The tensors in question live in one list, the heap. Each name for one becomes a *reference*: a slot
of the heap, and a tensor of the positions that it sees there. A view op acts on the positions, so
branches, loops and containers can pass references around freely. A reference to a list or a dict
is a slot alone. This is always right, and each write costs a copy of its tensor.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence

from irc.ir import op as ops
from irc.ir import types
from irc.ir.nodes import NONE, TRUE, Graph, Node, Value, Values
from irc.ir.op import Sharing, View
from irc.ir.types import Type
from irc.passes import guards
from irc.passes.functionalize import references
from irc.passes.functionalize.conflicts import DETACHES, Conflicts, written_operands
from irc.passes.functionalize.heap_plan import HeapPlan
from irc.passes.functionalize.values import copy_back, written_values
from irc.passes.ownership import makes_container
from irc.passes.variables import Threading
from irc.script.templates import run_script


def through_heap(graph: Graph, conflicts: Conflicts) -> Graph:
    plan = HeapPlan(conflicts)
    out = _Heap(plan, graph.nodes[: plan.start])
    graph = graph.replace(nodes=graph.nodes[plan.start :])
    entries = {v: out.allocate(v) for v in graph.inputs if v in plan.entangled}
    out.env.update(entries)
    outputs = [out.load(new, old) for new, old in zip(out.inline(graph), graph.outputs)]
    finals = {v: out.load(entry, v) for v, entry in entries.items() if plan.may_be_written(v)}
    return copy_back(out, graph, outputs, finals, conflicts.level)


class _Heap(Threading):
    def __init__(self, plan: HeapPlan, untouched: Sequence[Node]) -> None:
        super().__init__()
        self.nodes += untouched
        self.conflicts, self.entangled, self.copying = plan.conflicts, plan.entangled, plan.copying
        guards.contiguity_guards(self, plan.contiguous_inputs)
        parts = (part for node in plan.writes for part in written_operands(node))
        self.heaps = list(dict.fromkeys(part.type.erased for part in parts))
        for type_ in self.heaps:
            self.variables[type_] = self.make_list([], type_, "heap")

    def _lives_here(self, type_: Type) -> bool:
        return type_.erased in self.heaps

    def _reference_type(self, type_: Type) -> Type:
        if self._lives_here(type_):
            return references.TYPE if type_.kind == "Tensor" else types.INT
        return types.make(type_.kind, tuple(map(self._reference_type, type_.args)))

    def allocate(self, value: Value) -> Value:
        """References for all that a value holds. A loop over its items carries the heap."""
        type_ = value.type
        if not types.contains(type_, self._lives_here):
            return value
        if type_.kind == "Tensor":
            self.variables[types.TENSOR], reference = run_script(
                self, references.allocate, (self.variables[types.TENSOR], value)
            )
            return reference
        if self._lives_here(type_):
            heap = self.variables[type_.erased]
            self.variables[type_.erased] = self.call("irc::append", heap, value, name="heap")
            return self.call("aten::len", heap, name=value.name)
        if type_.kind == "Tuple":
            return self.make_tuple([self.allocate(item) for item in self.unpack(value)])
        before = [self.variables[heap] for heap in self.heaps]
        if type_.kind == "Optional":
            result, *after = self.branch(
                self.call("aten::__isnot__", value, None),
                lambda: self._with_heaps(before, lambda: self.allocate(self.narrow(value))),
                lambda: (NONE, *before),
            )
        else:
            result, *after = self._allocate_items(value, before)
        self.variables.update(zip(self.heaps, after))
        return result

    def _allocate_items(self, container: Value, heaps: list[Value]) -> Values:
        wanted = self._reference_type(container.type)
        keys = self.call("aten::keys", container) if wanted.kind == "Dict" else None

        def grown(index: Value, so_far: Value) -> Value:
            place = self.call("aten::__getitem__", keys, index) if keys else index
            item = self.allocate(self.call("aten::__getitem__", container, place))
            if keys:
                return self.call("irc::set_item", so_far, place, item)
            return self.call("irc::append", so_far, item)

        empty = self.make_dict([], wanted) if keys else self.make_list([], wanted.item)
        return self.repeat(
            self.call("aten::len", container),
            [empty, *heaps],
            lambda i, carried: self._with_heaps(carried[1:], lambda: grown(i, carried[0])),
        )

    def _with_heaps(self, heaps: Sequence[Value], build: Callable[[], Value]) -> Values:
        self.variables.update(zip(self.heaps, heaps))
        return (build(), *(self.variables[heap] for heap in self.heaps))

    def load(self, new: Value, old: Value) -> Value:
        """What the references in `new` stand for now."""
        return self._load(new, old.type.erased) if old in self.entangled else new

    def _load(self, value: Value, type_: Type) -> Value:
        if not types.contains(type_, self._lives_here):
            return value
        if type_.kind == "Optional":
            return self.if_some(value, lambda some: self._load(some, type_.item))
        if type_.kind == "Tensor":
            return run_script(self, references.load, (self.variables[type_], value))[0]
        if self._lives_here(type_):
            return self.call("aten::__getitem__", self.variables[type_], value)
        if type_.kind == "Tuple":
            return self.make_tuple(list(map(self._load, self.unpack(value), type_.args)))
        if type_.kind == "List":
            return self.map_list(lambda item: self._load(item, type_.item), value, item=type_.item)
        return self.map_dict(
            lambda key: self._load(self.call("aten::__getitem__", value, key), type_.item), value
        )

    def assigns(self, node: Node) -> Iterable[Hashable]:
        touched = not self.entangled.isdisjoint(node.inputs + node.outputs)
        return self.heaps if touched else ()

    def step(self, node: Node) -> Sequence[Value]:
        original, op = self.original, node.op
        if not self.assigns(original):
            return self.rebuild(node)
        if op.sharing is Sharing.HOLDS or (op.query and node.inputs[0].type.kind != "Tuple"):
            return self._step_container(original, node)
        loaded = node.with_inputs(map(self.load, node.inputs, original.inputs))
        if op.writes:
            return self._step_write(original, node, loaded)
        if self._gives_a_view(original):
            return (self._step_view(node.inputs[0], loaded),)
        return self._allocated(original, self.rebuild(loaded))

    def _gives_a_view(self, node: Node) -> bool:
        shares = node.op.sharing is not Sharing.FRESH and node not in self.copying
        if not (shares and self.conflicts.level(types.TENSOR)):
            return False
        return node.inputs[0] in self.entangled and not self.entangled.isdisjoint(node.outputs)

    def _allocated(self, original: Node, results: Sequence[Value]) -> list[Value]:
        pairs = zip(original.outputs, results)
        return [self.allocate(new) if old in self.entangled else new for old, new in pairs]

    def _step_write(self, original: Node, node: Node, loaded: Node) -> Sequence[Value]:
        if (
            self.entangled.isdisjoint(written_operands(original))
            or original not in self.conflicts.writes
        ):
            return self.rebuild(loaded)
        values, others = written_values(self, loaded)
        for i, value in zip(node.op.writes, values):
            type_ = original.inputs[i].type.erased
            heap, reference = self.variables[type_], node.inputs[i]
            if original.inputs[i] not in self.entangled:
                self.call("aten::copy_", reference, value, False)
            elif type_.kind == "Tensor":
                (self.variables[type_],) = run_script(
                    self, references.store, (heap, reference, value)
                )
            else:
                self.variables[type_] = self.call(
                    "irc::set_item", heap, reference, value, name="heap"
                )
        return others

    def _step_container(self, original: Node, node: Node) -> Sequence[Value]:
        """It moves references like any other items, but looks into a container of the heap."""
        parameters = node.op.schema.parameters if node.op.schema else ()
        inputs = list(node.inputs)
        for i, old in enumerate(original.inputs):
            opened = (
                not types.is_variable(parameters[i].type)
                if parameters
                else node.op is ops.LIST_UNPACK
            )
            if opened and self._lives_here(old.type):
                inputs[i] = self.load(inputs[i], old)
        if node.op.writes:
            return self._step_write(original, node, node.with_inputs(inputs))
        if makes_container(node) and self._lives_here(original.outputs[0].type):
            return self._allocated(original, self.rebuild(node.with_inputs(inputs)))
        outputs = tuple(
            Value(self._reference_type(v.type.erased), v.name) if v in self.entangled else v
            for v in original.outputs
        )
        return self.rebuild(Node(node.op, tuple(inputs), outputs, node.origin, node.attrs))

    def _step_view(self, reference: Value, loaded: Node) -> Value:
        op = loaded.op
        if op.name in DETACHES:
            operands = (self.variables[types.TENSOR], reference)
            self.variables[types.TENSOR], result = run_script(self, references.detach, operands)
            return result
        slot, positions, history = self.unpack(reference)
        shares = TRUE
        if op.sharing is Sharing.VIEW or op.view is View.RESHAPE:
            (seen,) = self.rebuild(loaded.with_inputs([positions, *loaded.inputs[1:]]))
            reference = self.map_tensors(lambda p: self.make_tuple([slot, p, history]), seen)
            if op.sharing is Sharing.MAYBE:
                (shares,) = run_script(self, references.is_strided, (seen,))
        elif op.view:
            (shares,) = run_script(self, references.is_contiguous, (positions,))
        elif op.returns_self:
            (shares,) = run_script(self, op.returns_self, loaded.inputs)
        heap = self.variables[types.TENSOR]
        result, self.variables[types.TENSOR] = self.branch(
            shares,
            lambda: (reference, heap),
            lambda: self._with_heaps([heap], lambda: self.allocate(self.rebuild(loaded)[0])),
        )
        return result
