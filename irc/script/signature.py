"""What the text of a user's script says of its op's schema."""

from __future__ import annotations

import ast
import re

from irc.ir.schema import Schema


def _parameters(tree: ast.FunctionDef) -> list[ast.arg]:
    return [*tree.args.args, *tree.args.kwonlyargs]


def takes(tree: ast.FunctionDef, schema: Schema) -> bool:
    return len(schema.parameters) == len(_parameters(tree)) or bool(tree.args.vararg)


def signature_of(tree: ast.FunctionDef) -> str:
    """Takes any operand where the script has no annotation, and gives tensors or lists of them."""
    returned = _last_returned(tree)
    if returns_backward(tree):
        returned = returned[0].elts if isinstance(returned[0], ast.Tuple) else returned[:-1]
    results = ["Tensor" + "[]" * isinstance(v, (ast.List, ast.ListComp)) for v in returned]
    parameters = [
        f"{_annotated_type(arg) or f't{i}'} {arg.arg}" for i, arg in enumerate(_parameters(tree))
    ]
    listed = ", ".join(parameters + ["..."] * bool(tree.args.vararg))
    return f"({listed}) -> ({', '.join(results or ['Tensor'])})"


def _annotated_type(arg: ast.arg) -> str | None:
    words = re.findall(r"\w+", ast.unparse(arg.annotation)) if arg.annotation else []
    kinds = {"Tensor", "int", "float", "bool", "str"}.intersection(words)
    if len(kinds) != 1:
        return None
    is_list = not {"list", "List", "tuple", "Tuple", "Sequence"}.isdisjoint(words)
    is_optional = "None" in words or "Optional" in words
    if is_list and is_optional:
        return None
    kind = "Scalar" if kinds == {"float"} and not is_list else kinds.pop()  # An int will do too.
    return kind + "[]" * is_list + "?" * is_optional


def _last_returned(tree: ast.FunctionDef) -> list[ast.expr]:
    last = tree.body[-1]
    while isinstance(last, ast.If):
        last = last.body[-1]
    if not isinstance(last, ast.Return) or last.value is None:
        return []
    return last.value.elts if isinstance(last.value, ast.Tuple) else [last.value]


def returns_backward(tree: ast.FunctionDef) -> bool:
    inner = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    returned = _last_returned(tree)[-1:]
    return any(isinstance(v, ast.Lambda) or getattr(v, "id", None) in inner for v in returned)
