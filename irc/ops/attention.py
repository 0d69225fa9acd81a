"""Attention.

Forward keeps the op whole and saves only its operands. Each of PyTorch's fused gradients serves
one device, so backward computes the weights again, in matrix products.
"""

from __future__ import annotations

import math
from typing import Any

from irc.ir.builder import Builder
from irc.ir.dtypes import DType
from irc.ir.emitter import constant
from irc.ir.nodes import Value
from irc.ir.types import Type, tensor
from irc.ops.gradients import fitted
from irc.ops.inference import of_rank
from irc.ops.promotion import widened
from irc.ops.registry import decomposition, rule
from irc.ops.windows import counting
from irc.script import Rule, Tensor, aten, original, wants
from irc.script.interpreter import Interpreter

QKV = "Tensor query, Tensor key, Tensor value"
_MODE = "float dropout_p=0., bool is_causal=False"
_SCALE = "float? scale=None"
_HEADS = "T(1, 2, 3, 4), T(1, 2, 5, 4), T(1, 2, 5, 4)"


def _scaled(self: Tensor, query: Tensor, scale: float | None) -> Tensor:
    return widened(self) * (1 / math.sqrt(query.size(-1)) if scale is None else float(scale))


def scores_of(query: Tensor, key: Tensor, mask: Tensor, is_causal: bool, scale: Any) -> Tensor:
    scores = _scaled(query, query, scale) @ widened(key).mT
    if is_causal:
        future = counting(key.size(-2), key) > counting(query.size(-2), key).unsqueeze(1)
        scores = scores.masked_fill(future, -math.inf)
    if mask is None:
        return scores
    if mask.dtype == DType.Bool:
        return aten.where(mask, scores, -math.inf)
    return scores + mask


def _weights(scores: Tensor, mask: Tensor) -> Tensor:
    """A query whose keys are all masked attends to nothing."""
    return scores.softmax(-1) if mask is None else aten._safe_softmax(scores, -1)


def mixed(weights: Tensor, value: Tensor) -> Tensor:
    return (weights @ widened(value)).to(value.dtype)


def _for_each_head(shared: Tensor, query: Tensor) -> Tensor:
    """In grouped-query attention, neighbouring heads share a key and a value."""
    sizes = shared.size()
    copies = sizes[:-2] + [query.size(-3) // sizes[-3]] + sizes[-2:]
    return shared.unsqueeze(-3).expand(copies).flatten(-4, -3)


def _for_all_heads(query: Tensor, key: Tensor, value: Tensor, grouped: bool) -> Any:
    return (_for_each_head(key, query), _for_each_head(value, query)) if grouped else (key, value)


def _attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, *options: Any) -> Any:
    dropout_p, is_causal, scale, enable_gqa = options
    key, value = _for_all_heads(query, key, value, enable_gqa)
    weights = _weights(scores_of(query, key, mask, is_causal, scale), mask)
    weights = aten.dropout(weights, dropout_p, True)
    return mixed(weights, value), weights


def _of_shared(grad: Tensor, shared: Tensor, grouped: bool) -> Tensor:
    """The gradient of a key or a value, from those of its copies for each head."""
    return fitted(grad.unflatten(-3, [shared.size(-3), -1]).sum([-3]) if grouped else grad, shared)


def _attended_type(*operands: Value) -> Type:
    ranks = [value.type.rank for value in operands[:3]]
    rank = None if None in ranks else max(filter(None, ranks))
    return tensor(operands[0].type.dtype, of_rank(rank))


@rule(
    f"aten::scaled_dot_product_attention({QKV}, Tensor? attn_mask=None, {_MODE}, *, {_SCALE}, "
    "bool enable_gqa=False) -> Tensor",
    typing=_attended_type,
    random=True,
    samples="T(2, 3, 4), T(2, 5, 4), T(2, 5, 2); T(3, 4), T(5, 4), T(5, 2), T(3, 5), scale=0.3;"
    "T(2, 3, 4), T(2, 5, 4), T(2, 5, 2), None, 0.0, True;"
    "T(2, 4), T(2, 4), T(2, 3), L([[True, False], [False, False]]);"
    "T(1, 4, 3, 2), T(1, 2, 3, 2), T(1, 2, 3, 3), enable_gqa=True;"
    f"{_HEADS}, T(2, 1, 5); T(3, 4), T(2, 5, 4), T(3, 1, 5, 2); H(2, 4), H(3, 4), H(3, 4);"
    f"{_HEADS}, None, 0.5",
)
def attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, *options: Any) -> Rule:
    dropout_p, is_causal, scale, grouped = options
    if dropout_p != 0:
        raise NotImplementedError("its dropout mask is not at hand")

    def backward(grad: Tensor) -> Any:
        keys, values = _for_all_heads(query, key, value, grouped)
        weights = _weights(scores_of(query, keys, mask, is_causal, scale), mask)
        to_weights = fitted(widened(grad) @ widened(values).mT, weights)
        to_scores = aten._softmax_backward_data(to_weights, weights, -1, weights.dtype)
        return (
            fitted(_scaled(to_scores @ widened(keys), query, scale), query),
            _of_shared(to_scores.mT @ _scaled(query, query, scale), key, grouped),
            _of_shared(weights.mT @ widened(grad), value, grouped),
            fitted(to_scores, mask) if wants(mask) and mask.is_floating_point() else None,
        )

    return original(), backward


@attention.decomposition
def spelled_out(*operands: Any) -> Tensor:
    return _attend(*operands)[0]


def _whole_unless_dropping(query: Tensor, key: Tensor, value: Tensor, *options: Any) -> Tensor:
    mask, dropout_p, is_causal, scale, grouped = options
    if dropout_p != 0:
        return spelled_out(query, key, value, *options)
    return aten.scaled_dot_product_attention(
        query, key, value, mask, 0.0, is_causal, scale=scale, enable_gqa=grouped
    )


@attention.fold
def with_its_dropout_apart(out: Builder, *operands: Value) -> Any:
    """Backward cannot draw the mask again, so the op stays whole only where it has none."""
    if constant(operands[4]) == 0:
        return None
    return Interpreter(out).call(_whole_unless_dropping, operands)


@decomposition(
    f"aten::_scaled_dot_product_attention_math({QKV}, Tensor? attn_mask=None, {_MODE}, "
    f"Tensor? dropout_mask=None, *, {_SCALE}, bool enable_gqa=False) -> (Tensor, Tensor)",
    random=True,
    samples=f"{_HEADS}, T(3, 5)",
)
def with_weights(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, *options: Any) -> Any:
    dropout_p, is_causal, dropout_mask, scale, grouped = options
    if dropout_mask is not None:
        raise NotImplementedError("attention with a given dropout mask is not supported")
    bias = None if mask is None else mask.to(aten.promote_types(mask.dtype, query.dtype))
    result, weights = _attend(query, key, value, bias, dropout_p, is_causal, scale, grouped)
    return result, weights.to(query.dtype)


@decomposition(
    f"aten::_scaled_dot_product_flash_attention_for_cpu({QKV}, {_MODE}, *, "
    f"Tensor? attn_mask=None, {_SCALE}) -> (Tensor, Tensor)",
    results=1,
    samples=f"{_HEADS}; {_HEADS}, 0.0, True, scale=0.2; {_HEADS}, attn_mask=T(3, 5)",
)
def flash_attention(query: Tensor, key: Tensor, value: Tensor, *options: Any) -> Any:
    dropout_p, is_causal, mask, scale = options
    if dropout_p != 0:
        raise RuntimeError("flash attention on the CPU does not support dropout")
    scores = scores_of(query, _for_each_head(key, query), mask, is_causal, scale)
    totals = scores.detach().logsumexp([-1])
    result = mixed(_weights(scores, mask), _for_each_head(value, query))
    return result, totals.masked_fill(totals == -math.inf, 0)
