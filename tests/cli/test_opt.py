"""`irc opt`, `irc ops` and `irc passes`."""

import re

import numpy as np
from support.commands import MLP, PRODUCT, cli, floats, refusal, scripted

import irc


def test_opt_without_passes_verifies_and_prints():
    assert cli(f"opt {MLP}").stdout == str(irc.load(MLP))
    assert "type mismatch" in refusal("opt g.ir", PRODUCT.replace("%x.1, %y.1", "%x.1"))


def test_opt_reports_on_each_pass():
    graph = scripted("def f(x):\n    return x.tanh() * x.tanh()\n")
    result = cli("opt g.ir -p cse,dce --print-after-all --verify-each --time-passes", graph)
    assert (graph.count("aten::tanh"), result.stdout.count("aten::tanh")) == (2, 1)
    assert result.stdout == cli("opt g.ir -p cse -p dce").stdout
    assert re.findall(r"IR dump after (\w+)", result.stderr) == ["cse", "dce"]
    assert re.findall(r" ms .*  (\w+)", result.stderr) == ["cse", "dce", "total"]


def test_opt_misspelt_pass():
    assert "did you mean 'inline'?" in refusal("opt g.ir -p inlnie", PRODUCT)


def test_opt_passes_its_options_on():
    text = cli(f"opt {MLP} -p differentiate --wrt b1 --dialect core --static").stdout
    pipeline = irc.Pipeline("differentiate", wrt=["b1"], dialect="core", static=True)
    assert text == str(pipeline(irc.load(MLP)))


def test_opt_profiles_several_runs():
    runs = [{"x.1": floats(*range(n)), "y.1": floats(2)} for n in (2, 3)]
    np.savez("first.npz", x=runs[0]["x.1"])
    np.savez("second.npz", x=runs[1]["x.1"])
    np.savez("both.npz", y=floats(2))
    files = "--inputs first.npz --inputs second.npz --inputs both.npz"
    text = cli(f"opt g.ir -p profile {files}", PRODUCT).stdout
    assert text == str(irc.Pipeline("profile", inputs=runs)(irc.load("g.ir")))
    assert text != cli("opt g.ir -p profile --inputs second.npz --set y=[2.0]").stdout


def listed(line):
    return dict(row.split(maxsplit=1) for row in cli(line).stdout.splitlines())


def test_ops():
    every, core = listed("ops"), listed("ops --dialect core")
    assert "derivative rule" in every["aten::tanh"] and "prim::Loop" in every
    assert not any(name.startswith("irc::") for name in every)
    assert "aten::add" in core and "aten::linear" in every.keys() - core.keys()


def test_passes():
    assert {"inline", "cse", "dce", "differentiate"} <= listed("passes").keys()
