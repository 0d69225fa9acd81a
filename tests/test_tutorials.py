"""Runs the blocks of each tutorial in order. They hold their own assertions."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from irc.cli import main

TUTORIALS = Path(__file__).resolve().parents[1] / "docs" / "tutorials"


@pytest.mark.parametrize("name", ["backward-graph", "simulator", "forces"])
def test_tutorial(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (TUTORIALS / f"{name}.md").read_text(encoding="utf-8")
    blocks = re.findall(r"^```(python|sh)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert any("assert " in code for _, code in blocks)
    # One script, since TorchScript reads the source of what it compiles.
    script = tmp_path / "tutorial.py"
    script.write_text("\n".join(c if kind == "python" else f"shell({c!r})" for kind, c in blocks))
    runpy.run_path(str(script), {"shell": shell}, f"tutorial_{name.replace('-', '_')}")


def shell(lines):
    for program, *args in map(shlex.split, lines.splitlines()):
        result = CliRunner().invoke(main, args)
        assert (program, result.exit_code) == ("irc", 0), result.output
