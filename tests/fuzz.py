"""Compares random programs with eager PyTorch, and shrinks each one that fails.

python tests/fuzz.py [--first 0] [--count 5000] [--engine numpy] [--mode jvp]
"""

import argparse
import sys
import warnings
from collections import Counter

import torch
from support.engines import assert_same, leaves
from support.generator import Generator, arguments
from support.programs import Eager, compare, detached, flattened

import irc


def judge(source, seed, engines=("torch",), modes=("reverse",), **options):
    """ "passed", "refused", "wrong", or "invalid" if PyTorch cannot run it; and the message."""
    namespace = {"torch": torch, "List": list, "Tensor": torch.Tensor}
    try:
        exec(source, namespace)
        scripted = torch.jit.CompilationUnit(source).program
        text = scripted.inlined_graph
        names = [value.debugName() for value in text.inputs()]
        # Saving copies lets autograd differentiate programs that later write what it saved.
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
            runs = [
                Eager(namespace["program"], arguments(seed + i), names, {}, names) for i in range(3)
            ]
        for run in runs:  # TorchScript itself drops a few writes that eager makes.
            args = detached(list(run.inputs.values()))
            with torch.jit.optimized_execution(False):
                assert_same(flattened(scripted(*args)), run.outputs)
            assert_same(args[:5], [run.now(name) for name in names[:5]])
    except (RuntimeError, SyntaxError, NameError, IndexError, AssertionError) as error:
        return "invalid", str(error)
    if not all(t.abs().max() < 1e3 for run in runs for t in leaves(run.outputs)):
        return "invalid", "its values are too large to compare"
    try:
        compare(irc.parse(str(text)), runs, engines, modes, **options)
    except irc.Error as error:
        return "refused", str(error)
    except Exception as error:
        return "wrong", f"{type(error).__name__}: {error}"
    return "passed", ""


def shrink(source, fails):
    """Drop statements, and unwrap blocks, for as long as `fails` holds."""
    lines, index = source.splitlines(), 1
    while index < len(lines) - 1:
        depth = len(lines[index]) - len(lines[index].lstrip())
        end = index + 1
        while lines[end].startswith(" " * (depth + 1)):
            end += 1
        options = [[], [line[4:] for line in lines[index + 1 : end]]][: 1 + (end > index + 1)]
        options *= not lines[index].endswith("+= 1")  # Without it, a loop may never end.
        trials = (lines[:index] + option + lines[end:] for option in options)
        smaller = next((trial for trial in trials if fails("\n".join(trial) + "\n")), None)
        lines, index = (smaller, 1) if smaller else (lines, index + 1)
    results = lines[-1].removeprefix("    return ").split(", ")
    for result in results if len(results) > 2 else ():
        trial = "\n".join([*lines[:-1], f"    return {result}, xs"]) + "\n"
        if fails(trial):
            return shrink(trial, fails)
    return "\n".join(lines) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=5000, help="programs that PyTorch can run")
    parser.add_argument("--engine", nargs="+", default=["torch"])
    parser.add_argument("--mode", nargs="+", default=["reverse"])
    parser.add_argument("--dialect", default="aten")
    parser.add_argument("--recompute", default="none")
    parser.add_argument("--show", type=int, default=5, help="failures to shrink and print")
    parser.add_argument("--refusals", action="store_true", help="shrink and print these too")
    args = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    tally, seed, shown = Counter(), args.first, 0
    while tally.total() - tally["invalid"] < args.count:

        def verdict(source, seed=seed):
            torch.manual_seed(seed)
            return judge(
                source, seed, args.engine, args.mode, dialect=args.dialect, recompute=args.recompute
            )

        source = Generator(seed).source()
        outcome, message = verdict(source)
        tally[outcome] += 1
        if (outcome == "wrong" or (outcome == "refused" and args.refusals)) and shown < args.show:
            shown += 1
            small = shrink(source, lambda text, outcome=outcome: verdict(text)[0] == outcome)
            print(
                f"# seed {seed}, {outcome}: {' '.join(verdict(small)[1].split())[-400:]}\n{small}",
                flush=True,
            )
        seed += 1
    print(", ".join(f"{count} {outcome}" for outcome, count in sorted(tally.items())))
    return int(tally["wrong"] > 0 or tally["refused"] > 0.02 * args.count)


if __name__ == "__main__":
    sys.exit(main())
