"""Fourier transforms from real tensors to real ones. Those with complex results are refused."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from irc.ir.builder import Builder
from irc.ir.nodes import TRUE, Value, error_at
from irc.ir.types import tensor
from irc.ops.creation import MADE, OPTIONS
from irc.ops.inference import floated, of_rank, same
from irc.ops.promotion import dtype_or
from irc.ops.registry import declare, decomposition, rule, unary
from irc.script import Rule, Tensor, aten, original, some

_NORM = "str? norm=None"
_ONE = f"SymInt? n=None, int dim=-1, {_NORM}"
_TWO = f"SymInt[1]? s=None, int[1] dim=[-2, -1], {_NORM}"
_MANY = f"SymInt[1]? s=None, int[1]? dim=None, {_NORM}"

# Complex results


def _refuse(name: str, out: Builder, *_: Value) -> None:
    """Even off the gradient's path: the rules of whatever uses the result assume real numbers."""
    cause = f"aten::{name} gives a complex tensor, and complex gradients are not supported"
    raise error_at(out.origin, cause, "compute it outside the graph, and pass in real tensors")


for _schema in (
    *(
        unary(f"fft_{kind}{suffix}", parameters)
        for kind in ("fft", "ifft", "rfft", "ihfft")
        for suffix, parameters in (("", _ONE), ("2", _TWO), ("n", _MANY))
    ),
    "aten::linalg_eig(Tensor self) -> (Tensor eigenvalues, Tensor eigenvectors)",
    unary("linalg_eigvals"),
    "aten::view_as_complex(Tensor(a) self) -> Tensor(a)",
    "aten::complex(Tensor real, Tensor imag) -> Tensor",
    "aten::polar(Tensor abs, Tensor angle) -> Tensor",
):
    declare(_schema, fold=partial(_refuse, _schema.removeprefix("aten::").partition("(")[0]))

# Transforms of a real half spectrum


def _transformed_dims(self: Tensor, s: list[int] | None, dim: list[int] | None) -> list[int]:
    if dim is not None:
        return list(dim)
    count = self.dim() if s is None else len(s)
    return [place - count for place in range(count)]


def _resized(self: Tensor, dim: int, size: int) -> Tensor:
    """Cut short, or filled up with zeros."""
    kept, sizes = self.slice(dim, 0, size), self.size()
    sizes[dim] = size
    return self.new_zeros(sizes).slice_scatter(kept, dim, 0, kept.size(dim))


@rule(
    unary("fft_irfftn", _MANY),
    typing=lambda self, *_: tensor(floated(self.type.dtype), of_rank(self.type.rank)),
    linear=True,
    samples="T(4); T(2, 3), [3, 7]; T(4, 2, 3), [-1, 2], [2, 0], 'ortho'; T(3, 4), [3]; "
    "T(3, 2), None, [0], 'forward'; I(3); T(3), [1]",
)
def irfftn(self: Tensor, s: list[int] | None, dim: list[int] | None, norm: str | None) -> Rule:
    def backward(grad: Tensor) -> Tensor:
        # The op sums cosines, and counts twice each frequency that also stands for its mirror
        # image. So the transpose is the same sum over the even part of the gradient.
        dims = _transformed_dims(self, s, dim)
        last, sizes = dims[-1], [grad.size(each) for each in dims]
        even = (grad + grad.flip(dims).roll([1] * len(dims), dims)) * 0.5
        half = aten.fft_irfftn(even, sizes, dims, norm).slice(last, 0, sizes[-1] // 2 + 1)
        mirrored = (last, 1, (sizes[-1] + 1) // 2)
        result = half.slice_scatter(half.slice(*mirrored) * 2, *mirrored)
        for each in dims:
            result = _resized(result, each, self.size(each))
        return result

    return original(), backward


def _opposite(norm: str | None) -> str:
    """The name, for an inverse transform, of the scaling that a forward one calls `norm`."""
    if norm is None or aten.eq(norm, "backward"):
        return "forward"
    return "backward" if aten.eq(norm, "forward") else aten.lower(norm)


@decomposition(unary("fft_irfft2", _TWO), samples="T(2, 3, 3); T(3, 3), [2, 5], [1, 0], 'ortho'")
def irfft2(self: Tensor, s: list[int] | None, dim: list[int], norm: str | None) -> Tensor:
    return aten.fft_irfftn(self, s, dim, norm)


@decomposition(unary("fft_irfft", _ONE), samples="T(2, 3); T(3, 2), 7, 0, 'forward'")
def irfft(self: Tensor, n: int | None, dim: int, norm: str | None) -> Tensor:
    return aten.fft_irfftn(self, None if n is None else [int(n)], [dim], norm)


@decomposition(
    unary("fft_hfft2", _TWO),
    unary("fft_hfftn", _MANY),
    samples="T(2, 3, 3); T(3, 3), [2, 5], [1, 0], 'ortho'",
)
def hfftn(self: Tensor, s: list[int] | None, dim: list[int] | None, norm: str | None) -> Tensor:
    return aten.fft_irfftn(self, s, dim, _opposite(norm))


@decomposition(unary("fft_hfft", _ONE), samples="T(2, 3); T(3, 2), 7, 0, 'forward'")
def hfft(self: Tensor, n: int | None, dim: int, norm: str | None) -> Tensor:
    return aten.fft_irfft(self, n, dim, _opposite(norm))


# Frequencies


def _declare_shift(name: str, direction: int) -> None:
    @decomposition(unary(name, "int[1]? dim=None"), typing=same, samples="T(3, 4); T(2, 5), [-1]")
    def shift(self: Tensor, dim: list[int] | None) -> Tensor:
        dims = _transformed_dims(self, None, dim)
        return self.roll([self.size(each) // 2 * direction for each in dims], dims)


_declare_shift("fft_fftshift", 1)
_declare_shift("fft_ifftshift", -1)


def _steps(count: int, dtype: int | None, device: Any) -> Tensor:
    return aten.arange(count, dtype=dtype_or(dtype), device=device)


_FREQUENCIES = f"(int n, float d=1., *, {OPTIONS}) -> Tensor"


@decomposition(f"aten::fft_fftfreq{_FREQUENCIES}", samples="4; 5, 0.5, dtype=7", **MADE)
def fftfreq(n: int, d: float, dtype: int | None, layout: Any, device: Any, *_: Any) -> Tensor:
    steps = _steps(n, dtype, device)
    return aten.where(steps < (n + 1) // 2, steps, steps - n) * (1 / (n * d))


@decomposition(f"aten::fft_rfftfreq{_FREQUENCIES}", samples="4; 5, 0.5, dtype=7", **MADE)
def rfftfreq(n: int, d: float, dtype: int | None, layout: Any, device: Any, *_: Any) -> Tensor:
    return _steps(n // 2 + 1, dtype, device) * (1 / (n * d))


# Short-time transforms

_FRAMES = "int n_fft, int? hop_length=None, int? win_length=None, Tensor? window=None"
_SPECTRUM = (
    "bool normalized=False, bool? onesided=None, bool? return_complex=None, "
    "bool? align_to_window=None"
)


@decomposition(
    unary("stft", _FRAMES, _SPECTRUM),
    samples="T(12), 4, return_complex=False; T(2, 12), 5, 2, 2, T(2), True, False, False; "
    "T(9), 6, 1, 3, return_complex=False",
)
def stft(
    self: Tensor,
    n_fft: int,
    hop_length: int | None,
    win_length: int | None,
    window: Tensor | None,
    normalized: bool,
    onesided: bool | None,
    return_complex: bool | None,
    align_to_window: bool | None,
) -> Tensor:
    """The real and imaginary parts, along a last dimension: a product with cosines and sines."""
    if return_complex is None or some(return_complex):
        raise NotImplementedError("complex gradients are not supported: pass return_complex=False")
    if align_to_window is not None and some(align_to_window):
        raise NotImplementedError("stft is not supported with align_to_window=True")
    width = n_fft if win_length is None else int(win_length)
    weights = self.new_ones([width]) if window is None else window.clone()
    margin = (n_fft - width) // 2
    frames = self.unfold(-1, n_fft, n_fft // 4 if hop_length is None else int(hop_length))
    frames = frames[..., margin : margin + width] * weights

    count = n_fft // 2 + 1 if onesided is None or some(onesided) else n_fft
    times = aten.arange(margin, margin + width, device=self.device)
    turns = aten.arange(count, device=self.device).outer(times) % n_fft  # Small angles are exact.
    angles = turns.to(frames.dtype) * (-2 * math.pi / n_fft)
    parts = aten.stack([angles.cos() @ frames.mT, angles.sin() @ frames.mT], -1)
    return parts / math.sqrt(n_fft) if normalized else parts


@stft.fold
def complex_stft(out: Builder, *operands: Value) -> None:
    if operands[-2] is TRUE:
        _refuse("stft", out)
