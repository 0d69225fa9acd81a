"""`irc check`."""

import re

from support.commands import MLP, cli, refusal, scripted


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
