"""A brief run of fuzz.py, the failures that longer runs have found, and the passes' properties."""

from collections import Counter

import pytest
import torch
from fuzz import judge
from support.engines import ENGINES, tree_map
from support.generator import SIGNATURE, Generator, arguments
from support.meaning import assert_same_meaning
from support.programs import ALL_MODES

import irc

SHRUNK = {
    # The interpreter freed a gradient that a loop was still adding to.
    "loop_reads_an_earlier_operand": """
        for i in range(3):
            c.add_(torch.relu(b[1:].mean() + 0.321))
        d = d * a.mean() if flag else d
        d.mul_(c.sum() - b[3])
        return d, xs""",
    # Saved items of a written list input were copied with an op that PyTorch lacks.
    "saved_item_of_a_written_list": """
        for item in xs:
            item.mul_(b.sin())
        return a, xs""",
    # A write in a branch was held against the carries of a later loop.
    "write_in_a_branch_before_a_loop": """
        v = a * 0.7
        if flag:
            v[0] = b
        for i in range(n):
            v = v.reshape([4, 3]).reshape([3, 4])
        return v, xs""",
    "history_of_a_detached_item": """
        xs.append(b)
        v = b.detach()
        v[-2] = torch.sin(a.sum())
        return v * b, xs""",
}


@pytest.mark.parametrize("name", SHRUNK)
def test_shrunk_failure(name):
    assert judge(f"{SIGNATURE}{SHRUNK[name]}\n", 0, ENGINES, ALL_MODES) == ("passed", "")


@pytest.mark.parametrize(
    ("first", "engine", "mode"),
    [
        (0, "torch", "reverse"),
        (100, "numpy", "reverse"),
        (200, "torch", "jvp"),
        (300, "torch", "second"),
    ],
)
def test_random_programs(first, engine, mode):
    seeds = range(first, first + (12 if mode == "second" else 40))
    verdicts = {seed: judge(Generator(seed).source(), seed, [engine], [mode]) for seed in seeds}
    assert not {seed: why for seed, (outcome, why) in verdicts.items() if outcome == "wrong"}
    assert Counter(outcome for outcome, _ in verdicts.values())["passed"] >= 0.7 * len(seeds)


def runnable_programs(first, count):
    found, seed = [], first
    while len(found) < count:
        source = Generator(seed).source()
        # A changed list input becomes a result once writes are removed, so none is changed here.
        changes_list = any(f"xs{use}" in source for use in (".", " +=", " if", "["))
        if not changes_list and judge(source, seed)[0] == "passed":
            found.append(
                (irc.parse(str(torch.jit.CompilationUnit(source).program.inlined_graph)), seed)
            )
        seed += 1
    return found


PIPELINES = (
    "cse dce fold inline alias requires-grad functionalize specialize decompose subgraphs profile"
)


@pytest.mark.parametrize(
    ("first", "passes"),
    list(
        zip(
            range(1000, 9000, 500),
            [*PIPELINES.split(), "fold,cse,dce", "subgraphs,inline,dce,decompose,cse"],
        )
    ),
)
def test_passes_keep_values_writes_and_gradients(first, passes):
    for graph, seed in runnable_programs(first, 4):
        names = [value.name for value in graph.inputs]
        values = dict(zip(names, tree_map(lambda t: t.detach().numpy(), arguments(seed))))
        inputs = [values] if passes == "profile" else None
        result = irc.Pipeline(*passes.split(","), inputs=inputs, verify_each=True)(graph)
        text = str(result)
        assert str(irc.parse(text)) == text
        assert_same_meaning(graph, irc.parse(text), values, names[:3])
