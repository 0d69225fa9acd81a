"""Checks all of a user's script at once: compiling it sees only the arms that its operands take."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from types import FunctionType

from irc.ir.op import TABLE
from irc.script.interpreter import Interpreter
from irc.script.language import Unsupported
from irc.script.operators import BINARY
from irc.script.source import Source, source_of
from irc.script.syntax import check_loop

_PARTS_OF_OTHERS = (ast.Return, ast.Starred, ast.FormattedValue)
_NOT_RUN = ("annotation", "returns", "decorator_list")


def checked_names(script: FunctionType, seen: set[FunctionType] | None = None) -> set[str]:
    """The names and attributes that a script and its helpers use. Raises an `Error` at the first
    thing outside the subset."""
    source, seen = source_of(script), {script} if seen is None else seen
    names: set[str] = set()
    for tree in _code(source.tree):
        try:
            _check(tree, source)
        except Unsupported as error:
            raise source.error(tree, str(error)) from None
        if isinstance(tree, (ast.Name, ast.Attribute)):
            names.add(tree.id if isinstance(tree, ast.Name) else tree.attr)
    for name in sorted(names):
        try:
            helper = source.lookup(name)
        except (Unsupported, LookupError, ValueError):
            continue  # A local, or something for the compiler to judge where it is used.
        if isinstance(helper, FunctionType) and helper not in seen and name in _called(source):
            seen.add(helper)
            names |= checked_names(helper, seen)
    return names


def _called(source: Source) -> set[str]:
    calls = (tree.func for tree in _code(source.tree) if isinstance(tree, ast.Call))
    return {function.id for function in calls if isinstance(function, ast.Name)}


def _code(tree: ast.AST) -> Iterator[ast.AST]:
    yield tree
    for field, value in ast.iter_fields(tree):
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST) and field not in _NOT_RUN:
                yield from _code(child)


def _check(tree: ast.AST, source: Source) -> None:
    if not _has_meaning(tree) or (
        getattr(tree, "decorator_list", False) and tree is not source.tree
    ):
        raise Unsupported(f"`{ast.unparse(tree).splitlines()[0]}` is not supported")
    if isinstance(tree, (ast.For, ast.While)):
        check_loop(tree)
    if isinstance(tree, ast.Call):
        name = getattr(tree.func, "attr", "")
        writes = name.endswith("_") and any(op.writes for op in TABLE.overloads(f"aten::{name}"))
        if writes or any(word.arg in ("out", "inplace") for word in tree.keywords):
            raise Unsupported(
                "a script cannot write into a tensor: use the op that makes a new one"
            )


def _has_meaning(tree: ast.AST) -> bool:
    if isinstance(tree, (ast.BinOp, ast.AugAssign)):
        return type(tree.op) in BINARY
    if isinstance(tree, ast.Call):
        return all(word.arg for word in tree.keywords)
    if isinstance(tree, (ast.FunctionDef, ast.Lambda)):
        return not (tree.args.kwarg or tree.args.posonlyargs)
    if isinstance(tree, ast.Constant):
        return not isinstance(tree.value, (bytes, complex))
    if isinstance(tree, (ast.stmt, ast.expr)) and not isinstance(tree, _PARTS_OF_OTHERS):
        prefix = "_do" if isinstance(tree, ast.stmt) else "_get"
        return hasattr(Interpreter, f"{prefix}_{type(tree).__name__.lower()}")
    return True
