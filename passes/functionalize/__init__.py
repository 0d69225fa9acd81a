"""Turns every write into a pure update, but for final copies into the inputs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial

from irc.ir.builder import Builder
from irc.ir.deadcode import without_dead_code
from irc.ir.nodes import Graph, Node, Value, walk
from irc.ir.op import Op
from irc.ir.rewrite import Rewriter, rewrite
from irc.ir.types import Type
from irc.ops.copies import STRIDE_FREE
from irc.passes import guards
from irc.passes.functionalize.conflicts import Conflicts, Level, written_operands
from irc.passes.functionalize.direct import apply_writes
from irc.passes.functionalize.heap import through_heap
from irc.passes.functionalize.layout import as_views
from irc.passes.outputs import flatten_outputs, split_copies
from irc.script.templates import Expander


def functionalize(graph: Graph, guard_overlap: bool = True) -> Graph:
    """Needs a graph without objects or grad mode. List and dict inputs that it changes become
    updates. With `guard_overlap`, it checks that no written input shares memory with another."""
    guarded = graph.written  # By an earlier run of this pass.
    graph = Expander(False, _hides_writes).run(graph)
    whole = graph.own_outputs
    graph = without_dead_code(flatten_outputs(graph))  # A tuple would tie all its items together.
    depths = {
        _depth(value.type)
        for node in walk(graph.nodes)
        if node.op.writes
        for value in written_operands(node)
    }
    graph = _without_container_writes(graph, depths - {0})
    if 0 in depths:
        graph = _functionalize_level(graph, partial(_is_level, {0}))
        graph = rewrite(graph, _without_strides)
    graph = _with_tuples(graph, [value.type for value in whole])
    return _with_overlap_guard(graph) if guard_overlap and graph.written - guarded else graph


def _with_tuples(graph: Graph, wanted: Sequence[Type]) -> Graph:
    """The inverse of `flatten_outputs`."""
    out, leaves = Builder(pure=False), iter(graph.outputs)

    def packed(type_: Type) -> Value:
        return (
            out.make_tuple(list(map(packed, type_.args))) if type_.kind == "Tuple" else next(leaves)
        )

    outputs = [*map(packed, wanted), *leaves]
    nodes, copies = split_copies(graph)
    return graph.replace(nodes=[*nodes, *out.nodes, *copies], outputs=outputs)


def _hides_writes(op: Op) -> bool:
    return bool(op.writes) and op.functional is None


@lru_cache(maxsize=4096)
def _depth(type_: Type) -> int:
    """How deep lists and dicts nest in a type."""
    return (type_.kind in ("List", "Dict")) + max(map(_depth, type_.args), default=0)


def _is_level(depths: set[int], type_: Type) -> bool:
    return type_.kind in ("Tensor", "List", "Dict") and _depth(type_) in depths


def _without_container_writes(graph: Graph, depths: set[int]) -> Graph:
    if len(depths) > 1:  # One round does, if no container changes while another holds it.
        conflicts = Conflicts(graph, partial(_is_level, depths))
        if not conflicts.found:
            return apply_writes(graph, conflicts)
    # Outermost first: once those are values, it is plain what each of them holds.
    for depth in sorted(depths, reverse=True):
        graph = _functionalize_level(graph, partial(_is_level, {depth}))
    return graph


def _functionalize_level(graph: Graph, level: Level) -> Graph:
    conflicts = Conflicts(graph, level)
    if conflicts.found and (plainer := as_views(graph, conflicts)):
        graph, conflicts = plainer, Conflicts(plainer, level)
    if conflicts.found:
        graph = through_heap(graph, conflicts)
        conflicts = Conflicts(graph, level)
    return apply_writes(graph, conflicts)


def _without_strides(node: Node, out: Rewriter) -> Sequence[Value]:
    if node.kind in STRIDE_FREE and node.op.known:
        return out.apply(STRIDE_FREE[node.kind], node.inputs, (), node.outputs)
    return out.keep(node)


def _with_overlap_guard(graph: Graph) -> Graph:
    """Attributes are taken to be distinct from each other."""
    groups: dict[tuple[bool, bool], list[Value]] = {}
    for value in graph.inputs:
        if value.type.holds_tensor:
            key = (value.name in graph.written, value.name in graph.attributes)
            groups.setdefault(key, []).append(value)
    arguments, attributes = groups.get((True, False), []), groups.get((True, True), [])
    read_arguments, read_attributes = groups.get((False, False), []), groups.get((False, True), [])
    out = Expander(True, lambda op: op.name == "aten::values")
    pairs = (
        (arguments, arguments),
        (arguments, read_arguments + attributes + read_attributes),
        (attributes, read_arguments),
    )
    for written, others in pairs:
        alone = written is others and len(written) == 1 and written[0].type.kind == "Tensor"
        if written and others and not alone:
            guards.overlap_guard(out, written, others)
    return graph.replace(nodes=[*out.nodes, *graph.nodes])
