"""From the text that PyTorch prints to a graph."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, TypeVar

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken

from irc import grammar
from irc.errors import Document, Error, nearest
from irc.ir import types
from irc.ir.annotations import read_attributes, read_type
from irc.ir.limits import MAX_NESTING, compiling
from irc.ir.nodes import Attributes, Block, Graph, Node, Origin, Value, Values, Verbatim
from irc.ir.old_spellings import modernized
from irc.ir.op import CONSTANT, TABLE
from irc.ir.pasted import cleaned
from irc.ir.types import Type
from irc.ir.untyped import guess_types

_T = TypeVar("_T")

# Each part is matched once and never reconsidered, so that a long line cannot take long to fail.
_HEAD = r"(?>(?:(%[^=]*+(?:=[^=]*+)*?)?=\s*+)?(\w+::\w+|\^[^\[(]+))"
_ATTRIBUTES = r'(?>\[((?:[^"\]]++|"(?:[^"\\]|\\.)*+"|\])*?)\](?=\())?'
_OPERANDS = r"\(\s*+(%[^)]*+(?:\)[^)]*+)*?)?\)"
_TRAILER = r"(?:, scope: ((?:\s*+[^\s#]++|(?<=\S)#)*+))?\s*+(?:#\s*(.*\S)?|;)?\s*"
_NODE = re.compile(_HEAD + _ATTRIBUTES + _OPERANDS + _TRAILER)
# The first parentheses of a Python op hold Python text, which need not be balanced.
_PYTHON_TEXT = r"(?>\((.*)\)(?=\([%)]))"
_PYTHON_NODE = re.compile(_HEAD + _ATTRIBUTES + _PYTHON_TEXT + _OPERANDS + _TRAILER)
_LISTED = re.compile(r"[^(]*\((.*?)\)\s*[:{;]?\s*(?:#.*)?", re.DOTALL)
_INNER_COMMENT = re.compile(r"[ \t]#.*")
_NEXT_VALUE = re.compile(r"\s*(?:,|\n)\s*%")
_SECTION = re.compile(r"with +([\w:]+)_\d+(\.backward)? *=")
_HEADER_NOTE = re.compile(r" # note: (.*)")
_HAS_SECTION = re.compile(r"(\w+::\w+)_\d+")
_DERIVATIVE = re.compile(r"backward of (?:%(.*) = )?(\S+)")


class _Nested(NamedTuple):
    """A graph or a block, as its lines."""

    opening: Token
    body: list[Any]
    closing: Token


class _Lines(Transformer[Token, Any]):
    def body(self, parts: list[Any]) -> list[Any]:
        return parts

    start = body

    def block(self, parts: list[Any]) -> _Nested:
        return _Nested(*parts)

    graph = block


@cache
def _parser() -> Lark:
    return grammar.load("graph", _Lines())


def parse(text: str, name: str = "<text>", index: int | None = None) -> Graph:
    """Read a graph. `index` picks one of several in the text, counting from 1."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n") + "\n"
    document = Document(name, text)
    with compiling():
        found = _split(document)
        starts = [i for i, lines in enumerate(found) if not _SECTION.match(lines.opening)]
        if not starts:
            raise _no_graph(document)
        if (
            (index is None and len(starts) > 1)
            or not 1 <= (index or 1) <= len(starts)
            or index == 0
        ):
            raise Error(
                f"the text holds {len(starts)} graph{'s' * (len(starts) > 1)}",
                hint=f"pick one with --graph N, from 1 to {len(starts)}",
                document=document,
                line=found[starts[-1]].opening.line or 0,
            )
        first, *sections = found[starts[(index or 1) - 1] :]
        return _Reader(document, deque(sections)).graph(first)


def _split(document: Document) -> list[_Nested]:
    try:
        found: Any = _parser().parse(cleaned(document))
    except UnexpectedInput as error:
        cause, hint = "expected a node here", "a node reads `%y : Type = ns::op(%x)`"
        if isinstance(error, UnexpectedToken):
            if "YIELD" in error.expected and error.token.type in ("$END", "RETURN"):
                cause, hint = "a block is still open here", "end each block with `-> (...)`"
            elif error.token.type in ("$END", "HEADER"):
                cause, hint = "the graph has no `return (...)`", "check that the text is whole"
            elif error.token.type == "YIELD":
                cause, hint = "`->` closes no block", "end a graph with `return (...)`"
        line, column = error.line, error.column
        raise Error(cause, hint=hint, document=document, line=line, column=column) from None
    return found  # type: ignore[no-any-return]


def _no_graph(document: Document) -> Error:
    hint = "a graph starts with `graph(%x : Tensor):`, as `print(model.inlined_graph)` gives it"
    header = re.search(r"\bgraph\s*\(", document.text)
    cause = "cannot read the graph's header" if header else "the text holds no graph"
    line = document.text.count("\n", 0, header.start()) + 1 if header else 1
    return Error(cause, hint=hint, document=document, line=line)


class _Reader:
    """Builds one graph from its lines, and checks that each name is in scope."""

    def __init__(self, document: Document, sections: deque[_Nested]) -> None:
        self.document, self.sections = document, sections
        self.scope: dict[str, Value] = {}
        self.depth = 0

    def graph(self, lines: _Nested) -> Graph:
        block = self.block(lines, ())
        origin = Origin("graph", None, line=lines.opening.line or 0, document=self.document)
        note = _HEADER_NOTE.match(self.document.text, lines.opening.end_pos or 0)
        origin = origin._replace(note=note and note[1])
        return Graph(block.inputs, block.nodes, block.outputs, origin=origin)

    def block(self, lines: _Nested, guesses: tuple[Type, ...]) -> Block:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise self.error(lines.opening, "", f"blocks are nested over {MAX_NESTING} deep")
        outer = len(self.scope)
        inputs = self.define(lines.opening, self.listed(lines.opening), lambda: guesses)
        nodes, body = [], lines.body
        if body and isinstance(body[0], _Nested):
            raise self.error(body[0].opening, "", "this block follows no node")
        position, count = 0, len(body)
        while position < count:
            start, position = position, position + 1
            while position < count and body[position].__class__ is _Nested:
                position += 1
            node = self.node(body[start], body[start + 1 : position])
            if node.op.known and not node.blocks:
                nodes.append(node)
            else:
                nodes += modernized(node)
        outputs = self.use(lines.closing, self.listed(lines.closing))
        while len(self.scope) > outer:
            self.scope.popitem()
        self.depth -= 1
        return Block(inputs, tuple(nodes), outputs)

    def node(self, line: Token, nested: list[_Nested]) -> Node:
        attrs: Attributes = ()
        if (match := _NODE.fullmatch(line)) and match[2][0] != "^":
            results, kind, written, operands, scope, comment = match.groups()
        elif match := _PYTHON_NODE.fullmatch(line):
            results, kind, written, arguments, operands, scope, comment = match.groups()
            attrs = (("arguments", Verbatim(arguments)),)
        else:
            raise self.malformed(line)
        if written:
            attrs += self.read(read_attributes, line, written, "attributes")
        inputs = self.use(line, operands)
        if kind[-1].isdigit() and kind.startswith("prim::"):
            kind, attrs = self.with_section(line, kind, attrs)
        op = TABLE.resolve(kind, [value.type for value in inputs])
        blocks: tuple[Block, ...] = ()
        if nested:
            carried = (types.INT, *(value.type for value in inputs[2:]))
            blocks = tuple([self.block(lines, carried) for lines in nested])
        outputs = self.define(line, results, lambda: guess_types(op, inputs, attrs, blocks))
        name = outputs[0].name if outputs else None
        origin = Origin(kind, name, scope, comment, False, line.line or 0, self.document)
        if comment and (
            " | " in comment or comment.startswith(("scope: ", "backward of ", "note: "))
        ):
            origin = _printed_origin(origin, comment)
        if op is CONSTANT and len(outputs) != 1:
            raise self.error(line, kind, "prim::Constant has one result")
        return Node(op, inputs, outputs, origin, attrs, blocks)

    def with_section(self, line: Token, kind: str, attrs: Attributes) -> tuple[str, Attributes]:
        """Sections come depth first, so reading each at its node puts them in place."""
        named = _HAS_SECTION.fullmatch(kind)
        if not named:
            return kind, attrs
        for key, suffix in (("Subgraph", None), ("Backward", ".backward")):
            title = _SECTION.match(self.sections[0].opening) if self.sections else None
            if title and title.groups() == (named[1], suffix):
                reader = _Reader(self.document, self.sections)
                reader.depth = self.depth
                attrs += ((key, reader.graph(self.sections.popleft())),)
            elif suffix is None:
                hint = f"paste the `with {kind} = graph(...)` section that follows the return"
                raise self.error(line, kind, f"the body of {kind} is not in the text", hint)
        return named[1], attrs

    def listed(self, line: Token) -> str:
        match = _LISTED.fullmatch(_INNER_COMMENT.sub("", line) if "\n" in line else line)
        if not match:
            raise self.error(line, "(", "expected a list of values in parentheses")
        return match[1].strip()

    def define(
        self, line: Token, text: str | None, guess: Callable[[], tuple[Type, ...]]
    ) -> Values:
        if not text:
            return ()
        if text[0] != "%":
            raise self.error(line, text, "expected a value, such as `%x : Tensor`")
        values: list[Value] = []
        for part in _NEXT_VALUE.split(text[1:]) if "%" in text[1:] else (text[1:],):
            name, colon, written = part.partition(" : " if " : " in part else ":")
            if colon:
                type_ = self.read(read_type, line, written.strip(), "type")
            else:
                type_ = (*guess()[len(values) :], types.TENSOR)[0]
            name = name.rstrip()
            if not name or name in self.scope:
                cause = f"%{name} is defined twice" if name else "this value has no name"
                raise self.error(line, f"%{name}", cause)
            value = self.scope[name] = Value(type_, name)
            values.append(value)
        return tuple(values)

    def use(self, line: Token, text: str | None) -> Values:
        if not text:
            return ()
        scope = self.scope
        try:
            return tuple([scope[name] for name in text[1:].split(", %")])
        except KeyError:  # Spaced otherwise than PyTorch does it, or really undefined.
            names = [name.strip() for name in _NEXT_VALUE.split(text.removeprefix("%"))]
        for name in names:
            if name not in scope:
                hint = nearest(f"%{name}", (f"%{known}" for known in scope))
                hint = hint or "define it above this line, in this block or one around it"
                raise self.error(line, f"%{name}", f"undefined value %{name}", hint, last=True)
        return tuple(scope[name] for name in names)

    def read(self, reader: Callable[[str], _T], line: Token, text: str, what: str) -> _T:
        try:
            return reader(text)
        except UnexpectedInput as error:
            at = line.find(text) + max(error.pos_in_stream or 0, 0)
            raise self.error(line, at, f"cannot read the {what} `{text[:80]}`") from None
        except (ValueError, RecursionError) as error:
            raise self.error(line, text, f"cannot read the {what}: {error}") from None

    def malformed(self, line: Token) -> Error:
        hint = "a node reads `%y : Type = ns::op[name=value](%x, ...)`"
        head = re.match(_HEAD, line)
        if not head:
            return self.error(line, line.rfind(" = ") + 3, "expected `= ns::op(...)`", hint)
        return self.error(line, head.end(), f"expected the operands of {head[2]}", hint)

    def error(
        self, line: Token, at: str | int, cause: str, hint: str | None = None, last: bool = False
    ) -> Error:
        """An error at an offset into `line`, or where it first or `last` says `at`."""
        if isinstance(at, str):
            code = line.partition(" # ")[0]
            at = max(code.rfind(at) if last else code.find(at), 0)
        breaks = line.count("\n", 0, at)
        column = at - line.rfind("\n", 0, at) if breaks else at + (line.column or 1)
        row = (line.line or 0) + breaks
        source = line.partition(") # ")[2] or None
        return Error(
            cause, hint=hint, document=self.document, line=row, column=column, source=source
        )


def _printed_origin(origin: Origin, comment: str) -> Origin:
    """Read back what our printer says of a node's origin."""
    origin = origin._replace(source=None)
    for part in comment.split(" | "):
        if derivative := _DERIVATIVE.fullmatch(part):
            origin = origin._replace(op=derivative[2], value=derivative[1], backward=True)
        elif part.startswith("scope: "):
            origin = origin._replace(scope=part.removeprefix("scope: "))
        elif part.startswith("note: "):
            origin = origin._replace(note=part.removeprefix("note: "))
        else:
            origin = origin._replace(source=part)
    return origin
