"""Objects that never change once they are built become tuples. Loops, branches and lists can then
carry them, which an object that is lifted into variables does not allow."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from irc.ir import op as ops
from irc.ir import types
from irc.ir.dataflow import closure
from irc.ir.nodes import Block, Graph, Node, Value, used_in, walk
from irc.ir.types import Type
from irc.passes.retyping import Retyping

_ACCESSES = (ops.GET_ATTR, ops.SET_ATTR)


def records_as_tuples(graph: Graph) -> Graph:
    survey = _Survey(graph)
    records = {type_: survey.fields[type_] for type_ in survey.travelling - survey.unfit}
    return _Packing(records, survey.last_sets).run(graph) if records else graph


class _Survey:
    def __init__(self, graph: Graph) -> None:
        self.fields: defaultdict[Type, dict[str, Type]] = defaultdict(dict)
        self.travelling: set[Type] = set()  # Classes with an instance that is passed on.
        self.unfit: set[Type] = set()
        self.last_sets: dict[Value, Node] = {}  # Where each object is complete.
        self._names: dict[Value, set[str]] = {}
        for block in (graph, *(block for node in walk(graph.nodes) for block in node.blocks)):
            self._scan(block)
        for value, names in self._names.items():
            if not names or names != self.fields[value.type].keys():
                self.unfit.add(value.type)
        self._rule_out((*graph.inputs, *graph.outputs))
        self.travelling &= {value.type for value in self._names}

    def _scan(self, block: Block) -> None:
        building: set[Value] = set()
        for node in block.nodes:
            if node.op is ops.CREATE_OBJECT:
                building.update(node.outputs)
                self._names[node.outputs[0]] = set()
                continue
            passed = set(node.inputs[1:] if node.op in _ACCESSES else used_in([node]))
            building -= passed
            self.travelling.update(value.type for value in passed if not node.blocks)
            self.travelling.update(v.type for inner in node.blocks for v in inner.outputs)
            if node.op in _ACCESSES:
                self._access(node, building)
            elif not node.op.known and not node.kind.startswith("aten::"):
                self._rule_out((*node.inputs, *node.outputs))
            elif node.op is ops.CONSTANT or _compares_objects(node):
                self._rule_out((*node.inputs, *node.outputs))

    def _access(self, node: Node, building: set[Value]) -> None:
        owner, name, value = node.inputs[0], node.attr("name"), (*node.inputs, *node.outputs)[-1]
        fields = self.fields[owner.type]
        fields[name] = types.join(fields.get(name, value.type.erased), value.type.erased)
        self._rule_out([value])  # An object inside another stays with it.
        if node.op is ops.SET_ATTR and owner in building:
            self._names[owner].add(name)
            self.last_sets[owner] = node
        elif node.op is ops.SET_ATTR or (owner in building and name not in self._names[owner]):
            self.unfit.add(owner.type)

    def _rule_out(self, values: Iterable[Value]) -> None:
        self.unfit |= closure((value.type for value in values), lambda type_: type_.args)


def _compares_objects(node: Node) -> bool:
    tests_none = any(value.type is types.NONE for value in node.inputs)
    return node.kind in ("aten::__is__", "aten::__isnot__") and not tests_none


class _Packing(Retyping):
    def __init__(self, records: dict[Type, dict[str, Type]], last_sets: dict[Value, Node]) -> None:
        super().__init__()
        self.records, self.last_sets = records, last_sets
        self.building: dict[Value, dict[str, Value]] = {}

    def replacement(self, type_: Type) -> Type | None:
        return types.tuple_of(self.records[type_].values()) if type_ in self.records else None

    def visit(self, node: Node) -> Iterable[Node]:
        if node.op is ops.CREATE_OBJECT and node.outputs[0].type in self.records:
            self.building[node.outputs[0]] = {}
        elif node.op in _ACCESSES and node.inputs[0].type in self.records:
            yield from self._access(node, node.inputs[0], node.attr("name"))
        else:
            yield from super().visit(node)

    def _access(self, node: Node, owner: Value, name: str) -> Iterable[Node]:
        fields = self.records[owner.type]
        if node.op is ops.SET_ATTR:
            (self.building[owner][name],) = self.used(node.inputs[1:])
            if node is self.last_sets[owner]:
                items = tuple(map(self.building.pop(owner).__getitem__, fields))
                yield Node(ops.TUPLE, items, self.defined((owner,)), node.origin)
        elif owner in self.building:
            self.env[node.outputs[0]] = self.building[owner][name]
        else:
            parts = (node.outputs[0] if key == name else Value(t, key) for key, t in fields.items())
            yield Node(ops.TUPLE_UNPACK, self.used([owner]), tuple(parts), node.origin)
