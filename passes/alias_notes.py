"""The `alias` pass: says in comments which values may share memory, and what each node writes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

import attrs

from irc.ir.dataflow import defined_in
from irc.ir.nodes import Graph, Node, Origin, Value
from irc.ir.rewrite import Rewriter
from irc.passes.alias import AliasAnalysis, Memory

_MOST_LISTED = 6


def note_aliases(graph: Graph) -> Graph:
    out = _Noting(graph)
    return out.run(graph).replace(origin=out.noted(graph.origin, graph.inputs))


class _Noting(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.analysis = AliasAnalysis(graph)
        self.members: defaultdict[Memory, list[Value]] = defaultdict(list)
        for value in (*graph.inputs, *defined_in(graph.nodes)):
            if value.type.mutable:
                self.members[self.analysis.memory(value)].append(value)
        self.order = {memory: i for i, memory in enumerate(self.members)}

    def visit(self, node: Node) -> Sequence[Value]:
        written = "" if node.blocks else self._written_by(self.original)
        return self.keep(attrs.evolve(node, origin=self.noted(node.origin, node.outputs, written)))

    def noted(
        self, origin: Origin | None, defined: Sequence[Value], written: str = ""
    ) -> Origin | None:
        notes = [f"writes {written}"] if written else []
        for value in (value for value in defined if value.type.mutable):
            memory = self.analysis.memory(value)
            related = {"alias": {memory}, "contain": self.analysis.contents(value) - {memory}}
            for verb, memories in related.items():
                if others := self._listed(memories, but=value):
                    notes.append(f"{value} may {verb} {others}")
        return (origin or Origin("", None))._replace(note="; ".join(notes)) if notes else origin

    def _written_by(self, node: Node) -> str:
        if self.analysis.writes_everything(node):
            return "any tensor"
        return self._listed(self.analysis.written(node))

    def _listed(self, memories: Iterable[Memory], but: Value | None = None) -> str:
        known = sorted((m for m in memories if m in self.order), key=self.order.__getitem__)
        found = [v for m in known for v in self.members[m][: _MOST_LISTED + 2] if v is not but]
        return ", ".join(map(str, found[:_MOST_LISTED])) + ", ..." * (len(found) > _MOST_LISTED)
