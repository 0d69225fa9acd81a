"""Cuts products into tiles that fit the registers, and packs operands that lie badly.

A letter names the part that each axis plays. From the outermost loop inwards: `b` blocks of the
sum, `o` other axes of the result, `p` panels of columns, `g` groups of rows, `t` tiles of rows,
`k` the sum, `m` the rows of a tile, and `n` its columns.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import attrs

from irc.runtime.native.machine import REGISTERS, THREADS, VECTOR_BYTES
from irc.runtime.native.statements import Assign, Block, Product, Tiles, copying, gathered_in
from irc.runtime.native.views import Dtype, View, allocate, coalesce

_BY_PANELS, _BY_ROWS = "bopgtkmn", "bogtpkmn"
_WIDEST = 4 if REGISTERS == 32 else 2  # Vectors in a row of a tile.
_WIDEST_ROW = 6  # And in a tile of one row, which has registers to spare.
_SHALLOW = 32  # With no more terms than this, writing the result takes longer than the sum.
_DEEPEST = 1024  # Terms in one block of the sum, so that its panel stays in the cache.
_ENOUGH_ROWS = 16
_LONG_LOOP = 8
_MOST_ROWS = 12
_ENOUGH_SUMS = 20  # Vectors in a tile that keep the multipliers busy.
_GROUP = 48  # Rows in a packed group.
_FAR_BYTES = 1024  # Strides that are multiples of it crowd into few sets of the cache.
_CACHED_BYTES = 32 << 10
_PARALLEL_WORK = 1 << 22  # Below it, moving the operands between cores costs more than it saves.


@attrs.frozen
class _Piece:
    target: View
    left: View  # Read an element at a time.
    right: View  # Read in vectors, along `n`.
    kinds: str
    adds: bool = False

    @property
    def views(self) -> tuple[View, View, View]:
        return self.target, self.left, self.right

    def size(self, kind: str) -> int:
        return self.target.shape[self.kinds.index(kind)]

    def cut(self, kind: str, size: int, outer: str) -> Iterator[_Piece]:
        """Split the first axis of a kind into runs of `size`, and then what remains."""
        axis, total = self.kinds.index(kind), self.size(kind)
        count, rest = divmod(total, size)
        kinds = self.kinds[:axis] + outer + self.kinds[axis:]
        for start, runs, length in ((0, count, size), (total - rest, 1, rest)):
            if runs and length:
                target, left, right = (
                    v.narrowed(axis, start, runs * length).split(axis, runs) for v in self.views
                )
                yield _Piece(target, left, right, kinds, self.adds or (kind == "k" and start > 0))

    def order(self, nesting: str = _BY_PANELS) -> list[int]:
        return sorted(range(len(self.kinds)), key=lambda axis: nesting.index(self.kinds[axis]))


def tile_products(block: Block) -> Block:
    result: Block = []
    for statement in block:
        for inner in statement.blocks():
            tile_products(inner)
        result += _Tiler().run(statement) if isinstance(statement, Product) else [statement]
    block[:] = result
    return block


class _Tiler:
    def __init__(self) -> None:
        self.statements: Block = []
        self._packed: dict[View, View] = {}

    def run(self, product: Product) -> Block:
        whole = _classified(product)
        if whole is None:
            return _without_tiles(product)
        lanes = VECTOR_BYTES // whole.target.dtype.itemsize
        vectors = -(-whole.size("n") // lanes)
        widest = _WIDEST if whole.size("m") > 1 else _WIDEST_ROW
        width = lanes * -(-vectors // -(-vectors // widest))
        parallel = THREADS > 1 and whole.target.size >= _PARALLEL_WORK
        for panels in whole.cut("n", width, "p"):
            if _lies_badly(panels.right, panels, "n"):
                panels = attrs.evolve(panels, right=self._pack(panels.right, panels))
            for tiles in self._row_tiles(panels, -(-panels.size("n") // lanes)):
                self.statements += [_finished(block, parallel) for block in _blocks(tiles)]
        return self.statements

    def _row_tiles(self, piece: _Piece, vectors: int) -> Iterator[_Piece]:
        most = min((REGISTERS - vectors - 2) // vectors, _MOST_ROWS)
        groups = [piece]
        if piece.left.strides[piece.kinds.index("m")] == 1 and _lies_badly(piece.left, piece, "m"):
            groups = [
                attrs.evolve(g, left=self._pack(g.left, g)) for g in piece.cut("m", _GROUP, "g")
            ]
        for group in groups:
            rows = group.size("m")
            even = [n for n in range(most, 0, -1) if rows % n == 0 and n * vectors >= _ENOUGH_SUMS]
            yield from group.cut("m", even[0] if even else most, "t")

    def _pack(self, view: View, piece: _Piece) -> View:
        compact = view.compact()
        if compact not in self._packed:
            self._packed[compact] = allocate(view.dtype, compact.shape, piece.order())
            self.statements.append(copying(self._packed[compact], compact))
        return self._packed[compact].broadcast(view.shape)


def _without_tiles(product: Product) -> Block:
    """A plain sum of products, along the larger operand's memory. What it passes over many times
    is laid out to match."""
    order = max(product.sources(), key=lambda view: view.distinct).order()
    inner = [axis for axis in order if product.target.shape[axis] > 1][-1:]

    def turned(view: View, dtype: Dtype) -> View:
        fits = all(view.strides[axis] in (0, 1) for axis in inner) or view.size < 4 * view.distinct
        if fits and dtype == view.dtype:
            return view
        return allocate(dtype, view.compact().shape, order).broadcast(view.shape)

    target, dtype = product.target, product.target.dtype
    total = turned(target, gathered_in("add", dtype, target.size // target.distinct))
    left, right = (turned(view, dtype) for view in product.sources())
    moves = [(left, product.left), (right, product.right), (target, total)]
    *before, after = ([copying(a.compact(), b.compact())] * (a is not b) for a, b in moves)
    return [*before[0], *before[1], Assign(total, "mul", (left, right), dtype, "add", True), *after]


def _classified(product: Product) -> _Piece | None:
    """None where tiles would not help: a plain sum of products is then as good."""
    target, left, right = product.target, product.left, product.right
    views = (target, left, right)
    kept = dict(zip(*coalesce(views, [axis for axis in target.order() if target.strides[axis]])))
    if target.dtype.kind != "f" or not kept:
        return None
    across, columns = kept.popitem()
    if left.strides[across]:
        left, right = right, left
    if target.strides[across] != 1 or left.strides[across] or not right.strides[across]:
        return None
    rows = [axis for axis in reversed(kept) if not right.strides[axis]]
    if not rows and right.strides[across] != 1:
        return None
    row = max(rows, key=lambda axis: min(kept[axis], _ENOUGH_ROWS), default=None)
    # The sum follows the memory of the operand that is not packed, and ends in a long loop.
    leader = right if right.strides[across] == 1 else left
    summed = coalesce(views, [axis for axis in leader.order() if not target.strides[axis]])
    depths: list[tuple[int | None, int]] = list(zip(*summed)) or [(None, 1)]
    depths.sort(key=lambda pair: pair[1] >= _LONG_LOOP)
    axes: list[tuple[str, int | None, int]] = [
        *(("m" if axis == row else "o", axis, size) for axis, size in kept.items()),
        *([] if rows else [("m", None, 1)]),
        *(("k", axis, size) for axis, size in depths),
        ("n", across, columns),
    ]
    kinds, picks, shape = zip(*axes)
    target, left, right = (view.picked(picks, shape) for view in (target, left, right))
    return _Piece(target, left, right, "".join(kinds))


def _lies_badly(view: View, piece: _Piece, along: str) -> bool:
    if view.strides[piece.kinds.index(along)] != 1 and piece.size(along) > 1:
        return True
    size, step = view.dtype.itemsize, abs(view.strides[piece.kinds.rindex("k")])
    crowded = step * size % _FAR_BYTES == 0 and view.distinct * size > _CACHED_BYTES
    overlaps = view.distinct > view.buffer.size  # A copy of a convolution's windows is too large.
    return crowded and not overlaps and piece.target.size >= 16 * view.distinct


def _blocks(piece: _Piece) -> Iterator[_Piece]:
    depths = [n for n, kind in zip(piece.target.shape, piece.kinds) if kind == "k"]
    inner = 1
    while depths and inner * depths[-1] <= _DEEPEST:
        inner *= depths.pop()
    if not depths:
        yield piece
        return
    piece = attrs.evolve(piece, kinds=piece.kinds.replace("k", "b", len(depths) - 1))
    most = _DEEPEST // inner
    even = [n for n in range(most, most // 4, -1) if depths[-1] % n == 0]
    yield from piece.cut("k", even[0] if even else most, "b")


def _finished(piece: _Piece, parallel: bool) -> Tiles:
    depth = math.prod(n for n, kind in zip(piece.target.shape, piece.kinds) if kind in "bk")
    order = piece.order(_BY_ROWS if depth <= _SHALLOW else _BY_PANELS)
    target, left, right = (view.picked(order) for view in piece.views)
    kinds = "".join(piece.kinds[axis] for axis in order)
    return Tiles(target, left, right, kinds, piece.adds, parallel)
