"""Factorizations with orthogonal factors: QR, the SVD, and eigenvectors of symmetric matrices."""

from __future__ import annotations

from typing import Any

from irc.ir.emitter import constant
from irc.ir.nodes import Value
from irc.ir.types import Type
from irc.ops.gradients import add_gradients
from irc.ops.inference import same, same_dtype, same_rank
from irc.ops.matrices import (
    identity,
    shorter_side,
    solve_lower,
    solve_upper,
    symmetric_from_lower,
    with_rank,
)
from irc.ops.registry import declare, decomposition, rule, unary
from irc.script import Rule, Tensor, aten, original

_SHAPES = "T(3, 3); T(2, 2, 4); T(0, 2)"

# QR


def _qr_type(matrix: Value, mode: Value) -> tuple[Type, Type]:
    has_q = constant(mode) in ("reduced", "complete")
    return same_rank(matrix) if has_q else same_dtype(matrix), same_rank(matrix)


@rule(
    'aten::linalg_qr(Tensor A, str mode="reduced") -> (Tensor Q, Tensor R)',
    typing=_qr_type,
    uniform=True,
    samples=f"{_SHAPES}; T(4, 2); T(2, 3), 'complete'",
)
def linalg_qr(matrix: Tensor, mode: str) -> Rule:
    q, r = original()

    def backward(q_grad: Tensor, r_grad: Tensor) -> Tensor:
        if mode == "r":
            raise NotImplementedError("the derivative of QR needs Q: use mode='reduced'")
        if mode == "complete" and r.size(-2) > r.size(-1):
            raise NotImplementedError("a tall matrix's complete Q is not unique: use 'reduced'")
        # In a wide matrix, the columns beyond the leading square are merely multiplied by Q.mT.
        k = shorter_side(r)
        square, beside_grad = r[..., :k], r_grad[..., k:]
        q_grad = q_grad + q @ (r[..., k:] @ beside_grad.mT)
        core = symmetric_from_lower(square @ r_grad[..., :k].mT - q_grad.mT @ q)
        return aten.cat([solve_lower(square.mT, q_grad + q @ core, False), q @ beside_grad], -1)

    return (q, r), backward


@decomposition(
    "aten::qr(Tensor self, bool some=True) -> (Tensor Q, Tensor R)",
    samples="T(3, 2); T(2, 3), False",
)
def qr(self: Tensor, some: bool) -> Any:
    return aten.linalg_qr(self, "reduced" if some else "complete")


declare(
    "aten::geqrf(Tensor self) -> (Tensor a, Tensor tau)",
    typing=lambda self: (same(self), with_rank(self, -1)),
    inference_only=True,
)


def _reflected(vectors: Tensor, tau: Tensor, other: Tensor, transpose: bool) -> Tensor:
    """Q @ other or Q.mT @ other, where Q is the product of the reflections I - tau v v.mT.

    With the v as the columns of V, that product is I - V T V.mT. The triangular T solves
    (I + diag(tau) triu(V.mT V, 1)) T = diag(tau), so no loop and no division is needed.
    """
    count = tau.size(-1)
    unit = identity(count, vectors).constant_pad_nd([0, 0, 0, vectors.size(-2) - count])
    v = vectors[..., :count].tril(-1) + unit
    t = solve_upper(tau.unsqueeze(-1) * (v.mT @ v), tau.diag_embed(), unit=True)
    return other - v @ ((t.mT if transpose else t) @ (v.mT @ other))


@decomposition(
    "aten::linalg_householder_product(Tensor input, Tensor tau) -> Tensor",
    unary("orgqr", "Tensor input2"),
    typing=same,
    samples="T(4, 3), T(2); T(2, 3, 3), T(2, 3); T(3, 2), T(0)",
)
def householder_product(vectors: Tensor, tau: Tensor) -> Tensor:
    rows, columns = vectors.size(-2), vectors.size(-1)
    leading = identity(columns, vectors).constant_pad_nd([0, 0, 0, rows - columns])
    return _reflected(vectors, tau, leading, False)


@decomposition(
    unary("ormqr", "Tensor input2", "Tensor input3", "bool left=True", "bool transpose=False"),
    typing=lambda self, tau, other, *_: same(other),
    samples="T(3, 2), T(2), T(3, 4); T(2, 3, 3), T(2, 3), T(2, 2, 3), False; "
    "T(3, 3), T(3), T(3, 1), True, True",
)
def ormqr(self: Tensor, tau: Tensor, other: Tensor, left: bool, transpose: bool) -> Tensor:
    if left:
        return _reflected(self, tau, other, transpose)
    return _reflected(self, tau, other.mT, not transpose).mT


# Singular values and eigenvalues


def _over_gaps(self: Tensor, values: Tensor) -> Tensor:
    """The antisymmetric part of `self`, doubled, over `values[j] - values[i]` off the diagonal."""
    gaps = values.unsqueeze(-2) - values.unsqueeze(-1)
    return (self - self.mT) / (gaps + identity(values.size(-1), values))


def _outside(basis: Tensor, grad: Tensor, values: Tensor) -> Tensor:
    """The share of singular vectors' gradient that is orthogonal to them all."""
    scaled = grad / values.unsqueeze(-2)
    return scaled - basis @ (basis.mT @ scaled)


def _through_left_vectors(u: Tensor, values: Tensor, vh: Tensor, grad: Tensor) -> Tensor:
    turned = u @ (_over_gaps(u.mT @ grad, values * values) * values.unsqueeze(-2))
    if u.size(-2) > u.size(-1):
        turned = turned + _outside(u, grad, values)
    return turned @ vh


@rule(
    "aten::linalg_svd(Tensor A, bool full_matrices=True, *, str? driver=None)"
    " -> (Tensor U, Tensor S, Tensor Vh)",
    typing=lambda matrix, *_: (same_rank(matrix), with_rank(matrix, -1), same_rank(matrix)),
    uniform=True,
    samples="T(1, 1); T(0, 2), False",
)
def linalg_svd(matrix: Tensor, full_matrices: bool, driver: str | None) -> Rule:
    full_u, values, full_vh = original()

    def backward(u_grad: Tensor = None, grad: Tensor = None, vh_grad: Tensor = None) -> Tensor:
        # Vectors beyond the first k are not unique. PyTorch ignores their gradients too.
        k = values.size(-1)
        u, vh = (full_u[..., :k], full_vh[..., :k, :]) if full_matrices else (full_u, full_vh)
        total = None if grad is None else (u * grad.unsqueeze(-2)) @ vh
        if u_grad is not None:
            total = add_gradients(total, _through_left_vectors(u, values, vh, u_grad[..., :k]))
        if vh_grad is not None:
            transposed = _through_left_vectors(vh.mT, values, u.mT, vh_grad[..., :k, :].mT)
            total = add_gradients(total, transposed.mT)
        return total

    return (full_u, values, full_vh), backward


@decomposition(
    "aten::linalg_svdvals(Tensor A, *, str? driver=None) -> Tensor",
    typing=lambda matrix, driver: with_rank(matrix, -1),
    samples=f"{_SHAPES}; T(4, 2); V([[1, 0], [0, 1]])",
)
def svdvals(matrix: Tensor, driver: str | None) -> Tensor:
    return aten.linalg_svd(matrix, False, driver=driver)[1]


@decomposition(
    "aten::svd(Tensor self, bool some=True, bool compute_uv=True)"
    " -> (Tensor U, Tensor S, Tensor V)",
    samples="T(1, 1); T(2, 3, 2), True, False",
)
def svd(self: Tensor, some: bool, compute_uv: bool) -> Any:
    if compute_uv:
        u, values, vh = aten.linalg_svd(self, not some)
        return u, values, vh.mT
    batch, rows, columns = self.size()[:-2], self.size(-2), self.size(-1)
    u, v = self.new_zeros(batch + [rows, rows]), self.new_zeros(batch + [columns, columns])
    return u, aten.linalg_svdvals(self), v


@rule(
    'aten::linalg_eigh(Tensor self, str UPLO="L") -> (Tensor eigenvalues, Tensor eigenvectors)',
    typing=lambda self, triangle: (with_rank(self, -1), same(self)),
    uniform=True,
    samples="SPD(2, 1, 1); SPD(0, 0)",
)
def eigh(self: Tensor, triangle: str) -> Rule:
    values, vectors = original()

    def backward(grad: Tensor = None, vectors_grad: Tensor = None) -> Tensor:
        total = None if grad is None else vectors * grad.unsqueeze(-2)
        if vectors_grad is not None:
            turned = vectors @ (_over_gaps(vectors.mT @ vectors_grad, values) * 0.5)
            total = add_gradients(total, turned)
        return None if total is None else total @ vectors.mT

    return (values, vectors), backward


@decomposition(
    unary("linalg_eigvalsh", 'str UPLO="L"'),
    typing=lambda self, triangle: with_rank(self, -1),
    samples="SPD(3, 3); SPD(2, 2, 2), 'U'; V([[1, 0], [0, 1]]); V([[1, 5], [2, 3]]), 'U'",
)
def eigvalsh(self: Tensor, triangle: str) -> Tensor:
    return aten.linalg_eigh(self, triangle)[0]
