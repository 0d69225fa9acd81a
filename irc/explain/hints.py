"""The sizes of forward's values, in the run that the text's annotations come from."""

from __future__ import annotations

import math

from irc.ir import types
from irc.ir.builder import Builder
from irc.ir.nodes import Graph, Node, Value, walk
from irc.ir.op import LIST, LIST_UNPACK
from irc.ir.types import Type


class Hints:
    """Follows forward once. Each value is like its annotation, or else as its op infers."""

    def __init__(self, source: Graph, forward: Graph) -> None:
        annotated = [*source.inputs, *(v for node in walk(source.nodes) for v in node.outputs)]
        self._annotations = {v.name: types.unmarked(v.type, sizes=True) for v in annotated}
        self._out = Builder()
        self._env = {v: self._annotated(v, v.name) or v for v in forward.inputs}
        self._follow(forward.nodes)

    def type_of(self, value: Value) -> Type:
        return self._env.get(value, value).type if value.type.kind == "Tensor" else value.type

    def bytes(self, value: Value) -> int | None:
        """Of the tensors that the value holds, if that is known."""
        return _bytes(self.type_of(value)) if value.type.holds_tensor else 0

    def _annotated(self, value: Value, name: str | None) -> Value | None:
        hint = self._annotations.get(name or "", types.ANY)
        if value.type.kind != "Tensor" or _bytes(hint) is None:
            return None
        fits = value.type.dtype in (None, hint.dtype) and value.type.rank in (None, hint.rank)
        return Value(hint, value.name) if fits else None

    def _follow(self, nodes: tuple[Node, ...]) -> None:
        for node in nodes:
            for block in node.blocks:
                self._follow(block.nodes)
            self._env.update(zip(node.outputs, self._inferred(node)))
            # A decomposition's last node has the name of the result that it stands for.
            own = [v for v in node.outputs if node.origin and v.name == node.origin.value]
            for value in own:
                if hint := self._annotated(value, value.name):
                    self._env[value] = hint

    def _inferred(self, node: Node) -> tuple[Value, ...]:
        op, inputs = node.op, tuple(self._env.get(value, value) for value in node.inputs)
        if op is LIST and not node.outputs[0].type.holds_tensor and inputs:
            return (self._out.make_list(inputs),)
        if op is LIST_UNPACK:
            return self._out.unpack(inputs[0], len(node.outputs))
        for changed in (node.inputs[i] for i in op.writes if node.inputs[i].type.kind == "List"):
            self._env[changed] = Value(changed.type.erased, changed.name)
        if op.schema is None or op.writes:
            return ()
        try:
            return self._out.apply(op.name, inputs)
        except LookupError:  # The hints contradict each other.
            return ()


def _bytes(type_: Type) -> int | None:
    if type_.kind != "Tensor" or type_.dtype is None or type_.shape is None or None in type_.shape:
        return None
    return math.prod(size or 0 for size in type_.shape) * type_.dtype.itemsize
