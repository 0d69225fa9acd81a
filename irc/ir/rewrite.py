"""Makes a new graph from an old one in one sweep."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from irc.ir import op as ops
from irc.ir import types
from irc.ir.builder import Builder
from irc.ir.emitter import constant
from irc.ir.nodes import (
    NONE,
    TRUE,
    Block,
    Element,
    Graph,
    Literal,
    Node,
    Value,
    Values,
    Verbatim,
    literal,
    uninitialized,
    walk,
)
from irc.ir.op import TABLE
from irc.ir.types import Type
from irc.ir.verifier import check_overload, require_graph

_LONGEST_UNROLLED_LOOP = 16


class Rewriter(Builder):
    """A builder that knows which new value stands for each old one.

    `visit` gets each node with its inputs already mapped, and returns what stands for its outputs.
    It may `keep` the node as it is, `rebuild` it with folding and new types, or build other nodes.
    """

    def __init__(self, pure: bool = False) -> None:
        super().__init__(pure)
        self.env: dict[Value, Value] = {}
        self.lookup: Callable[[Value, Value], Value] = self.env.get
        self.original: Node  # The node being visited, with its old inputs.

    def visit(self, node: Node) -> Sequence[Value]:
        return self.keep(node)

    def run(self, graph: Graph, inputs: Sequence[Value] | None = None) -> Graph:
        """`inputs` replace the graph's own."""
        self.env.update(zip(graph.inputs, inputs or ()))
        outputs = self.inline(graph)
        return graph.replace(inputs=list(inputs or graph.inputs), nodes=self.nodes, outputs=outputs)

    def inline(self, block: Block) -> list[Value]:
        """Rewrite a block's nodes into the current block, and give its outputs."""
        env, get, visit = self.env, self.lookup, self.visit
        for node in block.nodes:
            if self.raised:
                break
            inputs = tuple([get(value, value) for value in node.inputs])
            self.origin, self.original = node.origin, node
            outputs = visit(node if inputs == node.inputs else node.with_inputs(inputs))
            if len(outputs) < len(node.outputs) and not (self.raised or node.op.writes):
                cause = (
                    f"{node.kind} has {len(node.outputs)} results here, but gives {len(outputs)}"
                )
                raise node.error(cause)
            env.update(zip(node.outputs, outputs))
        if self.raised:
            return [uninitialized(value.type) for value in block.outputs]
        return [get(value, value) for value in block.outputs]

    def keep(self, node: Node) -> Values:
        if node.blocks:
            node = node.with_blocks([self.keep_block(block) for block in node.blocks])
        self.nodes.append(node)
        for value in node.outputs:
            self.defs[value] = node
        return node.outputs

    def keep_block(self, block: Block) -> Block:
        arm = self.capture(lambda: self.inline(block))
        return Block(block.inputs, tuple(arm.nodes), tuple(arm.outputs))

    def rebuild(self, node: Node) -> Sequence[Value]:
        op = node.op
        if op.schema is None and op.known:
            return _STRUCTURAL.get(op, Rewriter._rebuild_opaque)(self, node)
        try:
            return self.apply(op.name, node.inputs, node.attrs, node.outputs)
        except LookupError:
            if TABLE.resolve(op.name, [value.type for value in node.inputs]).known:
                raise
        # A trace passes a bool where a schema says Scalar.
        numbers = tuple(
            self.call("aten::Int", value) if value.type is types.BOOL else value
            for value in node.inputs
        )
        found = TABLE.resolve(op.name, [value.type for value in numbers])
        results = zip(found.schema.results, node.outputs) if found.schema else ()
        if found.known and all(r.type.holds_tensor or not v.type.holds_tensor for r, v in results):
            return self.apply(op.name, numbers, node.attrs, node.outputs)
        check_overload(node)
        return self._rebuild_opaque(node)

    def _rebuild_opaque(self, node: Node) -> Values:
        outputs = tuple(Value(_assured(value.type), value.name) for value in node.outputs)
        return self.keep(Node(node.op, node.inputs, outputs, node.origin, node.attrs, node.blocks))

    def _rebuild_constant(self, node: Node) -> Values:
        (output,) = node.outputs
        value = self._constant(node.attr("value"), output.type)
        return (value,) if value else self.keep(node)

    def _constant(self, value: Any, type_: Type) -> Value | None:
        """None for what only a node can hold: a tensor, an object or a function."""
        if value is None:
            return NONE if types.accepts(type_, types.NONE) else None
        type_ = types.required(type_)
        if isinstance(value, (Element, Verbatim)):
            return None
        if not isinstance(value, tuple):
            convert = {"bool": bool, "float": float, "int": int}.get(type_.kind)
            return literal(convert(value) if convert else value, type_)
        if type_.kind == "Dict":
            value = tuple(part for pair in value for part in pair)
        item_types = type_.args if type_.kind == "Tuple" else type_.args * len(value)
        found = list(map(self._constant, value, item_types))
        items = [item for item in found if item]
        if len(items) < len(value):
            return None
        if type_.kind == "List":
            return self.make_list(items, type_.item.erased)
        return self.make_tuple(items) if type_.kind == "Tuple" else self.make_dict(items, type_)

    def _rebuild_if(self, node: Node) -> Values:
        then, otherwise = node.blocks
        return self.branch(
            node.inputs[0], lambda: self.inline(then), lambda: self.inline(otherwise), node.outputs
        )

    def _rebuild_loop(self, node: Node) -> Sequence[Value]:
        (block,) = node.blocks
        trips, condition, *carried = node.inputs

        def body(counter: Value, carried: Values) -> list[Value]:
            self.env.update(zip(block.inputs, (counter, *carried)))
            return self.inline(block)

        if self._unrolls(node):
            for count in range(constant(trips)):
                _, *carried = body(literal(count), tuple(carried))
            return carried
        return self.loop(trips, condition, carried, body, block, results=node.outputs)

    def _unrolls(self, loop: Node) -> bool:
        (block,), (trips, condition) = loop.blocks, loop.inputs[:2]
        goes_on = self.env.get(block.outputs[0], block.outputs[0])
        counted = condition is TRUE and goes_on is TRUE
        return (
            counted and isinstance(trips, Literal) and self.is_worth_unrolling(block, trips.value)
        )

    def is_worth_unrolling(self, body: Block, trips: int) -> bool:
        """Short loops over sizes unroll, so that the lists they build become known."""
        return trips <= _LONGEST_UNROLLED_LOOP and not any(map(_is_heavy, walk(body.nodes)))

    def _rebuild_raise(self, node: Node) -> Values:
        self.fail(*(*node.inputs, NONE)[:2])
        return ()

    def _rebuild_tuple_index(self, node: Node) -> Sequence[Value]:
        items, index = self.unpack(node.inputs[0]), node.inputs[1]
        if isinstance(index, Literal) and -len(items) <= index.value < len(items):
            return (items[index.value],)
        return (self.call("aten::__getitem__", self.make_list(items), index),)

    def _rebuild_is_instance(self, node: Node) -> Values:
        given, wanted = node.inputs[0].type.erased, node.attr("types", ())
        if any(types.accepts(type_, given) for type_ in wanted):
            return (TRUE,)
        if not any(types.accepts(given, type_) for type_ in wanted):
            return (literal(False),)
        if given.kind == "Optional" and len(wanted) == 1:
            test = "aten::__is__" if wanted[0] is types.NONE else "aten::__isnot__"
            return (self.call(test, node.inputs[0], NONE),)
        return self._rebuild_opaque(node)


def _is_heavy(node: Node) -> bool:
    computes = node.op.sharing is not ops.Sharing.HOLDS and not node.blocks
    return node.op is ops.LOOP or (computes and any(v.type.holds_tensor for v in node.outputs))


def _assured(declared: Type) -> Type:
    """What to believe of an unknown op's annotation: only that a mask or an index is no float."""
    integral = declared.kind == "Tensor" and not declared.holds_float
    return types.tensor(declared.dtype) if integral else declared.erased


def _first(node: Node) -> tuple[Type, str]:
    return node.outputs[0].type.erased, node.outputs[0].name


def _slice(node: Node) -> slice:
    return slice(node.attr("beg"), node.attr("end"), node.attr("step"))


_STRUCTURAL: Mapping[ops.Op, Callable[[Rewriter, Node], Sequence[Value]]] = {
    ops.CONSTANT: Rewriter._rebuild_constant,
    ops.IF: Rewriter._rebuild_if,
    ops.LOOP: Rewriter._rebuild_loop,
    ops.RAISE: Rewriter._rebuild_raise,
    ops.TUPLE_INDEX: Rewriter._rebuild_tuple_index,
    ops.IS_INSTANCE: Rewriter._rebuild_is_instance,
    ops.UNINITIALIZED: lambda out, node: [uninitialized(node.outputs[0].type)],
    ops.LIST: lambda out, node: [out.make_list(node.inputs, _first(node)[0].item, _first(node)[1])],
    ops.DICT: lambda out, node: [out.make_dict(node.inputs, *_first(node))],
    ops.TUPLE: lambda out, node: [out.make_tuple(node.inputs, _first(node)[1])],
    ops.CAST: lambda out, node: [out.narrow(node.inputs[0], *_first(node))],
    ops.LIST_UNPACK: lambda out, node: out.unpack(node.inputs[0], len(node.outputs), node.outputs),
    ops.TUPLE_UNPACK: lambda out, node: out.unpack(node.inputs[0], None, node.outputs),
    ops.TUPLE_SLICE: lambda out, node: [out.make_tuple(out.unpack(node.inputs[0])[_slice(node)])],
}

Visitor = Callable[[Node, Rewriter], Sequence[Value]]


class _Visiting(Rewriter):
    def __init__(self, visitor: Visitor, pure: bool) -> None:
        super().__init__(pure)
        self.visitor = visitor

    def visit(self, node: Node) -> Sequence[Value]:
        return self.visitor(node, self)


def rewrite(graph: Graph, visit: Visitor, pure: bool = False) -> Graph:
    """A new graph, with `visit(node, out)` in place of each node. Unchanged nodes are shared."""
    return _Visiting(visit, pure).run(require_graph(graph))
