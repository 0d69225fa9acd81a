"""Ops that write a list or a dict.

Each `functional` script gives the new container, then the op's other results.
"""

from __future__ import annotations

from typing import Any

from irc.ops.containers import moves
from irc.script import aten, internal


@moves("{0}.append({1})", "aten::append.t(t[](a!) self, t el) -> t[](a!)").functional
def append(self: Any, el: Any) -> Any:
    return internal.append(self, el)


@moves("{0}.insert({1}, {2})", "aten::insert.t(t[](a!) self, int idx, t el) -> ()").functional
def insert(self: Any, idx: int, el: Any) -> Any:
    return internal.insert(self, idx, el)


@moves(
    "{0}.extend({1})",
    "aten::extend.t(t[](a!) self, t[] other) -> ()",
    "aten::add_.t(t[](a!) self, t[] b) -> t[](a!)",
).functional
def extend(self: Any, other: Any) -> Any:
    return aten.add(self, other)


@moves(
    "{0}.__setitem__({1}, {2})",
    "aten::_set_item.t(t[](a!) l, int idx, t el) -> t[](a!)",
    "aten::_set_item(Dict({key}, t)(a!) l, {key} idx, t v) -> ()",
).functional
def set_item(self: Any, place: Any, el: Any) -> Any:
    return internal.set_item(self, place, el)


@moves(
    "{0}.__delitem__({1})",
    "aten::Delete.t(t[](a!) self, int idx) -> ()",
    "aten::Delete(Dict({key}, t)(a!) self, {key} key) -> ()",
).functional
def delete(self: Any, place: Any) -> Any:
    return internal.delete(self, place)


@moves(
    "{0}.pop({1})",
    "aten::pop.t(t[](a!) self, int idx=-1) -> t",
    "aten::pop(Dict({key}, t)(a!) self, {key} key) -> t",
).functional
def pop(self: Any, place: Any) -> Any:
    item = self[place]
    return internal.delete(self, place), item


@moves(
    "{0}.pop({1}, {2})", "aten::pop(Dict({key}, t)(a!) self, {key} key, t default_value) -> t"
).functional
def pop_or_default(self: Any, key: Any, default_value: Any) -> Any:
    if key in self.keys():
        return pop(self, key)
    return self, default_value


@moves(
    "{0}.setdefault({1}, {2})",
    "aten::setdefault(Dict({key}, t)(a!) self, {key} key, t default_value) -> t",
).functional
def set_default(self: Any, key: Any, default_value: Any) -> Any:
    if key not in self.keys():
        self[key] = default_value
    return self, self[key]


@moves(
    "{0}.update({1})", "aten::update(Dict({key}, t)(a!) self, Dict({key}, t) to_add) -> ()"
).functional
def update(self: Any, to_add: Any) -> Any:
    for key in to_add:
        self[key] = to_add[key]
    return self


@moves("{0}.reverse()", "aten::reverse.t(t[](a!) self) -> ()").functional
def reverse(self: Any) -> Any:
    return self[::-1]


@moves("{0}.clear()", "aten::clear.t(t[](a!) self) -> ()").functional
def clear_list(self: Any) -> Any:
    return self[:0]


@moves("{0}.clear()", "aten::clear(Dict({key}, t)(a!) self) -> ()").functional
def clear_dict(self: Any) -> Any:
    for key in self.keys():
        self = internal.delete(self, key)
    return self


@moves("{0}.__imul__({1})", "aten::mul_.t(t[](a!) l, int n) -> t[](a!)").functional
def repeat(self: Any, n: int) -> Any:
    return self * n


_PLAIN = ("int", "float", "bool", "str")


@moves(
    "{0}.remove({1})", *(f"aten::remove.{t}({t}[](a!) self, {t} el) -> ()" for t in _PLAIN)
).functional
def remove(self: Any, el: Any) -> Any:
    return internal.delete(self, self.index(el))


@moves(
    "{0}.sort(reverse={1})",
    *(f"aten::sort.{t}({t}[](a!) self, bool reverse=False) -> ()" for t in _PLAIN),
).functional
def sort(self: Any, descending: bool) -> Any:
    return sorted(self)[::-1] if descending else sorted(self)
