"""The nodes of an exported program: operators, arithmetic on sizes, and control flow."""

from __future__ import annotations

import re
from collections.abc import Sequence

from irc.errors import Document
from irc.ir import types
from irc.ir.builder import FOREVER
from irc.ir.dtypes import DType
from irc.ir.emitter import constant
from irc.ir.nodes import NONE, Node, Origin, Value, Values, error_at, literal
from irc.ir.op import TABLE
from irc.ir.schema import REQUIRED, Parameter, Schema, parse_schema
from irc.torch import schemas
from irc.torch.exported.arguments import SYMBOLS, Arguments, Json, name_in, tagged

# What programs compute on sizes and other numbers.
_ON_NUMBERS = {
    **{
        f"_operator.{n}": f"aten::{n}"
        for n in "eq ne lt le gt ge neg add sub mul floordiv pow".split()
    },
    **{f"_operator.{n}": f"aten::__{n.strip('_')}__" for n in "and_ or_ lshift rshift".split()},
    "_operator.mod": "aten::remainder",
    "_operator.truediv": "aten::div",
    "math.trunc": "aten::Int",
    "torch.sym_int": "aten::Int",
    "torch.sym_float": "aten::Float",
    "torch.sym_not": "aten::__not__",
    "torch.sym_max": "prim::max",
    "torch.sym_min": "prim::min",
    "torch._sym_sqrt": "aten::sqrt",
    "torch.ops.aten.sym_size.int": "aten::size",
    "torch.ops.aten.sym_numel.default": "aten::numel",
    "torch.ops.aten.item.default": "aten::item",
    "torch.ops.aten._local_scalar_dense.default": "aten::item",
}
# These tell the exporter what it may assume, and compute nothing.
_HINTS = re.compile(r"torch\.ops\.aten\.(_assert_tensor_metadata|sym_constrain_range\w*)\.default")
_ASSERTIONS = ("torch.ops.aten._assert_scalar.default", "torch.ops.aten._assert_async.msg")
_OPERATOR = re.compile(r"torch\.ops\.(\w+)\.(\w+)\.(\w+)", re.ASCII)
_FRAME = re.compile(r'File "([ -~]*)", line (\d+)')


def _notes(node: Json, key: str) -> str:
    return str(node["metadata"].get(key, ""))


class Nodes(Arguments):
    def __init__(self, name: str) -> None:
        super().__init__()
        self._header = self.origin = Origin("graph", None, document=Document(name, ""))
        # `run_decompositions()` leaves a note that grad mode was set here, but not to what.
        self.in_lost_mode: list[Node] = []

    def _graph(self, source: Json, inputs: Sequence[Value]) -> list[Value]:
        """Inline a graph, whose names are its own."""
        outer = self._named, self._metadata, self.origin
        self._named, self._metadata = {}, source["tensor_values"]
        self._define(source["inputs"], inputs)
        for node in source["nodes"]:
            self.origin = self._origin(node)
            self._define(node["outputs"], self._node(node))
        outputs = list(map(self._argument, source["outputs"]))
        self._named, self._metadata, self.origin = outer
        return outputs

    def _origin(self, node: Json) -> Origin:
        notes, match = node["metadata"], _OPERATOR.fullmatch(node["target"])
        frames = _FRAME.findall(notes.get("stack_trace", ""))
        paths = re.findall(r"[^,;]*,([\w.]+),", notes.get("nn_module_stack", ""))
        return self._header._replace(
            op=f"{match[1]}::{match[2]}" if match else "graph",
            scope="/".join(f"__module.{path}" for path in paths) or None,
            source="{}:{}:0".format(*frames[-1]) if frames else None,
        )

    def _require(self, holds: Value, message: Value | str) -> None:
        def refuse() -> Values:
            self.fail(message)
            return ()

        self.branch(self._truth(holds), tuple, refuse)

    def _node(self, node: Json) -> Sequence[Value]:
        target, given = node["target"], [entry["arg"] for entry in node["inputs"]]
        if _HINTS.fullmatch(target):
            return ()
        if target in _ASSERTIONS:
            self._require(*map(self._argument, given))
            return ()
        if target in _ON_NUMBERS:
            return self.apply(_ON_NUMBERS[target], tuple(map(self._argument, given)))
        if target == "_operator.pos":
            return [self._argument(given[0])]
        if target == "torch.sym_ite":
            test, first, second = map(self._argument, given)
            return self.branch(test, lambda: [first], lambda: [second])
        if target == "torch.ops.higher_order.with_effects":
            return [NONE, *self._node(self._without_token(node))]
        if target.startswith("torch.ops.higher_order."):
            return self._control_flow(target.rpartition(".")[2], given)
        if target == "torch.ops.aten.alias.default" and "aten.detach" in _notes(node, "from_node"):
            target = "torch.ops.aten.detach.default"  # What it was before `run_decompositions()`.
        if match := _OPERATOR.fullmatch(target):
            results = self._operator(node, self._schema(*match.groups()))
            if "wrap_with_set_grad_enabled" in _notes(node, "torch_fn"):
                self.in_lost_mode.append(self.nodes[-1])
            return results
        raise error_at(self.origin, f"the function {target!a} is not supported")

    def _without_token(self, node: Json) -> Json:
        """The call that `with_effects` wraps. Its positional arguments have lost their names."""
        _, callee, *inputs = node["inputs"]
        target = callee["arg"]["as_operator"]
        call = node | {"target": target, "inputs": inputs, "outputs": node["outputs"][1:]}
        self.origin = self._origin(call)
        match = _OPERATOR.fullmatch(target)
        if match and match[1] != "higher_order":
            pairs = zip(inputs, self._schema(*match.groups()).parameters)
            call["inputs"] = [entry | {"name": entry["name"] or own.name} for entry, own in pairs]
        return call

    def _schema(self, namespace: str, name: str, overload: str) -> Schema:
        kind, overload = f"{namespace}::{name}", "" if overload == "default" else overload
        for found in schemas.overloads(kind):
            if found.overload_name == overload:
                return parse_schema(str(found))
        for op in TABLE.overloads(kind):
            if op.schema and op.schema.overload == overload:
                return op.schema
        raise error_at(self.origin, f"unknown op {kind}", "declare it with --rules")

    def _operator(self, node: Json, schema: Schema) -> Sequence[Value]:
        given = {entry["name"]: entry["arg"] for entry in node["inputs"]}
        operands = [self._operand(parameter, given) for parameter in schema.parameters]
        like = [self._result(target, part) for target, part in zip(node["outputs"], schema.results)]
        like += [Value(part.type, "unused") for part in schema.results[len(like) :]]
        for i, parameter in enumerate(schema.parameters):
            # TorchScript has no bool scalars, so they cannot decide a new tensor's dtype.
            if parameter.name == "dtype" and like and like[0].type.dtype is DType.Bool:
                operands[i] = literal(int(DType.Bool))
            if parameter.type is types.SCALAR and operands[i].type is types.BOOL:
                operands[i] = self.call("aten::Int", operands[i])
        if not TABLE.resolve(schema.name, [value.type for value in operands]).known:
            operands = self._with_tensors(operands, schema)
        op = TABLE.resolve(schema.name, [value.type for value in operands])
        self.nodes.append(Node(op, tuple(operands), tuple(like), self.origin))
        return like

    def _operand(self, parameter: Parameter, given: Json) -> Value:
        if parameter.name in given:
            return self._fitted(self._argument(given[parameter.name], parameter.type), parameter)
        if parameter.default is REQUIRED:
            raise error_at(self.origin, f"the argument '{parameter.name}' is missing")
        if isinstance(parameter.default, list):
            return self._list(list(map(literal, parameter.default)), parameter.type)
        return self._fitted(literal(parameter.default), parameter)

    def _result(self, target: Json, declared: Parameter) -> Value:
        tag, content = tagged(target)
        name = name_in(content)
        known = tag == "as_tensor" and name in self._metadata
        return Value(self._tensor_type(name) if known and name else declared.type, name or "items")

    def _with_tensors(self, operands: list[Value], schema: Schema) -> list[Value]:
        """Where a number stands for a tensor, a tensor of the dtype that it would promote to."""
        other = next((value for value in operands if value.type.kind == "Tensor"), None)
        result = list(operands)
        for i, (value, parameter) in enumerate(zip(operands, schema.parameters)):
            if other and parameter.type is types.TENSOR and value.type in SYMBOLS.values():
                number = self._number_as(types.INT, value) if value.type is types.BOOL else value
                dtype = (
                    self.call("prim::dtype", other)
                    if value.type is types.BOOL
                    else self.call("aten::result_type", other, number)
                )
                result[i] = self.call("aten::scalar_tensor", number, dtype, None, None, None)
        return result

    def _control_flow(self, name: str, given: list[Json]) -> Sequence[Value]:
        graphs = [argument["as_graph"]["graph"] for argument in given if "as_graph" in argument]
        first, *rest = [self._items(argument) for argument in given if "as_graph" not in argument]
        others = [value for items in rest for value in items]
        if name == "cond":
            arms = [lambda graph=graph: self._graph(graph, others) for graph in graphs]
            return self.branch(self._truth(first[0]), arms[0], arms[1])
        if name == "while_loop":

            def goes_on(carried: Sequence[Value]) -> Value:
                return self._truth(self._graph(graphs[0], [*carried, *others])[0])

            def trip(_: Value, carried: Values) -> list[Value]:
                following = self._graph(graphs[1], [*carried, *others])
                return [goes_on(following), *following]

            return self.loop(FOREVER, goes_on(first), first, trip)
        if name == "wrap_with_set_grad_enabled":
            outer = self.call("aten::is_grad_enabled")
            self.apply("aten::set_grad_enabled", (first[0],))
            results = self._graph(graphs[0], others)
            self.apply("aten::set_grad_enabled", (outer,))
            return results
        if name == "wrap_with_autocast" and constant(others[1]) is False:
            return self._graph(graphs[0], others[3:])
        hint = "of the higher-order ops, cond and while_loop are supported"
        raise error_at(self.origin, f"the higher-order op {name!a} is not supported", hint)
