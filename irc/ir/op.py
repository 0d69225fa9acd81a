"""What is known of an operator, and the table that finds it from a name and operand types.

The table starts with the structural ops below. `irc.ops` fills in the rest.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import attrs

from irc.ir import types
from irc.ir.schema import Parameter, Schema, parse_schema
from irc.ir.types import Type

Script = Callable[..., Any]  # A function in symbolic script. It is compiled, never called.


class Sharing(Enum):
    """How an op's results may share memory with its operands."""

    FRESH = auto()
    VIEW = auto()  # Always a view of the first operand, or a list of such views.
    MAYBE = auto()  # The operand's memory or a copy, depending on the run.
    HOLDS = auto()  # A container op: it moves items in or out without looking at them.


class View(Enum):
    """The views that a write can go through without knowing the strides."""

    PART = auto()  # Some of the elements, as `select` gives.
    WHOLE = auto()  # All of them, as `transpose` gives.
    RESHAPE = auto()  # All of them, in row-major order.


class Layout(Enum):
    """The order of a result's strides. It decides whether a later `reshape` shares memory."""

    UNKNOWN = auto()
    FOLLOWS = auto()  # Row-major if the operands are.
    ROW_MAJOR = auto()


@attrs.define(eq=False, repr=False, kw_only=True)
class Op:
    """One overload of an operator. docs/rules.md explains each fact."""

    name: str
    schema: Schema | None = None
    known: bool = True

    typing: Callable[..., Type | tuple[Type, ...]] | None = None
    fold: Callable[..., Any] | None = None
    python: str | None = None  # An expression over {0}, {1}, ... for an op on plain data.
    pointwise: bool = False
    broadcasts: bool = False  # Not pointwise, but the driver must still fit its gradients.
    linear: bool = False  # Its rule turns zeros into zeros, whatever the operands hold.
    uniform: bool = False  # Its differentiable operands must be floats if its result is.
    query: bool = False  # Reads only its operand's sizes or type, and cannot fail.

    effect: bool = False
    random: bool = False
    writes: tuple[int, ...] = ()
    functional: Script | str | None = None  # What it writes, or the op that computes that.
    sharing: Sharing = Sharing.FRESH
    returns_self: Script | None = None  # When the result is the very operand.
    layout: Layout = Layout.UNKNOWN
    view: View | None = None
    in_place: str | None = None  # If it is a changed copy of its first operand: the op that writes.

    rule: Script | None = None
    decomposition: Script | None = None
    accumulate: Script | None = None
    differentiable: bool = True
    fixed: tuple[str, ...] = ()  # Tensor parameters that take no gradient.
    refuses: tuple[str, ...] = ()  # Those of them on which the result does depend.
    results: int | None = None  # How many leading results are differentiable, if not all.
    inference_only: bool = False  # PyTorch itself has no derivative for it.
    custom: bool = False  # A user's rule, which no shortcut for the built-in one may bypass.
    samples: str = ""

    pure: bool = attrs.field(init=False)  # May be merged with an equal node, or dropped.
    fixed_at: frozenset[int] = attrs.field(init=False)
    on_plain_data: bool = attrs.field(init=False)  # No write can change what it gives.
    returns_written: bool = attrs.field(init=False)  # Its results are the operands it writes.
    takes_any_number: bool = attrs.field(init=False)  # No number sets the length of its scripts.

    def __attrs_post_init__(self) -> None:
        self.pure = self.known and not (self.effect or self.random or self.writes)
        parameters = self.schema.parameters if self.schema else ()
        self.fixed_at = frozenset(i for i, p in enumerate(parameters) if p.name in self.fixed)
        results = self.schema.results if self.schema else ()
        mutable = any(part.type.mutable for part in parameters + results)
        self.on_plain_data = bool(self.python) and not mutable
        self.returns_written = bool(results) and all("!" in result.alias for result in results)
        self.takes_any_number = (
            bool(self.pointwise or self.view or self.in_place) and not self.custom
        )

    @property
    def makes_new_tensors(self) -> bool:
        """Whether no result is an object that existed before, whatever memory it shares."""
        apart = self.sharing in (Sharing.FRESH, Sharing.VIEW) or self.name == "aten::reshape"
        return apart and self.schema is not None and not (self.writes or self.returns_self)

    def __repr__(self) -> str:
        overload = self.schema.overload if self.schema else ""
        return f"{self.name}.{overload}" if overload else self.name


class Declared(NamedTuple):
    family: str  # The module that declared it. A user's declaration has none.
    schema: str
    facts: dict[str, Any]


class Table:
    """Operators by name. Each is loaded and parsed on first use, which keeps start-up short."""

    def __init__(self) -> None:
        self._declared: dict[str, list[Declared]] = {}
        self._overrides: dict[str, dict[tuple[Type, ...], Declared]] = {}
        self._promised: Collection[str] = ()
        self._load: Callable[[str], None] = lambda name: None
        self._overloads: dict[str, list[Op]] = {}
        self._resolved: dict[tuple[Any, ...], Op] = {}
        self._structural: dict[str, Op] = {}
        self.caches: list[dict[Any, Any]] = [self._resolved]  # Emptied when the table changes.

    def structural(self, name: str, **facts: Any) -> Op:
        """An op with no schema, whose operands the builder and the verifier know."""
        op = self._structural[name] = Op(name=name, **facts)
        return op

    def promise(self, names: Collection[str], load: Callable[[str], None]) -> None:
        """Have `load(name)` declare all overloads of one of `names` when it is first asked for."""
        self._promised, self._load = names, load

    def declare(self, schema: str, facts: dict[str, Any], family: str = "") -> None:
        name = schema.partition("(")[0].partition(".")[0].strip()
        self._declared.setdefault(name, []).append(Declared(family, schema, facts))
        if name in self._overloads:
            self._forget()

    def declarations(self, name: str) -> list[Declared]:
        """Those of one name, in an order that does not depend on what was loaded first."""
        if name in self._promised:
            self._load(name)
        found = sorted(self._declared.get(name, ()), key=lambda declared: declared.family)
        if name not in self._overrides:
            return found
        own = dict(self._overrides[name])
        for i, old in enumerate(found):
            if new := own.pop(_parameter_types(parse_schema(old.schema)), None):
                found[i] = old._replace(facts=old.facts | new.facts)
        return [*own.values(), *found]

    def override(self, schema: Schema, facts: dict[str, Any]) -> None:
        """Change the facts of the overload with these parameter types, or declare it first."""
        own = self._overrides.setdefault(schema.name, {})
        own[_parameter_types(schema)] = Declared("", schema.text, facts)
        self._forget()

    def restore(self, name: str) -> None:
        """Undo every override of a name."""
        if self._overrides.pop(name, None):
            self._forget()

    def _forget(self) -> None:
        for cache in (self._overloads, *self.caches):
            cache.clear()

    def names(self) -> list[str]:
        return sorted({*self._promised, *self._declared, *self._overrides, *self._structural})

    def overloads(self, name: str) -> list[Op]:
        """The declared overloads, then those that write: `name` as `foo_`, and `out=` forms."""
        found = self._overloads.get(name)
        if found is None:
            found = [_op(parse_schema(text), facts) for _, text, facts in self.declarations(name)]
            found = self._overloads[name] = [*found, *self._in_place(name), *_with_out(found)]
        return found

    def resolve(self, name: str, given: Sequence[Type]) -> Op:
        """The first overload that takes these operands, or an op of which nothing is known."""
        key = (name, *given)
        op = self._resolved.get(key)
        if op is None:
            fitting = (o for o in self.overloads(name) if o.schema and o.schema.accepts(given))
            op = self._structural.get(name) or next(fitting, None)
            op = op or Op(name=name, known=False, sharing=Sharing.MAYBE)
            remember(self._resolved, key, op)
        return op

    def _in_place(self, name: str) -> Iterator[Op]:
        match = re.fullmatch(r"(\w+::)(?:__i(and|or|xor|lshift|rshift)__|(\w*[^_])_)", name)
        base = match and match[1] + (match[3] or f"__{match[2]}__")
        for op in self.overloads(base) if base else ():
            schema = op.schema
            if schema and _makes_tensors(op) and len(schema.results) == 1:
                if schema.parameters and schema.parameters[0].type is types.TENSOR:
                    yield _writing(op, attrs.evolve(schema, name=name), (0,))


def _parameter_types(schema: Schema) -> tuple[Type, ...]:
    return tuple(parameter.type for parameter in schema.parameters)


def _op(schema: Schema, facts: dict[str, Any]) -> Op:
    """The op for a schema, with the aliasing that its annotations state."""
    stated: dict[str, Any] = {}
    stated["writes"] = tuple(i for i, p in enumerate(schema.parameters) if "!" in p.alias)
    if any(result.alias for result in schema.results) and not stated["writes"]:
        stated["sharing"] = Sharing.VIEW
    if facts.get("pointwise"):
        stated["layout"] = Layout.FOLLOWS
    return Op(name=schema.name, schema=schema, **stated | facts)


def _makes_tensors(op: Op) -> bool:
    results = op.schema.results if op.schema else ()
    plain = bool(results) and all(result.type is types.TENSOR for result in results)
    return plain and op.sharing is not Sharing.VIEW and not op.writes and not op.effect


def _with_out(overloads: list[Op]) -> Iterator[Op]:
    for op in overloads:
        if op.schema and _makes_tensors(op) and op.sharing is Sharing.FRESH:
            # An `out=` form takes its dtype and device from `out`.
            kept = op.schema.parameters
            if any(p.name == "pin_memory" for p in kept):
                options = ("dtype", "layout", "device", "pin_memory")
                kept = tuple(p for p in kept if p.name not in options)
            outs = (Parameter(types.TENSOR, "out"),) * len(op.schema.results)
            positional = min(op.schema.positional, len(kept))
            schema = attrs.evolve(
                op.schema, overload="out", parameters=kept + outs, positional=positional
            )
            yield _writing(op, schema, tuple(range(len(kept), len(kept) + len(outs))))


def _writing(op: Op, schema: Schema, writes: tuple[int, ...]) -> Op:
    results = tuple(result._replace(alias="a!") for result in schema.results)
    return Op(
        name=schema.name,
        schema=attrs.evolve(schema, results=results),
        writes=writes,
        functional=op.name,
        random=op.random,
        differentiable=op.differentiable,
        fixed=op.fixed,
    )


_CACHE_LIMIT = 20_000


def remember(cache: dict[Any, Any], key: Any, value: Any) -> None:
    """Store in a cache that lives as long as the process, and so must stay bounded."""
    if len(cache) >= _CACHE_LIMIT:
        cache.clear()
    cache[key] = value


TABLE = Table()

CONSTANT = TABLE.structural("prim::Constant", differentiable=False)
UNINITIALIZED = TABLE.structural("prim::Uninitialized", differentiable=False)
IF = TABLE.structural("prim::If")
LOOP = TABLE.structural("prim::Loop")
RAISE = TABLE.structural("prim::RaiseException", effect=True, differentiable=False)
LIST = TABLE.structural("prim::ListConstruct", sharing=Sharing.HOLDS)
TUPLE = TABLE.structural("prim::TupleConstruct", sharing=Sharing.HOLDS)
DICT = TABLE.structural("prim::DictConstruct", sharing=Sharing.HOLDS)
LIST_UNPACK = TABLE.structural("prim::ListUnpack", sharing=Sharing.HOLDS)
TUPLE_UNPACK = TABLE.structural("prim::TupleUnpack", sharing=Sharing.HOLDS)
TUPLE_INDEX = TABLE.structural("prim::TupleIndex", sharing=Sharing.HOLDS)
TUPLE_SLICE = TABLE.structural("prim::TupleSlice", sharing=Sharing.HOLDS)
CAST = TABLE.structural("prim::unchecked_cast", sharing=Sharing.HOLDS)
IS_INSTANCE = TABLE.structural("prim::isinstance", differentiable=False)
GET_ATTR = TABLE.structural("prim::GetAttr", effect=True, sharing=Sharing.HOLDS)
SET_ATTR = TABLE.structural("prim::SetAttr", writes=(0,), sharing=Sharing.HOLDS)
CREATE_OBJECT = TABLE.structural("prim::CreateObject", effect=True)
