"""The program as a whole: its help, its errors and how it ends."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.commands import (
    COMMAND,
    ENDLESS,
    FIXED_POINT,
    MLP,
    PRODUCT,
    ROOT,
    cli,
    refusal,
    scripted,
)

import irc
from irc.cli import main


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
        ("diff g.ir --format JSON", "did you mean 'json'?"),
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
    Path("g.ir").write_text(scripted(ENDLESS))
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
