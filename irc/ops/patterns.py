"""Factories of regular patterns: identities, evenly spaced numbers and one-hot rows."""

from __future__ import annotations

from collections.abc import Callable
from itertools import product
from typing import Any

from irc.ir.dtypes import DType
from irc.ir.nodes import Value
from irc.ir.op import Script
from irc.ir.types import Type, tensor
from irc.ops.creation import MADE, OPTIONS, made_of_rank
from irc.ops.promotion import dtype_or
from irc.ops.registry import declare, decomposition, unary
from irc.script import Tensor, aten, is_tensor


def _offsets(rows: int, columns: int, device: Any) -> Tensor:
    """How far each element of a matrix lies above its diagonal."""
    return aten.arange(columns, device=device) - aten.arange(rows, device=device).unsqueeze(1)


@decomposition(
    f"aten::eye(SymInt n, *, {OPTIONS}) -> Tensor",
    f"aten::eye.m(SymInt n, SymInt m, *, {OPTIONS}) -> Tensor",
    typing=made_of_rank(2),
    samples="3; 0; 2, 3, dtype=4",
    **MADE,
)
def eye(*args: Any) -> Tensor:
    sizes, (dtype, _, device, _) = args[:-4], args[-4:]
    return (_offsets(sizes[0], sizes[-1], device) == 0).to(dtype_or(dtype))


def _triangle_indices(name: str) -> None:
    is_lower = name == "tril"

    @decomposition(
        f"aten::{name}_indices(int row, int col, int offset=0, *, "
        f"{OPTIONS.replace('dtype=None', 'dtype=4')}) -> Tensor",
        typing=made_of_rank(2, DType.Long),
        samples="3, 4; 3, 2, -1",
        **MADE,
    )
    def indices(row: int, col: int, offset: int, dtype: Any, _: Any, device: Any, pin: Any) -> Any:
        offsets = _offsets(row, col, device)
        inside = offsets <= offset if is_lower else offsets >= offset
        return inside.nonzero().t().contiguous().to(dtype_or(dtype, DType.Long))


_triangle_indices("tril")
_triangle_indices("triu")


def _evenly_spaced(start: Tensor, end: Tensor, steps: int, device: Any) -> Tensor:
    """Each half is measured from its own end, so that both ends are exact."""
    step = (end - start) / max(steps - 1, 1)
    index = aten.arange(steps, dtype=DType.Double, device=device)
    is_early = index < max(steps // 2, 1)
    return aten.where(is_early, index * step + start, (index - (steps - 1)) * step + end)


def _spaced(name: str, *more: str, samples: str) -> Callable[[Script], None]:
    def declared(script: Script) -> None:
        for first, last in product(("Tensor", "Scalar"), repeat=2):
            by_tensor = "Tensor" in (first, last)  # PyTorch refuses the gradient of such an end.
            declare(
                f"aten::{name}{f'.{first}_{last}' * by_tensor}({first} start, {last} end, "
                f"{', '.join(['int steps', *more])}, *, {OPTIONS}) -> Tensor",
                decomposition=script,
                typing=made_of_rank(1),
                samples=f"T(), T(), 3; T(), 2, 4; 0.5, T(), 2; 1, 2, 1; 0, 1, 0; {samples}",
                **MADE | {"differentiable": by_tensor},
            )

    return declared


def _as_double(end: Any, device: Any) -> Tensor:
    if is_tensor(end):
        return end.to(device, DType.Double, False, False)
    return aten.full([], end, dtype=DType.Double, device=device)


@_spaced("linspace", samples="-1, 2.5, 6, dtype=7; 0.5, 9.5, 4, dtype=4")
def linspace(start: Any, end: Any, steps: int, dtype: Any, _: Any, device: Any, pin: Any) -> Tensor:
    first, last = _as_double(start, device), _as_double(end, device)
    if dtype is not None and dtype <= DType.Long:
        first, last = first.trunc(), last.trunc()
    return _evenly_spaced(first, last, steps, device).to(dtype_or(dtype))


@_spaced("logspace", "float base=10.0", samples="-1, 2, 5, 2.0, dtype=7")
def logspace(start: Any, end: Any, steps: int, base: float, *options: Any) -> Tensor:
    dtype, _, device, _ = options
    first, last = _as_double(start, device), _as_double(end, device)
    return aten.pow(base, _evenly_spaced(first, last, steps, device)).to(dtype_or(dtype))


def _one_hot_type(self: Value, _: Value) -> Type:
    return tensor(DType.Long, None if self.type.shape is None else (*self.type.shape, None))


@decomposition(
    unary("one_hot", "int num_classes=-1"),
    typing=_one_hot_type,
    samples="I(2, 3); L(1), 4; I(0), 2",
    **MADE,
)
def one_hot(self: Tensor, num_classes: int) -> Tensor:
    count = int(self.max()) + 1 if num_classes == -1 else num_classes
    return self.new_zeros(self.size() + [count]).scatter(-1, self.unsqueeze(-1), 1)


@declare(
    "aten::fill_diagonal_(Tensor(a!) self, Scalar fill_value, bool wrap=False) -> Tensor(a!)"
).functional
def with_diagonal(self: Tensor, value: float, wrap: bool) -> Tensor:
    step = 0  # From one element of the diagonal to the next, in row-major order.
    for size in self.size():
        step = step * size + 1
    places = aten.arange(self.numel(), device=self.device).reshape(self.size())
    on_diagonal = places % max(step, 1) == 0
    if not wrap:
        on_diagonal = on_diagonal & (places < step * self.size(-1))
    return self.masked_fill(on_diagonal, value)
