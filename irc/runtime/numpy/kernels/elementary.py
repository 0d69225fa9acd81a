"""Kernels for powers, logarithms, and the trigonometric, hyperbolic and special functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from irc.runtime.numpy.arrays import KERNELS, Array, elementwise, kernel, promoted

for _name in "sqrt exp expm1 log log2 log10 log1p hypot".split():
    elementwise(f"aten::{_name}", getattr(np, _name), floats=True)
for _name in "sin cos tan sinh cosh tanh".split():
    elementwise(f"aten::{_name}", getattr(np, _name), floats=True)
    elementwise(f"aten::a{_name}", getattr(np, f"arc{_name}"), floats=True)
elementwise("aten::atan2", np.arctan2, floats=True)


@kernel("aten::pow")
def pow_(self: Any, exponent: Any) -> Array:
    base, power = promoted(self, exponent)
    if not isinstance(exponent, np.ndarray):
        if exponent in (2, 3):  # Many times faster than the general function.
            return base * base if exponent == 2 else base * base * base
        if exponent == -0.5:  # As in PyTorch, which differs from `pow` at -0.0 and -inf.
            return 1 / np.sqrt(base)
    elif base.dtype.kind == "i":
        # NumPy refuses negative powers. They truncate to zero, but for those of 1 and -1.
        inverse = np.where(np.abs(base) == 1, base ** (power & 1), 0)
        return np.where(power < 0, inverse, base ** np.maximum(power, 0))
    return np.power(base, power)


def _from_scipy(name: str) -> Callable[..., Array]:
    def call(*operands: Any) -> Array:
        import scipy.special

        arrays = promoted(*operands, floats=True)
        results = getattr(scipy.special, name)(*arrays)
        first = results[0] if isinstance(results, tuple) else results
        return first.astype(arrays[0].dtype, copy=False)

    return call


_SCIPY_NAMES = {
    "lgamma": "gammaln",
    "igamma": "gammainc",
    "igammac": "gammaincc",
    "special_airy_ai": "airy",
    **{name: name for name in "erf erfc erfinv digamma i0".split()},
    **{f"special_{name}": name for name in "erfcx ndtri log_ndtr zeta i0e i1 i1e".split()},
    **{f"special_bessel_{name}": name for name in ("j0", "j1", "y0", "y1")},
    **{f"special_scaled_modified_bessel_{name}": f"{name}e" for name in ("k0", "k1")},
}
KERNELS.update({f"aten::{op}": _from_scipy(name) for op, name in _SCIPY_NAMES.items()})
