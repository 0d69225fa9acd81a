"""Appends straight-line nodes: it resolves overloads, infers types, folds and merges."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, cast

from irc.ir import types
from irc.ir.expressions import as_function
from irc.ir.nodes import (
    NONE,
    Attributes,
    Literal,
    Node,
    Origin,
    Uninitialized,
    Value,
    Values,
    literal,
    uninitialized,
)
from irc.ir.op import CAST, DICT, LIST, LIST_UNPACK, RAISE, TABLE, TUPLE, TUPLE_UNPACK, Op, remember
from irc.ir.types import Type

# Folding a list costs its length, so longer ones are left to run time.
LONGEST_FOLDED_LIST = 64
_LARGEST_FOLDED_COUNT = 1 << 12

_SIGNATURES: dict[tuple[Any, ...], tuple[Op, Values]] = {}
TABLE.caches.append(_SIGNATURES)


class Emitter:
    """`pure` promises that nothing in the graph is written. Without that promise no node is
    merged, no type is refined, and only ops on immutable data fold."""

    def __init__(self, pure: bool = True) -> None:
        self.pure = pure
        self.nodes: list[Node] = []
        self.origin: Origin | None = None  # New nodes inherit it.
        self.scope: dict[Any, Any] = {}  # What a block adds here is forgotten at its end.
        self.defs: dict[Value, Node] = {}
        self.raised = False  # Whether the current block has certainly raised.

    def add(
        self,
        op: Op,
        inputs: Values,
        like: Values,
        attrs: Attributes = (),
        names: Mapping[Value, str] | None = None,
    ) -> Values:
        """Append a node with results of the types and names of `like`, or reuse an equal one."""
        mergeable = self.pure and op.pure
        if mergeable:
            key = (op, inputs, attrs)
            found: Values | None = self.scope.get(key)
            if found and (op.schema or [v.type for v in found] == [v.type for v in like]):
                return found
        if names:
            outputs = tuple([Value(v.type, names.get(v) or v.name) for v in like])
        else:
            outputs = tuple([Value(v.type, v.name) for v in like])
        node = Node(op, inputs, outputs, self.origin, attrs)
        self.nodes.append(node)
        if mergeable and not found:
            self.scope[key] = outputs
        for value in outputs:
            self.defs[value] = node
        return outputs

    def apply(
        self, kind: str, inputs: Values, attrs: Attributes = (), named: Values | None = None
    ) -> Values:
        """The results of an op with a schema. They take their names from `named`."""
        key = (kind, self.pure, *[v if v.__class__ is Literal else v.type for v in inputs])
        signature = _SIGNATURES.get(key)
        if signature is None:
            signature = _signature(kind, inputs, self.pure)
            remember(_SIGNATURES, key, signature)
        op, like = signature
        if like and like[0].__class__ is Literal:
            return like
        if op.fold and (self.pure or op.on_plain_data):
            folded = op.fold(self, *inputs)
            if folded is not None:
                return folded if isinstance(folded, tuple) else (folded,)
        names = dict(zip(like, [v.name for v in named])) if named else None
        outputs = self.place(op, inputs, like, attrs, names)
        return tuple(inputs[i] for i in op.writes) if op.returns_written else outputs

    def place(
        self,
        op: Op,
        inputs: Values,
        like: Values,
        attrs: Attributes,
        names: Mapping[Value, str] | None,
    ) -> Values:
        """Put down an op that did not fold. A subclass may put something else in its place."""
        return self.add(op, inputs, like, attrs, names)

    def call(self, kind: str, *operands: Any, name: str | None = None) -> Value:
        """The one result of an op. Python numbers, strings and None become literals."""
        inputs = tuple([v if isinstance(v, Value) else literal(v) for v in operands])
        return self.apply(kind, inputs, (), (Value(types.ANY, name),) if name else None)[0]

    def fail(self, message: Value | str, exception: Value | str = "builtins.RuntimeError") -> None:
        inputs = tuple(v if isinstance(v, Value) else literal(v) for v in (message, exception))
        self.add(RAISE, inputs, ())
        self.raised = True

    def definition(self, value: Value, kind: str) -> Node | None:
        """The node that made `value`, if it is of this kind."""
        node = self.defs.get(value)
        return node if node and node.op.name == kind else None

    def make_list(self, items: Sequence[Value], item: Type = types.NEVER, name: str = "") -> Value:
        """`item` is the declared type of the items, where they alone do not tell it."""
        start = item if item is types.NEVER else types.vacant(item)
        joined = types.join_all(dict.fromkeys([v.type for v in items]), start)
        if item is not types.NEVER and not types.accepts(item, joined):
            joined = item
        plain = not joined.args and not joined.mutable and joined.kind != "Scalar"
        known = not items or (plain and all(v.__class__ is Literal for v in items))
        if known and (self.pure or joined is types.NEVER):
            return literal([constant(v) for v in items], types.list_of(joined))
        type_ = types.list_of(joined, len(items))
        return self._add_one(LIST, tuple(items), type_, name or "list")

    def make_tuple(self, items: Sequence[Value], name: str = "") -> Value:
        type_ = types.tuple_of(v.type for v in items)
        return self._add_one(TUPLE, tuple(items), type_, name or "tuple")

    def make_dict(self, keys_and_items: Sequence[Value], declared: Type, name: str = "") -> Value:
        item = types.join_all((v.type for v in keys_and_items[1::2]), types.vacant(declared.item))
        type_ = types.dict_of(declared.args[0].erased, item)
        type_ = type_ if type_.erased is declared.erased else declared.erased
        return self._add_one(DICT, tuple(keys_and_items), type_, name or "dict")

    def known_items(self, sequence: Value) -> Values | None:
        """The items of a list or a tuple that was built from values at hand."""
        if isinstance(sequence, Literal):
            if not isinstance(sequence.value, tuple):
                return None
            return tuple(literal(item, sequence.type.item) for item in sequence.value)
        node = self.defs.get(sequence)
        if node and (node.op is TUPLE or (node.op is LIST and self.pure)):
            return node.inputs
        return None

    def unpack(self, sequence: Value, count: int | None = None, named: Values = ()) -> Values:
        """The items of a tuple, or of a list that must have `count` of them."""
        type_, items = sequence.type, self.known_items(sequence)
        if items is not None and count in (None, len(items)):
            return items
        if type_.kind == "Tuple" and (earlier := self.scope.get(("items", sequence))):
            return cast(Values, earlier)  # So that each index into a wide tuple costs one item.
        parts = type_.args if type_.kind == "Tuple" else (type_.item,) * (count or 0)
        if isinstance(sequence, Uninitialized):
            return tuple(map(uninitialized, parts))
        names = [v.name for v in named] or [sequence.name or "item"] * len(parts)
        like = tuple(map(Value, parts if self.pure else [t.erased for t in parts], names))
        if type_.kind != "Tuple":
            return self.add(LIST_UNPACK, (sequence,), like)
        items = self.scope["items", sequence] = self.add(TUPLE_UNPACK, (sequence,), like)
        return items

    def narrow(self, value: Value, declared: Type | None = None, name: str = "") -> Value:
        """`value` where it is known to be of the `declared` type: by default, not None."""
        declared = declared or types.required(value.type)
        if value.type is not types.NONE and types.accepts(declared, value.type):
            return value
        inner = types.required(value.type)
        if inner.kind in ("Union", "Any", "Scalar"):
            inner = declared.erased
        elif value.type is types.NONE or not types.accepts(declared, inner):
            return NONE if types.accepts(declared, types.NONE) else uninitialized(declared)
        return self._add_one(CAST, (value,), inner, name or value.name)

    def _add_one(self, op: Op, inputs: Values, type_: Type, name: str) -> Value:
        return self.add(op, inputs, (Value(type_ if self.pure else type_.erased, name),))[0]


UNKNOWN: Any = object()


def constant(value: Value) -> Any:
    """The Python value of a literal, or `UNKNOWN`."""
    return value.value if isinstance(value, Literal) else UNKNOWN


def _signature(kind: str, inputs: Values, pure: bool) -> tuple[Op, Values]:
    """The overload, and values like its results: the results themselves, if they are literals."""
    given = [v.type if pure else v.type.erased for v in inputs]
    op = TABLE.resolve(kind, given)
    if op.schema is None:
        raise LookupError(f"no overload of {kind} takes ({', '.join(map(str, given))})")
    results = op.schema.result_types(given)
    if op.python and op.pure and all(v.__class__ is Literal for v in inputs):
        value = _evaluate(op.python, inputs, results[0]) if pure or not results[0].mutable else None
        if value is not None:
            return op, (value,)
    if op.typing and (pure or results == (types.ANY,)):  # Then it alone tells the type.
        try:
            refined = op.typing(*inputs)
            results = refined if isinstance(refined, tuple) else (refined,)
        except (IndexError, ValueError, ZeroDivisionError):
            pass  # The op will fail if it runs, but it may lie in an arm that never does.
    name = kind.partition("::")[2].strip("_") or "value"
    return op, tuple(Value(type_, name) for type_ in results)


def _evaluate(expression: str, inputs: Values, type_: Type) -> Value | None:
    operands = [list(v) if isinstance(v, tuple) else v for v in map(constant, inputs)]
    sizes = [abs(v) for v in operands if isinstance(v, int)]
    grows = "<<" in expression or (type_.kind in ("List", "str") and "*" in expression)
    if grows and max(sizes, default=0) > _LARGEST_FOLDED_COUNT:
        return None  # A shift or a repetition could fill the memory.
    try:
        result = as_function(expression, len(inputs))(*operands)
    except (ArithmeticError, LookupError, ValueError):
        return None
    if isinstance(result, (list, str)) and len(result) > _LARGEST_FOLDED_COUNT:
        return None  # Doubling it again and again could, too.
    items = result if isinstance(result, list) else [result]
    plain = all(
        item is None
        or isinstance(item, (float, str))
        or (isinstance(item, int) and -(1 << 63) <= item < 1 << 63)
        for item in items
    )
    if not plain or type_.kind == "Tuple" or (type_.kind == "List" and type_.item.args):
        return None
    return literal(result, type_.erased)
