"""Instances of script classes that loops, branches and lists carry."""

import pytest
import torch
from support.programs import ALL_MODES, check, graph_of, t
from torch import Tensor

import irc


@torch.jit.script
class State:
    def __init__(self, q: Tensor, p: Tensor, steps: int):
        self.q = q
        self.p = p * self.q.cos()
        self.steps = steps

    def energy(self) -> Tensor:
        return (self.p * self.p + self.q.sin()).sum() / (self.steps + 1)


def carried(q: Tensor, p: Tensor, n: int):
    state = State(q, p, 0)
    for _ in range(n):
        state = State(state.q + 0.1 * state.p, state.p - state.q.sin(), state.steps + 1)
    return state.energy()


def chosen(q: Tensor, p: Tensor, n: int):
    state = State(q, p, 1) if n > 1 else State(p, q * 2, 2)
    best: State | None = None
    if n > 0:
        best = state
    return state.energy() if best is None else best.q.sum()


def listed_and_written(q: Tensor, p: Tensor, n: int):
    states = [State(q * 1, p, 0)]
    for i in range(n):
        states.append(State(states[-1].q * p, p * i, i))
    last = states[-1]
    with torch.no_grad():
        scale = last.p.sum()
    last.p.add_(scale)
    return torch.stack([state.q + state.p for state in states])


@pytest.mark.parametrize("program", [carried, chosen, listed_and_written])
def test_matches_eager(program):
    check(program, [(t(3), t(3), n) for n in (0, 1, 3)], modes=ALL_MODES)


def changed_under_another_name(q: Tensor, p: Tensor, n: int):
    first, second = State(q, p, 0), State(p, q, 1)
    either = first if n > 0 else second
    first.q = q * 2
    return either.q


def compared(q: Tensor, p: Tensor, n: int):
    first, second = State(q, p, 0), State(q, p, 0)
    either = first if n > 0 else second
    return either.q if either is first else p


@pytest.mark.parametrize("program", [changed_under_another_name, compared])
def test_an_object_whose_identity_matters_is_refused(program):
    with pytest.raises(irc.Error, match="which object"):
        irc.differentiate(graph_of(program)[0])
