"""Ops on plain data and containers. Python computes them wherever their operands are known."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from irc.ir import op as ops
from irc.ir.expressions import as_function
from irc.ir.nodes import Node
from irc.runtime.native.tracing.lessons import Retrace
from irc.runtime.native.tracing.lists import Lists
from irc.runtime.native.tracing.numbers import arithmetic, known
from irc.runtime.native.tracing.storage import (
    NEVER,
    TEXT,
    Maybe,
    Number,
    Stored,
    Tape,
    leaves,
    map_leaves,
)
from irc.runtime.native.views import INT, Buffer, Unsupported, View

_SHORT_LIST = 16


class PlainOps:
    def __init__(self, lists: Lists, guess: int) -> None:
        self.guess = guess  # At a count that depends on the run.
        self.lists, self.out, self.lessons = lists, lists.out, lists.lessons
        self.region: object = None  # The innermost block that is run or not as a whole.
        self._made: dict[int, tuple[Any, Any, object]] = {}  # Each container, its site and region.
        self.computed: set[Buffer] = set()  # New tensors, as against copies in slots.
        self.called: set[str] = set()  # The ops that native code leaves to Python.
        self.changed: list[Any] = []  # The site of each container that has been written.

    def settle(self, value: Any, site: Any) -> Any:
        """Give a container that is seen for the first time its identity."""
        if isinstance(value, Stored):
            self.lessons.facts.add(("overwritten", site))  # Its other names are not followed.
            return self.lists.adopt(value, site)
        if not isinstance(value, (list, dict)) or id(value) in self._made:
            return value
        if isinstance(value, list) and ("stored", site) in self.lessons.facts:
            return self.lists.new(value, (site, "items"))
        value = value.copy()
        self._made[id(value)] = (value, site, self.region)
        return value

    def present(self, value: Any) -> Any:
        while isinstance(value, Maybe):
            self.out.require(value.present)
            value = value.value
        return value

    def opened(self, value: Any) -> Any:
        """As an op on tensors takes it: present, and with its items at hand."""
        value = self.present(value)
        if isinstance(value, Stored):
            value = self.lists.adopt(value, None)
        if isinstance(value, Tape):
            value = self.lists.items(value)
        if value is NEVER:
            raise ValueError("the value is not set")
        if value is TEXT:
            raise Unsupported("a string depends on the data")
        return list(map(self.opened, value)) if isinstance(value, list) else value

    def apply(self, node: Node, given: list[Any], path: Any) -> Any:
        op, name = node.op, node.kind.partition("::")[2]
        if op.effect or not op.known:
            raise Unsupported(f"it has {node.kind}")
        if op.schema is None:
            return self._structure(node, given)
        if name in ("__is__", "__isnot__"):
            return self._identity(name == "__is__", *given)
        if name == "len" and isinstance(text := given[0], Maybe) and text.blank == "":
            return Number(self.out.map("where", [text.present, len(text.value), 0], INT))
        holds = op.sharing is ops.Sharing.HOLDS
        given = [v if holds and i else self.present(v) for i, v in enumerate(given)]
        if given and isinstance(given[0], Stored):
            given[0] = self.settle(given[0], (node, path))
        if holds or op.query:
            return self._container(node, name, given, (node, path))
        given = list(map(self.opened, given)) if name not in ("format", "str") else given
        if not leaves(given) and not any(value is TEXT for value in given):
            return _evaluate(node, given)
        if node.outputs[0].type.kind == "str":
            return TEXT
        if name == "__contains__" and isinstance(given[0], dict):
            return known(self.out, given[1]) in given[0]
        if any(isinstance(value, (list, str)) for value in given):
            given = known(self.out, given)
            if leaves(given):
                raise Unsupported(f"it has {node.kind} on tensors")
            return _evaluate(node, given)
        return arithmetic(self.out, node, given, self.called)

    def _structure(self, node: Node, given: list[Any]) -> Any:
        op = node.op
        if op in (ops.LIST, ops.TUPLE):
            return given if op is ops.LIST else tuple(given)
        if op is ops.DICT:
            return dict(zip(known(self.out, given[::2]), given[1::2]))
        if op is ops.CAST:
            if node.outputs[0].type.kind in ("Optional", "NoneType"):
                return given[0]
            return NEVER if given[0] is None else self.present(given[0])
        if op in (ops.LIST_UNPACK, ops.TUPLE_UNPACK):
            return self._items(given[0])
        raise Unsupported(f"it has {node.kind}")

    def _items(self, value: Any) -> Any:
        value = self.present(value)
        value = self.lists.adopt(value, None) if isinstance(value, Stored) else value
        return self.lists.items(value) if isinstance(value, Tape) else value

    def _identity(self, expected: bool, first: Any, second: Any) -> Any:
        other = first if second is None else second
        if first is not None and second is not None:
            buffers = {value.buffer for value in (first, second) if isinstance(value, View)}
            if len(buffers & self.computed) == 2:
                return not expected
            raise Unsupported("it compares the identities of values")
        while isinstance(other, Maybe) and other.blank is not None:
            other = self.present(other)
        if not isinstance(other, Maybe):
            return (other is None) == expected
        return Number(self.out.map("bitwise_not" if expected else "copy", [other.present]))

    def _container(self, node: Node, name: str, given: list[Any], site: Any) -> Any:
        container, *rest = given
        if container is NEVER:
            raise ValueError("the container is not set")
        if name in ("add", "add_", "extend"):
            rest = [self._items(rest[0])]
        _, origin, region = self._made.get(id(container), (None, None, self.region))
        if node.op.writes:
            self.changed.append(container.site if isinstance(container, Tape) else origin)
        if isinstance(container, Tape):
            return self._on_tape(node, name, container, rest, site)
        if name == "mul" and isinstance(container, list) and isinstance(rest[0], Number):
            return self._built(rest[0].place, lambda _: container, site)
        moves = name in ("__getitem__", "_set_item") and isinstance(rest[0], Number)
        if moves and origin is None and isinstance(container, list) and not leaves(container):
            return self._on_tape(node, name, self.lists.new(container, site), rest, site)
        if moves or (node.op.writes and region is not self.region):
            if origin is None or isinstance(container, dict):
                raise Unsupported("its control flow picks from a dict, or changes one")
            self.lessons.learn("stored", origin)
            if moves:
                raise Retrace
        stores = name in ("append", "insert", "_set_item", "add", "add_", "extend")
        places = [known(self.out, self.present(v)) for v in rest[: len(rest) - stores]]
        return _evaluate(node, [container, *places, *rest[len(places) :]])

    def _built(self, trips: int | View, items: Callable[[View], list[Any]], site: Any) -> Tape:
        """A list that a loop fills with some items for each count."""
        tape = self.lists.new([], site)
        self.lists.trips.append(trips if isinstance(trips, int) else self.guess)
        with self.out.loop(trips) as counter:
            added = items(counter)
            for item in added:
                self.lists.append(tape, item)
        self.lists.trips.pop()
        tape.known = (None, trips * len(added)) if isinstance(trips, int) else None
        return tape

    def _part(self, tape: Tape, places: range, site: Any) -> Tape:
        def item(count: View) -> list[Any]:
            index = self.out.map("add", [self.out.map("mul", [count, places.step]), places.start])
            return [self.lists.get(tape, Number(index))]

        return self._built(len(places), item, site)

    def _on_tape(self, node: Node, name: str, tape: Tape, rest: list[Any], site: Any) -> Any:
        lists = self.lists
        if name == "len":
            return lists.length(tape)
        if name == "__getitem__":
            return lists.get(tape, *rest)
        if name in ("list", "copy"):
            changes = ("overwritten", tape.site) in self.lessons.facts  # Under any of its names.
            return lists.new(tape, site) if changes else lists.copy(tape, site)
        if name == "slice" and isinstance(length := lists.length(tape), int):
            places = _evaluate(node, [range(length), *known(self.out, rest)])
            if len(places) > _SHORT_LIST:
                return self._part(tape, places, site)
        if name == "_set_item":
            lists.set(tape, *rest)
        elif name in ("append", "extend", "add_"):
            for item in rest if name == "append" else rest[0]:
                lists.append(tape, item)
        elif name == "Delete" and rest == [-1]:
            lists.drop_last(tape)
        elif node.op.writes:
            raise Unsupported(f"it has {node.kind} on a list that a loop or a branch changes")
        else:
            items = map_leaves(self.out.dense, lists.items(tape))
            return _evaluate(node, [items, *(rest if name == "add" else known(self.out, rest))])
        return None


def _evaluate(node: Node, given: Sequence[Any]) -> Any:
    assert node.op.python
    return as_function(node.op.python, len(given))(*given)
