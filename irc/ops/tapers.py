"""The window functions of signal processing."""

from __future__ import annotations

import math
from typing import Any

from irc.ir.dtypes import DType
from irc.ir.op import Script
from irc.ops.creation import MADE, OPTIONS, made_of_rank
from irc.ops.promotion import dtype_or
from irc.ops.registry import decomposition
from irc.script import Tensor, aten


def _window(name: str, shape: Script, *more: str, third: str = ".periodic_alpha") -> None:
    """`shape` gives the window from a phase that runs from 0 to 1, and from `more` parameters.
    `third` names the overload that takes one of those."""
    extras = ["bool periodic", *(f"float {parameter}" for parameter in more)]
    overloads = ["", ".periodic", third, ".periodic_alpha_beta"][: len(extras) + 1]

    @decomposition(
        *(
            f"aten::{name}_window{overload}({', '.join(['int window_length', *extras[:count]])}, "
            f"*, {OPTIONS}) -> Tensor"
            for count, overload in enumerate(overloads)
        ),
        typing=made_of_rank(1),
        samples="5; 1; 0; 4, False, dtype=7; 4, True, 0.6; 4, True, 0.6, 0.3",
        **MADE,
    )
    def window(length: int, *args: Any) -> Tensor:
        given, (dtype, _, device, _) = args[:-4], args[-4:]
        periodic = given[0] if len(given) > 0 else True
        steps = aten.arange(length, dtype=DType.Double, device=device)
        phase = steps / (length if periodic else length - 1)
        return (steps + 1 if length == 1 else shape(phase, *given[1:])).to(dtype_or(dtype))


def _hamming(phase: Tensor, alpha: float = 0.54, beta: float = 0.46) -> Tensor:
    return alpha - beta * (2 * math.pi * phase).cos()


def _hann(phase: Tensor) -> Tensor:
    return _hamming(phase, 0.5, 0.5)


def _blackman(phase: Tensor) -> Tensor:
    return _hamming(phase, 0.42, 0.5) + 0.08 * (4 * math.pi * phase).cos()


def _bartlett(phase: Tensor) -> Tensor:
    return 1 - (2 * phase - 1).abs()


def _kaiser(phase: Tensor, beta: float = 12.0) -> Tensor:
    heights = (1 - (2 * phase - 1).square()).sqrt()
    return (heights * beta).i0() / phase.new_full([], beta).i0()


_window("kaiser", _kaiser, "beta", third=".beta")
_window("hamming", _hamming, "alpha", "beta")
_window("hann", _hann)
_window("blackman", _blackman)
_window("bartlett", _bartlett)
