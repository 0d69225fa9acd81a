"""Random draws. None has a gradient, and `rand`, `randn` and `randint.low` are the primitives."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from irc.ir.dtypes import DType
from irc.ir.nodes import Value
from irc.ir.op import Script
from irc.ir.types import Type, tensor
from irc.ops.creation import LIKE_OPTIONS, OPTIONS, like, made_of_rank
from irc.ops.inference import dtype_from, same, same_rank, shape_from, shape_of
from irc.ops.promotion import dtype_or
from irc.ops.registry import Declaration, declare, decomposition
from irc.script import Scalar, Tensor, aten, is_tensor, operator

DRAW: dict[str, Any] = {"random": True, "differentiable": False}
GENERATOR = "Generator? generator=None"
_INTEGERS = OPTIONS.replace("dtype=None", "dtype=long")

declare("aten::manual_seed(int seed) -> ()", effect=True, differentiable=False)


def _sized(size_at: int) -> Any:
    def typing(*operands: Value) -> Type:
        return tensor(dtype_from(operands[-4], DType.Float), shape_from(operands[size_at]))

    return typing


def _options_of(self: Tensor, options: Any) -> tuple[int, Any]:
    """The dtype and the device, from the last operands of a `*_like` op."""
    dtype, device = options[-5], options[-3]
    return dtype_or(dtype, self.dtype), self.device if device is None else device


def _declare_floats(name: str) -> None:
    draw = operator(name)
    declare(
        f"aten::{name}(SymInt[] size, *, {OPTIONS}) -> Tensor",
        f"aten::{name}.generator(SymInt[] size, *, Generator? generator, {OPTIONS}) -> Tensor",
        typing=_sized(0),
        samples="[2, 3]; [], generator=None, dtype=7",
        **DRAW,
    )

    @decomposition(
        f"aten::{name}_like(Tensor self, *, {LIKE_OPTIONS}) -> Tensor",
        f"aten::{name}_like.generator(Tensor self, *, Generator? generator, {LIKE_OPTIONS})"
        " -> Tensor",
        typing=like,
        samples="T(2, 3); I(2), generator=None, dtype=6",
        **DRAW,
    )
    def alike(self: Tensor, *options: Any) -> Tensor:
        dtype, device = _options_of(self, options)
        return draw(self.size(), dtype=dtype, device=device)


_declare_floats("rand")
_declare_floats("randn")

declare(
    f"aten::randint.low(SymInt low, SymInt high, SymInt[] size, *, {_INTEGERS}) -> Tensor",
    "aten::randint.low_generator(SymInt low, SymInt high, SymInt[] size, *, Generator? generator, "
    f"{_INTEGERS}) -> Tensor",
    typing=_sized(2),
    samples="1, 4, [2]; 1, 4, [2], generator=None, dtype=7",
    **DRAW,
)


@decomposition(
    f"aten::randint(SymInt high, SymInt[] size, *, {_INTEGERS}) -> Tensor",
    f"aten::randint.generator(SymInt high, SymInt[] size, *, Generator? generator, {_INTEGERS})"
    " -> Tensor",
    typing=_sized(1),
    samples="4, [2]; 4, [2], generator=None, dtype=None",
    **DRAW,
)
def randint(high: int, size: list[int], *options: Any) -> Tensor:
    return aten.randint(0, high, size, dtype=options[-4], device=options[-2])


@decomposition(
    f"aten::randint_like.low_dtype(Tensor self, SymInt low, SymInt high, *, {LIKE_OPTIONS})"
    " -> Tensor",
    "aten::randint_like.low_generator_dtype(Tensor self, SymInt low, SymInt high, *, "
    f"Generator? generator, {LIKE_OPTIONS}) -> Tensor",
    typing=like,
    samples="T(2), 1, 4; T(2), 1, 4, generator=None",
    **DRAW,
)
def randint_between(self: Tensor, low: int, high: int, *options: Any) -> Tensor:
    dtype, device = _options_of(self, options)
    return aten.randint(low, high, self.size(), dtype=dtype, device=device)


@decomposition(
    f"aten::randint_like(Tensor self, SymInt high, *, {LIKE_OPTIONS}) -> Tensor",
    f"aten::randint_like.Tensor(Tensor self, Tensor high, *, {LIKE_OPTIONS}) -> Tensor",
    *(
        f"aten::randint_like.{overload}(Tensor self, {kind} high, *, Generator? generator, "
        f"{LIKE_OPTIONS}) -> Tensor"
        for overload, kind in (("generator", "SymInt"), ("Tensor_generator", "Tensor"))
    ),
    typing=like,
    samples="T(2), 4; T(2), L(3); T(2), 4, generator=None; T(2), L(3), generator=None",
    **DRAW,
)
def randint_like(self: Tensor, high: Any, *options: Any) -> Tensor:
    return aten.randint_like(self, 0, int(high), dtype=options[-5], device=options[-3])


@decomposition(
    f"aten::randperm(SymInt n, *, {_INTEGERS}) -> Tensor",
    f"aten::randperm.generator(SymInt n, *, Generator? generator, {_INTEGERS}) -> Tensor",
    typing=made_of_rank(1, DType.Long),
    samples="4; 0, generator=None, dtype=7",
    **DRAW,
)
def randperm(n: int, *options: Any) -> Tensor:
    order = aten.rand([n], dtype=DType.Double, device=options[-2]).argsort()
    return order if options[-4] is None else order.to(int(options[-4]))


# Distributions


def _unit(self: Tensor) -> Tensor:
    """Uniform in [0, 1), and precise enough for any dtype."""
    return aten.rand_like(self, dtype=DType.Double)


def _refills(name: str, parameters: str, samples: str) -> Callable[[Script], Declaration]:
    """Declare an op that gives a tensor like `self`. Its in-place form follows from that."""
    return decomposition(
        f"aten::{name}(Tensor self, {parameters}*, {GENERATOR}) -> Tensor",
        typing=same,
        samples=samples,
        **DRAW,
    )


@_refills("bernoulli", "", "T(3, low=0, high=1)")
def bernoulli(self: Tensor, generator: Any) -> Tensor:
    return aten.bernoulli(self, self)


def _coin(self: Tensor, p: Any, generator: Any) -> Tensor:
    if bool(((p < 0) | (p > 1)).any()) if is_tensor(p) else p < 0 or p > 1:
        raise RuntimeError("a probability must lie between 0 and 1")
    return (_unit(self) < p).to(self.dtype)


_refills("bernoulli.p", "float p, ", "I(3), 0.3")(_coin)
_refills("bernoulli.Tensor", "Tensor p, ", "F(2, 3), T(3, low=0, high=1)")(_coin)


@_refills("uniform", "float from=0., float to=1., ", "T(3), -1.0, 2.0")
def uniform(self: Tensor, low: float, high: float, generator: Any) -> Tensor:
    return aten.rand_like(self) * (high - low) + low


@_refills("normal_functional", "float mean=0., float std=1., ", "T(3), 1.0, 2.0")
def normal_like(self: Tensor, mean: float, std: float, generator: Any) -> Tensor:
    return aten.randn_like(self) * std + mean


declare(
    f"aten::normal_(Tensor(a!) self, float mean=0., float std=1., *, {GENERATOR}) -> Tensor(a!)",
    functional="aten::normal_functional",
    **DRAW,
)


@_refills("log_normal", "float mean=1., float std=2., ", "T(3)")
def log_normal(self: Tensor, mean: float, std: float, generator: Any) -> Tensor:
    return aten.normal_functional(self, mean, std).exp()


@_refills("exponential", "float lambd=1., ", "F(3), 2.0")
def exponential(self: Tensor, rate: float, generator: Any) -> Tensor:
    return ((-_unit(self)).log1p() / -rate).to(self.dtype)


@_refills("cauchy", "float median=0., float sigma=1., ", "T(3)")
def cauchy(self: Tensor, median: float, sigma: float, generator: Any) -> Tensor:
    return (((_unit(self) - 0.5) * math.pi).tan() * sigma + median).to(self.dtype)


@_refills("geometric", "float p, ", "T(3), 0.4")
def geometric(self: Tensor, p: float, generator: Any) -> Tensor:
    return (((-_unit(self)).log1p() / math.log1p(-p)).floor() + 1).to(self.dtype)


@_refills("random.from", "int from, int? to, ", "I(3), 2, 5")
def random_between(self: Tensor, low: int, high: int | None, generator: Any) -> Tensor:
    if high is None:
        raise NotImplementedError("random_ needs an upper bound here")
    return aten.randint_like(self, low, high)


@_refills("random.to", "int to, ", "T(3), 5")
def random_below(self: Tensor, high: int, generator: Any) -> Tensor:
    return aten.randint_like(self, 0, high)


@decomposition(
    f"aten::normal.Tensor_float(Tensor mean, float std=1., *, {GENERATOR}) -> Tensor",
    f"aten::normal.float_Tensor(float mean, Tensor std, *, {GENERATOR}) -> Tensor",
    f"aten::normal.Tensor_Tensor(Tensor mean, Tensor std, *, {GENERATOR}) -> Tensor",
    typing=lambda *operands: tensor(None, shape_of(operands[:2])),
    samples="T(3), 2.0; 1.0, T(3, low=1); T(2, 1), T(3, low=1)",
    **DRAW,
)
def normal(mean: Any, std: Any, generator: Any) -> Tensor:
    return aten.randn_like(mean + std) * std + mean


@decomposition(
    f"aten::normal.float_float(float mean, float std, SymInt[] size, *, {GENERATOR}, {OPTIONS})"
    " -> Tensor",
    typing=_sized(2),
    samples="1.0, 2.0, [2, 3]",
    **DRAW,
)
def normal_of_size(mean: float, std: float, size: list[int], *options: Any) -> Tensor:
    return aten.randn(size, dtype=options[-4], device=options[-2]) * std + mean


@decomposition(
    f"aten::multinomial(Tensor self, SymInt num_samples, bool replacement=False, *, {GENERATOR})"
    " -> Tensor",
    typing=lambda self, *_: tensor(DType.Long, same_rank(self).shape),
    samples="T(2, 4, low=1), 3; T(3, low=1), 5, True",
    **DRAW,
)
def multinomial(self: Tensor, num_samples: int, replacement: bool, generator: Any) -> Tensor:
    weights = self.to(DType.Double)
    if not bool((weights.isfinite() & (weights >= 0) & (weights.sum([-1], True) > 0)).all()):
        raise RuntimeError("the weights must be finite, not negative, and not all zero")
    if not replacement:  # A race of exponential clocks, each with its weight as its rate.
        return (weights / aten.exponential(weights)).topk(num_samples)[1]
    totals = weights.cumsum(-1)
    picks = _unit(weights.new_empty(self.size()[:-1] + [num_samples])) * totals[..., -1:]
    return aten.searchsorted(totals, picks, right=True)


@decomposition(
    "aten::rrelu(Tensor self, Scalar lower=0.125, Scalar upper=0.3333333333333333, "
    f"bool training=False, {GENERATOR}) -> Tensor",
    typing=same,
    random=True,
    samples="T(2, 3); V([0.0, -1.0]), 0.1, 0.5; T(3), 0.1, 0.5, True",
)
def rrelu(self: Tensor, lower: Scalar, upper: Scalar, training: bool, generator: Any) -> Tensor:
    if not training:
        return aten.leaky_relu(self, (float(lower) + float(upper)) / 2)
    noise = self.new_empty(self.size())
    return aten.rrelu_with_noise_functional(self, noise, lower, upper, True, generator)[0]
