"""Products of matrices and vectors. `matmul` is the one primitive among them."""

from __future__ import annotations

from typing import Any

from irc.ir.builder import Builder
from irc.ir.dtypes import DType
from irc.ir.nodes import Value
from irc.ir.op import Layout
from irc.ir.types import Shape, Type, tensor
from irc.ops.gradients import fitted, summed_to
from irc.ops.inference import broadcast, common_dtype
from irc.ops.registry import decomposition, rule, unary
from irc.script import Rule, Scalar, Tensor, known, macro, original

SCALES = "*, Scalar beta=1, Scalar alpha=1"
_known_matrix = known(lambda type_: type_.rank == 2)


def agreed_dtype(*operands: Value) -> DType | None:
    """The dtype of operands that must all have the same one."""
    return next((v.type.dtype for v in operands if v.type.dtype is not None), None)


def _product_shape(left: Shape | None, right: Shape | None) -> Shape | None:
    if not left or not right:
        return None
    batch = broadcast([left[:-2], right[:-2]]) or ()
    return batch + left[-2:-1] + (right[-1:] if right[1:] else ())


def _of_ranks(left_rank: int, right_rank: int) -> Any:
    """Typing for a product whose factors, the last tensor operands, must have these ranks."""

    def typing(*operands: Value) -> Type:
        left, right = [v for v in operands if v.type.holds_tensor][-2:]
        shapes = left.type.shape or (None,) * left_rank, right.type.shape or (None,) * right_rank
        return tensor(agreed_dtype(left, right), _product_shape(*shapes))

    return typing


@macro
def as_rows(out: Builder, self: Value) -> Value:
    """A matrix whose rows lie along the last dimension. `reshape(-1, n)` would fail for n = 0."""
    rank = self.type.rank
    if rank is None or rank < 2:
        self = out.call("aten::unsqueeze", self, 0)
    return self if rank in (1, 2) else out.call("aten::flatten", self, 0, -2, name="rows")


@rule(
    unary("matmul", "Tensor other"),
    typing=lambda a, b: tensor(agreed_dtype(a, b), _product_shape(a.type.shape, b.type.shape)),
    uniform=True,
    samples="T(3), T(3); T(2, 3), T(3); T(3), T(3, 2); T(2, 3), T(3, 4); T(2, 4, 3), T(3); "
    "T(3), T(2, 3, 4); T(2, 4, 3), T(3, 2); T(4, 3), T(2, 3, 2); T(2, 1, 2, 3), T(3, 3, 2); "
    "T(2, 2, 0), T(0, 3); T(0, 2, 3), T(3); H(2, 3), H(3, 2); I(2, 3), I(3)",
)
def matmul(self: Tensor, other: Tensor) -> Rule:
    def backward(grad: Tensor) -> tuple[Tensor, Tensor]:
        if other.dim() == 2:
            return grad @ other.t(), as_rows(self).t().mm(as_rows(grad))
        if other.dim() == 1:
            return grad.unsqueeze(-1) * other, grad.flatten() @ as_rows(self)
        if self.dim() == 1:
            row = grad.unsqueeze(-2)
            return summed_to(row @ other.mT, self), self.unsqueeze(-1) * row
        if _known_matrix(self):  # One product, in place of a matrix for each of the batch.
            return as_rows(grad.mT).t().mm(as_rows(other.mT)), self.t() @ grad
        return summed_to(grad @ other.mT, self), summed_to(self.mT @ grad, other)

    return original(), backward


@decomposition(unary("linalg_matmul", "Tensor other"), samples="T(2, 3), T(3)")
def linalg_matmul(self: Tensor, other: Tensor) -> Tensor:
    return self @ other


# Products of fixed ranks. Each `_*_gradients` script gives the gradients of the two factors.


def _mm_gradients(grad: Tensor, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    return grad.mm(right.t()), left.t().mm(grad)


def _bmm_gradients(grad: Tensor, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    return grad.bmm(right.mT), left.mT.bmm(grad)


def _mv_gradients(grad: Tensor, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    return grad.outer(right), left.t().mv(grad)


def _dot_gradients(grad: Tensor, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    return grad * right, grad * left


def _scaled(self: Tensor, factor: Scalar) -> Tensor:
    """BLAS-like ops convert their factors to the tensor's dtype."""
    return self * factor if self.is_floating_point() else self * int(factor)


def blend(self: Tensor, product: Tensor, beta: Scalar, alpha: Scalar) -> Tensor:
    """`beta * self + alpha * product`. With `beta` zero, not even a NaN of `self` shows."""
    if beta == 0:
        return _scaled(product, alpha)
    return _scaled(product, alpha) + _scaled(self, beta)


def _declare_product(schema: str, ranks: tuple[int, int], gradients: Any, samples: str) -> None:
    @rule(schema, typing=_of_ranks(*ranks), uniform=True, samples=samples)
    def product(self: Tensor, other: Tensor) -> Rule:
        def backward(grad: Tensor) -> Any:
            return gradients(grad, self, other)

        return original(), backward

    @product.decomposition
    def as_matmul(self: Tensor, other: Tensor) -> Tensor:
        return self @ other


def _declare_sum(schema: str, ranks: tuple[int, int], gradients: Any, samples: str) -> None:
    """Declare an op that adds a product to its first operand."""

    @rule(schema, typing=_of_ranks(*ranks), uniform=True, samples=samples)
    def add_product(self: Tensor, left: Tensor, right: Tensor, beta: Scalar, alpha: Scalar) -> Rule:
        def backward(grad: Tensor) -> Any:
            left_grad, right_grad = gradients(grad * alpha, left, right)
            return summed_to(grad, self) * beta, left_grad, right_grad

        return original(), backward

    @add_product.decomposition
    def as_matmul(self: Tensor, left: Tensor, right: Tensor, beta: Scalar, alpha: Scalar) -> Tensor:
        return blend(self, left @ right, beta, alpha)


_declare_product(
    unary("mm", "Tensor mat2"), (2, 2), _mm_gradients, "T(2, 3), T(3, 4); T(2, 0), T(0, 3)"
)
_declare_product(unary("bmm", "Tensor mat2"), (3, 3), _bmm_gradients, "T(2, 2, 3), T(2, 3, 4)")
_declare_product(unary("mv", "Tensor vec"), (2, 1), _mv_gradients, "T(2, 3), T(3); T(0, 2), T(2)")
_declare_product(unary("dot", "Tensor tensor"), (1, 1), _dot_gradients, "T(3), T(3); T(0), T(0)")
_declare_product(unary("vdot", "Tensor other"), (1, 1), _dot_gradients, "T(3), T(3)")
_declare_sum(
    unary("addmm", "Tensor mat1", "Tensor mat2", SCALES),
    (2, 2),
    _mm_gradients,
    "T(4), T(2, 3), T(3, 4); T(), T(2, 3), T(3, 2), beta=0.5, alpha=-2; "
    "V([nan]), T(2, 3), T(3, 2), beta=0; I(2), I(2, 2), I(2, 2), beta=2.5",
)
_declare_sum(
    unary("baddbmm", "Tensor batch1", "Tensor batch2", SCALES),
    (3, 3),
    _bmm_gradients,
    "T(2, 1), T(3, 2, 3), T(3, 3, 4), beta=2, alpha=0.5",
)
_declare_sum(
    unary("addmv", "Tensor mat", "Tensor vec", SCALES),
    (2, 1),
    _mv_gradients,
    "T(1), T(2, 3), T(3), beta=2, alpha=0.5",
)


@decomposition(
    unary("addbmm", "Tensor batch1", "Tensor batch2", SCALES),
    samples="T(4), T(3, 2, 3), T(3, 3, 4), beta=2, alpha=0.5; T(), T(0, 2, 3), T(0, 3, 4)",
)
def addbmm(self: Tensor, batch1: Tensor, batch2: Tensor, beta: Scalar, alpha: Scalar) -> Tensor:
    side_by_side, stacked = batch1.transpose(0, 1).flatten(1), batch2.flatten(0, 1)
    return self.addmm(side_by_side, stacked, beta=beta, alpha=alpha)


def _linear_type(input: Value, weight: Value, bias: Value) -> Type:
    transposed = weight.type.shape and weight.type.shape[::-1]
    return tensor(agreed_dtype(input, weight), _product_shape(input.type.shape, transposed))


@rule(
    "aten::linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor",
    typing=_linear_type,
    uniform=True,
    samples="T(2, 3), T(4, 3), T(4); T(3), T(4, 3), T(4); T(2, 2, 3), T(4, 3); T(2, 3), T(3); "
    "T(3), T(3); T(2, 2, 3), T(3); T(2, 0), T(4, 0), T(4); T(2, 3), T(4, 3), T(2, 1); "
    "T(2, 2, 3), T(4, 3), F(2, 4)",
)
def linear(input: Tensor, weight: Tensor, bias: Tensor | None) -> Rule:
    def backward(grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        bias_grad = fitted(grad, bias)
        if _known_matrix(weight):
            return grad @ weight, as_rows(grad).t().mm(as_rows(input)), bias_grad
        # The weight may be a vector. Taking it as a matrix of one row spares a test of its rank.
        size = ([1] + weight.size())[-2:]
        grad = grad.reshape(input.size()[:-1] + [size[0]])
        weight_grad = as_rows(grad).t().mm(as_rows(input))
        return grad @ weight.reshape(size), weight_grad.reshape(weight.size()), bias_grad

    return original(), backward


@linear.decomposition
def linear_as_matmul(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product = input @ weight.t()
    return product if bias is None else (product + bias).to(product.dtype)


@decomposition(
    unary("outer", "Tensor vec2"),
    unary("ger", "Tensor vec2"),
    typing=lambda a, b: tensor(common_dtype((a, b)), (None, None)),
    layout=Layout.FOLLOWS,
    samples="T(2), T(3); F(2), T(0); I(2), T(2)",
)
def outer(self: Tensor, vec2: Tensor) -> Tensor:
    return self.unsqueeze(1) * vec2
