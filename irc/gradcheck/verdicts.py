"""What slopes at several step sizes say of a gradient."""

from __future__ import annotations

import itertools
import math
from enum import IntEnum
from typing import NamedTuple

# Steps are these powers of the rounding unit. A third balances rounding against curvature.
USUAL_POWER = 1 / 3
POWERS = (1 / 4, USUAL_POWER, 5 / 12, 1 / 2)


class Verdict(IntEnum):
    """From best to worst."""

    RIGHT = 0
    KINK = 1  # There is no slope at the point, and the gradient is right next to it.
    UNSURE = 2
    WRONG = 3


class Finding(NamedTuple):
    """The worst that was seen of an input's gradient."""

    name: str
    verdict: Verdict
    detail: str

    def __str__(self) -> str:
        word = {Verdict.WRONG: "WRONG", Verdict.UNSURE: "unsure"}.get(self.verdict, "ok")
        return f"{self.name}: {word} ({self.detail})"


class Slopes(NamedTuple):
    """What one step to each side shows."""

    step: float
    central: float
    gap: float  # Between the right slope and the left one.
    noise: float  # How far rounding may have moved either.


def weigh(ladder: list[Slopes], claimed: float, tolerance: float) -> tuple[Verdict, float, float]:
    """Judge by the two neighbouring steps that agree best."""
    pairs = [
        (abs(wide.central - narrow.central) + wide.noise, wide, narrow)
        for wide, narrow in itertools.pairwise(ladder)
        if math.isfinite(wide.central - narrow.central)
    ]
    if not pairs:
        return Verdict.UNSURE, claimed, math.nan
    doubt, wide, narrow = min(pairs)
    measured, shrink = wide.central, narrow.step / wide.step
    # Where the function is smooth, the gap shrinks as the step does. At a kink it stays.
    kink = narrow.gap > 4 * narrow.noise and narrow.gap > wide.gap * math.sqrt(shrink)
    unsteady = doubt > 100 * wide.noise + abs(measured) * math.sqrt(wide.step)
    if kink or unsteady:
        return Verdict.UNSURE, claimed, measured
    agrees = abs(measured - claimed) <= tolerance + 2 * doubt
    return Verdict.RIGHT if agrees else Verdict.WRONG, claimed, measured
