"""Spells an op on tensors as the call that a person would write, which is also the fastest.

Every name of a function or a parameter comes from PyTorch's own tables, never from the graph.
"""

from __future__ import annotations

import keyword
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from irc.ir import types
from irc.ir.dtypes import DType
from irc.ir.emitter import UNKNOWN, constant
from irc.ir.nodes import NONE, Literal, Node, Value
from irc.torch import schemas

Namer = Callable[[Value], str]

# A graph has ints for these. Each has the name of its table in the source, and its members.
ENUMS: dict[str, tuple[str, dict[int, Any]]] = {
    "ScalarType": ("DTYPES", {int(dtype): getattr(torch, dtype.common_name) for dtype in DType}),
    "Layout": ("LAYOUTS", {0: torch.strided}),
    "MemoryFormat": (
        "MEMORY_FORMATS",
        {
            0: torch.contiguous_format,
            1: torch.preserve_format,
            2: torch.channels_last,
            3: torch.channels_last_3d,
        },
    ),
}
_SCALED = ("aten::add", "aten::add_", "aten::sub", "aten::sub_", "aten::rsub")
_MAYBE_NONE = ("Optional", "NoneType")

# Ops that Python spells otherwise than TorchScript, by name and number of operands.
SPELLINGS = {
    ("aten::size", 1): "[*{0}.shape]",
    ("aten::numel", 1): "{0}.numel()",
    ("aten::Bool", 1): "bool({0})",
    ("aten::Int", 1): "int({0})",
    ("aten::Float", 1): "float({0})",
    ("aten::IntImplicit", 1): "int({0})",
    ("aten::FloatImplicit", 1): "float({0})",
    ("aten::ScalarImplicit", 1): "{0}.item()",
    ("aten::len", 1): "len({0})",
    ("aten::_version", 1): "{0}._version",
    ("aten::manual_seed", 1): "torch.manual_seed({0})",
    ("aten::is_autocast_enabled", 0): "torch.is_autocast_enabled()",
    ("prim::dtype", 1): "DTYPE_CODES[{0}.dtype]",
    ("prim::data", 1): "{0}.data",
    ("prim::tolist", 3): "{0}.tolist()",
    ("prim::NumToTensor", 1): "number_to_tensor({0})",
    **{
        (f"prim::{name}", 1): f"{{0}}.{name}"
        for name in ("device", "is_cuda", "is_cpu", "is_meta", "is_mps", "is_xpu")
    },
}
# Where a builtin function may be bound, where users find it, and the prefix that it loses there.
_NAMESPACES = (
    (torch._C._VariableFunctions, torch, "torch", ""),
    (torch._C._nn, torch.nn.functional, "torch.nn.functional", ""),
    (torch._C._nn, torch._C._nn, "torch._C._nn", ""),
    (torch._C._linalg, torch.linalg, "torch.linalg", "linalg_"),  # type: ignore[attr-defined]
    (torch._C._special, torch.special, "torch.special", "special_"),  # type: ignore[attr-defined]
    (torch._C._fft, torch.fft, "torch.fft", "fft_"),  # type: ignore[attr-defined]
)


def number_to_tensor(number: float) -> torch.Tensor:
    return torch.tensor(number, dtype=torch.float64 if isinstance(number, float) else None)


def torch_call(node: Node, name: Namer) -> str:
    kind, inputs = node.kind, node.inputs
    if spelling := SPELLINGS.get((kind, len(inputs))):
        return spelling.format(*map(name, inputs))
    if kind == "aten::_grad_sum_to_size":
        return _sum_to_size(name(inputs[0]), name(inputs[1]), inputs[1])
    if kind == "aten::slice" and (sliced := _subscript(node, name)):
        return sliced
    schema = schemas.resolve(kind, tuple([value.type.erased for value in inputs]))
    if schema is None:
        given = ", ".join(str(value.type.erased) for value in inputs)
        hint = "import the library that defines it first"
        raise node.error(f"PyTorch has no op {kind} that takes ({given})", hint)
    call = _call(node, schema, _arguments(node, schema, name))
    if schema.gives_list:
        return f"list({call})"  # Python gives tuples.
    return f"DTYPE_CODES[{call}]" if kind == "aten::result_type" else call


def _sum_to_size(tensor: str, size: str, value: Value) -> str:
    summed = f"{tensor}.sum_to_size({size})"
    return summed if value.type.kind == "List" else f"{tensor} if {size} is None else {summed}"


def _subscript(node: Node, name: Namer) -> str | None:
    tensor, dim, *bounds = node.inputs
    if not isinstance(dim, Literal) or abs(dim.value) > 8:
        return None
    start, end, step = ("" if value is NONE else name(value) for value in bounds)
    part = f"{start}:{end}" + f":{step}" * (step != "1")
    parts = [":"] * dim.value + [part] if dim.value >= 0 else ["...", part] + [":"] * ~dim.value
    return f"{name(tensor)}[{', '.join(parts)}]"


def _arguments(node: Node, schema: schemas.Overload, name: Namer) -> list[str]:
    """Positional arguments, less the last ones if they are the defaults, then the keywords."""
    positional, keywords, needed = [], [], 0
    for parameter, value in zip(schema.parameters, node.inputs):
        text = _enum(parameter.type, value, name) if parameter.type in ENUMS else name(value)
        is_default = parameter.default is not None and _equals(value, parameter.default)
        # `Tensor.to` has one signature for all its overloads, and that has no layout.
        if node.kind == "aten::to" and parameter.name not in ("self", "other"):
            keywords += [f"{parameter.name}={text}"] * (
                not is_default and parameter.name != "layout"
            )
        # By position, the `alpha` of `add(x, 2, 1)` would select a deprecated signature.
        elif parameter.keyword_only or (node.kind in _SCALED and parameter.name == "alpha"):
            keywords += [f"{parameter.name}={text}"] * (not is_default)
        else:
            positional.append(text)
            # The bindings misread some numeric defaults: `reduction=Mean` becomes 0 there.
            spared = is_default and value.type in (types.NONE, types.BOOL)
            needed = needed if spared else len(positional)
    return positional[:needed] + keywords


def _equals(value: Value, default: str) -> bool:
    known = constant(value)
    spelled = repr(list(known) if type(known) is tuple else known)
    return known is not UNKNOWN and spelled == default


def _enum(enum: str, value: Value, name: Namer) -> str:
    table, members = ENUMS[enum]
    if value.type is types.NONE:
        return "None"
    if isinstance(value, Literal) and value.value in members:
        return str(members[value.value])
    return (
        f"{table}.get({name(value)})"
        if value.type.kind == "Optional"
        else f"{table}[{name(value)}]"
    )


def _call(node: Node, schema: schemas.Overload, arguments: list[str]) -> str:
    namespace, _, base = node.kind.partition("::")
    # The bindings take no None among indices.
    gaps = any(v.type.kind == "List" and v.type.item.kind in _MAYBE_NONE for v in node.inputs)
    if namespace == "aten" and not gaps:
        if function := _function(base):
            return f"{function}({', '.join(arguments)})"
        if _is_method(base) and node.inputs[0].type.kind == "Tensor":
            return f"{arguments[0]}.{base}({', '.join(arguments[1:])})"
    path = (namespace, base, schema.name)
    function = "torch.ops"
    for part in path:
        function = (
            f"getattr({function}, {part!r})" if keyword.iskeyword(part) else f"{function}.{part}"
        )
    return f"{function}({', '.join(arguments)})"


@cache
def _function(base: str) -> str | None:
    """Where `torch` has the builtin itself: its wrappers in Python take other arguments."""
    for bound, public, path, prefix in _NAMESPACES:
        builtin, short = getattr(bound, base, None), base.removeprefix(prefix)
        if builtin is not None and vars(public).get(short) is builtin:
            return f"{path}.{short}"
    return None


def _is_method(base: str) -> bool:
    builtin = getattr(torch._C.TensorBase, base, None)
    return callable(builtin) and getattr(torch.Tensor, base) is builtin
