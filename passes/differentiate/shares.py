"""Gradients that may be absent at run time, and the code that sums and merges them.

An absent gradient is not a tensor of zeros, because `0 * inf` is NaN. So each gradient has a flag,
and no rule runs on one whose flag is false.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import attrs

from irc.ir import types
from irc.ir.builder import PATIENCE, Arm, Builder
from irc.ir.nodes import FALSE, NONE, TRUE, Attributes, Block, Value, Values, literal
from irc.ir.op import Op
from irc.ops import gradients
from irc.passes.differentiate.facts import Facts

_DTYPE_QUERIES = ("prim::dtype", "aten::is_floating_point", "aten::is_complex")


class Share(NamedTuple):
    value: Value  # While it is not present, this is None or zeros.
    present: Value = TRUE

    @property
    def is_optional(self) -> bool:
        return self.value.type.kind == "Optional"


def gradient_name(primal: Value, suffix: str = "grad") -> str:
    name = primal.name or "value"
    return f"_{name}.{suffix}" if name[0].isdigit() else f"{name}.{suffix}"


def leader_for(facts: Facts, op: Op, value: Value) -> Value:
    """The value that answers a query in place of `value`."""
    if op.name == "prim::device":
        return value
    leaders = facts.dtype_leader if op.name in _DTYPE_QUERIES else facts.shape_leader
    return leaders.get(value, value)


class ShareBuilder(Builder):
    """A builder that knows the arithmetic of shares."""

    def __init__(self, pure: bool = True) -> None:
        super().__init__(pure)
        self._linked: set[Value] | None = None  # What gets a share in the open nest of loops.

    def share(self, value: Value, present: Value = TRUE) -> Share | None:
        """The share for what a rule returns or a container holds, which may be None."""
        if not value.type.holds_tensor:
            return None
        if value.type.kind == "Optional":
            given = self.call("aten::__isnot__", value, NONE, name="present")
            present = self.call("aten::__and__", present, given, name="present")
        return Share(value, present)

    def settled(self, share: Share) -> Share:
        """The share, with what the enclosing branches have tested."""
        if share.present is not TRUE and self.decided(share.present):
            return Share(self.narrow(share.value))
        return share

    def sum(self, first: Share, second: Share, name: str) -> Share:
        value = gradients.add(self, first.value, second.value, name)
        return Share(value, self.either(first.present, second.present))

    def either(self, first: Value, second: Value) -> Value:
        if first is TRUE or second is TRUE:
            return TRUE
        return self.call("aten::__or__", first, second, name="present")

    def dense(self, share: Share | None, primal: Value, name: str = "") -> Value:
        """The share's value, or zeros."""
        name = name or gradient_name(primal)
        value = share.value if share else NONE
        return self.if_some(
            value, lambda some: some, lambda: gradients.zeros(self, primal, name), name
        )

    def optional(self, share: Share | None) -> Value:
        """The share's value, or None."""
        if share is None:
            return NONE
        test = self.definition(share.present, "aten::__isnot__")
        if test and test.inputs[0] is share.value:
            return share.value
        return self.branch(share.present, lambda: [share.value], lambda: [NONE])[0]

    def merge_shares(
        self,
        condition: Value,
        arms: Sequence[Arm],
        shares: Sequence[tuple[str, Sequence[Share | None]]],
        attrs: Attributes = (),
        like: Values = (),
    ) -> tuple[Values, list[Share]]:
        """Put two arms into a branch. Gives their merged outputs, which are `like` these, and the
        merge of each named pair of shares that they made."""
        count = len(like)
        for name, pair in shares:
            like += (Value(types.ANY, name), Value(types.BOOL, "present"))
            for arm, share, taken in zip(arms, pair, (True, False)):
                value, present = share or (NONE, FALSE)
                arm.outputs += (value, literal(taken) if present is condition else present)
        merged = self.merge(condition, arms, like, attrs)
        pairs = zip(merged[count::2], merged[count + 1 :: 2])
        return merged[:count], [self._merged(*pair) for pair in pairs]

    def settle(
        self,
        forms: dict[int, Form],
        body: Block,
        first: Sequence[Share | None],
        trip: Callable[[list[Share | None]], tuple[Arm, list[Share | None]]],
        linked: Callable[[list[Value]], set[Value]],
        suffix: str = "grad",
    ) -> tuple[dict[int, Share], Arm, list[Share | None]]:
        """Build a loop's body until the `forms` of its carried shares stop widening. `trip` gets
        the parameters, and gives the body and what it hands on. So does this, for the last try.
        `linked` gives all that the shares of some carries can reach."""
        primals, shares, outer = body.inputs[1:], list(first), self._linked
        for attempt in itertools.count(1):
            for i, share in enumerate(shares):
                if share and i not in forms:
                    forms[i] = Form.of(share, primals[i])
            if attempt == (1 if self.loops_under(body) >= PATIENCE else PATIENCE):
                self._linked = outer or linked([primals[i] for i in forms])
                forms |= {i: Form.widest(v) for i, v in enumerate(primals) if v in self._linked}
            for i, form in forms.items():
                form.start_with(first[i], primals[i])
            params = {i: forms[i].params(gradient_name(primals[i], suffix)) for i in sorted(forms)}
            arm, shares = trip([params.get(i) for i in range(len(primals))])
            if all(i in forms for i, share in enumerate(shares) if share):
                if not sum(form.widen(shares[i]) for i, form in forms.items()):
                    break
        self._linked = outer
        return params, arm, shares

    def _merged(self, value: Value, present: Value) -> Share:
        return Share(self.narrow(value) if present is TRUE else value, present)


@attrs.define
class Form:
    """How a loop carries a share: it must be the same on every trip."""

    type: types.Type
    flagged: bool = False

    @staticmethod
    def of(share: Share, primal: Value) -> Form:
        whole = gradients.gradient_type(primal.type)
        type_ = whole if whole.kind == "Tensor" else types.required(share.value.type)
        if type_.length is not None and primal.type.length is None:  # It would soon be lost.
            type_ = types.list_of(type_.item)
        return Form(type_, share.present is not TRUE)

    @staticmethod
    def widest(primal: Value) -> Form:
        return Form(types.optional(gradients.gradient_type(primal.type)), flagged=True)

    def widen(self, share: Share | None) -> bool:
        """Make room for what a trip hands on, and say whether that changed anything."""
        before = (self.type, self.flagged)
        self._admit(share)
        if share is None or share.is_optional:
            self.type = types.optional(self.type)
        return before != (self.type, self.flagged)

    def start_with(self, share: Share | None, primal: Value) -> None:
        """Make room for the first share. Zeros stand in for None: that is cheap once, and spares
        a test on every trip."""
        if primal.type.kind == "Optional":
            self.widen(share)
            return
        self._admit(share)
        if (share is None or share.is_optional) and primal.type.kind != "Tensor":
            self.type = types.join(self.type, gradients.gradient_type(primal.type))

    def _admit(self, share: Share | None) -> None:
        self.flagged |= share is None or share.present is not TRUE
        if share and types.required(self.type).kind != "Tensor":
            self.type = types.join(self.type, types.required(share.value.type))

    def params(self, name: str) -> Share:
        return Share(Value(self.type, name), Value(types.BOOL, "present") if self.flagged else TRUE)

    def values(self, out: ShareBuilder, share: Share | None, primal: Value) -> Values:
        """The share as the values that the loop carries."""
        if self.type.kind == "Optional":
            value = share.value if share else NONE
        else:
            value = out.dense(share, primal)
        present = share.present if share else FALSE
        return (out.coerce(value, self.type), present)[: 1 + self.flagged]


def parts(share: Share) -> Values:
    return share[: 1 + (share.present is not TRUE)]
