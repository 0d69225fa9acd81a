"""Norms and condition numbers of matrices."""

from __future__ import annotations

import math
from typing import Any

from irc.ops.matrices import per_matrix
from irc.ops.promotion import cast
from irc.ops.registry import declare, decomposition, unary
from irc.script import Scalar, Tensor, aten

_REDUCING = "bool keepdim=False, *, ScalarType? dtype=None"


def _extreme(self: Tensor, largest: bool) -> Tensor:
    return self.amax([-1]) if largest else self.amin([-1])


def _last_two(self: Tensor, dim: list[int], dtype: int | None) -> Tensor:
    if len(dim) != 2:
        raise RuntimeError("a matrix norm needs two dimensions")
    return cast(self, dtype).movedim([dim[0], dim[1]], [-2, -1])


def _kept(norms: Tensor, dim: list[int], keepdim: bool) -> Tensor:
    return per_matrix(norms).movedim([-2, -1], [dim[0], dim[1]]) if keepdim else norms


@decomposition(
    unary("linalg_matrix_norm", "Scalar ord", "int[] dim=[-2, -1]", _REDUCING),
    samples="T(2, 3), 1; T(2, 3, 2), -1, [2, 0], True; T(2, 3), inf; T(2, 3), -inf; T(2, 3), 2; "
    "T(2, 3, 2), -2, [0, 1]; V([[1, -1], [0, 0]]), 1; F(2, 2), 1, dtype=7; T(0, 2), 2; T(2, 0), 1",
)
def matrix_norm(self: Tensor, ord: Scalar, dim: list[int], keepdim: bool, dtype: Any) -> Tensor:
    matrices = _last_two(self, dim, dtype)
    if abs(ord) == 2:
        candidates = aten.linalg_svdvals(matrices)
    elif abs(ord) == 1 or abs(ord) == math.inf:
        candidates = aten.linalg_vector_norm(matrices, 1, [-2 if abs(ord) == 1 else -1])
    else:
        raise RuntimeError("the order of a matrix norm is 1, 2, inf or one of their negatives")
    if candidates.size(-1) == 0 and ord > 0:
        return _kept(candidates.sum([-1]), dim, keepdim)
    return _kept(_extreme(candidates, ord > 0), dim, keepdim)


@decomposition(
    unary("linalg_matrix_norm.str_ord", 'str ord="fro"', "int[] dim=[-2, -1]", _REDUCING),
    samples="T(2, 3); T(2, 3, 2), 'nuc', [2, 0], True; V([[0, 0]]), 'fro'",
)
def named_norm(self: Tensor, ord: str, dim: list[int], keepdim: bool, dtype: Any) -> Tensor:
    if ord == "fro":
        return aten.linalg_vector_norm(self, 2, dim, keepdim, dtype=dtype)
    if ord != "nuc":
        raise RuntimeError("the name of a matrix norm is 'fro' or 'nuc'")
    return _kept(aten.linalg_svdvals(_last_two(self, dim, dtype)).sum([-1]), dim, keepdim)


@decomposition(
    unary("linalg_norm", "Scalar? ord=None", "int[1]? dim=None", _REDUCING),
    samples="T(2, 3, 2); T(3), 1; T(2, 3), 1; T(2, 3), 3, [0], True; T(2, 3, 2), inf, [0, 2]; "
    "T(2, 3), None, [1, 0]",
)
def linalg_norm(self: Tensor, ord: Any, dim: list[int] | None, keepdim: bool, dtype: Any) -> Tensor:
    if ord is None:
        return aten.linalg_vector_norm(self, 2, dim, keepdim, dtype=dtype)
    if (self.dim() if dim is None else len(dim)) == 2:
        return _matrix_norm_over(self, ord, dim, keepdim, dtype)
    return aten.linalg_vector_norm(self, ord, dim, keepdim, dtype=dtype)


def _matrix_norm_over(self: Tensor, ord: Any, dim: Any, keepdim: bool, dtype: Any) -> Tensor:
    dims = [0, 1] if dim is None else list(dim)
    return aten.linalg_matrix_norm(self, ord, dims, keepdim, dtype=dtype)


declare(
    unary("linalg_norm.ord_str", "str ord", "int[1]? dim=None", _REDUCING),
    decomposition=_matrix_norm_over,
    samples="T(2, 3), 'nuc'; T(2, 3, 2), 'fro', [0, 2], True",
)


@decomposition(unary("nuclear_norm", "bool keepdim=False"), samples="T(2, 3), True")
def nuclear_norm(self: Tensor, keepdim: bool) -> Tensor:
    return aten.linalg_matrix_norm(self, "nuc", [0, 1], keepdim)


@decomposition(
    unary("nuclear_norm.dim", "int[2] dim", "bool keepdim=False"), samples="T(2, 3, 2), [0, 2]"
)
def nuclear_norm_over(self: Tensor, dim: list[int], keepdim: bool) -> Tensor:
    return aten.linalg_matrix_norm(self, "nuc", dim, keepdim)


def _norm_times_inverse(self: Tensor, p: Any) -> Tensor:
    """Infinite for a singular matrix."""
    if self.numel() == 0:
        return self.sum([-2, -1])
    inverse, info = aten.linalg_inv_ex(self)
    inverse = inverse.masked_fill(per_matrix(info > 0), math.inf)
    product = aten.linalg_matrix_norm(self, p) * aten.linalg_matrix_norm(inverse, p)
    return product.masked_fill(product != product, math.inf)


@decomposition(
    unary("linalg_cond", "Scalar? p=None"),
    samples="T(2, 3); T(2, 3, 3), -2; T(0, 0), 2",
)
def cond(self: Tensor, p: Any) -> Tensor:
    order = 2.0 if p is None else float(p)
    if abs(order) != 2 or self.numel() == 0:
        return _norm_times_inverse(self, order)
    values = aten.linalg_svdvals(self)
    return values[..., 0] / values[..., -1] if order > 0 else values[..., -1] / values[..., 0]


declare(
    unary("linalg_cond.p_str", "str p"),
    decomposition=_norm_times_inverse,
    samples="T(0, 0), 'fro'; T(2, 2, 2), 'nuc'",
)
