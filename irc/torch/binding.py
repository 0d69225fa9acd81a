"""Fits a graph to the form of one call, so that it takes and gives flat values."""

from __future__ import annotations

from collections import Counter, namedtuple
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import torch

from irc.errors import Error
from irc.ir import op as ops
from irc.ir import types
from irc.ir.emitter import constant
from irc.ir.nodes import Graph, Literal, Node, Value, literal
from irc.ir.op import Sharing
from irc.ir.rewrite import Rewriter
from irc.ir.types import Type
from irc.torch.capture import dtype_of
from irc.torch.structures import Container

Assemble = Callable[[Sequence[Any]], Any]
_CONSTRUCTORS = {"List": ops.LIST, "Tuple": ops.TUPLE, "Dict": ops.DICT}


class Binding(Rewriter):
    """Needs a graph without objects. Its new inputs are the leaves of the arguments, and each flag,
    string and None becomes a literal. After its outputs come the arguments at `changed`."""

    def __init__(self, function: Graph, forms: Sequence[Any]) -> None:
        super().__init__()
        self.inputs: list[Value] = []
        self.requiring_grad: list[int] = []
        bound = [self._bind(v.type, form, v.name) for v, form in zip(function.inputs, forms)]
        edits = any(op.writes and op.sharing is Sharing.HOLDS for op in function.ops)
        self.changed = [i for i, v in enumerate(bound) if edits and v.type.kind in ("List", "Dict")]
        self.env.update(zip(function.inputs, bound))
        outputs = [*self.inline(function), *(bound[i] for i in self.changed)]
        self.graph = Graph(
            tuple(self.inputs), tuple(self.nodes), tuple(outputs), origin=function.origin
        )

    def visit(self, node: Node) -> Sequence[Value]:
        return self.rebuild(node)  # That drops the annotations, which are those of another call.

    def _input(self, type_: Type, name: str) -> Value:
        self.inputs.append(Value(type_, name))
        return self.inputs[-1]

    def _bind(self, declared: Type, form: Any, name: str) -> Value:
        if isinstance(form, Container):
            return self._container(types.required(declared).erased, form, name)
        if isinstance(form, tuple):
            value = self._tensor(*form, name)  # type: ignore[call-arg]
        elif form is int or form is float:
            value = self._input(types.INT if form is int else types.FLOAT, name)
        elif isinstance(form, (torch.device, str)) and types.required(declared) is types.DEVICE:
            value = literal(str(form), types.DEVICE)
        elif isinstance(form, torch.dtype):
            value = literal(int(dtype_of(form, name)))
        elif form is None or isinstance(form, (bool, str)):
            value = literal(form)
        else:
            raise _wrong(name, declared, (form if isinstance(form, type) else type(form)).__name__)
        if value.type is types.INT and types.required(declared) is types.FLOAT:
            return self.call("aten::Float", value, name=name)
        if not types.accepts(declared, value.type):
            raise _wrong(name, declared, str(value.type.erased))
        return value

    def _tensor(self, size: Any, dtype: torch.dtype, requires_grad: bool, name: str) -> Value:
        self.requiring_grad += [len(self.inputs)] * requires_grad
        shape = (None,) * size if isinstance(size, int) else tuple(size)
        return self._input(types.tensor(dtype_of(dtype, name), shape), name)

    def _container(self, declared: Type, form: Container, name: str) -> Value:
        kind, count = declared.kind, len(form.items)
        fits = kind == "List" or (kind == "Tuple" and len(declared.args) == count)
        if not (fits if form.keys is None else kind == "Dict"):
            raise _wrong(
                name, declared, f"{'sequence' if form.keys is None else 'dict'} of {count}"
            )
        parts = declared.args if kind == "Tuple" else (declared.item,) * count
        operands: list[Value] = []
        for key, part, item in zip(form.keys or range(count), parts, form.items):
            operands += [literal(key)] * (kind == "Dict")
            operands.append(self._bind(part, item, f"{name}.{key}"))
        return self.add(_CONSTRUCTORS[kind], tuple(operands), (Value(declared, name),))[0]


def _wrong(name: str, declared: Type, found: str) -> Error:
    return Error(f"the input '{name}' needs a {declared.erased}, but got a {found}")


class Unpacking:
    """Takes apart the containers that a pure graph builds for its outputs: each tensor in them then
    requires grad or not on its own. `assembler` gives what builds a value again, from the graph's
    inputs followed by the values at `leaves`."""

    def __init__(self, graph: Graph) -> None:
        self.leaves: list[Value] = []
        self._made = {v: node for node in graph.nodes for v in node.outputs}
        self._places = {value: i for i, value in enumerate(graph.inputs)}

    def assembler(self, value: Value, declared: Type = types.ANY) -> Assemble:
        node = self._made.get(value)
        if node and node.op is ops.CAST:
            return self.assembler(node.inputs[0], declared)
        if node and node.op is ops.TUPLE:
            stated = declared.args if declared.kind == "Tuple" else [types.ANY] * len(node.inputs)
            items = list(map(self.assembler, node.inputs, stated))
            make = _named_tuple(declared.fields) if declared.fields else tuple
            return lambda pool: make([item(pool) for item in items])
        if node and node.op is ops.LIST:
            items = list(map(self.assembler, node.inputs))
            return lambda pool: [item(pool) for item in items]
        if entries := self._entries(value):
            parts = {key: self.assembler(item) for key, item in entries.items()}
            return lambda pool: {key: part(pool) for key, part in parts.items()}
        if value not in self._places:
            self._places[value] = len(self._places)
            self.leaves.append(value)
        return itemgetter(self._places[value])

    def sharing_memory(self) -> set[int]:
        """The leaves that are views of an input, or have a base in common with another leaf."""
        bases = list(map(self._base, self.leaves))
        counts = Counter(bases)
        return {i for i, base in enumerate(bases) if counts[base] > 1 or base not in self._made}

    def _base(self, value: Value) -> Value:
        while (node := self._made.get(value)) and node.op.sharing is Sharing.VIEW:
            value = node.inputs[0]
        return value

    def _entries(self, value: Value) -> dict[Any, Value] | None:
        """The items of a dict whose keys are all literals."""
        pairs: list[Sequence[Value]] = []
        while (node := self._made.get(value)) and node.kind == "irc::set_item":
            value, *pair = node.inputs
            pairs.append(pair)
        if not node or node.op is not ops.DICT:
            return None
        pairs = [*zip(node.inputs[::2], node.inputs[1::2]), *reversed(pairs)]
        if not all(isinstance(key, Literal) for key, _ in pairs):
            return None
        return {constant(key): item for key, item in pairs}


def _named_tuple(fields: tuple[str, ...]) -> Any:
    return namedtuple("Result", fields, rename=True)._make  # type: ignore[attr-defined]
