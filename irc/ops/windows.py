"""What pooling, padding and interpolation share: linear maps that work on one axis at a time.

Such a map is given by its *taps*: an index of shape (taps, places) into the axis, and weights of
that shape or None. An index equal to the axis' size reads a zero, which unlike a weight of zero
keeps an infinite element out. An index of shape (places,) just picks elements.
"""

from __future__ import annotations

from collections.abc import Callable

from irc.ir.nodes import Value
from irc.ir.types import Type, tensor
from irc.ops.inference import of_rank, shape_from
from irc.script import Tensor, aten

# From an axis, counted from 0 among those that change, and its size, to the index and the weights.
Taps = Callable[[int, int], tuple[Tensor, Tensor]]


def resized(self: Value, sizes: Value) -> Type:
    """The type of `self` with new last sizes."""
    shape, last = self.type.shape, shape_from(sizes)
    if shape is None or not last or len(last) > len(shape):
        return tensor(self.type.dtype, of_rank(self.type.rank))
    return tensor(self.type.dtype, shape[: -len(last)] + last)


def unpooled_type(grad: Value, self: Value, *_: Value) -> Type:
    return tensor(grad.type.dtype, self.type.shape or of_rank(grad.type.rank))


def per_axis(values: list[int], axis: int) -> int:
    """A list of one item stands for all axes."""
    return values[axis % len(values)]


def window_span(taps: int, dilation: int) -> int:
    return (taps - 1) * dilation + 1


def window_starts(like: Tensor, size: int, span: int, step: int, pad: int, ceil: bool) -> Tensor:
    """Where sliding windows start. With `ceil` the last may overhang, if it starts in the input."""
    last = (size + 2 * pad - span + (step - 1 if ceil else 0)) // step
    if ceil and last * step >= size + pad:
        last -= 1
    if last < 0:
        raise RuntimeError("the window is larger than the padded input")
    return counting(last + 1, like) * step - pad


def adaptive_bounds(like: Tensor, size: int, places: int) -> tuple[Tensor, Tensor]:
    """Windows that cover an axis evenly: their taps, some of which lie too far, and their ends."""
    parts = max(places, 1)
    edges = counting(places + 1, like) * size
    widest = (size + parts - 1) // parts + (0 if size % parts == 0 else 1)
    index = edges[:-1] // parts + counting(max(widest, 1), like).unsqueeze(1)
    return index, (edges[1:] + (parts - 1)) // parts


def counting(count: int, like: Tensor) -> Tensor:
    return aten.arange(count, device=like.device)


def sizes_of(self: Tensor, grad: Tensor) -> Tensor:
    """Stands for `self` in a fused op that reads only its sizes, so that it need not be saved."""
    return grad.new_empty(self.size())


def or_zero(index: Tensor, size: int) -> Tensor:
    """An index that reads zeros wherever it lay outside the axis."""
    return index.masked_fill((index < 0) | (index >= size), size)


def _along(weight: Tensor, dim: int) -> Tensor:
    return weight.reshape(weight.size() + [1] * (-1 - dim))


def apply_taps(self: Tensor, count: int, taps: Taps) -> Tensor:
    """The map, on each of the last `count` dimensions."""
    for axis in range(count):
        dim = axis - count
        index, weight = taps(axis, self.size(dim))
        if index.dim() == 1:
            self = self.index_select(dim, index)
        else:
            padded = aten.constant_pad_nd(self, [0, 0] * (-1 - dim) + [0, 1])
            read = padded.index_select(dim, index.flatten()).unflatten(dim, index.size())
            self = (read if weight is None else read * _along(weight, dim)).sum([dim - 1])
    return self


def transpose_taps(grad: Tensor, sizes: list[int], count: int, taps: Taps) -> Tensor:
    """The transpose of `apply_taps` on a tensor of these `sizes`."""
    for axis in range(count):
        dim = axis - count
        index, weight = taps(axis, sizes[dim])
        shape = grad.size()
        shape[dim] = sizes[dim] + 1
        if index.dim() == 2:
            grad = grad.unsqueeze(dim - 1)
            if weight is None:
                spread = grad.size()
                spread[dim - 1] = index.size(0)
                grad = grad.expand(spread)
            else:
                grad = grad * _along(weight, dim)
            grad = grad.flatten(dim - 1, dim)
        grad = grad.new_zeros(shape).index_add(dim, index.flatten(), grad).slice(dim, 0, -1)
    return grad
