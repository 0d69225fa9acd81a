"""Padding. `pad` lists two amounts for each dimension, from the last. A negative one crops."""

from __future__ import annotations

from typing import Any

from irc.ir.emitter import UNKNOWN, constant
from irc.ir.nodes import Value
from irc.ir.types import Type, tensor
from irc.ops.inference import same, same_rank
from irc.ops.registry import decomposition, rule
from irc.ops.windows import apply_taps, counting, sizes_of, transpose_taps
from irc.script import Rule, Scalar, Tensor, aten, operator, original


def _padded_type(self: Value, pad: Value, *_: Value) -> Type:
    amounts = constant(pad)
    if self.type.shape is None or amounts is UNKNOWN:
        return same_rank(self)
    shape = list(self.type.shape)
    for axis, pair in enumerate(zip(amounts[::2], amounts[1::2]), 1):
        size = shape[-axis]
        shape[-axis] = None if size is None else size + sum(pair)
    return tensor(self.type.dtype, tuple(shape))


@rule(
    "aten::constant_pad_nd(Tensor self, SymInt[] pad, Scalar value=0) -> Tensor",
    typing=_padded_type,
    linear=True,
    samples="T(2, 3), [1, 2]; T(3, 4), [-1, 2, 1, -2], 1.5; T(), []; I(2), [0, 0]; T(0), [1, 0]",
)
def constant_pad(self: Tensor, pad: list[int], value: Scalar) -> Rule:
    def backward(grad: Tensor) -> Tensor:
        return aten.constant_pad_nd(grad, [-amount for amount in pad])

    return original(), backward


@constant_pad.decomposition
def framed(self: Tensor, pad: list[int], value: Scalar) -> Tensor:
    if not any(amount != 0 for amount in pad):
        return self.clone()
    for axis in range(len(pad) // 2):
        dim, before, after = -1 - axis, pad[2 * axis], pad[2 * axis + 1]
        if before != 0 or after != 0:
            shape = self.size()
            kept = self.slice(dim, max(-before, 0), shape[dim] + min(after, 0))
            start = max(before, 0)
            shape[dim] += before + after
            self = self.new_full(shape, value).slice_scatter(
                kept, dim, start, start + kept.size(dim)
            )
    return self


def _reflected(places: Tensor, size: int, widest: int) -> Tensor:
    if widest >= size:
        raise RuntimeError("reflected padding must be smaller than the dimension that it pads")
    return size - 1 - (size - 1 - places.abs()).abs()


def _replicated(places: Tensor, size: int, widest: int) -> Tensor:
    return places.clamp(0, size - 1)


def _declare_repeating(name: str, source: Any, count: int) -> None:
    """`source` says which element a place holds, where places count from the first element."""
    forward, fused = operator(name), operator(f"{name}_backward")
    amounts, pad = [2, 1, -1, 2, 0, 1][: 2 * count], f"SymInt[{2 * count}] padding"
    small, large = ", ".join("233"[3 - count :]), ", ".join("346"[3 - count :])

    def taps_for(padding: list[int], like: Tensor) -> Any:
        def taps(axis: int, size: int) -> Any:
            before, after = padding[-2 - 2 * axis], padding[-1 - 2 * axis]
            places = counting(before + size + after, like) - before
            return source(places, size, max(before, after)), None

        return taps

    @rule(
        f"aten::{name}(Tensor self, {pad}) -> Tensor",
        typing=_padded_type,
        linear=True,
        samples=f"T(2, {small}), {amounts}; T(0, 2, {small}), 1",
    )
    def padded(self: Tensor, padding: list[int]) -> Rule:
        def backward(grad: Tensor) -> Tensor:
            return fused(grad, sizes_of(self, grad), padding)

        return original(), backward

    @padded.decomposition
    def picked(self: Tensor, padding: list[int]) -> Tensor:
        return apply_taps(self, count, taps_for(padding, self))

    @rule(
        f"aten::{name}_backward(Tensor grad_output, Tensor self, {pad}) -> Tensor",
        typing=lambda grad, self, _: same(self),
        fixed=("self",),
        linear=True,
        samples=f"T(2, {large}), T(2, {small}), {amounts}",
    )
    def unpadded(grad_output: Tensor, self: Tensor, padding: list[int]) -> Rule:
        def backward(grad: Tensor) -> Tensor:
            return forward(grad, padding)

        return original(), backward

    @unpadded.decomposition
    def added_back(grad_output: Tensor, self: Tensor, padding: list[int]) -> Tensor:
        return transpose_taps(grad_output, self.size(), count, taps_for(padding, self))


for _count in (1, 2, 3):
    _declare_repeating(f"reflection_pad{_count}d", _reflected, _count)
    _declare_repeating(f"replication_pad{_count}d", _replicated, _count)


@decomposition(
    "aten::_pad_circular(Tensor self, SymInt[] pad) -> Tensor",
    typing=_padded_type,
    samples="T(1, 2, 3), [2, 3]; T(1, 3, 4), [-1, 2, 1, -1]",
)
def circular(self: Tensor, pad: list[int]) -> Tensor:
    for axis in range(len(pad) // 2):
        dim, before, after = -1 - axis, pad[2 * axis], pad[2 * axis + 1]
        kept = self.slice(dim, max(-before, 0), self.size(dim) + min(after, 0))
        size = kept.size(dim)
        if max(before, after) > size:
            raise RuntimeError("circular padding cannot wrap around more than once")
        head, tail = kept.slice(dim, size - max(before, 0)), kept.slice(dim, 0, max(after, 0))
        self = aten.cat([head, kept, tail], dim)
    return self


def _by_length(self: Tensor, pad: list[int], ops: Any) -> Tensor:
    if len(pad) == 2:
        return ops[0](self, pad)
    return ops[1](self, pad) if len(pad) == 4 else ops[2](self, pad)


_REFLECTIONS = tuple(operator(f"reflection_pad{count}d") for count in (1, 2, 3))
_REPLICATIONS = tuple(operator(f"replication_pad{count}d") for count in (1, 2, 3))


@decomposition(
    'aten::pad(Tensor self, SymInt[] pad, str mode="constant", float? value=None) -> Tensor',
    typing=_padded_type,
    samples="T(2, 3), [1, 0], 'constant', 2.0; T(2), [1, 1]; T(2, 3), [2, 1], 'reflect';"
    "T(1, 2, 2), [1, 3, 0, 1], 'replicate'; T(1, 2, 3), [1, 2], 'circular'",
)
def pad_(self: Tensor, pad: list[int], mode: str, value: float | None) -> Tensor:
    if mode == "constant":
        return aten.constant_pad_nd(self, pad, 0.0 if value is None else float(value))
    if mode == "reflect":
        return _by_length(self, pad, _REFLECTIONS)
    if mode == "replicate":
        return _by_length(self, pad, _REPLICATIONS)
    if mode != "circular":
        raise RuntimeError(f"unknown padding mode '{mode}'")
    return aten._pad_circular(self, pad)
