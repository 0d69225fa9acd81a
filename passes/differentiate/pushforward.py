"""An op's tangent, derived from its rule: `backward` is linear, and this is its transpose."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from irc.ir import types
from irc.ir.builder import Builder
from irc.ir.nodes import NONE, Block, Node, Value, Values, walk
from irc.ir.op import TABLE, Op, remember
from irc.passes.differentiate.residuals import connect, spliced
from irc.passes.differentiate.reverse import ReverseSweep
from irc.passes.differentiate.rules import fitted, pullback_for
from irc.passes.requires_grad import varied
from irc.passes.specialize import without_rule
from irc.script.templates import Expander, Template, describe, finish, stand_ins

_PUSHFORWARDS: dict[tuple[Any, ...], Template | str] = {}
TABLE.caches.append(_PUSHFORWARDS)


def push(out: Builder, node: Node, tangents: Sequence[Value], names: Sequence[str]) -> Values | str:
    """The tangents of a node's results, or why it has none. An absent tangent is None. Those of a
    pointwise op's operands must have the shape and the dtype of its result."""
    operands: list[Value] = []
    described = describe(out, node.inputs, operands), describe(out, tangents, operands)
    key = (node.op, *described, tuple(value.type for value in node.outputs))
    template = _PUSHFORWARDS.get(key)
    if template is None:
        template = _transpose(*key)
        remember(_PUSHFORWARDS, key, template)
    if isinstance(template, str):
        return template
    return template.paste(out, [*operands, *node.outputs], dict(zip(template.results, names)))


class _WithoutFitting(ReverseSweep):
    """In a pointwise rule, all that is linear in the gradient has the result's shape and dtype."""

    def fit(self, share: Value, operand: Value, result: Value) -> Value:
        return share


def _transpose(op: Op, inputs: Any, tangents: Any, outputs: Sequence[types.Type]) -> Template | str:
    out, params = Builder(), list[Value]()
    args, seeds = (tuple(stand_ins(out, key, params)) for key in (inputs, tangents))
    results = tuple(Value(type_, "result") for type_ in outputs)
    # No rule looks at its gradients' values, so the results can stand in for them.
    dummies = tuple(Value(value.type, "tangent") for value in results[: op.results])
    wanted = tuple(seed.type.holds_tensor for seed in seeds)
    pullback, operands = pullback_for(out, Node(op, args, results), dummies, wanted)
    if pullback.refusal:
        return pullback.refusal
    env = dict(zip(pullback.params, operands))
    out.paste((*pullback.forward, *pullback.backward), env)
    shares = [env.get(share, share) for share in pullback.shares]
    if op.broadcasts:
        shares = [fitted(out, share, arg) for share, arg in zip(shares, args)]

    linear = Expander(True, without_rule)
    shares = linear.inline(Block((), tuple(out.nodes), (*shares, *seeds)))
    known = (*params, *results, *dummies)
    sweeping = _WithoutFitting if op.pointwise and not op.custom else ReverseSweep
    sweep = sweeping(known, linear.nodes, varied(linear.nodes, dummies))
    for leaders in (sweep.facts.shape_leader, sweep.facts.dtype_leader):
        leaders.update(zip(dummies, results))
    for share, seed in zip(shares, shares[len(args) :]):
        sweep.accumulate(share, sweep.share(seed))
    sweep.sweep(linear.nodes)
    if sweep.obstacles:
        return f"its rule uses an op that has none ({sweep.obstacles[0].cause})"
    if op.custom and not _is_linear(linear.nodes, sweep.nodes, sweep.active):
        return "its backward is not linear in the gradient, which forward mode needs"
    found = [sweep.optional(sweep.take(dummy)) for dummy in dummies]
    connected = connect(sweep, known, linear.nodes, found)
    nodes = [*spliced(connected.first, linear.nodes, connected.forward), *connected.backward]
    out, env = Builder(pure=False), dict(zip(dummies, results))
    out.paste(nodes, env)
    found = [env.get(value, value) for value in found] + [NONE] * (len(results) - len(found))
    return finish((*params, *results), out.nodes, found, {})


def _is_linear(nodes: Sequence[Node], transposed: Sequence[Node], active: set[Value]) -> bool:
    """Neither the transpose of a linear map nor a mask in it can depend on its argument."""
    tensors = {value for value in active if value.type.kind == "Tensor"}
    cuts = [node for node in walk(nodes) if node.op.schema and not node.op.differentiable]
    for node in (*cuts, *walk(transposed)):
        takes_sizes = node.kind.endswith("_like") or node.kind.startswith("aten::new_")
        if not (node.op.query or node.op.python or tensors.isdisjoint(node.inputs[takes_sizes:])):
            return False
    return True
