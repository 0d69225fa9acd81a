"""From the JSON of a `torch.export` program to a graph. No string in it is ever evaluated."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from irc.errors import Document, Error
from irc.ir import op as ops
from irc.ir import types
from irc.ir.builder import FOREVER, Builder
from irc.ir.dtypes import DType
from irc.ir.emitter import constant
from irc.ir.nodes import NONE, Graph, Node, Origin, Value, Values, error_at, literal
from irc.ir.op import TABLE
from irc.ir.schema import REQUIRED, Parameter, Schema, parse_schema
from irc.ir.types import Type
from irc.torch import schemas

Json = dict[str, Any]


class _Numbered(dict[int, DType]):
    def __missing__(self, code: int) -> DType:
        raise Error(f"it holds a tensor of an unsupported dtype, number {code}")


# The format numbers its enums otherwise than TorchScript does.
DTYPES = _Numbered(enumerate(DType, 1))
_ENUMS: dict[str, dict[int, Any]] = {
    "as_scalar_type": DTYPES,
    "as_layout": {7: 0},
    "as_memory_format": {1: 0, 2: 2, 3: 3, 4: 1},
}
_SCHEMA_VERSION = 8
_SYMBOLS = {"as_sym_int": types.INT, "as_sym_float": types.FLOAT, "as_sym_bool": types.BOOL}
_PLAIN = {"as_int": int, "as_float": float, "as_bool": bool, "as_string": str}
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
_HELD = {
    "parameter": "parameter_name",
    "buffer": "buffer_name",
    "tensor_constant": "tensor_constant_name",
}
_MUTATED = {"buffer_mutation": "buffer_name", "parameter_mutation": "parameter_name"}


def _tagged(union: Json) -> tuple[str, Any]:
    (entry,) = union.items()
    return entry


class ExportedGraph(Builder):
    """`payloads` gives, for each input that is no argument, its key among the file's tensors."""

    def __init__(self, program: Json, name: str) -> None:
        super().__init__(pure=False)
        if program["schema_version"]["major"] != _SCHEMA_VERSION:
            cause = f"it is not in version {_SCHEMA_VERSION} of the export format"
            raise Error(cause, hint="export it again with this PyTorch")
        source, signature = (program["graph_module"][key] for key in ("graph", "signature"))
        header = self.origin = Origin("graph", None, document=Document(name, ""))
        self._header, self._ranges = header, program["range_constraints"]
        self.payloads: dict[str, str] = {}
        self._named: dict[str, Value] = {}
        self._metadata: Json = source["tensor_values"]
        inputs = self._inputs(signature["input_specs"], source["inputs"])
        results = self._graph(source, inputs)
        outputs = self._outputs(signature["output_specs"], results, inputs)
        own = tuple(value for value in inputs if value.name)
        attributes = frozenset(self.payloads)
        self.graph = Graph(own, tuple(self.nodes), outputs, attributes=attributes, origin=header)

    def _inputs(self, specs: list[Json], arguments: list[Json]) -> list[Value]:
        taken = {_name_in(_tagged(a)[1]) for s, a in zip(specs, arguments) if "user_input" in s}
        inputs = []
        for (kind, spec), argument in zip(map(_tagged, specs), arguments, strict=True):
            tag, content = _tagged(argument)
            name = label = _name_in(content)
            if kind in _HELD:
                key = spec[_HELD[kind]]
                label = f"self.{key}" if key in taken else key
                self.payloads[label] = key
            elif kind not in ("user_input", "constant_input"):
                raise Error(f"it has an input of the unsupported kind '{kind}'")
            if name is None or label is None:  # Export has built its value into the program.
                inputs.append(self._argument(argument))
            elif tag in _SYMBOLS:
                inputs.append(Value(_SYMBOLS[tag], label))
            else:
                type_ = self._tensor_type(name)
                marks = types.Marks(requires_grad=bool(self._metadata[name]["requires_grad"]))
                inputs.append(
                    Value(types.make("Tensor", (), type_.dtype, type_.shape, marks), label)
                )
                if kind == "user_input":
                    self._guard_sizes(inputs[-1], self._metadata[name]["sizes"])
        return inputs

    def _guard_sizes(self, tensor: Value, sizes: list[Json]) -> None:
        """Export has built fixed sizes into the program, and decided branches by the ranges."""
        for dim, (tag, size) in enumerate(map(_tagged, sizes)):
            tests = [("aten::eq", size, "")] if tag == "as_int" else []
            if symbol := tag == "as_expr" and re.match(r"Symbol\('(\w+)'", size["expr_str"]):
                bounds = self._ranges.get(symbol[1], {})
                if (bounds.get("min_val") or 0) > 2:  # Export states 2 for any size.
                    tests.append(("aten::ge", bounds["min_val"], "at least "))
                if bounds.get("max_val") is not None:
                    tests.append(("aten::le", bounds["max_val"], "at most "))
            for kind, bound, words in tests:
                holds = self.call(kind, self.call("aten::size", tensor, dim), int(bound))
                message = (
                    f"the input '{tensor.name}' must have size {words}{bound} in dimension {dim}"
                )
                self._require(holds, f"{message}, as when it was exported")

    def _require(self, holds: Value, message: Value | str) -> None:
        self.branch(self._truth(holds), tuple, lambda: self.fail(message) or ())

    def _outputs(self, specs: list[Json], results: list[Value], inputs: list[Value]) -> Values:
        by_name = {value.name: value for value in inputs}
        held = {key: by_name[name] for name, key in self.payloads.items()}
        outputs = []
        for (kind, spec), value in zip(map(_tagged, specs), results, strict=True):
            if kind in ("user_output", "loss_output"):
                outputs.append(value)
            elif kind in _MUTATED:
                self.call(
                    "aten::copy_",
                    held[spec[_MUTATED[kind]]],
                    self.call("aten::detach", value),
                    False,
                )
            elif kind == "user_input_mutation":
                self.call("aten::copy_", by_name[spec["user_input_name"]], value, False)
            else:
                raise Error(f"it has an output of the unsupported kind '{kind}'")
        return tuple(outputs)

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

    def _define(self, targets: list[Json], values: Sequence[Value]) -> None:
        for (tag, content), value in zip(map(_tagged, targets), values):
            if tag == "as_tensors":
                named = tuple(Value(types.TENSOR, item["name"]) for item in content)
                self._named.update(
                    zip((v.name for v in named), self.unpack(value, len(named), named))
                )
            elif name := _name_in(content):
                self._named[name] = self._number_as(_SYMBOLS.get(tag), value)

    def _number_as(self, wanted: Type | None, value: Value) -> Value:
        if wanted is None or value.type is wanted:
            return value
        if wanted is types.BOOL:
            return self.call("aten::Bool", self.call("aten::Float", value))
        return self.call("aten::Int" if wanted is types.INT else "aten::Float", value)

    def _tensor_type(self, name: str) -> Type:
        meta = self._metadata[name]
        shape = tuple(int(size["as_int"]) if "as_int" in size else None for size in meta["sizes"])
        return types.tensor(DTYPES[meta["dtype"]], shape)

    def _argument(self, argument: Json, declared: Type = types.ANY) -> Value:
        tag, content = _tagged(argument)
        if tag == "as_none":
            return NONE
        if tag in _PLAIN:
            return literal(_PLAIN[tag](content))
        if tag in _ENUMS:
            return literal(int(_ENUMS[tag][content]))
        if tag == "as_device":
            index = "" if content["index"] is None else f":{content['index']}"
            return literal(f"{content['type']}{index}", types.DEVICE)
        if tag in ("as_tensor", "as_name"):
            return self._named[content["name"] if tag == "as_tensor" else content]
        if tag in _SYMBOLS or tag == "as_optional_tensor":
            return self._argument(content)
        if isinstance(content, list) and tag.endswith("s"):
            return self._list([self._argument({tag[:-1]: item}) for item in content], declared)
        raise error_at(self.origin, f"an argument of the kind '{tag}' is not supported")

    def _list(self, items: list[Value], declared: Type) -> Value:
        declared = types.required(declared)
        if declared.kind != "List":
            return self.make_list(items)
        fitted = tuple(self._fitted(item, Parameter(declared.item)) for item in items)
        if declared.item is types.SCALAR:
            return self.make_list(fitted)
        return self.add(ops.LIST, fitted, (Value(declared, "list"),))[0]

    def _fitted(self, value: Value, parameter: Parameter) -> Value:
        """Python lets one kind of number stand for another, and an int for a list of them."""
        wanted = types.required(parameter.type)
        if value.type not in _SYMBOLS.values():
            return value
        if wanted.kind == "List":
            return self._list([value] * (parameter.repeat or 1), wanted)
        return self._number_as(wanted if wanted in _SYMBOLS.values() else None, value)

    def _truth(self, value: Value) -> Value:
        return value if value.type is types.BOOL else self.call("aten::Bool", value)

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
        if target.startswith("torch.ops.higher_order."):
            return self._control_flow(target.rpartition(".")[2], given)
        if match := _OPERATOR.fullmatch(target):
            return self._operator(node, self._schema(*match.groups()))
        raise error_at(self.origin, f"the function {target!a} is not supported")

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
        tag, content = _tagged(target)
        name = _name_in(content)
        known = tag == "as_tensor" and name in self._metadata
        return Value(self._tensor_type(name) if known and name else declared.type, name or "items")

    def _with_tensors(self, operands: list[Value], schema: Schema) -> list[Value]:
        """Where a number stands for a tensor, a tensor of the dtype that it would promote to."""
        other = next((value for value in operands if value.type.kind == "Tensor"), None)
        result = list(operands)
        for i, (value, parameter) in enumerate(zip(operands, schema.parameters)):
            if other and parameter.type is types.TENSOR and value.type in _SYMBOLS.values():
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

    def _items(self, argument: Json) -> list[Value]:
        """The values in a tuple of operands, or the one value."""
        tag, content = _tagged(argument)
        if not isinstance(content, list):
            return [self._argument(argument)]
        return [self._argument({tag[:-1]: item}) for item in content]


def _name_in(content: Any) -> str | None:
    """The name of the value that an argument refers to, unless it is a constant."""
    found = content.get("name", content.get("as_name")) if isinstance(content, dict) else None
    return None if found is None else str(found)
