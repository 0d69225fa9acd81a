"""The kernel for products of matrices and vectors."""

from __future__ import annotations

import numpy as np

from irc.runtime.numpy.arrays import Array, kernel


@kernel("aten::matmul")
def matmul(self: Array, other: Array) -> Array:
    if self.dtype != other.dtype:
        raise ValueError(f"matmul needs one dtype, but got {self.dtype} and {other.dtype}")
    if self.dtype == np.float16:
        return matmul(self.astype(np.float32), other.astype(np.float32)).astype(np.float16)
    if min(self.ndim, other.ndim) > 1 and self.shape[-1] == other.shape[-2] == 1:
        return self * other  # NumPy's `matmul` has no fast loop for an outer product.
    if self.ndim > 2 and other.ndim == 2 and self.size:  # One large product beats a batch.
        rows = self.reshape(-1, self.shape[-1]) @ other
        return rows.reshape(*self.shape[:-1], other.shape[1])
    return np.asarray(self @ other)
