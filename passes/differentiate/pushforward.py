"""An op's tangent, derived from its rule: `backward` is linear, and this is its transpose."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from irc.ir import types
from irc.ir.builder import Builder
from irc.ir.nodes import NONE, Block, Node, Value, Values, walk
from irc.ir.op import Op
from irc.passes.differentiate.residuals import connect, spliced
from irc.passes.differentiate.reverse import ReverseSweep
from irc.passes.differentiate.rules import fitted, pullback_for
from irc.passes.requires_grad import varied
from irc.passes.specialize import without_rule
from irc.script.templates import Expander, Template, Templates, describe, finish, stand_ins


def push(out: Builder, node: Node, tangents: Sequence[Value], names: Sequence[str]) -> Values | str:
    """The tangents of a node's results, or why it has none. An absent tangent is None. Those of a
    pointwise op's operands must have the shape and the dtype of its result."""
    later: list[Value] = []
    rest = (node.op, describe(out, tangents, later), tuple(value.type for value in node.outputs))
    template, operands = _PUSHFORWARDS.get(out, node.inputs, node.op.takes_any_number, *rest)
    named = dict(zip(template.results, names))
    return template.refusal or template.paste(out, [*operands, *later, *node.outputs], named)


class _WithoutFitting(ReverseSweep):
    """In a pointwise rule, all that is linear in the gradient has the result's shape and dtype."""

    def fit(self, share: Value, operand: Value, result: Value) -> Value:
        return share


def _transpose(inputs: Any, op: Op, tangents: Any, outputs: Sequence[types.Type]) -> Template:
    out, params = Builder(), list[Value]()
    args, seeds = (tuple(stand_ins(out, key, params)) for key in (inputs, tangents))
    results = tuple(Value(type_, "result") for type_ in outputs)
    # No rule looks at its gradients' values, so the results can stand in for them.
    dummies = tuple(Value(value.type, "tangent") for value in results[: op.results])
    wanted = tuple(seed.type.holds_tensor for seed in seeds)
    pullback, operands = pullback_for(out, Node(op, args, results), dummies, wanted)
    if pullback.refusal:
        return pullback
    env = dict(zip(pullback.params, operands))
    out.paste(pullback.code, env)
    shares = [env.get(share, share) for share in pullback.results]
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
        return _refused(f"its rule uses an op that has none ({sweep.obstacles[0].cause})")
    if op.custom and not _is_linear(linear.nodes, sweep.nodes, sweep.active):
        return _refused("its backward is not linear in the gradient, which forward mode needs")
    found = [sweep.optional(sweep.take(dummy)) for dummy in dummies]
    connected = connect(sweep, known, linear.nodes, found)
    nodes = [*spliced(connected.first, linear.nodes, connected.forward), *connected.backward]
    out, env = Builder(pure=False), dict(zip(dummies, results))
    out.paste(nodes, env)
    found = [env.get(value, value) for value in found] + [NONE] * (len(results) - len(found))
    return finish((*params, *results), out.nodes, found, {})


_PUSHFORWARDS = Templates(_transpose)


def _refused(cause: str) -> Template:
    return Template((), (), (), cause)


def _is_linear(nodes: Sequence[Node], transposed: Sequence[Node], active: set[Value]) -> bool:
    """Neither the transpose of a linear map nor a mask in it can depend on its argument."""
    tensors = {value for value in active if value.type.kind == "Tensor"}
    cuts = [node for node in walk(nodes) if node.op.schema and not node.op.differentiable]
    for node in (*cuts, *walk(transposed)):
        takes_sizes = node.kind.endswith("_like") or node.kind.startswith("aten::new_")
        if not (node.op.query or node.op.python or tensors.isdisjoint(node.inputs[takes_sizes:])):
            return False
    return True
