"""Forward mode: one sweep that puts each node's tangents beside it. It needs no tape."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from irc.errors import Error, raise_first
from irc.ir import op as ops
from irc.ir import types
from irc.ir.builder import Arm, Build
from irc.ir.deadcode import prune
from irc.ir.nodes import FALSE, NONE, TRUE, Block, Graph, Node, Origin, Value, Values, used_in
from irc.ir.op import Sharing
from irc.ir.rewrite import Rewriter
from irc.ops import gradients
from irc.ops.copies import STRIDE_FREE
from irc.passes import guards
from irc.passes.differentiate.boundary import named_uniquely, structure_type, with_structure
from irc.passes.differentiate.facts import Facts
from irc.passes.differentiate.pushforward import push
from irc.passes.differentiate.reverse import why_no_rule
from irc.passes.differentiate.shares import Form, Share, ShareBuilder, gradient_name, parts
from irc.passes.outputs import cotangent_positions, split_copies
from irc.passes.requires_grad import varied

_name = partial(gradient_name, suffix="tangent")
_JOINS = ("aten::cat", "aten::stack")  # The transpose of their rules would add each item to zeros.


def forward_mode(graph: Graph, wrt: Sequence[Value]) -> Graph:
    """(inputs..., tangents...) -> (outputs..., updates..., tangents...).

    Needs a graph that is ready for `reverse`.
    """
    nodes, copies = split_copies(graph)
    sweep = _Sweep(Facts(graph.inputs, nodes))
    taken = {value.name for value in graph.inputs}
    seeds = [Value(structure_type(v.type), named_uniquely(_name(v), taken)) for v in wrt]
    for value, seed in zip(wrt, seeds):
        sweep.seed(value, seed)
    read = (*graph.outputs, *(copy.inputs[1] for copy in copies))
    values = sweep.inline(Block((), tuple(nodes), read))
    outputs = values[: len(graph.outputs)]
    for position in cotangent_positions(graph):
        old = graph.outputs[position]
        sweep.origin = Origin("output", old.name, backward=True)
        outputs.append(
            with_structure(sweep, values[position], sweep.tangent(old), _name(old), False)
        )
    for copy, value in zip(copies, values[len(graph.outputs) :]):
        sweep.nodes.append(copy.with_inputs([copy.inputs[0], value]))
    kept = prune(sweep.nodes, outputs)
    needed = {*outputs, *used_in(kept)}
    raise_first(error for value, error in sweep.missing.items() if value in needed)
    return graph.replace(inputs=[*graph.inputs, *seeds], nodes=kept, outputs=outputs, updates=())


class _Sweep(Rewriter, ShareBuilder):
    def __init__(self, facts: Facts) -> None:
        super().__init__(pure=True)
        self.facts = facts
        self.tangents: dict[Value, Share | None] = {}  # By the old values.
        self.missing: dict[Value, Error] = {}  # An error each, should anything need these.
        self._forms: dict[Node, dict[int, Form]] = {}

    def seed(self, value: Value, tangent: Value) -> None:
        self.origin = None
        if value.type.kind == "Tensor":
            size, dtype = self.call("aten::size", value), self.call("prim::dtype", value)
            self.nodes += guards.like_guard(tangent, size, dtype, f"'{value.name}'")
        if value.type.holds_float:  # An integer has no tangent, whatever was passed for it.
            cleaned = with_structure(self, value, self.share(tangent), tangent.name)
            self.tangents[value] = self.share(cleaned)

    def tangent(self, old: Value) -> Share | None:
        share = self.tangents.get(old)
        return share and self.settled(share)

    def visit(self, node: Node) -> Sequence[Value]:
        old = self.original
        if node.op is ops.IF:
            return self._push_if(old, node)
        if node.op is ops.LOOP:
            return self._push_loop(old, node)
        self.keep(node)
        fixed = node.op.fixed_at if node.op.differentiable else range(len(old.inputs))
        shares = [None if i in fixed else self.tangent(v) for i, v in enumerate(old.inputs)]
        found: Sequence[Share | None] = ()
        if any(shares) and any(value.type.holds_float for value in node.outputs[: node.op.results]):
            self.origin = node.origin and node.origin.derived()
            found = self._push(old, node, shares)
        for i, value in enumerate(old.outputs):
            self.tangents[value] = found[i] if i < len(found) and value.type.holds_float else None
        return node.outputs

    def _push(self, old: Node, node: Node, shares: list[Share | None]) -> Sequence[Share | None]:
        op, first = node.op, shares[0]
        if op.sharing is Sharing.HOLDS or op.name == "irc::put":
            return self._push_structure(old, node, shares)
        if op.sharing is Sharing.VIEW and op.rule and not op.custom and first:
            return self._guarded(
                node, first.present, not first.is_optional, lambda: self._same_view(node, first)
            )
        if op.name in _JOINS and not op.custom and first:
            return self._guarded(node, first.present, False, lambda: self._same_join(node, first))
        if not op.rule:
            return self._unavailable(node, *why_no_rule(node))
        totals: list[Share | None] = [None] * len(node.outputs)
        for flag, group in self._by_flag(shares, op.linear).items():
            harmless = op.linear and not any(share.is_optional for share in group.values())
            terms = self._guarded(node, flag, harmless, partial(self._by_rule, old, node, group))
            totals = [
                self.sum(total, term, _name(value)) if total and term else total or term
                for total, term, value in zip(totals, terms, node.outputs)
            ]
        return totals

    def _by_flag(self, shares: list[Share | None], linear: bool) -> dict[Value, dict[int, Share]]:
        """The tangents that are present together. Zeros do a linear op no harm, so it takes all at
        once, and an update of a buffer stays one."""
        given = {i: share for i, share in enumerate(shares) if share}
        if linear and not any(share.is_optional for share in given.values()):
            return {reduce(self.either, {share.present: None for share in given.values()}): given}
        groups: dict[Value, dict[int, Share]] = {}
        for i, share in given.items():
            groups.setdefault(share.present, {})[i] = share
        return groups

    def _guarded(self, node: Node, flag: Value, harmless: bool, build: Build) -> list[Share | None]:
        """What `build` gives, if `flag` holds. If that is `harmless` on zeros, it runs anyway."""
        if flag is TRUE or harmless:
            return [self.share(value, flag) for value in build()]
        like = tuple(Value(types.ANY, _name(value)) for value in node.outputs)
        present = self.capture(build, (flag, TRUE))
        certain = [value.type.kind != "Optional" for value in present.outputs]
        absent = self.capture(lambda: [NONE] * len(like))
        values = self.merge(flag, (present, absent), like)
        return [
            Share(value, flag) if sure and value is not NONE else self.share(value)
            for value, sure in zip(values, certain)
        ]

    def _same_view(self, node: Node, share: Share) -> Values:
        kind = STRIDE_FREE.get(node.kind, node.kind)
        named = tuple(Value(value.type, _name(value)) for value in node.outputs)
        return self.apply(kind, (self.narrow(share.value), *node.inputs[1:]), (), named)

    def _same_join(self, node: Node, share: Share) -> Values:
        name = _name(node.outputs[0])
        items = with_structure(self, node.inputs[0], self.settled(share), name, False)
        return (self.call(node.kind, items, *node.inputs[1:], name=name),)

    def _by_rule(self, old: Node, node: Node, group: dict[int, Share]) -> Values:
        tangents = [
            self.narrow(group[i].value) if i in group else NONE for i in range(len(old.inputs))
        ]
        if node.op.pointwise:
            for i in group:
                tangents[i] = self._widened(
                    tangents[i], old.inputs[i], old.outputs[0], node.outputs[0]
                )
        found = push(self, node, tangents, [_name(value) for value in node.outputs])
        if isinstance(found, str):
            shares = self._unavailable(
                node, f"cannot differentiate {node.kind} here: {found}", None
            )
            return tuple(share.value for share in shares)
        return found

    def _widened(self, tangent: Value, operand: Value, old_result: Value, result: Value) -> Value:
        """Promote and broadcast a tangent, as the op does its operand."""
        if not self.facts.same_dtype(operand, old_result):
            dtype = self.call("prim::dtype", result)
            tangent = self.call("aten::to", tangent, dtype, False, False, None, name=tangent.name)
        if not self.facts.same_shape(operand, old_result):
            size = self.call("aten::size", result)
            tangent = self.call("aten::expand", tangent, size, False, name=tangent.name)
        return tangent

    def _unavailable(self, node: Node, cause: str, hint: str | None) -> list[Share]:
        values = [Value(value.type, "missing") for value in node.outputs]
        self.missing.update(dict.fromkeys(values, node.error(cause, hint)))
        return [Share(value) for value in values]

    # Ops that only move values do the same to their tangents.

    def _push_structure(
        self, old: Node, node: Node, shares: list[Share | None]
    ) -> Sequence[Share | None]:
        op, flag = node.op, FALSE
        for share in filter(None, shares):
            flag = self.either(flag, share.present)
        if op is ops.CAST or op.name == "irc::track":
            known = node.inputs[0].type.kind not in ("Union", "Any")
            return shares if known else self._unavailable(node, *why_no_rule(node))
        if op in (ops.LIST, ops.TUPLE):
            pack = self.make_list if op is ops.LIST else self.make_tuple
            return [
                Share(pack(list(map(self.optional, shares)), name=_name(node.outputs[0])), flag)
            ]
        if op is ops.DICT:
            result = gradients.zeros(self, node.outputs[0])
            for key, item in zip(node.inputs[::2], shares[1::2]):
                result = self.call("irc::set_item", result, key, self.optional(item))
            return [Share(result, flag)]
        whole = self.dense(shares[0], node.inputs[0])
        if op in (ops.LIST_UNPACK, ops.TUPLE_UNPACK):
            return [self.share(item, flag) for item in self.unpack(whole, len(node.outputs))]
        if op.name == "irc::put":
            return [self._push_put(old, node, whole, shares[1], flag)]
        if op.schema is None:
            return self._unavailable(node, *why_no_rule(node))
        return [self.share(self._push_container(node, whole, shares), flag)]

    def _push_container(self, node: Node, whole: Value, shares: list[Share | None]) -> Value:
        kind, operands = node.kind, [whole, *node.inputs[1:]]
        if whole.type.kind == "Dict" and kind in ("aten::__getitem__", "irc::delete"):
            # A dict of tangents may lack keys.
            kind, operands = (
                ("aten::get", operands)
                if kind != "irc::delete"
                else ("irc::set_item", [*operands, NONE])
            )
        elif kind == "aten::add":
            operands[1] = self.dense(shares[1], node.inputs[1])
            joined = types.join(operands[0].type, operands[1].type)
            operands = [self.coerce(operand, joined) for operand in operands]
        elif kind in ("irc::append", "irc::insert", "irc::set_item"):
            operands[-1] = self.optional(shares[-1])
        return self.call(kind, *operands, name=_name(node.outputs[0]))

    def _push_put(
        self, old: Node, node: Node, whole: Value, part: Share | None, flag: Value
    ) -> Share:
        def zero() -> Value:
            return self.call("aten::new_zeros", whole, self.make_list([], types.INT), *[NONE] * 4)

        floating = TRUE
        if not self.facts.is_floating(old.outputs[0]):
            floating = self.call("aten::is_floating_point", node.inputs[0])
        (value,) = self.branch(
            floating,
            lambda: [self.if_some(part.value if part else NONE, lambda some: some, zero)],
            lambda: [zero()],
        )
        result = self.call("irc::put", whole, value, *node.inputs[2:], name=_name(node.outputs[0]))
        return Share(result, flag)

    # Branches and loops

    def _push_if(self, old: Node, node: Node) -> Sequence[Value]:
        (condition,) = node.inputs
        yielded: list[list[Share | None]] = []

        def build(block: Block) -> list[Value]:
            outputs = self.inline(block)
            yielded.append([self.tangent(value) for value in block.outputs])
            return outputs

        arms = [
            self.capture(partial(build, block), (condition, taken))
            for block, taken in zip(node.blocks, (TRUE, FALSE))
        ]
        moving = [(value, pair) for value, *pair in zip(old.outputs, *yielded) if any(pair)]
        named = [(_name(value), pair) for value, pair in moving]
        results, shares = self.merge_shares(condition, arms, named, like=node.outputs)
        self.tangents.update(dict.fromkeys(old.outputs))
        self.tangents.update(zip((value for value, _ in moving), shares))
        return results

    def _push_loop(self, old: Node, node: Node) -> Sequence[Value]:
        (body,) = node.blocks
        before = [self.tangent(value) for value in old.inputs[2:]]
        forms = self._forms.setdefault(old, {})
        trip, linked = partial(self._trip, body), partial(self._linked_to, old)
        params, arm, after = self.settle(forms, body, before, trip, linked, "tangent")
        order = sorted(forms)
        initial = [v for i in order for v in forms[i].values(self, before[i], node.inputs[i + 2])]
        own = list(arm.outputs)
        self.extend(
            arm,
            lambda: own + [v for i in order for v in forms[i].values(self, after[i], own[i + 1])],
        )
        results = {i: forms[i].params(_name(node.outputs[i])) for i in order}
        inputs = body.inputs + tuple(v for i in order for v in parts(params[i]))
        outputs = node.outputs + tuple(v for i in order for v in parts(results[i]))
        block = Block(inputs, tuple(arm.nodes), tuple(arm.outputs))
        self.nodes.append(
            Node(ops.LOOP, (*node.inputs, *initial), outputs, node.origin, (), (block,))
        )
        self.tangents.update({value: results.get(i) for i, value in enumerate(old.outputs)})
        return node.outputs

    def _linked_to(self, loop: Node, carries: list[Value]) -> set[Value]:
        return varied([loop], [*carries, *filter(self.tangents.get, used_in([loop]))])

    def _trip(self, body: Block, params: list[Share | None]) -> tuple[Arm, list[Share | None]]:
        self.tangents.update(zip(body.inputs[1:], params))
        arm = self.capture(partial(self.inline, body))
        return arm, [self.tangents.get(value) for value in body.outputs[1:]]
