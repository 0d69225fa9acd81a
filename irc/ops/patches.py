"""Ops that move the elements of images between their channels and their pixels."""

from __future__ import annotations

from irc.ops.inference import same, same_dtype, same_rank
from irc.ops.registry import decomposition, rule
from irc.ops.windows import counting, per_axis, window_span, window_starts
from irc.script import Rule, Tensor, aten, original

_GEOMETRY = "int[2] kernel_size, int[2] dilation, int[2] padding, int[2] stride"


def _patch_members(like: Tensor, sizes: list[int], *geometry: list[int]) -> Tensor:
    """The (taps, places) index of all patches, into an image that is padded and flattened."""
    kernel_size, dilation, padding, stride = geometry

    def along(axis: int) -> Tensor:
        taps, gap = per_axis(kernel_size, axis), per_axis(dilation, axis)
        size, step = sizes[axis] + 2 * per_axis(padding, axis), per_axis(stride, axis)
        starts = window_starts(like, size, window_span(taps, gap), step, 0, False)
        return starts + counting(taps, like).unsqueeze(1) * gap

    members = along(0)[:, None, :, None] * (sizes[1] + 2 * padding[-1]) + along(1)[:, None]
    return members.flatten(2).flatten(0, 1)


def _margins(padding: list[int], sign: int) -> list[int]:
    return [sign * padding[-1], sign * padding[-1], sign * padding[0], sign * padding[0]]


@rule(
    f"aten::im2col(Tensor self, {_GEOMETRY}) -> Tensor",
    typing=same_dtype,
    linear=True,
    samples="T(2, 2, 4, 5), [2, 3], [2, 1], [1, 0], [1, 2]; T(2, 3, 3), 2, 1, 0, 1",
)
def im2col(self: Tensor, *geometry: list[int]) -> Rule:
    def backward(grad: Tensor) -> Tensor:
        return aten.col2im(grad, [self.size(-2), self.size(-1)], *geometry)

    return original(), backward


@im2col.decomposition
def read_patches(self: Tensor, *geometry: list[int]) -> Tensor:
    members = _patch_members(self, self.size()[-2:], *geometry)
    planes = aten.constant_pad_nd(self, _margins(geometry[2], 1)).flatten(-2)
    return planes.index_select(-1, members.flatten()).unflatten(-1, members.size()).flatten(-3, -2)


@rule(
    f"aten::col2im(Tensor self, SymInt[2] output_size, {_GEOMETRY}) -> Tensor",
    typing=same_dtype,
    linear=True,
    samples="T(2, 12, 8), [4, 5], [2, 3], [2, 1], [1, 0], [1, 2]; T(8, 4), 3, 2, 1, 0, 1",
)
def col2im(self: Tensor, output_size: list[int], *geometry: list[int]) -> Rule:
    def backward(grad: Tensor) -> Tensor:
        return aten.im2col(grad, *geometry)

    return original(), backward


@col2im.decomposition
def add_patches(self: Tensor, output_size: list[int], *geometry: list[int]) -> Tensor:
    members, padding = _patch_members(self, output_size, *geometry), geometry[2]
    patches = self.unflatten(-2, [-1, members.size(0)]).flatten(-2)
    height, width = output_size[0] + 2 * padding[0], output_size[1] + 2 * padding[-1]
    planes = self.new_zeros(patches.size()[:-1] + [height * width])
    image = planes.index_add(-1, members.flatten(), patches).unflatten(-1, [height, width])
    return aten.constant_pad_nd(image, _margins(padding, -1))


def _rearranged(self: Tensor, parts: list[int], order: list[int], sizes: list[int]) -> Tensor:
    """A copy in which the last three dimensions are split into five, reordered, and merged."""
    leading = self.size()[:-3]
    dims = list(range(len(leading))) + [dim - 5 for dim in order]
    return self.reshape(leading + parts).permute(dims).clone().reshape(leading + sizes)


@rule(
    "aten::pixel_shuffle(Tensor self, int upscale_factor) -> Tensor",
    typing=same_rank,
    linear=True,
    samples="T(2, 8, 2, 3), 2; T(2, 1, 2), 1",
)
def pixel_shuffle(self: Tensor, factor: int) -> Rule:
    def backward(grad: Tensor) -> Tensor:
        return grad.pixel_unshuffle(factor)

    return original(), backward


@pixel_shuffle.decomposition
def channels_to_pixels(self: Tensor, factor: int) -> Tensor:
    channels, height, width = self.size(-3) // (factor * factor), self.size(-2), self.size(-1)
    parts = [channels, factor, factor, height, width]
    return _rearranged(self, parts, [0, 3, 1, 4, 2], [channels, height * factor, width * factor])


@rule(
    "aten::pixel_unshuffle(Tensor self, int downscale_factor) -> Tensor",
    typing=same_rank,
    linear=True,
    samples="T(2, 2, 4, 6), 2; T(2, 1, 2), 1",
)
def pixel_unshuffle(self: Tensor, factor: int) -> Rule:
    def backward(grad: Tensor) -> Tensor:
        return grad.pixel_shuffle(factor)

    return original(), backward


@pixel_unshuffle.decomposition
def pixels_to_channels(self: Tensor, factor: int) -> Tensor:
    channels, height, width = self.size(-3), self.size(-2) // factor, self.size(-1) // factor
    parts = [channels, height, factor, width, factor]
    return _rearranged(self, parts, [0, 2, 4, 1, 3], [channels * factor * factor, height, width])


@decomposition(
    "aten::channel_shuffle(Tensor self, SymInt groups) -> Tensor",
    "aten::native_channel_shuffle(Tensor self, SymInt groups) -> Tensor",
    typing=same,
    samples="T(2, 6, 2), 2; T(1, 2, 2, 1), 1",
)
def channel_shuffle(self: Tensor, groups: int) -> Tensor:
    return self.unflatten(1, [groups, self.size(1) // groups]).transpose(1, 2).clone().flatten(1, 2)
