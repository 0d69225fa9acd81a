"""What each `recompute` option saves for backward, and what it costs.

python benchmarks/saved.py [--steps 100000] [--nodes 100000]
"""

import argparse
import time
import tracemalloc

import numpy as np

import irc
from irc.api import RECOMPUTE

_BODY = """
      %m : Tensor = aten::mul(%h, %w)
      %s : Tensor = aten::sin(%m)
      %e : Tensor = aten::add(%s, %x, %one)
      %next : Tensor = aten::tanh(%e)"""
_HEAD = """graph(%x : Tensor, %w : Tensor, %n : int):
  %one : int = prim::Constant[value=1]()
  %true : bool = prim::Constant[value=1]()"""
LOOPS = {
    "for": f"""{_HEAD}
  %y : Tensor = prim::Loop(%n, %true, %x)
    block0(%i : int, %h : Tensor):{_BODY}
      -> (%true, %next)
  return (%y)""",
    "while": f"""{_HEAD}
  %forever : int = prim::Constant[value=9223372036854775807]()
  %y : Tensor, %z : int = prim::Loop(%forever, %true, %x, %n)
    block0(%i : int, %h : Tensor, %left : int):{_BODY}
      %fewer : int = aten::sub(%left, %one)
      %again : bool = aten::ge(%fewer, %one)
      -> (%again, %next, %fewer)
  return (%y)""",
}
_WIDTH = 64


def arrays_in(value):
    if isinstance(value, (list, tuple)):
        return [array for item in value for array in arrays_in(item)]
    return [value] if isinstance(value, np.ndarray) else []


def measure_loop(text, recompute, steps):
    """Saved bytes, peak bytes and seconds of forward and backward on the NumPy back end."""
    gradient = irc.differentiate(irc.parse(text), recompute=recompute)
    forward, backward = irc.compile(gradient.forward), irc.compile(gradient.backward)
    x, w = np.random.default_rng(0).standard_normal((2, _WIDTH), "float32")

    def step(trips):
        _, *saved = forward(x, w, trips)
        backward(*saved, np.ones_like(x))
        return saved

    step(steps)  # Compiles.
    start = time.perf_counter()
    step(steps)
    seconds = time.perf_counter() - start
    tracemalloc.start()
    saved = step(steps)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return sum({id(array): array.nbytes for array in arrays_in(saved)}.values()), peak, seconds


def chain(nodes, mixing):
    """Pointwise ops with skip connections. Every `mixing`th op is a matrix product."""
    lines = ["graph(%v0 : Tensor, %w : Tensor):", "  %one : int = prim::Constant[value=1]()"]
    calls = ("tanh({})", "mul({}, %w)", "sin({})", "add({}, {}, %one)", "relu({})", "mul({}, {})")
    for i in range(nodes):
        call = "mm({}, %w)" if i % mixing == 0 else calls[i % len(calls)]
        lines.append(f"  %v{i + 1} : Tensor = aten::{call.format(f'%v{i}', f'%v{max(i - 3, 0)}')}")
    return "\n".join([*lines, f"  return (%v{nodes})"])


def compile_seconds(text, recompute):
    start = time.perf_counter()
    irc.differentiate(irc.parse(text), recompute=recompute).to_json()
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--nodes", type=int, default=100_000)
    args = parser.parse_args()
    for name, text in LOOPS.items() if args.steps else ():
        for recompute in RECOMPUTE:
            saved, peak, seconds = measure_loop(text, recompute, args.steps)
            print(
                f"{name} loop, {recompute}: saves {saved / 1e6:.2f} MB, "
                f"peak {peak / 1e6:.2f} MB, {seconds:.1f} s"
            )
    for mixing in (7, 1000) if args.nodes else ():
        text = chain(args.nodes, mixing)
        none, cheap = (compile_seconds(text, recompute) for recompute in ("none", "cheap"))
        print(f"a product every {mixing} ops: none {none:.1f} s, cheap {cheap:.1f} s, text to text")


if __name__ == "__main__":
    main()
