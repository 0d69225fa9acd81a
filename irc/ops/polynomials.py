"""Orthogonal polynomials, by their recurrences. Autograd takes their values for constants."""

from __future__ import annotations

from typing import Any

from irc.ir.dtypes import DType
from irc.ir.op import Script
from irc.ops.pointwise import REAL_PAIR
from irc.ops.promotion import as_floats
from irc.ops.registry import decomposition
from irc.script import Tensor, aten


def _polynomial(name: str, following: Script, *constants: int) -> None:
    """Declare a family of polynomials that starts at 1. `following` gives that of degree `k + 1`
    from `x`, `k`, the two before it and the `constants`."""

    @decomposition(
        f"aten::special_{name}(Tensor x, Tensor n) -> Tensor",
        f"aten::special_{name}.x_scalar(Scalar x, Tensor n) -> Tensor",
        f"aten::special_{name}.n_scalar(Tensor x, Scalar n) -> Tensor",
        **REAL_PAIR
        | {
            "differentiable": False,
            "samples": "T(3, 1), V([-1.0, 0.0, 1.0, 2.5, 9.0]); T(0), I(0); 0.3, I(3); I(3), 4",
        },
    )
    def by_recurrence(x: Any, n: Any) -> Tensor:
        x, n = as_floats(x, n)
        x, degree = x.detach(), n.to(DType.Long)
        before, current = aten.zeros_like(x), aten.ones_like(x)
        result = aten.where(degree == 0, current, before)
        for k in range(int(degree.max()) if degree.numel() else 0):
            before, current = current, following(x, k, current, before, *constants)
            result = aten.where(degree == k + 1, current, result)
        return result


def _chebyshev(
    x: Tensor, k: int, current: Tensor, before: Tensor, shifted: int, slope: int, offset: int
) -> Tensor:
    """The kinds differ only in the slope and the offset of their polynomial of degree one."""
    x = x * 2 - 1 if shifted else x
    return x * slope + offset if k == 0 else x * 2 * current - before


def _hermite(x: Tensor, k: int, current: Tensor, before: Tensor, scale: int) -> Tensor:
    return (x * current - before * k) * scale


def _laguerre(x: Tensor, k: int, current: Tensor, before: Tensor) -> Tensor:
    return ((2 * k + 1 - x) * current - before * k) / (k + 1)


def _legendre(x: Tensor, k: int, current: Tensor, before: Tensor) -> Tensor:
    return (x * (2 * k + 1) * current - before * k) / (k + 1)


for _kind, _line in {"t": (1, 0), "u": (2, 0), "v": (2, -1), "w": (2, 1)}.items():
    _polynomial(f"chebyshev_polynomial_{_kind}", _chebyshev, False, *_line)
    _polynomial(f"shifted_chebyshev_polynomial_{_kind}", _chebyshev, True, *_line)
_polynomial("hermite_polynomial_h", _hermite, 2)
_polynomial("hermite_polynomial_he", _hermite, 1)
_polynomial("laguerre_polynomial_l", _laguerre)
_polynomial("legendre_polynomial_p", _legendre)
