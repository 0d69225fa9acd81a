"""The inner ops that `run_decompositions()` leaves in an export, in terms of the public ones."""

from __future__ import annotations

from typing import Any

from irc.ops.creation import OPTIONS
from irc.ops.distances import ALWAYS_PRODUCT
from irc.ops.matrices import CHECK
from irc.ops.registry import decomposition
from irc.ops.views import inverse_permutation
from irc.script import Tensor, aten

_FACTORS = "Tensor LU, Tensor pivots"


def _factors(matrix: Tensor) -> Any:
    """Working data, which only PyTorch's own derivatives read."""
    return aten.linalg_lu_factor_ex(matrix.detach())[:2]


@decomposition(
    f"aten::_linalg_det(Tensor A) -> (Tensor result, {_FACTORS})", results=1, samples="SPD(2, 3, 3)"
)
def det(matrix: Tensor) -> Any:
    return aten.linalg_det(matrix), *_factors(matrix)


@decomposition(
    f"aten::_linalg_slogdet(Tensor A) -> (Tensor sign, Tensor logabsdet, {_FACTORS})",
    results=2,
    samples="SPD(2, 3, 3)",
)
def slogdet(matrix: Tensor) -> Any:
    return *aten.linalg_slogdet(matrix), *_factors(matrix)


@decomposition(
    f"aten::_linalg_solve_ex(Tensor A, Tensor B, *, bool left=True, {CHECK})"
    f" -> (Tensor result, {_FACTORS}, Tensor info)",
    results=1,
    samples="SPD(3, 3), T(3); SPD(3, 3), T(2, 3), left=False",
)
def solve(matrix: Tensor, side: Tensor, left: bool, check_errors: bool) -> Any:
    solution, info = aten.linalg_solve_ex(matrix, side, left=left, check_errors=check_errors)
    return solution, *_factors(matrix), info


@decomposition(
    "aten::_linalg_svd(Tensor A, bool full_matrices=False, bool compute_uv=True, *, "
    "str? driver=None) -> (Tensor U, Tensor S, Tensor Vh)",
    samples="T(1, 1)",
)
def svd(matrix: Tensor, full_matrices: bool, compute_uv: bool, driver: str | None) -> Any:
    if compute_uv:
        return aten.linalg_svd(matrix, full_matrices, driver=driver)
    return matrix.new_zeros([0]), aten.linalg_svdvals(matrix, driver=driver), matrix.new_zeros([0])


@decomposition(
    'aten::_linalg_eigh(Tensor A, str UPLO="L", bool compute_v=True)'
    " -> (Tensor eigenvalues, Tensor eigenvectors)",
    samples="SPD(2, 1, 1)",
)
def eigh(matrix: Tensor, triangle: str, compute_v: bool) -> Any:
    values, vectors = aten.linalg_eigh(matrix, triangle)
    return values, vectors if compute_v else matrix.new_zeros([0])


@decomposition(
    "aten::_linalg_check_errors(Tensor info, str api_name, *, bool is_matrix) -> ()", effect=True
)
def check_errors(info: Tensor, api_name: str, is_matrix: bool) -> tuple[()]:
    if bool(info.any()):
        raise RuntimeError(f"{api_name}: a matrix is singular, or not positive definite")
    return ()


@decomposition("aten::_euclidean_dist(Tensor x1, Tensor x2) -> Tensor", samples="T(2, 3), T(4, 3)")
def euclidean_dist(x1: Tensor, x2: Tensor) -> Tensor:
    return aten.cdist(x1, x2, 2.0, ALWAYS_PRODUCT)


@decomposition(
    "aten::log_sigmoid_forward(Tensor self) -> (Tensor output, Tensor buffer)",
    results=1,
    samples="T(2, 3)",
)
def log_sigmoid(self: Tensor) -> Any:
    return aten.log_sigmoid(self), (-self.detach().abs()).exp()


@decomposition(
    f"aten::empty_permuted(SymInt[] size, int[] physical_layout, *, {OPTIONS}) -> Tensor",
    differentiable=False,
)
def empty_permuted(
    size: list[int], order: list[int], dtype: Any, _: Any, device: Any, pin: Any
) -> Tensor:
    stored = aten.zeros([size[dim] for dim in order], dtype=dtype, device=device)
    return stored.permute(inverse_permutation(order))


@decomposition(
    "aten::_trilinear(Tensor i1, Tensor i2, Tensor i3, int[] expand1, int[] expand2, "
    "int[] expand3, int[] sumdim, int unroll_dim=1) -> Tensor",
    samples="T(2, 3), T(4, 3, 5), T(2, 5), [1, 3], [0], [1, 2], [2, 3]",
)
def trilinear(first: Tensor, weight: Tensor, second: Tensor, *dims: Any) -> Tensor:
    if not (dims[0] == [1, 3] and dims[1] == [0] and dims[2] == [1, 2] and dims[3] == [2, 3]):
        raise NotImplementedError("_trilinear is supported only as `bilinear` uses it")
    return aten.bilinear(first, second, weight)
