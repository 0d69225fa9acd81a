"""Kernels that draw random numbers. They share one generator, which `aten::manual_seed` resets."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from irc.ir.dtypes import DType
from irc.runtime.numpy.arrays import Array, kernel, numpy_dtype


@cache
def _generator() -> np.random.Generator:
    return np.random.default_rng()


@kernel("aten::manual_seed")
def manual_seed(seed: int) -> None:
    _generator().bit_generator.state = np.random.default_rng(seed % 2**64).bit_generator.state


def bookmark() -> Callable[[], None]:
    """Gives a function that takes the generator back to where it is now."""
    bits = _generator().bit_generator
    return partial(setattr, bits, "state", bits.state)


def _dtype(options: tuple[Any, ...]) -> Any:
    return numpy_dtype(DType.Float if options[-4] is None else options[-4])


@kernel("aten::rand")
def rand(size: list[int], *options: Any) -> Array:
    dtype = _dtype(options)
    if dtype == np.float16:  # Rounding a wider draw could give one.
        return (_generator().integers(0, 2048, size) / 2048).astype(dtype)
    return _generator().random(size, dtype)


@kernel("aten::randn")
def randn(size: list[int], *options: Any) -> Array:
    return _generator().standard_normal(size).astype(_dtype(options), copy=False)


@kernel("aten::randint")
def randint(low: int, high: int, size: list[int], *options: Any) -> Array:
    return _generator().integers(low, high, size).astype(_dtype(options), copy=False)


@kernel("aten::poisson")
def poisson(rates: Array, generator: None) -> Array:
    return np.asarray(_generator().poisson(rates), rates.dtype)


@kernel("aten::binomial")
def binomial(count: Array, prob: Array, generator: None) -> Array:
    return np.asarray(_generator().binomial(count.astype(np.int64), prob), count.dtype)


@kernel("aten::_standard_gamma")
def standard_gamma(shapes: Array, generator: None) -> Array:
    """Never zero, as in PyTorch, so that a draw has a logarithm."""
    draws = np.asarray(_generator().standard_gamma(shapes), shapes.dtype)
    return np.maximum(draws, np.finfo(shapes.dtype).tiny)
