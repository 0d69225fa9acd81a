"""The reverse sweep: from the gradients of a block's outputs to those of what it reads."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from irc.errors import Error, nearest
from irc.ir import op as ops
from irc.ir import types
from irc.ir.builder import Arm, Builder
from irc.ir.dataflow import definitions
from irc.ir.nodes import FALSE, NONE, TRUE, Block, Literal, Node, Value, Values
from irc.ir.op import TABLE, Sharing, View
from irc.ops.copies import encode
from irc.passes.differentiate.accumulators import Accumulators, Level
from irc.passes.differentiate.facts import Facts
from irc.passes.differentiate.rules import pullback_for
from irc.passes.differentiate.shares import Form, Share, gradient_name, parts
from irc.passes.requires_grad import feeding
from irc.script.templates import run_script

MIRRORS = "mirrors"  # The attribute that leads from a backward branch or loop to the forward one.
_LONGEST_PATH = 16


class ReverseSweep(Accumulators):
    def __init__(self, inputs: Sequence[Value], nodes: Sequence[Node], active: set[Value]) -> None:
        super().__init__(Facts(inputs, nodes), active, definitions(nodes))
        self.extras: dict[Node, list[Node]] = {}  # What rules add to forward, after each node.
        self.obstacles: list[Error] = []
        self._forms: dict[Node, dict[int, Form]] = {}
        self._trips: dict[Node, Value] = {}

    def sweep(self, nodes: Sequence[Node]) -> None:
        pending = list(nodes)
        while pending:
            node = pending[-1]
            flag = self._guard_for(node, self.level)
            if flag is TRUE:
                self._pull(node)
            elif flag is not FALSE:
                self._sweep_under(flag, pending)
                continue
            pending.pop()

    def _guard_for(self, node: Node, level: Level) -> Value:
        """The flag under which the node's backward code runs: false if it has none."""
        totals, flag = level.totals, FALSE
        for value in node.outputs:
            share = totals.get(value)
            if share:
                if share.present is TRUE or self.decided(share.present) or node.op is ops.IF:
                    return TRUE
                if _passes_zeros(node) and not share.is_optional:
                    return TRUE
                flag = self.either(flag, share.present)
        return flag

    def _sweep_under(self, flag: Value, pending: list[Node]) -> None:
        """One branch for the longest run of nodes whose gradients are present only with `flag`."""
        outer = self.level
        level = Level(outer, outer.depth, guard=flag)

        def belongs(node: Node) -> bool:
            earlier = [outer.totals[value] for value in node.outputs if value in outer.totals]
            own = self._guard_for(node, level)
            return own in (TRUE, FALSE) and all(share.present is flag for share in earlier)

        def build() -> Values:
            self.level = level
            self._pull(pending.pop())
            while pending and belongs(pending[-1]):
                self._pull(pending.pop())
            self.level = outer
            return ()

        origin = pending[-1].origin
        self.origin = origin and origin.derived()
        arms = self.capture(build, (flag, TRUE)), Arm([], [], False)
        self.join(flag, arms, (level, Level(outer, outer.depth)))

    def _pull(self, node: Node) -> None:
        shares = [self.take(value) for value in node.outputs]
        if not any(shares):
            return
        self.origin = node.origin and node.origin.derived()
        op = node.op
        if op.rule:
            self._pull_by_rule(node, shares)
        elif op is ops.IF:
            self._pull_if(node, shares)
        elif op is ops.LOOP:
            self._pull_loop(node, shares)
        elif op in (ops.LIST_UNPACK, ops.TUPLE_UNPACK):
            items = [self.optional(share) for share in shares]
            pack = self.make_list if op is ops.LIST_UNPACK else self.make_tuple
            self.accumulate(node.inputs[0], Share(pack(items, name=gradient_name(node.inputs[0]))))
        elif op in (ops.LIST, ops.TUPLE) and shares[0]:
            named = tuple(Value(value.type, gradient_name(value)) for value in node.inputs)
            for value, item in zip(node.inputs, self.unpack(shares[0].value, len(named), named)):
                self.accumulate(value, self.share(item))
        elif op is ops.DICT and shares[0]:
            self._pull_dict(node, shares[0].value)
        elif op is ops.CAST and node.inputs[0].type.kind == "Optional":
            self.accumulate(node.inputs[0], shares[0])
        else:
            self._refuse(node, *why_no_rule(node))

    def _refuse(self, node: Node, cause: str, hint: str | None = None) -> None:
        self.obstacles.append(node.error(cause, hint))
        for value in node.inputs:
            if value.type.kind == "Tensor":
                self.accumulate(value, self.placeholder(value))

    def _pull_dict(self, node: Node, grad: Value) -> None:
        keys, items = node.inputs[::2], node.inputs[1::2]
        distinct = all(isinstance(key, Literal) for key in keys) and len(set(keys)) == len(keys)
        for key, item in zip(keys[::-1], items[::-1]):
            self.accumulate(item, self.share(self.call("aten::get", grad, key)))
            if not distinct:  # The last of equal keys wins.
                grad = self.call("irc::set_item", grad, key, NONE)

    # Ops with a rule

    def _pull_by_rule(self, node: Node, shares: list[Share | None]) -> None:
        op, active, first = node.op, self.active, shares[0]
        if (
            (op.accumulate or op.view)
            and not op.custom
            and first
            and self._add_in_place(node, first)
        ):
            return
        present = TRUE
        grads: Values
        if len(shares) == 1 and first:
            grads, present = (first.value,), first.present
        else:
            grads = tuple([self.optional(share) for share in shares[: op.results]])
        wanted = tuple([v in active and i not in op.fixed_at for i, v in enumerate(node.inputs)])
        pullback, operands = pullback_for(self, node, grads, wanted)
        if pullback.refusal:
            return self._refuse(node, f"cannot differentiate {op.name} here: {pullback.refusal}")
        env = dict(zip(pullback.params, operands))
        if pullback.forward:
            self._extend_forward(node, pullback.forward, env)
        pairs = [pair for pair in zip(pullback.results, node.inputs) if pair[0] is not NONE]
        self.paste(pullback.nodes, env, {share: gradient_name(v) for share, v in pairs})
        for share, operand in pairs:
            share = env.get(share, share)
            if operand.type.kind == "Optional":
                share = self._for_optional(node, share, operand)
            elif (op.pointwise or op.broadcasts) and operand.type.kind == "Tensor":
                share = self.fit(share, operand, node.outputs[0])
            self.accumulate(operand, self.share(share, present))

    def _for_optional(self, node: Node, share: Value, operand: Value) -> Value:
        fits = node.op.pointwise or node.op.broadcasts
        if node.op.sharing is Sharing.HOLDS:
            return share
        return self.if_some(
            operand, lambda v: self.fit(share, v, node.outputs[0]) if fits else share
        )

    def _extend_forward(self, node: Node, extras: Sequence[Node], env: dict[Value, Value]) -> None:
        forward = Builder(pure=False)
        forward.origin, forward.defs = node.origin, self.defs
        forward.paste(extras, env)
        self.extras[node] = forward.nodes
        depth = self.facts.depth
        depth.update({v: depth[node.outputs[0]] for n in forward.nodes for v in n.outputs})

    def _add_in_place(self, node: Node, share: Share) -> bool:
        """Add the gradient of a partial read where it belongs, so that it costs only its size."""
        if node.op.view:
            return self._add_through_views(node, share)
        base = node.inputs[0]
        total = self.total(base)
        if total is None:
            return False
        assert node.op.accumulate
        args = (self.dense(total, base), share.value, *node.inputs)
        (value,) = run_script(
            self, node.op.accumulate, args, named=[gradient_name(base)], any_number=True
        )
        self.level.totals[base] = Share(value, self.either(total.present, share.present))
        return True

    def _add_through_views(self, node: Node, share: Share) -> bool:
        views = self._views_from_a_total(node)
        if not views:
            return False
        base = views[0].inputs[0]
        total, name = self.total(base), gradient_name(base)
        assert total
        value, reshaped = self.dense(total, base), views[0].op.view is View.RESHAPE
        if reshaped:
            size = self.call("aten::size", *views[0].outputs)
            value = self.call("aten::reshape", value, size, name=name)
        path = encode([(view.kind, view.inputs[1:]) for view in views[reshaped:]])
        value = self.call("irc::put", value, share.value, True, *path, name=name)
        if reshaped:
            value = self.call("aten::reshape", value, self.call("aten::size", base), name=name)
        self.level.totals[base] = Share(value, self.either(total.present, share.present))
        return True

    def _views_from_a_total(self, node: Node | None) -> list[Node]:
        """The longest chain of views that leads from a value with a sum to a part of it, and ends
        in `node`. It starts with a reshape, which may copy, only if no other will do."""
        views: list[Node] = []
        found, partial_read = list[Node](), False
        while node and node.op.view and not node.op.custom and len(views) < _LONGEST_PATH:
            reshapes = node.op.view is View.RESHAPE
            usable = not found if reshapes else node.op.sharing is Sharing.VIEW
            if not usable:
                break
            views.insert(0, node)
            partial_read |= node.op.view is View.PART
            if partial_read and self._has_total(node.inputs[0]):
                found = list(views)
            node = None if reshapes else self.defs.get(node.inputs[0])
        return found

    def _has_total(self, value: Value) -> bool:
        """Whether `total` would find one. Asking this makes no carry."""
        level: Level | None = self.level
        home = self.facts.depth[value]
        while level and level.depth >= home:
            if value in level.totals or (level.carried is not None and level.depth > home):
                return True
            level = level.parent
        return False

    # Branches and loops

    def _pull_block(self, level: Level, block: Block, seeds: Sequence[Share | None]) -> Values:
        outer, self.level = self.level, level
        for value, seed in zip(block.outputs[-len(seeds) :], seeds):
            self.accumulate(value, seed)
        self.sweep(block.nodes)
        self.level = outer
        return ()

    def _pull_if(self, node: Node, seeds: list[Share | None]) -> None:
        (condition,) = node.inputs
        levels = [Level(self.level, self.level.depth + 1) for _ in node.blocks]
        arms = [
            self.capture(partial(self._pull_block, level, block, seeds), (condition, taken))
            for level, block, taken in zip(levels, node.blocks, (TRUE, FALSE))
        ]
        self.join(condition, arms, levels, ((MIRRORS, node),))

    def _pull_loop(self, node: Node, seeds: list[Share | None]) -> None:
        (body,) = node.blocks
        primals = body.inputs[1:]
        forms = self._forms.setdefault(node, {})  # Kept, so that nested loops do not start over.
        levels: list[Level] = []

        def trip(carried: list[Share | None]) -> tuple[Arm, list[Share | None]]:
            levels.append(Level(self.level, self.level.depth + 1, carried={}))
            arm = self.capture(partial(self._pull_block, levels[-1], body, carried))
            return arm, [levels[-1].totals.get(primal) for primal in primals]

        params, arm, shares = self.settle(
            forms, body, seeds, trip, lambda carried: feeding(node, carried) & self.active
        )
        level = levels[-1]
        assert level.carried is not None
        # Each carry: its form and parameters, and its share and primal before and after a trip.
        rows = [
            (forms[i], params[i], seeds[i], node.outputs[i], shares[i], primals[i]) for i in params
        ]
        rows += [
            (form, param, self.total(value), value, level.totals[value], value)
            for value, (form, param) in level.carried.items()
        ]
        initial = [v for form, _, share, of, *_ in rows for v in form.values(self, share, of)]
        self.extend(
            arm, lambda: [v for form, *_, share, of in rows for v in form.values(self, share, of)]
        )
        results = [row[0].params(row[1].value.name) for row in rows]
        block = Block(
            (Value(types.INT, "step"), *(v for row in rows for v in parts(row[1]))),
            tuple(arm.nodes),
            (TRUE, *arm.outputs),
        )
        inputs = (self._trip_count(node), TRUE, *initial)
        outputs = tuple(value for result in results for value in parts(result))
        self.nodes.append(
            Node(ops.LOOP, inputs, outputs, self.origin, ((MIRRORS, node),), (block,))
        )
        self.level.totals.update(zip(level.carried, results[len(params) :]))
        for i, result in zip(params, results):
            self.accumulate(node.inputs[i + 2], result)

    def _trip_count(self, loop: Node) -> Value:
        """For a loop that may stop early, a value that `residuals` will make it count."""
        if loop.inputs[1] is TRUE and loop.blocks[0].outputs[0] is TRUE:
            return loop.inputs[0]
        return self._trips.setdefault(loop, Value(types.INT, "trips"))


def _passes_zeros(node: Node) -> bool:
    return len(node.outputs) == 1 and (node.op.linear or node.op.sharing is Sharing.VIEW)


def why_no_rule(node: Node) -> tuple[str, str | None]:
    detach = "if no gradient should flow through it, detach its result"
    if node.op.inference_only:
        return f"{node.kind} has no derivative, in PyTorch either", detach
    if node.op is ops.CAST:
        return "a gradient cannot flow through a Union or an Any", "use a type that says Tensor"
    if node.op.known:
        return f"{node.kind} is on the gradient's path, and has no derivative", detach
    # Another library's op is no misspelling of one of PyTorch's.
    is_pytorch = nearest(node.kind.partition("::")[0], ("aten", "prim"))
    names = (name for name in TABLE.names() if name.startswith(("aten::", "prim::")))
    guess = nearest(node.kind, names) if is_pytorch else None
    hint = f"give it a rule with --rules, or, {detach}"
    return (
        f"unknown op {node.kind} on the gradient's path",
        f"{guess} If not, {hint}" if guess else hint,
    )
