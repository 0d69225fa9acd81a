"""Checks that a graph is well formed: scopes, the shape of its blocks, and types."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from irc.errors import Error
from irc.ir import op as ops
from irc.ir import types
from irc.ir.limits import compiling
from irc.ir.nodes import Block, Constant, Element, Graph, Node, Value, Verbatim
from irc.ir.op import TABLE
from irc.ir.types import Type

_MOST_OVERLOADS_LISTED = 4
_PYTHON_TYPES = {
    "int": int,
    "bool": int,
    "float": (int, float),
    "complex": (int, float, complex),
    "Scalar": (int, float, complex),
    "str": str,
    "Device": str,
    "List": tuple,
    "Dict": tuple,
    "Tuple": tuple,
    "Tensor": Element,
    "NoneType": (),
}
_ARITY = {  # Operands and results, where a structural op has a fixed number.
    ops.CONSTANT: (0, 1),
    ops.UNINITIALIZED: (0, 1),
    ops.LIST: (None, 1),
    ops.DICT: (None, 1),
    ops.TUPLE: (None, 1),
    ops.CAST: (1, 1),
    ops.IS_INSTANCE: (1, 1),
    ops.LIST_UNPACK: (1, None),
    ops.TUPLE_UNPACK: (1, None),
    ops.TUPLE_INDEX: (2, 1),
    ops.TUPLE_SLICE: (1, 1),
    ops.GET_ATTR: (1, 1),
    ops.SET_ATTR: (2, 0),
    ops.CREATE_OBJECT: (0, 1),
    ops.IF: (1, None),
    ops.RAISE: (None, 0),
}


def verify(graph: Graph, overloads: bool = True) -> None:
    """Raise an `Error` at the first fault. Without `overloads`, a node that fits no overload of its
    op passes: it may lie in an arm that folds away."""
    with compiling():
        _Verifier(require_graph(graph), overloads).block(graph, None)


def require_graph(graph: Graph) -> Graph:
    if not isinstance(graph, Graph):
        raise Error(f"expected a graph, not a {type(graph).__name__}", hint="call irc.parse first")
    return graph


def check_overload(node: Node) -> None:
    """Refuse a node whose op is known by name, but not with these operands."""
    schemas = [op.schema for op in TABLE.overloads(node.kind) if op.schema]
    if not schemas:
        return
    count = len(node.inputs)
    schemas.sort(key=lambda schema: abs(len(schema.parameters) - count))
    listed = " or ".join(
        f"({', '.join(p.type.text for p in schema.parameters)})"
        for schema in schemas[:_MOST_OVERLOADS_LISTED]
    )
    given = ", ".join(value.type.erased.text for value in node.inputs)
    raise node.error(
        f"type mismatch: no overload of {node.kind} takes ({given})", f"it takes {listed}"
    )


class _Verifier:
    def __init__(self, graph: Graph, overloads: bool) -> None:
        self.graph, self.overloads = graph, overloads
        self.scope: set[Value] = set()
        self.checked: set[tuple[Any, ...]] = set()

    def block(self, block: Block, parent: Node | None) -> None:
        scope = self.scope
        scope.update(block.inputs)
        for node in block.nodes:
            if not scope.issuperset(node.inputs):
                self.in_scope(node.inputs, node)
            for inner in node.blocks:
                self.block(inner, node)
            if node.op.schema and not node.blocks:
                key = (node.op, *[v.type for v in node.inputs + node.outputs])
                if key not in self.checked:
                    _check_schema(node)
                    self.checked.add(key)
            elif node.op.known:
                _check_structure(node)
            elif isinstance(subgraph := node.attr("Subgraph"), Graph):
                verify(subgraph, self.overloads)
            elif self.overloads:
                check_overload(node)
            if not scope.isdisjoint(node.outputs):
                raise node.error(f"{node.kind} defines a value that is already defined")
            scope.update(node.outputs)
        self.in_scope(block.outputs, parent or self.graph)
        if parent:
            scope.difference_update(block.inputs, *(node.outputs for node in block.nodes))

    def in_scope(self, values: Sequence[Value], user: Node | Graph) -> None:
        for value in values:
            if value not in self.scope and not isinstance(value, Constant):
                raise user.error(f"undefined value {value}")


def _check_schema(node: Node) -> None:
    assert node.op.schema
    given = [value.type.erased for value in node.inputs]
    if not node.op.schema.accepts(given) and not TABLE.resolve(node.kind, given).known:
        check_overload(node)
    parameters = node.op.schema.parameters
    if node.op.sharing is ops.Sharing.HOLDS and given and given[0].kind in ("List", "Dict"):
        for parameter, value in zip(parameters[1:], node.inputs[1:]):  # Items, or more of them.
            if types.contains(parameter.type, types.is_variable):
                wanted = given[0].item if types.is_variable(parameter.type) else given[0]
                _expect(node, [value], [wanted])
    results = node.op.schema.result_types(given)
    _count(node, "results", len(results), len(node.outputs))
    for value, type_ in zip(node.outputs, results):
        if not (_fits(type_, value.type) or _fits(value.type, type_)):
            cause = f"type mismatch: {node.kind} gives {type_}, but {value} is {value.type}"
            raise node.error(cause, f"declare {value} as {type_}")


def _check_structure(node: Node) -> None:
    op, inputs, outputs = node.op, node.inputs, node.outputs
    operands, results = _ARITY.get(op, (None, None))
    _count(node, "operands", operands, len(inputs))
    _count(node, "results", results, len(outputs))
    _count(node, "blocks", 2 if op is ops.IF else int(op is ops.LOOP), len(node.blocks))
    if op is ops.CONSTANT:
        _check_constant(node, node.attr("value"), outputs[0].type)
    elif op is ops.IF:
        if inputs[0].type is not types.INT:  # Backward dumps type some conditions so.
            _expect(node, inputs, [types.BOOL])
        for block in node.blocks:
            _count(node, "block inputs", 0, len(block.inputs))
            _expect(node, block.outputs, [value.type for value in outputs], "values from a block")
    elif op is ops.LOOP:
        (body,) = node.blocks
        carried = [value.type for value in body.inputs[1:]]
        _expect(node, body.inputs[:1], [types.INT], "counter")
        _expect(node, inputs, [types.INT, types.BOOL, *carried])
        _expect(node, body.outputs, [types.BOOL, *carried], "values from its block")
        _expect(node, body.inputs[1:], [value.type for value in outputs], "carried values")
    elif op is ops.RAISE:
        _expect(node, inputs, [types.STR, types.optional(types.STR)][: len(inputs) or 1])
    else:
        _check_container(node)


def _check_container(node: Node) -> None:
    op, inputs, outputs = node.op, node.inputs, node.outputs
    made = {ops.LIST: "List", ops.DICT: "Dict", ops.TUPLE: "Tuple"}.get(op)
    if made:
        args = _of_kind(node, outputs[0], made).args
        _expect(node, inputs, args if op is ops.TUPLE else args * (len(inputs) // len(args)))
    elif op in (ops.LIST_UNPACK, ops.TUPLE_UNPACK):
        whole = _of_kind(node, inputs[0], "List" if op is ops.LIST_UNPACK else "Tuple")
        parts = whole.args * (len(outputs) if op is ops.LIST_UNPACK else 1)
        _expect(node, [Value(t, inputs[0].name) for t in parts], [v.type for v in outputs], "items")
    elif op in (ops.TUPLE_INDEX, ops.TUPLE_SLICE):
        _of_kind(node, inputs[0], "Tuple")
        _expect(node, inputs[1:], [types.INT] * (op is ops.TUPLE_INDEX))
    elif op in (ops.GET_ATTR, ops.SET_ATTR) and not isinstance(node.attr("name"), str):
        raise node.error(f'{node.kind} needs an attribute name="..."')


def _check_constant(node: Node, value: Any, type_: Type) -> None:
    if value is None or isinstance(value, Verbatim):
        if value is None and type_.kind in _PYTHON_TYPES and type_ is not types.NONE:
            raise node.error(f"type mismatch: a constant of type {type_} needs a value")
        return
    type_ = types.required(type_)
    expected: Any = _PYTHON_TYPES.get(type_.kind, object)
    fits = isinstance(value, expected)
    if fits and type_.kind == "Tuple":
        fits = len(value) == len(type_.args)
    if not fits:
        raise node.error(f"type mismatch: {value!r} is not a constant of type {type_}")
    if type_.kind in ("List", "Dict", "Tuple"):
        item = types.tuple_of(type_.args) if type_.kind == "Dict" else None
        for i, part in enumerate(value):
            _check_constant(node, part, item or type_.args[i if type_.kind == "Tuple" else 0])


def _fits(wanted: Type, given: Type) -> bool:
    # The text does not say which classes implement an interface.
    return types.accepts(wanted.erased, given.erased) or (wanted.is_object and given.is_object)


def _of_kind(node: Node, value: Value, kind: str) -> Type:
    if value.type.kind != kind:
        cause = f"type mismatch: {node.kind} needs a {kind.lower()}, but {value} is {value.type}"
        raise node.error(cause)
    return value.type


def _count(node: Node, what: str, expected: int | None, found: int) -> None:
    if expected is not None and expected != found:
        raise node.error(f"{node.kind} has {found} {what} here, but needs {expected}")


def _expect(
    node: Node, values: Sequence[Value], wanted: Sequence[Type], what: str = "operands"
) -> None:
    _count(node, what, len(wanted), len(values))
    for value, type_ in zip(values, wanted):
        if not _fits(type_, value.type):
            cause = f"type mismatch: {node.kind} needs {type_.erased}, but {value} is {value.type}"
            raise node.error(cause)
