"""Runs the `irc` command, and holds the graphs that its tests share."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from click.testing import CliRunner

from irc.cli import main

ROOT = Path(__file__).resolve().parents[2]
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
ENDLESS = """
def f(n: int):
    print(n)
    while n > 0:
        n = n % 7 + 1
    return n
"""
RULES = """
import irc

@irc.rule("mylib::blend(Tensor x, Tensor y) -> Tensor")
def blend(x, y):
    def backward(grad):
        return grad * y, grad * x * {}

    return x * y, backward
"""


def cli(line, graph=None, status=0, stdin=None):
    """Run a command line, or a list of words. `graph` is the text of the file `g.ir`."""
    if graph is not None:
        Path("g.ir").write_text(graph, encoding="utf-8")
    words = shlex.split(line) if isinstance(line, str) else list(map(str, line))
    result = CliRunner().invoke(main, words, input=stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    assert "internal fault" not in result.stderr
    return result


def refusal(line, graph=None, status=1):
    result = cli(line, graph, status)
    assert result.stdout == ""
    return result.stderr


def in_shell(line):
    """`irc` is the command there. One BLAS thread keeps it within a small `ulimit -v`."""
    script = f'irc() {{ timeout 120 {shlex.join(COMMAND)} "$@"; }}; {line}'
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run(["bash", "-c", script], capture_output=True, text=True, env=env)


def scripted(source):
    return str(torch.jit.CompilationUnit(source).f.inlined_graph)


def of_x(expression):
    return scripted(f"def f(x):\n    return {expression}\n")


def floats(*values):
    return np.array(values, np.float32)
