"""Time each pass on graphs of several shapes, at one size and at ten times that.

    python benchmarks/scaling.py [SHAPE ...] [--passes differentiate cse]

A growth of 1.0 is linear. Times are processor seconds, text to text.
"""

import argparse
import time

import torch

import irc
from irc.passes.pipeline import PASSES

ARGUMENTS = "x: Tensor, w: Tensor, n: int"


def scripted(lines, arguments=ARGUMENTS):
    source = "\n ".join([f"def program({arguments}):", *lines])
    return str(torch.jit.CompilationUnit(source + "\n").program.graph)


def each(size, *lines):
    """The lines, once for each index `{0}`. `{1}` is the next one."""
    return [line.format(i, i + 1) for i in range(size) for line in lines]


def listed(size, pattern):
    return ", ".join(each(size, pattern))


def nested(size, *lines):
    """Each copy of the lines lies in the block that the one before it opens."""
    return [" " * i + line.format(i) for i in range(size) for line in lines] + [" " * size + "pass"]


def chain(size):
    return scripted([*each(size, "x = x * w + 0.{0}1"), "return x"])


def inputs(size):
    return scripted([*each(size, "a0 = a0 * a{0}"), "return a0"], listed(size, "a{0}: Tensor"))


def attributes(size):
    read = '%w{0} : Tensor = prim::GetAttr[name="w{0}"](%self)'
    lines = each(size, read, "%h{1} : Tensor = aten::mul(%h{0}, %w{0})")
    return "\n".join(["graph(%self : __torch__.M, %h0 : Tensor):", *lines, f"return (%h{size})"])


def branches(size):
    return scripted([*each(size, "x = x * w if n > {0} else x.sin()"), "return x"])


def loops(size):
    return scripted([*each(size, "for _ in range(n):", " x = x * w"), "return x"])


def shifted_carries(size):
    body = [*each(size, " h{0} = h{1} * 2"), f" h{size} = x * w"]
    return scripted(
        [*each(size + 1, "h{0} = w.detach()"), "for _ in range(n):", *body, "return h0"]
    )


def wide_list(size):
    return scripted([*each(size, "h{0} = x * {0}"), f"return torch.cat([{listed(size, 'h{0}')}])"])


def appends(size):
    return scripted(
        ["all = [x]", *each(size, "all.append(all[-1] * w)"), "return torch.stack(all)"]
    )


def row_writes(size):
    steps = each(size, "row{0} = y[{0}]", "y[{1}] = row{0} * w")
    return scripted(["y = x.sin()", *steps, f"return torch.stack([{listed(size, 'row{0}')}])"])


def unknown_aliases(size):
    steps = each(size, "(a if n > {0} else b).mul_(w)")
    return scripted(["a, b = x.sin(), x.cos()", *steps, "return a + b"])


def nested_loops(size):
    steps = nested(size, "x = x * w", "all.append(x)", "for _ in range(n):")
    return scripted(["all = [x]", *steps, "return all"])


def nested_branches(size):
    return scripted([*nested(size, "x = x * w", "if x.sum() > {0}:"), "return x"])


def views_of_views(size):
    return scripted(["y = v = x.sin()", *each(size, "v = v[1:]", "v.mul_(w)"), "return y"])


def own_gradients(size):
    call = "g = torch.autograd.grad([(x * w).sin().sum()], [x], create_graph=True)[0]"
    return scripted([*each(size, call, "assert g is not None", "x = x - g"), "return x"])


SHAPES = {
    chain: 1000,
    inputs: 500,
    attributes: 500,
    branches: 300,
    loops: 200,
    shifted_carries: 100,
    wide_list: 500,
    appends: 300,
    row_writes: 100,
    unknown_aliases: 50,
    nested_loops: 20,
    nested_branches: 20,
    views_of_views: 10,
    own_gradients: 10,
}


def seconds(text, name):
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
        if shape.__name__ in args.shapes:
            texts = shape(size), shape(10 * size)
            for name in args.passes:
                small, large = (min(seconds(text, name) for _ in range(2)) for text in texts)
                title = f"{shape.__name__} {10 * size}, {name}"
                print(f"{title}: {large:.2f} s, growth {large / small / 10:.1f}", flush=True)


if __name__ == "__main__":
    main()
