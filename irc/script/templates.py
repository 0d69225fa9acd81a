"""A script is specialized once for each combination of operand types and constants, then copied."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from irc.ir.builder import Builder
from irc.ir.deadcode import prune
from irc.ir.nodes import Attributes, Literal, Node, Value, Values, uninitialized
from irc.ir.op import LIST, RAISE, TABLE, Op, Script, remember
from irc.ir.rewrite import Rewriter
from irc.ir.types import Type
from irc.script.calls import as_value
from irc.script.interpreter import Interpreter

Expands = Callable[[Op], bool]

_TEMPLATES: dict[tuple[Any, ...], Template] = {}
TABLE.caches.append(_TEMPLATES)


@attrs.frozen
class Template:
    params: Values
    nodes: tuple[Node, ...]
    results: Values

    def paste(
        self, out: Builder, operands: Sequence[Value], names: Mapping[Value, str] | None = None
    ) -> Values:
        env = dict(zip(self.params, operands))
        out.paste(self.nodes, env, names)
        return tuple([env.get(value, value) for value in self.results])


def describe(out: Builder, values: Sequence[Value], operands: list[Value]) -> tuple[Any, ...]:
    """All that a specialization may depend on. What it may not goes to `operands`."""
    key: list[Any] = []
    for value in values:
        if value.__class__ is Literal:
            key.append(value)
        elif value.type.kind == "List" and out.pure and (n := out.defs.get(value)) and n.op is LIST:
            key.append((value.type.item.erased, describe(out, n.inputs, operands)))
        else:
            key.append(value.type if out.pure else value.type.erased)
            operands.append(value)
    return tuple(key)


def stand_ins(out: Builder, key: tuple[Any, ...], params: list[Value]) -> Iterator[Value]:
    """Values that fit a description. Those that stand for operands go to `params`."""
    for part in key:
        if isinstance(part, tuple):
            yield out.make_list(list(stand_ins(out, part[1], params)), part[0])
        elif isinstance(part, Type):
            params.append(Value(part, "operand"))
            yield params[-1]
        else:
            yield part


def finish(
    params: Sequence[Value],
    nodes: Sequence[Node],
    results: Sequence[Value],
    names: Mapping[Value, str],
) -> Template:
    """A template without dead nodes, whose values are named after the script's variables."""
    out, env = Builder(pure=False), dict[Value, Value]()
    out.paste(prune(nodes, results), env, names)
    return Template(tuple(params), tuple(out.nodes), tuple(env.get(v, v) for v in results))


def refusal(nodes: Sequence[Node]) -> str | None:
    """The message, if the nodes certainly end in a `NotImplementedError`."""
    if nodes and nodes[-1].op is RAISE:
        message, exception = nodes[-1].inputs
        if isinstance(exception, Literal) and exception.value == "builtins.NotImplementedError":
            return str(message.value) if isinstance(message, Literal) else "not supported"
    return None


def run_script(
    out: Builder,
    script: Script,
    args: Sequence[Value],
    expands: Expands | None = None,
    named: Sequence[str] = (),
) -> Values:
    """Build a script's code, and give what it returns. Ops that it `expands` are decomposed."""
    operands: list[Value] = []
    key = (script, expands, out.pure, describe(out, args, operands))
    template = _TEMPLATES.get(key)
    if template is None:
        template = _specialize(script, key[-1], Expander(out.pure, expands))
        remember(_TEMPLATES, key, template)
    return template.paste(out, operands, dict(zip(template.results, named)))


def _specialize(script: Script, key: tuple[Any, ...], out: Builder) -> Template:
    params: list[Value] = []
    interpreter = Interpreter(out)
    result = interpreter.call(script, list(stand_ins(out, key, params)))
    results = [as_value(out, part) for part in (result if isinstance(result, tuple) else [result])]
    return finish(params, out.nodes, results, interpreter.names)


class Expander(Rewriter):
    """Rebuilds nodes, and puts its decomposition in place of each op that it `expands`."""

    def __init__(self, pure: bool = True, expands: Expands | None = None) -> None:
        super().__init__(pure)
        self.expands = expands

    visit = Rewriter.rebuild

    def place(
        self,
        op: Op,
        inputs: Values,
        like: Values,
        attrs: Attributes,
        names: Mapping[Value, str] | None,
    ) -> Values:
        if not (op.decomposition and self.expands and self.expands(op)):
            return self.add(op, inputs, like, attrs, names)
        named = [names[value] for value in like] if names else ()
        results = run_script(self, op.decomposition, inputs, self.expands, named)
        if self.raised:
            return tuple(uninitialized(value.type) for value in like)
        return tuple(
            self.coerce(result, value.type) if result.type.kind == "List" else result
            for result, value in zip(results, like)
        )
