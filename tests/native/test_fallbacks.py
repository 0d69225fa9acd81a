"""What the native back end leaves to NumPy, and its errors."""

import math

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from support.engines import assert_same
from support.native import D, check, lookups, native, recurrent, run

import irc
from irc.cli import main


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
