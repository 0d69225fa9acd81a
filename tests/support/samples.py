"""Turns the `samples` of a declaration into calls, and a call into IR text."""

import math
from typing import NamedTuple

import torch

from irc.ir import types
from irc.ir.dtypes import BY_COMMON_NAME
from irc.ir.nodes import literal
from irc.ir.op import TABLE, Op
from irc.ir.schema import REQUIRED


def _floats(dtype):
    def make(*shape, low=None, high=None):
        if low is None:
            return torch.randn(shape, dtype=torch.float64).to(dtype)
        high = low + 2 if high is None else high
        return (torch.rand(shape, dtype=torch.float64) * (high - low) + low).to(dtype)

    return make


def _positive_definite(*shape):
    root = torch.randn(shape, dtype=torch.float64)
    return root @ root.mT + torch.eye(shape[-1], dtype=torch.float64)


_NAMESPACE = {
    "T": _floats(torch.float64),
    "F": _floats(torch.float32),
    "H": _floats(torch.float16),
    "I": lambda *shape, low=0, high=None: torch.randint(low, high or low + 3, shape),
    "B": lambda *shape: torch.rand(shape) < 0.5,
    "V": lambda data: torch.tensor(data, dtype=torch.float64),
    "L": lambda data: torch.tensor(data),
    "SPD": _positive_definite,
    "CPU": torch.device("cpu"),
    "inf": math.inf,
    "nan": math.nan,
    "call": lambda *args, **keywords: (args, keywords),
}


class Call(NamedTuple):
    op: Op
    text: str
    args: list

    @property
    def exact(self):
        """`V` gives values that sit on kinks and ties, where differences mean nothing."""
        return "V(" in self.text

    def eager(self, *args):
        schema = self.op.schema
        namespace, name = self.op.name.split("::")
        packet = getattr(getattr(torch.ops, namespace), name)
        names = [p.name for p in schema.parameters[schema.positional :]]
        keywords = dict(zip(names, args[schema.positional :]))
        if name in ("tensor", "as_tensor") and not torch.is_tensor(args[0]):  # No generic lists.
            dtype = {None: None, 7: torch.float64}[keywords["dtype"]]
            return (torch.tensor(args[0], dtype=dtype),)
        result = getattr(packet, schema.overload or "default")(
            *args[: schema.positional], **keywords
        )
        return result if isinstance(result, tuple) else (result,)


def sample_texts(op):
    return [text.strip() for text in op.samples.split(";") if text.strip()]


def declared_ops():
    return [
        op
        for name in TABLE.names()
        for op in TABLE.overloads(name)
        if not isinstance(op.functional, str)
    ]


def bind(op, text):
    """The call, or None if the sample is meant for another overload of the declaration."""
    torch.manual_seed(len(text))
    given, keywords = eval(f"call({text})", dict(_NAMESPACE))
    parameters = op.schema.parameters
    if len(given) > op.schema.positional or not keywords.keys() <= {p.name for p in parameters}:
        return None
    args = [*given, *(keywords.get(p.name, p.default) for p in parameters[len(given) :])]
    if any(arg is REQUIRED for arg in args):
        return None
    args = [[a] * p.repeat if p.repeat and type(a) is int else a for a, p in zip(args, parameters)]
    args = [
        float(a) if type(a) is int and types.required(p.type) is types.FLOAT else a
        for a, p in zip(args, parameters)
    ]
    given_types = [type_of(arg, p.type) for arg, p in zip(args, parameters)]
    return Call(op, text, args) if TABLE.resolve(op.name, given_types) is op else None


def type_of(value, declared=types.ANY, refined=False):
    if isinstance(value, torch.Tensor):
        dtype = BY_COMMON_NAME[str(value.dtype).removeprefix("torch.")]
        return types.tensor(dtype, tuple(value.shape)) if refined else types.TENSOR
    if isinstance(value, torch.device):
        return types.DEVICE
    if not isinstance(value, list):
        return literal(value).type
    wanted = types.required(declared)
    item = (
        wanted.item if wanted.kind == "List" and not types.is_variable(wanted.item) else types.NEVER
    )
    found = types.join_all(type_of(part) for part in value)
    return types.list_of(
        item if item is not types.NEVER and (not value or types.accepts(item, found)) else found
    )


def graph_text(call, generic):
    """The call as a graph, and its arguments. A `generic` graph says as little as a scripted one
    can: every argument is an input of its declared type. The other says as much as a trace."""
    inputs, args, lines = [], [], []

    def operand(value, declared):
        name = f"%v{len(inputs) + len(lines)}"
        type_ = type_of(value, declared, refined=not generic)
        equation = call.op.name == "aten::einsum" and isinstance(value, str)  # Always a constant.
        if (generic and not equation) or isinstance(value, torch.Tensor):
            keeps = generic and declared.kind == "Optional" and declared.item.kind != "Scalar"
            inputs.append(f"{name} : {declared if keeps and _unambiguous(call) else type_}")
            args.append(value)
        elif isinstance(value, list):
            items = ", ".join(operand(item, type_.item) for item in value)
            name = f"%v{len(inputs) + len(lines)}"
            lines.append(f"  {name} : {type_} = prim::ListConstruct({items})")
        else:
            text = f'"{value}"' if isinstance(value, (str, torch.device)) else repr(value)
            attribute = "" if value is None else f"[value={text}]"
            lines.append(f"  {name} : {type_} = prim::Constant{attribute}()")
        return name

    schema = call.op.schema
    operands = ", ".join(operand(arg, p.type) for arg, p in zip(call.args, schema.parameters))
    results = [f"%r{i} : {result.type}" for i, result in enumerate(schema.results)]
    lines.append(f"  {', '.join(results)} = {call.op.name}({operands})")
    returned = ", ".join(f"%r{i}" for i in range(len(results)))
    return "\n".join([f"graph({', '.join(inputs)}):", *lines, f"  return ({returned})"]), args


def _unambiguous(call):
    parameters = call.op.schema.parameters
    given = [
        p.type if p.type.kind == "Optional" else type_of(a, p.type)
        for a, p in zip(call.args, parameters)
    ]
    return TABLE.resolve(call.op.name, given) is call.op
