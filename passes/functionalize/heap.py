"""Removes writes whose aliases are only known at run time.

The tensors in question live in one list, the heap. Each name for one becomes a *reference*: a slot
of the heap, and a tensor of the positions that it sees there. A view op acts on the positions, so
branches, loops and containers can pass references around freely. A reference to a list or a dict
is a slot alone. This is always right, and each write costs a copy of its tensor.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from irc.errors import Error
from irc.ir import op as ops
from irc.ir import types
from irc.ir.nodes import NONE, TRUE, Graph, Node, Value, Values, walk
from irc.ir.op import Sharing, View
from irc.ir.types import Type
from irc.passes import guards
from irc.passes.functionalize.conflicts import DETACHES, Conflicts, written_operands
from irc.passes.functionalize.layout import Layouts
from irc.passes.functionalize.values import copy_back, written_values
from irc.passes.ownership import makes_container
from irc.passes.variables import Threading
from irc.script import Tensor, aten, internal
from irc.script.templates import run_script

# A tuple: the slot with the values, the positions, and the slot with the history. The two slots
# differ for a detached tensor, which shares the values alone.
Reference = Any
_TENSOR_REFERENCE = types.tuple_of((types.INT, types.TENSOR, types.INT))


def _allocate(heap: list[Tensor], tensor: Tensor) -> Any:
    positions = aten.arange(tensor.numel(), device=tensor.device).reshape(tensor.size())
    return internal.append(heap, tensor.flatten().clone()), (len(heap), positions, len(heap))


def _detach(heap: list[Tensor], reference: Reference) -> Any:
    slot, positions, _ = reference
    return internal.append(heap, heap[slot].detach()), (slot, positions, len(heap))


def _load(heap: list[Tensor], reference: Reference) -> Tensor:
    slot, positions, history = reference
    tensor = heap[slot][positions]
    return tensor if history == slot else internal.overwrite(heap[history][positions], tensor)


def _store(heap: list[Tensor], reference: Reference, value: Tensor) -> list[Tensor]:
    slot, positions, history = reference
    old = heap[slot][positions]
    new = internal.put(old.detach(), value, False, "")
    if history != slot:
        heap[history] = heap[history].index_put([positions], new)
        new = internal.overwrite(old, new)
    heap[slot] = heap[slot].index_put([positions], new)
    return heap


def _is_strided(positions: Tensor) -> bool:
    """Whether each dimension has one stride: a reshape is a view exactly if its result has."""
    strided = True
    for dim in range(positions.dim()):
        if positions.size(dim) > 1 and positions.numel() > 0:
            steps = positions.slice(dim, 1, None) - positions.slice(dim, None, -1)
            strided = strided and bool((steps == steps.flatten()[0]).all())
    return strided


def _is_contiguous(positions: Tensor) -> bool:
    flat = positions.flatten()
    return bool((flat[1:] - flat[:-1] == 1).all())


def through_heap(graph: Graph, conflicts: Conflicts) -> Graph:
    start = _first_entangled(graph, conflicts)
    out = _Heap(conflicts, graph.nodes[:start])
    graph = graph.replace(nodes=graph.nodes[start:])
    entries = {v: out.allocate(v) for v in graph.inputs if v in out.entangled}
    out.env.update(entries)
    outputs = [out.load(new, old) for new, old in zip(out.inline(graph), graph.outputs)]
    finals = {v: out.load(entry, v) for v, entry in entries.items() if out.may_be_written(v)}
    return copy_back(out, graph, outputs, finals, conflicts.level)


def _first_entangled(graph: Graph, conflicts: Conflicts) -> int:
    """How many leading nodes can stay as they are. The guards, which look at the memory of the
    inputs themselves, are among them."""
    live, entangled = conflicts.live, conflicts.entangled()
    start = needed_until = 0
    for index, node in enumerate(graph.nodes):
        if needed_until < live.position[node]:
            start = index
        if any(inner.op.writes for inner in walk([node])):
            break
        for value in entangled.intersection(node.outputs):
            needed_until = max(needed_until, live.last_mention(value))
    return start


class _Heap(Threading):
    def __init__(self, conflicts: Conflicts, untouched: Sequence[Node]) -> None:
        super().__init__()
        self.nodes += untouched
        skipped = set(walk(untouched))
        self.conflicts, self.level = conflicts, conflicts.level
        self.entangled = conflicts.entangled()
        self.nodes_of = [
            n
            for n in conflicts.live.position
            if n not in skipped and not self.entangled.isdisjoint(n.outputs)
        ]
        self.writes = [
            n for n in conflicts.writes if not self.entangled.isdisjoint(written_operands(n))
        ]
        self.write_positions = [conflicts.live.position[node] for node in self.writes]
        maybe = (node for node in self.nodes_of if node.op.sharing is Sharing.MAYBE)
        self.copying = {node for node in maybe if not self._sharing_shows(node)}
        self._check()
        parts = (part for node in self.writes for part in written_operands(node))
        self.heaps = list(dict.fromkeys(part.type.erased for part in parts))
        for type_ in self.heaps:
            self.variables[type_] = self.make_list([], type_, "heap")

    def _sharing_shows(self, node: Node) -> bool:
        """Whether a write could tell if the node's result is its operand's memory or a copy."""
        live, start = self.conflicts.live, self.conflicts.live.position[node]
        holders = self._aliases(node.outputs)
        if any(value not in self.conflicts.defs for value in holders):
            return True  # A loop carries it.
        end = max(map(live.last_use, holders))
        end = max([end, *(s.after for s in live.loops if start < s.start <= end)])
        return bisect_right(self.write_positions, end) > bisect_right(self.write_positions, start)

    def _aliases(self, values: Iterable[Value]) -> set[Value]:
        return self.conflicts.reachable(values, self.conflicts.holds_level)

    def _check(self) -> None:
        """Refuse what even the run cannot decide."""
        for node in self.conflicts.live.position:
            asked = {"aten::grad": node.inputs[1:2], "irc::grad": node.inputs[4:]}.get(node.kind)
            if asked and self.level(types.TENSOR) and not self.entangled.isdisjoint(asked):
                raise self._refusal(node, "takes a gradient with respect to what it may change")
        strided = []
        for node in self.nodes_of:
            op, unsure = node.op, node.op.sharing is Sharing.MAYBE and node not in self.copying
            if op.name == "aten::as_strided" or _narrows_union(node):
                raise self._refusal(node, "may share memory with its operand")
            if unsure and op.view:
                strided.append(node)
            elif unsure and not op.returns_self:
                raise self._refusal(node, "may share memory with its operand")
        if not strided:
            return
        layouts = Layouts(self.conflicts)
        made = [n for n in self.nodes_of if n.op.sharing is Sharing.FRESH and not n.blocks]
        for root in (*self.conflicts.graph.inputs, *(v for node in made for v in node.outputs)):
            aliases = self._aliases([root]) if root in self.entangled else ()
            reader = next((node for node in strided if node.inputs[0] in aliases), None)
            if reader and not layouts.is_ordered(root):
                raise self._refusal(reader, "shares memory or not, depending on strides")
        guards.contiguity_guards(self, layouts.assumed)

    def _refusal(self, node: Node, why: str) -> Error:
        aliases = self._aliases(node.inputs)
        seen = (w for w in self.writes if not aliases.isdisjoint(written_operands(w)))
        write = next(seen, self.writes[0])
        where = f" on line {node.origin.line}" if node.origin else ""
        error = write.error(
            f"cannot tell what {write.kind} changes: {node.kind}{where} {why}",
            "clone the tensor before writing to it, or write the op without the underscore",
        )
        error.others = [node.error(f"{node.kind} {why}")]
        return error

    def may_be_written(self, value: Value) -> bool:
        aliases = self._aliases([value])
        return any(not aliases.isdisjoint(written_operands(write)) for write in self.writes)

    def _lives_here(self, type_: Type) -> bool:
        return type_.erased in self.heaps

    def _reference_type(self, type_: Type) -> Type:
        if self._lives_here(type_):
            return _TENSOR_REFERENCE if type_.kind == "Tensor" else types.INT
        return types.make(type_.kind, tuple(map(self._reference_type, type_.args)))

    def allocate(self, value: Value) -> Value:
        """References for all that a value holds. A loop over its items carries the heap."""
        type_ = value.type
        if not types.contains(type_, self._lives_here):
            return value
        if type_.kind == "Tensor":
            self.variables[types.TENSOR], reference = run_script(
                self, _allocate, (self.variables[types.TENSOR], value)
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

    def _with_heaps(self, heaps: Sequence[Value], build: Any) -> Values:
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
            return run_script(self, _load, (self.variables[type_], value))[0]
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
        if op.sharing is Sharing.FRESH or original in self.copying or not self.level(types.TENSOR):
            return self._allocated(original, self.rebuild(loaded))
        if original.inputs[0] not in self.entangled or self.entangled.isdisjoint(original.outputs):
            return self._allocated(original, self.rebuild(loaded))
        return (self._step_view(node.inputs[0], loaded),)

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
                (self.variables[type_],) = run_script(self, _store, (heap, reference, value))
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
            self.variables[types.TENSOR], result = run_script(self, _detach, operands)
            return result
        slot, positions, history = self.unpack(reference)
        shares = TRUE
        if op.sharing is Sharing.VIEW or op.view is View.RESHAPE:
            (seen,) = self.rebuild(loaded.with_inputs([positions, *loaded.inputs[1:]]))
            reference = self.map_tensors(lambda p: self.make_tuple([slot, p, history]), seen)
            if op.sharing is Sharing.MAYBE:
                (shares,) = run_script(self, _is_strided, (seen,))
        elif op.view:
            (shares,) = run_script(self, _is_contiguous, (positions,))
        elif op.returns_self:
            (shares,) = run_script(self, op.returns_self, loaded.inputs)
        heap = self.variables[types.TENSOR]
        result, self.variables[types.TENSOR] = self.branch(
            shares,
            lambda: (reference, heap),
            lambda: self._with_heaps([heap], lambda: self.allocate(self.rebuild(loaded)[0])),
        )
        return result


def _narrows_union(node: Node) -> bool:
    return node.op is ops.CAST and node.inputs[0].type.kind != "Optional"
