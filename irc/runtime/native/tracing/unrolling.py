"""Which loops are unrolled. That costs code, but lets sizes differ from trip to trip."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from irc.ir.nodes import Block, Graph, Literal, Node, Value
from irc.ir.op import Sharing
from irc.runtime.native.tracing.storage import Tape, leaves

_RANK_TRIPS = 6  # Of a loop that may make a view for each dimension.
_SHORT_TRIPS = 16  # Of one over a list of numbers, which are often sizes.
_FREE_TRIPS = 64  # Of a loop that only works out sizes or cuts a tensor, and so needs no code.
_LAYER_TRIPS = 256  # Of a loop over a list of tensors, which may differ in size.


class _Body(NamedTuple):
    has_tensors: bool
    computes: bool  # Whether it makes more than views and lists of them.
    slices: bool
    indexed: frozenset[Value]  # The lists and dicts that it picks from.
    written: frozenset[Value]


class Unrolling:
    def __init__(self, graph: Graph, arrays: int, trips: int, statements: int) -> None:
        """Any loop may be unrolled up to so many `trips` and `statements`."""
        self.statements = statements
        self._inputs, self._arrays, self._trips = frozenset(graph.inputs), arrays, trips
        self._bodies: dict[Block, _Body] = {}

    def most_trips(self, block: Block, env: Mapping[Value, Any]) -> int:
        body = self._summary(block)
        picked = [v.value if isinstance(v, Literal) else env.get(v) for v in body.indexed]
        at_hand = [items for items in picked if isinstance(items, (list, tuple, dict))]
        if body.computes or any(isinstance(env.get(value), Tape) for value in body.written):
            most = _SHORT_TRIPS if at_hand or not body.has_tensors else 1
        elif at_hand or not body.has_tensors or body.indexed & self._inputs:
            most = _FREE_TRIPS + self._arrays
        else:
            most = _FREE_TRIPS if body.slices else _RANK_TRIPS
        if any(map(leaves, at_hand)):
            most += _LAYER_TRIPS
        return max(most, self._trips)

    def _summary(self, block: Block) -> _Body:
        if block not in self._bodies:
            parts = [_alone(node) for node in block.nodes]
            parts += [self._summary(inner) for node in block.nodes for inner in node.blocks]
            self._bodies[block] = _Body(
                any(part.has_tensors for part in parts),
                any(part.computes for part in parts),
                any(part.slices for part in parts),
                frozenset().union(*(part.indexed for part in parts)),
                frozenset().union(*(part.written for part in parts)),
            )
        return self._bodies[block]


def _alone(node: Node) -> _Body:
    has_tensors = any(value.type.holds_tensor for value in node.outputs)
    computes = has_tensors and bool(node.op.schema) and node.op.sharing is Sharing.FRESH
    picks = node.kind == "aten::__getitem__" and not isinstance(node.inputs[1], Literal)
    indexed, written = node.inputs[:picks], [node.inputs[place] for place in node.op.writes]
    return _Body(
        has_tensors, computes, node.kind == "aten::slice", frozenset(indexed), frozenset(written)
    )


def attempts(graph: Graph, arrays: int) -> list[Unrolling]:
    """Ever bolder ones, for a graph that is given so many arrays."""
    limits = [(1, 6000), (16, 6000), (512 + arrays, 6000 + 32 * arrays)]
    return [
        Unrolling(graph, arrays, *pair) for pair in limits[: 3 if graph.uses("prim::Loop") else 1]
    ]
