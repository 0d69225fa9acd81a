"""Which part of a loop's body backward can run again, and what must stay on a tape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from irc.ir.builder import Builder
from irc.ir.deadcode import prune
from irc.ir.nodes import ONE, ZERO, Block, Node, Value, Values, used_in, walk
from irc.ir.op import CAST, IF
from irc.passes.differentiate import buffers
from irc.passes.differentiate.masks import from_its_mask
from irc.passes.differentiate.tapes import Carry, counted_loop, tape


class Replay(NamedTuple):
    """How a loop's body gives again what backward needs of a trip."""

    nodes: Sequence[Node]
    state: dict[Value, Value]  # The carries that they need, and each one's next value.
    replayed: list[Value]  # What they give to backward.
    taped: list[Value]  # What forward must keep of every trip, for them or for backward.


def plan_replay(body: Block, nodes: Sequence[Node], saved: Sequence[Value]) -> Replay | None:
    """`nodes` are the body's, with all that gives the `saved` values. None if nothing is gained."""
    filled = buffers.filled(body.inputs, nodes)  # A checkpoint of one would copy all of its rows.
    lost = [value for value in body.inputs if value in filled]
    again = []
    for node in nodes:
        redone, unique = (None, node.outputs) if buffers.reads_any(node, filled) else _redo(node)
        again += [redone] if redone else []
        lost += unique
    gone = set(lost)
    replayed = [value for value in saved if value not in gone]

    # Pruning a loop that tapes them finds the nodes and the carries that they depend on.
    out = Builder()
    tapes = [tape(out, value) for value in replayed]
    pairs = zip(body.inputs[1:], body.outputs[1:])
    carries = [Carry(ZERO, p, v, Value(p.type, p.name)) for p, v in pairs if p not in gone]
    probe = counted_loop(ONE, body.inputs[0], [*again, *out.nodes], carries + tapes, None)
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


def _redo(node: Node) -> tuple[Node | None, Values]:
    """A node that gives some of the results again, and the others, which it may read."""
    if all(inner.op.pure or not inner.outputs for inner in walk([node])):
        return node, ()
    if node.op is IF:
        return _redo_branch(node)
    redone = from_its_mask(node)
    return redone, node.outputs[1:] if redone else node.outputs


def _redo_branch(node: Node) -> tuple[Node | None, Values]:
    """A branch can run again if it yields all that it draws, as `if training: dropout` does."""
    drawn: set[int] = set()
    arms: list[list[Node]] = [[] for _ in node.blocks]
    for block, arm in zip(node.blocks, arms):
        for inner in block.nodes:
            redone, unique = _redo(inner)
            for value in unique:
                if value not in block.outputs:
                    return None, node.outputs
                drawn.add(place := block.outputs.index(value))
                arm.append(Node(CAST, (node.outputs[place],), (value,), inner.origin))
            arm += [redone] if redone else []

    def rest(values: Values) -> Values:
        return tuple(value for i, value in enumerate(values) if i not in drawn)

    blocks = tuple(Block((), tuple(arm), rest(b.outputs)) for b, arm in zip(node.blocks, arms))
    again = Node(IF, node.inputs, rest(node.outputs), node.origin, (), blocks)
    return again, tuple(node.outputs[i] for i in sorted(drawn))
