"""Products of tensors that reduce to matrix products and pointwise work."""

from __future__ import annotations

import math

from irc.ir.op import View
from irc.ops.indexing import as_ints
from irc.ops.inference import same_dtype
from irc.ops.products import SCALES, blend
from irc.ops.registry import declare, decomposition, unary
from irc.ops.views import view_schema
from irc.script import Scalar, Tensor, aten, prim


@decomposition(
    unary("addr", "Tensor vec1", "Tensor vec2", SCALES),
    samples="T(3), T(2), T(3), beta=2, alpha=0.5; V([nan]), T(2), T(3), beta=0; "
    "I(2, 3), T(2), T(3), beta=0.5",
)
def addr(self: Tensor, vec1: Tensor, vec2: Tensor, beta: Scalar, alpha: Scalar) -> Tensor:
    product = vec1.outer(vec2)
    dtype = aten.promote_types(self.dtype, product.dtype)
    return blend(self.to(dtype), product.to(dtype), beta, alpha).to(dtype)


@decomposition(
    "aten::bilinear(Tensor input1, Tensor input2, Tensor weight, Tensor? bias=None) -> Tensor",
    typing=same_dtype,
    samples="T(2, 3), T(2, 4), T(2, 3, 4), T(2); T(3), T(2), T(1, 3, 2); "
    "T(0, 2), T(0, 2), T(3, 2, 2)",
)
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    halfway = aten.tensordot(input1, weight, [-1], [1])
    product = (halfway @ input2.unsqueeze(-1)).select(-1, 0)
    return product if bias is None else product + bias


@decomposition(
    unary("tensordot", "Tensor other", "int[] dims_self", "int[] dims_other"),
    samples="T(2, 3, 4), T(4, 2, 2), [-1, 0], [0, 2]; T(2), T(3), [], []; T(), T(), [], []; "
    "T(2, 1), T(3, 2), [1], [0]; T(2, 0), T(0, 3), [1], [0]",
)
def tensordot(self: Tensor, other: Tensor, dims_self: list[int], dims_other: list[int]) -> Tensor:
    summed = prim.BroadcastSizes(
        [self.size(dim) for dim in dims_self], [other.size(dim) for dim in dims_other]
    )
    left, rows = _as_matrix(self, dims_self, summed)
    right, columns = _as_matrix(other, dims_other, summed)
    return left.mm(right.t()).reshape(rows + columns)


def _as_matrix(self: Tensor, dims: list[int], sizes: list[int]) -> tuple[Tensor, list[int]]:
    """The matrix whose columns run over `dims`, broadcast to `sizes`. Also the other sizes."""
    moved = self.movedim(dims, [place - len(dims) for place in range(len(dims))])
    others = moved.size()[: self.dim() - len(dims)]
    return moved.expand(others + sizes).reshape([math.prod(others), math.prod(sizes)]), others


@decomposition(unary("inner", "Tensor other"), samples="T(2, 3), T(2, 2, 3); T(), T(2); T(3), T(3)")
def inner(self: Tensor, other: Tensor) -> Tensor:
    if self.dim() == 0 or other.dim() == 0:
        return self * other
    return aten.tensordot(self, other, [-1], [-1])


@decomposition(unary("kron", "Tensor other"), samples="T(2, 3), T(2, 1, 2); T(), T(); T(0), I(2)")
def kron(self: Tensor, other: Tensor) -> Tensor:
    rank = max(self.dim(), other.dim())
    coarse = [1] * (rank - self.dim()) + self.size()
    fine = [1] * (rank - other.dim()) + other.size()
    blocks = self.reshape([n for size in coarse for n in (size, 1)])
    within = other.reshape([n for size in fine for n in (1, size)])
    return (blocks * within).reshape([a * b for a, b in zip(coarse, fine)])


@decomposition(
    view_schema("linalg_diagonal", "*", "int offset=0", "int dim1=-2", "int dim2=-1"),
    view=View.PART,
    samples="T(2, 3, 4); T(3, 2, 4), offset=1, dim1=0",
)
def linalg_diagonal(self: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    return self.diagonal(offset, dim1, dim2)


@decomposition(
    "aten::linalg_vecdot(Tensor x, Tensor y, *, int dim=-1) -> Tensor",
    samples="T(2, 3), T(3); T(2, 3), T(2, 1), dim=0",
)
def vecdot(x: Tensor, y: Tensor, dim: int) -> Tensor:
    return (x * y).sum([dim])


@decomposition(
    unary("linalg_cross", "Tensor other", "*", "int dim=-1"),
    typing=same_dtype,
    samples="T(2, 3), T(1, 3); T(3, 2), T(3, 2), dim=0",
)
def linalg_cross(self: Tensor, other: Tensor, dim: int) -> Tensor:
    if (self.size(dim) != 3) | (other.size(dim) != 3):
        raise RuntimeError("a cross product needs vectors of length 3")
    return (self * other.roll([-1], [dim]) - self.roll([-1], [dim]) * other).roll([-1], [dim])


@decomposition(
    unary("cross", "Tensor other", "int? dim=None"),
    typing=same_dtype,
    samples="T(2, 3, 3), T(2, 3, 3); T(3, 3), T(3, 3), -1",
)
def cross(self: Tensor, other: Tensor, dim: int | None) -> Tensor:
    return aten.linalg_cross(self, other, dim=self.size().index(3) if dim is None else int(dim))


@decomposition(
    "aten::linalg_multi_dot(Tensor[] tensors) -> Tensor",
    "aten::chain_matmul(Tensor[] matrices) -> Tensor",
    samples="[T(2, 3), T(3, 4), T(4, 1)]; [T(1, 2), T(2, 0), T(0, 3)]",
)
def multi_dot(tensors: list[Tensor]) -> Tensor:
    """Starts from the thinner end, which keeps each partial product thin."""
    first, last = tensors[0], tensors[-1]
    if len(tensors) == 1:
        return first.clone()
    if last.dim() == 1 or (first.dim() == 2 and last.size(1) < first.size(0)):
        for factor in reversed(tensors[:-1]):
            last = factor @ last
        return last
    for factor in tensors[1:]:
        first = first @ factor
    return first


def _powers(x: Tensor, count: int | None) -> Tensor:
    x = x.unsqueeze(0) if x.dim() == 0 else x
    columns = x.size(-1) if count is None else int(count)
    factors = aten.where(aten.arange(columns, device=x.device) == 0, x.new_ones([]), x[..., None])
    return factors.cumprod(-1)


declare(
    "aten::linalg_vander(Tensor x, *, SymInt? N=None) -> Tensor",
    decomposition=_powers,
    samples="T(2, 3); V([0.0, 2.0]), N=4; I(3), N=2",
)


@decomposition(
    "aten::vander(Tensor x, int? N=None, bool increasing=False) -> Tensor",
    samples="I(3); I(2), 4, True; I(2), 0",
)
def vander(x: Tensor, count: int | None, increasing: bool) -> Tensor:
    powers = _powers(x, count)
    return powers if increasing else powers.flip([-1])


@decomposition(
    unary(
        "_grouped_mm", "Tensor mat2", "Tensor? offs=None", "Tensor? bias=None", "int? dtype=None"
    ),
    typing=same_dtype,
    fixed=("offs",),
    samples="F(2, 4, 4), F(2, 4, 8); F(8, 4), F(3, 4, 8), L([3, 3, 8]).int();"
    "F(2, 4, 8), F(8, 12), L([4, 12]).int(); F(4, 12), F(12, 8), L([4, 12]).int()",
)
def grouped_mm(self: Tensor, mat2: Tensor, offs: Tensor, bias: Tensor, dtype: int | None) -> Tensor:
    """One product for each group. `offs` says where the groups of a matrix operand end."""
    if bias is not None or (dtype is not None and dtype != self.dtype):
        raise NotImplementedError("_grouped_mm with a bias or another dtype is not supported")
    if offs is None:
        return self.bmm(mat2)
    ends = as_ints(offs)
    spans = zip(range(len(ends)), [0] + ends, ends)
    if mat2.dim() == 3:
        rows = aten.cat([self[start:end] @ mat2[i] for i, start, end in spans])
        return aten.constant_pad_nd(rows, [0, 0, 0, self.size(0) - ends[-1]])
    if self.dim() == 3:
        columns = aten.cat([self[i] @ mat2[:, start:end] for i, start, end in spans], 1)
        return aten.constant_pad_nd(columns, [0, mat2.size(1) - ends[-1]])
    return aten.stack([self[:, start:end] @ mat2[start:end] for _, start, end in spans])
