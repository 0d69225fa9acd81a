"""Finds a script's syntax tree, and the meaning of the names that it does not assign."""

from __future__ import annotations

import ast
import builtins
import inspect
import textwrap
from functools import cache
from types import FunctionType, ModuleType
from typing import Any

import attrs

from irc.errors import Document, Error
from irc.ir.dtypes import BY_COMMON_NAME
from irc.ir.nodes import literal
from irc.script.language import Namespace, Unsupported

_TORCH_DTYPES = BY_COMMON_NAME | {
    alias: BY_COMMON_NAME[name]
    for alias, name in dict(float="float32", double="float64", long="int64", half="float16").items()
}


@attrs.frozen
class Source:
    function: FunctionType
    tree: ast.FunctionDef
    indent: int

    def lookup(self, name: str) -> Any:
        function = self.function
        if name in function.__code__.co_freevars and function.__closure__:
            cell = function.__closure__[function.__code__.co_freevars.index(name)]
            return imported(cell.cell_contents)
        for names in (function.__globals__, vars(builtins)):
            if name in names:
                return imported(names[name])
        raise Unsupported(f"'{name}' is not defined on every path to here")

    def error(self, at: ast.AST, cause: str) -> Error:
        code = self.function.__code__
        lines, _ = inspect.findsource(code)
        return Error(
            f"in the script {self.function.__name__}: {cause}",
            hint="docs/rules.md lists the Python that scripts can use",
            document=Document(code.co_filename, "".join(lines)),
            line=code.co_firstlineno + getattr(at, "lineno", 1) - 1,
            column=getattr(at, "col_offset", 0) + self.indent + 1,
        )


@cache
def source_of(function: FunctionType) -> Source:
    try:
        text = inspect.getsource(function)
        tree = ast.parse(textwrap.dedent(text)).body[0]
    except (OSError, SyntaxError):
        tree = None
    if not isinstance(tree, ast.FunctionDef):
        hint = "write it with `def`, in a file"
        raise Error(f"cannot find the source of {function.__name__}", hint=hint)
    return Source(function, tree, len(text) - len(text.lstrip(" ")))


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
    if isinstance(item, ModuleType) and item.__name__ == "torch":
        return Namespace("torch")
    return item


def member(owner: Any, name: str) -> Any:
    """`owner.name`, for a module, a class or a namespace of operators."""
    if not isinstance(owner, Namespace):
        if not hasattr(owner, name):
            raise Unsupported(f"there is no attribute '{name}'")
        return imported(getattr(owner, name))
    if owner.name == "torch":
        if name in _TORCH_DTYPES:
            return imported(_TORCH_DTYPES[name])
        return Namespace("torch.ops" if name == "ops" else f"aten::{name}")
    if "::" in owner.name:
        return owner  # An overload's name: the operands select it anyway.
    return Namespace(name if owner.name == "torch.ops" else f"{owner.name}::{name}")
