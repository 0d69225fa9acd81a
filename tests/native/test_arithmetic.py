"""Native functions, products and fused loops."""

import math
import random

import numpy as np
import pytest
import scipy.special
import torch
import torch.nn.functional as F
from fuzz import judge
from support.engines import assert_same
from support.generator import Generator
from support.native import D, check, lookups, native, recurrent, run, unary

import irc
from irc.runtime.native.scheduling import fusion, routines

# Elementary functions


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", "exp expm1 log log1p tanh erf sin cos atan asin acos".split())
def test_functions_are_accurate_over_the_whole_range(name, dtype):
    rng = np.random.default_rng(0)
    x = np.concatenate(
        [
            np.frombuffer(rng.bytes(400_000), dtype),  # Every exponent, and NaN.
            *(rng.uniform(-top, top, 30_000).astype(dtype) for top in (1, 5, 110, 750, 1e5)),
            (np.arange(-20_000, 20_000) * math.pi / 2).astype(dtype),
            np.array([0, -0.0, 1, -1, np.inf, -np.inf, np.finfo(dtype).smallest_subnormal], dtype),
        ]
    )
    with np.errstate(all="ignore"):
        wide = x.astype(np.float64 if name == "erf" else np.longdouble)
        want = (getattr(np, name, None) or scipy.special.erf)(wide).astype(dtype)
    (got,) = unary(name)(x)
    special = ~np.isfinite(want) | (x == 0)
    np.testing.assert_array_equal(got[special], want[special])
    np.testing.assert_array_equal(np.signbit(got[x == 0]), np.signbit(want[x == 0]))
    np.testing.assert_array_max_ulp(got[~special], want[~special], 4)


def test_powers_are_accurate_over_the_whole_range():
    def power(x, y):
        return x**y

    rng = np.random.default_rng(0)
    special = [0, -0.0, 1, -1, 2, -3, 0.5, np.inf, -np.inf, np.nan]
    common = np.array([*rng.normal(0, 9, 500), *special], "f4")
    anything = np.frombuffer(rng.bytes(2000), "f4")
    y = np.concatenate([anything[~np.isnan(anything)], common])
    x = y[:, None]
    with np.errstate(all="ignore"):
        want = (x.astype("f8") ** y.astype("f8")).astype("f4")
    (got,) = native(power)(x, y)
    np.testing.assert_allclose(got, want, rtol=2e-7, atol=2e-45)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_atan2_in_every_quadrant(dtype):
    def angle(y, x):
        return torch.atan2(y, x)

    special = [0, -0.0, 1, -1, 1e-30, -1e30, np.inf, -np.inf, np.nan]
    x = np.array([*np.random.default_rng(0).normal(size=500), *special], dtype)
    want = np.arctan2(x[:, None], x, dtype=np.longdouble).astype(dtype)
    (got,), defined = native(angle)(x[:, None], x), ~np.isnan(want)
    np.testing.assert_array_equal(np.isnan(got), ~defined)
    np.testing.assert_array_equal(np.signbit(got[defined]), np.signbit(want[defined]))
    np.testing.assert_array_max_ulp(got[defined], want[defined], 4)


def test_long_sums_stay_accurate():
    def sums(x):
        return x.sum(), x.sum(0), x.reshape(2, -1).sum(1)

    x = np.full((2_000_000, 3), 0.1, np.float32)
    for got, count in zip(*native(sums)(x), (6e6, 2e6, 3e6)):
        np.testing.assert_allclose(got, count * float(x[0, 0]), rtol=2e-7)


def test_nan_and_infinity_pass_through_extremes():
    def extremes(x):
        return x.amax(1), x.amin(0), x.argmax(1), x.relu(), x * 0

    x = torch.randn(5, 37)
    x[0, 3] = x[1, 36] = math.nan
    x[2, 20], x[3] = math.inf, -math.inf
    assert_same(run(native(extremes), x), [extremes(x)], 0)


# Products


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((7, 5), (5, 3)),
        ((130, 256), (256, 200)),  # Packed, in threads, and with edges on all sides.
        ((33, 2053), (2053, 70)),  # A sum in blocks, whose length is prime.
        ((2, 1, 9, 17), (3, 17, 21)),
        ((40,), (3, 40, 50)),
        ((300, 70), (70,)),
        ((1, 150), (150, 203)),
        ((4, 0), (0, 5)),
    ],
)
def test_matmul(left, right):
    def product(a, b):
        return a @ b

    check(product, (torch.randn(left), torch.randn(right)), (D(*left), D(*right)))


@pytest.mark.parametrize(
    ("function", "image", "filters", "options"),
    [
        (F.conv2d, (3, 20, 17, 19), (24, 20, 3, 3), {"padding": 1}),
        (
            F.conv2d,
            (2, 6, 11, 9),
            (4, 3, 3, 2),
            {"stride": (2, 3), "dilation": (2, 1), "groups": 2},
        ),
        (F.conv2d, (2, 18, 8, 8), (18, 1, 3, 3), {"padding": 3, "groups": 18}),
        (
            F.conv_transpose1d,
            (2, 4, 9),
            (4, 3, 4),
            {"stride": 3, "padding": 5, "output_padding": 2},
        ),
        (F.conv3d, (1, 2, 5, 4, 6), (17, 2, 2, 1, 3), {"stride": 2}),
    ],
)
def test_convolution(function, image, filters, options):
    def layer(x, weight, bias):
        return function(x, weight, bias, **options)

    bias = D(filters[function is F.conv_transpose1d])
    check(layer, (D(*image), D(*filters), bias), trace=True)


# Fusion

_STEPS = [
    "{x} * {y}.mean()",
    "{x}.tanh()",
    "{x} - {x}.mean({dim}, keepdim=True)",
    "{x} * {x}.amax({dim}, keepdim=True)",
    "{x}.softmax({dim})",
    "{x}.transpose({dim}, -1)",
    "{x}.flip({dim}) + {x}",
    "{x}.roll(1, {dim}) * {x}",
    "{x}.permute(2, 0, 1).reshape({x}.size()) + {x}",
    "{x} + {y}.flatten()[:1]",
    "{x} * {y} if {x}.size() == {y}.size() else {x}.relu()",
    "{x}[:, 1:] - {x}[:, :-1] if {x}.size(1) > 1 else -{x}",
    "{x}[..., ::2].sin()",
    "torch.cat([{x}, {x}.cos()], {dim})",
    "{x}.sum({dim}, keepdim=True) * {x}.mean({dim} - 1, keepdim=True)",
    "{x}[:, torch.arange({x}.size(1)) * 3 // 4]",
    "{x} + {x} @ {x}.mean(0).t() @ {x}.mean(0) / {x}[0].numel()",
    "{x}.slice_scatter({x}.narrow({dim}, 0, 1) * 2, {dim}, -1)",
    "torch.where({x} > 0.2, {x}, {x}[:1] * 0.5)",
    "{x}.cumsum({dim}) / 8",
    "{x}.tanh().cumprod({dim})",
    "{x}.index_add({dim}, torch.arange({x}.size({dim})) // 3, {x}.sin())",
    "{x}.gather({dim}, {x}.argmax({dim}, keepdim=True).expand_as({x})) + {x}",
    "{x}.scatter_add({dim}, ({x} > 0) * ({x}.size({dim}) - 1), {x}.cos())",
    "{x}.scatter_reduce({dim}, ({x} > 0) * ({x}.size({dim}) - 1), {x}.cos(), 'amax')",
    "{x}.index_put(({x}[:, :, 0] > 0.1,), torch.ones({x}.size(2), dtype={x}.dtype))",
    "torch.max_pool2d({x}.permute(2, 0, 1), 3, 2, 1)",
    "{x}.unfold({dim}, min(3, int({x}.size({dim}))), 1).sum(-1)",
]


def random_tensor_program(seed):
    """Views, reductions and writes on sizes large enough for vectors, their edges and threads."""
    rng = random.Random(seed)
    lines = ["def program(v0, v1):"]
    for count in range(2, 12):
        x, y = f"v{rng.randrange(max(count - 3, 0), count)}", f"v{rng.randrange(count)}"
        lines.append(f"    v{count} = " + rng.choice(_STEPS).format(x=x, y=y, dim=rng.randrange(3)))
    namespace = {"torch": torch, "__name__": __name__}
    exec("\n".join([*lines, f"    return v11, v10.sum(1), v{rng.randrange(2, 10)} * 2"]), namespace)
    shape = [rng.choice([1, 2, 3, 16, 17, 32, 48, 64, 75]) for _ in range(3)]
    return namespace["program"], (D(*shape), D(*shape))


@pytest.mark.parametrize("seed", range(25))
def test_random_tensor_programs(seed):
    check(*random_tensor_program(seed), trace=True)


@pytest.mark.parametrize("seed", range(7))
def test_random_programs(seed):
    verdict, message = judge(Generator(seed).source(), seed, ["native"])
    assert verdict in ("passed", "invalid"), message


@pytest.mark.parametrize("longest", [2, 7, 40])
def test_long_blocks_are_cut_anywhere(longest, monkeypatch):
    monkeypatch.setattr(routines, "_LONGEST", longest)
    monkeypatch.setattr(fusion, "_WINDOW", longest)
    check(*random_tensor_program(longest), trace=True)
    check(recurrent, (D(9, 2, 3), D(3, 3), D(3)))
    with pytest.raises(irc.Error, match="index 5"):
        native(lookups)(np.ones((5, 3)), np.array([0, 5]), np.array(1))


def test_the_steps_of_a_traced_loop_share_kernels():
    def steps(xs, weight):
        state = xs[0]
        for t in range(60):
            state = (state @ weight).tanh() + xs[t].sin() * state.mean(1, keepdim=True)
        return state

    check(steps, (D(60, 3, 5), D(5, 5) / 3), trace=True)
