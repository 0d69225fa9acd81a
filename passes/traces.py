"""Reads what a trace says only in its annotations: where autograd was off, and which constants
were Python numbers."""

from __future__ import annotations

from collections.abc import Sequence

from irc.ir import types
from irc.ir.dtypes import DType
from irc.ir.nodes import NONE, TRUE, Element, Graph, Node, Value, literal, walk
from irc.ir.op import CONSTANT, TABLE, Sharing
from irc.ir.rewrite import Rewriter
from irc.passes.grad_mode import without_grad
from irc.passes.requires_grad import differentiable_inputs, may_require_grad

# PyTorch marks these results `requires_grad=0` whatever their operands are.
_UNRELIABLE = ("aten::_convolution",)
_NO_DATA = ("aten::detach_", "aten::requires_grad_")  # These write only a tensor's history.
# The ops whose Python numbers a trace turns into tensors, and the dtypes that it gives them.
_WRAPPING = {
    f"aten::{name}{suffix}"
    for name in "add sub subtract rsub mul multiply div divide true_divide floor_divide".split()
    for suffix in ("", "_")
}
_NUMBER_TYPES = {DType.Double: float, DType.Long: int, DType.Bool: bool}


def read_trace(graph: Graph) -> Graph:
    """Needs a graph without objects. Attributes get the types that their uses show."""
    marked, elements = False, False
    for node in walk(graph.nodes):
        if node.op is CONSTANT:
            elements = elements or isinstance(node.attr("value"), Element)
        elif not marked:
            for value in node.outputs:
                if value.type.marks.requires_grad is False and value.type.holds_float:
                    marked = True
    if (elements or graph.attributes) and any(op.writes for op in graph.ops):
        _refuse_written_constants(graph)
    attribute_types = _weight_types(graph) if graph.attributes else {}
    if not (marked or elements or attribute_types):
        return graph
    frozen = _frozen_inputs(graph) if marked else set()
    attribute_types |= {
        value: types.marked(attribute_types.get(value, value.type), False)
        for value in frozen
        if value.type.kind == "Tensor"
    }
    inputs = [
        Value(attribute_types[v], v.name) if v in attribute_types else v for v in graph.inputs
    ]
    return _Reader(_stops(graph, frozen) if marked else set()).run(graph, inputs)


def _refuse_written_constants(graph: Graph) -> None:
    """After `total = torch.tensor(0.0); total += x`, a trace prints the sum as the constant."""
    lifted = (value for value in graph.inputs if value.name in graph.attributes)
    shared = {value for value in lifted if value.name.startswith("constant.")}
    for node in walk(graph.nodes):
        op = node.op
        if op is CONSTANT and isinstance(node.attr("value"), Element):
            shared.update(node.outputs)
        elif (
            op.returns_written and node.inputs[op.writes[0]] in shared and node.kind not in _NO_DATA
        ):
            raise node.error(
                f"{node.kind} writes a tensor constant, whose recorded value already has the write",
                "make the tensor with torch.zeros or torch.full, which a trace records",
            )
        elif op.known and not shared.isdisjoint(node.inputs[:1]) and not _copies(node):
            shared.update(node.outputs)


def _copies(node: Node) -> bool:
    if node.op.sharing is Sharing.FRESH and not node.op.returns_written:
        return True
    parameters = node.op.schema.parameters if node.op.schema else ()
    forced = any(p.name == "copy" and v is TRUE for p, v in zip(parameters, node.inputs))
    return forced or any(v.type.dtype is not node.inputs[0].type.dtype for v in node.outputs)


def _weight_types(graph: Graph) -> dict[Value, types.Type]:
    """A `linear` that keeps its input's rank has a matrix for its weight. Without knowing that, no
    rank after the first layer would be known. A guard checks it, as for any input."""
    attributes = {value for value in graph.inputs if value.name in graph.attributes}
    found = {}
    for node in graph.nodes:
        if node.kind == "aten::linear" and node.op.known:
            (source, weight, *_), result = node.inputs, node.outputs[0].type
            if weight in attributes and weight.type is types.TENSOR and result.dtype is not None:
                if result.rank and result.rank == source.type.rank:
                    found[weight] = types.tensor(result.dtype, (None, None))
    return found


def _mark(node: Node) -> bool | None:
    """Whether the node's differentiable results required grad, if the text says."""
    marks = [
        v.type.marks.requires_grad for v in node.outputs[: node.op.results] if v.type.holds_float
    ]
    if not marks or None in marks or node.kind in _UNRELIABLE:
        return None
    return any(marks)


def _frozen_inputs(graph: Graph) -> set[Value]:
    """An attribute or a list has no mark: it required grad unless all its uses are marked 0."""
    maybe: set[Value] = set()
    never: set[Value] = set()
    for node in reversed(list(walk(graph.nodes))):
        mark = _mark(node)
        if mark is None and never.issuperset(node.outputs) and maybe.isdisjoint(node.outputs):
            mark = False if node.op.sharing is Sharing.HOLDS or node.kind in _UNRELIABLE else None
        (never if mark is False else maybe).update(differentiable_inputs(node))
        maybe.update(value for block in node.blocks for value in block.outputs)
    maybe.update(graph.outputs)
    unmarked = (v for v in graph.inputs if v.name in graph.attributes or v.type.kind != "Tensor")
    return {value for value in unmarked if value in never and value not in maybe}


def _without_history(graph: Graph) -> set[Value]:
    """A view or an in-place result is marked 0 only if its operand has no history at all."""
    return {
        node.inputs[0]
        for node in walk(graph.nodes)
        if (node.op.sharing is Sharing.VIEW or node.op.writes == (0,))
        and node.op.differentiable
        and node.kind not in _NO_DATA
        and _mark(node) is False
    }


def _stops(graph: Graph, frozen: set[Value]) -> set[Node]:
    """The nodes whose results are marked 0 though an operand required grad."""
    required = {v for v in graph.inputs if v not in frozen and may_require_grad(v.type)}
    bases: dict[Value, Value] = {}
    stops, given, cleared = set(), set(graph.inputs), _without_history(graph)
    for node in walk(graph.nodes):
        op, mark = node.op, _mark(node)
        if node.kind in _UNRELIABLE and node.outputs[0] in cleared:
            mark = False
        fed = any(v in required or bases.get(v) in required for v in differentiable_inputs(node))
        if (
            op.sharing is Sharing.HOLDS
            and node.inputs
            and given.issuperset(node.inputs[:1])
            and node.inputs[0].type.kind != "Tensor"
        ):
            given.update(node.outputs)  # The marks on the items of an input are that input's own.
            fed = fed and mark is not False
        if fed and mark is False:
            stops.add(node)
        elif mark or (mark is None and (fed or node.blocks)):
            required.update(v for v in node.outputs if may_require_grad(v.type) or mark is None)
            required.update(v for block in node.blocks for v in block.inputs)
            # A write gives its history to the base and to every view, whose marks are older.
            required.update(
                bases.get(node.inputs[i], node.inputs[i]) for i in op.writes if op.returns_written
            )
        shares = op.sharing in (Sharing.VIEW, Sharing.MAYBE) or op.returns_written
        if op.differentiable and shares and node.inputs and node not in stops:
            base = node.inputs[op.writes[0] if op.writes else 0]
            bases.update(dict.fromkeys(node.outputs, bases.get(base, base)))
    return stops


class _Reader(Rewriter):
    def __init__(self, stops: set[Node]) -> None:
        super().__init__()
        self.stops = stops
        self.numbers: dict[Value, Value] = {}  # The Python number that a constant may have been.

    def visit(self, node: Node) -> Sequence[Value]:
        stop = self.original in self.stops
        if node.op is CONSTANT:
            element = node.attr("value")
            return self._build(node, element) if isinstance(element, Element) else self.keep(node)
        if node.kind in _WRAPPING and not self.numbers.keys().isdisjoint(node.inputs[:2]):
            node = self._unwrap(node)
        if not stop:
            return self.keep(node)
        if node.op.sharing is Sharing.HOLDS:  # The items of a list that was made under no_grad.
            return list(map(self.detached, self.keep(node)))
        return without_grad(self, node)

    def _build(self, node: Node, element: Element) -> Sequence[Value]:
        (result,) = node.outputs
        dtype, shape, device = result.type.dtype, result.type.shape, result.type.marks.device
        if dtype is None or shape is None:
            raise node.error("a tensor constant needs a type with its dtype and sizes")
        if dtype.is_complex:
            raise node.error(
                "complex tensors are not supported", "keep the real and imaginary parts apart"
            )
        number = float(element.value) if dtype.is_float else int(element.value)
        size = self.make_list([literal(1)] * len(shape), types.INT)
        place = literal(device, types.DEVICE) if device and (shape or device != "cpu") else NONE
        operands = (size, literal(number), literal(int(dtype)), NONE, place, NONE)
        full = TABLE.resolve("aten::full", [value.type for value in operands])
        self.nodes.append(Node(full, operands, node.outputs, node.origin))
        if not shape and dtype in _NUMBER_TYPES:
            self.numbers[result] = literal(_NUMBER_TYPES[dtype](number))
        return node.outputs

    def _unwrap(self, node: Node) -> Node:
        """A number promotes less than a tensor does. The result's dtype shows which it was."""
        first, second, *rest = node.inputs
        wrapped, other = (second, first) if second in self.numbers else (first, second)
        result = node.outputs[0].type.dtype if node.outputs else None
        promoted = other.type.dtype not in (None, result) and result is DType.Double
        if promoted or other.type.kind != "Tensor" or (wrapped is first and node.op.writes):
            return node
        number = self.numbers[wrapped]
        if wrapped is second and number.type is not types.BOOL:
            op = TABLE.resolve(node.kind, [value.type for value in (first, number, *rest)])
            if op.known:
                return Node(op, (first, number, *rest), node.outputs, node.origin)
        if number.type is types.BOOL:
            return node  # No dtype is narrower, so it promotes as a number does.
        dtype = self.call("aten::result_type", other, number)
        cast = self.call("aten::scalar_tensor", number, dtype, None, None, None)
        return node.with_inputs(cast if value is wrapped else value for value in node.inputs)
