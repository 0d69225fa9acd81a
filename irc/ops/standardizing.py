"""What batch, layer and group normalization share."""

from __future__ import annotations

from typing import Any

from irc.ir.dtypes import DType
from irc.ir.nodes import Value
from irc.ir.types import Shape, Type, tensor
from irc.ops.inference import same
from irc.script import Tensor, internal

AFFINE = "Tensor? weight, Tensor? bias"
THREE = "(Tensor, Tensor, Tensor)"


def statistics_type(input: Value, shape: Shape | None) -> Type:
    """For 16-bit inputs the dtype depends on the device and on the parameters."""
    dtype = input.type.dtype
    return tensor(dtype if dtype in (DType.Float, DType.Double) else None, shape)


def statistics_dtype(input: Tensor, weight: Tensor, bias: Tensor) -> int:
    if weight is not None:
        return int(weight.dtype)
    return int(input.dtype if bias is None else bias.dtype)


def with_names(results: Any) -> Any:
    """Values in the emitted text are named after the variables that hold them."""
    normalized, mean, rstd = results[:3]
    return normalized, mean, rstd


def moments(input: Tensor, dims: list[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the deviations from it, and the biased variance."""
    mean = input.mean(dims, True)
    centered = input - mean
    return mean, centered, (centered * centered).mean(dims, True)


def standardized_by(input: Tensor, dims: list[int], mean: Tensor, rstd: Tensor) -> Any:
    """The standardized input and `rstd`, from saved statistics that regain their history."""
    fresh_mean, _, variance = moments(input, dims)
    mean, rstd = mean.to(input.dtype), rstd.to(input.dtype)
    # The fused ops are not told `eps`, but `rstd` implies the sum of it and the variance.
    fresh_rstd = internal.overwrite(variance, (rstd * rstd).reciprocal()).rsqrt()
    rstd = internal.overwrite(fresh_rstd, rstd)
    return (input - internal.overwrite(fresh_mean, mean)) * rstd, rstd


def through_standardizing(grad: Tensor, unit: Tensor, rstd: Tensor, dims: list[int]) -> Tensor:
    """The input's gradient, from that of the standardized `unit`."""
    return (grad - grad.mean(dims, True) - unit * (grad * unit).mean(dims, True)) * rstd


def affine(self: Tensor, weight: Tensor, bias: Tensor, shape: list[int]) -> Tensor:
    if weight is not None:
        self = self * weight.reshape(shape)
    return self if bias is None else self + bias.reshape(shape)


def in_dtypes(grads: Any, input: Tensor, weight: Tensor, bias: Tensor) -> Any:
    dtype = statistics_dtype(input, weight, bias)
    return grads[0].to(input.dtype), grads[1].to(dtype), grads[2].to(dtype)


def gradient_types(input: Value, parameter: Shape | None) -> tuple[Type, ...]:
    return same(input), statistics_type(input, parameter), statistics_type(input, parameter)
