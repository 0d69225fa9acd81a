"""Runs NumPy's kernels: on stand-ins to learn sizes, and from native code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import numpy as np

import irc.runtime.numpy.kernels  # noqa: F401  Registers the kernels.
from irc.errors import Error
from irc.ir.nodes import Node
from irc.ir.op import Sharing
from irc.runtime.native.statements import Call
from irc.runtime.native.tracing.recording import Recorder
from irc.runtime.native.tracing.storage import Number, leaves
from irc.runtime.native.views import Dtype, Role, Sizes, Unsupported, View, allocate
from irc.runtime.numpy.arrays import KERNELS

MISUSE = (Error, ArithmeticError, LookupError, ValueError, TypeError)


def kernel_of(node: Node) -> Callable[..., Any]:
    kernel = KERNELS.get(repr(node.op)) or KERNELS.get(node.kind)
    if kernel is None:
        raise Unsupported(f"it has {node.kind}")
    return kernel


def substituted(value: Any, array_of: Callable[[View], Any]) -> Any:
    if isinstance(value, list):
        return [substituted(item, array_of) for item in value]
    if isinstance(value, Number):
        return array_of(value.place).item()
    return array_of(value) if isinstance(value, View) else value


def stand_ins(values: list[Any]) -> Any:
    """Arrays and numbers of the right sizes and types, which take no memory."""
    return substituted(values, lambda view: _ones(view.dtype, view.shape))


@lru_cache(256)
def _ones(dtype: Dtype, shape: Sizes) -> Any:
    return np.broadcast_to(np.ones((), dtype), shape)


def call_numpy(out: Recorder, node: Node, given: list[Any]) -> Any:
    """Record a call of the op's kernel. The results' sizes are checked when it runs."""
    op, kernel = node.op, kernel_of(node)
    if op.effect or any(value.type.kind != "Tensor" for value in node.outputs):
        raise Unsupported(f"it has {node.kind}")
    if op.sharing is Sharing.VIEW or node.kind == "aten::nonzero":
        raise Unsupported(f"the result of {node.kind} depends on the data")
    sources = leaves(given)
    written = [given[position] for position in op.writes]
    results = [] if written else _allocate_results(node, kernel, given)

    def function(*arrays: Any) -> None:
        found = kernel(*substituted(given, dict(zip(sources, arrays)).__getitem__))
        targets = arrays[len(sources) + len(written) :]
        for target, result in zip(targets, found if len(targets) > 1 else [found]):
            if (target.shape, target.dtype) != (np.shape(result), result.dtype):
                raise ValueError("the sizes depend on the data")
            target[...] = result

    out.emit(Call(function, tuple(sources), (*written, *results), op.random))
    return results if len(results) != 1 else results[0]


def _allocate_results(node: Node, kernel: Callable[..., Any], given: list[Any]) -> list[View]:
    if node.op.random:  # A trial would use up random numbers.
        if leaves(given):
            raise Unsupported(f"the operands of {node.kind} depend on the run")
        sizes = next(value for value in given if isinstance(value, list))
        empty = kernel(*[[0] if value is sizes else value for value in given])
        return [allocate(empty.dtype, sizes)]
    found = _trial(node, kernel, given)
    parts: Sequence[Any] = found if len(node.outputs) > 1 else [found]
    role = Role.TEMPORARY if node.op.sharing is Sharing.FRESH else Role.STAND_IN
    return [allocate(part.dtype, np.shape(part), role=role) for part in parts]


def _trial(node: Node, kernel: Callable[..., Any], given: list[Any]) -> Any:
    for integer in (0, 1):  # The one is a valid index, and the other a valid divisor or pivot.
        with suppress(*MISUSE), np.errstate(all="ignore"):
            return kernel(*substituted(given, partial(_harmless, integer)))
    raise Unsupported(f"the sizes that {node.kind} gives are not known")


def _harmless(integer: int, view: View) -> Any:
    if view.dtype.kind == "f" and len(view.shape) > 1:  # Matrices that can be inverted.
        return np.broadcast_to(np.eye(*view.shape[-2:], dtype=view.dtype), view.shape).copy()
    return np.full(view.shape, 1 if view.dtype.kind in "fb" else integer, view.dtype)
