"""Linear systems, inverses and determinants."""

from __future__ import annotations

import math
from typing import Any

from irc.ir.dtypes import DType
from irc.ir.nodes import Value
from irc.ir.types import Type
from irc.ops.gradients import summed_to
from irc.ops.inference import same, same_dtype, same_rank
from irc.ops.matrices import CHECK, identities, identity, per_matrix, wider, with_info, with_rank
from irc.ops.registry import decomposition, rule, unary
from irc.script import Rule, Tensor, aten, original


def _coefficient_grad(side_grad: Tensor, solution: Tensor, left: bool) -> Tensor:
    """The gradient of A in AX = B, or in XA = B, from that of B."""
    return -(side_grad @ solution.mT if left else solution.mT @ side_grad)


# Triangular systems


@rule(
    unary(
        "linalg_solve_triangular",
        "Tensor B, *, bool upper, bool left=True, bool unitriangular=False",
    ),
    typing=wider,
    uniform=True,
    samples="T(3, 3, low=1), T(2, 3, 2), upper=True; T(2, 2, 2, low=1), T(3, 2), upper=False, "
    "left=False; T(3, 3), T(3, 1), upper=False, unitriangular=True; T(0, 0), T(0, 2), upper=True",
)
def solve_triangular(self: Tensor, side: Tensor, upper: bool, left: bool, unit: bool) -> Rule:
    solution = original()

    def backward(grad: Tensor) -> tuple[Tensor, Tensor]:
        side_grad = aten.linalg_solve_triangular(
            self.mT, grad, upper=not upper, left=left, unitriangular=unit
        )
        full = summed_to(_coefficient_grad(side_grad, solution, left), self)
        return full.triu(int(unit)) if upper else full.tril(-int(unit)), summed_to(side_grad, side)

    return solution, backward


@decomposition(
    "aten::triangular_solve(Tensor self, Tensor A, bool upper=True, bool transpose=False, "
    "bool unitriangular=False) -> (Tensor solution, Tensor cloned_coefficient)",
    samples="T(2, 3, 2), T(3, 3, low=1); T(2, 1), T(2, 2, 2), False, True, True",
)
def triangular_solve(self: Tensor, matrix: Tensor, upper: bool, transpose: bool, unit: bool) -> Any:
    solution = aten.linalg_solve_triangular(
        matrix.mT if transpose else matrix, self, upper=upper != transpose, unitriangular=unit
    )
    return solution, matrix.expand(solution.size()[:-1] + [matrix.size(-1)]).clone()


# General systems

_SYSTEMS = (
    "T(3, 3), T(3); T(2, 3, 3), T(2, 3); T(2, 2, 2), T(2); T(3, 3), T(2, 3, 2); "
    "T(2, 3, 3), T(1, 3), left=False; T(0, 0), T(0, 2)"
)


def _solve_gradients(
    grad: Tensor, matrix: Tensor, side: Tensor, solution: Tensor, left: bool
) -> Any:
    vectors = solution.dim() < matrix.dim()
    if vectors:
        grad, solution = grad.unsqueeze(-1), solution.unsqueeze(-1)
    side_grad = aten.linalg_solve_ex(matrix.mT, grad, left=left)[0]
    matrix_grad = summed_to(_coefficient_grad(side_grad, solution, left), matrix)
    return matrix_grad, summed_to(side_grad.select(-1, 0) if vectors else side_grad, side)


def _solve_type(matrix: Value, side: Value, *_: Value) -> tuple[Type, Type]:
    rank, side_rank = matrix.type.rank, side.type.rank
    if side_rank == 1:
        solution = with_rank(matrix, -1)
    elif rank is not None and side_rank == rank - 1:  # The sizes say whether these are vectors.
        solution = same_dtype(matrix)
    else:
        solution = wider(matrix, side)
    return solution, with_rank(matrix, -2, DType.Int)


@rule(
    f"aten::linalg_solve_ex(Tensor A, Tensor B, *, bool left=True, {CHECK})"
    " -> (Tensor result, Tensor info)",
    typing=_solve_type,
    results=1,
    uniform=True,
    samples=_SYSTEMS,
)
def solve_ex(matrix: Tensor, side: Tensor, left: bool, check_errors: bool) -> Rule:
    solution, info = original()

    def backward(grad: Tensor) -> Any:
        return _solve_gradients(grad, matrix, side, solution, left)

    return (solution, info), backward


@decomposition(
    "aten::linalg_solve(Tensor A, Tensor B, *, bool left=True) -> Tensor",
    typing=lambda *operands: _solve_type(*operands)[0],
    samples=_SYSTEMS,
)
def solve(matrix: Tensor, side: Tensor, left: bool) -> Tensor:
    return aten.linalg_solve_ex(matrix, side, left=left, check_errors=True)[0]


@rule(
    f"aten::linalg_inv_ex(Tensor A, *, {CHECK}) -> (Tensor inverse, Tensor info)",
    typing=with_info,
    results=1,
    uniform=True,
    samples="T(3, 3); T(2, 2, 2); T(2, 0, 0)",
)
def inv_ex(matrix: Tensor, check_errors: bool) -> Rule:
    inverse, info = original()

    def backward(grad: Tensor) -> Tensor:
        return -(inverse.mT @ grad @ inverse.mT)

    return (inverse, info), backward


@inv_ex.decomposition
def inv_as_solve(matrix: Tensor, check_errors: bool) -> Any:
    return aten.linalg_solve_ex(matrix, identities(matrix), check_errors=check_errors)


@decomposition(
    "aten::linalg_inv(Tensor A) -> Tensor", unary("inverse"), typing=same, samples="T(3, 3)"
)
def inv(matrix: Tensor) -> Tensor:
    return aten.linalg_inv_ex(matrix, check_errors=True)[0]


@decomposition(unary("linalg_tensorinv", "int ind=2"), typing=same_rank, samples="T(4, 2, 2), 1")
def tensorinv(self: Tensor, ind: int) -> Tensor:
    rows, columns = self.size()[:ind], self.size()[ind:]
    return self.reshape([math.prod(rows), math.prod(columns)]).inverse().reshape(columns + rows)


@decomposition(
    unary("linalg_tensorsolve", "Tensor other", "int[]? dims=None"),
    typing=same_dtype,
    samples="T(2, 2, 4), T(2, 2); T(2, 4, 2), T(4), [0, 2]",
)
def tensorsolve(self: Tensor, other: Tensor, dims: list[int] | None) -> Tensor:
    if dims is not None:
        moved = list(dims)
        self = self.movedim(moved, [place - len(moved) for place in range(len(moved))])
    size = self.size()[other.dim() :]
    count = math.prod(size)
    return aten.linalg_solve(self.reshape([count, count]), other.flatten()).reshape(size)


# Determinants


@rule(
    "aten::linalg_det(Tensor A) -> Tensor",
    unary("det"),
    typing=lambda matrix: with_rank(matrix, -2),
    uniform=True,
    samples="T(3, 3); T(2, 1, 1); T(2, 0, 0); V([[[1, 2], [2, 4]], [[1, 0], [0, 1]]]); V([[0]])",
)
def det(matrix: Tensor) -> Rule:
    result = original()

    def backward(grad: Tensor) -> Tensor:
        return per_matrix(grad) * _cofactors(matrix, per_matrix(result))

    return result, backward


def _cofactors(matrix: Tensor, determinant: Tensor) -> Tensor:
    """Each formula gets harmless matrices in place of those that are meant for the other."""
    singular = determinant == 0
    if not singular.any():
        return determinant * aten.linalg_inv_ex(matrix)[0].mT
    unit = identity(matrix.size(-1), matrix)
    regular = determinant * aten.linalg_inv_ex(aten.where(singular, unit, matrix))[0].mT
    distinct = unit * unit.diagonal().cumsum(0)
    left, values, right = aten.linalg_svd(aten.where(singular, matrix, distinct))
    others = values.unsqueeze(-2).masked_fill(unit == 1, 1).prod(-1)
    orientation = per_matrix(aten.linalg_det(left @ right).detach())
    return aten.where(singular, orientation * (left * others.unsqueeze(-2)) @ right, regular)


@rule(
    "aten::linalg_slogdet(Tensor A) -> (Tensor sign, Tensor logabsdet)",
    "aten::slogdet(Tensor self) -> (Tensor sign, Tensor logabsdet)",
    typing=lambda matrix: (with_rank(matrix, -2),) * 2,
    uniform=True,
    samples="T(3, 3); T(4, 2, 2); T(0, 0)",
)
def slogdet(matrix: Tensor) -> Rule:
    def backward(sign_grad: Tensor = None, grad: Tensor = None) -> Tensor:
        return None if grad is None else per_matrix(grad) * aten.linalg_inv_ex(matrix)[0].mT

    return original(), backward


@decomposition(unary("logdet"), samples="SPD(2, 3, 3); V([[1, 2], [2, 3]])")
def logdet(self: Tensor) -> Tensor:
    sign, logarithm = aten.linalg_slogdet(self)
    return logarithm.masked_fill(sign == -1, math.nan)
