"""Every command and option, as a user runs it."""

import json
import os
import re
import runpy
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from click.testing import CliRunner

import irc
from irc.cli import main
from irc.cli.output import destination

ROOT = Path(__file__).resolve().parents[1]
MLP = ROOT / "examples/mlp.ir"
FIXED_POINT = ROOT / "examples/fixed_point.ir"
COMMAND = [sys.executable, "-m", "irc"]

PRODUCT = """graph(%x.1 : Tensor,
      %y.1 : Tensor):
  %z : Tensor = aten::mul(%x.1, %y.1)
  return (%z)
"""
TYPED = PRODUCT.replace("Tensor", "Float(2, strides=[1], requires_grad=1, device=cpu)")
CONTAINERS = """
def f(xs: List[Tensor], d: Dict[str, Tensor], pair: Tuple[Tensor, int], bias: Optional[Tensor]):
    total = xs[0] * xs[1] * d["a"] + pair[0] * pair[1]
    if bias is not None:
        total = total + bias
    return total, ([total * total, xs[0]], {"twice": total + total}), pair[1]
"""
CONTAINER_VALUES = "--set xs=[1.0,2.0] --set 'd={\"a\":3.0}' --set pair=[0.5,4]"


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("IRC_TRACEBACK", raising=False)


def cli(line, graph=None, status=0, stdin=None):
    """Run a command line. `graph` is the text of the file `g.ir`."""
    if graph is not None:
        Path("g.ir").write_text(graph, encoding="utf-8")
    result = CliRunner().invoke(main, shlex.split(line), input=stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    assert "internal fault" not in result.stderr
    return result


def refusal(line, graph=None, status=1):
    result = cli(line, graph, status)
    assert result.stdout == ""
    return result.stderr


def in_own_process(line):
    """Rules stay declared for the life of a process."""
    return subprocess.run([*COMMAND, *shlex.split(line)], capture_output=True, text=True)


def scripted(source):
    return str(torch.jit.CompilationUnit(source).f.inlined_graph)


def of_x(expression):
    return scripted(f"def f(x):\n    return {expression}\n")


def floats(*values):
    return np.array(values, np.float32)


# The program as a whole.


def test_the_installed_command_gives_its_version():
    command = Path(sys.executable).with_name("irc")
    done = subprocess.run([command, "--version"], capture_output=True, text=True, check=True)
    assert re.fullmatch(r"irc \d+\.\d+\S*\n", done.stdout)


@pytest.mark.parametrize("name", main.commands)
def test_each_option_has_help_and_is_in_the_manual(name):
    manual, shown = (ROOT / "docs/cli.md").read_text(encoding="utf-8"), cli(f"{name} -h").stdout
    for option in main.commands[name].params:
        if option.param_type_name == "option":
            assert option.help and option.opts[0] in shown
            assert f"`{option.opts[0]}" in manual


def test_the_commands_in_the_manual_work(monkeypatch):
    monkeypatch.chdir(ROOT)
    lines = re.findall(r"^irc (.*)", Path("docs/cli.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert lines and all(cli(line).stdout for line in lines)


def test_the_examples_are_what_their_programs_print():
    shutil.copytree(ROOT / "examples", "examples", ignore=shutil.ignore_patterns("*.ir"))
    subprocess.run([sys.executable, "examples/programs.py"], check=True)
    for example in (MLP, FIXED_POINT):
        assert Path("examples", example.name).read_bytes() == example.read_bytes()


@pytest.mark.parametrize("command", ["diff", "check"])
@pytest.mark.parametrize(
    "call, place, cause",
    [
        ("aten::mul(%x.1, %y.1", "3:26", "expected the operands of aten::mul"),
        ("aten::mul(%x.1, %q)", "3:33", "undefined value %q"),
        ("aten::mul(%x.1)", "3:17", "type mismatch"),
        ("mylib::blend(%x.1, %y.1)", "3:17", "mylib::blend"),
        ('prim::CallMethod[name="forward"](%x.1, %y.1)', "3:17", "inlined_graph"),
    ],
    ids=["syntax", "undefined", "mismatch", "unknown", "no body"],
)
def test_a_fault_gives_one_located_error(command, call, place, cause):
    line = f"  %z : Tensor = {call}"
    message = refusal(f"{command} g.ir", PRODUCT.replace("aten::mul(%x.1, %y.1)", call))
    assert message.startswith(f"g.ir:{place}: error: ")
    assert message.count("error:") == 1
    assert cause in message and line in message


@pytest.mark.parametrize(
    "line, said",
    [
        ("", "Usage"),
        ("dif g.ir", "diff"),
        ("diff", "FILE"),
        ("diff g.ir --emit jiont", "did you mean 'joint'?"),
        ("diff g.ir --dialect atne", "did you mean 'aten'?"),
        ("diff g.ir --recompute nnoe", "did you mean 'none'?"),
        ("run g.ir --backend nmupy", "did you mean 'numpy'?"),
        ("diff g.ir --graph 0", "--graph"),
        ("run g.ir --set x", "NAME=JSON"),
        ("diff g.ir --mode forward --emit joint", "--emit does not apply"),
        ("diff g.ir --mode forward --format json", "--format does not apply"),
        ("diff g.ir --format json --emit joint", "--emit does not apply"),
    ],
)
def test_bad_usage(line, said):
    assert said in refusal(line, PRODUCT, status=2)


def test_a_bug_gives_a_traceback_only_on_request(monkeypatch):
    monkeypatch.setattr(irc, "load_model", lambda *_, **__: 1 / 0)
    result = CliRunner().invoke(main, ["diff", "g.ir"], catch_exceptions=False)
    assert result.exit_code == 1 and "IRC_TRACEBACK" in result.stderr
    monkeypatch.setenv("IRC_TRACEBACK", "1")
    with pytest.raises(ZeroDivisionError):
        cli("diff g.ir")


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "diff", MLP], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def test_ctrl_c_is_quiet_and_keeps_the_old_output():
    endless = (
        "def f(n: int):\n    print(n)\n    while n > 0:\n        n = n % 7 + 1\n    return n\n"
    )
    Path("g.ir").write_text(scripted(endless))
    Path("out.npz").write_text("old")
    with subprocess.Popen(
        [*COMMAND, "run", "g.ir", "--set", "n=1", "-o", "out.npz"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # CI may ignore it.
    ) as process:
        try:
            assert process.stderr.readline() == b"1\n"
            process.send_signal(signal.SIGINT)
            assert (process.wait(30), process.stderr.read()) == (130, b"")
        finally:
            process.kill()
    assert Path("out.npz").read_text() == "old"


# Reading and writing.


def test_standard_input():
    assert cli("diff -", stdin=PRODUCT).stdout == cli("diff g.ir", PRODUCT).stdout
    assert cli("diff -", stdin="", status=1).stderr.startswith("<stdin>:1:")


def test_a_file_as_an_editor_saves_it():
    text = "\ufeff" + FIXED_POINT.read_text().replace("\n", "  \r\n")
    assert cli("opt -", stdin=text.encode()).stdout == cli(f"opt {FIXED_POINT}").stdout


def test_a_file_that_cannot_be_read():
    assert refusal("diff none.ir").startswith("none.ir: error: cannot read it")
    assert "cannot read it" in refusal("diff .")
    Path("wide.ir").write_text(PRODUCT, encoding="utf-16")
    assert "not UTF-8" in refusal("diff wide.ir")


def test_one_of_several_graphs():
    assert "--graph N, from 1 to 2" in refusal("opt g.ir", PRODUCT + of_x("x.tanh()"))
    assert "aten::mul" in cli("opt g.ir --graph 1").stdout
    assert "aten::tanh" in cli("opt g.ir --graph 2").stdout
    assert "holds 2 graphs" in refusal("opt g.ir --graph 3")


def test_output_is_utf8_in_any_locale():
    Path("g.ir").write_text(PRODUCT.replace("%y.1)\n", "%y.1) # modèle.py:1:0\n"), encoding="utf-8")
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run([*COMMAND, "opt", "g.ir"], capture_output=True, env=ascii_only)
    assert "modèle.py" in done.stdout.decode("utf-8")


@pytest.mark.parametrize("command", ["diff", "opt"])
def test_output_file(command):
    Path("real.ir").write_text("old")
    Path("real.ir").chmod(0o640)
    Path("out.ir").symlink_to("real.ir")
    refusal(f"{command} g.ir -o out.ir", "no graph")
    assert Path("out.ir").read_text() == "old"
    assert cli(f"{command} g.ir -o out.ir", PRODUCT).stdout == ""
    assert Path("real.ir").read_text() == cli(f"{command} g.ir -o -").stdout
    assert Path("real.ir").stat().st_mode & 0o777 == 0o640
    assert "none/out.ir: error: cannot write it" in refusal(f"{command} g.ir -o none/out.ir")


@pytest.mark.parametrize(
    "failure, seen", [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(28, "full"), irc.Error)]
)
def test_a_write_that_stops_halfway_leaves_nothing(failure, seen):
    Path("out.ir").write_text("old")
    with pytest.raises(seen), destination("out.ir") as file:
        file.write(b"half")
        raise failure
    assert os.listdir() == ["out.ir"] and Path("out.ir").read_text() == "old"


# irc diff


@pytest.mark.parametrize("emit", ["forward", "backward", "joint"])
def test_diff_emits_one_graph(emit):
    expected = getattr(irc.differentiate(irc.load(FIXED_POINT)), emit)
    assert cli(f"diff {FIXED_POINT} --emit {emit}").stdout == str(expected)


def test_diff_labels_both_graphs():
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


RULES = """
import irc

@irc.rule("mylib::blend(Tensor x, Tensor y) -> Tensor")
def blend(x, y):
    def backward(grad):
        return grad * y, grad * x * {}

    return x * y, backward
"""


def test_rules():
    Path("g.ir").write_text(PRODUCT.replace("aten::mul", "mylib::blend"))
    Path("rules.py").write_text(RULES.format(1))
    for command in ("diff", "check", "gradcheck --set x=2.0 --set y=3.0"):
        done = in_own_process(f"{command} g.ir --rules rules.py")
        assert (done.returncode, done.stderr) == (0, "")


def test_rules_that_cannot_be_loaded():
    assert "none.py" in refusal("diff g.ir --rules none.py", PRODUCT)
    Path("rules.py").write_text("\n1 / 0\n")
    assert "rules.py:2" in refusal("diff g.ir --rules rules.py")


# irc check


def test_check_names_the_gradients():
    assert cli(f"check {MLP}").stdout == "ok: differentiable with respect to w1, b1, w2, b2\n"


TWO_UNKNOWN = """graph(%x : Tensor, %y : Tensor, %z : Tensor):
  %a : Tensor = mylib::first(%x)
  %b : Tensor = mylib::second(%y)
  %c : Tensor = aten::mul(%a, %b)
  %d : Tensor = aten::mul(%c, %z)
  return (%d)
"""


def test_check_lists_every_obstacle():
    message = refusal("check g.ir", TWO_UNKNOWN)
    assert re.findall(r"g.ir:(\d):\d+: error", message) == ["2", "3"]
    assert refusal("diff g.ir").count("error:") == 1
    assert cli("check g.ir --wrt z").stdout.endswith("with respect to z\n")


def test_check_notes_a_fast_path():
    source = """
def f(x, w, b, fast: bool):
    if fast:
        return torch._native_multi_head_attention(x, x, x, 4, 2, w, b, w, b)[0]
    return x * x
"""
    text = cli("check g.ir --wrt x", scripted(source)).stdout
    assert re.match(r"g.ir:\d+:\d+: note: aten::_native_multi_head_attention", text)
    assert text.splitlines()[-1].startswith("ok")


# irc opt, irc ops and irc passes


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


# irc run, and values


def test_run_matches_pytorch():
    model = runpy.run_path(str(ROOT / "examples/programs.py"))["FixedPoint"](2)
    safetensors.numpy.save_file({"weight": model.weight.detach().numpy()}, "weights.safetensors")
    np.savez("in.npz", x=floats(1, -2), tolerance=1e-5)
    files = "--inputs weights.safetensors --inputs in.npz"
    assert cli(f"run {FIXED_POINT} {files} --backend numpy -o out.npz").output == ""
    expected = model(torch.tensor([1.0, -2.0]), 1e-5).detach()
    np.testing.assert_allclose(np.load("out.npz")["output0"], expected, atol=1e-5)


def test_run_prints_results_apart_from_what_the_program_prints():
    source = "def f(x, word: str):\n    print(word)\n    return x + x, (x.size(), None)\n"
    result = cli("run g.ir --set x=[1.5,2] --set word=hello", scripted(source))
    assert result.stdout == "output0: float32[2] = [3., 4.]\noutput1 = [2]\noutput2 = None\n"
    assert result.stderr == "hello\n"


def test_run_with_containers():
    np.savez("in.npz", **{"xs/0": 1.0, "xs/1": 2.0, "d/a": 3.0, "pair/0": 0.5, "pair/1": 4})
    for values in (CONTAINER_VALUES, "--inputs in.npz"):
        cli(f"run g.ir {values} -o out.npz", scripted(CONTAINERS))
        assert dict(np.load("out.npz")) == {
            "output0": 8,
            "output1/0": 64,
            "output1/1": 1,
            "output2/twice": 16,
            "output3": 4,
        }
    assert "= 9." in cli(f"run g.ir {CONTAINER_VALUES} --set bias=1.0").stdout


def test_run_shows_the_attributes_that_the_program_sets():
    graph = """graph(%self : __torch__.Counter, %x : Tensor):
  %old : Tensor = prim::GetAttr[name="total"](%self)
  %new : Tensor = aten::mul(%old, %x)
   = prim::SetAttr[name="total"](%self, %new)
  return (%old)
"""
    text = cli("run g.ir --set total=2 --set x=3", graph).stdout
    assert text == "output0: int64[] = 2\ntotal: int64[] = 6\n"


def test_later_values_override():
    np.savez("first.npz", x=1.0, y=1.0)
    np.savez("second.npz", x=np.array(2.0, ">f8"), y=2.0)
    line = "run g.ir --set y=5.0 --inputs first.npz --inputs second.npz"
    assert cli(line, PRODUCT).stdout.endswith("= 10.\n")


def test_true_names_serve_for_emitted_text():
    np.savez("in.npz", **{"0.weight": 2.0, "y": 3.0})
    assert "= 6." in cli("run g.ir --inputs in.npz", PRODUCT.replace("x.1", "_0.weight")).stdout


def test_a_key_that_is_no_input_gets_a_warning():
    np.savez("in.npz", bais=1.0)
    result = cli(f"run g.ir {CONTAINER_VALUES} --inputs in.npz", scripted(CONTAINERS))
    assert result.stderr == "warning: the graph has no input for 'bais': did you mean 'bias.1'?\n"


@pytest.mark.parametrize(
    "arrays, said",
    [
        ({}, "no value for the input 'x.1' (a float32 tensor of size [2])"),
        ({"x.2": floats(1, 2)}, "'x.2' was given, but is no input: did you mean 'x.1'?"),
        ({"x": np.ones(2)}, "'x.1' must be a float32 tensor of size [2], but is float64"),
        ({"x": floats([1, 2])}, "but is float32 of size [1, 2]"),
        ({"x": floats(1, 2, 3)}, "the input 'x.1' has size [3]"),
        ({"x": np.array([None])}, "in.npz: error: cannot read it"),
    ],
)
def test_arrays_that_do_not_fit(arrays, said):
    np.savez("in.npz", y=floats(1, 2), **arrays)
    assert said in refusal("run g.ir --inputs in.npz", TYPED)


@pytest.mark.parametrize(
    "value, said",
    [
        ("bais=1", "did you mean 'bias.1'?"),
        ("bias=[1,", "the value of 'bias' is not JSON"),
        ("bias=[[1],[2,3]]", "'bias.1' must be a tensor, but is [[1], [2, 3]]"),
        ("pair=[1.0]", "'pair.1' must be of type (Tensor, int)"),
        ("pair=[1.0,2.5]", "'pair.1/1' must be of type int, but is 2.5"),
        ("xs=3", "'xs.1' must be of type Tensor[]"),
        ("d={}", "no key 'a'"),
    ],
)
def test_json_that_does_not_fit(value, said):
    assert said in refusal(f"run g.ir {CONTAINER_VALUES} --set {value}", scripted(CONTAINERS))


@pytest.mark.parametrize("name", ["none.npz", "none.safetensors", "a.npz", "a.safetensors", "a.pt"])
def test_a_values_file_that_cannot_be_read(name):
    Path("a.npz").write_text("not an archive")
    Path("a.safetensors").write_text("not an archive")
    torch.save({"x": torch.ones(2)}, "a.pt")
    message = refusal(f"run g.ir --inputs {name}", PRODUCT)
    assert message.startswith(f"{name}: error: cannot read it")


# irc gradcheck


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
        (TYPED.replace("(2,", "(9999999999,"), "", "pass smaller ones"),
    ],
    ids=["missing", "integers", "integer source", "huge"],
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


def test_gradcheck_points_at_a_padding_row():
    graph = of_x("torch.embedding(x, torch.arange(2), 0)")
    assert "aten::embedding" in cli("gradcheck g.ir --set x=[[1.0],[2.0]]", graph, 1).stderr


def test_gradcheck_keeps_the_dtype_where_the_graph_needs_it():
    graph = of_x("torch.mm(x, torch.ones(2, 2))")
    assert "ok (2 directions in float32)" in cli("gradcheck g.ir --set x=[[1.0,2.0]]", graph).stdout


def test_gradcheck_names_the_input_with_a_wrong_rule():
    Path("g.ir").write_text(TYPED.replace("aten::mul", "mylib::blend"))
    Path("rules.py").write_text(RULES.format(1.01))
    done = in_own_process("gradcheck g.ir --rules rules.py")
    assert re.match(r"x.1: ok .*\ny.1: WRONG \(along y.1\[0\]", done.stdout)
    assert done.stderr == "error: the gradient of 'y.1' differs from finite differences\n"
    assert done.returncode == 1


def test_gradcheck_says_when_it_cannot_tell():
    result = cli("gradcheck g.ir --set x=1.0", of_x("(x * 1e12).sin()"), status=1)
    assert result.stdout.startswith("x.1: unsure")
