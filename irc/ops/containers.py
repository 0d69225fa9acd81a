"""Lists and dicts.

Functionalization turns each op that writes into an `irc::` op that gives a changed copy, and
lowering turns that back. The gradient of a `T[]` is a list of the same length whose items may be
None. That of a dict may also lack keys.
"""

from __future__ import annotations

from typing import Any

from irc.ir import types
from irc.ir.builder import Builder
from irc.ir.emitter import LONGEST_FOLDED_LIST, UNKNOWN, constant
from irc.ir.nodes import Value, literal
from irc.ir.op import Sharing
from irc.ir.types import Type
from irc.ops.gradients import add_gradients, identity_rule, no_gradients
from irc.ops.registry import Declaration, declare
from irc.ops.scalars import plain
from irc.script import Rule, internal, macro, original

_KEYS = ("str", "int", "bool", "float")


def moves(python: str | None, *schemas: str, **facts: Any) -> Declaration:
    """An op that moves items without looking at them. `{key}` stands for each type of key."""
    keyed = [s.format(key=key) for s in schemas for key in (_KEYS if "{key}" in s else ("",))]
    return declare(*keyed, python=python, sharing=Sharing.HOLDS, **facts)


def _short_items(out: Builder, self: Value) -> list[Value] | None:
    items = out.known_items(self)
    return list(items) if items is not None and len(items) < LONGEST_FOLDED_LIST else None


def _grown(extra: int) -> Any:
    """Typing for a list that gains its last operand, and `extra` in length."""

    def typing(self: Value, *operands: Value) -> Type:
        item = types.join(self.type.item, operands[-1].type)
        if self.type.kind == "Dict":
            return types.dict_of(self.type.args[0], item)
        length = self.type.length
        return types.list_of(
            item, length + extra if length and length < LONGEST_FOLDED_LIST else None
        )

    return typing


def _storing(kind: str, method: str) -> Any:
    """The fold of an op that stores its last operand: on known items, Python's `method` does it.
    Containers are invariant, so one whose items are too narrow is widened first."""

    def fold(out: Builder, self: Value, *operands: Value) -> Value | None:
        *where, new = operands
        item = types.join(self.type.item, new.type)
        new = out.coerce(new, item)
        items, place = _short_items(out, self), [constant(value) for value in where]
        if items is not None and all(
            type(i) is int and -len(items) <= i < len(items) for i in place
        ):
            items = [out.coerce(old, item) for old in items]
            getattr(items, method)(*place, new)
            return out.make_list(items, item.erased, self.name)
        wide = out.coerce(self, types.make(self.type.kind, (*self.type.args[:-1], item)))
        return None if (wide, new) == (self, operands[-1]) else out.call(kind, wide, *where, new)

    return fold


# Reading

plain(
    "aten::len.t(t[] a) -> int",
    "len({0})",
    query=True,
    fold=lambda out, a: None if a.type.length is None else literal(a.type.length),
)
for _key in _KEYS:
    plain(f"aten::len(Dict({_key}, t) self) -> int", "len({0})", query=True)
    plain(f"aten::keys(Dict({_key}, t) self) -> {_key}[]", "list({0})", query=True)
    plain(f"aten::__contains__(Dict({_key}, t) dict, {_key} key) -> bool", "{1} in {0}")

get_item = moves("{0}[{1}]", "aten::__getitem__.t(t[] list, int idx) -> t")
get_entry = moves("{0}[{1}]", "aten::__getitem__(Dict({key}, t) self, {key} key) -> t")
get_optional = moves("{0}.get({1})", "aten::get(Dict({key}, t) self, {key} key) -> t?")


@get_item.fold
def known_item(out: Builder, self: Value, index: Value) -> Value | None:
    items, position = out.known_items(self), constant(index)
    if position is UNKNOWN:
        return None
    if items is not None and -len(items) <= position < len(items):
        return items[position]
    sized = out.definition(self, "aten::size")
    shape = sized.inputs[0].type.shape if sized else None
    size = shape[position] if shape and -len(shape) <= position < len(shape) else None
    return None if size is None else literal(size)


@get_item.rule
@get_entry.rule
@get_optional.rule
def read(self: Any, place: Any) -> Rule:
    def backward(grad: Any) -> Any:
        return internal.set_item(no_gradients(self), place, grad)

    return original(), backward


@get_item.accumulate
def add_to_item(total: Any, grad: Any, self: Any, index: int) -> Any:
    total[index] = add_gradients(total[index], grad)
    return total


@get_entry.accumulate
@get_optional.accumulate
def add_to_entry(total: Any, grad: Any, self: Any, key: Any) -> Any:
    total[key] = add_gradients(total.get(key), grad)
    return total


@moves(None, "aten::get(Dict({key}, t) self, {key} key, t default_value) -> t").decomposition
def get_or_default(self: Any, key: Any, default_value: Any) -> Any:
    return self[key] if key in self.keys() else default_value


@moves(None, "aten::values(Dict({key}, t) self) -> t[]").decomposition
def values(self: Any) -> Any:
    return [self[key] for key in self]


@moves(None, "aten::items(Dict({key}, t) self) -> (({key}, t)[])").decomposition
def items(self: Any) -> Any:
    return [(key, self[key]) for key in self]


@macro
def _dict_for(out: Builder, pairs: Value) -> Value:
    return out.make_dict([], types.dict_of(*pairs.type.item.erased.args))


@moves(None, "aten::dict(({key}, t)[] inputs) -> Dict({key}, t)").decomposition
def from_pairs(pairs: Any) -> Any:
    found = _dict_for(pairs)
    for key, item in pairs:
        found[key] = item
    return found


# Changed copies

appended = moves(
    "[*{0}, {1}]",
    "irc::append(t[] self, t el) -> t[]",
    typing=_grown(1),
    fold=_storing("irc::append", "append"),
    in_place="aten::append",
)
inserted = moves(
    "[*{0}[:{1}], {2}, *{0}[{1}:]]",
    "irc::insert(t[] self, int idx, t el) -> t[]",
    typing=_grown(1),
    fold=_storing("irc::insert", "insert"),
    in_place="aten::insert",
)
_REPLACING = dict(
    typing=_grown(0), fold=_storing("irc::set_item", "__setitem__"), in_place="aten::_set_item"
)
with_item = moves("replaced({all})", "irc::set_item(t[] self, int idx, t el) -> t[]", **_REPLACING)
with_entry = moves(
    "replaced({all})",
    "irc::set_item(Dict({key}, t) self, {key} key, t el) -> Dict({key}, t)",
    **_REPLACING,
)
without_item = moves(
    "deleted({all})", "irc::delete(t[] self, int idx) -> t[]", in_place="aten::Delete"
)
without_entry = moves(
    "deleted({all})",
    "irc::delete(Dict({key}, t) self, {key} key) -> Dict({key}, t)",
    in_place="aten::Delete",
)
joined = moves("{0} + {1}", "aten::add.t(t[] a, t[] b) -> t[]", in_place="aten::extend")
sliced = moves(
    "{0}[{1}:{2}:{3}]", "aten::slice.t(t[] l, int? start=None, int? end=None, int step=1) -> t[]"
)
repeated = moves("{0} * {1}", "aten::mul.left_t(t[] l, int n) -> t[]")
moves(
    "{0}.copy()",
    "aten::list.t(t[] l) -> t[]",
    "aten::copy.t(t[] self) -> t[]",
    "aten::copy(Dict({key}, t) self) -> Dict({key}, t)",
    "aten::dict(Dict({key}, t) self) -> Dict({key}, t)",
    fold=lambda out, self: self,
)


@appended.rule
def append_rule(self: Any, el: Any) -> Rule:
    def backward(grad: Any) -> Any:
        item = grad[-1]  # Read first, so that the list can then change in place.
        return internal.delete(grad, -1), item

    return original(), backward


@inserted.rule
def insert_rule(self: Any, idx: int, el: Any) -> Rule:
    def backward(grad: Any) -> Any:
        length = len(grad) - 1
        place = max(idx + length, 0) if idx < 0 else min(idx, length)
        item = grad[place]
        return internal.delete(grad, place), item

    return original(), backward


@with_item.rule
def set_item_rule(self: Any, idx: int, el: Any) -> Rule:
    def backward(grad: Any) -> Any:
        item = grad[idx]
        return internal.set_item(grad, idx, None), item

    return original(), backward


@with_entry.rule
def set_entry_rule(self: Any, key: Any, el: Any) -> Rule:
    def backward(grad: Any) -> Any:
        item = grad.get(key)
        return internal.set_item(grad, key, None), item

    return original(), backward


@without_item.fold
def known_deletion(out: Builder, self: Value, index: Value) -> Value | None:
    items, position = _short_items(out, self), constant(index)
    if items is None or position is UNKNOWN or not -len(items) <= position < len(items):
        return None
    del items[position]
    return out.make_list(items, self.type.item.erased, self.name)


@without_item.rule
def delete_item_rule(self: Any, idx: int) -> Rule:
    def backward(grad: Any) -> Any:
        return internal.insert(grad, idx + len(grad) + 1 if idx < 0 else idx, None)

    return original(), backward


without_entry.rule(identity_rule)


@joined.typing
def joined_type(first: Value, second: Value) -> Type:
    lengths = (first.type.length, second.type.length)
    length = None if lengths[0] is None or lengths[1] is None else lengths[0] + lengths[1]
    return types.list_of(types.join(first.type.item, second.type.item), length)


@joined.fold
def known_join(out: Builder, first: Value, second: Value) -> Value | None:
    head, tail = _short_items(out, first), _short_items(out, second)
    if head is not None and tail is not None:
        return out.make_list(head + tail, types.join(first.type.item, second.type.item).erased)
    if tail is None or (tail and not second.type.holds_tensor):
        return second if head == [] else None
    for item in tail:  # `outputs += [h]` in a loop then costs one item, backward too.
        first = out.call("irc::append", first, item, name=first.name)
    return first


@joined.rule
def join_rule(a: Any, b: Any) -> Rule:
    def backward(grad: Any) -> Any:
        return grad[: len(a)], grad[len(a) :]

    return original(), backward


@sliced.fold
def known_slice(out: Builder, self: Value, *bounds: Value) -> Value | None:
    known = [constant(bound) for bound in bounds]
    items = None if UNKNOWN in known or known[2] == 0 else out.items(self)
    return None if items is None else out.make_list(items[slice(*known)], self.type.item.erased)


@sliced.rule
def slice_rule(l: Any, start: int | None, end: int | None, step: int) -> Rule:
    def backward(grad: Any) -> Any:
        total = no_gradients(l)
        for place, item in zip(list(range(len(l)))[start:end:step], grad):
            total[place] = item
        return total

    return original(), backward


@repeated.fold
def known_repetition(out: Builder, self: Value, count: Value) -> Value | None:
    items, times = out.known_items(self), constant(count)
    if items is None or times is UNKNOWN or len(items) * times > LONGEST_FOLDED_LIST:
        return None
    return out.make_list(items * times, self.type.item.erased)


@repeated.rule
def repeat_rule(l: Any, n: int) -> Rule:
    def backward(grad: Any) -> Any:
        total = no_gradients(l)
        for index, item in enumerate(grad):
            total[index % len(l)] = add_gradients(total[index % len(l)], item)
        return total

    return original(), backward


@moves(None, "aten::mul.right_(int n, t[] l) -> t[]").decomposition
def repeat_on_the_right(n: int, l: Any) -> Any:
    return l * n


# Lists of plain data

for _item in ("int", "float", "bool", "str"):
    plain(f"aten::index({_item}[] self, {_item} el) -> int", "{0}.index({1})")
    plain(f"aten::count({_item}[] self, {_item} el) -> int", "{0}.count({1})")
    plain(f"aten::sorted({_item}[] input) -> {_item}[]", "sorted({0})")
    plain(f"aten::any({_item}[] self) -> bool", "any({0})")
    if _item != "bool":
        plain(f"aten::__contains__({_item}[] l, {_item} item) -> bool", "{1} in {0}")
    if _item != "str":
        plain(f"aten::all({_item}[] self) -> bool", "all({0})")
        plain(f"prim::min({_item}[] self) -> {_item}", "min({0})")
        plain(f"prim::max({_item}[] self) -> {_item}", "max({0})")
        for _name in ("min", "max"):
            plain(f"prim::{_name}({_item}[] l, {_item}[] r) -> {_item}[]", _name + "({0}, {1})[:]")
        plain(f"aten::sum({_item}[] self) -> {'float' if _item == 'float' else 'int'}", "sum({0})")
