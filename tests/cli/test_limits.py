"""Past a limit, a command says so at once. Each runs with little memory, so that a miss shows."""

from pathlib import Path

import pytest
from support.commands import TYPED, cli, in_shell, of_x, refusal

from irc import loading
from irc.ir.limits import MAX_NESTING, MAX_TEXT_BYTES, MAX_TYPE_NESTING


def with_little_memory(line, graph):
    Path("g.ir").write_text(graph)
    return in_shell(f"ulimit -v 900000; irc {line}")


def test_a_long_file_is_refused_unread():
    with open("long.ir", "wb") as file:
        file.truncate(MAX_TEXT_BYTES + 1)
    assert "over the limit of 1 GiB" in with_little_memory("check long.ir", "").stderr


def test_an_endless_stream_is_refused(monkeypatch):
    monkeypatch.setattr(loading, "MAX_TEXT_BYTES", 1 << 22)
    assert "over the limit" in cli("check /dev/zero", status=1).stderr
    assert "over the limit" in cli("check -", stdin=" " * (1 << 23), status=1).stderr


def nested_branches(depth):
    opening = "".join(f"%y{i} : Tensor = prim::If(%c)\nblock0():\n" for i in range(depth))
    closing = "".join(f"-> (%y{i})\nblock1():\n-> (%x)\n" for i in range(depth, 0, -1))
    inmost = f"%y{depth} : Tensor = aten::sin(%x)\n"
    return f"graph(%x : Tensor, %c : bool):\n{opening}{inmost}{closing}return (%y0)\n"


@pytest.mark.parametrize(
    "command",
    [
        "opt",
        "check",
        "diff --mode forward",
        "diff --format python",
        "explain --format html",
        "run --set x=1.0 --set c=true",
        "gradcheck --set x=1.0 --set c=true",
    ],
)
def test_blocks_nested_to_the_limit(command):
    assert cli(f"{command} g.ir", nested_branches(MAX_NESTING - 1)).stdout
    assert "nested over 500 deep" in refusal(f"{command} g.ir", nested_branches(MAX_NESTING))


def test_types_nested_to_the_limit():
    def graph(depth):
        return f"graph(%x : Tensor, %y : {'(' * depth}int{')' * depth}):\n  return (%x)\n"

    assert cli("diff g.ir", graph(MAX_TYPE_NESTING)).stdout
    assert "nested over 1000 deep" in refusal("diff g.ir", graph(MAX_TYPE_NESTING + 1))


def test_running_out_of_memory():
    done = with_little_memory("check /dev/zero", "")
    assert done.returncode == 1 and done.stderr.startswith("error: out of memory\n")


@pytest.mark.parametrize("command", ["run", "run --backend native", "gradcheck"])
def test_a_tensor_that_is_too_large_is_located(command):
    done = with_little_memory(f"{command} g.ir --set x=[1.0]", of_x("x.repeat([100000000000])"))
    assert done.returncode == 1 and done.stderr.startswith("g.ir:")
    assert "aten::repeat failed: Unable to allocate" in done.stderr


def test_gradcheck_makes_up_no_huge_input():
    done = with_little_memory("gradcheck g.ir", TYPED.replace("(2,", "(9999999999,"))
    assert "over 33,554,432 elements" in done.stderr and "pass smaller ones" in done.stderr


@pytest.mark.parametrize("command", ["opt -p fold", "diff"])
def test_nothing_huge_is_folded(command):
    """Written as IR, since TorchScript would try to fold it."""
    doubling = "".join(
        f"  %list{i + 1} : int[] = aten::add(%list{i}, %list{i})\n"
        f"  %text{i + 1} : str = aten::add(%text{i}, %text{i})\n"
        for i in range(60)
    )
    graph = f"""graph(%x : Tensor):
  %many : int = prim::Constant[value=100000000000]()
  %list0 : int[] = prim::Constant[value=[1]]()
  %text0 : str = prim::Constant[value="a"]()
  %repeated : int[] = aten::mul(%list0, %many)
  %shifted : int = aten::__lshift__(%many, %many)
{doubling}
  return (%x, %list60, %text60, %repeated, %shifted)
"""
    done = with_little_memory(f"{command} g.ir", graph)
    assert (done.returncode, done.stderr) == (0, "") and len(done.stdout) < 200_000
