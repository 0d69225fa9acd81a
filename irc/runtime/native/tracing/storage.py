"""Values that are only known at run time, and how they are kept in buffers.

While a graph is traced, a tensor is a `View`, and whatever is known is a Python value. Where
control flow merges values, they are joined into a *form*. A form has the structure of a value,
with a `Leaf` for each thing to store. A *slot* is a form with a view in place of each leaf.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import attrs
import numpy as np

from irc.runtime.native.tracing.recording import Recorder
from irc.runtime.native.views import (
    BOOL,
    DOUBLE,
    INT,
    Buffer,
    Dtype,
    Role,
    Sizes,
    Unsupported,
    View,
    allocate,
)

NUMBER_DTYPES: dict[type, Dtype] = {bool: BOOL, int: INT, float: DOUBLE}
NEVER: Any = type("Never", (), {})()  # The form of no value at all.
TEXT: Any = type("Text", (), {})()  # A string that was made at run time, for a message.


@attrs.frozen
class Leaf:
    dtype: Dtype
    shape: Sizes = ()


@attrs.frozen
class Number:
    place: Any
    likely: int | None = None  # Its value, unless it is the 0 that stands for "unset".
    origin: tuple[View, int] | None = None  # Another integer, and a constant that was added to it.

    @property
    def parts(self) -> tuple[View, int]:
        return self.origin or (self.place, 0)


@attrs.frozen
class Maybe:
    """`value` if `present`, and otherwise None or an empty placeholder."""

    present: Any
    value: Any
    blank: Any


@attrs.frozen
class Stored:
    """A list of any length up to `capacity`. Each view in `item` has an axis for the index."""

    length: Any
    item: Any
    capacity: int


@attrs.define(eq=False)
class Tape:
    """A stored list that the program can change."""

    slot: Stored
    site: Any
    known: tuple[object, int] | None = None  # Its length, from zero (None) or from a loop's trip.
    depth: int = 0  # How many loops enclose its making.
    needs: int = 0  # The most items that it can have been given so far.
    lent_to: Any = None  # The site of a copy that shares its items.


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, (Leaf, View)):
        return change(value)
    if isinstance(value, Tape):
        return map_leaves(change, value.slot)
    if isinstance(value, Number):
        return Number(change(value.place), value.likely)
    if isinstance(value, Maybe):
        return Maybe(change(value.present), map_leaves(change, value.value), value.blank)
    if isinstance(value, Stored):
        return Stored(change(value.length), map_leaves(change, value.item), value.capacity)
    if isinstance(value, dict):
        return {key: map_leaves(change, item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)([map_leaves(change, item) for item in value])
    return value


def leaves(value: Any) -> list[View]:
    found: list[View] = []
    map_leaves(found.append, value)
    return found


def form_of(value: Any, axes: int = 0) -> Any:
    """`axes` of the leading axes of each view index the lists that the value lies in."""
    if isinstance(value, Tape):
        value = value.slot
    if isinstance(value, Stored):
        return Stored(Leaf(INT), form_of(value.item, axes + 1), value.capacity)
    if isinstance(value, Maybe):
        return Maybe(Leaf(BOOL), form_of(value.value, axes), value.blank)
    if isinstance(value, dict):
        return {key: form_of(item, axes) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)([form_of(item, axes) for item in value])
    return map_leaves(lambda view: Leaf(view.dtype, view.shape[axes:]), value)


def same(first: Any, second: Any) -> bool:
    """Equality of forms. It tells 1 from True and 0.0 from -0.0, and makes NaN equal itself."""
    if first is second or type(first) is not type(second):
        return first is second
    if isinstance(first, Stored):
        return first.capacity == second.capacity and same(first.item, second.item)
    if isinstance(first, Maybe):
        return same(first.value, second.value) and same(first.blank, second.blank)
    if isinstance(first, dict):
        return same(list(first.items()), list(second.items()))
    if isinstance(first, (list, tuple)):
        return len(first) == len(second) and all(map(same, first, second))
    return bool(first.hex() == second.hex() if isinstance(first, float) else first == second)


def _stands_for(form: Any, other: Any) -> bool:
    """Whether it is what an arm yields in place of a value that only the other arm has."""
    if isinstance(other, list):
        return bool(form == []) and all(type(item) is int for item in other)
    if isinstance(other, Leaf):
        return isinstance(form, Leaf) and form.shape == (0,)
    return isinstance(other, str) and form in ("", "cpu")


def join(first: Any, second: Any) -> Any:
    """The least form that holds both."""
    if first is NEVER or same(first, second):
        return second
    if second is NEVER:
        return first
    pairs = ((first, second), (second, first))
    for one, other in pairs:
        if one is None or (isinstance(one, Maybe) and one.blank is None):
            return Maybe(Leaf(BOOL), join(_without(one, None), _without(other, None)), None)
    for one, other in pairs:
        blank = one.blank if isinstance(one, Maybe) else one
        if isinstance(one, Maybe) or _stands_for(one, other):
            inner = join(_without(one, blank), _without(other, blank))
            return inner if isinstance(inner, Stored) else Maybe(Leaf(BOOL), inner, blank)
    return _join_alike(first, second)


def _without(form: Any, blank: Any) -> Any:
    if isinstance(form, Maybe) and same(form.blank, blank):
        return form.value
    return NEVER if same(form, blank) else form


def _join_alike(first: Any, second: Any) -> Any:
    if type(first) is type(second):
        if isinstance(first, (list, tuple)) and len(first) == len(second):
            return type(first)(map(join, first, second))
        if isinstance(first, dict) and list(first) == list(second):
            return {key: join(item, second[key]) for key, item in first.items()}
    if isinstance(first, (list, Stored)) and isinstance(second, (list, Stored)):
        first, second = as_stored(first), as_stored(second)
        capacity = max(first.capacity, second.capacity)
        return Stored(Leaf(INT), join(first.item, second.item), capacity)
    dtype = _number_dtype(first)
    if dtype is not None and dtype is _number_dtype(second):
        guesses = {f.likely if isinstance(f, Number) else f for f in (first, second)} - {0}
        certain = len(guesses) == 1 and dtype == INT
        return Number(Leaf(dtype), guesses.pop() if certain else None)
    raise Unsupported("a value's sizes or type change with the control flow")


def _number_dtype(form: Any) -> Any:
    return form.place.dtype if isinstance(form, Number) else NUMBER_DTYPES.get(type(form))


def as_stored(form: Any) -> Stored:
    if isinstance(form, Stored):
        return form
    return Stored(Leaf(INT), reduce(join, form, NEVER), len(form))


def make_slot(form: Any, outer: Sizes = (), role: Role = Role.TEMPORARY) -> Any:
    if isinstance(form, Stored):
        item = make_slot(form.item, (*outer, form.capacity), Role.LASTING)
        return Stored(make_slot(form.length, outer, role), item, form.capacity)
    if isinstance(form, Maybe):
        return Maybe(
            make_slot(form.present, outer, role), make_slot(form.value, outer, role), form.blank
        )
    if isinstance(form, dict):
        return {key: make_slot(item, outer, role) for key, item in form.items()}
    if isinstance(form, (list, tuple)):
        return type(form)([make_slot(item, outer, role) for item in form])
    return map_leaves(lambda leaf: allocate(leaf.dtype, outer + leaf.shape, role=role), form)


def item_at(slot: Stored, index: int | Buffer) -> Any:
    return map_leaves(lambda view: view.selected(0, index), slot.item)


def list_in(value: Any) -> Stored | None:
    """The stored list that a value is, if it is present."""
    inner = value.value if isinstance(value, Maybe) else value
    return inner.slot if isinstance(inner, Tape) else inner if isinstance(inner, Stored) else None


def operand(value: Any) -> Any:
    return value.place if isinstance(value, Number) else value


def store(out: Recorder, slot: Any, value: Any) -> None:
    """Copy a value into a slot whose form holds it."""
    if isinstance(value, Tape):
        value = value.slot
    if value is NEVER:
        return
    if isinstance(slot, (View, Number)):
        out.copy(operand(slot), operand(value))
    elif isinstance(slot, Maybe):
        if isinstance(value, Maybe) and same(value.blank, slot.blank):
            out.copy(slot.present, value.present)
            store(out, slot.value, value.value)
        else:
            present = not same(form_of(value), slot.blank)
            out.copy(slot.present, present)
            store(out, slot.value, value if present else NEVER)
    elif isinstance(slot, Stored):
        _store_list(out, slot, value)
    elif isinstance(slot, (list, tuple, dict)):
        for key in slot if isinstance(slot, dict) else range(len(slot)):
            store(out, slot[key], value[key])


def _store_list(out: Recorder, slot: Stored, value: Any) -> None:
    if isinstance(value, Maybe):  # Or else empty.
        store(out, slot, value.value)
        out.copy(slot.length, out.map("where", [value.present, slot.length, 0], INT))
        return
    if isinstance(value, list):
        if len(value) > 1 and all(item is value[0] for item in value):
            _store_each(out, slot, len(value), lambda _: value[0])
        else:
            for index, item in enumerate(value):
                store(out, item_at(slot, index), item)
        out.copy(slot.length, len(value))
        return
    if leaves(slot.item) not in ([], leaves(value.item)):
        # The length is checked, for the list may be the unwritten value of an absent `Maybe`.
        trips = out.map("minimum", [value.length, value.capacity])
        _store_each(out, slot, trips, partial(item_at, value))
    out.copy(slot.length, value.length)


def _store_each(
    out: Recorder, slot: Stored, count: int | View, item: Callable[[Buffer], Any]
) -> None:
    with out.loop(count) as counter:
        store(out, item_at(slot, counter.buffer), item(counter.buffer))


def read(value: Any, array_of: Callable[[View], Any], at: Sizes = ()) -> Any:
    """The Python value that a slot holds after a call."""
    if isinstance(value, View):
        return array_of(value)[(*at, ...)].copy() if at else array_of(value)
    if isinstance(value, Number):
        return array_of(value.place)[at].item()
    if isinstance(value, Maybe):
        if array_of(value.present)[at]:
            return read(value.value, array_of, at)
        return map_leaves(lambda leaf: np.empty(leaf.shape, leaf.dtype), value.blank)
    if isinstance(value, Stored):
        return [read(value.item, array_of, (*at, i)) for i in range(array_of(value.length)[at])]
    if isinstance(value, dict):
        return {key: read(item, array_of, at) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)([read(item, array_of, at) for item in value])
    return value
