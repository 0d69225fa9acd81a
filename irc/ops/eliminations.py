"""The LU and Cholesky factorizations, and what is solved with their factors."""

from __future__ import annotations

from typing import Any

from irc.ir.dtypes import DType
from irc.ir.nodes import TRUE, Value
from irc.ir.types import Type
from irc.ops.gradients import summed_to
from irc.ops.inference import same, same_dtype
from irc.ops.matrices import (
    CHECK,
    identities,
    joined,
    shorter_side,
    solve_lower,
    solve_upper,
    symmetric_from_lower,
    wider,
    with_info,
    with_rank,
)
from irc.ops.registry import decomposition, rule, unary
from irc.script import Rule, Tensor, aten, original

# LU

_SHAPES = "T(3, 3); T(2, 2, 4); T(4, 2); T(0, 3); T(2, 0)"
_FACTORED = "(Tensor LU, Tensor pivots, Tensor info)"
_PIVOTS = "L([2, 3, 3]).int()"
_FACTORS = f"T(3, 3, low=1), {_PIVOTS}"


def _lu_type(matrix: Value, *_: Value) -> tuple[Type, Type, Type]:
    return same(matrix), with_rank(matrix, -1, DType.Int), with_rank(matrix, -2, DType.Int)


@rule(
    f"aten::linalg_lu_factor_ex(Tensor A, *, bool pivot=True, {CHECK}) -> {_FACTORED}",
    typing=_lu_type,
    results=1,
    uniform=True,
    samples=_SHAPES,
)
def lu_factor_ex(matrix: Tensor, pivot: bool, check_errors: bool) -> Rule:
    factors, pivots, info = original()

    def backward(grad: Tensor) -> Tensor:
        # Only the leading square is factorized. What lies beside or below it is solved for.
        k = shorter_side(factors)
        permutation, lower, upper = aten.lu_unpack(factors, pivots)
        square, beside, below = grad[..., :k, :k], grad[..., :k, k:], grad[..., k:, :k]
        lower_t, upper_t = lower[..., :k, :].mT, upper[..., :k].mT
        from_lower = lower_t @ square.tril(-1) - beside @ upper[..., k:].mT
        from_upper = square.triu() @ upper_t - lower[..., k:, :].mT @ below
        core = solve_lower(upper_t, from_lower.tril(-1) + from_upper.triu(), False)
        return permutation @ joined(
            solve_upper(lower_t, core, unit=True),
            solve_upper(lower_t, beside, unit=True),
            solve_lower(upper_t, below, False),
            grad[..., k:, k:],
        )

    return (factors, pivots, info), backward


@decomposition(
    "aten::linalg_lu_factor(Tensor A, *, bool pivot=True) -> (Tensor LU, Tensor pivots)",
    typing=lambda *operands: _lu_type(*operands)[:2],
    samples="T(2, 3)",
)
def lu_factor(matrix: Tensor, pivot: bool) -> Any:
    return aten.linalg_lu_factor_ex(matrix, pivot=pivot, check_errors=True)[:2]


@decomposition(
    f"aten::_lu_with_info(Tensor self, bool pivot=True, bool check_errors=True) -> {_FACTORED}",
    typing=_lu_type,
    samples="T(2, 3)",
)
def lu_with_info(self: Tensor, pivot: bool, check_errors: bool) -> Any:
    return aten.linalg_lu_factor_ex(self, pivot=pivot)  # PyTorch ignores `check_errors` here.


def _unpacked_type(factors: Value, pivots: Value, data: Value, order: Value) -> tuple[Type, ...]:
    """What is not asked for is an empty vector."""
    asked = (order, data, data)
    return tuple(with_rank(factors, 0) if flag is TRUE else same_dtype(factors) for flag in asked)


@rule(
    "aten::lu_unpack(Tensor LU_data, Tensor LU_pivots, bool unpack_data=True, "
    "bool unpack_pivots=True) -> (Tensor P, Tensor L, Tensor U)",
    typing=_unpacked_type,
    fixed=("LU_pivots",),
    samples=f"T(3, 4), {_PIVOTS}; T(4, 3), {_PIVOTS}, True, False",
)
def lu_unpack(factors: Tensor, pivots: Tensor, unpack_data: bool, unpack_pivots: bool) -> Rule:
    def backward(order_grad: Tensor = None, lower: Tensor = None, upper: Tensor = None) -> Tensor:
        total = factors.new_zeros(factors.size())
        if unpack_data and lower is not None:
            total = total.slice_scatter(lower.tril(-1), -1, 0, lower.size(-1))
        if unpack_data and upper is not None:
            total = total + upper.triu().constant_pad_nd([0, 0, 0, total.size(-2) - upper.size(-2)])
        return total

    return original(), backward


@decomposition(
    "aten::linalg_lu(Tensor A, *, bool pivot=True) -> (Tensor P, Tensor L, Tensor U)",
    samples=_SHAPES,
)
def lu(matrix: Tensor, pivot: bool) -> Any:
    factors, pivots, _ = aten.linalg_lu_factor_ex(matrix, pivot=pivot)
    permutation, lower, upper = aten.lu_unpack(factors, pivots, True, pivot)
    return permutation.detach(), lower, upper


@decomposition(
    "aten::linalg_lu_solve(Tensor LU, Tensor pivots, Tensor B, *, bool left=True, "
    "bool adjoint=False) -> Tensor",
    typing=lambda factors, pivots, side, *_: wider(factors, side),
    fixed=("pivots",),
    samples=f"{_FACTORS}, T(2, 3, 2); {_FACTORS}, T(2, 3), left=False; "
    f"{_FACTORS}, T(3, 1), adjoint=True",
)
def linalg_lu_solve(
    factors: Tensor, pivots: Tensor, side: Tensor, left: bool, adjoint: bool
) -> Any:
    permutation = aten.lu_unpack(factors.detach(), pivots, False)[0]
    side = side if left else side.mT  # XA = B is the transpose of a system from the left.
    if left != adjoint:
        solution = solve_upper(factors, solve_lower(factors, permutation.mT @ side, unit=True))
    else:
        solution = permutation @ solve_upper(factors.mT, solve_lower(factors.mT, side), unit=True)
    return solution if left else solution.mT


@decomposition(
    unary("lu_solve", "Tensor LU_data", "Tensor LU_pivots"),
    typing=wider,
    fixed=("LU_pivots",),
    samples=f"T(3, 2), {_FACTORS}",
)
def lu_solve(self: Tensor, factors: Tensor, pivots: Tensor) -> Tensor:
    return aten.linalg_lu_solve(factors, pivots, self)


# Cholesky


def _as_lower(factor: Tensor, upper: bool) -> Tensor:
    return factor.mT if upper else factor


@rule(
    f"aten::linalg_cholesky_ex(Tensor self, *, bool upper=False, {CHECK})"
    " -> (Tensor L, Tensor info)",
    typing=with_info,
    results=1,
    uniform=True,
    samples="SPD(3, 3); SPD(2, 2, 2), upper=True; SPD(0, 0)",
)
def cholesky_ex(self: Tensor, upper: bool, check_errors: bool) -> Rule:
    factor, info = original()

    def backward(grad: Tensor) -> Tensor:
        lower = _as_lower(factor, upper)
        core = symmetric_from_lower(lower.mT @ _as_lower(grad, upper)) * 0.5
        return solve_lower(lower, solve_upper(lower.mT, core), False)

    return (factor, info), backward


@decomposition(
    unary("linalg_cholesky", "*", "bool upper=False"),
    unary("cholesky", "bool upper=False"),
    typing=same,
    samples="SPD(3, 3); SPD(2, 2), upper=True",
)
def cholesky(self: Tensor, upper: bool) -> Tensor:
    return aten.linalg_cholesky_ex(self, upper=upper, check_errors=True)[0]


def _factor_grad(matrix_grad: Tensor, factor: Tensor, upper: bool) -> Tensor:
    """The gradient of L from that of L @ L.mT. As in PyTorch, it fills both triangles."""
    symmetric = matrix_grad + matrix_grad.mT
    return factor @ symmetric if upper else symmetric @ factor


_LOWER, _UPPER = "V([[2, 0], [0.5, 1]])", "V([[[2, 0.5], [0, 1]]])"


@rule(
    unary("cholesky_solve", "Tensor input2", "bool upper=False"),
    typing=wider,
    uniform=True,
    samples=f"T(2, 2, 3), {_LOWER}; T(2, 1), {_UPPER}, True",
)
def cholesky_solve(self: Tensor, factor: Tensor, upper: bool) -> Rule:
    solution = original()

    def backward(grad: Tensor) -> tuple[Tensor, Tensor]:
        side_grad = grad.cholesky_solve(factor, upper)
        factor_grad = _factor_grad(-(side_grad @ solution.mT), factor, upper)
        return summed_to(side_grad, self), summed_to(factor_grad, factor)

    return solution, backward


@cholesky_solve.decomposition
def by_substitution(self: Tensor, factor: Tensor, upper: bool) -> Tensor:
    lower = _as_lower(factor, upper)
    return solve_upper(lower.mT, solve_lower(lower, self))


@rule(
    unary("cholesky_inverse", "bool upper=False"),
    typing=same,
    uniform=True,
    samples=f"{_LOWER}; {_UPPER}, True",
)
def cholesky_inverse(self: Tensor, upper: bool) -> Rule:
    inverse = original()

    def backward(grad: Tensor) -> Tensor:
        return _factor_grad(-(inverse @ grad @ inverse), self, upper)

    return inverse, backward


@cholesky_inverse.decomposition
def solved_for_identity(self: Tensor, upper: bool) -> Tensor:
    return identities(self).cholesky_solve(self, upper)
