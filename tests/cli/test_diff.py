"""`irc diff`."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from support.commands import FIXED_POINT, MLP, PRODUCT, RULES, cli, floats, in_shell, refusal

import irc


@pytest.mark.parametrize("emit", ["forward", "backward", "joint"])
def test_diff_emits_one_graph(emit):
    expected = getattr(irc.differentiate(irc.load(FIXED_POINT)), emit)
    assert cli(f"diff {FIXED_POINT} --emit {emit}").stdout == str(expected)


def test_diff_labels_both_graphs():
    assert cli("diff g.ir", PRODUCT).stdout == str(irc.differentiate(irc.parse(PRODUCT)))
    forward, backward = cli("diff g.ir", PRODUCT).stdout.split("\n\n")
    assert re.match(r"# forward: \(x.1, y.1\) -> \(output0, \d+ saved\)\n", forward)
    assert re.match(
        r"# backward: \(\d+ saved, output0.cotangent\) -> \(x.1.grad, y.1.grad\)\n", backward
    )
    for index, text in enumerate([forward + "\n", backward], 1):
        torch._C.parse_ir(text)
        cli(f"opt - --graph {index}", stdin=f"{forward}\n\n{backward}")


def test_diff_as_json():
    text = cli(f"diff {MLP} --format json --dialect aten --recompute none").stdout
    assert text == irc.differentiate(irc.load(MLP)).to_json()


@pytest.mark.parametrize("wrt", ["--wrt b2,x", "--wrt 'b2, %x'", "--wrt b2 --wrt x"])
def test_diff_wrt(wrt):
    assert json.loads(cli(f"diff {MLP} --format json {wrt}").stdout)["grads"] == ["b2", "x"]


def test_diff_misspelt_wrt():
    assert "did you mean 'weight'?" in refusal(f"diff {FIXED_POINT} --wrt wieght")


def test_diff_forward_mode():
    text = cli(f"diff {MLP} --mode forward --wrt w1").stdout
    assert text == str(irc.jvp(irc.load(MLP), ["w1"]))


@pytest.mark.parametrize(
    "flag, options", [("--static", {"static": True}), ("--dialect core", {"dialect": "core"})]
)
def test_diff_options_reach_the_compiler(flag, options):
    text = cli(f"diff {MLP} --emit joint {flag}").stdout
    assert text == str(irc.differentiate(irc.load(MLP), **options).joint)
    assert text != cli(f"diff {MLP} --emit joint").stdout


def test_diff_with_a_profile():
    np.savez("in.npz", x=floats(1, 2))
    text = cli("diff g.ir --emit forward --inputs in.npz --set y=[3.0,4.0]", PRODUCT).stdout
    assert "the input 'y.1' must be a 1-d float32 tensor" in text


def test_the_joint_graph_runs():
    joint = cli("diff g.ir --emit joint", PRODUCT).stdout
    cotangent = irc.parse(joint).inputs[-1].name
    cli(f"run - --set x=2.0 --set y=3.0 --set {cotangent}=10.0 -o out.npz", stdin=joint)
    assert dict(np.load("out.npz")) == {"output0": 6, "output1": 30, "output2": 20}


def test_rules():
    """In a process of its own, since rules stay declared."""
    Path("g.ir").write_text(PRODUCT.replace("aten::mul", "mylib::blend"))
    Path("rules.py").write_text(RULES.format(1))
    for command in ("diff", "check", "gradcheck --set x=2.0 --set y=3.0"):
        done = in_shell(f"irc {command} g.ir --rules rules.py")
        assert (done.returncode, done.stderr) == (0, "")


def test_rules_that_cannot_be_loaded():
    assert "none.py" in refusal("diff g.ir --rules none.py", PRODUCT)
    Path("rules.py").write_text("\n1 / 0\n")
    assert "rules.py:2" in refusal("diff g.ir --rules rules.py")
