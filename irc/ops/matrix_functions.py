"""Functions of a whole matrix: pseudo-inverses, ranks, powers and exponentials."""

from __future__ import annotations

from typing import Any

from irc.ir.dtypes import DType
from irc.ops.inference import same, same_rank
from irc.ops.matrices import identities, joined, with_rank
from irc.ops.promotion import epsilon
from irc.ops.registry import declare, decomposition, rule, unary
from irc.script import Rule, Tensor, aten, is_tensor, original, prim, some

_HERMITIAN = "bool hermitian=False"

# Pseudo-inverses and ranks


def _tolerance(given: Any, like: Tensor) -> Tensor:
    """A number, or a tensor with one for each matrix, in a shape that fits singular values."""
    return given.unsqueeze(-1) if is_tensor(some(given)) else like.new_full([1], given)


def _significant(values: Tensor, matrix: Tensor, atol: Any, rtol: Any) -> Tensor:
    """Which singular values or eigenvalues count as nonzero."""
    magnitudes = values.abs()
    absolute = values.new_zeros([1]) if atol is None else _tolerance(atol, values)
    if rtol is None:
        default = values.new_full([1], epsilon(values) * max(matrix.size(-2), matrix.size(-1)))
        relative = aten.where(absolute > 0, values.new_zeros([]), default)
    else:
        relative = _tolerance(rtol, values)
    largest = magnitudes.constant_pad_nd([0, 1]).amax([-1], True)  # There may be no values.
    return magnitudes > aten.maximum(absolute, relative * largest)


def _pseudo_inverse(self: Tensor, atol: Any, rtol: Any, hermitian: bool) -> Tensor:
    if hermitian:
        values, u = aten.linalg_eigh(self)
        v = u
    else:
        u, values, vh = aten.linalg_svd(self, False)
        v = vh.mT
    inverted = values.reciprocal().masked_fill(~_significant(values, self, atol, rtol), 0)
    return (v * inverted.unsqueeze(-2)) @ u.mT


def _with_rcond(self: Tensor, rcond: Any, hermitian: bool = False) -> Tensor:
    return _pseudo_inverse(self, None, rcond, hermitian)


def _pinv_rule(self: Tensor, *_: Any) -> Rule:
    """Holds while the rank stays the same, and needs no gaps between the singular values."""
    inverse = original()

    def tall(grad: Tensor, matrix: Tensor, inverse: Tensor) -> Tensor:
        """Every product is as small as the matrix, if that has no more columns than rows."""
        pulled = grad @ inverse.mT
        off_columns = grad.mT - matrix @ (inverse @ grad.mT)
        off_rows = pulled.mT - pulled.mT @ (inverse @ matrix)
        return inverse.mT @ (off_rows - pulled) + off_columns @ (inverse @ inverse.mT)

    def backward(grad: Tensor) -> Tensor:
        if self.size(-2) >= self.size(-1):
            return tall(grad, self, inverse)
        return tall(grad.mT, self.mT, inverse.mT).mT

    return inverse, backward


def _tolerances(name: str, kind: str) -> str:
    optional = f"{kind}? atol=None, {kind}? rtol=None"
    return unary(f"{name}.atol_rtol_{kind.lower()}", "*", optional, _HERMITIAN)


_PINV: dict[str, Any] = {
    "rule": _pinv_rule,
    "typing": same_rank,
    "fixed": ("atol", "rtol", "rcond"),
}

declare(
    unary("linalg_pinv", "float rcond", _HERMITIAN),
    unary("linalg_pinv.rcond_tensor", "Tensor rcond", _HERMITIAN),
    unary("pinverse", "float rcond=1e-15"),
    decomposition=_with_rcond,
    samples="T(3, 2), 1e-9; T(2, 2, 3), V([1e-9, 1e-9]); V([[1, 0], [0, 0.1]]), 0.5",
    **_PINV,
)
declare(
    _tolerances("linalg_pinv", "float"),
    _tolerances("linalg_pinv", "Tensor"),
    decomposition=_pseudo_inverse,
    samples="T(3, 2); T(2, 2, 4); T(0, 2); SPD(3, 3), hermitian=True; V([[1, 2], [2, 4], [0, 0]]); "
    "V([[1, 0], [0, 0.1]]), atol=0.5; V([[2, 0], [0, 0.1]]), rtol=V(0.1)",
    **_PINV,
)


def _rank(self: Tensor, atol: Any, rtol: Any, hermitian: bool) -> Tensor:
    values = aten.linalg_eigvalsh(self) if hermitian else aten.linalg_svdvals(self)
    return _significant(values, self, atol, rtol).sum([-1])


_RANK: dict[str, Any] = {
    "differentiable": False,
    "typing": lambda self, *_: with_rank(self, -2, DType.Long),
}


@decomposition(
    unary("linalg_matrix_rank", "float tol", _HERMITIAN),
    unary("linalg_matrix_rank.tol_tensor", "Tensor tol", _HERMITIAN),
    samples="T(2, 3, 3), 0.8; SPD(3, 3), V(2.0), True",
    **_RANK,
)
def rank_above(self: Tensor, tol: Any, hermitian: bool) -> Tensor:
    return _rank(self, tol, 0.0, hermitian)


declare(
    _tolerances("linalg_matrix_rank", "Tensor"),
    _tolerances("linalg_matrix_rank", "float"),
    decomposition=_rank,
    samples="V([[1, 2], [2, 4]]); T(2, 0); T(2, 3, 3), rtol=0.4; T(2, 3, 3), atol=V([0.5, 1])",
    **_RANK,
)


@decomposition(
    "aten::linalg_lstsq(Tensor self, Tensor b, float? rcond=None, *, str? driver=None)"
    " -> (Tensor solution, Tensor residuals, Tensor rank, Tensor singular_values)",
    results=2,
    samples="T(4, 2), T(4); T(2, 4, 2), T(2, 4, 3), driver='gelsd'; "
    "T(2, 3), T(2, 1), driver='gels'; T(2, 3, 2), T(2, 3), driver='gels'",
)
def lstsq(self: Tensor, b: Tensor, rcond: float | None, driver: str | None) -> Any:
    """What a driver of LAPACK does not compute is an empty vector."""
    if driver is None:
        method = "gelsy" if prim.is_cpu(self) else "gels"
    else:
        method = aten.lower(driver)
    vectors = b.dim() == 1 or b.size() == self.size()[:-1]
    sides = b.unsqueeze(-1) if vectors else b
    batch = prim.BroadcastSizes(self.size()[:-2], sides.size()[:-2])
    rows, columns = self.size(-2), self.size(-1)
    solution = aten.linalg_pinv(self, rtol=0.0 if method == "gels" else rcond) @ sides

    residuals, values, rank = (
        self.new_zeros([0]),
        self.new_zeros([0]),
        aten.arange(0, device=b.device),
    )
    if method != "gels":
        rank = aten.linalg_matrix_rank(self, rtol=rcond).expand(batch).clone()
    if method == "gelsd" or method == "gelss":
        values = aten.linalg_svdvals(self.detach()).expand(batch + [min(rows, columns)]).clone()
    if method != "gelsy" and rows > columns and bool((rank == columns).all()):
        errors = self @ solution - sides
        residuals = (errors * errors).sum([-2])
    return solution.select(-1, 0) if vectors else solution, residuals, rank, values


# Powers and exponentials


@decomposition(
    unary("linalg_matrix_power", "int n"),
    unary("matrix_power", "int n"),
    typing=same,
    samples="T(2, 2, 2), 0; T(2, 2), 1; T(3, 3), 6; SPD(2, 2), -3; I(2, 2), 5",
)
def matrix_power(self: Tensor, n: int) -> Tensor:
    if n == 0:  # Its gradient is zero, not absent.
        return self.masked_fill(self.new_ones([]) == 1, 0) + identities(self)
    if n == 1:
        return self.clone()
    base = self.inverse() if n < 0 else self
    exponent, bit = abs(n), 1
    while bit * 2 <= exponent:
        bit *= 2
    power = base
    while bit > 1:
        bit //= 2
        power = power @ power
        if exponent & bit:
            power = power @ base
    return power


@rule(
    unary("linalg_matrix_exp"),
    unary("matrix_exp"),
    typing=same,
    uniform=True,
    samples="T(3, 3); T(2, 1, 1); T(0, 0); T(2, 2, 2)",
)
def matrix_exp(self: Tensor) -> Rule:
    def backward(grad: Tensor) -> Tensor:
        return aten.matrix_exp_backward(self, grad)

    return original(), backward


def _bidiagonal(diagonal: Tensor, corner: Tensor) -> Tensor:
    """The upper right block of its exponential is the derivative at `diagonal` along `corner`."""
    return joined(diagonal, corner, diagonal.new_zeros(diagonal.size()), diagonal)


@rule(
    unary("matrix_exp_backward", "Tensor grad"),
    typing=same,
    uniform=True,
    samples="T(2, 2, 2), T(2, 2, 2)",
)
def matrix_exp_backward(self: Tensor, direction: Tensor) -> Rule:
    def backward(grad: Tensor) -> tuple[Tensor, Tensor]:
        n = self.size(-1)
        whole = aten.matrix_exp_backward(
            _bidiagonal(self.mT, direction), grad.constant_pad_nd([n, 0, 0, n])
        )
        self_grad = (whole[..., :n, :n] + whole[..., n:, n:]).mT
        return self_grad, aten.matrix_exp_backward(self.mT, grad)

    return original(), backward


@matrix_exp_backward.decomposition
def as_larger_exponential(self: Tensor, grad: Tensor) -> Tensor:
    n = self.size(-1)
    return _bidiagonal(self.mT, grad).matrix_exp()[..., :n, n:].clone()
