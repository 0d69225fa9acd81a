"""Time emitted graphs on loops of 300 trips and of 3,000, each over a row of 256 floats.

    python benchmarks/trips.py [PROGRAM ...] [--backend numpy]

A growth of 1.0 is linear: a trip costs a row, whatever the size of its buffer or its list.
"""

import argparse
import timeit

import numpy as np
from scaling import scripted

import irc

TRIPS, WIDTH = 300, 256
# What comes before the loop, its body, and the result.
PROGRAMS = {
    "rows": ("y = x.clone()", "y[i] = (y[i - 1] * w).tanh()", "y"),
    "reshaped_rows": ("y = x.clone().view(n, 2, -1)", "y[i, 0] = y[i - 1, 1].tanh()", "y"),
    "indexed_rows": ("y, at = x.clone(), torch.arange(n)", "y[at[i : i + 1]] = x[i] * w", "y"),
    "appends": ("ys = [w]", "ys.append((ys[-1] * x[i]).tanh())", "torch.stack(ys)"),
    "dict_entries": ("ys = {0: w}", "ys[i + 1] = (ys[i] * x[i]).tanh()", "ys[n]"),
    "reshape_each_trip": ("y = w", "y = y + x.reshape(-1)[i]", "y"),
    "lists_in_a_list": ("ys = [[w], [w]]", "ys[i % 2].append(ys[0][-1] * x[i])", "ys[0][-1]"),
}


def seconds(step, trips, forward):
    x, w = (np.random.rand(*shape).astype("float32") for shape in ((trips, WIDTH), (WIDTH,)))
    seeds = (x, w) if forward else (np.ones((), "float32"),)
    return min(timeit.repeat(lambda: step(x, w, trips, *seeds), number=1, repeat=3))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", default=list(PROGRAMS))
    parser.add_argument("--backend", default="numpy")
    args = parser.parse_args()
    for name in args.programs:
        start, body, result = PROGRAMS[name]
        lines = [start, "for i in range(n):", f" {body}", f"return {result}.sum()"]
        graph, wrt = irc.parse(scripted(lines)), ["x", "w"]
        modes = {"reverse": irc.differentiate(graph, wrt).joint, "forward": irc.jvp(graph, wrt)}
        for mode, derivative in modes.items():
            step = irc.compile(derivative, args.backend)
            small, large = (seconds(step, n, mode == "forward") for n in (TRIPS, 10 * TRIPS))
            print(f"{name}, {mode}: {large:.4f} s, growth {large / small / 10:.1f}", flush=True)


if __name__ == "__main__":
    main()
