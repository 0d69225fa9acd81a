"""Removes writes whose aliases are all known: each root becomes a variable.

A view is its root and a chain of steps, which are replayed on the root's latest value.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from irc.ir.dataflow import grouped
from irc.ir.nodes import Graph, Node, Value, Values
from irc.ir.op import CAST, Sharing, View
from irc.ops.copies import STRIDE_FREE, encode
from irc.ops.inference import same
from irc.passes.functionalize.conflicts import DETACHES, Conflicts, written_operands
from irc.passes.functionalize.values import copy_back, written_values
from irc.passes.variables import Reassigning


def apply_writes(graph: Graph, conflicts: Conflicts) -> Graph:
    assert not conflicts.found, conflicts.found
    if not conflicts.writes:
        return graph
    out = _Direct(conflicts)
    changed = [value for value in graph.inputs if value in out.changing]
    out.declare(graph.inputs)
    outputs = out.inline(graph)
    finals = {value: out.variables[value] for value in changed}
    return copy_back(out, graph, outputs, finals, conflicts.level)


class _Direct(Reassigning):
    def __init__(self, conflicts: Conflicts) -> None:
        self.conflicts = conflicts
        self._historied = grouped((conflicts.owner_of(view), view) for view in conflicts.historied)
        super().__init__({root for node in conflicts.writes for root in self.assigns(node)})

    def assigns(self, node: Node) -> Iterable[Value]:
        if node not in self.conflicts.writes:
            return ()
        chains = [self._steps(value) for value in written_operands(node)]
        historied = [step.outputs[0] for steps in chains for step in steps]
        roots = [self.conflicts.owner_of(value) for value in written_operands(node)]
        return roots + [value for value in historied if value in self.conflicts.historied]

    def _steps(self, value: Value) -> list[Node]:
        """The views that lead from its root to a value."""
        steps = []
        while value in self.conflicts.views:
            steps.append(self.conflicts.views[value])
            value = steps[-1].inputs[0]
        return steps[::-1]

    def latest(self, value: Value, default: Value) -> Value:
        root = self.conflicts.owner_of(value)
        if root not in self.variables:
            return self.env.get(value, default)
        if value is root:
            return self.variables[root]
        key = ("view", value, self.variables[root], *map(self.variables.get, self._historied[root]))
        if key not in self.scope:
            view = self.conflicts.views[value]
            base, history = self.latest(view.inputs[0], value), self.variables.get(value)
            origin, self.origin = self.origin, view.origin
            result = self._replay(view, base)
            if history:
                result = self.call("irc::overwrite", history, result, name=value.name)
            self.scope[key], self.origin = result, origin
        found: Value = self.scope[key]
        return found

    def _replay(self, view: Node, base: Value) -> Value:
        if view.op is CAST:
            return self.narrow(base, view.outputs[0].type)
        kind = STRIDE_FREE.get(view.kind, view.kind)
        return self.apply(kind, (base, *self._arguments(view)), (), view.outputs)[0]

    def _arguments(self, view: Node) -> Values:
        return tuple(self.env.get(value, value) for value in view.inputs[1:])

    def step(self, node: Node) -> Sequence[Value]:
        original = self.original
        if original not in self.conflicts.writes:
            return self.rebuild(node)
        values, others = written_values(self, node)
        for target, value in zip(written_operands(original), values):
            self._write(target, value, node, isinstance(node.op.functional, str))
        return others

    def _write(self, target: Value, value: Value, write: Node, whole: bool) -> None:
        root, steps = self.conflicts.owner_of(target), self._steps(target)
        last = max((i for i, step in enumerate(steps) if step.kind in DETACHES), default=None)
        if last is not None and (detached := steps[last].outputs[0]) in self.variables:
            value = self._store(
                self.latest(detached, detached), steps[last + 1 :], value, write, whole
            )
            self.variables[detached], steps, whole = value, steps[: last + 1], True
        self.variables[root] = self._store(self.variables[root], steps, value, write, whole)

    def _store(
        self, base: Value, steps: list[Node], value: Value, write: Node, whole: bool
    ) -> Value:
        """`base`, with `value` in the view that the steps lead to. `whole` says that the value was
        computed from that view, and so has its size."""
        if steps and steps[0].op is CAST:
            return self._store(self.narrow(base), steps[1:], value, write, whole)
        if base.type.kind != "Tensor":
            return value
        if any(step.kind in DETACHES for step in steps):
            return self._store_beside_history(base, steps, value, write, whole)
        reshapes = (i for i, step in enumerate(steps) if step.op.view is View.RESHAPE)
        split = next(reshapes, len(steps))
        if split < len(steps):  # Whether a reshape is a view depends on strides: undo it by hand.
            before = self._follow(base, steps[:split])
            inner = self._store(
                self._replay(steps[split], before), steps[split + 1 :], value, write, whole
            )
            value = self.call(
                "aten::reshape", inner, self.call("aten::size", before), name=base.name
            )
            if not split:
                return value
        elif not steps and whole:
            return self._fit(value, base, write)
        path = encode([(step.kind, self._arguments(step)) for step in steps[:split]])
        return self.call("irc::put", base, value, False, *path, name=base.name)

    def _store_beside_history(
        self, base: Value, steps: list[Node], value: Value, write: Node, whole: bool
    ) -> Value:
        """Through a detached view, the values change and the history stays."""
        steps = [step for step in steps if step.kind not in DETACHES]
        old = self._follow(base, steps)
        new = self._store(self.call("aten::detach", old), [], value, write, whole)
        return self._store(
            base, steps, self.call("irc::overwrite", old, new, name=old.name), write, True
        )

    def _follow(self, base: Value, steps: list[Node]) -> Value:
        for step in steps:
            base = self._replay(step, base)
        return base

    def _fit(self, value: Value, old: Value, write: Node) -> Value:
        """An in-place op keeps its operand's dtype, and fails if the result is any larger."""
        node = self.defs.get(value)
        if (
            node
            and node.op.sharing is Sharing.FRESH
            and node.op.differentiable
            and write.op.writes == (0,)
        ):
            if node.op.typing is same or sum(v.type.holds_tensor for v in write.inputs) == 1:
                return value
        if node and node.kind == "irc::overwrite":
            return value
        size = self.call("aten::size", old if write.op.writes == (0,) else value)  # `out=` resizes.
        return self.call("irc::conform", value, size, self.call("prim::dtype", old), name=old.name)
