"""Takes tracing back to the first step that its latest lessons touch. Starting over each time
would cost the square of the number of loops."""

from __future__ import annotations

from typing import Any

from irc.ir.nodes import Graph, walk
from irc.runtime.native.tracing.lists import Lists
from irc.runtime.native.tracing.storage import Tape


class History:
    """Step 0 binds the inputs, and each later one is a node of the graph's outermost block."""

    def __init__(self, graph: Graph, lists: Lists, changed: list[Any]) -> None:
        """`changed` fills with the site of each container that the program writes."""
        self._lists, self._changed = lists, changed
        self._marks: list[tuple[int, int, int, int]] = []  # How much there was before each step.
        self._lengths: list[tuple[Tape, Any]] = []
        self._steps: dict[Any, int] = {}
        for step, outermost in enumerate(graph.nodes, 1):
            for node in walk([outermost]):
                params = [value for block in node.blocks for value in block.inputs]
                for key in (node, *node.outputs, *params):
                    self._steps.setdefault(key, step)

    def begin(self, has_blocks: bool) -> None:
        """Blocks that are left half-way leave the tapes' lengths in disorder."""
        out, tapes = self._lists.out, self._lists.tapes
        self._marks.append((len(out.block), out.count, len(tapes), len(self._changed)))
        self._lengths = [(tape, tape.known) for tape in tapes] if has_blocks else []

    def rewind(self) -> int:
        """Gives the step to take next. No write is undone: its container is made again."""
        refuted = self._lists.lessons.refuted
        step = min(len(self._marks) - 1, *map(self._step_of, refuted))
        refuted.clear()
        while len(self._changed) > self._marks[step][-1]:
            step = min(step, self._step_of(self._changed.pop()))
        out = self._lists.out
        statements, out.count, tapes, _ = self._marks[step]
        del self._marks[step:], out.block[statements:], self._lists.tapes[tapes:]
        self._lists.trips.clear()
        for tape, known in self._lengths:
            tape.known = known
        return step

    def _step_of(self, site: Any) -> int:
        while isinstance(site, tuple):
            site = site[0]
        return self._steps.get(site, 0)
