"""Values, nodes, blocks and graphs. All are immutable, and compare by identity."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn
from weakref import WeakValueDictionary

import attrs

from irc.errors import Document, Error
from irc.ir import types
from irc.ir.types import Type

if TYPE_CHECKING:
    from irc.ir.op import Op

Attributes = tuple[tuple[str, Any], ...]


@attrs.frozen(eq=False, repr=False)
class Value:
    """An SSA value. It does not know its node, so graphs can share both."""

    type: Type
    name: str  # A wish: the printer makes it legal and unique.

    def __repr__(self) -> str:
        return f"%{self.name}"


@attrs.frozen(eq=False, repr=False)
class Constant(Value):
    """A value that needs no node and is in scope everywhere. The printer declares it."""


@attrs.frozen(eq=False, repr=False)
class Literal(Constant):
    """None, a number, a string, or a list of them, held as a tuple. Equal ones are one object."""

    value: Any

    def __repr__(self) -> str:
        return repr(self.value)


@attrs.frozen(eq=False, repr=False)
class Uninitialized(Constant):
    """What a block yields on a path where nothing will read it."""


Values = tuple[Value, ...]

_CONSTANTS: WeakValueDictionary[tuple[Type, str], Any] = WeakValueDictionary()
_TYPE_OF = {
    type(None): types.NONE,
    bool: types.BOOL,
    int: types.INT,
    float: types.FLOAT,
    complex: types.COMPLEX,
    str: types.STR,
}


def literal(value: Any, type_: Type | None = None) -> Literal:
    """The literal for `value`. An empty list and a device need their type."""
    if isinstance(value, (list, tuple)):
        value = tuple(value)
        item = type_.item if type_ else types.join_all(_TYPE_OF[type(v)] for v in value)
        type_ = types.list_of(item.erased if value else types.vacant(item), len(value))
        if item.kind == "Never":
            type_ = types.list_of(types.NEVER, 0)
    elif type_ is not types.DEVICE:
        type_ = _TYPE_OF[type(value)]
    key = (type_, repr(value))  # The text tells 0.0 from -0.0, and makes NaN equal itself.
    found: Literal | None = _CONSTANTS.get(key)
    if found is None:
        found = _CONSTANTS[key] = Literal(type_, "", value)
    return found


def uninitialized(type_: Type) -> Value:
    if type_.kind == "NoneType":
        return NONE
    key = (types.vacant(type_), "")
    found: Value = _CONSTANTS.setdefault(key, Uninitialized(key[0], "unset"))
    return found


NONE: Value = literal(None)
TRUE: Value = literal(True)
FALSE: Value = literal(False)
ZERO: Value = literal(0)
ONE: Value = literal(1)
_RECOMPUTED = "recomputed"


class Origin(NamedTuple):
    """The node of the user's text that a node was made from."""

    op: str
    value: str | None  # The name of that node's first result.
    scope: str | None = None  # Its module, in a trace.
    source: str | None = None  # `file:line:col` in the model's own code.
    backward: bool = False  # Whether the node is part of its derivative.
    line: int = 0
    document: Document | None = None
    note: str | None = None  # What an analysis has to say of the node.

    def derived(self) -> Origin:
        return Origin(self.op, self.value, self.scope, self.source, True, self.line, self.document)

    def recomputed(self) -> Origin:
        """For a forward node that backward runs again."""
        return self._replace(backward=True, note=_RECOMPUTED)

    @property
    def is_recomputed(self) -> bool:
        return self.note == _RECOMPUTED


def error_at(origin: Origin | None, cause: str, hint: str | None = None) -> Error:
    if origin is None:
        return Error(cause, hint=hint)
    document, line = origin.document, origin.line
    column = document.line(line).find(origin.op) + 1 if document else 0
    return Error(
        cause, hint=hint, document=document, line=line, column=column, source=origin.source
    )


@attrs.frozen(eq=False, repr=False)
class Node:
    op: Op
    inputs: Values
    outputs: Values
    origin: Origin | None = None
    attrs: Attributes = ()
    blocks: tuple[Block, ...] = ()

    @property
    def kind(self) -> str:
        return self.op.name

    def attr(self, name: str, default: Any = None) -> Any:
        return next((value for key, value in self.attrs if key == name), default)

    def with_inputs(self, inputs: Iterable[Value]) -> Node:
        return Node(self.op, tuple(inputs), self.outputs, self.origin, self.attrs, self.blocks)

    def with_blocks(self, blocks: Iterable[Block]) -> Node:
        return Node(self.op, self.inputs, self.outputs, self.origin, self.attrs, tuple(blocks))

    def error(self, cause: str, hint: str | None = None) -> Error:
        return error_at(self.origin, cause, hint)

    def __repr__(self) -> str:
        return f"{list(self.outputs)} = {self.kind}{list(self.inputs)}"


@attrs.frozen(eq=False, repr=False)
class Block:
    inputs: Values
    nodes: tuple[Node, ...]
    outputs: Values


@attrs.frozen(eq=False, repr=False)
class Graph(Block):
    updates: tuple[str, ...] = ()  # What the last outputs rebind: attributes, lists, `.grad`s.
    attributes: frozenset[str] = frozenset()  # The inputs that were lifted out of a module.
    written: frozenset[str] = frozenset()  # The inputs that its final copies write.
    origin: Origin | None = None  # Of the header.

    @property
    def own_outputs(self) -> Values:
        """The program's own results, without the updates."""
        return self.outputs[: len(self.outputs) - len(self.updates)]

    @cached_property
    def ops(self) -> frozenset[Op]:
        """Every op in the graph, so that a pass with nothing to do can return at once."""
        return frozenset([node.op for node in walk(self.nodes)])

    def uses(self, *kinds: str) -> bool:
        return any(op.name in kinds for op in self.ops)

    def replace(self, **changes: Any) -> Graph:
        frozen: Any = {k: tuple(v) if isinstance(v, list) else v for k, v in changes.items()}
        return attrs.evolve(self, **frozen)

    def error(self, cause: str, hint: str | None = None) -> Error:
        return error_at(self.origin, cause, hint)

    def __str__(self) -> str:
        from irc.ir.printer import print_graph

        return print_graph(self)

    __repr__ = __str__

    def __deepcopy__(self, memo: Any = None) -> Graph:
        """It never changes, and a copy of its types or ops would no longer be equal to them."""
        return self

    __copy__ = __deepcopy__

    def __reduce__(self) -> NoReturn:
        raise Error("a graph cannot be pickled", hint="store str(graph), and irc.parse that")


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes and all that their blocks hold, in the order of the text."""
    pending = [iter(nodes)]
    while pending:
        for node in pending[-1]:
            yield node
            if node.blocks:
                pending += [iter(block.nodes) for block in reversed(node.blocks)]
                break
        else:
            pending.pop()


def used_in(nodes: Iterable[Node]) -> list[Value]:
    """Every value that the nodes or their blocks read."""
    used: list[Value] = []
    for node in walk(nodes):
        used += node.inputs
        for block in node.blocks:
            used += block.outputs
    return used


@attrs.frozen
class Verbatim:
    """An attribute that is kept as text: a rounded tensor, an object, an enum."""

    text: str


@attrs.frozen
class Element:
    """A tensor constant of one element, printed as `{v}`."""

    value: Any
