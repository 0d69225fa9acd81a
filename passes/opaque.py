"""Ops of which nothing is known. They may stay in a graph, off the gradient's path."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from irc.errors import Error
from irc.ir import types
from irc.ir.nodes import Graph, Node, Value, literal, walk
from irc.ir.op import CONSTANT, IS_INSTANCE
from irc.ir.rewrite import Rewriter, rewrite
from irc.ir.types import Type
from irc.script import Tensor
from irc.script.templates import run_script

_PLAIN_DATA = "use tensors, numbers and strings, in tuples, lists or dicts"


def obstacles(graph: Graph) -> Iterator[Error]:
    """What no emitted graph can hold."""
    for value in graph.inputs:
        if types.contains(value.type, _is_unprintable):
            yield graph.error(
                f"the input {value} has the unsupported type {value.type}", _PLAIN_DATA
            )
    if all(op.known and op not in (CONSTANT, IS_INSTANCE) for op in graph.ops):
        return
    for node in walk(graph.nodes):
        if node.kind.startswith("^"):
            yield node.error(
                f"the Python op {node.kind} has no body in the text",
                "define it with --rules, or write it in TorchScript",
            )
        elif node.op is IS_INSTANCE:
            yield node.error("isinstance on a Union or an Any is not supported")
        elif not node.op.known and _may_write(node):
            hint = "write it without the trailing underscore, or with an op that `irc ops` lists"
            yield node.error(f"unknown op {node.kind} may write its operands", hint)
        elif not node.op.known or node.op is CONSTANT:
            for value in node.outputs:
                if types.contains(value.type, _is_unprintable):
                    yield node.error(f"{value} has the unsupported type {value.type}", _PLAIN_DATA)


def _is_unprintable(type_: Type) -> bool:
    return type_.is_object or type_.kind == "Function" or type_.kind.startswith("Enum<")


def _may_write(node: Node) -> bool:
    """PyTorch ends the names of in-place tensor ops in `_`, but not those of list and dict ops."""
    name = node.kind.partition("::")[2]
    if name.startswith("__i") or (name.endswith("_") and not name.endswith("__")):
        return True
    containers = any(value.type.kind in ("List", "Dict") for value in node.inputs[:1])
    return containers and not any(value.type.kind == "Tensor" for value in node.outputs)


def guard_unknown_ops(graph: Graph) -> Graph:
    """An unknown op is taken not to write its operands. Check that when it runs."""
    if all(op.known for op in graph.ops):
        return graph

    def visit(node: Node, out: Rewriter) -> Sequence[Value]:
        if node.op.known:
            return out.keep(node)
        operands = [item for v in node.inputs for item in out.known_items(v) or (v,)]
        tensors = [value for value in operands if value.type.kind == "Tensor"]
        versions = [out.call("aten::_version", tensor, name="version") for tensor in tensors]
        outputs = out.keep(node)
        message = literal(f"the unknown op {node.kind} wrote an operand, which is not supported")
        for tensor, version in zip(tensors, versions):
            run_script(out, _require_unwritten, (tensor, version, message))
        return outputs

    return rewrite(graph, visit, pure=True)


def _require_unwritten(tensor: Tensor, version: int, message: str) -> None:
    if tensor._version() != version:
        raise RuntimeError(message)
