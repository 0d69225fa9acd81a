"""Extra carries of a loop, and above all tapes: lists that gain one item a trip."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from irc.ir import types
from irc.ir.builder import Builder
from irc.ir.nodes import ONE, TRUE, ZERO, Block, Node, Origin, Value
from irc.ir.op import LOOP
from irc.passes.differentiate.shares import gradient_name


class Carry(NamedTuple):
    initial: Value
    param: Value
    following: Value
    result: Value


def tape(out: Builder, value: Value, suffix: str = "tape") -> Carry:
    """A list of what `value` is on each trip. `out` is at the end of the loop's body."""
    type_, name = types.list_of(value.type), gradient_name(value, suffix)
    param = Value(type_, name)
    longer = out.call("irc::append", param, value, name=name)
    return Carry(out.make_list([], value.type.erased), param, longer, Value(type_, name))


def trip_count(out: Builder, loop: Node, trips: Value) -> list[Carry]:
    """The carry that gives `trips`, if the loop may stop early."""
    if trips is loop.inputs[0]:
        return []
    count = out.call("aten::add", loop.blocks[0].inputs[0], ONE, name="trips")
    return [Carry(ZERO, Value(types.INT, "trips"), count, trips)]


def with_carries(loop: Node, nodes: Sequence[Node], carries: Sequence[Carry]) -> Node:
    """The loop, with these nodes as its body, and these carries after its own."""
    (body,) = loop.blocks
    initial, params, following, results = zip(*carries) if carries else ((),) * 4
    block = Block(body.inputs + params, tuple(nodes), body.outputs + following)
    inputs, outputs = loop.inputs + initial, loop.outputs + results
    return Node(loop.op, inputs, outputs, loop.origin, loop.attrs, (block,))


def counted_loop(
    trips: Value,
    counter: Value,
    nodes: Sequence[Node],
    carries: Sequence[Carry],
    origin: Origin | None,
) -> Node:
    bare = Node(LOOP, (trips, TRUE), (), origin, (), (Block((counter,), (), (TRUE,)),))
    return with_carries(bare, nodes, carries)


def counting_down(before: Builder, body: Builder, trips: Value, step: Value, name: str) -> Value:
    """The forward trip that a backward loop undoes at `step`. `before` is in front of that loop."""
    return body.call(
        "aten::sub", before.call("aten::sub", trips, ONE, name="last"), step, name=name
    )
