"""The fast paths of `nn.MultiheadAttention` and `nn.TransformerEncoderLayer` in inference."""

from __future__ import annotations

import math
from typing import Any

from irc.ir.dtypes import DType
from irc.ops.attention import QKV, mixed, scores_of
from irc.ops.registry import decomposition
from irc.script import Tensor, aten

_PROJECTIONS = "Tensor qkv_weight, Tensor qkv_bias, Tensor proj_weight, Tensor proj_bias"
_PROJECTION_SAMPLE = "4, 2, T(12, 4), T(12), T(4, 4), T(4)"


@decomposition(
    f"aten::_native_multi_head_attention({QKV}, int embed_dim, int num_head, {_PROJECTIONS}, "
    "Tensor? mask=None, bool need_weights=True, bool average_attn_weights=True, "
    "int? mask_type=None) -> (Tensor, Tensor)",
    inference_only=True,
    samples=f"*[T(2, 3, 4)] * 3, {_PROJECTION_SAMPLE};"
    f"*[T(1, 2, 4)] * 3, {_PROJECTION_SAMPLE}, L([[False, True]]), True, False, 1",
)
def multi_head(query: Tensor, key: Tensor, value: Tensor, _: int, heads: int, *rest: Any) -> Any:
    qkv_weight, qkv_bias, proj_weight, proj_bias, mask, _, average, mask_type = rest
    weights, biases = qkv_weight.chunk(3), qkv_bias.chunk(3)
    queries, keys, values = [
        aten.linear(source, weights[index], biases[index]).unflatten(2, [heads, -1]).transpose(1, 2)
        for index, source in enumerate((query, key, value))
    ]
    scores = scores_of(queries, keys, None, False, None)
    if mask is not None:
        hides_keys = mask.dim() == 2 and mask_type is not None and mask_type == 1
        hidden = mask.to(DType.Bool)
        scores = scores.masked_fill(hidden[:, None, None] if hides_keys else hidden, -math.inf)
    attended = scores.softmax(-1)
    merged = mixed(attended, values).transpose(1, 2).flatten(2)
    shown = attended.mean([1]) if average else attended
    return aten.linear(merged, proj_weight, proj_bias), shown.to(query.dtype)


@decomposition(
    "aten::_transformer_encoder_layer_fwd(Tensor src, int embed_dim, int num_heads, "
    f"{_PROJECTIONS}, bool use_gelu, bool norm_first, float eps, Tensor norm_weight_1, "
    "Tensor norm_bias_1, Tensor norm_weight_2, Tensor norm_bias_2, Tensor ffn_weight_1, "
    "Tensor ffn_bias_1, Tensor ffn_weight_2, Tensor ffn_bias_2, Tensor? mask=None, "
    "int? mask_type=None) -> Tensor",
    inference_only=True,
    samples="; ".join(
        f"T(2, 3, 4), {_PROJECTION_SAMPLE}, {flag}, {flag}, 0.1, "
        "*T(4, 4), T(5, 4), T(5), T(4, 5), T(4)"
        for flag in (False, True)
    ),
)
def encoder_layer(src: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    projections, (use_gelu, norm_first, eps) = rest[:4], rest[4:7]
    first_norm, second_norm, widening, narrowing = rest[7:9], rest[9:11], rest[11:13], rest[13:15]
    mask, mask_type = rest[15:]

    def attend(x: Tensor) -> Tensor:
        options = *projections, mask, False, False, mask_type
        return aten._native_multi_head_attention(x, x, x, width, heads, *options)[0]

    def feed_forward(x: Tensor) -> Tensor:
        inner = aten.linear(x, *widening)
        return aten.linear(aten.gelu(inner) if use_gelu else inner.relu(), *narrowing)

    for block, norm in ((attend, first_norm), (feed_forward, second_norm)):
        if norm_first:
            src = src + block(aten.layer_norm(src, [width], *norm, eps))
        else:
            src = aten.layer_norm(src + block(src), [width], *norm, eps)
    return src


@decomposition(
    "aten::_nested_tensor_from_mask_left_aligned(Tensor t, Tensor mask) -> bool",
    differentiable=False,
    samples="T(2, 2, 3), L([[True, False], [False, False]]); T(1, 2, 3), L([[False, True]])",
)
def is_left_aligned(t: Tensor, mask: Tensor) -> bool:
    return bool((mask[:, 1:] <= mask[:, :-1]).all())
