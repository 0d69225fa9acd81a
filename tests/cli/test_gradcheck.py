"""`irc gradcheck`."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from support.commands import (
    CONTAINER_VALUES,
    CONTAINERS,
    MLP,
    PRODUCT,
    RULES,
    TYPED,
    cli,
    in_shell,
    of_x,
    refusal,
    scripted,
)


def test_gradcheck_makes_up_the_inputs_of_a_trace():
    assert cli(f"gradcheck {MLP} --wrt w1,b2 --seed 3 --backend numpy").stdout == (
        "w1: ok (4 directions in float64)\nb2: ok (2 directions in float64)\n"
    )


def test_gradcheck_makes_up_inputs_in_the_domain():
    trace = torch.jit.trace(torch.sqrt, torch.rand(20, requires_grad=True))
    assert cli("gradcheck g.ir", str(trace.graph)).stdout.endswith(
        "ok (20 directions in float64)\n"
    )


@pytest.mark.parametrize(
    "graph, values, said",
    [
        (PRODUCT, "", "no value for the inputs 'x.1' (a tensor), 'y.1' (a tensor)"),
        (PRODUCT, "--set x=1 --set y=2", "no output holds a finite float"),
        (PRODUCT, "--set x=1 --set y=2.0 --wrt x", "no float tensor was given for 'x.1'"),
    ],
    ids=["missing", "integers", "integer source"],
)
def test_gradcheck_refusals(graph, values, said):
    assert said in refusal(f"gradcheck g.ir {values}", graph)


def test_gradcheck_with_containers():
    text = cli(f"gradcheck g.ir {CONTAINER_VALUES}", scripted(CONTAINERS)).stdout
    assert re.findall(r"(\w+).1: ok \((\d)", text) == [
        ("xs", "2"),
        ("d", "1"),
        ("pair", "1"),
        ("bias", "0"),
    ]


@pytest.mark.parametrize(
    "expression, x, said",
    [
        ("x.relu()", [0.0, 1.0], "1 at a kink"),
        ("x.max()", [2.0, 2.0, 2.0], "3 at a kink"),
        ("x.floor() + x", [1.0, 1.5], "1 at a kink"),
        ("x.sqrt()", [0.0, 4.0], "1 at a kink"),
        ("x.abs()", [0.0] * 100, "4 at a kink"),
        ("x.mul_(x).sin()", [1.0, 2.0], "2 directions in float64)"),
        ("x.float().sin().double()", [1.0, 2.0], "2 directions in float32)"),
        ("x.half().sin()", [1.0, 2.0], "2 directions in float16)"),
        ("x.softmax(0).sum()", [1.0, 2.0, 3.0], "3 directions in float64)"),
        ("(x * 300).sin() + 1e6", [1.0, 2.0], "2 directions in float64)"),
        ("torch.dropout(x, 0.5, True)", [1.0] * 9, "9 directions in float64)"),
        ("x.tanh()", [0.0, 30.0, 1e20], "3 directions in float64)"),
        ("x.masked_fill(x < 0, float('-inf'))", [-1.0, 1.0], "2 directions in float64)"),
    ],
)
def test_gradcheck_passes_a_right_gradient(expression, x, said):
    assert said in cli(f"gradcheck g.ir --set 'x={x}'", of_x(expression)).stdout


@pytest.mark.parametrize(
    "expression, x",
    [
        ("x * x.detach()", [1.0, 2.0]),
        ("x + 1e-4 * x.detach()", [1.0, 2.0]),
        ("x.relu() + x.detach()", [0.0]),
        ("1e-12 * x * x.detach()", [1.0]),
        ("(x + 0.05 * x.detach()).float()", [1.0]),
        ("x + 0.1 * x[77].detach() * (x == x[77])", np.linspace(1, 2, 5000).tolist()),
    ],
    ids=["half", "slightly", "at a kink", "tiny", "float32", "one of many"],
)
def test_gradcheck_fails_a_gradient_that_is_cut_short(expression, x):
    result = cli(f"gradcheck g.ir --set 'x={x}'", of_x(expression), status=1)
    assert result.stdout.startswith("x.1: WRONG")
    assert "the gradient of 'x.1' differs" in result.stderr and "aten::detach" in result.stderr


def test_many_small_tensors_are_checked_along_random_directions():
    graph = scripted("def f(xs: List[Tensor]):\n    return torch.stack(xs).sin()\n")
    for count, directions in ((16, 16 * 32), (17, 17 * 4)):
        np.savez("in.npz", xs=np.ones((count, 32)))
        assert f"ok ({directions} directions" in cli("gradcheck g.ir --inputs in.npz", graph).stdout


def test_gradcheck_points_at_a_padding_row():
    graph = of_x("torch.embedding(x, torch.arange(2), 0)")
    assert "aten::embedding" in cli("gradcheck g.ir --set x=[[1.0],[2.0]]", graph, 1).stderr


def test_gradcheck_keeps_the_dtype_where_the_graph_needs_it():
    graph = of_x("torch.mm(x, torch.ones(2, 2))")
    assert "ok (2 directions in float32)" in cli("gradcheck g.ir --set x=[[1.0,2.0]]", graph).stdout


def test_gradcheck_names_the_input_with_a_wrong_rule():
    Path("g.ir").write_text(TYPED.replace("aten::mul", "mylib::blend"))
    Path("rules.py").write_text(RULES.format(1.01))
    done = in_shell("irc gradcheck g.ir --rules rules.py")
    assert re.match(r"x.1: ok .*\ny.1: WRONG \(along y.1\[0\]", done.stdout)
    assert done.stderr == "error: the gradient of 'y.1' differs from finite differences\n"
    assert done.returncode == 1


def test_gradcheck_says_when_it_cannot_tell():
    result = cli("gradcheck g.ir --set x=1.0", of_x("(x * 1e12).sin()"), status=1)
    assert result.stdout.startswith("x.1: unsure")
