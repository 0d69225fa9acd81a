"""Programs that are deep or wide enough to take the paths that keep compile time linear."""

import importlib.util

import pytest
import torch
from support.engines import ALL_ENGINES, assert_same
from support.programs import ALL_MODES, check, graph_of, t

import irc
from irc.ir.dataflow import defined_in


@pytest.fixture
def program(tmp_path):
    def load(lines):
        path = tmp_path / f"{tmp_path.name}_{len(lines)}.py"
        head = "import torch\ndef f(x: torch.Tensor, w: torch.Tensor, n: int):\n"
        path.write_text(head + "".join(f" {line}\n" for line in lines))
        spec = importlib.util.spec_from_file_location(path.stem, path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module.f

    return load


def nested(depth, openings):
    lines = ["rows = [x] * (n + 1)"]
    for level in range(depth):
        opening = openings[level % len(openings)].format(level)
        body = ("x = (x * w).sin() + 0.5", "rows.append(x * rows[-1])", opening)
        lines += [" " * level + line for line in body]
    return [*lines, " " * depth + "x = x * x", "return x, rows"]


NESTS = {
    "loops": ["for i{0} in range(n - {0} % 4 // 3):", *["for i{0} in range(min(n, 1)):"] * 4],
    "branches": ["if n + {0} != 9:"],
    "mixed": ["for i{0} in range(n):", "if i0 + {0} != 7:", "if n > 0:", "for i{0} in range(1):"],
}


@pytest.mark.parametrize("recompute", ["none", "cheap", "loops"])
@pytest.mark.parametrize("kind", NESTS)
def test_deep_nests(program, kind, recompute):
    calls = [(t(2), t(2), n) for n in (2, 1, 0)]
    modes = ("reverse", "jvp") if recompute == "none" else ("reverse",)
    check(program(nested(11, NESTS[kind])), calls, modes=modes, recompute=recompute)


@pytest.mark.parametrize("kind", NESTS)
def test_deep_nests_differentiate_again_and_run_natively(program, kind):
    deep, calls = program(nested(6, NESTS[kind])), [(t(2), t(2), 2)]
    assert "TupleUnpack" in str(check(deep, calls, engines=["torch"], modes=["second"]).backward)
    check(deep, calls, engines=["native"])


@pytest.mark.parametrize("opening", ["for i{} in range(n):", "if x.sum() > {}:"])
def test_backward_grows_linearly_with_depth(program, opening):
    def size(depth):
        gradient = irc.differentiate(graph_of(program(nested(depth, [opening])))[0])
        return len(defined_in(gradient.joint.nodes))

    assert size(18) - size(14) <= size(14) - size(10) + 2


@pytest.mark.parametrize("link", ["h{} * 2", "h{}"])
def test_long_chain_of_carries(program, link):
    lines = [f"h{i} = torch.ones(2)" for i in range(20)] + ["unused = x", "for _ in range(n):"]
    lines += [f" h{i} = {link.format(i + 1)}" for i in range(19)]
    lines += [" h19 = (x * w + h0).sin()", " unused = (unused * 0).sqrt()", "return h0 * x"]
    check(program(lines), [(t(3, 2), t(2), n) for n in (0, 19, 20, 45)], modes=ALL_MODES)


def test_numbers_that_share_a_rule_keep_their_values(program):
    numbers = [0.3, 0.7, 17, 23, -40.0, 1e-3]
    steps = "x * {0}", "x / {0}", "x.abs() ** ({0} / 20)", "x.clamp(min={0})", "x.add(w, alpha={0})"
    terms = [f"({step.format(number)}).tanh()" for step in steps for number in numbers]
    lines = [f"y = torch.stack([{', '.join(terms)}])"]
    lines += [f"y[{i}] = y[{i + 1}].clone() * y[{i - 3}:{i}].sum(0)" for i in range(17, 22)]
    check(program([*lines, "return y"]), [(t(4), t(4), 0)], modes=ALL_MODES)


def test_deep_nest_with_aliases_that_the_run_decides(program):
    lines = ["a, b = x.sin(), x.cos()", "v = a"]
    lines += [
        " " * level + f"for i{level} in range({'n' if level == 4 else 1}):" for level in range(10)
    ]
    lines += [" " * 10 + line for line in ("v.add_(w * x)", "v = b if i4 == 0 else a")]
    check(program([*lines, "return a * b, v"]), [(t(2), t(2), n) for n in (0, 3)])


def test_two_hundred_nested_loops_run():
    lines, depth = ["graph(%h0 : Tensor, %n : int):", "%go : bool = prim::Constant[value=1]()"], 200
    for i in range(depth):
        lines += [
            f"%s{i} : Tensor = aten::sin(%h{i})",
            f"%r{i} : Tensor = prim::Loop(%n, %go, %s{i})",
        ]
        lines.append(f"block0(%i{i} : int, %h{i + 1} : Tensor):")
    lines += [f"-> (%go, %h{depth})", *(f"-> (%go, %r{i})" for i in range(depth - 1, 0, -1))]
    joint = irc.differentiate(irc.parse("\n".join([*lines, "return (%r0)"]))).joint
    x = y = t(2)
    for _ in range(depth):
        y = y.sin()
    for load in ALL_ENGINES.values():
        found = load(joint)(x.detach(), 1, torch.ones_like(x))
        assert_same(found, [y, *torch.autograd.grad(y.sum(), x, retain_graph=True)])
