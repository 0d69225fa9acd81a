"""Rules and decompositions of one's own."""

from __future__ import annotations

import ast
import os
import runpy
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from irc.errors import Document, Error, nearest
from irc.ir.op import TABLE, Script
from irc.ir.schema import parse_schema
from irc.script.source import source_of

_Script = TypeVar("_Script", bound=Script)


def rule(op: str, **facts: Any) -> Callable[[_Script], _Script]:
    """Decorate a script to give `op` a derivative or a definition, in place of any that it has.

    `op` is a schema, or a name such as `mylib::op` or `^MyFunction`. A script that returns
    `result, backward` is a rule, and any other is a decomposition. See docs/rules.md.
    """

    def register(script: _Script) -> _Script:
        tree = source_of(script).tree
        own = _as_rule(script, tree, op) if _returns_backward(tree) else _as_definition(script)
        if "(" not in op and TABLE.overloads(op):
            schemas = _overloads_for(op, tree)
        else:
            schemas = [op if "(" in op else _schema_from(op, tree)]
        for text in schemas:
            TABLE.override(parse_schema(text), own | facts)
        return script

    return register


def load_rules(path: str | os.PathLike[str]) -> None:
    """Run a Python file that calls `irc.rule`."""
    name = os.fspath(path)
    try:
        runpy.run_path(name)
    except Error:
        raise
    except Exception as error:
        frames = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == name]
        line = getattr(error, "lineno", None) or (frames[-1] if frames else 0)
        text = Path(name).read_text(errors="replace") if line else ""
        cause = f"{type(error).__name__}: {getattr(error, 'msg', error)}"
        raise Error(cause, document=Document(name, text), line=line or 0) from error


def _last_returned(tree: ast.FunctionDef) -> list[ast.expr]:
    last = tree.body[-1]
    if not isinstance(last, ast.Return) or last.value is None:
        return []
    return last.value.elts if isinstance(last.value, ast.Tuple) else [last.value]


def _returns_backward(tree: ast.FunctionDef) -> bool:
    inner = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    returned = _last_returned(tree)[-1:]
    return any(isinstance(v, ast.Lambda) or getattr(v, "id", None) in inner for v in returned)


def _as_definition(script: Script) -> dict[str, Any]:
    return dict(decomposition=script, rule=None, accumulate=None, differentiable=True, fold=None)


def _as_rule(script: Script, tree: ast.FunctionDef, op: str) -> dict[str, Any]:
    """What the built-in rule's facts promised need not hold for this one."""
    facts: dict[str, Any] = dict(rule=script, broadcasts=True, differentiable=True, linear=False)
    facts |= dict(accumulate=None, inference_only=False, fold=None, custom=True)
    name = op.partition("(")[0].partition(".")[0]
    words = {getattr(n, "id", None) or getattr(n, "attr", None) for n in ast.walk(tree)}
    calls_itself = "original" in words or ("ops" in words and name.partition("::")[2] in words)
    if not calls_itself and not name.startswith(("aten::", "prim::")):

        def forward(*args: Any) -> Any:
            results = script(*args)[:-1]
            return results[0] if len(results) == 1 else results

        facts["decomposition"] = forward
    return facts


def _parameters(tree: ast.FunctionDef) -> list[str]:
    return [arg.arg for arg in (*tree.args.args, *tree.args.kwonlyargs)]


def _overloads_for(name: str, tree: ast.FunctionDef) -> list[str]:
    """The overloads on tensors that have as many parameters as the script."""
    count = len(_parameters(tree))
    schemas = [op.schema for op in TABLE.overloads(name) if op.schema and not op.writes]
    schemas = [s for s in schemas if any(result.type.holds_tensor for result in s.results)]
    found = [s.text for s in schemas if len(s.parameters) == count or tree.args.vararg]
    if not found:
        hint = f"its schemas are: {'; '.join(schema.text for schema in schemas)}"
        raise Error(f"no overload of {name} has the {count} parameters of {tree.name}", hint=hint)
    return found


def _schema_from(name: str, tree: ast.FunctionDef) -> str:
    """A schema that takes any operands, and gives as many tensors as the script returns."""
    if "::" not in name and not name.startswith("^"):
        hint = nearest(f"aten::{name}", TABLE.names()) or "write 'mylib::op' or '^MyFunction'"
        raise Error(f"'{name}' is not the name of an op", hint=hint)
    returned = _last_returned(tree)
    if _returns_backward(tree):
        returned = returned[0].elts if isinstance(returned[0], ast.Tuple) else returned[:-1]
    parameters = [f"t{i} {parameter}" for i, parameter in enumerate(_parameters(tree))]
    listed = ", ".join(parameters + ["..."] * bool(tree.args.vararg))
    return f"{name}({listed}) -> ({', '.join(['Tensor'] * max(len(returned), 1))})"
