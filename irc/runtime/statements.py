"""Writes a graph as Python functions with real `if`, `for` and `while`.

A back end adds how it names values, and how it spells constants and ops on tensors.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from irc.ir import op as ops
from irc.ir import types
from irc.ir.builder import FOREVER
from irc.ir.expressions import spell
from irc.ir.nodes import TRUE, ZERO, Block, Constant, Literal, Node, Value, used_in, walk
from irc.ir.types import Type
from irc.runtime.lifetimes import Place, finished_with

_DEEPEST = 16  # CPython compiles at most 20 nested loops in one function.
_UNPACKING = (ops.LIST_UNPACK, ops.TUPLE_UNPACK)


class PythonWriter(ABC):
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.nodes: list[Node | None] = []  # For each line.
        self.variables: dict[Value, str] = {}
        self._outlined: list[tuple[str, Block]] = []
        self._finished: dict[Place, list[Value]] = {}
        self._used: set[Value] = set()

    @abstractmethod
    def identifier(self, wish: str) -> str:
        """A name that nothing else has."""

    @abstractmethod
    def atom(self, item: Any, type_: Type) -> str:
        """None, a number, a string or a device."""

    @abstractmethod
    def call(self, node: Node) -> str:
        """A raise, or an op that is not on plain data."""

    def function(self, name: str, block: Block) -> None:
        """Define a function, and those that hold its most deeply nested parts."""
        self._finished, self._used = finished_with(block), set(used_in(block.nodes))
        self._outlined.append((name, block))
        while self._outlined:
            self.define(*self._outlined.pop())

    def define(self, name: str, block: Block) -> None:
        self.line(0, f"def {name}({self.listed(block.inputs)}):", None)
        self.body(block, 1)
        self.line(1, f"return {self.tuple_of(block.outputs)}", None)

    def line(self, depth: int, text: str, node: Node | None) -> None:
        self.lines.append("    " * depth + text)
        self.nodes.append(node)

    def name(self, value: Value) -> str:
        if isinstance(value, Constant):
            return self._constant(value.value, value.type) if isinstance(value, Literal) else "None"
        if value not in self.variables:
            self.variables[value] = self.identifier(value.name)
        return self.variables[value]

    def _constant(self, item: Any, type_: Type) -> str:
        if isinstance(item, tuple):
            return f"[{', '.join(self._constant(part, type_.item) for part in item)}]"
        return self.atom(item, type_)

    def listed(self, values: Sequence[Value]) -> str:
        return ", ".join(map(self.name, values))

    def tuple_of(self, values: Sequence[Value]) -> str:
        return f"({self.listed(values)}{',' * (len(values) == 1)})"

    def body(self, block: Block, depth: int) -> None:
        for node in block.nodes:
            self.node(node, depth)
            if finished := self._finished.get((block, node)):
                self.release(finished, node, depth)

    def release(self, values: Sequence[Value], last: Node, depth: int) -> None:
        """Let go of values that nothing reads after the node `last`."""
        names = list(map(self.name, values))
        if last.blocks:  # `del` would fail for those of an arm that did not run.
            self.line(depth, " = ".join([*names, "None"]), None)
        else:
            self.line(depth, f"del {', '.join(names)}", None)

    def node(self, node: Node, depth: int) -> None:
        if node.blocks and depth > _DEEPEST:
            self._outline(node, depth)
        elif node.op is ops.IF:
            self._branch(node, depth)
        elif node.op is ops.LOOP:
            self._loop(node, depth)
        else:
            self.statement(node, depth)

    def _assign(
        self, depth: int, targets: Sequence[Value], values: Sequence[Value], node: Node
    ) -> None:
        if targets:
            self.line(depth, f"{self.listed(targets)} = {self.listed(values)}", node)

    def _outline(self, node: Node, depth: int) -> None:
        inner = {
            v
            for n in walk([node])
            for b in (*n.blocks, None)
            for v in (b.inputs if b else n.outputs)
        }
        used = dict.fromkeys(used_in([node]))
        free = tuple(v for v in used if v not in inner and not isinstance(v, Constant))
        name = self.identifier("nested")
        self._outlined.append((name, Block(free, (node,), node.outputs)))
        self.line(depth, f"[{self.listed(node.outputs)}] = {name}({self.listed(free)})", node)

    def _branch(self, node: Node, depth: int) -> None:
        condition = self.name(node.inputs[0])
        arms = [arm for arm in node.blocks if arm.nodes or arm.outputs]
        test = condition if node.blocks[0] in arms else f"not {condition}"
        for keyword, arm in zip((f"if {test}:", "else:"), arms):
            self.line(depth, keyword, node)
            self.body(arm, depth + 1)
            self._assign(depth + 1, node.outputs, arm.outputs, node)

    def _loop(self, node: Node, depth: int) -> None:
        (body,) = node.blocks
        trips, starts, *initial = node.inputs
        (counter, *params), (continues, *following) = body.inputs, body.outputs
        # The last values of the parameters are the results.
        self.variables.update(zip(params, map(self.name, node.outputs)))
        running = Value(types.BOOL, "running")
        is_while = trips is FOREVER
        counts = is_while and counter in self._used
        if is_while:
            params, initial = [running, *params], [starts, *initial]
            following = [continues, *following]
            header = f"while {self.name(running)}:"
            self._assign(depth, [counter] * counts, [ZERO], node)
        else:
            count = self.name(trips) + f" if {self.name(starts)} else 0" * (starts is not TRUE)
            header = f"for {self.name(counter)} in range({count}):"
        self._assign(depth, params, initial, node)
        self.line(depth, header, node)
        self.body(body, depth + 1)
        if is_while or continues is TRUE:
            self._assign(depth + 1, params, following, node)
            if counts:
                self.line(depth + 1, f"{self.name(counter)} += 1", node)
            elif not params and not body.nodes:
                self.line(depth + 1, "pass", node)
            return
        # The condition may be a parameter, so it is read before they change.
        self._assign(depth + 1, [running, *params], body.outputs, node)
        self.line(depth + 1, f"if not {self.name(running)}:", node)
        self.line(depth + 2, "break", node)

    def statement(self, node: Node, depth: int) -> None:
        expression, outputs = self.expression(node), node.outputs
        if not outputs or node.op.returns_written:
            self.line(depth, expression, node)
        else:
            comma = "," * (node.op in _UNPACKING and len(outputs) == 1)
            self.line(depth, f"{self.listed(outputs)}{comma} = {expression}", node)

    def expression(self, node: Node) -> str:
        op, operands = node.op, [self.name(value) for value in node.inputs]
        if op.python:
            return spell(op.python, [f"({text})" if text[0] == "-" else text for text in operands])
        if op in _UNPACKING or op is ops.CAST:
            return operands[0]
        if op is ops.LIST:
            return f"[{', '.join(operands)}]"
        if op is ops.TUPLE:
            return self.tuple_of(node.inputs)
        if op is ops.DICT:
            return "{" + ", ".join(map("{}: {}".format, operands[::2], operands[1::2])) + "}"
        return self.call(node)
