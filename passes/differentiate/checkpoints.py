"""Checkpoints a loop: O(√n) memory, for one more run of each trip.

Forward keeps the carries at the start of each *segment* of trips. Backward takes the segments last
first: it replays one to fill short tapes, and then undoes its trips. A counted loop has segments
of √n trips. Any other starts one at each square number, which needs no n. What cannot be replayed,
such as a random draw, stays on a full tape.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from irc.ir import types
from irc.ir.builder import Builder
from irc.ir.deadcode import prune
from irc.ir.nodes import ONE, TRUE, ZERO, Block, Node, Value, Values, used_in, walk
from irc.ir.op import LOOP
from irc.passes.differentiate import buffers
from irc.passes.differentiate.masks import from_its_mask
from irc.passes.differentiate.tapes import Carry, counting_down, tape, trip_count, with_carries


class Replay(NamedTuple):
    """How a loop's body gives again what backward needs of a trip."""

    nodes: Sequence[Node]
    state: dict[Value, Value]  # The carries that they need, and each one's next value.
    replayed: list[Value]  # What they give to backward.
    taped: list[Value]  # What forward must keep of every trip, for them or for backward.


class Checkpointed(NamedTuple):
    forward: list[Node]  # In place of the loop.
    backward: list[Node]  # In place of its mirror.
    prologue: list[Node]  # For the mirror's body,
    aliases: dict[Value, Value]  # in which these stand for the forward body's values.


def plan_replay(body: Block, nodes: Sequence[Node], saved: Sequence[Value]) -> Replay | None:
    """`nodes` are the body's, with all that gives the `saved` values. None if nothing is gained."""
    filled = buffers.filled(body.inputs, nodes)  # A checkpoint of one would copy all of its rows.
    lost = [value for value in body.inputs if value in filled]
    again = []
    for node in nodes:
        if buffers.reads_any(node, filled) or any(
            n.outputs and not n.op.pure for n in walk([node])
        ):
            redone = None if buffers.reads_any(node, filled) else from_its_mask(node)
            again += [redone] if redone else []
            lost += node.outputs[bool(redone) :]
        else:
            again.append(node)
    gone = set(lost)
    replayed = [value for value in saved if value not in gone]

    # Pruning a loop that tapes them finds the nodes and the carries that they depend on.
    out = Builder()
    tapes = [tape(out, value) for value in replayed]
    pairs = zip(body.inputs[1:], body.outputs[1:])
    carries = [Carry(ZERO, p, v, Value(p.type, p.name)) for p, v in pairs if p not in gone]
    probe = _loop(ONE, body.inputs[0], [*again, *out.nodes], carries + tapes, out)
    pruned = prune([probe], [carry.result for carry in tapes], lambda node: False)
    if not pruned:
        return None
    (block,) = pruned[0].blocks
    read = {*used_in(pruned), *saved}
    taped = [value for value in lost if value in read]
    if _weight(taped) >= _weight(saved) or any(v in filled and v not in saved for v in taped):
        return None
    state = dict(zip(block.inputs[1 : -len(tapes)], block.outputs[1:]))
    return Replay(block.nodes[: -len(tapes)], state, replayed, taped)


def _weight(values: Sequence[Value]) -> tuple[int, int]:
    return sum(value.type.holds_float for value in values), len(values)


def checkpoint(loop: Node, nodes: Sequence[Node], mirror: Node, replay: Replay) -> Checkpointed:
    """`nodes` are the loop's body, and `mirror` is its backward loop."""
    counter, trips = loop.blocks[0].inputs[0], mirror.inputs[0]
    forward, kept, full = _keeping_checkpoints(loop, nodes, trips, replay)

    # One trip of the outer backward loop is one segment. It ends where the last one started.
    before, out = Builder(), Builder()
    before.origin = out.origin = mirror.origin
    segments = before.call("aten::len", kept[counter], name="segments")
    step, end = Value(types.INT, "step"), Value(types.INT, "end")
    segment = counting_down(out, segments, step, "segment")
    at_start = _items(out, kept, segment)
    start = at_start[counter]
    length = out.call("aten::sub", end, start, name="length")
    short = _replay_segment(out, counter, length, at_start, full, replay)
    params, results = _fresh(mirror.outputs), _fresh(mirror.outputs)
    operands = (length, TRUE, *params)
    out.nodes.append(Node(LOOP, operands, results, mirror.origin, mirror.attrs, mirror.blocks))
    carries = [Carry(*each) for each in zip(mirror.inputs[2:], params, results, mirror.outputs)]
    carries.append(Carry(trips, end, start, Value(types.INT, "end")))
    backward = [*before.nodes, _loop(segments, step, out.nodes, carries, out)]

    trip = Builder()
    trip.origin = mirror.origin
    place = counting_down(trip, length, mirror.blocks[0].inputs[0], "place")
    index = trip.call("aten::add", start, place, name=counter.name)
    aliases = {counter: index, **_items(trip, short, place), **_items(trip, full, index)}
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
    out.nodes.append(_loop(length, place, trip.nodes, carries + tapes, out))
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


def _loop(
    trips: Value, counter: Value, nodes: Sequence[Node], carries: Sequence[Carry], like: Builder
) -> Node:
    bare = Node(LOOP, (trips, TRUE), (), like.origin, (), (Block((counter,), (), (TRUE,)),))
    return with_carries(bare, nodes, carries)


def _fresh(values: Sequence[Value] | dict[Value, Value]) -> Values:
    return tuple(Value(value.type, value.name) for value in values)


def _results(values: Sequence[Value], carries: Sequence[Carry]) -> dict[Value, Value]:
    return {value: carry.result for value, carry in zip(values, carries)}


def _items(out: Builder, lists: dict[Value, Value], index: Value) -> dict[Value, Value]:
    return {v: out.call("aten::__getitem__", each, index, name=v.name) for v, each in lists.items()}
