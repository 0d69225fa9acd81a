"""Ops that address storage directly. Values have no strides, so `passes/strided.py` turns these
into indexing where it can prove that the operand is its storage, in row-major order."""

from __future__ import annotations

from typing import Any

from irc.ir.dtypes import DType
from irc.ir.op import Script
from irc.ops.inference import same, sized_by
from irc.ops.registry import declare, unary
from irc.ops.views import view_schema
from irc.script import Rule, Tensor, aten, internal

_WINDOW = "SymInt[] size, SymInt[] stride, SymInt? storage_offset=None"


def _unknown_layout(*_: Any) -> Rule:
    raise NotImplementedError(
        "it depends on strides that the text does not tell: apply it to a contiguous clone"
    )


declare(
    view_schema("as_strided", _WINDOW),
    unary("as_strided_copy", _WINDOW),
    rule=_unknown_layout,
    typing=sized_by(1),
    samples="T(2, 3), [2, 2], [1, 2]; T(6), [2, 3], [1, 1], 1; T(2), [], [], 1",
)
declare(
    unary("as_strided_scatter", "Tensor src", _WINDOW),
    rule=_unknown_layout,
    typing=same,
    samples="I(2, 3), I(2, low=5), [2], [3], 1",  # PyTorch's gradient for `self` is wrong.
)
declare("aten::storage_offset(Tensor self) -> int", differentiable=False, effect=True)


def _positions(self: Tensor, size: list[int], stride: list[int], offset: int | None) -> Tensor:
    positions = self.new_full([], 0 if offset is None else int(offset), dtype=DType.Long)
    for length, step in zip(size, stride):
        positions = positions.unsqueeze(-1) + aten.arange(length, device=self.device) * step
    return positions


def _window(self: Tensor, *where: Any) -> Tensor:
    return self.take(_positions(self, *where))


declare(
    f"irc::strided(Tensor(a) self, {_WINDOW}) -> Tensor(a)",
    decomposition=_window,
    typing=sized_by(1),
)


def _window_view(self: Tensor, *where: Any) -> Tensor:
    return internal.strided(self, *where)


def _with_window(self: Tensor, src: Tensor, *where: Any) -> Tensor:
    return self.put(_positions(self, *where), src)


# What each op does to such an operand.
ON_ROW_MAJOR: dict[str, Script] = {
    "aten::as_strided": _window_view,
    "aten::as_strided_copy": _window,
    "aten::as_strided_scatter": _with_window,
}
