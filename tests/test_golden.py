"""Each file in golden/ shows one behaviour of a pass. `pytest tests/test_golden.py --refresh`
rewrites what they expect, and cannot bless a wrong answer: both graphs are run."""

import re
from pathlib import Path

import pytest
import torch
from support.engines import assert_same, in_torch, tree_map
from support.meaning import assert_same_meaning, made_up

import irc
from irc.passes.pipeline import PASSES

FILES = sorted((Path(__file__).parent / "golden").glob("*.ir"))
DIVIDER = "# expect:\n"


def passes_of(path):
    return re.match(r"# passes: (.*)", path.read_text())[1].split(",")


def test_every_pass_has_a_file():
    assert {name for path in FILES for name in passes_of(path)} == set(PASSES)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_golden(path, request):
    source, expected = path.read_text().split(DIVIDER)
    graph, passes = irc.parse(source), passes_of(path)
    runs = [made_up(graph, seed) for seed in (0, 1)]
    irc.verify(graph)
    result = irc.Pipeline(*passes, inputs=runs if "profile" in passes else None)(graph)
    irc.verify(result)
    assert str(irc.parse(str(result))) == str(result)

    wrt = [value.name for value in graph.inputs if value.type.kind == "Tensor"]
    for values in runs:
        if passes == ["differentiate"]:
            _check_joint(graph, result, list(values.values()))
        elif "differentiate" in passes:
            _check_regions(result)
        else:
            assert_same_meaning(graph, irc.parse(str(result)), values, wrt)

    if request.config.getoption("--refresh"):
        path.write_text(source + DIVIDER + str(result))
    else:
        assert str(result) == expected


def _check_joint(graph, joint, values):
    args = tree_map(lambda a: torch.tensor(a, requires_grad=True), values)
    output = torch._C._jit_interpret_graph(torch._C.parse_ir(str(graph)), tuple(args))
    seed, sources = torch.randn_like(output), [arg for arg in args if torch.is_tensor(arg)]
    want = torch.autograd.grad(output, sources, seed)
    assert_same(in_torch(joint)(*args, seed), [output, *want])


def _check_regions(graph):
    regions = [node for node in graph.nodes if node.kind == "prim::DifferentiableGraph"]
    assert regions
    for node in regions:
        x = torch.randn(3, requires_grad=True)
        forward = node.attr("Subgraph")
        output = torch._C._jit_interpret_graph(torch._C.parse_ir(str(forward)), (x,))[0]
        seed, (_, *saved) = torch.randn(3), in_torch(forward)(x)
        want = torch.autograd.grad(output, x, seed)
        assert_same(in_torch(node.attr("Backward"))(*saved, seed), want)
