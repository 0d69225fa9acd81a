"""Sampling an image at the points of a grid, and making such a grid from an affine map."""

from __future__ import annotations

from typing import Any

from irc.ir.dtypes import DType
from irc.ir.types import tensor
from irc.ops.inference import of_rank, same, same_rank
from irc.ops.interpolation import CUBIC_SLOPE, cubic_kernel
from irc.ops.promotion import widened
from irc.ops.registry import decomposition, rule
from irc.ops.windows import counting
from irc.script import Rule, Tensor, aten, operator, original, wants

_LINEAR, _NEAREST, _CUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)
_MODES = "int interpolation_mode, int padding_mode, bool align_corners"


def _brought_inside(place: Tensor, size: int, padding_mode: int, align_corners: bool) -> Any:
    """Where the padding takes a place, and the derivative of that: 1, -1, or 0 at the border."""
    slope = place.new_ones([])
    if padding_mode == _ZEROS:
        return place, slope
    if padding_mode == _REFLECTION:
        edge = 0.0 if align_corners else 0.5
        period = max(2 * (size - 1 + 2 * edge), 1.0)
        phase = (place + edge).remainder(period)
        returning = phase > period / 2
        place = aten.where(returning, period - phase, phase) - edge
        slope = aten.where(returning, -slope, slope)
    inside = (place > 0) & (place < size - 1)
    return aten.where(inside, place, place.detach().clamp(0, size - 1)), slope * inside


def _cubic_derivative(distance: Tensor) -> Tensor:
    near = (3 * (CUBIC_SLOPE + 2) * distance - 2 * (CUBIC_SLOPE + 3)) * distance
    return aten.where(distance < 1, near, ((3 * distance - 10) * distance + 8) * CUBIC_SLOPE)


def _axis_taps(coordinate: Tensor, size: int, mode: int, *padding: Any) -> Any:
    """For (batch, points, 1) coordinates: each tap's place, weight, and the weight's derivative."""
    _, align_corners = padding
    reach = (size - 1) / 2 if align_corners else size / 2
    place = (coordinate + 1) * reach - (0.0 if align_corners else 0.5)
    if mode == _CUBIC:
        offsets = counting(4, place) - 1
        below = place.detach().floor()
        distance = aten.where(offsets > 0, offsets - (place - below), place - below - offsets)
        slopes = aten.where(offsets > 0, -_cubic_derivative(distance), _cubic_derivative(distance))
        places = _brought_inside(below + offsets, size, *padding)[0]
        return places, cubic_kernel(distance, CUBIC_SLOPE), slopes * reach
    place, slope = _brought_inside(place, size, *padding)
    if mode == _NEAREST:
        return place.detach().round(), place.new_ones(place.size()), place.new_zeros(place.size())
    below = place.detach().floor()
    weights = aten.cat([below + 1 - place, place - below], -1)
    slopes = (slope * reach * (counting(2, place) * 2 - 1)).expand(weights.size())
    return below + counting(2, place), weights, slopes


def _crossed(first: Tensor, second: Tensor) -> Tensor:
    return (first.unsqueeze(-1) * second.unsqueeze(-2)).flatten(-2)


def _taps(input: Tensor, grid: Tensor, count: int, *modes: Any) -> Any:
    """The (batch, points, taps) index into a flattened plane, whether each tap lies in the image,
    the weights, and their derivatives by each of the grid's coordinates."""
    points = widened(grid).flatten(1, -2)
    index, inside = points.new_zeros([1], dtype=DType.Long), points.new_ones([1], dtype=DType.Bool)
    weights = points.new_ones([1])
    derivatives: list[Tensor] = []
    for axis in range(count):
        size = input.size(axis + 2)
        places, factors, slopes = _axis_taps(points[..., count - 1 - axis, None], size, *modes)
        valid = (places >= 0) & (places < size)
        places = aten.where(valid, places, 0).to(DType.Long)
        index = (index.unsqueeze(-1) * size + places.unsqueeze(-2)).flatten(-2)
        inside = (inside.unsqueeze(-1) & valid.unsqueeze(-2)).flatten(-2)
        derivatives = [_crossed(weights, slopes)] + [_crossed(d, factors) for d in derivatives]
        weights = _crossed(weights, factors)
    return _for_each_channel(index, input), inside.unsqueeze(1), weights.unsqueeze(1), derivatives


def _for_each_channel(index: Tensor, input: Tensor) -> Tensor:
    return index.flatten(1).unsqueeze(1).expand([-1, input.size(1), -1])


def _read(input: Tensor, index: Tensor, inside: Tensor) -> Tensor:
    values = widened(input).flatten(2).gather(2, index)
    return aten.where(inside, values.unflatten(2, inside.size()[2:]), 0)


def _declare_sampler(count: int) -> None:
    name = f"grid_sampler_{count}d"
    fused, image, points = operator(f"{name}_backward"), [2, 2, 3, 4, 2][: count + 2], [2] * count
    operands = f"T(*{image}), T(2, *{points}, {count})"
    modes = [f"{m}, {p}, {(m + p) % 2 == 0}" for m in range(5 - count) for p in range(3)]
    edges = f"V([-1, 0, 1, 0.5, 0, -3] * {count}).reshape({[1] * count + [6, count]})"

    @rule(
        f"aten::{name}(Tensor input, Tensor grid, {_MODES}) -> Tensor",
        typing=same_rank,
        uniform=True,
        samples="; ".join(
            [f"{operands}, {each}" for each in modes]
            + [f"T(1, *{image[1:]}), {edges}, 0, {padding}, True" for padding in range(3)]
        ),
    )
    def sampler(input: Tensor, grid: Tensor, *modes: Any) -> Rule:
        def backward(grad: Tensor) -> Any:
            return fused(grad, input, grid, *modes, [wants(input), wants(grid)])

        return original(), backward

    @sampler.decomposition
    def blended(input: Tensor, grid: Tensor, *modes: Any) -> Tensor:
        index, inside, weights, _ = _taps(input, grid, count, *modes)
        result = (_read(input, index, inside) * weights).sum([-1])
        return result.unflatten(2, grid.size()[1:-1]).to(input.dtype)

    @decomposition(
        f"aten::{name}_backward(Tensor grad_output, Tensor input, Tensor grid, {_MODES}, "
        "bool[2] output_mask) -> (Tensor, Tensor)",
        typing=lambda grad, input, grid, *_: (same(input), same(grid)),
        samples=f"T(2, 2, *{points}), {operands}, 0, 1, False, [True, True]",
    )
    def gradients(grad_output: Tensor, input: Tensor, grid: Tensor, *options: Any) -> Any:
        index, inside, weights, derivatives = _taps(input, grid, count, *options[:3])
        grad = widened(grad_output).flatten(2).unsqueeze(-1)
        shares = aten.where(inside, grad * weights, 0).flatten(2)
        to_input = grad.new_zeros(input.flatten(2).size()).scatter_add(2, index, shares)
        to_weights = (_read(input, index, inside) * grad).sum([1])
        to_grid = aten.stack([(to_weights * each).sum([-1]) for each in derivatives], -1)
        return (
            to_input.reshape(input.size()).to(input.dtype),
            to_grid.reshape(grid.size()).to(grid.dtype),
        )


_declare_sampler(2)
_declare_sampler(3)


@decomposition(
    f"aten::grid_sampler(Tensor input, Tensor grid, {_MODES}) -> Tensor",
    typing=same_rank,
    samples="T(1, 2, 3, 4), T(1, 2, 2, 2), 0, 0, False;"
    "T(1, 1, 2, 3, 2), T(1, 1, 2, 2, 3), 0, 1, True",
)
def grid_sampler(input: Tensor, grid: Tensor, *modes: Any) -> Tensor:
    if input.dim() == 4:
        return aten.grid_sampler_2d(input, grid, *modes)
    return aten.grid_sampler_3d(input, grid, *modes)


@decomposition(
    "aten::affine_grid_generator(Tensor theta, SymInt[] size, bool align_corners) -> Tensor",
    typing=lambda theta, size, _: tensor(theta.type.dtype, of_rank(size.type.length)),
    samples="T(2, 2, 3), [2, 1, 3, 4], False; T(1, 3, 4), [1, 1, 2, 1, 3], True",
)
def affine_grid(theta: Tensor, size: list[int], align_corners: bool) -> Tensor:
    grid = theta[..., -1]
    for axis in range(len(size) - 2):
        count = size[axis + 2]
        centred = (counting(count, theta) * 2 - (count - 1)).to(theta.dtype)
        places = centred / (max(count - 1, 1) if align_corners else count)
        column = theta[..., len(size) - 3 - axis].reshape([theta.size(0)] + [1] * (axis + 1) + [-1])
        grid = grid.unsqueeze(-2) + places.unsqueeze(1) * column
    return grid
