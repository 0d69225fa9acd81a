"""What a script's statements do, as far as their syntax tells."""

from __future__ import annotations

import ast

from irc.script.language import Unsupported

# Lists are values here: each of these methods rebinds the variable to a new list.
LIST_METHODS = {"append": "irc::append", "insert": "irc::insert", "extend": "aten::add"}


def returns(statement: ast.AST) -> bool:
    return isinstance(statement, ast.Return) or any(
        returns(child)
        for child in ast.iter_child_nodes(statement)
        if isinstance(child, ast.stmt) and not isinstance(child, ast.FunctionDef)
    )


def check_loop(statement: ast.For | ast.While) -> None:
    if returns(statement) or statement.orelse:
        raise Unsupported("a loop can have neither `return` nor `else`")


def list_method_owner(tree: ast.AST) -> ast.Name | None:
    if isinstance(tree, ast.Call) and isinstance(tree.func, ast.Attribute):
        if tree.func.attr in LIST_METHODS and isinstance(tree.func.value, ast.Name):
            return tree.func.value
    return None


def assigned_in(statement: ast.stmt) -> dict[str, None]:
    """The variables that a loop's body rebinds, in the order of the text."""
    names: dict[str, None] = {}
    for tree in (inner for part in getattr(statement, "body", ()) for inner in ast.walk(part)):
        target = list_method_owner(tree)
        if isinstance(getattr(tree, "ctx", None), ast.Store):
            target = tree.value if isinstance(tree, ast.Subscript) else tree  # type: ignore[assignment]
        if isinstance(target, ast.Name):
            names[target.id] = None
    return names
