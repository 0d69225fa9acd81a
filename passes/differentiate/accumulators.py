"""Sums each value's shares of the gradient, through the nested blocks of the backward code."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import attrs

from irc.ir import types
from irc.ir.builder import Arm
from irc.ir.nodes import TRUE, Attributes, Constant, Node, Origin, Value, Values
from irc.ir.op import Op
from irc.ops import gradients
from irc.passes.differentiate.facts import Facts
from irc.passes.differentiate.shares import Form, Share, ShareBuilder, gradient_name, leader_for


@attrs.define
class Level:
    """The sums so far in one block of the backward code. They include those of outer levels."""

    parent: Level | None
    depth: int  # Of the forward block that it belongs to.
    totals: dict[Value, Share] = attrs.Factory(dict)
    guard: Value | None = None  # The flag that it runs under, if it mirrors no forward block.
    carried: dict[Value, tuple[Form, Share]] | None = None  # A loop's sums for outer values.


class Accumulators(ShareBuilder):
    """Its code reads forward values freely, at any depth. `residuals` makes them available."""

    def __init__(self, facts: Facts, active: set[Value], defs: dict[Value, Node]) -> None:
        super().__init__()
        self.facts, self.active = facts, active
        self.defs.update(defs)
        self.level = Level(None, 0)
        self.scopes: dict[Value, str] = {}  # The modules of the inputs that are attributes.
        self.queries: dict[tuple[Op, Value], Node] = {}

    def add(
        self,
        op: Op,
        inputs: Values,
        like: Values,
        attrs: Attributes = (),
        names: Mapping[Value, str] | None = None,
    ) -> Values:
        """Holds back each query on a forward value: forward answers it unless that is saved."""
        if not (op.query and inputs[0] in self.facts.depth):
            return ShareBuilder.add(self, op, inputs, like, attrs, names)
        if len(inputs) == 2:  # Forward may have any rank, so it can only ask for all sizes.
            sizes = self.call("aten::size", inputs[0])
            return (self.call("aten::__getitem__", sizes, inputs[1], name=like[0].name),)
        if op.name == "aten::is_floating_point" and self.facts.is_floating(inputs[0]):
            return (TRUE,)
        subject = leader_for(self.facts, op, inputs[0])
        node = self.queries.get((op, subject))
        if node is None:
            answer = Value(like[0].type, gradient_name(subject, op.name.partition("::")[2]))
            node = self.queries[op, subject] = Node(op, (subject,), (answer,), self.origin)
            self.defs[answer] = node
        return node.outputs

    def total(self, value: Value, level: Level | None = None) -> Share | None:
        """The sum so far. Inside a loop, an outer value's becomes a carry when first asked."""
        level, home = level or self.level, self.facts.depth[value]
        while level and level.depth >= home:
            found = level.totals.get(value)
            if found:
                return self.settled(found)
            if level.carried is not None and level.depth > home:
                return self._carry(value, level)
            level = level.parent
        return None

    def _carry(self, value: Value, loop: Level) -> Share:
        assert loop.carried is not None
        outer = loop.parent
        while outer and value not in outer.totals:
            outer = outer.parent
        before = outer.totals[value] if outer else None
        form = Form(gradients.gradient_type(value.type))
        form.start_with(before, value)
        params = loop.totals[value] = form.params(gradient_name(value))
        loop.carried[value] = form, params
        return params

    def accumulate(self, value: Value, share: Share | None) -> None:
        if share is None or value not in self.active or isinstance(value, Constant):
            return
        total = self.total(value)
        share = self.settled(share)
        if total:
            outer, self.origin = self.origin, self.origin_of(value)
            share = self.sum(total, share, gradient_name(value))
            self.origin = outer
        self.level.totals[value] = share

    def origin_of(self, value: Value) -> Origin:
        """For what belongs to a value and to none of its users, as the sum of its shares does."""
        node = self.defs.get(value) or self.facts.loop_of.get(value)
        if node and node.origin:
            return node.origin.derived()
        return Origin("input", value.name, self.scopes.get(value), backward=True)

    def take(self, value: Value) -> Share | None:
        """The whole gradient of a value of the current block, which then has no more shares."""
        level = self.level
        share = level.totals.pop(value, None)
        if level.guard and level.parent:
            outer = level.parent.totals.pop(value, None)
            share = share or outer
        return share and self.settled(share)

    def join(
        self, condition: Value, arms: Sequence[Arm], levels: Sequence[Level], attrs: Attributes = ()
    ) -> None:
        """Put two arms into a branch, and continue with the sums of whichever ran."""
        touched = list({**levels[0].totals, **levels[1].totals})
        pairs = [
            (
                gradient_name(value),
                [level.totals.get(value) or self.total(value) for level in levels],
            )
            for value in touched
        ]
        self.level.totals.update(zip(touched, self.merge_shares(condition, arms, pairs, attrs)[1]))

    def fit(self, share: Value, operand: Value, result: Value) -> Value:
        """Undo the broadcasting and the promotion of an operand."""
        name = gradient_name(operand)
        if share.type.kind == "Optional":
            return self.if_some(share, lambda some: self.fit(some, operand, result), name=name)
        if not self.facts.same_shape(operand, result):
            size = self.call("aten::size", operand)
            share = self.call("aten::_grad_sum_to_size", share, size, name=name)
        if not self.facts.same_dtype(operand, result):
            dtype = self.call("prim::dtype", operand)
            share = self.call("aten::to", share, dtype, False, False, None, name=name)
        return share

    def placeholder(self, value: Value) -> Share:
        """Stands for a gradient that cannot be had, so that the sweep finds all that is missing."""
        type_ = gradients.gradient_type(value.type)
        return Share(Value(type_ if type_.holds_tensor else types.TENSOR, "missing"))
