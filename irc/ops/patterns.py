"""Factories of regular patterns: identities, evenly spaced numbers and one-hot rows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from irc.ir.dtypes import DType
from irc.ir.nodes import Value
from irc.ir.op import Script
from irc.ir.types import Type, tensor
from irc.ops.creation import MADE, OPTIONS
from irc.ops.inference import dtype_from
from irc.ops.registry import Declaration, decomposition, unary
from irc.script import Tensor, aten


def _of_rank(rank: int, default: DType = DType.Float) -> Any:
    return lambda *operands: tensor(dtype_from(operands[-4], default), (None,) * rank)


def _as_asked(made: Tensor, dtype: int | None, default: int = DType.Float) -> Tensor:
    return made.to(default if dtype is None else int(dtype))


def _offsets(rows: int, columns: int, device: Any) -> Tensor:
    """How far each element of a matrix lies above its diagonal."""
    return aten.arange(columns, device=device) - aten.arange(rows, device=device).unsqueeze(1)


@decomposition(
    f"aten::eye(SymInt n, *, {OPTIONS}) -> Tensor",
    f"aten::eye.m(SymInt n, SymInt m, *, {OPTIONS}) -> Tensor",
    typing=_of_rank(2),
    samples="3; 0; 2, 3, dtype=4",
    **MADE,
)
def eye(*args: Any) -> Tensor:
    sizes, (dtype, _, device, _) = args[:-4], args[-4:]
    return _as_asked(_offsets(sizes[0], sizes[-1], device) == 0, dtype)


def _triangle_indices(name: str) -> None:
    is_lower = name == "tril"

    @decomposition(
        f"aten::{name}_indices(int row, int col, int offset=0, *, "
        f"{OPTIONS.replace('dtype=None', 'dtype=4')}) -> Tensor",
        typing=_of_rank(2, DType.Long),
        samples="3, 4; 3, 2, -1",
        **MADE,
    )
    def indices(row: int, col: int, offset: int, dtype: Any, _: Any, device: Any, pin: Any) -> Any:
        offsets = _offsets(row, col, device)
        inside = offsets <= offset if is_lower else offsets >= offset
        return _as_asked(inside.nonzero().t().contiguous(), dtype, DType.Long)


_triangle_indices("tril")
_triangle_indices("triu")


def _evenly_spaced(start: float, end: float, steps: int, device: Any) -> Tensor:
    """Each half is measured from its own end, so that both ends are exact."""
    step = (end - start) / max(steps - 1, 1)
    index = aten.arange(steps, dtype=DType.Double, device=device)
    is_early = index < max(steps // 2, 1)
    return aten.where(is_early, index * step + start, (index - (steps - 1)) * step + end)


def _spaced(name: str, *more: str, samples: str) -> Callable[[Script], Declaration]:
    kinds = ("Tensor", "Scalar")
    return decomposition(
        *(
            f"aten::{name}{f'.{first}_{last}' * ('Tensor' in (first, last))}({first} start, "
            f"{last} end, {', '.join(['int steps', *more])}, *, {OPTIONS}) -> Tensor"
            for first in kinds
            for last in kinds
        ),
        typing=_of_rank(1),
        samples=f"T(), T(), 3; T(), 2, 4; 0.5, T(), 2; 1, 2, 1; 0, 1, 0; {samples}",
        **MADE,
    )


@_spaced("linspace", samples="-1, 2.5, 6, dtype=7; 0.5, 9.5, 4, dtype=4")
def linspace(start: Any, end: Any, steps: int, dtype: Any, _: Any, device: Any, pin: Any) -> Tensor:
    first, last = float(start), float(end)
    if dtype is not None and dtype <= DType.Long:
        first, last = float(int(first)), float(int(last))
    return _as_asked(_evenly_spaced(first, last, steps, device), dtype)


@_spaced("logspace", "float base=10.0", samples="-1, 2, 5, 2.0, dtype=7")
def logspace(start: Any, end: Any, steps: int, base: float, *options: Any) -> Tensor:
    dtype, _, device, _ = options
    return _as_asked(aten.pow(base, _evenly_spaced(float(start), float(end), steps, device)), dtype)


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
