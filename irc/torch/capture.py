"""From TorchScript's own graphs to ours, with the constants that printing would round or lose."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

import irc.api as api
from irc.errors import Error
from irc.ir import types
from irc.ir.dtypes import BY_COMMON_NAME, DType
from irc.ir.limits import compiling
from irc.ir.nodes import Element, Graph, Node, Value
from irc.ir.op import CONSTANT
from irc.ir.rewrite import Rewriter, rewrite

_GRAD_MARK = re.compile(r"requires_grad=[01], ")


class Captured(NamedTuple):
    graph: Graph
    constants: dict[str, Any]  # The values of its `constant.<name>` inputs.


def capture(source: Any, name: str, keep_marks: bool = True) -> Captured:
    """`source` is a `torch.Graph` whose calls are inlined."""
    text = str(source)
    graph = api.parse(text if keep_marks else _GRAD_MARK.sub("", text), name=name)
    exact = {
        node.output().debugName(): node.output() for node in source.findAllNodes("prim::Constant")
    }
    constants = {}

    def visit(node: Node, out: Rewriter) -> Sequence[Value]:
        if node.op is not CONSTANT or not node.attrs:
            return out.keep(node)
        (result,) = node.outputs
        if result.type is types.STR:
            value = exact[result.name].toIValue()
        elif result.type.holds_tensor and not result.type.is_object:
            value = exact[result.name].toIValue()
            if not isinstance(node.attr("value"), Element):
                constants[f"constant.{result.name}"] = value
                return out.keep(node)
            if isinstance(value, torch.Tensor):  # Or the Python number that the tracer wrapped.
                type_ = types.tensor(dtype_of(value.dtype, result.name), tuple(value.shape))
                result, value = Value(type_, result.name), value.item()
            value = Element(value)
        else:
            return out.keep(node)
        return out.keep(Node(CONSTANT, (), (result,), node.origin, (("value", value),)))

    with compiling():
        return Captured(rewrite(graph, visit), constants)


def dtype_of(dtype: torch.dtype, name: str) -> DType:
    found = BY_COMMON_NAME.get(str(dtype).removeprefix("torch."))
    if found is None or found.is_complex:
        raise Error(f"'{name}' has the unsupported dtype {dtype}")
    return found


def locate(module: Any, input_name: str) -> tuple[Any, str]:
    """The object that has the attribute which an input stands for, and its name there."""
    *path, attribute = input_name.split(".")
    if path[:1] == ["self"] and not hasattr(module, "self"):
        del path[0]
    for name in path:
        module = getattr(module, name)
    return module, attribute


@contextmanager
def using_torchscript() -> Iterator[None]:
    """That TorchScript is deprecated is no news to our user, who has not called it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r".*torch\.jit.*deprecated")
        yield
