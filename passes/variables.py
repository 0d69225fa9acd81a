"""Turns variables that a pass assigns to into SSA values."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from functools import partial

from irc.ir import types
from irc.ir.nodes import Block, Node, Value, Values, uninitialized
from irc.ir.op import IF, LOOP
from irc.ir.rewrite import Rewriter


class Threading(Rewriter):
    """A rewriter with `variables`. Branches yield those that they assign, and loops carry them."""

    def __init__(self) -> None:
        super().__init__(pure=False)
        self.variables: dict[Hashable, Value] = {}
        self._assigned: dict[Node, dict[Hashable, None]] = {}

    def assigns(self, node: Node) -> Iterable[Hashable]:
        """The variables that `step` may assign for an original node without blocks."""
        raise NotImplementedError

    def step(self, node: Node) -> Sequence[Value]:
        """Like `visit`, for nodes that are neither branches nor loops."""
        raise NotImplementedError

    def visit(self, node: Node) -> Sequence[Value]:
        if node.op is not IF and node.op is not LOOP:
            return self.step(node)
        keys = [key for key in self._assigned_in(self.original) if key in self.variables]
        before = [self.variables[key] for key in keys]
        like = (*node.outputs, *(Value(types.ANY, value.name or "value") for value in before))
        if node.op is IF:
            then, otherwise = (partial(self._enter, block, keys, before) for block in node.blocks)
            results = self.branch(node.inputs[0], then, otherwise, like)
        else:
            results = self._thread_loop(node, keys, before, like)
        self.variables.update(zip(keys, results[len(node.outputs) :]))
        return results[: len(node.outputs)]

    def _thread_loop(
        self, node: Node, keys: list[Hashable], before: list[Value], like: Values
    ) -> Values:
        (block,) = node.blocks
        count = len(node.outputs)

        def body(counter: Value, carried: Values) -> list[Value]:
            self.env.update(zip(block.inputs, (counter, *carried[:count])))
            return self._enter(block, keys, carried[count:], block.inputs)

        names = [value.name for value in (*block.inputs, *like[count:])]
        trips, condition, *initial = node.inputs
        return self.loop(trips, condition, [*initial, *before], body, block, names, like)

    def _enter(
        self, block: Block, keys: list[Hashable], values: Sequence[Value], params: Values = ()
    ) -> list[Value]:
        variables, outer = self.variables, len(self.variables)
        variables.update(zip(keys, values))
        self.declare(params)
        outputs = self.inline(block) + [variables[key] for key in keys]
        while len(variables) > outer:
            variables.popitem()
        return [uninitialized(value.type) for value in outputs] if self.raised else outputs

    def declare(self, params: Values) -> None:
        """Called where a loop's parameters come into scope."""

    def _assigned_in(self, node: Node) -> dict[Hashable, None]:
        found = self._assigned.get(node)
        if found is None:
            found = self._assigned[node] = {}
            for inner in (inner for block in node.blocks for inner in block.nodes):
                found |= (
                    self._assigned_in(inner) if inner.blocks else dict.fromkeys(self.assigns(inner))
                )
        return found


class Reassigning(Threading):
    """Makes a variable of each old value that is `changing`. Its uses read the latest value."""

    def __init__(self, changing: set[Value]) -> None:
        super().__init__()
        self.changing = changing
        self.lookup = self.latest

    def latest(self, value: Value, default: Value) -> Value:
        return self.variables.get(value) or self.env.get(value, default)

    def declare(self, params: Values) -> None:
        self.variables.update({v: self.env.get(v, v) for v in params if v in self.changing})

    def visit(self, node: Node) -> Sequence[Value]:
        original = self.original
        results = super().visit(node)
        self.variables.update(
            pair for pair in zip(original.outputs, results) if pair[0] in self.changing
        )
        return results
