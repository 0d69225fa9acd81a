"""Turns `as_strided` and its kin into indexing, where the operand's layout is certain."""

from __future__ import annotations

from collections.abc import Sequence

from irc.ir.nodes import NONE, Graph, Node, Value, literal, walk
from irc.ir.op import Sharing
from irc.ir.rewrite import Rewriter
from irc.ops.strided import ON_ROW_MAJOR
from irc.passes.functionalize.conflicts import Conflicts
from irc.passes.functionalize.layout import Layouts
from irc.script import Tensor
from irc.script.templates import Expander, run_script


def resolve_strides(graph: Graph) -> Graph:
    """Needs a graph without objects, before its writes are removed: that changes layouts."""
    if not _readers(graph):
        return graph
    graph = Expander(pure=False).run(graph)  # Constants become literals.
    layouts = Layouts(Conflicts(graph, lambda type_: False))
    certain = {node for node in _readers(graph) if _is_certain(node, layouts)}
    out = _Indexer(certain)
    counted_from = {node.inputs[0] for node in certain if node.inputs[-1] is not NONE}
    for value in layouts.assumed:
        message = f"the input '{value.name}' must be contiguous, and no view: as_strided reads it"
        run_script(out, _require_plain, [value, literal(value in counted_from), literal(message)])
    return out.run(graph)


def _readers(graph: Graph) -> list[Node]:
    """The strided ops, but for the empty views by which guards compare storages."""
    nodes = list(walk(graph.nodes))
    compared = {value for node in nodes if node.kind == "aten::is_set_to" for value in node.inputs}
    strided = (node for node in nodes if node.kind in ON_ROW_MAJOR and node.op.pure)
    return [node for node in strided if node.outputs[0] not in compared]


def _is_certain(node: Node, layouts: Layouts) -> bool:
    source = layouts.defs.get(node.inputs[0])
    may_start_late = source is not None and source.op.sharing is not Sharing.FRESH
    if may_start_late and node.inputs[-1] is not NONE:
        return False  # An explicit offset counts from the start of the storage.
    return layouts.is_contiguous(node.inputs[0])


def _require_plain(tensor: Tensor, at_start: bool, message: str) -> None:
    if not tensor.is_contiguous() or (at_start and tensor.storage_offset() != 0):
        raise ValueError(message)


class _Indexer(Rewriter):
    def __init__(self, certain: set[Node]) -> None:
        super().__init__(pure=False)
        self.certain = certain

    def visit(self, node: Node) -> Sequence[Value]:
        if self.original not in self.certain:
            return self.keep(node)
        return run_script(self, ON_ROW_MAJOR[node.kind], node.inputs, named=[node.outputs[0].name])
