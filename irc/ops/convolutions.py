"""Convolutions, over any number of dimensions. `convolution` is the one primitive."""

from __future__ import annotations

from typing import Any

from irc.ir.emitter import UNKNOWN, constant
from irc.ir.nodes import Value
from irc.ir.types import Type, tensor
from irc.ops.gradients import add_gradients
from irc.ops.inference import of_rank, same_rank
from irc.ops.registry import declare, decomposition, rule
from irc.ops.windows import per_axis, window_span
from irc.script import Rule, Tensor, aten, original, wants

_OPERANDS = "Tensor input, Tensor weight, Tensor? bias"
_GEOMETRY = (
    "SymInt[] stride, SymInt[] padding, SymInt[] dilation, bool transposed, "
    "SymInt[] output_padding, SymInt groups"
)
_TUNING = "bool benchmark, bool deterministic, bool cudnn_enabled"


def _convolved_type(input: Value, weight: Value, bias: Value, *options: Value) -> Type:
    dtype, known = input.type.dtype or weight.type.dtype, [constant(v) for v in options[:6]]
    image, kernel = input.type.shape, weight.type.shape
    if image is None or kernel is None or None in image + kernel or UNKNOWN in known:
        return tensor(dtype, of_rank(input.type.rank or weight.type.rank))
    stride, padding, dilation, transposed, extra, groups = known
    sizes: list[Any] = [*image]
    taps: list[Any] = [*kernel]
    for axis in range(len(image) - 2):
        step, pad, gap, more = (v[axis % len(v)] for v in (stride, padding, dilation, extra))
        size, overhang = sizes[axis + 2], window_span(taps[axis + 2], gap) - 2 * pad
        grown, shrunk = (size - 1) * step + overhang + more, (size - overhang) // step + 1
        sizes[axis + 2] = grown if transposed else shrunk
    sizes[1] = sizes[1] and (taps[1] * groups if transposed else taps[0])
    return tensor(dtype, tuple(sizes))


def _gradients(grad: Tensor, input: Tensor, weight: Tensor, mask: Any, *geometry: Any) -> Any:
    return aten.convolution_backward(grad, input, weight, [grad.size(1)], *geometry, mask)


def convolution_rule(input: Tensor, weight: Tensor, bias: Tensor, *options: Any) -> Rule:
    def backward(grad: Tensor) -> Any:
        mask = [wants(input), wants(weight), wants(bias)]
        return _gradients(grad, input, weight, mask, *options[:6])

    return original(), backward


_SAMPLES = (
    "T(2, 4, 5), T(6, 2, 2), T(6), [2], [1], [2], False, [0], 2",
    "T(2, 4, 3, 2), T(4, 3, 2, 3), None, [2, 1], [1, 0], [1, 2], True, [1, 1], 2",
    "F(1, 1, 3, 4, 3), F(2, 1, 2, 2, 1), F(2), [2], [0], [1], False, [0], 1",
    "T(0, 2, 4), T(3, 2, 2), T(3), [1], [0], [1], False, [0], 1",
)
_PLAIN: dict[str, Any] = {"rule": convolution_rule, "typing": _convolved_type, "uniform": True}

declare(
    f"aten::convolution({_OPERANDS}, {_GEOMETRY}) -> Tensor", samples="; ".join(_SAMPLES), **_PLAIN
)


@decomposition(
    f"aten::_convolution.deprecated({_OPERANDS}, {_GEOMETRY}, {_TUNING}) -> Tensor",
    f"aten::_convolution({_OPERANDS}, {_GEOMETRY}, {_TUNING}, bool allow_tf32) -> Tensor",
    samples=f"{_SAMPLES[0]}, False, False, True; {_SAMPLES[1]}, False, False, True, True",
    **_PLAIN,
)
def tuned_convolution(input: Tensor, weight: Tensor, bias: Tensor, *options: Any) -> Tensor:
    return aten.convolution(input, weight, bias, *options[:6])


# The fused gradients


def _cropped(self: Tensor, like: Tensor) -> Tensor:
    """Strides leave a remainder, so a gradient can come out larger than its operand."""
    for dim in range(2, like.dim()):
        self = self.slice(dim, 0, like.size(dim))
    return self


def _input_gradient(grad: Tensor, input: Tensor, weight: Tensor, *geometry: Any) -> Tensor:
    stride, padding, dilation, transposed, _, groups = geometry
    if transposed:
        result = aten.convolution(grad, weight, None, stride, padding, dilation, False, [0], groups)
        return _cropped(result, input)
    unread = [
        input.size(axis + 2)
        + 2 * per_axis(padding, axis)
        - (grad.size(axis + 2) - 1) * per_axis(stride, axis)
        - window_span(weight.size(axis + 2), per_axis(dilation, axis))
        for axis in range(weight.dim() - 2)
    ]
    return aten.convolution(grad, weight, None, stride, padding, dilation, True, unread, groups)


def _weight_gradient(grad: Tensor, input: Tensor, weight: Tensor, *geometry: Any) -> Tensor:
    """One side slides over the other, with the batch as the channels that are summed."""
    stride, padding, dilation, transposed, _, groups = geometry
    image, kernel = (grad, input) if transposed else (input, grad)
    image = image.unflatten(1, [groups, weight.size(1)]).transpose(0, 2).flatten(1, 2)
    kernel = kernel.transpose(0, 1)
    if input.numel() == 0:
        return weight.new_zeros(weight.size())
    result = aten.convolution(image, kernel, None, dilation, padding, stride, False, [0], groups)
    return _cropped(result.transpose(0, 1), weight)


def _channel_sums(grad: Tensor) -> Tensor:
    return grad.flatten(2).sum([0, 2])


@decomposition(
    "aten::convolution_backward(Tensor grad_output, Tensor input, Tensor weight, "
    f"SymInt[]? bias_sizes, {_GEOMETRY}, bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
    typing=lambda grad, input, weight, *_: (
        tensor(grad.type.dtype, input.type.shape or of_rank(grad.type.rank)),
        tensor(grad.type.dtype, weight.type.shape or of_rank(grad.type.rank)),
        tensor(grad.type.dtype, (grad.type.shape[1] if grad.type.shape else None,)),
    ),
    samples="T(2, 6, 3), T(2, 4, 6), T(6, 2, 2), [6], [2], [1], [2], False, [0], 2, [True] * 3;"
    "T(2, 3, 6), T(2, 2, 3), T(2, 3, 2), [3], [1], [0], [2], True, [1], 1, [True] * 3",
)
def convolution_backward(grad: Tensor, input: Tensor, weight: Tensor, _: Any, *rest: Any) -> Any:
    return (
        _input_gradient(grad, input, weight, *rest[:6]),
        _weight_gradient(grad, input, weight, *rest[:6]),
        _channel_sums(grad),
    )


@convolution_backward.rule
def second_order(grad: Tensor, input: Tensor, weight: Tensor, _: Any, *rest: Any) -> Rule:
    """Its own rule keeps forward mode and second order on convolutions of the original shape."""
    geometry = rest[:6]

    def backward(of_input: Any = None, of_weight: Any = None, of_bias: Any = None) -> Any:
        to_grad, to_input, to_weight = None, None, None
        if of_input is not None:
            to_grad = aten.convolution(of_input, weight, None, *geometry)
            to_weight = _gradients(grad, of_input, weight, [False, True, False], *geometry)[1]
        if of_weight is not None:
            to_grad = add_gradients(to_grad, aten.convolution(input, of_weight, None, *geometry))
            to_input = _gradients(grad, input, of_weight, [True, False, False], *geometry)[0]
        if of_bias is not None:
            spread = of_bias.reshape([grad.size(1)] + [1] * (grad.dim() - 2))
            to_grad = add_gradients(to_grad, spread.expand(grad.size()))
        return to_grad, to_input, to_weight

    return original(), backward


# The forms that users call. They also take an input without a batch dimension.


def _maybe_batched(count: int, input: Tensor, weight: Tensor, bias: Tensor, *geometry: Any) -> Any:
    if input.dim() == count + 2:
        return aten.convolution(input, weight, bias, *geometry)
    return aten.convolution(input.unsqueeze(0), weight, bias, *geometry).select(0, 0)


def _forward_geometry(stride: Any, padding: Any, dilation: Any, groups: int) -> Any:
    return stride, padding, dilation, False, [0], groups


def _transposed_geometry(stride: Any, padding: Any, extra: Any, groups: int, dilation: Any) -> Any:
    return stride, padding, dilation, True, extra, groups


def _user_type(input: Value, weight: Value, *_: Value) -> Type:
    return tensor(input.type.dtype or weight.type.dtype, of_rank(input.type.rank))


def _declare_with_sizes(schema: str, count: int, geometry: Any, samples: str) -> None:
    @rule(schema, typing=_user_type, uniform=True, samples=samples)
    def conv(input: Tensor, weight: Tensor, bias: Tensor, *options: Any) -> Rule:
        def backward(grad: Tensor) -> Any:
            mask = [wants(input), wants(weight), wants(bias)]
            batched = grad.dim() == count + 2
            grads, images = (grad, input) if batched else (grad.unsqueeze(0), input.unsqueeze(0))
            to_input, to_weight, to_bias = _gradients(
                grads, images, weight, mask, *geometry(*options)
            )
            return to_input if batched else to_input.select(0, 0), to_weight, to_bias

        return original(), backward

    @conv.decomposition
    def as_convolution(input: Tensor, weight: Tensor, bias: Tensor, *options: Any) -> Tensor:
        return _maybe_batched(count, input, weight, bias, *geometry(*options))


def _with_named_padding(count: int, input: Tensor, weight: Tensor, *options: Any) -> Tensor:
    bias, stride, padding, dilation, groups = options
    even = [0]
    if padding == "same":
        if any(step != 1 for step in stride):
            raise RuntimeError("padding='same' is not supported for strided convolutions")
        needed = [(weight.size(i + 2) - 1) * per_axis(dilation, i) for i in range(count)]
        even = [total // 2 for total in needed]
        odd = [side * (total % 2) for total in needed[::-1] for side in (0, 1)]
        if sum(odd) > 0:
            input = aten.constant_pad_nd(input, odd)
    elif padding != "valid":
        raise RuntimeError(f"invalid padding string: '{padding}'")
    return _maybe_batched(count, input, weight, bias, stride, even, dilation, False, [0], groups)


@decomposition(
    f"aten::_convolution_mode({_OPERANDS}, SymInt[] stride, str padding, SymInt[] dilation, "
    "SymInt groups) -> Tensor",
    typing=_user_type,
    samples="T(1, 2, 4, 5), T(3, 2, 2, 3), T(3), [1, 1], 'same', [1, 2], 1",
)
def convolution_mode(input: Tensor, weight: Tensor, *options: Any) -> Tensor:
    return _with_named_padding(weight.dim() - 2, input, weight, *options)


def _declare_convolutions(count: int) -> None:
    ints, ones, zeros = f"SymInt[{count}]", [1] * count, [0] * count
    head = f"{_OPERANDS}=None, {ints} stride={ones}"
    dilation, groups = f"{ints} dilation={ones}", "SymInt groups=1"
    image, kernel = ", ".join("435"[:count]), ", ".join("232"[:count])
    _declare_with_sizes(
        f"aten::conv{count}d({head}, {ints} padding={zeros}, {dilation}, {groups}) -> Tensor",
        count,
        _forward_geometry,
        f"T(2, 4, {image}), T(2, 2, {kernel}), T(2), 2, 1, 2, 2; T(2, {image}), T(1, 2, {kernel})",
    )
    _declare_with_sizes(
        f"aten::conv_transpose{count}d{'.input' * (count > 1)}({head}, {ints} padding={zeros}, "
        f"{ints} output_padding={zeros}, {groups}, {dilation}) -> Tensor",
        count,
        _transposed_geometry,
        f"T(1, 2, {image}), T(2, 2, {kernel}), T(4), 2, 1, 1, 2; T(2, {image}), T(2, 1, {kernel})",
    )

    @decomposition(
        f'aten::conv{count}d.padding({head}, str padding="valid", {dilation}, {groups}) -> Tensor',
        typing=_user_type,
        samples=f"T(1, 2, {image}), T(2, 2, {kernel}), T(2), 1, 'same';"
        f"T(2, {image}), T(2, 2, {kernel}), None, 2, 'valid'",
    )
    def with_named_padding(input: Tensor, weight: Tensor, *options: Any) -> Tensor:
        return _with_named_padding(count, input, weight, *options)


for _count in (1, 2, 3):
    _declare_convolutions(_count)


@decomposition(
    "aten::conv_tbc(Tensor self, Tensor weight, Tensor bias, int pad=0) -> Tensor",
    typing=same_rank,
    samples="T(5, 2, 3), T(2, 3, 4), T(4), 1",
)
def time_major(self: Tensor, weight: Tensor, bias: Tensor, pad: int) -> Tensor:
    result = aten.conv1d(self.permute([1, 2, 0]), weight.permute([2, 1, 0]), bias, [1], [pad])
    return result.permute([2, 0, 1])
