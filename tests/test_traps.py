"""Kinds of program that have got wrong gradients from other systems."""

import itertools

import pytest
import torch
from support.engines import in_numpy, in_torch
from support.programs import ALL_MODES, check, t
from torch import Tensor

import irc


def values(*data):
    return torch.tensor(data, dtype=torch.float64, requires_grad=True)


def one_operand_at_two_sizes(small: Tensor, large: Tensor):
    return (small * large + small).sin(), small * small


def unused_piece(x: Tensor):
    first, _, last = x.chunk(3)
    return first.sin(), last.cos()


def equal_values_one_written(x: Tensor):
    kept, changed = x.sin() + x, x.sin() + x
    changed[0].add_(x[1])
    return kept * changed


def list_used_again(parts: list[Tensor]):
    return torch.cat(parts).sin(), parts[-1].cos(), parts


def carries_wake_up_late(w: Tensor, n: int):
    a, b, c = torch.ones_like(w), torch.ones_like(w), torch.ones_like(w)
    for _ in range(n):
        a, b, c = a * b, b + c.sin(), c * w
    return a


def masked_infinity(x: Tensor):
    return x.relu().sqrt() + torch.where(x > 0, x, 0.0).sqrt() + x.clamp(min=0.0).sqrt()


def products_of_any_rank(a: Tensor, b: Tensor):
    return (a @ b).squeeze().sin()


def kept_dimension(x: Tensor, dim: int, keep: bool):
    return x.mean(dim, keep) * x.var(dim, True, keep)


def ties(a: Tensor, b: Tensor):
    return torch.max(a, b) * torch.min(a, b), a.max(), a.amin(0)


def promotion(a: Tensor, b: Tensor):
    return (a * b + a).sin() / b


def twin_under_no_grad(x: Tensor):
    live = x.sin()
    with torch.no_grad():
        fixed = x.sin()
    return live * fixed * x.sin()


def returned_many_times(x: Tensor):
    y = x.sin()
    return y, y, y.t(), y * y, x


def powers_of_zero(base: Tensor, exponent: Tensor):
    return base**exponent, base**0, base**2, 0.0**exponent


def overwritten_then_summed(x: Tensor, patch: Tensor):
    y = x + 1.0
    y.t()[1:] = patch
    return y.sum(), y.sum(0)


def typed(shape, dtype):
    return t(*shape, dtype=dtype, low=0.5)


KINDS = list(itertools.product([(), (2,)], [torch.float32, torch.float64]))
RANKS = [(2,), (1, 2), (2, 2), (3, 2, 2), (1, 1, 2, 2)]
PROGRAMS = {
    one_operand_at_two_sizes: lambda: [(t(*s), t(3, 3)) for s in [(), (3,), (3, 1), (2, 1, 1)]],
    unused_piece: lambda: [(t(n),) for n in (3, 5, 8)],
    equal_values_one_written: lambda: [(t(2, 2),)],
    list_used_again: lambda: [([t(2), t(0), t(3)],), ([t(1)],)],
    carries_wake_up_late: lambda: [(t(2), n) for n in range(5)],
    products_of_any_rank: lambda: [(t(*a), t(*b)) for a in RANKS for b in RANKS if b != (1, 2)],
    kept_dimension: lambda: [(t(2, 2, 2), d, k) for d in (0, -2, 2) for k in (False, True)],
    promotion: lambda: [(typed(*a), typed(*b)) for a in KINDS for b in KINDS],
    twin_under_no_grad: lambda: [(t(2),)],
    returned_many_times: lambda: [(t(2, 2),)],
    overwritten_then_summed: lambda: [(t(2, 3), t(2)), (t(2, 3), t(2, 1))],
}
SINGULAR = {
    masked_infinity: lambda: [(values(-1.0, -2.0, 4.0),)],
    ties: lambda: [(values(1.0, 1.0, 0.5), values(1.0, 2.0, 0.5))],
    powers_of_zero: lambda: [(values(0.0, 0.0, 0.0, 2.0), values(0.0, 1.0, 2.5, 0.0))],
}


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_smooth(program):
    check(program, PROGRAMS[program](), modes=ALL_MODES)


@pytest.mark.parametrize("program", SINGULAR, ids=lambda program: program.__name__)
def test_at_kinks_and_poles(program):
    check(program, SINGULAR[program]())


@pytest.mark.parametrize(
    "call",
    [f"{name}(%a)" for name in "log log10 log1p acosh atanh sinh exp gamma lgamma sqrt".split()]
    + ["pow(%a, %b)"],
)
def test_plain_numbers_reach_infinity_as_in_torchscript(call):
    graph = irc.parse(f"graph(%a : float, %b : float):\n %r : float = aten::{call}\n return (%r)")
    ours, theirs = (load(graph) for load in (in_numpy, in_torch))
    for a, b in itertools.product([0.0, -0.0, 1.0, -1.0, -2.0, 1e3, -1e3], [-1.0, -2.0, 201.0]):
        if a == 0 and b < 0:  # TorchScript refuses that power.
            continue
        assert ours(a, b)[0] == pytest.approx(theirs(a, b)[0], nan_ok=True), (a, b)
