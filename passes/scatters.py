"""Spells our updates with PyTorch's pure ops, for graphs that may not write."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from irc.ir.builder import Builder
from irc.ir.emitter import constant
from irc.ir.nodes import Value, literal
from irc.ir.op import TABLE
from irc.ops.copies import Step, decode, encode, follow
from irc.script import Tensor, aten, macro
from irc.script.templates import Expands, run_script

_SCATTERED = ("aten::select", "aten::slice", "aten::diagonal")
_follow = macro(follow)


def pure_put(out: Builder, operands: Sequence[Value], expands: Expands | None) -> Value:
    base, value, accumulate, *path = operands
    views, steps = [base], list(decode(*path))
    for kind, args in steps:
        views.append(out.call(kind, views[-1], *args))
    (value,) = run_script(
        out, _added if constant(accumulate) else _written, (views.pop(), value), expands
    )
    for step, outer in zip(reversed(steps), reversed(views)):
        value = _undo(out, step, outer, value, expands)
    return value


def _written(view: Tensor, value: Tensor) -> Tensor:
    return value.expand(view.size()).to(view.dtype, False, True)


def _added(view: Tensor, value: Tensor) -> Tensor:
    return (view + value).to(view.dtype)


def _undo(out: Builder, step: Step, outer: Value, value: Value, expands: Expands | None) -> Value:
    kind, args = step
    if kind in _SCATTERED:  # Added as it is: its decomposition would lead back here.
        operands = (outer, value, *args)
        return out.add(
            TABLE.resolve(f"{kind}_scatter", [v.type for v in operands]), operands, (outer,)
        )[0]
    if kind in ("aten::t", "aten::transpose", "irc::assume"):
        return out.call(kind, value, *args)
    path = [v if isinstance(v, Value) else literal(v) for v in encode([step])]
    return run_script(out, _by_position, (outer, value, *path), expands)[0]


def _by_position(outer: Tensor, value: Tensor, *path: Any) -> Tensor:
    positions = aten.arange(outer.numel(), device=outer.device).reshape(outer.size())
    return outer.flatten().index_put([_follow(positions, *path)], value).reshape(outer.size())


def overwritten(self: Tensor, value: Tensor) -> Tensor:
    """The values of `value`, with the history of `self`."""
    if not self.is_floating_point():
        return value.detach()
    return value.detach() + aten.where(self.isfinite(), self - self.detach(), 0.0)
