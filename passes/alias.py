"""Conservative alias analysis, for graphs that may still write.

Values that may share memory are in one class, and a container's class knows the classes of its
items. Classes only ever merge, so one sweep finds them all.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Set

from irc.ir import op as ops
from irc.ir import types
from irc.ir.dataflow import closure, flows
from irc.ir.nodes import Constant, Graph, Node, Value, used_in, walk
from irc.ir.op import Sharing
from irc.ir.types import Type
from irc.ir.verifier import require_graph

_ITEM = "item"
# They can reach any tensor: through the history of their operands, or by running code.
_WRITES_EVERYTHING = (
    "aten::backward",
    "prim::CallMethod",
    "prim::CallFunction",
    "prim::Enter",
    "prim::Exit",
    "aten::set_grad_enabled",
)
_IDENTITIES = (
    "prim::profile",
    "prim::profile_ivalue",
    "prim::RequiresGradCheck",
    "prim::TypeCheck",
)


class Memory:
    """A class of tensors or containers that may be the same memory."""

    def __init__(self) -> None:
        self.parent = self
        self.parts: dict[Hashable, Memory] = {}

    def find(self) -> Memory:
        memory = self
        while memory.parent is not memory:
            memory.parent = memory.parent.parent
            memory = memory.parent
        return memory

    def part(self, key: Hashable) -> Memory:
        parts = self.find().parts
        return parts.get(key) or parts.setdefault(key, Memory())

    def merge(self, other: Memory) -> None:
        pending = [(self, other)]
        while pending:
            first, second = (memory.find() for memory in pending.pop())
            if first is not second:
                second.parent = first
                pending += [
                    (first.parts.setdefault(k, part), part) for k, part in second.parts.items()
                ]

    def held(self) -> Iterable[Memory]:
        return map(Memory.find, self.parts.values())


class AliasAnalysis:
    """Answers for the values and nodes of one graph. Every "may" errs on the side of yes."""

    def __init__(self, graph: Graph) -> None:
        require_graph(graph)
        self._memory: dict[Value, Memory] = {}
        self._outside: defaultdict[Type, Memory] = defaultdict(Memory)
        self._everything: set[Node] = set()
        self._written: dict[Node, list[tuple[Value, bool]]] = {}  # With its contents, or alone.
        self._indexed: set[Value] = set()  # Tuples whose items are in one class.
        self._contents: dict[Memory, set[Memory]] = {}  # Filled once the classes are final.
        for value in graph.inputs:  # A caller may pass one thing twice.
            self._expose(self.memory(value), value.type)
        for node in walk(graph.nodes):
            self._note(node)
        self.writes_everything_anywhere = bool(self._everything)
        self.changing = {m for node in self._written for m in self._written_by(node)}

    def memory(self, value: Value) -> Memory:
        if isinstance(value, Constant):
            return Memory()
        found = self._memory.get(value)
        return found.find() if found else self._memory.setdefault(value, Memory())

    def contents(self, value: Value) -> Set[Memory]:
        """The memory of a value, and of all that it holds."""
        if not value.type.mutable:
            return frozenset()
        memory = self.memory(value)
        if memory not in self._contents:
            self._contents[memory] = closure([memory], Memory.held)
        return self._contents[memory]

    def may_alias(self, first: Value, second: Value) -> bool:
        """Whether two tensors may share memory, or two containers may be one."""
        mutable = first.type.mutable and second.type.mutable
        return mutable and self.memory(first) is self.memory(second)

    def may_contain_alias(self, first: Value, second: Value) -> bool:
        """Like `may_alias`, but looking into containers and objects too."""
        return not self.contents(first).isdisjoint(self.contents(second))

    def writes(self, node: Node, value: Value) -> bool:
        """Whether the node, or one in its blocks, may change the value or what it holds."""
        if not value.type.mutable:
            return False
        reached = self.contents(value)
        return self.writes_everything(node) or not self.written(node).isdisjoint(reached)

    def is_written(self, value: Value) -> bool:
        """Whether any node of the graph `writes` it."""
        changed = self._everything or not self.changing.isdisjoint(self.contents(value))
        return value.type.mutable and bool(changed)

    def may_move(self, node: Node, across: Node) -> bool:
        """Whether two neighbouring nodes can change places."""
        pair = (node, across)
        if all(any(not n.op.pure and not n.op.writes for n in walk([each])) for each in pair):
            return False
        for first, second in (pair, pair[::-1]):
            read = used_in([second])
            if not set(first.outputs).isdisjoint(read) or any(self.writes(first, v) for v in read):
                return False
        return True

    def reach(self, values: Iterable[Value]) -> set[Memory]:
        """The `contents` of all the values."""
        return closure((self.memory(v) for v in values if v.type.mutable), Memory.held)

    def written(self, node: Node) -> set[Memory]:
        return {m for inner in walk([node]) for m in self._written_by(inner)}

    def writes_everything(self, node: Node) -> bool:
        return bool(self._everything) and not self._everything.isdisjoint(walk([node]))

    def outside(self) -> set[Memory]:
        """The memory that the caller can see."""
        return closure(map(Memory.find, self._outside.values()), Memory.held)

    def _written_by(self, node: Node) -> Iterator[Memory]:
        for value, deep in self._written.get(node, ()):
            yield from self.contents(value) if deep else (self.memory(value),)

    def _leaves(self, memory: Memory, type_: Type) -> Iterator[tuple[Memory, Type]]:
        """The memory of a value and of its parts, as far as its type shows them."""
        type_ = types.required(type_)
        if type_.mutable and type_.kind != "Tuple":
            yield memory, type_
        for i, arg in enumerate(type_.args):
            if arg.mutable:
                key = i if type_.kind == "Tuple" else _ITEM
                yield from self._leaves(memory if type_.kind == "Union" else memory.part(key), arg)

    def _expose(self, memory: Memory, type_: Type) -> None:
        for part, part_type in self._leaves(memory, type_):
            self._outside[part_type.erased].merge(part)
            if part_type.is_object or part_type is types.ANY:
                part.part(_ITEM).merge(self._outside[types.TENSOR])

    def _tensors(self, values: Iterable[Value]) -> list[Memory]:
        leaves = (leaf for v in values for leaf in self._leaves(self.memory(v), v.type))
        return [memory for memory, type_ in leaves if type_.kind == "Tensor"]

    def _note(self, node: Node) -> None:
        op, inputs, outputs, memory = node.op, node.inputs, node.outputs, self.memory
        if op is ops.IF or op is ops.LOOP:
            pairs: Iterable[tuple[Value, Value]] = flows(node)
        elif node.kind in _IDENTITIES or op is ops.CAST:
            pairs = zip(inputs, outputs)
        elif op.returns_written:
            pairs = zip((inputs[i] for i in op.writes), outputs)
        else:
            pairs = ()
        for first, second in pairs:
            if first.type.mutable:
                memory(first).merge(memory(second))
        if node.kind in _WRITES_EVERYTHING or node.kind.startswith("^"):
            self._everything.add(node)
        if (not op.known and node.kind not in _IDENTITIES) or node.kind == "aten::grad":
            for value in (*inputs, *outputs) if not op.known else ():
                self._expose(memory(value), value.type)
            # To autograd, equal tensors are not the same: that keeps them from merging.
            self._written[node] = [(value, True) for value in inputs]
        elif op.writes:
            self._written[node] = [(inputs[i], False) for i in op.writes]
        if op.sharing is Sharing.HOLDS and op is not ops.CAST:
            self._note_container(node)
        elif node.kind in ("prim::grad", "prim::Constant"):
            for value in outputs:
                if value.type.holds_tensor:
                    self._expose(memory(value), value.type)
        elif op.known and op.sharing is not Sharing.FRESH:
            sources = self._tensors(inputs[:1] if op.sharing is Sharing.VIEW else inputs)
            for tensor in (*sources, *self._tensors(outputs)) if sources else ():
                sources[0].merge(tensor)

    def _note_container(self, node: Node) -> None:
        op, inputs, outputs, memory = node.op, node.inputs, node.outputs, self.memory
        if op in (ops.GET_ATTR, ops.SET_ATTR):
            value = (*inputs, *outputs)[-1]
            memory(inputs[0]).part(node.attr("name")).merge(memory(value))
            self._expose(memory(value), value.type)  # Two attributes may be one tensor.
        elif op in (ops.TUPLE, ops.TUPLE_UNPACK):
            packed, items = (outputs[0], inputs) if op is ops.TUPLE else (inputs[0], outputs)
            for i, item in enumerate(items):
                memory(packed).part(i).merge(memory(item))
        elif op in (ops.TUPLE_INDEX, ops.TUPLE_SLICE):
            whole, result = memory(inputs[0]), memory(outputs[0])
            parts = [result]
            if op is ops.TUPLE_SLICE:
                parts = list(map(result.part, range(len(outputs[0].type.args))))
            if inputs[0] not in self._indexed:
                self._indexed.add(inputs[0])
                parts += map(whole.part, range(len(inputs[0].type.args)))
            for part in parts:
                whole.part(0).merge(part)
        else:
            roles = [(value, whole) for value, whole in _roles(node) if value.type.mutable]
            parts = [memory(v).part(_ITEM) if whole else memory(v) for v, whole in roles]
            if node.kind == "aten::items":  # Its items are pairs.
                parts[1] = parts[1].part(1)
            for part in parts:
                parts[0].merge(part)


def _roles(node: Node) -> Iterator[tuple[Value, bool]]:
    """The operands and results of a list or dict op, and whether each holds its items."""
    schema = node.op.schema
    if schema is None:
        packs = node.op is not ops.LIST_UNPACK
        yield from ((value, not packs) for value in node.inputs)
        yield from ((value, packs) for value in node.outputs)
        return
    for part, value in (*zip(schema.parameters, node.inputs), *zip(schema.results, node.outputs)):
        yield value, part.type.kind in ("List", "Dict")
