"""Writes a graph of primitives as Python source, and compiles that.

No text of the user's reaches the source: values are numbered, and strings lie in the namespace.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Any

import numpy as np

import irc.runtime.numpy.kernels  # noqa: F401  Registers the kernels.
from irc.errors import Error
from irc.ir import op as ops
from irc.ir.dtypes import DType
from irc.ir.expressions import NAMESPACE, spell
from irc.ir.nodes import Block, Constant, Graph, Literal, Node, Value, used_in, walk
from irc.runtime.numpy.arrays import DIRECT, KERNELS

_FILE = "<irc graph>"
_DEEPEST = 16  # CPython compiles at most 20 nested loops in one function.


def to_function(graph: Graph) -> Callable[..., tuple[Any, ...]]:
    writer = _Writer()
    writer.function("run", graph)
    while writer.pending:
        writer.function(*writer.pending.pop())
    exec(compile("\n".join(writer.lines), _FILE, "exec"), writer.namespace)
    run, nodes = writer.namespace["run"], writer.nodes

    def call(*args: Any) -> tuple[Any, ...]:
        try:
            with np.errstate(all="ignore"):
                return run(*args)  # type: ignore[no-any-return]
        except (Error, ArithmeticError, LookupError, ValueError, TypeError, MemoryError) as error:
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


class _Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.nodes: list[Node | None] = []  # For each line.
        self.namespace: dict[str, Any] = NAMESPACE | {"asarray": np.asarray, "fail": _raise}
        self.pending: list[tuple[str, Block]] = []
        self._names: dict[Any, str] = {}

    def function(self, name: str, block: Block) -> None:
        self._line(0, f"def {name}({self._list(block.inputs)}):", None)
        self._body(block, 1)
        self._line(1, f"return ({self._list(block.outputs)})", None)

    def _line(self, depth: int, text: str, node: Node | None) -> None:
        self.lines.append("    " * depth + text)
        self.nodes.append(node)

    def _name(self, value: Value) -> str:
        if isinstance(value, Constant):
            return self._constant(value.value) if isinstance(value, Literal) else "None"
        return self._names.setdefault(value, f"v{len(self._names)}")

    def _constant(self, item: Any) -> str:
        if isinstance(item, tuple):
            return f"[{', '.join(map(self._constant, item))}]"
        if (
            item is None
            or isinstance(item, int)
            or (isinstance(item, float) and math.isfinite(item))
        ):
            return f"({item!r})"
        return self._global(item)

    def _global(self, item: Any) -> str:
        name = self._names.setdefault(id(item), f"g{len(self._names)}")
        self.namespace[name] = item
        return name

    def _list(self, values: Sequence[Value]) -> str:
        return "".join(f"{self._name(value)}, " for value in values)

    def _assign(
        self, depth: int, targets: Sequence[Value], values: Sequence[Value], node: Node
    ) -> None:
        text = f"{self._list(targets)}= {self._list(values)}" if targets else "pass"
        self._line(depth, text, node)

    def _body(self, block: Block, depth: int) -> None:
        for node in block.nodes:
            if node.blocks and depth > _DEEPEST:
                self._outline(node, depth)
            elif node.op is ops.IF:
                for keyword, arm in zip(
                    (f"if {self._name(node.inputs[0])}:", "else:"), node.blocks
                ):
                    self._line(depth, keyword, node)
                    self._body(arm, depth + 1)
                    self._assign(depth + 1, node.outputs, arm.outputs, node)
            elif node.op is ops.LOOP:
                self._loop(node, depth)
            else:
                self._statement(node, depth)

    def _outline(self, node: Node, depth: int) -> None:
        inner = {
            v
            for n in walk([node])
            for b in (*n.blocks, None)
            for v in (b.inputs if b else n.outputs)
        }
        used = dict.fromkeys(used_in([node]))
        free = tuple(v for v in used if v not in inner and not isinstance(v, Constant))
        name = self._names.setdefault(node, f"f{len(self._names)}")
        self.pending.append((name, Block(free, (node,), node.outputs)))
        self._line(depth, f"[{self._list(node.outputs)}] = {name}({self._list(free)})", node)

    def _loop(self, node: Node, depth: int) -> None:
        (body,) = node.blocks
        trips, condition = map(self._name, node.inputs[:2])
        counter, *params = body.inputs
        self._assign(depth, params, node.inputs[2:], node)
        self._line(
            depth, f"for {self._name(counter)} in range({trips} if {condition} else 0):", node
        )
        self._body(body, depth + 1)
        # The condition may be a parameter, so it is read before they change.
        goes_on = Value(body.outputs[0].type, "")
        self._assign(depth + 1, (goes_on, *params), body.outputs, node)
        self._line(depth + 1, f"if not {self._name(goes_on)}: break", node)
        self._assign(depth, node.outputs, params, node)

    def _statement(self, node: Node, depth: int) -> None:
        op, outputs = node.op, node.outputs
        expression = self._expression(node, [self._name(value) for value in node.inputs])
        if not outputs or op.returns_written:
            self._line(depth, expression, node)
            return
        if op in (ops.LIST_UNPACK, ops.TUPLE_UNPACK) or len(outputs) > 1:
            self._line(depth, f"{self._list(outputs)}= {expression}", node)
        else:
            self._line(depth, f"{self._name(outputs[0])} = {expression}", node)
        for value in outputs if op.schema and not op.python else ():
            if value.type.kind == "Tensor" and not value.type.shape:  # NumPy may give a scalar.
                self._line(depth, "{0} = asarray({0})".format(self._name(value)), node)

    def _expression(self, node: Node, operands: list[str]) -> str:
        op, listed = node.op, ", ".join(operands)
        if op.python:
            return spell(op.python, operands)
        if op in (ops.LIST_UNPACK, ops.TUPLE_UNPACK, ops.CAST):
            return operands[0]
        if op is ops.LIST:
            return f"[{listed}]"
        if op is ops.TUPLE:
            return f"({self._list(node.inputs)})"
        if op is ops.DICT:
            return "{" + ", ".join(map("{}: {}".format, operands[::2], operands[1::2])) + "}"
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
