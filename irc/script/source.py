"""Finds a script's syntax tree, and the meaning of the names that it does not assign."""

from __future__ import annotations

import ast
import builtins
import inspect
import linecache
import math
import os
import time
from collections.abc import Iterator
from functools import cache, reduce
from types import CodeType, FunctionType
from typing import Any

import attrs

from irc.errors import Document, Error
from irc.ir.nodes import literal
from irc.script.language import Namespace, Unsupported

_STARTED = time.time() - 1  # File times are coarser than the clock.


@attrs.frozen
class Source:
    function: FunctionType
    tree: ast.FunctionDef
    lines: list[str]  # Of the whole file.
    offset: int  # From a line number in the tree to one in the file.

    def lookup(self, name: str) -> Any:
        function: Any = self.function  # To mypy, a function in a field is a method.
        if name in function.__code__.co_freevars and function.__closure__:
            cell = function.__closure__[function.__code__.co_freevars.index(name)]
            return imported(cell.cell_contents)
        for names in (function.__globals__, vars(builtins)):
            if name in names:
                return imported(names[name])
        raise Unsupported(f"'{name}' is not defined on every path to here")

    def error(self, at: ast.AST, cause: str) -> Error:
        return Error(
            f"in the script {self.function.__name__}: {cause}",
            hint="docs/rules.md lists the Python that scripts can use",
            document=Document(self.function.__code__.co_filename, "".join(self.lines)),
            line=getattr(at, "lineno", self.tree.lineno) + self.offset,
            column=getattr(at, "col_offset", 0) + 1,
        )


@cache
def source_of(function: FunctionType) -> Source:
    code = function.__code__
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename, function.__globals__)
    if not lines or not code.co_name.isidentifier():
        hint = "write it with `def`, in a file"
        raise Error(f"cannot find the source of {function.__name__}", hint=hint)
    if _is_recent(code.co_filename) and code not in _compiled("".join(lines)):
        raise _edited(code)
    text = "".join(inspect.getblock(lines[code.co_firstlineno - 1 :]))
    indented = text[:1].isspace()
    try:
        tree: Any = ast.parse("if True:\n" * indented + text).body[0]
    except (IndexError, SyntaxError):
        raise _edited(code) from None
    tree = tree.body[0] if indented else tree
    if getattr(tree, "name", None) != code.co_name:
        raise _edited(code)
    source = Source(function, tree, lines, code.co_firstlineno - 1 - indented)
    if not isinstance(tree, ast.FunctionDef):
        raise source.error(tree, "`async` is not supported")
    return source


def _is_recent(path: str) -> bool:
    """Whether a file may have changed since it was imported. Checking costs a compilation."""
    return os.path.exists(path) and os.path.getmtime(path) > _STARTED


@cache
def _compiled(text: str) -> frozenset[CodeType]:
    def nested(code: CodeType) -> Iterator[CodeType]:
        yield code
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from nested(constant)

    try:
        return frozenset(nested(compile(text, "", "exec", dont_inherit=True)))
    except SyntaxError:
        return frozenset()


def _edited(code: CodeType) -> Error:
    cause = f"the file has changed since {code.co_name} was defined, so its source is lost"
    return Error(cause, hint="load the file again", document=Document(code.co_filename, ""))


def imported(item: Any) -> Any:
    """What a Python object from outside the script is inside it."""
    if item is None or isinstance(item, (bool, float, str)):
        return literal(item)
    if isinstance(item, int):
        return literal(int(item))
    if isinstance(item, tuple):
        return tuple(map(imported, item))
    if isinstance(item, list):
        return literal(item)
    if _home(item).partition(".")[0] == "torch":
        from irc.script.torch_names import from_object

        return from_object(item)
    return item


def _home(item: Any) -> str:
    """The module that an object is, or comes from."""
    return str(item.__name__ if inspect.ismodule(item) else getattr(item, "__module__", ""))


def member(owner: Any, name: str) -> Any:
    """`owner.name`, for a module, a class or a namespace of operators."""
    if not isinstance(owner, Namespace):
        if not hasattr(owner, name):
            raise Unsupported(f"there is no attribute '{name}'")
        return imported(getattr(owner, name))
    if "::" in owner.name:
        return owner  # An overload's name: the operands select it anyway.
    if owner.name.partition(".")[0] == "torch":
        from irc.script.torch_names import from_module

        return from_module(owner.name, name)
    return Namespace(f"{owner.name}::{name}")


def module_named(path: str) -> Any:
    """What `import path` gives inside a script."""
    if path == "math":
        return math
    if path.partition(".")[0] != "torch":
        raise Unsupported("a script can import only torch and math: import the rest outside it")
    return reduce(member, path.split(".")[1:], Namespace("torch"))
