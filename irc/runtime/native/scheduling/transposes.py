"""Copies that change the innermost axis. They move square blocks through the registers, which is
several times faster than gathering each element."""

from __future__ import annotations

import attrs

from irc.runtime.native.machine import THREADS, VECTOR_BYTES
from irc.runtime.native.statements import Assign, Block, Transposition, copying
from irc.runtime.native.views import View, allocate, coalesce

_SMALLEST = 2048
_PARALLEL_SIZE = 1 << 17


def transpose_in_blocks(block: Block) -> Block:
    result: Block = []
    for statement in block:
        for inner in statement.blocks():
            transpose_in_blocks(inner)
        if isinstance(statement, Assign) and not statement.combine:
            result += _rewritten(statement)
        else:
            result.append(statement)
    block[:] = result
    return block


def _rewritten(assign: Assign) -> Block:
    target, (first, *_) = assign.target, assign.operands
    if target.size < _SMALLEST:
        return [assign]
    if assign.operation == "copy" and isinstance(first, View) and first.dtype == target.dtype:
        return _blocks(target, first) or [assign]
    result: Block = []
    operands = list(assign.operands)
    for position, source in enumerate(operands):
        if isinstance(source, View) and source.distinct == source.size:
            turned = allocate(source.dtype, source.shape, target.order())
            if blocks := _blocks(turned, source):
                result += blocks
                operands[position] = turned
    return [*result, attrs.evolve(assign, operands=tuple(operands))]


def _blocks(target: View, source: View) -> Block | None:
    side = VECTOR_BYTES // target.dtype.itemsize
    if target.indirect or source.indirect or target.dtype.itemsize < 4:
        return None
    axes, sizes = coalesce([target, source], target.order())
    target, source = target.picked(axes, sizes), source.picked(axes, sizes)
    if target.strides[-1] != 1 or 1 not in source.strides[:-1] or source.strides[-1] in (0, 1):
        return None
    down, across = source.strides.index(1), len(axes) - 1
    if min(sizes[down], sizes[across]) < side:
        return None
    views, edges = [target, source], []
    for axis in (across, down):
        whole = sizes[axis] - sizes[axis] % side
        if whole < sizes[axis]:
            edges.append(copying(*(v.narrowed(axis, whole, sizes[axis] - whole) for v in views)))
        views = [view.narrowed(axis, 0, whole) for view in views]
    for axis in (across, down):
        views = [view.split(axis, sizes[axis] // side) for view in views]
    order = sorted(range(len(axes) + 2), key=lambda axis: axis in (down + 1, across + 2))
    target, source = (view.picked(order) for view in views)
    return [Transposition(target, source, THREADS > 1 and target.size >= _PARALLEL_SIZE), *edges]
