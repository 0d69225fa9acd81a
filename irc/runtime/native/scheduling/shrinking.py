"""Shrinks the buffers that fusion has confined to one trip of a loop."""

from __future__ import annotations

from collections import Counter, defaultdict

import attrs

from irc.runtime.native.scheduling.footprints import footprint, in_step
from irc.runtime.native.statements import Assign, Nest
from irc.runtime.native.views import Buffer, Role, View


def shrink(top: Nest, uses: Counter[Buffer]) -> None:
    """Give each buffer that lives within one trip of a loop only the room for that trip."""
    places: dict[Buffer, list[tuple[View, tuple[Nest, ...]]]] = defaultdict(list)
    assigns: list[Assign] = []

    def collect(nest: Nest, path: tuple[Nest, ...]) -> None:
        for child in nest.body:
            if isinstance(child, Nest):
                collect(child, (*path, child))
            elif isinstance(child, Assign):
                assigns.append(child)
                for view in child.touches():
                    places[view.buffer].append((view, path))

    collect(top, (top,))
    starts = Counter(a.target.buffer for a in assigns if a.combine)
    origins: dict[Buffer, int] = {}
    for buffer, found in places.items():
        # Clearing a sum added one use.
        local = len(found) - starts[buffer] == uses[buffer] and buffer.role in (
            Role.TEMPORARY,
            Role.STAND_IN,
        )
        if not local or any(view.terms or view.indirect or not view.shape for view, _ in found):
            continue
        for depth, nests in enumerate(zip(*(path for _, path in found))):
            if len(set(nests)) > 1:
                break
            prints = [footprint(view, depth, nests[0].extent) for view, _ in found]
            hull = prints[0]._replace(
                low=min(p.low for p in prints), high=max(p.high for p in prints)
            )
            if not all(in_step(hull, each) for each in prints):
                break
            origins[buffer] = hull.low
            buffer.within, buffer.size = depth + 1, hull.high - hull.low + 1

    def shrunk(view: View) -> View:
        if view.indirect:
            return attrs.evolve(view, indirect=shrunk(view.indirect))
        if view.buffer not in origins:
            return view
        depth, start = view.buffer.within, origins[view.buffer]
        return view.restrided(view.shape, (0,) * depth + view.strides[depth:], -start)

    for assign in assigns:
        changed = assign.mapped(shrunk)
        assign.target, assign.operands = changed.target, changed.operands
