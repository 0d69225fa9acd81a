"""Finite differences, and integration by the trapezoid rule."""

from __future__ import annotations

from typing import Any

from irc.ir import types
from irc.ir.dtypes import DType
from irc.ir.op import Layout
from irc.ir.types import tensor
from irc.ops.indexing import lying_along
from irc.ops.inference import of_rank
from irc.ops.promotion import as_float
from irc.ops.reducing import listed
from irc.ops.registry import declare, decomposition, unary
from irc.script import Tensor, aten, is_list, is_tensor, some


def _steps(self: Tensor, dim: int) -> Tensor:
    later, earlier = self.slice(dim, 1), self.slice(dim, 0, -1)
    return later != earlier if self.dtype == DType.Bool else later - earlier


@decomposition(
    unary("diff", "int n=1", "int dim=-1", "Tensor? prepend=None", "Tensor? append=None"),
    typing=lambda self, *_: tensor(None, of_rank(self.type.rank)),
    layout=Layout.FOLLOWS,
    samples="T(2, 4); T(3, 2), 2, 0, T(1, 2), T(2, 2); T(2), 3; B(4); T(3), 0, 0, T(1)",
)
def diff(self: Tensor, n: int, dim: int, prepend: Tensor, append: Tensor) -> Tensor:
    if n == 0:
        return self.clone()
    if prepend is not None:
        self = aten.cat([some(prepend), self], dim)
    if append is not None:
        self = aten.cat([self, some(append)], dim)
    for _ in range(n):
        self = _steps(self, dim)
    return self


def _doubled_areas(y: Tensor, x: Any, dim: int) -> Tensor:
    """`x` is a spacing, a vector of positions, or positions that broadcast against `y`."""
    if is_tensor(x):
        if x.dim() == 1:
            x = lying_along(x, y, dim)
        x = _steps(x.reshape([1] * (y.dim() - x.dim()) + x.size()), dim)
    return (y.slice(dim, 0, -1) + y.slice(dim, 1)) * x


def _integral(name: str, spacing: str = "Scalar dx=1") -> tuple[str, str]:
    return (
        f"aten::{name}.x(Tensor y, Tensor x, *, int dim=-1) -> Tensor",
        f"aten::{name}.dx(Tensor y, *, {spacing}, int dim=-1) -> Tensor",
    )


_CURVES = "T(2, 3); T(3, 2), dx=0.5, dim=0; T(3, 2), T(3), dim=0; T(2, 2, 3), T(2, 3); T(1), T(1)"


@decomposition(*_integral("trapezoid"), *_integral("trapz", "float dx=1.0"), samples=_CURVES)
def trapezoid(y: Tensor, x: Any, dim: int) -> Tensor:
    at = dim % y.dim()
    return _doubled_areas(y, x, at).sum([at]) / 2


@decomposition(*_integral("cumulative_trapezoid"), samples=_CURVES)
def cumulative_trapezoid(y: Tensor, x: Any, dim: int) -> Tensor:
    at = dim % y.dim()
    return _doubled_areas(y, x, at).cumsum(at) / 2


def _slopes(self: Tensor, spacing: Any, dim: int, edge_order: int) -> Tensor:
    """At each point, the slope of the parabola through it and its neighbours."""
    if is_tensor(spacing):
        widths = lying_along(_steps(spacing, 0), self, dim)
    else:
        widths = lying_along(self.new_full([self.size(dim) - 1], spacing), self, dim)
    chords = _steps(self, dim) / widths
    before, after = widths.slice(dim, 0, -1), widths.slice(dim, 1)
    bends = _steps(chords, dim) / (before + after)
    first, last = chords.slice(dim, 0, 1), chords.slice(dim, -1)
    if edge_order == 2:
        first = first - bends.slice(dim, 0, 1) * before.slice(dim, 0, 1)
        last = last + bends.slice(dim, -1) * after.slice(dim, -1)
    return aten.cat([first, chords.slice(dim, 0, -1) + bends * before, last], dim)


def _gradient(self: Tensor, spacing: Any, dim: Any, edge_order: int) -> list[Tensor]:
    if is_list(dim):
        dims = dim
    else:
        dims = list(range(self.dim())) if dim is None else listed(dim)
    if not is_list(spacing):
        spacing = [1.0 if spacing is None else float(spacing)] * len(dims)
    return [_slopes(as_float(self), step, at, edge_order) for at, step in zip(dims, spacing)]


def _gradient_schema(overload: str, *parameters: str) -> str:
    listed = ", ".join(parameters)
    return f"aten::gradient.{overload}(Tensor self, *, {listed}, int edge_order=1) -> Tensor[]"


_SLOPES: dict[str, Any] = {"typing": lambda self, *_: types.list_of(tensor(None, self.type.shape))}

declare(
    _gradient_schema("scalarint", "Scalar? spacing=None", "int? dim=None"),
    _gradient_schema("scalararray", "Scalar spacing", "int[] dim"),
    _gradient_schema("scalarrayint", "Scalar[] spacing", "int? dim=None"),
    _gradient_schema("scalarrayarray", "Scalar[] spacing", "int[] dim"),
    _gradient_schema("tensorarrayint", "Tensor[] spacing", "int? dim=None"),
    _gradient_schema("tensorarray", "Tensor[] spacing", "int[] dim"),
    decomposition=_gradient,
    samples="T(2, 4); T(4), spacing=0.5, dim=0, edge_order=2; T(3, 2), spacing=2, dim=[-1]; "
    "T(3, 2), spacing=[0.5, 2]; T(3, 2), spacing=[0.5, 2], dim=[0, 1]; "
    "T(4), spacing=[T(4, low=1).cumsum(0)], edge_order=2; "
    "T(2, 3), spacing=[T(3, low=1).cumsum(0)], dim=[1]",
    **_SLOPES,
)


@decomposition(_gradient_schema("array", "int[] dim"), samples="T(3, 2), dim=[1, 0]", **_SLOPES)
def gradient_along(self: Tensor, dim: list[int], edge_order: int) -> list[Tensor]:
    return _gradient(self, None, dim, edge_order)
