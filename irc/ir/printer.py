"""From a graph to text, in the smaller language that PyTorch parses wherever the graph allows."""

from __future__ import annotations

import math
import re
import sys
from itertools import count
from typing import Any

from irc.ir import types
from irc.ir.limits import compiling
from irc.ir.nodes import (
    Block,
    Element,
    Graph,
    Literal,
    Node,
    Origin,
    Value,
    Values,
    Verbatim,
    literal,
)
from irc.ir.op import CONSTANT
from irc.ir.types import Type

_RESERVED = (
    "False|None|True|and|as|assert|break|class|continue|def|del|elif|else|for|global|if|import|"
    "in|is|not|or|pass|raise|return|while|with|Ellipsis|NoneType"
)
_WORD = rf"(?!(?:{_RESERVED})(?![^.]))[A-Za-z_]\w*"
_LEGAL = re.compile(rf"\d+|{_WORD}(?:\.(?:\d+|{_WORD}))*", re.ASCII).fullmatch
_ESCAPES = {c: f"\\{c:03o}" for c in (*range(32), 127)} | {
    ord(character): f"\\{letter}" for character, letter in zip('\n\t"\\', 'nt"\\')
}
_SUBNORMAL_SCALE = 2.0**-512


def print_graph(graph: Graph) -> str:
    with compiling():
        return "\n".join(_Printer().graph(graph, "graph")) + "\n"


def printed_names(graph: Graph) -> dict[Value, str]:
    """What the graph's text calls each value, without the `%`."""
    printer = _Printer()
    printer.graph(graph, "graph")
    return {value: name[1:] for value, name in printer.names.items()}


def declared_by(constant: Value) -> str:
    """The op with which the text declares a constant."""
    call = _Names().spell(constant) if isinstance(constant, Literal) else "prim::Uninitialized"
    return re.split(r"[\[(]", call)[0]


def legal_name(name: str) -> str:
    """The nearest name that PyTorch's parser takes."""
    parts = [re.sub(r"\W", "_", part, flags=re.ASCII) for part in name.split(".")]
    return ".".join(
        part if re.fullmatch(_WORD, part) or (i and part.isdigit()) else f"_{part}"
        for i, part in enumerate(parts)
    )


class _Names(dict[Value, str]):
    """The printed name of each value. A constant is declared when it is first looked up."""

    def __init__(self) -> None:
        self.taken: dict[str, int] = {}
        self.declarations: list[str] = []

    def claim(self, wish: str) -> str:
        taken = self.taken
        if wish not in taken:
            if not _LEGAL(wish):
                return self.claim(legal_name(wish))
            taken[wish] = 0
            return "%" + wish
        stem = f"_{wish}" if wish.isdigit() else wish
        number = taken[wish] + 1
        while (name := f"{stem}.{number}") in taken:
            number += 1
        taken[wish], taken[name] = number, 0
        return "%" + name

    def __missing__(self, value: Value) -> str:
        if isinstance(value, Literal):
            call, wish = self.spell(value), _name_for(value)
        else:
            assert value.type.vacant, f"{value} is used outside its scope"
            call, wish = "prim::Uninitialized()", value.name
        name = self[value] = self.claim(wish)
        self.declarations.append(f"  {name} : {value.type.text} = {call}")
        return name

    def spell(self, constant: Literal) -> str:
        value = constant.value
        if isinstance(value, tuple):
            if not value or constant.type.item is not types.INT:
                items = [self[literal(item, constant.type.item)] for item in value]
                return f"prim::ListConstruct({', '.join(items)})"
        elif isinstance(value, complex):
            return f"aten::Complex({self[literal(value.real)]}, {self[literal(value.imag)]})"
        elif isinstance(value, float) and math.isnan(value):
            return f"aten::Float({self[literal('nan')]})"
        elif isinstance(value, float) and 0 < abs(value) < sys.float_info.min:
            factors = literal(value / _SUBNORMAL_SCALE), literal(_SUBNORMAL_SCALE)
            return f"aten::mul({self[factors[0]]}, {self[factors[1]]})"
        elif value is None:
            return "prim::Constant()"
        return f"prim::Constant[value={_attribute(value, constant.type)}]()"


def _name_for(constant: Literal) -> str:
    value = constant.value
    if value is None or isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return f"str_{value}" if value.isalnum() and len(value) < 16 else "text"
    if isinstance(value, tuple):
        short = constant.type.item is types.INT and 0 < len(value) <= 5
        return "list_" + "_".join(map(str, value)).replace("-", "m") if short else "list"
    digits = f"{value:.6g}" if isinstance(value, (float, complex)) else str(value)
    digits = "max" if value == sys.maxsize else digits.replace("-", "m").replace(".", "_")
    return f"{constant.type.kind[0]}{digits.replace('+', '')}"


class _Printer:
    def __init__(self) -> None:
        self.names = _Names()
        self.lines: list[str] = []
        self.sections: list[tuple[str, Graph]] = []
        self.section_numbers = count()
        self.origin: Origin | None = None
        self.comment = ""

    def graph(self, graph: Graph, title: str) -> list[str]:
        header = f"{title}({self.define(graph.inputs, ',' + chr(10) + ' ' * 6)}):"
        header += f" # note: {graph.origin.note}" if graph.origin and graph.origin.note else ""
        self.body(graph, "  ", "return ")
        lines = [header, *self.names.declarations, *self.lines]
        for kind, subgraph in self.sections:
            lines += _Printer().graph(subgraph, f"with {kind} = graph")
        return lines

    def define(self, values: Values, separator: str = ", ") -> str:
        names, parts = self.names, []
        for value in values:
            name = names[value] = names.claim(value.name)
            parts.append(f"{name} : {value.type.text}")
        return separator.join(parts)

    def body(self, block: Block, indent: str, closing: str) -> None:
        names, lines = self.names, self.lines
        for node in block.nodes:
            operands = ", ".join([names[value] for value in node.inputs])
            call = self.call(node) if node.attrs else node.op.name
            if node.origin is not self.origin:
                self.origin, self.comment = node.origin, _comment(node.origin)
            if node.outputs:
                results = self.define(node.outputs)
                lines.append(f"{indent}{results} = {call}({operands}){self.comment}")
            else:
                lines.append(f"{indent}{call}({operands}){self.comment}")
            for number, inner in enumerate(node.blocks):
                lines.append(f"{indent}  block{number}({self.define(inner.inputs)}):")
                self.body(inner, indent + "    ", "-> ")
        lines.append(f"{indent}{closing}({', '.join([names[value] for value in block.outputs])})")

    def call(self, node: Node) -> str:
        kind, attrs, python_text = node.kind, dict(node.attrs), ""
        if isinstance(attrs.get("Subgraph"), Graph):
            kind = f"{kind}_{next(self.section_numbers)}"
            self.sections.append((kind, attrs.pop("Subgraph")))
            if "Backward" in attrs:
                self.sections.append((f"{kind}.backward", attrs.pop("Backward")))
        if kind.startswith("^"):
            python_text = f"({attrs.pop('arguments').text})"
        type_ = node.outputs[0].type if node.op is CONSTANT else types.ANY
        written = ", ".join(
            f"{key}={_attribute(value, type_ if key == 'value' else types.ANY)}"
            for key, value in attrs.items()
        )
        return f"{kind}[{written}]{python_text}" if written or python_text else kind


def _attribute(value: Any, type_: Type, nested: bool = False) -> str:
    type_ = types.required(type_)
    if isinstance(value, Verbatim):
        return value.text
    if isinstance(value, Element):
        number = value.value
        return f"{{({number.real},{number.imag})}}" if type(number) is complex else f"{{{number}}}"
    if isinstance(value, str):
        return f'"{value.translate(_ESCAPES)}"'
    if isinstance(value, tuple):
        return _container(value, type_)
    if isinstance(value, complex):
        return f"{value.real}{value.imag:+}j"
    if value is not None and type_ is types.FLOAT:
        return repr(float(value))
    return str(int(value) if isinstance(value, bool) and not nested else value)


def _container(items: tuple[Any, ...], type_: Type) -> str:
    if type_.kind == "Tuple":
        inner = ", ".join(_attribute(item, arg, True) for item, arg in zip(items, type_.args))
        return f"({inner}{',' * (len(items) == 1)})"
    if type_.kind == "Dict":
        pairs = (map(_attribute, pair, type_.args, (True, True)) for pair in items)
        return "{" + ", ".join(": ".join(pair) for pair in pairs) + "}"
    item_type = type_.item if type_.kind == "List" else types.ANY
    if not items and not item_type.args and item_type is not types.ANY:
        return f"annotate(List[{item_type}], [])"
    return f"[{', '.join(_attribute(item, item_type, True) for item in items)}]"


def _comment(origin: Origin | None) -> str:
    if origin is None:
        return ""
    parts = []
    if origin.backward:
        result = f"%{origin.value} = " if origin.value else ""
        parts.append(f"backward of {result}{origin.op}")
    if origin.scope:
        parts.append(f"scope: {origin.scope}")
    if origin.source:
        parts.append(origin.source)
    if origin.note:
        parts.append(f"note: {origin.note}")
    return " # " + " | ".join(parts) if parts else ""
