"""How commands read and write files."""

import os
import shutil
import subprocess
from pathlib import Path
from unittest.mock import Mock

import pytest
from support.commands import COMMAND, FIXED_POINT, MLP, PRODUCT, cli, in_shell, of_x, refusal

import irc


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
    Path("old.ir").write_text(PRODUCT.replace("%y.1)\n", "%y.1) # modèle.py\n"), encoding="cp1252")
    assert "not UTF-8: line 3 has the byte 0xe8" in refusal("diff old.ir")


@pytest.mark.parametrize("path", [None, 3, PRODUCT, "a\0b"])
def test_load_takes_only_a_path(path):
    with pytest.raises(irc.Error, match="expected the path of a file"):
        irc.load(path)


def test_a_closed_stream_is_an_empty_one():
    assert in_shell(f"irc opt {MLP} 2>&-").stdout == str(irc.load(MLP))
    assert in_shell(f"irc opt {MLP} >&-").stderr == ""
    assert "holds no graph" in in_shell("irc opt - <&-").stderr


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


def test_ctrl_c_while_writing_leaves_nothing(monkeypatch):
    Path("out.ir").write_text("old")
    monkeypatch.setattr(shutil, "copymode", Mock(side_effect=KeyboardInterrupt))
    cli(f"opt {MLP} -o out.ir", status=130)
    assert os.listdir() == ["out.ir"] and Path("out.ir").read_text() == "old"


def test_a_full_disk():
    Path("out.ir").write_text("old")
    done = in_shell(f"irc opt {MLP} > /dev/full; ulimit -f 1; irc diff {MLP} -o out.ir")
    assert done.stderr.splitlines() == [
        "<stdout>: error: cannot write it: No space left on device",
        "out.ir: error: cannot write it: File too large",
    ]
    assert os.listdir() == ["out.ir"] and Path("out.ir").read_text() == "old"


def test_a_file_that_the_shell_has_open_is_not_replaced():
    in_shell(f"(echo 1; irc opt {MLP} -o /dev/stdout; echo 2) > a")
    in_shell(f"irc opt {MLP} -o /dev/fd/3 3>> a")
    assert Path("a").read_text() == "1\n{0}2\n{0}".format(irc.load(MLP))


@pytest.mark.parametrize("path", [".", "new/"])
def test_a_folder_is_no_output(path):
    assert "cannot write it" in refusal(f"opt {MLP} -o {path}")
    assert os.listdir() == []
