"""The tensors and lists that lowering changes in place. To keep one for backward is to copy it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from irc.ir.dataflow import closure, flows
from irc.ir.nodes import Constant, Node, Value, used_in, walk
from irc.ir.op import Sharing
from irc.passes.copy_plan import takes_over

_GROWING = ("irc::append", "irc::insert", "aten::add")
_WRAPPING = ("aten::remainder",)  # `ring[i % 4]` does not grow with the trips.


def updated(nodes: Sequence[Node]) -> set[Value]:
    """Every value that names something which the nodes update, before or after they do."""
    return _same_objects(nodes, [node.outputs[0] for node in walk(nodes) if node.op.in_place])


def filled(params: Sequence[Value], nodes: Sequence[Node]) -> set[Value]:
    """The carries of a loop that gain an item or a row on each trip, under all their names and
    views. `params` and `nodes` are its body. A part whose place moves is a row, and not one."""
    moving = {value for value in params if not value.type.mutable}
    fills = []
    for node in walk(nodes):
        moves = not moving.isdisjoint(node.inputs)
        if node.op.in_place:
            if moves or (node.kind in _GROWING and node.outputs[0].type.kind == "List"):
                fills.append(node.outputs[0])
        elif moves and node.kind not in _WRAPPING:
            moving.update(value for value in node.outputs if not value.type.holds_tensor)
    found = _same_objects(nodes, [v for v in _same_objects(nodes, fills) if v in params])
    for node in nodes:
        if node.op.sharing is Sharing.VIEW and node.inputs[0] in found:
            if moving.isdisjoint(node.inputs):
                found.update(node.outputs)
    return found


def reads_any(node: Node, values: set[Value]) -> bool:
    return not values.isdisjoint(used_in([node]) if node.blocks else node.inputs)


def _same_objects(nodes: Sequence[Node], starts: Iterable[Value]) -> set[Value]:
    found = set(starts)
    neighbours: defaultdict[Value, list[Value]] = defaultdict(list)
    for node in walk(nodes) if found else ():
        hands_on = node.op.in_place or takes_over(node)
        pairs = [(node.inputs[0], node.outputs[0])] if hands_on else ()
        for before, after in flows(node) if node.blocks else pairs:
            if not isinstance(before, Constant):
                neighbours[before].append(after)
                neighbours[after].append(before)
    return closure(found, neighbours.__getitem__)
