"""Dropout. Forward draws a mask once, and backward reads that very mask."""

from __future__ import annotations

from typing import Any

from irc.ir.dtypes import DType
from irc.ir.op import Layout, Sharing
from irc.ir.types import tensor
from irc.ops.inference import promotes, same
from irc.ops.registry import decomposition, rule
from irc.script import Rule, Tensor, aten, original, some

_SELU_SATURATION = 1.7580993408473766  # What SELU tends to below zero, negated.


def _is_on(train: bool | None) -> bool:
    return train is None or some(train)


def _scale(p: float) -> float:
    return 0.0 if p == 1 else 1 / (1 - p)


@rule(
    "aten::native_dropout(Tensor input, float p, bool? train) -> (Tensor, Tensor)",
    typing=lambda input, *_: (same(input), tensor(DType.Bool, input.type.shape)),
    random=True,
    results=1,
    layout=Layout.FOLLOWS,
    samples="T(2, 3), 0.5, True; T(3), 0.5, False",
)
def native_dropout(input: Tensor, p: float, train: bool | None) -> Rule:
    result, mask = original()

    def backward(grad: Tensor) -> Tensor:
        if _is_on(train):
            return aten.native_dropout_backward(grad, mask, _scale(p))
        return grad

    return (result, mask), backward


@native_dropout.decomposition
def masked_at_random(input: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if _is_on(train):
        mask = aten.rand_like(input, dtype=DType.Float) >= p
        return aten.native_dropout_backward(input, mask, _scale(p)), mask
    return input.clone(), input.new_ones(input.size(), dtype=DType.Bool)


@decomposition(
    "aten::native_dropout_backward(Tensor grad_output, Tensor mask, float scale) -> Tensor",
    typing=promotes(3),
    samples="T(2, 3), B(2, 3), 2.0",
)
def native_dropout_backward(grad_output: Tensor, mask: Tensor, scale: float) -> Tensor:
    return grad_output * mask * scale


def _is_off(input: Tensor, p: float, train: bool) -> bool:
    return not train or p == 0


def _declare(name: str, drop: Any) -> None:
    @decomposition(
        f"aten::{name}(Tensor input, float p, bool train) -> Tensor",
        typing=same,
        random=True,
        sharing=Sharing.MAYBE,
        returns_self=_is_off,
        layout=Layout.FOLLOWS,
        samples="T(2, 3, 2), 0.5, False; T(2, 3), 0.0, True; T(2, 3), 1.0, True; "
        "T(2, 3), 0.5, True",
    )
    def dropout(input: Tensor, p: float, train: bool) -> Tensor:
        if p < 0 or p > 1:
            raise RuntimeError(f"dropout probability has to be between 0 and 1, but got {p}")
        return input if _is_off(input, p, train) else drop(input, p)


def _kept(input: Tensor, sizes: list[int], p: float) -> Tensor:
    return aten.bernoulli(input.new_empty(sizes), 1 - p)


def _of_channels(input: Tensor) -> list[int]:
    return [input.size(0), input.size(1)] + [1] * (input.dim() - 2)


def _self_normalizing(input: Tensor, kept: Tensor, p: float) -> Tensor:
    """Dropped elements saturate, and an affine map restores the mean and the variance."""
    gain = 0.0 if p == 1 else ((1 - p) * (1 + p * _SELU_SATURATION**2)) ** -0.5
    return input * (kept * gain) + (kept + (p - 1)) * (gain * _SELU_SATURATION)


def _elements(input: Tensor, p: float) -> Tensor:
    thinned, mask = aten.native_dropout(input, p, True)  # The text takes these names.
    return thinned


def _channels(input: Tensor, p: float) -> Tensor:
    return input * (_kept(input, _of_channels(input), p) * _scale(p))


def _alpha_elements(input: Tensor, p: float) -> Tensor:
    return _self_normalizing(input, _kept(input, input.size(), p), p)


def _alpha_channels(input: Tensor, p: float) -> Tensor:
    return _self_normalizing(input, _kept(input, _of_channels(input), p), p)


_declare("dropout", _elements)
_declare("feature_dropout", _channels)
_declare("alpha_dropout", _alpha_elements)
_declare("feature_alpha_dropout", _alpha_channels)
