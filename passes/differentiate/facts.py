"""What the derivative's driver knows of forward values beyond their types.

Scripted graphs have neither shapes nor dtypes, but it is often plain that two values have the
same. Each value then has a *leader*, which answers for it, and no code undoes a broadcast or a
promotion that cannot have happened.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from irc.ir import types
from irc.ir.dtypes import DType
from irc.ir.nodes import Literal, Node, Value
from irc.ir.op import LOOP, remember
from irc.ops.inference import same
from irc.passes.requires_grad import differentiable_inputs

_MOST_COVERED = 16  # Keeps the sets below, and so the time for each node, bounded.
_PROMOTIONS: dict[tuple[Any, ...], tuple[DType | None, ...]] = {}


class Facts:
    def __init__(self, inputs: Sequence[Value], nodes: Sequence[Node]) -> None:
        self.depth: dict[Value, int] = dict.fromkeys(inputs, 0)  # Of the block that defines it.
        self.shape_leader: dict[Value, Value] = {}
        self.dtype_leader: dict[Value, Value] = {}
        self.counters: set[Value] = set()
        self.loop_of: dict[Value, Node] = {}  # For the parameters of loop bodies.
        self._floating: set[Value] = set()
        self._covers: dict[Value, set[Value]] = {}  # The leaders that broadcast to this one.
        self._note(nodes, 0)

    def is_floating(self, value: Value) -> bool:
        """Whether it holds floats in every run."""
        if value.type.dtype is not None:
            return value.type.dtype.is_float
        return self.dtype_leader.get(value, value) in self._floating

    def same_shape(self, first: Value, second: Value) -> bool:
        leader, shape = self.shape_leader.get, first.type.shape
        if leader(first, first) is leader(second, second):
            return True
        return shape is not None and None not in shape and shape == second.type.shape

    def same_dtype(self, first: Value, second: Value) -> bool:
        if first.type.dtype is not None:
            return first.type.dtype is second.type.dtype
        return self.dtype_leader.get(first, first) is self.dtype_leader.get(second, second)

    def _note(self, nodes: Sequence[Node], depth: int) -> None:
        depths = self.depth
        for node in nodes:
            for value in node.outputs:
                depths[value] = depth
            for block in node.blocks:
                depths.update(dict.fromkeys(block.inputs, depth + 1))
                self._note(block.nodes, depth + 1)
            op = node.op
            if op is LOOP:
                self.counters.add(node.blocks[0].inputs[0])
                self.loop_of.update(dict.fromkeys(node.blocks[0].inputs, node))
            elif op.typing and node.outputs[0].type.kind == "Tensor":
                result = node.outputs[0]
                if op.typing is same:
                    self._follow(result, node.inputs[0])
                elif op.pointwise:
                    self._note_shape(node, result)
                if result.type.dtype is None and op.typing is not same:
                    self._note_dtype(node, result)
                if op.uniform and depth == 0 and self.is_floating(result):
                    operands = differentiable_inputs(node)
                    self._floating.update(self.dtype_leader.get(v, v) for v in operands)

    def _follow(self, result: Value, operand: Value) -> None:
        self.shape_leader[result] = self.shape_leader.get(operand, operand)
        self.dtype_leader[result] = self.dtype_leader.get(operand, operand)

    def _note_shape(self, node: Node, result: Value) -> None:
        leader = self.shape_leader.get
        found = [leader(v, v) for v in node.inputs if v.type.holds_tensor and v.type.shape != ()]
        for candidate in found:
            covered = self._covers.get(candidate, ())
            if all(other is candidate or other in covered for other in found):
                if candidate.type.kind == "Tensor":
                    self.shape_leader[result] = candidate
                return
        covers = set(found).union(*[self._covers.get(other, ()) for other in found])
        self._covers[result] = covers if len(covers) <= _MOST_COVERED else set(found)

    def _note_dtype(self, node: Node, result: Value) -> None:
        operands = [value for value in differentiable_inputs(node) if value.type.holds_tensor]
        if not operands or any(value.type.kind != "Tensor" for value in operands):
            return
        leaders = {self.dtype_leader.get(value, value) for value in operands}
        floating = list(map(self.is_floating, operands))
        from_halves, from_integers = _promotions(node, operands)
        if from_halves is not DType.Half:
            return
        if len(leaders) == 1 and (floating[0] or from_integers is DType.Long):
            self.dtype_leader[result] = leaders.pop()
        elif all(floating) or node.op.pointwise and (any(floating) or from_integers is DType.Float):
            self._floating.add(result)


def _promotions(node: Node, operands: list[Value]) -> tuple[DType | None, ...]:
    """The dtypes that the node gives for operands of float16, and for operands of int64."""
    given = [v if v.__class__ is Literal else (v.type, v in operands) for v in node.inputs]
    key = (node.op, *given)
    if key not in _PROMOTIONS:
        found = tuple(_result_for(node, operands, dtype) for dtype in (DType.Half, DType.Long))
        remember(_PROMOTIONS, key, found)
    return _PROMOTIONS[key]


def _result_for(node: Node, operands: list[Value], dtype: DType) -> DType | None:
    """The dtype of the node's first result, if these operands were all of `dtype`."""
    assert node.op.typing
    probes = {value: Value(types.tensor(dtype, value.type.shape), "") for value in operands}
    try:
        found = node.op.typing(*[probes.get(value, value) for value in node.inputs])
    except (IndexError, ValueError, ZeroDivisionError):
        return None
    return (found[0] if isinstance(found, tuple) else found).dtype
