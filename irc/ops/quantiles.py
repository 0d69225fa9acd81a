"""Quantiles, which interpolate between sorted elements."""

from __future__ import annotations

from typing import Any

from irc.ir.dtypes import DType
from irc.ops.indexing import as_vector
from irc.ops.inference import same_dtype
from irc.ops.registry import decomposition, unary
from irc.script import Tensor, aten, is_tensor

_OPTIONS = 'int? dim=None, bool keepdim=False, *, str interpolation="linear"'


def _ranks(lines: Tensor, q: Tensor, skips_nan: bool) -> Tensor:
    """Where in each sorted line the quantiles lie. NaNs stand at its end."""
    last, missing = lines.size(-1) - 1, lines.isnan().sum([-1], True)
    if skips_nan:
        return q * (last - missing).clamp_min(0)
    return aten.where(missing > 0, last, q * last)


def _interpolated(lines: Tensor, ranks: Tensor, interpolation: str) -> Tensor:
    def at(whole_ranks: Tensor) -> Tensor:
        return lines.gather(-1, whole_ranks.to(DType.Long))

    if interpolation == "lower":
        return at(ranks.floor())
    if interpolation == "higher":
        return at(ranks.ceil())
    if interpolation == "nearest":
        return at(ranks.round())
    if interpolation == "midpoint":
        return at(ranks.floor()).lerp(at(ranks.ceil()), 0.5)
    if interpolation != "linear":
        raise ValueError("interpolation must be linear, lower, higher, midpoint or nearest")
    return at(ranks.floor()).lerp(at(ranks.ceil()), ranks - ranks.floor())


def _declare(name: str) -> None:
    skips_nan = name == "nanquantile"

    @decomposition(
        unary(name, "Tensor q", _OPTIONS),
        unary(f"{name}.scalar", "float q", _OPTIONS),
        typing=same_dtype,
        samples="T(2, 3), 0.3; T(4, 3), T(2, low=0.1, high=0.9), 0, True; T(), 0.5, 0; "
        "T(2, 2), T(low=0.1, high=0.9), None, True; V([[nan, 1.0, 2.0], [3.0, 5.0, 4.0]]), 0.3, 1; "
        + "; ".join(
            f"T(2, 4), 0.4, -1, interpolation='{way}'"
            for way in ("lower", "higher", "nearest", "midpoint")
        ),
    )
    def quantile(self: Tensor, q: Any, dim: int | None, keepdim: bool, interpolation: str) -> Any:
        q = q if is_tensor(q) else self.new_full([], q)
        lines = self.flatten() if dim is None else as_vector(self).movedim(int(dim), -1)
        lines = lines.sort(-1)[0]
        found = _interpolated(lines, _ranks(lines, as_vector(q), skips_nan), interpolation)
        size = lines.size()[:-1]
        if keepdim and (dim is None or self.dim() == 0):
            size = [1] * self.dim()
        elif keepdim:
            size.insert(dim % self.dim(), 1)
        return found.movedim(-1, 0).reshape(q.size() + size).contiguous()


_declare("quantile")
_declare("nanquantile")
