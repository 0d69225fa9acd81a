"""Looks up an op's rule, and specializes it once for each way in which it is used."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs

from irc.ir import types
from irc.ir.builder import Builder
from irc.ir.deadcode import prune
from irc.ir.nodes import NONE, Node, Value, Values, literal, used_in, walk
from irc.ir.op import Op
from irc.ops import gradients
from irc.script.calls import as_value
from irc.script.expressions import Closure
from irc.script.interpreter import Interpreter
from irc.script.language import Unsupported
from irc.script.source import source_of
from irc.script.templates import Template, Templates, describe, refusal, stand_ins


@attrs.frozen
class Pullback(Template):
    """A rule's code. Its parameters are the node's operands, its results and their gradients. It
    has one result for each operand: None where that gets no gradient."""

    forward: tuple[Node, ...] = ()  # What the rule computes for backward, beside the node itself.

    @property
    def code(self) -> tuple[Node, ...]:
        return self.forward + self.nodes


def pullback_for(
    out: Builder, node: Node, grads: Values, wanted: tuple[bool, ...]
) -> tuple[Pullback, list[Value]]:
    """The code for a node, and the values for its parameters. Absent `grads` are None."""
    later = list(node.outputs)
    if len(grads) == 1 and grads[0].type.kind == "Tensor":
        given = (types.required(node.outputs[0].type),)
        later += grads
    else:
        given = describe(out, grads, later)
    op, outputs = node.op, tuple([value.type for value in node.outputs])
    pullback, operands = _PULLBACKS.get(
        out, node.inputs, op.takes_any_number, op, outputs, given, wanted
    )
    return pullback, operands + later


def _specialize(
    inputs: tuple[Any, ...], op: Op, outputs: Any, given: tuple[Any, ...], wanted: tuple[bool, ...]
) -> Pullback:
    assert op.rule
    out, params = Builder(), list[Value]()
    args = list(stand_ins(out, inputs, params))
    results = [Value(type_, "result") for type_ in outputs]
    source = source_of(op.rule)

    def wants(arg: Value) -> Value:
        if not any(want for each, want in zip(args, wanted) if each is arg):
            return literal(False)
        return out.call("aten::__isnot__", arg, NONE)

    intrinsics: dict[str, Any] = {
        "original": lambda: tuple(results) if results[1:] else results[0],
        "wants": wants,
    }
    interpreter = Interpreter(out, intrinsics)
    listed = len(out.nodes)
    returned = interpreter.call(op.rule, args)
    if out.raised:
        return Pullback((), (), (), refusal(out.nodes) or "its rule raises an exception")
    if not (isinstance(returned, tuple) and isinstance(returned[-1], Closure)):
        raise source.error(source.tree, "a rule ends in `return result, backward`")
    *computed, backward = returned
    computed = list(computed[0]) if isinstance(computed[0], tuple) else computed
    if len(computed) != len(results):
        raise source.error(source.tree, f"{op.name} has {len(results)} results")
    if any(node.op.random for node in walk(out.nodes)):
        raise source.error(source.tree, "a rule cannot draw random numbers: decompose the op")

    # The node has computed its results already, however the rule spells them.
    known = {value: result for value, result in zip(computed, results) if value in out.defs}
    forward = [n for n in out.nodes if not n.outputs or not all(v in known for v in n.outputs)]
    out.nodes = out.nodes[:listed]  # List operands are cheaper to build again than to save.
    params += results
    grads = _arguments(out, backward, list(stand_ins(out, given, params)), results)
    try:
        shares = _by_operand(out, op, args, interpreter.call(backward, grads))
    except Unsupported as error:
        raise source.error(backward.tree, str(error)) from None
    if out.raised:
        return Pullback((), (), (), refusal(out.nodes) or "its rule raises an exception")
    shares = [share if want else NONE for share, want in zip(shares, wanted)]
    if op.custom and not op.pointwise:  # As autograd does for a `Function`.
        shares = [fitted(out, share, arg) for share, arg in zip(shares, args)]
    first, second = Builder(pure=False), Builder(pure=False)
    first.paste(forward, known, interpreter.names)
    second.paste(prune(out.nodes, shares), known, interpreter.names)
    shares = [known.get(share, share) for share in shares]
    extras = prune(first.nodes, [*shares, *used_in(second.nodes)])
    return Pullback(tuple(params), tuple(second.nodes), tuple(shares), forward=extras)


_PULLBACKS = Templates(_specialize)


def _arguments(
    out: Builder, backward: Closure, grads: list[Value], results: list[Value]
) -> list[Value]:
    """A parameter of `backward` with a default takes None. Any other gets zeros in its place."""
    signature = backward.tree.args
    required = len(signature.args) - len(signature.defaults)
    return [
        out.if_some(grad, lambda some: some, lambda: gradients.zeros(out, result))  # noqa: B023
        if i < required
        else grad
        for i, (grad, result) in enumerate(zip(grads, results))
    ]


def _by_operand(out: Builder, op: Op, args: Sequence[Value], returned: Any) -> list[Value]:
    """`backward` gives one gradient for each tensor argument, or for each leading argument."""
    if out.raised:
        return []
    assert op.schema
    given = [as_value(out, v) for v in (returned if isinstance(returned, tuple) else [returned])]
    tensors = [
        i
        for i, (parameter, arg) in enumerate(zip(op.schema.parameters, args))
        if parameter.type.holds_tensor or arg.type.holds_tensor
    ]
    if len(given) > len(args):
        raise Unsupported(f"backward returns {len(given)} gradients for {len(args)} arguments")
    shares = dict(zip(tensors if len(given) == len(tensors) else range(len(given)), given))
    missing = [i for i in tensors if i not in shares and i not in op.fixed_at]
    if missing:
        name = op.schema.parameters[missing[0]].name
        raise Unsupported(f"backward returns nothing for '{name}': give its gradient, or None")
    for i in shares.keys() & tensors:
        wanted = gradients.gradient_type(args[i].type)
        kinds = {types.required(type_).kind for type_ in (shares[i].type, wanted)} - {"NoneType"}
        if op.custom and len(kinds) > 1:
            name = op.schema.parameters[i].name
            raise Unsupported(f"backward returns a {shares[i].type} for '{name}', a {args[i].type}")
    return [shares[i] if i in tensors and i in shares else NONE for i in range(len(args))]


def fitted(out: Builder, share: Value, operand: Value) -> Value:
    """A gradient, summed to its operand's shape and cast to its dtype."""
    if share is NONE or types.required(operand.type).kind != "Tensor":
        return share

    def fit(some: Value, like: Value) -> Value:
        summed = out.call("aten::_grad_sum_to_size", some, out.call("aten::size", like))
        return out.call("aten::to", summed, out.call("prim::dtype", like), False, False, None)

    return out.if_some(operand, lambda like: out.if_some(share, lambda some: fit(some, like)))
