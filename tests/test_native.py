"""The native back end, beside eager PyTorch and NumPy."""

import gc
import math
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from typing import List, Optional  # noqa: UP035  TorchScript reads these annotations.

import numpy as np
import pytest
import scipy.special
import torch
import torch.nn.functional as F
from click.testing import CliRunner
from fuzz import judge
from support import programs
from support.engines import assert_same, leaves, tree_map
from support.generator import Generator
from support.programs import flattened, graph_of
from torch import Tensor

import irc
from irc.cli import main
from irc.runtime.calling import MOST_SIGNATURES
from irc.runtime.native import backend
from irc.runtime.native.scheduling import fusion, routines


def native(program):
    return irc.compile(graph_of(program)[0], "native")


def run(function, *args):
    results = function(*tree_map(lambda t: t.detach().numpy(), args))
    return list(tree_map(torch.from_numpy, results))


def check(program, *calls, fallbacks=(), trace=False):
    """Compares the results and the gradients of float tensors with eager's, and what fell back."""
    graph, names, _ = graph_of(program, calls[0] if trace else None)
    floats = [i for i, v in enumerate(calls[0]) if torch.is_tensor(v) and v.is_floating_point()]
    joint = irc.compile(irc.differentiate(graph, [names[i] for i in floats]).joint, "native")
    for args in calls:
        sources = [args[i].requires_grad_() for i in floats]
        outputs = flattened(program(*args))
        seeds = tree_map(torch.randn_like, outputs)
        grads = torch.autograd.grad(leaves(outputs), sources, leaves(seeds), materialize_grads=True)
        assert_same(run(joint, *args, *seeds), [*outputs, *grads])
    assert joint.fallbacks == set(fallbacks)


def D(*shape):
    return torch.randn(shape, dtype=torch.float64)


# Elementary functions


def unary(name):
    return irc.compile(
        irc.parse(f"graph(%x : Tensor):\n  %y : Tensor = aten::{name}(%x)\n  return (%y)"), "native"
    )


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


# Control flow


def recurrent(xs, weight, bias):
    state, outputs = torch.zeros_like(xs[0]), []
    for t in range(xs.size(0)):
        state = torch.tanh(xs[t] @ weight + state @ weight.t() + bias)
        if bool(state.sum() > 0):
            state = state * 0.5
        outputs.append(state)
    return torch.stack(outputs)


def test_a_loop_with_tapes_serves_new_sizes():
    sizes = ((30, 2, 20), (1, 3, 5), (7, 1, 33))
    check(recurrent, *((D(t, b, n), D(n, n) / n, D(n)) for t, b, n in sizes))


def test_tapes_grow_with_a_while_loop():
    def decay(x, floor: float):
        while bool(x.abs().max() > floor):
            x = x.sin() * 0.99
        return x * 1

    check(decay, *((D(5), floor) for floor in (10.0, 0.1, 1e-4, 0.5)))


def test_while_loops_in_a_deep_nest():
    lines = ["def nest(x, end: float):"]
    for depth in range(6):
        pad = "    " * (depth + 1)
        lines += [f"{pad}t{depth} = 0.0", f"{pad}while t{depth} < end:"]
        lines += [f"{pad}    t{depth} += 1.0", f"{pad}    x = x.sin() * 1.001"]
    nest = torch.jit.CompilationUnit("\n".join([*lines, "    return x\n"])).nest
    joint = irc.compile(irc.differentiate(irc.parse(str(nest.graph))).joint, "native")
    x = D(40).requires_grad_()
    for end in (2.0, 5.0):
        result = nest(x, end)
        want = [result, *torch.autograd.grad(result.sum(), x)]
        assert_same(run(joint, x, end, torch.ones_like(x)), want)
    assert not joint.fallbacks


def test_second_order_through_a_long_loop():
    def drift(x, steps: int):
        for _ in range(steps):
            if bool(x.sum() > 0):
                x = x - x.sin() / steps
        return x

    calls = [((D(3).abs() + 1).requires_grad_(), steps) for steps in (0, 3, 400)]
    programs.check(drift, calls, engines=["native"], modes=["second"])


def test_carries_change_places():
    def fibonacci(a, b):
        for _ in range(20):
            a, b = b.flip(0), a.sin() + b
        return a, b

    check(fibonacci, (D(40), D(40)))


def test_an_absent_gradient_is_not_zero():
    def guarded(x, y):
        last: Optional[Tensor] = None  # noqa: UP045
        for t in range(x.size(0)):
            root = y.sqrt()
            if bool(x[t] > 5):
                last = root
        return x * 2 if last is None else x * last.sum()

    check(guarded, (torch.zeros(4), torch.zeros(3)), (torch.full((4,), 9.0), torch.ones(3)))


def test_writes_and_windows_in_a_long_loop():
    def smooth(x):
        result = torch.zeros_like(x)
        for t in range(1, x.size(0) - 1):
            result[t] = x[t - 1 : t + 2].prod(0) + result[t - 1] * 0.5
        return result

    check(smooth, (D(600, 3),))


def test_sizes_that_change_in_a_short_loop():
    def pyramid(x):
        for _ in range(4):
            x = x[::2] * x[1::2]
        return x

    check(pyramid, (D(64),))


def test_sizes_from_a_list_of_numbers():
    def shifts(x):
        for start in [0, 3]:
            x = x + x[start:].sum() * x.amax([0, -1])
        return x

    check(shifts, (D(5, 2),))


def test_each_of_many_loops_is_settled_in_its_turn():
    class Steps(torch.nn.Module):
        def forward(self, x):
            for _ in range(x.size(0)):
                x = x.sin() * 1.1
            return x

    check(torch.nn.Sequential(*(Steps() for _ in range(160))), (D(3),))


def test_nested_loops_on_numbers_are_not_all_unrolled():
    def count(x):
        total = 0
        for i in range(x.size(0)):
            for j in range(x.size(0)):
                for k in range(x.size(0)):
                    for m in range(x.size(0)):
                        total += (i + j + k + m) % 2
        return x * total

    function = native(count)
    assert function(np.ones(60))[0][0] == 60**4 // 2
    assert not function.fallbacks


@pytest.mark.parametrize("lengths", [[3] * 600, [1, 2, 3] * 180], ids=["alike", "ragged"])
def test_a_long_list_of_tensors(lengths):
    def total(xs: List[Tensor]):  # noqa: UP006
        result = torch.cat(xs).sum()
        for x in xs:
            result = result + x.sin().sum()
        return result

    xs = [D(length) for length in lengths]
    joint = irc.compile(irc.differentiate(graph_of(total)[0]).joint, "native")
    assert_same(run(joint, xs, torch.ones(()).double()), [total(xs), [x.cos() + 1 for x in xs]])
    assert not joint.fallbacks


def test_a_long_trajectory_is_sliced_and_stacked():
    def trajectory(x):
        states = []
        for _ in range(3000):
            x = x.sin() * 1.01
            states.append(x)
        return torch.stack(states), torch.cat(states[-2::-3], 1)

    check(trajectory, (D(2, 3),))


def test_a_list_as_long_as_the_data_says():
    def padded(x):
        items = [x, x * 2] * int(x[0])
        return items[-1] * len(items)

    function = native(padded)
    assert [function(np.array([n]))[0] for n in (1, 100)] == [4, 40_000]
    assert not function.fallbacks


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_remainders_and_signs_of_special_values(dtype):
    def parts(x, y):
        return x % y, x.fmod(y), x.signbit(), x.copysign(y)

    x = torch.tensor([0, -0.0, 1.5, -1.5, 3, -7.25, math.inf, -math.inf, math.nan], dtype=dtype)
    function = native(parts)
    assert_same(run(function, x[:, None], x), [parts(x[:, None], x)], 0)
    assert not function.fallbacks


@pytest.mark.parametrize("kind", ["sum", "prod", "amax", "amin"])
@pytest.mark.parametrize("include_self", [False, True])
def test_scatter_reduce_with_repeated_rows(kind, include_self):
    def segments(total, rows, x):
        index = rows[:, None].expand(-1, 19)
        return total.scatter_reduce(0, index, x, kind, include_self=include_self)

    check(segments, (D(7, 19), torch.arange(30) % 5, D(30, 19)), trace=True)


def test_the_gradient_of_copysign_at_special_values():
    x = torch.tensor([0, -0.0, 1.5, -3, math.inf, -math.inf, math.nan])
    check(lambda x, y: x.copysign(y), (x.repeat(2), torch.randn(14)), trace=True)


def test_a_trace_computes_its_sizes_with_tensors():
    def heads(x):
        batch, width = x.size()
        steps = torch.arange(width // 2)
        steps[0] = 1
        return x.view(batch * 2, width // 2)[:, steps] / (width + 1)

    check(heads, (D(3, 8),), (D(2, 6),), trace=True)


def test_the_questions_of_a_scripted_attention_layer():
    def attend(x, y):
        reason = ""
        if bool(x.sum() > 0):
            reason = "positive"
        query, key = x.sin(), y.sin()
        if x.size(0) > 2:
            key = key * 2
        if y.size(0) > 4:
            key = key + 1
        return query * len(reason) + (query if query is key else key)

    check(attend, (D(3).abs(), D(3)), (-D(3).abs(), D(3)))


def test_containers_in_and_out():
    def layers(xs: List[Tensor], scale: Optional[Tensor], count: int):  # noqa: UP006, UP045
        results = [x.sum(0) for x in xs]
        for i in range(count):
            results[i % 2] = results[i % 2] * (2.0 if scale is None else float(scale))
        return results, {"count": count * xs[0].size(0)}, float(results[0].sum())

    function = native(layers)
    for args in (([D(2, 3), D(4, 3)], None, 100), ([D(2), D(3, 5), D(1)], D(), 3)):
        assert_same(run(function, *args), [layers(*args)])
    assert not function.fallbacks


# Fallbacks and errors


def test_an_op_without_native_code_calls_numpy():
    def solved(a, b):
        for _ in range(3):
            b = torch.linalg.solve(a, b.sin())
        return b

    a = D(4, 4) + 4 * torch.eye(4)
    check(solved, (a, D(4, 2)), fallbacks=["aten::linalg_solve_ex"])


def test_a_rare_op_on_numbers_calls_python():
    def clock(x, step: float):
        time = 0.0
        for _ in range(300):
            if math.isfinite(time) and not (math.isnan(time) or math.isinf(time)):
                time = (time - step) % 2.5
            x = x.sin() + math.gamma(time + 1)
        return x

    check(clock, (D(3), 0.37), fallbacks=["aten::gamma"])


def test_sizes_from_the_data_run_in_numpy():
    def positives(x):
        return x[x > 0] * 2

    function, x = native(positives), torch.randn(9)
    assert_same(run(function, x), [positives(x)])
    assert [text.startswith("the whole graph") for text in function.fallbacks] == [True]


def test_run_reports_fallbacks():
    text = "graph(%x : Tensor):\n  %y : Tensor = aten::lgamma(%x)\n  return (%y)"
    done = CliRunner().invoke(main, ["run", "-", "--backend", "native", "--set", "x=[3.0]"], text)
    assert done.stderr == "note: NumPy ran aten::lgamma\n"
    assert "0.693" in done.stdout


def lookups(table, rows, column):
    return table[rows].sum() + table[0, int(column)] + 7 // column


@pytest.mark.parametrize(
    ("rows", "column", "cause"),
    [([0, 5], 1, "index 5"), ([-6, 0], 1, "index -6"), ([0, 1], 3, "index 3"), ([0, 1], 0, "zero")],
)
def test_a_bad_index_is_a_located_error(rows, column, cause):
    function, table = native(lookups), np.ones((5, 3))
    assert function(table, np.array([4, -5]), np.array(-1)) == (0,)
    with pytest.raises(irc.Error, match=cause) as caught:
        function(table, np.array(rows), np.array(column))
    assert caught.value.line


def test_bad_sizes_are_an_error():
    with pytest.raises(irc.Error, match="matmul"):
        native(recurrent)(np.ones((3, 2, 4)), np.ones((5, 5)), np.ones(5))


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize(
    "expression",
    [
        "x.expand(n, 3)",
        "x.expand(n, 3).argmax()",
        "x.repeat(n)",
        "torch.arange(n) * 2",
        "torch.zeros(0, n, n)",
        "torch.stack([x] * n)",
    ],
)
def test_absurd_sizes_are_an_error(expression, backend):
    unit = torch.jit.CompilationUnit(f"def f(x, n: int):\n    return {expression}\n")
    function = irc.compile(irc.parse(str(unit.f.graph)), backend)
    for size in (-5, 1 << 50, 1 << 62):
        with pytest.raises(irc.Error):
            function(np.ones(3), size)


def test_a_failed_call_writes_nothing():
    def update(x, rows):
        x.add_(1)
        return x[rows]

    function, x = native(update), np.zeros(3)
    with pytest.raises(irc.Error):
        function(x, np.array([3]))
    assert x.tolist() == [0, 0, 0]
    assert function(x, np.array([2])) == ([1],)
    assert x.tolist() == [1, 1, 1]
    assert not function.fallbacks


# Calling


def centered(x):
    return (x - x.mean(0)).exp()


def expected(x):
    return np.exp(x - x.mean(0))


def test_arguments_of_any_layout():
    function, x = native(centered), np.random.default_rng(0).normal(size=(6, 6))
    unaligned = np.frombuffer(b"\0" + x.tobytes(), offset=1).reshape(6, 6)
    for given in (x, x.T, x[::-1], x.astype("f4"), x[:4], pickle.loads(pickle.dumps(x)), unaligned):
        np.testing.assert_allclose(function(given)[0], expected(given), rtol=1e-5)
    assert not function.fallbacks


def test_results_belong_to_the_caller_in_concurrent_calls():
    function = native(centered)
    inputs = list(np.random.default_rng(0).normal(size=(60, 400, 100)))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(function, inputs))
    for x, (result,) in zip(inputs, results):
        np.testing.assert_allclose(result, expected(x))


@pytest.fixture
def compilations(monkeypatch):
    made, compile_graph = [], backend.compile_graph
    monkeypatch.setattr(backend, "compile_graph", lambda *a: made.append(1) or compile_graph(*a))
    return made


def test_the_cache_is_bounded(compilations):
    function = unary("neg")
    for size in (0, 1, 0, *range(2, MOST_SIGNATURES + 2), 0):
        assert function(np.ones(size))[0].tolist() == [-1] * size
    assert len(compilations) == MOST_SIGNATURES + 3


def test_changing_numbers_do_not_compile_again(compilations):
    def scaled(x, step: int, rate: float):
        return x * rate / (step + 1)

    function = native(scaled)
    for step in range(40):
        assert function(np.ones(1), step, step / 2) == (step / 2 / (step + 1),)
    assert len(compilations) == 5


def test_the_latest_code_serves_only_its_own_numbers():
    def part(x, count: int, rate: float, scale: Optional[float], negate: bool):  # noqa: UP045
        return x[:count] * (-rate if negate else rate) * (1.0 if scale is None else scale)

    function, x = native(part), torch.arange(4.0)
    calls = [(2, 0.5, None, False), (2, 3.0, None, False), (3, 3.0, None, False)]
    calls += [(3, 3, None, False), (3, 3.0, 2.0, False), (3, 3.0, 2.0, True)]
    for args in calls * 2:
        assert_same(run(function, x, *args), [part(x, *args)])
    with pytest.raises(irc.Error, match="'count"):
        function(x.numpy(), 3.0, 3.0, 2.0, True)


@pytest.mark.parametrize("threads", [3, 8])
def test_every_kernel_can_be_shared_among_threads(threads):
    """The count is fixed on import, so it takes a process. There, no work is too small to share."""
    script = f"""if True:
        from test_native import *
        from irc.runtime.native.scheduling import tiling, transposes
        fusion._PARALLEL_WORK = tiling._PARALLEL_WORK = transposes._PARALLEL_SIZE = 1
        for seed in range({threads}0, {threads}0 + 6):
            test_random_tensor_programs(seed)
        test_matmul((33, 2053), (2053, 70))
        test_convolution(F.conv2d, (3, 20, 17, 19), (24, 20, 3, 3), {{"padding": 1}})
        test_results_belong_to_the_caller_in_concurrent_calls()"""
    environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
    folder = os.path.dirname(__file__)
    subprocess.run([sys.executable, "-c", script], env=environment, cwd=folder, check=True)


def test_a_process_can_fork_and_exit_while_workers_run():
    script = """if True:
        import os, irc, numpy as np
        text = "graph(%x : Tensor):\\n  %y : Tensor = aten::exp(%x)\\n  return (%y)"
        function, x = irc.compile(irc.parse(text), "native"), np.zeros(1 << 20)
        function(x)
        if os.fork():
            os.wait()
        print(function(x)[0].sum(), flush=True)"""
    environment = os.environ | {"OMP_NUM_THREADS": "3"}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, timeout=120
    )
    assert (done.returncode, done.stdout.split()) == (0, [b"1048576.0"] * 2)


def forever(x):
    while bool(x.sum() > 0):
        x = x.sin() + 1
    return x


def forever_in_numpy(x):
    while bool(x.sum() > 0):
        x = x.lgamma().abs() + 1
    return x


@pytest.mark.parametrize("size", [1, 300_000])
@pytest.mark.parametrize("program", [forever, forever_in_numpy])
def test_ctrl_c_stops_an_endless_loop(program, size):
    function, x = native(program), np.ones(size)
    function(-x)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
        function(x)
    np.testing.assert_array_equal(function(-x)[0], -x)


def test_the_arena_is_given_back():
    def spread(x):
        outer = (x[:, None] * x).sin()
        return (outer - outer.mean()).abs().sum()

    def megabytes():
        return tracemalloc.get_traced_memory()[0] >> 20

    function = native(spread)
    tracemalloc.start()
    try:
        function(np.ones(4000))
        assert megabytes() > 100
        for _ in range(300):
            function(np.ones(3))
        assert megabytes() < 20
        function(np.ones(4000))
        del function
        gc.collect()
        assert megabytes() < 20
    finally:
        tracemalloc.stop()
