"""Which ops an emitted graph may hold.

`aten` keeps composite ops whole. `core` has only primitives, and writes no tensor but for the final
copies into its inputs.
"""

from __future__ import annotations

from irc.ir import op as ops
from irc.ir.nodes import Graph, Node, walk
from irc.ir.op import TABLE, Op, Sharing

DIALECTS = ("aten", "core")

# How `core` spells a write through a view. They decompose into the very op that they stand for.
_SCATTERS = ("aten::select_scatter", "aten::slice_scatter", "aten::diagonal_scatter")
_RESOLVED = {  # No emitted graph has these.
    *("aten::grad", "aten::backward", "prim::grad", "aten::retain_grad", "prim::requires_grad"),
    *("aten::is_grad_enabled", "aten::set_grad_enabled", "prim::isinstance"),
    *(
        op.name
        for op in (ops.GET_ATTR, ops.SET_ATTR, ops.CREATE_OBJECT, ops.TUPLE_INDEX, ops.TUPLE_SLICE)
    ),
}


def into_core(op: Op) -> bool:
    """Whether `core` decomposes an op. Ours keep a history that their decompositions lack."""
    return op.name != "irc::overwrite"


def is_core(op: Op) -> bool:
    if not op.known or op.name in _RESOLVED or op.name.startswith(("irc::", "^")):
        return False
    if op.writes:
        return op.sharing is Sharing.HOLDS or op.name == "aten::copy_"
    return op.name in _SCATTERS or not (op.decomposition or op.inference_only)


def core_ops() -> set[str]:
    def overloads(name: str) -> list[Op]:
        return TABLE.overloads(name) or [TABLE.resolve(name, ())]

    return {name for name in TABLE.names() if any(map(is_core, overloads(name)))}


def verify_core(graph: Graph) -> None:
    """Raise an `Error` at the first node that the `core` dialect does not allow."""
    # The inputs, and the items of containers.
    targets = {v for n in graph.nodes if n.op.sharing is Sharing.HOLDS for v in n.outputs}
    targets.update(graph.inputs)
    copying = False
    for top in graph.nodes:
        nodes = list(walk([top]))
        for node in nodes:
            if not is_core(node.op):
                hint = "see `irc ops --dialect core`"
                raise node.error(f"{node.kind} is not in the core dialect", hint)
        copying = copying or any(node.kind == "aten::copy_" for node in nodes)
        if copying and any(map(_computes_a_tensor, nodes)):
            raise top.error("the core dialect writes tensors only by final copies into the inputs")
        if top.kind == "aten::copy_" and top.inputs[0] not in targets:
            raise top.error("the core dialect copies only into the inputs")


def _computes_a_tensor(node: Node) -> bool:
    op = node.op
    computes = op.schema is not None and op.sharing is not Sharing.HOLDS and not op.writes
    return computes and any(value.type.holds_tensor for value in node.outputs)
