"""Native loops, tapes and containers."""

import math
from typing import List, Optional  # noqa: UP035  TorchScript reads these annotations.

import numpy as np
import pytest
import torch
from support import programs
from support.engines import assert_same
from support.native import D, check, native, recurrent, run
from support.programs import graph_of
from torch import Tensor

import irc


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
