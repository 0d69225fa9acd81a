"""Reads the types and the attributes of a line, once for each distinct spelling."""

from __future__ import annotations

import re
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any

from lark import Lark, Token, Transformer

from irc import grammar
from irc.ir import types
from irc.ir.dtypes import DType
from irc.ir.limits import MAX_TYPE_NESTING
from irc.ir.nodes import Attributes, Element, Verbatim
from irc.ir.types import Type

_OLD_NAMES = {"Dynamic": "Tensor", "None": "NoneType", "number": "Scalar", "string": "str"}
_PLAIN_NAMES = {
    *"Tensor int float bool complex str Scalar Device NoneType Any Generator Function".split(),
    *"Stream Storage Capsule PyObject Layout ScalarType MemoryFormat QScheme".split(),
}
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "a": "\a", "b": "\b", "f": "\f", "v": "\v"}
# PyTorch writes a byte above 127 as if it were negative: three "digits" at or below "0".
_ESCAPE = re.compile(rb"\\(?:([0-3][0-7]{2})|([.-0][)-0]{2})|(.))", re.DOTALL)
_WORDS = {"True": True, "False": False, "None": None}


class _TypeReader(Transformer[Token, Any]):
    def items(self, parts: list[Any]) -> list[Any]:
        return parts

    def size(self, parts: list[Any]) -> int | None:
        digits = re.match(r"\d+", parts[0])
        return int(digits[0]) if digits else None

    def mark(self, parts: list[Any]) -> dict[str, Any]:
        key, text = parts[0].split("=")
        if key == "strides":
            return {key: tuple(map(int, re.findall(r"-?\d+", text)))}
        if key not in ("requires_grad", "device"):
            raise ValueError(f"unknown mark '{key}'")
        return {key: text if key == "device" else text in ("1", "True")}

    def field(self, parts: list[Any]) -> tuple[str, Type]:
        return str(parts[0]), parts[1]

    def named(self, parts: list[Any]) -> Type:
        name = _OLD_NAMES.get(parts[0], str(parts[0]))
        if name.endswith("Tensor") and name[:-6] in DType.__members__:
            return types.tensor(DType[name[:-6]])
        if name in _PLAIN_NAMES or name.startswith(("__torch__.", "ClassType<", "Enum<")):
            return types.make(name)
        if name == "Undefined":
            return types.make("Tensor", marks=types.Marks(undefined=True))
        raise ValueError(f"unknown type '{name}'")

    def applied(self, parts: list[Any]) -> Type:
        name, items = str(parts[0]), parts[1]
        if name == "NamedTuple" and all(isinstance(item, tuple) for item in items):
            fields = tuple(field for field, _ in items)
            return types.make("Tuple", tuple(item for _, item in items), fields=fields)
        if name in ("Union", "Future", "Await", "RRef") or (name == "Dict" and len(items) == 2):
            return types.make(name, self.tuple_of([items]).args)
        dtype = DType.__members__.get(name.removesuffix("Tensor"))
        if (dtype is None and name != "Tensor") or any(isinstance(i, (Type, tuple)) for i in items):
            raise ValueError(f"unknown type '{name}(...)'")
        sizes = tuple(item for item in items if not isinstance(item, dict))
        marks = {k: v for item in items if isinstance(item, dict) for k, v in item.items()}
        shape = None if name.endswith("Tensor") and not sizes else sizes
        return types.make("Tensor", (), dtype, shape, types.Marks(**marks))

    def indexed(self, parts: list[Any]) -> Type:
        name, inner = parts
        if name == "Tensor" and inner.marks.undefined:
            return inner  # type: ignore[no-any-return]
        return self.applied([name, [inner]])

    def tuple_of(self, parts: list[Any]) -> Type:
        if not all(isinstance(item, Type) for item in parts[0]):
            raise ValueError("expected types between the parentheses")
        return types.tuple_of(parts[0])

    def list_of(self, parts: list[Any]) -> Type:
        return types.list_of(parts[0])

    def optional(self, parts: list[Any]) -> Type:
        return types.optional(parts[0])


class _AttributeReader(Transformer[Token, Any]):
    """Gives every sequence as a tuple, and a dict as its pairs: the value's type tells which."""

    def start(self, parts: list[Any]) -> tuple[Any, ...]:
        return tuple(parts)

    values = pair = dict_of = start

    def list_of(self, parts: list[Any]) -> Any:
        return parts[0]

    tuple_of = annotated = list_of

    def attribute(self, parts: list[Any]) -> tuple[str, Any]:
        return parts[0].rstrip("= "), parts[1]

    def types(self, parts: list[Any]) -> tuple[str, Any]:
        key, _, text = parts[0].partition("=")
        if key == "types":
            return key, read_type(f"({text[1:-1]})").args
        return key, read_type(text) if key == "profiled_type" else Verbatim(text)

    def number(self, parts: list[Any]) -> int | float | complex:
        return _number(parts[0])

    def string(self, parts: list[Any]) -> str:
        return _ESCAPE.sub(_unescape, parts[0][1:-1].encode()).decode(errors="replace")

    def word(self, parts: list[Any]) -> Any:
        return _WORDS.get(parts[0], Verbatim(str(parts[0])))

    def element(self, parts: list[Any]) -> Element:
        text = parts[0][1:-1]
        if text.startswith("("):
            return Element(complex(*map(float, text[1:-1].split(","))))
        return Element(_number(text))

    def opaque(self, parts: list[Any]) -> Verbatim:
        return Verbatim(str(parts[0]))


def _number(text: str) -> int | float | complex:
    if text.lstrip("-").isdigit() and text != "-0":
        return int(text)
    return complex(text) if text.endswith("j") else float(text)


def _unescape(match: re.Match[bytes]) -> bytes:
    octal, negative, letter = match.groups()
    if letter:
        return _ESCAPES.get(letter.decode("latin-1"), "").encode() or letter
    high, middle, low = (digit - ord("0") for digit in octal or negative)
    return bytes([(high * 64 + middle * 8 + low) % 256])


def _deepest(text: str) -> int:
    """At least how deep a type or a constant nests."""
    opened = accumulate(1 if bracket in "([{" else -1 for bracket in re.findall(r"[][(){}]", text))
    suffixes = map(len, re.findall(r"(?:\[\]|\?)+", text))
    return max(max(opened, default=0), max(suffixes, default=0) // 2)


@cache
def _parser(name: str) -> Lark:
    return grammar.load(name, _TypeReader() if name == "type" else _AttributeReader())


@lru_cache(maxsize=4096)
def read_type(text: str) -> Type:
    """Raises `ValueError` or Lark's `UnexpectedInput`, which the caller locates."""
    if text in _PLAIN_NAMES or re.fullmatch(r"__torch__[\w.]+", text):
        return types.make(text)
    if len(text) > MAX_TYPE_NESTING and _deepest(text) > MAX_TYPE_NESTING:
        raise ValueError(f"types are nested over {MAX_TYPE_NESTING} deep")
    parsed: Any = _parser("type").parse(text)
    return parsed  # type: ignore[no-any-return]


@lru_cache(maxsize=4096)
def read_attributes(text: str) -> Attributes:
    """Raises as `read_type` does."""
    # Most graphs have only these, and building the parser would be a tenth of a short run.
    if simple := re.fullmatch(r'(\w+)=(?:(-?\d+\.?\d*)|"([\w .]*)")', text):
        return ((simple[1], _number(simple[2]) if simple[2] else simple[3]),)
    if len(text) > MAX_TYPE_NESTING and '"' not in text and _deepest(text) > MAX_TYPE_NESTING:
        raise ValueError(f"constants are nested over {MAX_TYPE_NESTING} deep")
    parsed: Any = _parser("attributes").parse(text)
    return parsed  # type: ignore[no-any-return]
