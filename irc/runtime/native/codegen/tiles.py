"""Code for tiles that fit the registers: those of a product, and those of a transposition."""

from __future__ import annotations

import math
from contextlib import ExitStack

from irc.runtime.native.codegen.assembly import Term, element_type
from irc.runtime.native.codegen.frames import Frame, moved
from irc.runtime.native.machine import VECTOR_BYTES
from irc.runtime.native.statements import Tiles, Transposition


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


def write_transposition(frame: Frame, statement: Transposition) -> None:
    function, target, source = frame.function, statement.target, statement.source
    *outer, side, _ = target.shape
    element, bases = element_type(target.dtype), (frame.address(target), frame.address(source))
    with frame.every_index(outer, statement.parallel) as counters:
        to, origin = (moved(*pair, counters) for pair in zip(bases, (target, source)))
        rows = [
            origin.advanced(element, i * source.strides[-1]).load(element, side)
            for i in range(side)
        ]
        half = side // 2
        zips = [
            function.vector([start + lane // 2 + lane % 2 * side for lane in range(side)], "i32")
            for start in (0, half)
        ]
        for _ in range(int(math.log2(side))):  # Each round rotates the bits of an element's place.
            rows = [
                upper.derive(f"shufflevector {upper}, {lower}, {lanes}")
                for upper, lower in zip(rows[:half], rows[half:])
                for lanes in zips
            ]
        for index, row in enumerate(rows):
            to.advanced(element, index * target.strides[-2]).store(row)
