"""Decides what moves to the heap, and refuses what even the run could not tell."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Sequence

from irc.errors import Error
from irc.ir import op as ops
from irc.ir import types
from irc.ir.nodes import Node, Value, walk
from irc.ir.op import Sharing
from irc.passes.functionalize.conflicts import Conflicts, written_operands
from irc.passes.functionalize.layout import Layouts


class HeapPlan:
    def __init__(self, conflicts: Conflicts) -> None:
        self.conflicts, live = conflicts, conflicts.live
        self.entangled = conflicts.entangled()
        self.start = self._first_entangled()
        moved = walk(conflicts.graph.nodes[self.start :])
        self.makers = [node for node in moved if not self.entangled.isdisjoint(node.outputs)]
        self.writes = [
            node
            for node in conflicts.writes
            if not self.entangled.isdisjoint(written_operands(node))
        ]
        self._write_positions = [live.position[node] for node in self.writes]
        maybe = (node for node in self.makers if node.op.sharing is Sharing.MAYBE)
        self.copying = {node for node in maybe if not self._sharing_shows(node)}
        self._refuse_gradients()
        self.contiguous_inputs = self._assume_layouts(self._depending_on_strides())

    def _first_entangled(self) -> int:
        """How many leading nodes can stay as they are. The guards, which look at the memory of the
        inputs themselves, are among them."""
        live = self.conflicts.live
        start = needed_until = 0
        for index, node in enumerate(self.conflicts.graph.nodes):
            if needed_until < live.position[node]:
                start = index
            if any(inner.op.writes for inner in walk([node])):
                break
            for value in self.entangled.intersection(node.outputs):
                needed_until = max(needed_until, live.last_mention(value))
        return start

    def _sharing_shows(self, node: Node) -> bool:
        """Whether a write could tell if the node's result is its operand's memory or a copy."""
        live, start = self.conflicts.live, self.conflicts.live.position[node]
        holders = self._aliases(node.outputs)
        if any(value not in self.conflicts.defs for value in holders):
            return True  # A loop carries it.
        end = max(map(live.last_use, holders))
        end = max([end, *(s.after for s in live.loops if start < s.start <= end)])
        return bisect_right(self._write_positions, end) > bisect_right(self._write_positions, start)

    def _aliases(self, values: Iterable[Value]) -> set[Value]:
        return self.conflicts.reachable(values, self.conflicts.holds_level)

    def _refuse_gradients(self) -> None:
        for node in self.conflicts.live.position if self.conflicts.level(types.TENSOR) else ():
            asked = {"aten::grad": node.inputs[1:2], "irc::grad": node.inputs[4:]}.get(
                node.kind, ()
            )
            if not self.entangled.isdisjoint(asked):
                raise self._refusal(node, "takes a gradient with respect to what it may change")

    def _depending_on_strides(self) -> list[Node]:
        """The nodes that share memory or not as the strides decide. Any other doubt is refused."""
        found = []
        for node in self.makers:
            op, unsure = node.op, node.op.sharing is Sharing.MAYBE and node not in self.copying
            undecidable = unsure and not (op.view or op.returns_self)
            if undecidable or op.name == "aten::as_strided" or _narrows_union(node):
                raise self._refusal(node, "may share memory with its operand")
            if unsure and op.view:
                found.append(node)
        return found

    def _assume_layouts(self, strided: Sequence[Node]) -> list[Value]:
        """The inputs that must be contiguous for the operands of these nodes to be row-major."""
        if not strided:
            return []
        layouts, readers = Layouts(self.conflicts), {node.inputs[0]: node for node in strided}
        made = [n for n in self.makers if n.op.sharing is Sharing.FRESH and not n.blocks]
        for root in (*self.conflicts.graph.inputs, *(v for node in made for v in node.outputs)):
            read = readers.keys() & self._aliases([root]) if root in self.entangled else ()
            if read and not layouts.is_ordered(root):
                first = next(node for node in strided if node.inputs[0] in read)
                raise self._refusal(first, "shares memory or not, depending on strides")
        return list(layouts.assumed)

    def _refusal(self, node: Node, why: str) -> Error:
        aliases = self._aliases(node.inputs)
        seen = (w for w in self.writes if not aliases.isdisjoint(written_operands(w)))
        write = next(seen, self.writes[0])
        where = f" on line {node.origin.line}" if node.origin else ""
        error = write.error(
            f"cannot tell what {write.kind} changes: {node.kind}{where} {why}",
            "clone the tensor before writing to it, or write the op without the underscore",
        )
        error.others = [node.error(f"{node.kind} {why}")]
        return error

    def may_be_written(self, value: Value) -> bool:
        aliases = self._aliases([value])
        return any(not aliases.isdisjoint(written_operands(write)) for write in self.writes)


def _narrows_union(node: Node) -> bool:
    return node.op is ops.CAST and node.inputs[0].type.kind != "Optional"
