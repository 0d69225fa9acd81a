"""Checkpoints a loop: O(√n) memory, for one more run of each trip.

Forward keeps the carries at the start of each *segment* of trips. Backward takes the segments last
first: it replays one to fill short tapes, and then undoes its trips. A counted loop has segments
of √n trips. Any other starts one at each square number, which needs no n. What cannot be replayed,
such as a random draw, stays on a full tape.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from irc.ir import types
from irc.ir.builder import Builder
from irc.ir.nodes import ONE, TRUE, ZERO, Block, Node, Value, Values
from irc.ir.op import LOOP
from irc.passes.differentiate.replay import Replay
from irc.passes.differentiate.tapes import (
    Carry,
    counted_loop,
    counting_down,
    tape,
    trip_count,
    with_carries,
)


class Checkpointed(NamedTuple):
    forward: list[Node]  # In place of the loop.
    backward: list[Node]  # In place of its mirror.
    prologue: list[Node]  # For the mirror's body,
    aliases: dict[Value, Value]  # in which these stand for the forward body's values.


def checkpoint(loop: Node, nodes: Sequence[Node], mirror: Node, replay: Replay) -> Checkpointed:
    """`nodes` are the loop's body, and `mirror` is its backward loop."""
    counter, trips = loop.blocks[0].inputs[0], mirror.inputs[0]
    forward, kept, full = _keeping_checkpoints(loop, nodes, trips, replay)

    # One trip of the outer backward loop is one segment. It ends where the last one started.
    before, out = Builder(), Builder()
    before.origin = out.origin = mirror.origin
    segments = before.call("aten::len", kept[counter], name="segments")
    step, end = Value(types.INT, "step"), Value(types.INT, "end")
    segment = counting_down(before, out, segments, step, "segment")
    at_start = _items(out, kept, segment)
    start = at_start[counter]
    length = out.call("aten::sub", end, start, name="length")
    short = _replay_segment(out, counter, length, at_start, full, replay)

    trip = Builder()
    trip.origin = mirror.origin
    place = counting_down(out, trip, length, mirror.blocks[0].inputs[0], "place")
    index = trip.call("aten::add", start, place, name=counter.name)
    aliases = {counter: index, **_items(trip, short, place), **_items(trip, full, index)}

    params, results = _fresh(mirror.outputs), _fresh(mirror.outputs)
    operands = (length, TRUE, *params)
    out.nodes.append(Node(LOOP, operands, results, mirror.origin, mirror.attrs, mirror.blocks))
    carries = [Carry(*each) for each in zip(mirror.inputs[2:], params, results, mirror.outputs)]
    carries.append(Carry(trips, end, start, Value(types.INT, "end")))
    backward = [*before.nodes, counted_loop(segments, step, out.nodes, carries, out.origin)]
    return Checkpointed(forward, backward, trip.nodes, aliases)


def _keeping_checkpoints(
    loop: Node, nodes: Sequence[Node], trips: Value, replay: Replay
) -> tuple[list[Node], dict[Value, Value], dict[Value, Value]]:
    """The forward nodes; the checkpoints of the counter and of each carry; and the full tapes."""
    counter = loop.blocks[0].inputs[0]
    before, head, tail = Builder(), Builder(), Builder()
    before.origin = head.origin = tail.origin = loop.origin
    due = Value(types.INT, "due")  # The trip that starts the next segment.
    state = (counter, *replay.state)
    lists: list[Carry] = []

    def keep() -> list[Value]:
        lists.extend(tape(head, value, "checkpoints") for value in state)
        if trips is loop.inputs[0]:
            root = before.call("aten::sqrt", before.call("prim::max", trips, ONE))
            later = head.call("aten::add", due, before.call("aten::ceil", root, name="interval"))
        else:
            count = head.call("aten::len", lists[0].following)
            later = head.call("aten::mul", count, count)
        return [later, *(carry.following for carry in lists)]

    later, *longer = head.branch(
        head.call("aten::eq", counter, due, name="is_due"),
        keep,
        lambda: [due, *(carry.param for carry in lists)],
    )
    tapes = [tape(tail, value) for value in replay.taped]
    carries = [carry._replace(following=value) for carry, value in zip(lists, longer)]
    carries += [Carry(ZERO, due, later, Value(types.INT, "due")), *tapes]
    carries += trip_count(tail, loop, trips)
    forward = [*before.nodes, with_carries(loop, [*head.nodes, *nodes, *tail.nodes], carries)]
    return forward, _results(state, lists), _results(replay.taped, tapes)


def _replay_segment(
    out: Builder,
    counter: Value,
    length: Value,
    at_start: dict[Value, Value],
    full: dict[Value, Value],
    replay: Replay,
) -> dict[Value, Value]:
    """Add the loop that runs a segment again, and give its tapes."""
    trip = Builder()
    trip.origin = out.origin
    place = Value(types.INT, "place")
    index = trip.call("aten::add", at_start[counter], place, name=counter.name)
    env = {counter: index, **_items(trip, full, index)}
    env.update(zip(replay.state, _fresh(replay.state)))
    trip.nodes += _copied(replay.nodes, env)
    tapes = [tape(trip, env[value]) for value in replay.replayed]
    carries = [
        Carry(at_start[param], env[param], env.get(value, value), Value(param.type, param.name))
        for param, value in replay.state.items()
    ]
    out.nodes.append(counted_loop(length, place, trip.nodes, carries + tapes, out.origin))
    return _results(replay.replayed, tapes)


def _copied(nodes: Sequence[Node], env: dict[Value, Value]) -> tuple[Node, ...]:
    """The nodes with values of their own, since the joint graph has both copies."""

    def defined(values: Values) -> Values:
        env.update(zip(values, _fresh(values)))
        return read(values)

    def read(values: Values) -> Values:
        return tuple(env.get(value, value) for value in values)

    def copy(node: Node) -> Node:
        blocks = [
            Block(defined(b.inputs), _copied(b.nodes, env), read(b.outputs)) for b in node.blocks
        ]
        origin = node.origin and node.origin.recomputed()
        inputs, outputs = read(node.inputs), defined(node.outputs)
        return Node(node.op, inputs, outputs, origin, node.attrs, tuple(blocks))

    return tuple(map(copy, nodes))


def _fresh(values: Iterable[Value]) -> Values:
    return tuple(Value(value.type, value.name) for value in values)


def _results(values: Sequence[Value], carries: Sequence[Carry]) -> dict[Value, Value]:
    return {value: carry.result for value, carry in zip(values, carries)}


def _items(out: Builder, lists: dict[Value, Value], index: Value) -> dict[Value, Value]:
    return {v: out.call("aten::__getitem__", each, index, name=v.name) for v, each in lists.items()}
