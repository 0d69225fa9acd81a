"""Spells our updates with PyTorch's pure ops, for graphs that may not write."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from irc.ir.builder import Builder
from irc.ir.deadcode import without_dead_code
from irc.ir.emitter import constant
from irc.ir.nodes import Graph, Node, Value, literal
from irc.ir.op import TABLE
from irc.ir.rewrite import Rewriter, rewrite
from irc.ops.copies import Step, decode, encode, follow
from irc.script import Tensor, aten, macro
from irc.script.templates import Expands, run_script

_SCATTERED = ("aten::select", "aten::slice", "aten::diagonal")
_follow = macro(follow)


def with_scatters(graph: Graph, expands: Expands | None = None) -> Graph:
    """Needs a functionalized graph. Decomposes the ops that it `expands` in what it adds."""

    def visit(node: Node, out: Rewriter) -> Sequence[Value]:
        if node.kind == "irc::overwrite":
            return run_script(out, _overwritten, node.inputs, expands)
        return (
            (_pure_put(out, node.inputs, expands),) if node.kind == "irc::put" else out.keep(node)
        )

    if not graph.uses("irc::put", "irc::overwrite"):
        return graph
    return without_dead_code(rewrite(graph, visit))


def _pure_put(out: Builder, operands: Sequence[Value], expands: Expands | None) -> Value:
    base, value, accumulate, *path = operands
    views, steps = [base], list(decode(*path))
    for kind, args in steps:
        views += run_script(out, _view, (views[-1], *_path((kind, args))), expands)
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
        return run_script(out, _view, (value, *_path(step)), expands)[0]
    return run_script(out, _by_position, (outer, value, *_path(step)), expands)[0]


def _path(step: Step) -> list[Value]:
    return [v if isinstance(v, Value) else literal(v) for v in encode([step])]


def _view(base: Tensor, *path: Any) -> Tensor:
    return _follow(base, *path)


def _by_position(outer: Tensor, value: Tensor, *path: Any) -> Tensor:
    positions = aten.arange(outer.numel(), device=outer.device).reshape(outer.size())
    return outer.flatten().index_put([_follow(positions, *path)], value).reshape(outer.size())


def _overwritten(self: Tensor, value: Tensor) -> Tensor:
    """The values of `value`, with the history of `self`."""
    if not self.is_floating_point():
        return value.detach()
    return value.detach() + aten.where(self.isfinite(), self - self.detach(), 0.0)
