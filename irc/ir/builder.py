"""Builds branches and loops, and code that follows the structure of a type."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import attrs

from irc.ir import types
from irc.ir.emitter import LONGEST_FOLDED_LIST, Emitter, constant
from irc.ir.nodes import (
    FALSE,
    NONE,
    TRUE,
    Attributes,
    Block,
    Constant,
    Literal,
    Node,
    Uninitialized,
    Value,
    Values,
    literal,
    uninitialized,
)
from irc.ir.op import IF, LOOP, RAISE
from irc.ir.types import Type

Build = Callable[[], Sequence[Value]]
Body = Callable[[Value, Values], Sequence[Value]]  # (counter, carried) -> (go on?, carried...)

FOREVER = literal((1 << 63) - 1)
# A chain of carries settles by one link an attempt, and each attempt builds the inner loops again.
# Past this many attempts or inner levels, a loop takes wide types, so that its time stays linear.
PATIENCE = 8


@attrs.define
class Arm:
    """The contents of a block that has not been put into a node yet."""

    nodes: list[Node]
    outputs: list[Value]
    raised: bool


@attrs.define
class _Carries:
    """What earlier attempts at a loop's body have shown. It only ever widens."""

    types: list[Type]
    invariant: set[int] = attrs.Factory(set)
    varying: set[int] = attrs.Factory(set)

    def loosen(self, declared: Values, erase: bool) -> None:
        """Give up the sizes, or all that refines the types, and the search for invariants."""
        self.types = [
            _widest(type_, declared[i : i + 1]) if erase else types.unmarked(type_)
            for i, type_ in enumerate(self.types)
        ]
        self.invariant, self.varying = set(), set(range(len(self.types)))


class Builder(Emitter):
    def __init__(self, pure: bool = True) -> None:
        super().__init__(pure)
        self._carries: dict[Any, _Carries] = {}
        self._heights: dict[Block, int] = {}

    def capture(self, build: Build, assume: tuple[Value, Value] | None = None) -> Arm:
        """Run `build` in a new block, where a condition may be assumed true or false."""
        outer, size, origin, raised = self.nodes, len(self.scope), self.origin, self.raised
        self.nodes, self.raised = [], False
        if assume:
            self.scope.setdefault(("assumed", assume[0]), assume[1])
        try:
            return Arm(self.nodes, list(build()), self.raised)
        finally:
            self.nodes, self.origin, self.raised = outer, origin, raised
            while len(self.scope) > size:
                self.scope.popitem()

    def extend(self, arm: Arm, build: Build) -> None:
        """Add to the end of an arm, and give it new outputs."""
        more = self.capture(build)
        arm.nodes += more.nodes
        arm.outputs = more.outputs

    def decided(self, condition: Value) -> bool | None:
        """The value of a condition, if it is a literal or an enclosing branch has tested it."""
        condition = self.scope.get(("assumed", condition), condition)
        return bool(condition.value) if isinstance(condition, Literal) else None

    def branch(self, condition: Value, then: Build, otherwise: Build, like: Values = ()) -> Values:
        decided = self.decided(condition)
        if decided is not None:
            return tuple(then() if decided else otherwise())
        arms = self.capture(then, (condition, TRUE)), self.capture(otherwise, (condition, FALSE))
        return self.merge(condition, arms, like)

    def merge(
        self, condition: Value, arms: Sequence[Arm], like: Values = (), attrs: Attributes = ()
    ) -> Values:
        """Put two arms into a `prim::If`. `like` gives its results' names and declared types."""
        if arms[0].raised or arms[1].raised:
            return self._merge_raising(condition, arms)
        results: list[Value] = []
        yielded: dict[tuple[Value, Value], Value] = {}
        for i, (first, second) in enumerate(zip(arms[0].outputs, arms[1].outputs, strict=True)):
            result = yielded.get((first, second)) or self._unbranched(condition, arms, i)
            if result is None:
                type_ = _within(like[i : i + 1], types.join(first.type, second.type))
                name = like[i].name if like else first.name or second.name or "value"
                result = yielded[first, second] = Value(type_ if self.pure else type_.erased, name)
            results.append(result)
        outputs = tuple(yielded.values())
        if outputs or arms[0].nodes or arms[1].nodes:
            blocks = []
            for side, arm in enumerate(arms):
                self._yield(arm, [pair[side] for pair in yielded], outputs)
                blocks.append(Block((), tuple(arm.nodes), tuple(arm.outputs)))
            self.nodes.append(Node(IF, (condition,), outputs, self.origin, attrs, tuple(blocks)))
        return tuple(results)

    def _merge_raising(self, condition: Value, arms: Sequence[Arm]) -> Values:
        """The arm that does not raise follows the `prim::If`, which then needs no results."""
        blocks = tuple(Block((), tuple(arm.nodes) if arm.raised else (), ()) for arm in arms)
        self.nodes.append(Node(IF, (condition,), (), self.origin, (), blocks))
        survivor = arms[arms[0].raised]
        self.raised |= survivor.raised
        if not survivor.raised:
            self.nodes += survivor.nodes
        return tuple(survivor.outputs)

    def _unbranched(self, condition: Value, arms: Sequence[Arm], index: int) -> Value | None:
        """A result of a branch that can be had without it."""
        first, second = arms[0].outputs[index], arms[1].outputs[index]
        if first is second:
            return first
        if first is TRUE and second is FALSE and condition.type is types.BOOL:
            return condition
        if first is FALSE and second is TRUE and condition.type is types.BOOL:
            return self.call("aten::__not__", condition)
        for arm, value, other in ((arms[0], first, second), (arms[1], second, first)):
            if isinstance(other, Uninitialized) and (isinstance(value, Constant) or not arm.nodes):
                return value
        if not arms[0].nodes and not arms[1].nodes and condition.type is types.BOOL:
            if second is FALSE and first.type is types.BOOL:
                return self.call("aten::__and__", condition, first)
            if first is TRUE and second.type is types.BOOL:
                return self.call("aten::__or__", condition, second)
        return None

    def _yield(self, arm: Arm, values: Sequence[Value], like: Sequence[Value]) -> None:
        self.extend(arm, lambda: [self.coerce(v, to.type) for v, to in zip(values, like)])

    def loop(
        self,
        trips: Value,
        condition: Value,
        initial: Sequence[Value],
        body: Body,
        like: Block | None = None,
        names: Sequence[str] = (),
        results: Values = (),
    ) -> Values:
        """A `prim::Loop`. `body` runs until the carried types settle, so it must have no effects
        but building. `like` is the block that it rebuilds: what was learnt of that block is kept,
        so that nested loops do not start over. Its `results` lend their names."""
        count = constant(trips)
        if self.decided(condition) is False or (isinstance(count, int) and count <= 0):
            return tuple(initial)
        declared = like.inputs if like else ()
        names = names or [v.name for v in declared] or ["i", *(v.name or "value" for v in initial)]
        carries = _Carries([types.NEVER] * len(initial))
        carries = self._carries.setdefault(like, carries) if like else carries
        self._widen(carries, initial, declared)
        erasing = 1 if like and self.loops_under(like) >= PATIENCE else 2 * PATIENCE
        for attempt in itertools.count(1):
            if attempt in (PATIENCE, erasing):
                carries.loosen(declared[1:], erase=attempt >= erasing)
            counter = Value(types.INT, names[0])
            params = tuple(
                initial[i] if i in carries.invariant else Value(type_, names[i + 1])
                for i, type_ in enumerate(carries.types)
            )
            arm = self.capture(partial(body, counter, params))
            if arm.raised:
                arm.outputs = [FALSE, *params]
            if not self._learn(carries, initial, params, arm.outputs[1:], declared):
                break
        kept = [i for i in range(len(initial)) if i not in carries.invariant]
        inputs = (counter, *(params[i] for i in kept))
        self._yield(arm, [arm.outputs[0], *(arm.outputs[i + 1] for i in kept)], (TRUE, *inputs[1:]))
        starts = [self.coerce(initial[i], params[i].type) for i in kept]
        outputs = {i: Value(params[i].type, (results or params)[i].name) for i in kept}
        block = Block(inputs, tuple(arm.nodes), tuple(arm.outputs))
        operands = (trips, condition, *starts)
        self.nodes.append(Node(LOOP, operands, tuple(outputs.values()), self.origin, (), (block,)))
        return tuple(outputs.get(i, value) for i, value in enumerate(initial))

    def loops_under(self, block: Block) -> int:
        """How deep loops nest in a block."""
        if block not in self._heights:
            inner = (self.loops_under(b) + (n.op is LOOP) for n in block.nodes for b in n.blocks)
            self._heights[block] = max(inner, default=0)
        return self._heights[block]

    def _widen(self, carries: _Carries, values: Sequence[Value], declared: Values) -> bool:
        before = carries.types
        joined = (types.join(type_, v.type) for type_, v in zip(before, values, strict=True))
        carries.types = [
            _within(declared[i + 1 : i + 2], type_ if self.pure else type_.erased)
            for i, type_ in enumerate(joined)
        ]
        return carries.types != before

    def _learn(
        self,
        carries: _Carries,
        initial: Sequence[Value],
        params: Values,
        following: Sequence[Value],
        declared: Values,
    ) -> bool:
        """Take in one attempt at the body, and say whether it needs another."""
        same = {i for i, value in enumerate(following) if value in (initial[i], params[i])}
        broken = carries.invariant - same
        carries.varying |= broken
        carries.invariant -= broken
        if self._widen(carries, following, declared) or broken:
            return True
        found = same - carries.invariant - carries.varying
        carries.invariant |= found
        return bool(found)

    def repeat(self, trips: Value, initial: Sequence[Value], body: Body) -> Values:
        """A counted loop whose `body` gives the carried values alone."""
        return self.loop(trips, TRUE, initial, lambda i, carried: (TRUE, *body(i, carried)))

    def items(self, sequence: Value) -> Values | None:
        """The items of a list, if it is known which or how many they are."""
        found, length = self.known_items(sequence), sequence.type.length
        if found is None and length is not None and length <= LONGEST_FOLDED_LIST:
            return tuple(self.call("aten::__getitem__", sequence, i) for i in range(length))
        return found

    def map_list(
        self, function: Callable[..., Value], *lists: Value, item: Type = types.NEVER
    ) -> Value:
        """The list of `function(first[i], second[i], ...)`, as long as the first."""

        def at(index: Value | int) -> Value:
            return function(*(self.call("aten::__getitem__", each, index) for each in lists))

        known = self.items(lists[0])
        if known is not None:
            return self.make_list([at(i) for i in range(len(known))], item)
        return self.tabulate(self.call("aten::len", lists[0]), at, item)

    def tabulate(
        self, length: Value, at: Callable[[Value], Value], item: Type = types.NEVER
    ) -> Value:
        """The list of `at(i)`. Its body is built once: `loop` would try it twice at each depth."""
        counter = Value(types.INT, "i")
        arm = self.capture(lambda: [at(counter)])
        new = arm.outputs[0]
        item = new.type if item is types.NEVER else types.join(types.vacant(item), new.type)
        type_ = types.list_of(item if self.pure else item.erased)
        carried, result = Value(type_, new.name or "list"), Value(type_, new.name or "list")
        self.extend(arm, lambda: [TRUE, self.call("irc::append", carried, new, name=carried.name)])
        operands = (length, TRUE, self.make_list([], item.erased))
        body = Block((counter, carried), tuple(arm.nodes), tuple(arm.outputs))
        self.nodes.append(Node(LOOP, operands, (result,), self.origin, (), (body,)))
        return result

    def map_dict(self, function: Callable[[Value], Value], source: Value) -> Value:
        """The dict with the keys of `source`, each mapped to `function(key)`."""
        keys = self.call("aten::keys", source)

        def step(index: Value, carried: Values) -> Values:
            key = self.call("aten::__getitem__", keys, index)
            return (self.call("irc::set_item", carried[0], key, function(key)),)

        empty = self.make_dict([], types.dict_of(source.type.args[0], types.NEVER))
        return self.repeat(self.call("aten::len", keys), [empty], step)[0]

    def if_some(
        self,
        value: Value,
        then: Callable[[Value], Value],
        otherwise: Callable[[], Value] = lambda: NONE,
        name: str = "",
    ) -> Value:
        """`then(value)` where an optional `value` is not None."""
        given = self.call("aten::__isnot__", value, NONE, name="given")
        like = (Value(types.ANY, name),) if name else ()
        arms = (lambda: [then(self.narrow(value))]), (lambda: [otherwise()])
        return self.branch(given, *arms, like)[0]

    def map_leaves(
        self, function: Callable[[Value], Value], value: Value, is_leaf: Callable[[Type], bool]
    ) -> Value:
        """`value`, with `function` applied to each part whose type `is_leaf`."""

        def visit(part: Value) -> Value:
            type_ = part.type
            if is_leaf(type_):
                return function(part)
            if not types.contains(type_, is_leaf):
                return part
            if type_.kind == "Optional":
                return self.if_some(part, visit)
            if type_.kind == "List":
                mapped = self.map_list(visit, part)
                return part if mapped.type.item is types.NEVER else mapped
            if type_.kind == "Dict":
                return self.map_dict(lambda k: visit(self.call("aten::__getitem__", part, k)), part)
            if type_.kind == "Tuple":
                return self.make_tuple([visit(item) for item in self.unpack(part)])
            return part

        return visit(value)

    def map_tensors(self, function: Callable[[Value], Value], value: Value) -> Value:
        return self.map_leaves(function, value, lambda type_: type_.kind == "Tensor")

    def detached(self, value: Value) -> Value:
        return self.map_tensors(lambda t: self.call("aten::detach", t, name=t.name), value)

    def cloned(self, value: Value) -> Value:
        return self.map_tensors(lambda t: self.call("aten::clone", t, NONE, name=t.name), value)

    def coerce(self, value: Value, wanted: Type) -> Value:
        """`value` as a `wanted`. Containers are invariant, so a `T[]` is copied to be a `T?[]`."""
        if types.accepts(wanted.erased, value.type.erased):
            return value
        if isinstance(value, Uninitialized):
            return uninitialized(wanted)
        if value.type.kind == "Optional":
            return self.if_some(value, lambda inner: self.coerce(inner, wanted.item))
        wanted = types.required(wanted)
        if wanted.kind == "Tuple":
            return self.make_tuple(list(map(self.coerce, self.unpack(value), wanted.args)))
        if wanted.kind == "List":
            return self.map_list(lambda v: self.coerce(v, wanted.item), value, item=wanted.item)
        if wanted.kind == "Dict":
            return self._coerce_dict(value, wanted)
        return value

    def _coerce_dict(self, value: Value, wanted: Type) -> Value:
        empty = self.make_dict([], wanted)
        if value.type.item is types.NEVER:
            return empty
        keys = self.call("aten::keys", value)

        def step(index: Value, carried: Values) -> Values:
            key = self.call("aten::__getitem__", keys, index)
            item = self.coerce(self.call("aten::__getitem__", value, key), wanted.item)
            return (self.call("irc::set_item", carried[0], key, item),)

        return self.repeat(self.call("aten::len", keys), [empty], step)[0]

    def paste(
        self,
        nodes: Sequence[Node],
        env: dict[Value, Value],
        names: Mapping[Value, str] | None = None,
    ) -> None:
        """Copy nodes that are already typed and folded. `env` gives their inputs, and gains
        their results."""
        get = env.get
        for node in nodes:
            inputs = tuple([get(value, value) for value in node.inputs])
            if node.blocks:
                blocks = tuple(self._paste_block(block, env, names) for block in node.blocks)
                outputs = tuple(Value(v.type, (names or {}).get(v, v.name)) for v in node.outputs)
                self.nodes.append(Node(node.op, inputs, outputs, self.origin, node.attrs, blocks))
            else:
                outputs = self.add(node.op, inputs, node.outputs, node.attrs, names)
                self.raised |= node.op is RAISE
            env.update(zip(node.outputs, outputs))

    def _paste_block(
        self, block: Block, env: dict[Value, Value], names: Mapping[Value, str] | None
    ) -> Block:
        def build() -> list[Value]:
            self.paste(block.nodes, env, names)
            return [env.get(value, value) for value in block.outputs]

        inputs = tuple(Value(value.type, value.name) for value in block.inputs)
        env.update(zip(block.inputs, inputs))
        arm = self.capture(build)
        return Block(inputs, tuple(arm.nodes), tuple(arm.outputs))


def _widest(inferred: Type, declared: Values) -> Type:
    """The declared type, unless a pass has put something else in its place."""
    fits = declared and types.accepts(declared[0].type.erased, inferred.erased)
    return declared[0].type.erased if fits else inferred.erased


def _within(declared: Values, inferred: Type) -> Type:
    """The inferred type, unless it is wider than the declared one, as a join of a union is."""
    if declared and not types.accepts(declared[0].type.erased, inferred.erased):
        if types.contains(inferred, lambda type_: type_ is types.ANY):
            return declared[0].type.erased
    return inferred
