"""Guesses how much memory each forward value holds. Only the ratios matter.

Unknown sizes count as equal, a broadcast result as larger than its operands, and a view as its
base. A part of a tensor and a reduction of it count as smaller than the whole.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from irc.ir.emitter import constant
from irc.ir.nodes import Node, Value
from irc.ir.op import Sharing, View
from irc.passes.differentiate.facts import Facts

SMALLER = 8  # How many times fewer elements a part is taken to have.
_UNKNOWN = 65_536.0  # Elements.
_MAY_BROADCAST = 1.05  # Enough to break a tie, since most such results are no larger.
_FLOAT_BYTES = 4
_EXPANDING = {"aten::expand", "aten::expand_as", "aten::broadcast_to"}
_REDUCING = {
    f"aten::{name}"
    for name in "sum mean prod amax amin max min var std var_mean std_mean logsumexp argmax "
    "argmin any all norm linalg_vector_norm".split()
}


class Sizes:
    def __init__(self, facts: Facts, held: Iterable[Value], nodes: Iterable[Node]) -> None:
        """The caller keeps the `held` inputs anyway. `nodes` are in the order of the text."""
        self._facts = facts
        self._elements: dict[Value, float] = {}
        self._bytes: dict[Value, float] = dict.fromkeys(held, 0.0)  # Of those that share memory.
        self._thin: set[Value] = set()  # They have an axis that is there to be broadcast.
        self._widened: set[Value] = set()
        self.note(nodes)

    def bytes(self, value: Value) -> float:
        """What keeping the value keeps alive."""
        found = self._bytes.get(value)
        if found is None:
            dtype = value.type.dtype
            return self._count(value) * (_FLOAT_BYTES if dtype is None else dtype.itemsize)
        return found

    def _count(self, value: Value) -> float:
        shape = value.type.shape
        if value.type.kind == "Tensor" and shape is not None and None not in shape:
            return math.prod(size or 1 for size in shape)
        return self._elements.get(value, _UNKNOWN)

    def note(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            operands = [value for value in node.inputs if value.type.holds_tensor]
            if not operands or node.blocks:
                continue
            if node.op.pointwise or node.op.random:
                self._note_pointwise(node, operands)
            elif node.op.sharing is not Sharing.FRESH and len(operands) == 1 and node.op.known:
                self._note_shared(node, operands[0])
            elif node.kind in _REDUCING:
                self._elements.update(
                    dict.fromkeys(node.outputs, min(self._count(operands[0]) / SMALLER, _UNKNOWN))
                )

    def _note_pointwise(self, node: Node, operands: list[Value]) -> None:
        largest = max(operands, key=self._count)
        count, widened = self._count(largest), largest in self._widened
        thin = self._thin.issuperset(operands)
        if len(operands) > 1 and node.outputs[0] not in self._facts.shape_leader:
            if thin:  # An outer product.
                count, thin = min(count, _UNKNOWN) * SMALLER, False
            elif not widened:
                count, widened = count * _MAY_BROADCAST, True
        for value in node.outputs:
            self._elements[value] = count
        if thin:
            self._thin.update(node.outputs)
        if widened:
            self._widened.update(node.outputs)

    def _note_shared(self, node: Node, base: Value) -> None:
        op, count = node.op, self._count(base)
        if op.sharing is Sharing.VIEW and node.outputs[0].type.kind == "List":
            pieces = constant(node.inputs[1]) if node.kind == "aten::chunk" else None
            count /= pieces if isinstance(pieces, int) and pieces > 0 else SMALLER
        elif op.view is View.PART and not _is_whole_slice(node):
            count /= SMALLER
        elif node.kind in _EXPANDING:
            count = min(count, _UNKNOWN) * SMALLER
        for value in node.outputs:
            self._elements[value] = max(count, 1)
            if op.sharing is not Sharing.MAYBE:
                self._bytes[value] = self.bytes(base)
        if node.kind == "aten::unsqueeze" or base in self._thin:
            self._thin.update(node.outputs)


def _is_whole_slice(node: Node) -> bool:
    """As the `:` in `x[:, None]` is."""
    if node.kind != "aten::slice":
        return False
    start, end, step = map(constant, node.inputs[2:5])
    return start in (None, 0) and end in (None, (1 << 63) - 1) and step == 1
