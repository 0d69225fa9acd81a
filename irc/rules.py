"""Rules and decompositions of one's own."""

from __future__ import annotations

import os
import re
import runpy
import traceback
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar

import attrs

from irc.errors import Document, Error, choose, nearest
from irc.ir import types
from irc.ir.builder import Builder
from irc.ir.nodes import FALSE, Value
from irc.ir.op import TABLE, Op, Script, Sharing
from irc.ir.schema import Schema, parse_schema
from irc.passes.python_ops import declared_name
from irc.script import macro
from irc.script.calls import as_value
from irc.script.interpreter import Interpreter
from irc.script.signature import returns_backward, signature_of, takes
from irc.script.source import Source, source_of
from irc.script.subset import checked_names

_Script = TypeVar("_Script", bound=Script)
_NAME = re.compile(r"\w+::\w+|\^[^(]+")
_FACTS = [f.name for f in attrs.fields(Op) if f.init and f.name not in ("name", "schema", "known")]
_DEEPEST_DEFINITION = 8
# What the facts of a built-in op promised need not hold for a user's script.
_UNPROMISED = {"custom": True, "differentiable": True, "inference_only": False, "linear": False}
_NO_SHORTCUTS = dict.fromkeys(("accumulate", "fold"))


def rule(op: str, **facts: Any) -> Callable[[_Script], _Script]:
    """Decorate a script to give `op` a derivative or a definition, in place of any that it has.

    `op` is a schema, or a name such as `mylib::op` or `^MyFunction`. A script that returns
    `result, backward` is a rule, and any other is a decomposition. See docs/rules.md.
    """
    if not isinstance(op, str):
        raise Error("irc.rule needs the op's name or schema", hint='write @irc.rule("mylib::op")')

    for fact in facts:
        choose("fact", fact, _FACTS)

    def register(script: _Script) -> _Script:
        if not isinstance(script, FunctionType):
            raise Error(f"the rule for {op} is not a function", hint="write it with `def`")
        source, names = source_of(script), checked_names(script)
        for schema in _schemas(op.strip(), source):
            TABLE.override(schema, _facts(schema, source, names) | facts)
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


def _schemas(op: str, source: Source) -> list[Schema]:
    written, bracket, signature = op.partition("(")
    name = declared_name(written)
    if bracket:
        schema = parse_schema(name + bracket + signature)
        if not (takes(source.tree, schema) or source.tree.args.defaults):
            listed = ", ".join(parameter.name for parameter in schema.parameters)
            raise source.error(source.tree, f"it must take the parameters of {written}: ({listed})")
        return [schema]
    if not _NAME.fullmatch(op):
        hint = nearest(f"aten::{op}", TABLE.names()) or "write 'mylib::op' or '^MyFunction'"
        raise Error(f"'{op}' is not the name of an op", hint=hint)
    TABLE.restore(name)
    if not TABLE.overloads(name):
        return [parse_schema(name + signature_of(source.tree))]
    declared = [each.schema for each in TABLE.overloads(name) if each.schema and not each.writes]
    declared = [s for s in declared if any(result.type.holds_tensor for result in s.results)]
    found = [schema for schema in declared if takes(source.tree, schema)]
    if not found:
        listed = "; ".join(schema.text for schema in declared) or "none that make new tensors"
        cause = f"no overload of {name} has its parameters. The overloads are: {listed}"
        raise source.error(source.tree, cause)
    return found


def _facts(schema: Schema, source: Source, names: set[str]) -> dict[str, Any]:
    facts: dict[str, Any] = _UNPROMISED | _NO_SHORTCUTS
    if any("!" in parameter.alias for parameter in schema.parameters):
        raise source.error(source.tree, f"{schema.name} writes an operand, which a script cannot")
    if not returns_backward(source.tree):
        draws = any(op.random for name in names for op in TABLE.overloads(f"aten::{name}"))
        facts |= {"rule": None, "decomposition": _definition(schema, source, False)}
        return facts | ({"random": True} if draws else {})
    namespace, _, name = schema.name.partition("::")
    calls_itself = "original" in names or (
        name in names and (namespace in names or namespace == "aten")
    )
    if calls_itself and namespace == "python":
        raise source.error(source.tree, "a Python op has no body in the text: compute its result")
    if not calls_itself and not any(each.family for each in TABLE.declarations(schema.name)):
        facts["decomposition"] = _definition(schema, source, True)
    return facts | {"rule": source.function}


def _definition(schema: Schema, source: Source, is_rule: bool) -> Script:
    """The script that computes an op's results, checked against its schema."""
    depth = 0

    def compute(out: Builder, *args: Value) -> tuple[Value, ...]:
        nonlocal depth
        if depth > _DEEPEST_DEFINITION:
            raise source.error(source.tree, f"it defines {schema.name} by itself")
        depth += 1
        try:
            returned = Interpreter(out, {"wants": lambda _: FALSE}).call(source.function, args)
        finally:
            depth -= 1
        if out.raised:
            return ()
        parts = returned if isinstance(returned, tuple) else (returned,)
        parts = parts[:-1] if is_rule else parts
        if len(parts) == 1 < len(schema.results) and isinstance(parts[0], tuple):
            parts = parts[0]
        results = [as_value(out, part) for part in parts]
        given, declared = [v.type.erased for v in results], [r.type for r in schema.results]
        if len(given) != len(declared) or not all(map(types.accepts, declared, given)):
            raise source.error(
                source.tree, f"it returns {given}, but {schema.name} gives {declared}"
            )
        return tuple(_unshared(out, results) if is_rule else results)

    run = macro(compute)

    def definition(*args: Any) -> Any:
        return run(*args)

    return definition


def _unshared(out: Builder, results: list[Value]) -> list[Value]:
    """An op that stays whole is taken to make new tensors, though its script may return `x`."""
    seen: set[Value] = set()

    def fresh(tensor: Value) -> Value:
        node = out.defs.get(tensor)
        if node and not node.blocks and node.op.sharing is Sharing.FRESH and tensor not in seen:
            seen.add(tensor)
            return tensor
        return out.call("aten::clone", tensor, None)

    return [out.map_tensors(fresh, result) for result in results]
