"""A script is specialized once for each combination of operand types and constants, then copied."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import compress
from typing import Any, Generic, TypeVar

import attrs

from irc.errors import Error
from irc.ir import types
from irc.ir.builder import Builder
from irc.ir.deadcode import prune
from irc.ir.nodes import Attributes, Literal, Node, Value, Values, uninitialized, walk
from irc.ir.op import LIST, RAISE, TABLE, Op, Script, remember
from irc.ir.rewrite import Rewriter
from irc.ir.types import Type
from irc.script.calls import as_value
from irc.script.interpreter import Interpreter

Expands = Callable[[Op], bool]

_LARGEST_CODE = 16  # Up to here, numbers are dimensions, dtypes and powers, which scripts test.


@attrs.frozen
class Template:
    params: Values
    nodes: tuple[Node, ...]
    results: Values
    refusal: str | None = None  # Why there is no code.

    @property
    def code(self) -> tuple[Node, ...]:
        return self.nodes

    def paste(
        self, out: Builder, operands: Sequence[Value], names: Mapping[Value, str] | None = None
    ) -> Values:
        env = dict(zip(self.params, operands))
        out.paste(self.nodes, env, names)
        return tuple([env.get(value, value) for value in self.results])


_Made = TypeVar("_Made", bound=Template)


class Templates(Generic[_Made]):
    """What `build(description, *rest)` gives, kept for the next operands that look alike."""

    def __init__(self, build: Callable[..., _Made]) -> None:
        self._build = build
        self._made: dict[tuple[Any, ...], _Made | None] = {}
        TABLE.caches.append(self._made)

    def get(
        self, out: Builder, values: Sequence[Value], any_number: bool, *rest: Any
    ) -> tuple[_Made, list[Value]]:
        """The template, and the operands for its first parameters. With `any_number`, `x * 0.3`
        and `x * 0.4` share one, if it only hands the number on to tensor ops."""
        operands: list[Value] = []
        if any_number and any(map(_is_arbitrary, values)):
            description = describe(out, values, operands, any_number)
            numbers = tuple([value.__class__ is Literal for value in operands])
            if shared := self._kept(self._build_shared, numbers, description, *rest):
                return shared, operands
            operands = []
        exact = self._kept(self._build, describe(out, values, operands), *rest)
        assert exact
        return exact, operands

    def _kept(self, build: Callable[..., _Made | None], *key: Any) -> _Made | None:
        if key not in self._made:
            remember(self._made, key, build(*key))
        return self._made[key]

    def _build_shared(self, numbers: Sequence[bool], *args: Any) -> _Made | None:
        """None if the code depends on the parameters that stand for `numbers`."""
        try:
            template = self._build(*args)
        except Error:  # The script needs a constant.
            return None
        params = set(compress(template.params, numbers))
        users = (node for node in walk(template.code) if not params.isdisjoint(node.inputs))
        return template if not template.refusal and all(map(_gives_a_tensor, users)) else None


def _gives_a_tensor(node: Node) -> bool:
    return not node.blocks and bool(node.outputs) and node.outputs[0].type.kind == "Tensor"


def _is_arbitrary(value: Value) -> bool:
    """Whether it is a number that no script treats specially, as one may 0, 2 or 0.5."""
    if not isinstance(value, Literal) or value.type not in (types.INT, types.FLOAT):
        return False
    return bool(abs(value.value) > _LARGEST_CODE or value.value % 0.5)


def describe(
    out: Builder, values: Sequence[Value], operands: list[Value], any_number: bool = False
) -> tuple[Any, ...]:
    """All that a specialization may depend on. What it may not goes to `operands`."""
    key: list[Any] = []
    for value in values:
        if value.__class__ is Literal and not (any_number and _is_arbitrary(value)):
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
    any_number: bool = False,
) -> Values:
    """Build a script's code, and give what it returns. Ops that it `expands` are decomposed."""
    template, operands = _SCRIPTS.get(out, args, any_number, script, out.pure, expands)
    return template.paste(out, operands, dict(zip(template.results, named)))


def _specialize(key: Any, script: Script, pure: bool, expands: Expands | None) -> Template:
    out, params = Expander(pure, expands), list[Value]()
    interpreter = Interpreter(out)
    result = interpreter.call(script, list(stand_ins(out, key, params)))
    results = [as_value(out, part) for part in (result if isinstance(result, tuple) else [result])]
    return finish(params, out.nodes, results, interpreter.names)


_SCRIPTS = Templates(_specialize)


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
        results = run_script(
            self, op.decomposition, inputs, self.expands, named, op.takes_any_number
        )
        if self.raised:
            return tuple(uninitialized(value.type) for value in like)
        return tuple(
            self.coerce(result, value.type) if result.type.kind == "List" else result
            for result, value in zip(results, like)
        )
