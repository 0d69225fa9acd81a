"""Writes a graph of primitives as Python source, and compiles that.

No text of the user's reaches the source: values are numbered, and strings lie in the namespace.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import count
from types import TracebackType
from typing import Any

import numpy as np

import irc.runtime.numpy.kernels  # noqa: F401  Registers the kernels.
from irc.errors import Error
from irc.ir import op as ops
from irc.ir.dtypes import DType
from irc.ir.expressions import NAMESPACE
from irc.ir.nodes import Graph, Node
from irc.ir.types import Type
from irc.runtime.numpy.arrays import DIRECT, KERNELS
from irc.runtime.statements import PythonWriter

_FILE = "<irc graph>"


def to_function(graph: Graph) -> Callable[..., tuple[Any, ...]]:
    writer = _Writer()
    writer.function("run", graph)
    exec(compile("\n".join(writer.lines), _FILE, "exec"), writer.namespace)
    run, nodes = writer.namespace["run"], writer.nodes

    def call(*args: Any) -> tuple[Any, ...]:
        try:
            with np.errstate(all="ignore"):
                return run(*args)  # type: ignore[no-any-return]
        except Exception as error:  # NumPy has many ways to refuse its operands.
            raise _located(error, nodes) from error

    return call


def _located(error: Exception, nodes: list[Node | None]) -> Error:
    frame: TracebackType | None = error.__traceback__
    node = None
    while frame:
        if frame.tb_frame.f_code.co_filename == _FILE:
            node = nodes[frame.tb_lineno - 1]
        frame = frame.tb_next
    if isinstance(error, Error):
        cause, hint = error.cause, error.hint
    else:
        kind = node.origin.op if node and node.origin else "the graph"
        cause, hint = f"{kind} failed: {'no key ' * isinstance(error, KeyError)}{error}", None
    return node.error(cause, hint) if node else Error(cause, hint=hint)


def _raise(message: str, exception: str | None = None) -> None:
    name = (exception or "").removeprefix("builtins.")
    raise Error(f"{name}: {message}" if name else message)


class _Writer(PythonWriter):
    def __init__(self) -> None:
        super().__init__()
        self.namespace: dict[str, Any] = NAMESPACE | {"asarray": np.asarray, "fail": _raise}
        self._numbers = count()

    def identifier(self, wish: str) -> str:
        return f"v{next(self._numbers)}"

    def atom(self, item: Any, type_: Type) -> str:
        finite = isinstance(item, float) and math.isfinite(item)
        return repr(item) if item is None or isinstance(item, int) or finite else self._global(item)

    def _global(self, item: Any) -> str:
        self.namespace[f"g{id(item)}"] = item
        return f"g{id(item)}"

    def statement(self, node: Node, depth: int) -> None:
        super().statement(node, depth)
        op = node.op
        for value in node.outputs if op.schema and not (op.python or op.returns_written) else ():
            if value.type.kind == "Tensor" and not value.type.shape:  # NumPy may give a scalar.
                self.line(depth, "{0} = asarray({0})".format(self.name(value)), node)

    def call(self, node: Node) -> str:
        op, listed = node.op, self.listed(node.inputs)
        if op is ops.RAISE:
            return f"fail({listed})"
        function = KERNELS.get(repr(op)) or KERNELS.get(op.name)
        if op.name in DIRECT and repr(op) not in KERNELS and _has_one_float_dtype(node):
            function = DIRECT[op.name]
        if function is None or not op.known:
            return f"fail({self._global(f'the NumPy back end cannot run {op.name}')})"
        return f"{self._global(function)}({listed})"


def _has_one_float_dtype(node: Node) -> bool:
    """Then NumPy promotes as PyTorch does: Python numbers do not widen an array in either."""
    dtypes = {value.type.dtype for value in node.inputs if value.type.holds_tensor}
    return dtypes in ({DType.Float}, {DType.Double})
