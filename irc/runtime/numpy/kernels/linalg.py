"""Kernels for linear algebra: thin calls into LAPACK.

NumPy takes a whole batch at once, but raises if any matrix fails. SciPy's routines report a status
for one matrix at a time.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from irc.runtime.numpy.arrays import KERNELS, Array, kernel

_SMALL = 16  # For a matrix of up to so many rows, a call of BLAS costs more than its work.

KERNELS.update(dict.fromkeys(("aten::linalg_det", "aten::det"), np.linalg.det))


def _lapack(name: str, like: Array) -> Any:
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs(name, dtype=like.dtype)


def _fill(results: tuple[Array, ...], compute: Callable[..., Any], *batches: Array) -> Any:
    """Write what `compute` gives for each matrix into the results. LAPACK refuses empty ones."""
    if results[0].size:
        for index in np.ndindex(batches[0].shape[:-2]):
            for result, part in zip(results, compute(*(batch[index] for batch in batches))):
                result[index] = part
    return results


def _statuses(matrices: Array) -> Array:
    return np.zeros(matrices.shape[:-2], np.int32)


def _broadcast_batches(*batches: Array) -> list[Array]:
    shape = np.broadcast_shapes(*(batch.shape[:-2] for batch in batches))
    return [np.broadcast_to(batch, shape + batch.shape[-2:]) for batch in batches]


def _substituted(matrices: Array, side: Array, upper: bool, unit: bool) -> Array:
    """Solves from the left, one row at a time for the whole batch."""
    size, solution = side.shape[-2], side.copy()
    for row in reversed(range(size)) if upper else range(size):
        solved = slice(row + 1, size) if upper else slice(row)
        known = np.einsum("...i,...ij->...j", matrices[..., row, solved], solution[..., solved, :])
        solution[..., row, :] -= known
        if not unit:
            solution[..., row, :] /= matrices[..., row, row, np.newaxis]
    return solution


@kernel("aten::linalg_solve_triangular")
def solve_triangular(self: Array, side: Array, upper: bool, left: bool, unit: bool) -> Array:
    self, side = _broadcast_batches(self, side)
    size = side.shape[-2 if left else -1]
    if self.shape[-2:] == (size, size) and size <= min(_SMALL, math.prod(side.shape[:-2]) // 8):
        if left:
            return _substituted(self, side, upper, unit)
        return _substituted(self.mT, side.mT, not upper, unit).mT

    from scipy.linalg import get_blas_funcs

    trsm = get_blas_funcs("trsm", dtype=self.dtype)  # Unlike LAPACK's, it divides by zero.

    def substitute(matrix: Array, columns: Array) -> tuple[Array]:
        return (trsm(1.0, matrix, columns, side=not left, lower=not upper, diag=unit),)

    return _fill((np.empty(side.shape, side.dtype),), substitute, self, side)[0]


@kernel("aten::linalg_lu_factor_ex")
def lu_factor(matrices: Array, pivot: bool, check_errors: bool) -> tuple[Array, Array, Array]:
    if not pivot:
        raise ValueError("LU without pivoting is not implemented on the CPU")
    factors = np.empty(matrices.shape, matrices.dtype)
    pivots = np.empty((*matrices.shape[:-2], min(matrices.shape[-2:])), np.int32)
    info = _statuses(matrices)
    _fill((factors, pivots, info), _lapack("getrf", matrices), matrices)
    if check_errors and info.any():
        raise np.linalg.LinAlgError("the matrix is singular")
    return factors, pivots + 1, info


def _permutations(pivots: Array, size: int, dtype: Any) -> Array:
    """Pivots are the rows, counted from 1, that were swapped with each row in turn."""
    swaps = pivots.reshape(math.prod(pivots.shape[:-1]), pivots.shape[-1]) - 1
    each = np.arange(len(swaps))
    order = np.tile(np.arange(size), (len(swaps), 1))
    for row, other in enumerate(swaps.T):
        order[each, row], order[each, other] = order[each, other], order[each, row]
    return np.eye(size, dtype=dtype)[order.reshape(*pivots.shape[:-1], size)].swapaxes(-2, -1)


@kernel("aten::lu_unpack")
def lu_unpack(factors: Array, pivots: Array, data: bool, order: bool) -> tuple[Array, ...]:
    rows, k, dtype = factors.shape[-2], min(factors.shape[-2:]), factors.dtype
    permutation = _permutations(pivots, rows, dtype) if order else np.empty(0, dtype)
    if not data:
        return permutation, np.empty(0, dtype), np.empty(0, dtype)
    lower = np.tril(factors[..., :k], -1) + np.eye(rows, k, dtype=dtype)
    return permutation, lower, np.triu(factors[..., :k, :])


@kernel("aten::linalg_solve_ex")
def solve(matrices: Array, side: Array, left: bool, check_errors: bool) -> tuple[Array, Array]:
    if not left:
        solution, info = _solve(matrices.swapaxes(-2, -1), side.swapaxes(-2, -1), check_errors)
        return solution.swapaxes(-2, -1), info
    if side.ndim == 1 or side.shape == matrices.shape[:-1]:
        solution, info = _solve(matrices, side[..., None], check_errors)
        return solution[..., 0], info
    return _solve(matrices, side, check_errors)


def _solve(matrices: Array, side: Array, check_errors: bool) -> tuple[Array, Array]:
    try:
        return np.linalg.solve(matrices, side), _statuses(matrices)
    except np.linalg.LinAlgError:
        if check_errors or matrices.shape[-2] != matrices.shape[-1]:
            raise
    factors, pivots, info = lu_factor(matrices, True, False)
    side = _permutations(pivots, side.shape[-2], side.dtype).swapaxes(-2, -1) @ side
    side = solve_triangular(factors, side, upper=False, left=True, unit=True)
    return solve_triangular(factors, side, upper=True, left=True, unit=False), info


@kernel("aten::linalg_slogdet", "aten::slogdet")
def slogdet(matrices: Array) -> tuple[Array, ...]:
    return tuple(map(np.asarray, np.linalg.slogdet(matrices)))


@kernel("aten::linalg_cholesky_ex")
def cholesky(self: Array, upper: bool, check_errors: bool) -> tuple[Array, Array]:
    if upper:
        lower, info = cholesky(self.swapaxes(-2, -1), False, check_errors)
        return lower.swapaxes(-2, -1), info
    try:
        return np.linalg.cholesky(self), _statuses(self)
    except np.linalg.LinAlgError:
        if check_errors or self.shape[-2] != self.shape[-1]:
            raise
    factor, info, potrf = np.empty(self.shape, self.dtype), _statuses(self), _lapack("potrf", self)
    _fill((factor, info), lambda matrix: potrf(matrix, lower=True), self)
    return factor, info


@kernel("aten::linalg_qr")
def qr(matrices: Array, mode: Any) -> tuple[Array, ...]:
    result = np.linalg.qr(matrices, mode)
    return (np.empty(0, matrices.dtype), result) if mode == "r" else tuple(result)


@kernel("aten::geqrf")
def geqrf(self: Array) -> tuple[Array, Array]:
    transposed, tau = np.linalg.qr(self, "raw")
    return transposed.swapaxes(-2, -1), tau


@kernel("aten::linalg_svd")
def svd(matrices: Array, full_matrices: bool, driver: str | None) -> tuple[Array, ...]:
    return tuple(np.linalg.svd(matrices, full_matrices))


@kernel("aten::linalg_eigh")
def eigh(self: Array, triangle: Any) -> tuple[Array, ...]:
    return tuple(np.linalg.eigh(self, triangle))


@kernel("aten::linalg_matrix_exp", "aten::matrix_exp")
def matrix_exp(self: Array) -> Array:
    from scipy.linalg import expm

    return expm(self).astype(self.dtype, copy=False) if self.size else self.copy()
