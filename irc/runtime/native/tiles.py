"""Code for a product's tiles: each gathers its sums in registers."""

from __future__ import annotations

from contextlib import ExitStack

from irc.runtime.native.assembly import Term, element_type
from irc.runtime.native.machine import VECTOR_BYTES
from irc.runtime.native.memory import Frame, moved
from irc.runtime.native.statements import Tiles


def write_tiles(frame: Frame, tiles: Tiles) -> None:
    function, shape, kinds = frame.function, tiles.target.shape, tiles.kinds
    views = (tiles.target, tiles.left, tiles.right)
    pointers = [frame.address(view) for view in views]
    blocks, outer = kinds.count("b"), shape[kinds.count("b") : kinds.index("k")]
    with ExitStack() as loops:
        counters = [loops.enter_context(function.loop(0, size)) for size in shape[:blocks]]
        adds = function.constant(tiles.adds, "i1")
        for counter in counters:
            adds = adds | counter.test("ne", 0)
        counters += loops.enter_context(frame.every_index(outer, tiles.parallel))
        _tile(
            tiles, [moved(pointer, view, counters) for pointer, view in zip(pointers, views)], adds
        )


def _tile(tiles: Tiles, pointers: list[Term], adds: Term) -> None:
    (target, left, right), function = pointers, adds.function
    *_, rows, columns = tiles.target.shape
    element, lanes = element_type(tiles.target.dtype), VECTOR_BYTES // tiles.target.dtype.itemsize
    starts = range(0, columns, lanes)
    zero = function.constant(0, element, lanes)
    sums = {(row, start): function.variable(zero) for row in range(rows) for start in starts}
    first = tiles.kinds.index("k")
    with ExitStack() as loops:
        counters: list[Term | None] = [None] * first
        counters += [
            loops.enter_context(function.loop(0, size)) for size in tiles.target.shape[first:-2]
        ]
        left, right = moved(left, tiles.left, counters), moved(right, tiles.right, counters)
        vectors = [_load(right.advanced(element, start), zero, columns - start) for start in starts]
        for row in range(rows):
            factor = left.advanced(element, row * tiles.left.strides[-2]).load(element).splat(lanes)
            for start, vector in zip(starts, vectors):
                sums[row, start].set(factor.fma(vector, sums[row, start].get()))
    places = {
        key: target.advanced(element, key[0] * tiles.target.strides[-2] + key[1]) for key in sums
    }
    if tiles.adds or "b" in tiles.kinds:
        with function.when(adds):
            for key, total in sums.items():
                total.set(total.get() + _load(places[key], zero, columns - key[1]))
    for key, total in sums.items():
        _store(places[key], total.get(), columns - key[1])


def _mask(like: Term, count: int) -> Term:
    return like.function.vector([lane < count for lane in range(like.lanes)], "i1")


def _load(pointer: Term, zero: Term, count: int) -> Term:
    if count >= zero.lanes:
        return pointer.load(zero.element, zero.lanes)
    operands = [(pointer, "align 1"), _mask(zero, count), zero]
    return zero.function.call(
        f"llvm.masked.load.{zero.mangled}.p0", operands, zero.element, zero.lanes
    )


def _store(pointer: Term, value: Term, count: int) -> None:
    if count >= value.lanes:
        pointer.store(value)
    else:
        operands = [value, (pointer, "align 1"), _mask(value, count)]
        value.function.call(f"llvm.masked.store.{value.mangled}.p0", operands, "void")
