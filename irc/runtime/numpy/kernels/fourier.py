"""The kernel for Fourier transforms with real results."""

from __future__ import annotations

from typing import Any

import numpy as np

from irc.runtime.numpy.arrays import Array, kernel, promoted


@kernel("aten::fft_irfftn")
def irfftn(self: Array, s: list[int] | None, dim: list[int] | None, norm: Any) -> Array:
    (self,) = promoted(self, floats=True)
    dims = list(range(-(self.ndim if s is None else len(s)), 0)) if dim is None else dim
    natural = [*(self.shape[each] for each in dims[:-1]), 2 * (self.shape[dims[-1]] - 1)]
    sizes = [own if n == -1 else n for own, n in zip(natural, s or natural, strict=True)]
    return np.fft.irfftn(self, sizes, dims, norm).astype(self.dtype, copy=False)
