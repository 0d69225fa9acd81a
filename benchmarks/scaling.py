"""Time each pass on graphs of several shapes, at one size and at ten times that.

    python benchmarks/scaling.py [SHAPE ...] [--passes differentiate cse]

A growth of 1.0 is linear. Times are processor seconds, text to text.
"""

import argparse
import time

import irc
from irc.passes.pipeline import PASSES

CONSTANTS = [
    "%true : bool = prim::Constant[value=1]()",
    "%false : bool = prim::Constant[value=0]()",
    "%zero : int = prim::Constant[value=0]()",
    "%one : int = prim::Constant[value=1]()",
]
HEADER = "graph(%h0 : Tensor, %w : Tensor, %n : int, %flag : bool):"


def chain(size):
    return [f"%h{i + 1} : Tensor = aten::mul(%h{i}, %w)" for i in range(size)], f"%h{size}"


def branches(size):
    lines = []
    for i in range(size):
        lines += [
            f"%h{i + 1} : Tensor = prim::If(%flag)",
            *("block0():", f"%a{i} : Tensor = aten::mul(%h{i}, %w)", f"-> (%a{i})"),
            *("block1():", f"%b{i} : Tensor = aten::sin(%h{i})", f"-> (%b{i})"),
        ]
    return lines, f"%h{size}"


def loops(size):
    lines = []
    for i in range(size):
        lines += [
            f"%h{i + 1} : Tensor = prim::Loop(%n, %true, %h{i})",
            f"block0(%i{i} : int, %p{i} : Tensor):",
            *(f"%a{i} : Tensor = aten::mul(%p{i}, %w)", f"-> (%true, %a{i})"),
        ]
    return lines, f"%h{size}"


def wide_list(size):
    lines = [f"%a{i} : Tensor = aten::mul(%h0, %w)" for i in range(1)]
    lines += [f"%a{i} : Tensor = aten::sin(%a{i - 1})" for i in range(1, size)]
    lines.append(
        f"%all : Tensor[] = prim::ListConstruct({', '.join(f'%a{i}' for i in range(size))})"
    )
    return [*lines, "%y : Tensor = aten::cat(%all, %zero)"], "%y"


def appends(size):
    lines = ["%all : Tensor[] = prim::ListConstruct()"]
    for i in range(size):
        lines.append(f"%h{i + 1} : Tensor = aten::sin(%h{i})")
        lines.append(f"%same{i} : Tensor[] = aten::append(%all, %h{i + 1})")
    return [*lines, "%y : Tensor = aten::stack(%all, %zero)"], "%y"


def row_writes(size):
    lines = ["%y : Tensor = aten::sin(%h0)"]
    for i in range(size):
        lines += [
            f"%k{i} : int = prim::Constant[value={i}]()",
            f"%row{i} : Tensor = aten::select(%y, %zero, %k{i})",
            f"%same{i} : Tensor = aten::mul_(%row{i}, %w)",
        ]
    return lines, "%y"


def nested_loops(size):
    lines = []
    for i in range(size):
        lines += [
            f"%s{i} : Tensor = aten::mul(%h{i}, %w)",
            f"%r{i} : Tensor = prim::Loop(%n, %true, %s{i})",
            f"block0(%i{i} : int, %h{i + 1} : Tensor):",
        ]
    closing = [f"-> (%true, %{'h' if i == size else 'r'}{i})" for i in range(size, 0, -1)]
    return lines + closing, "%r0"


def nested_branches(size):
    lines = []
    for i in range(size):
        lines += [
            f"%h{i + 1} : Tensor = aten::mul(%h{i}, %w)",
            f"%c{i} : bool = aten::Bool(%h{i + 1})",
            *(f"%r{i} : Tensor = prim::If(%c{i})", "block0():"),
        ]
    for i in range(size, 0, -1):
        lines += [f"-> (%{'h' if i == size else 'r'}{i})", "block1():", f"-> (%h{i})"]
    return lines, "%r0"


SHAPES = {
    chain: 2000,
    branches: 300,
    loops: 300,
    wide_list: 1000,
    appends: 500,
    row_writes: 300,
    nested_loops: 20,
    nested_branches: 20,
}


def seconds(shape, size, name):
    lines, result = shape(size)
    text = "\n".join([HEADER, *CONSTANTS, *lines, f"return ({result})"])
    start = time.process_time()
    graph = irc.parse(text)
    str(irc.jvp(graph) if name == "jvp" else irc.Pipeline(name)(graph))
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=[shape.__name__ for shape in SHAPES])
    parser.add_argument("--passes", nargs="+", default=sorted({"jvp", *PASSES} - {"profile"}))
    args = parser.parse_args()
    for shape, size in SHAPES.items():
        for name in args.passes if shape.__name__ in args.shapes else ():
            seconds(shape, 3, name)
            small, large = seconds(shape, size, name), seconds(shape, 10 * size, name)
            growth = large / small / 10
            print(
                f"{shape.__name__} {10 * size}, {name}: {large:.2f} s, growth {growth:.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
