"""In-place ops that change a tensor's shape or history: right if it has one name, else refused."""

import pytest
import torch
from support.programs import ALL_MODES, check, graph_of, t
from torch import Tensor

import irc


def in_an_arm(x: Tensor, n: int):
    y = (x * x).double()
    if n > 1:
        y.unsqueeze_(0)
    return y.sum(0).sin()


def truncated_history(x: Tensor, n: int):
    h, states = x * 1, [x]
    for i in range(n):
        h = (h * x).tanh()
        states.append(h * 2)
        if i % 2 == 0:
            h.detach_()
    return h * x, states


def on_every_trip(x: Tensor, n: int):
    y = x.sin()
    row = y[:2]
    for _ in range(n):
        y.unsqueeze_(-1)
    return y, row


def flag_cleared_after_use(x: Tensor, n: int):
    probe = torch.ones_like(x).requires_grad_()
    slope = torch.autograd.grad([(probe * x).sin().sum()], [probe], create_graph=True)[0]
    assert slope is not None
    probe.requires_grad_(False)
    return probe * slope


@pytest.mark.parametrize(
    "program", [in_an_arm, truncated_history, on_every_trip, flag_cleared_after_use]
)
def test_one_name(program):
    check(program, [(t(3), n) for n in (0, 1, 4)], modes=ALL_MODES)


def an_input(x: Tensor, n: int):
    for _ in range(n):
        x.detach_()
        x = x * 2
    return x


def in_a_list(x: Tensor, n: int):
    y, kept = x * 2, [x]
    kept.append(y)
    y.detach_()
    return kept


def kept_by_an_earlier_trip(x: Tensor, n: int):
    y, kept = x * 2, [x]
    for _ in range(n):
        y.unsqueeze_(0)
        kept.append(y)
    return kept


def carried_from_an_earlier_trip(x: Tensor, n: int):
    y, last, total = x * 2, x, 0
    for _ in range(n):
        y.unsqueeze_(0)
        total, last = total + last.dim(), y
    return x * total


def chosen_by_a_branch(x: Tensor, n: int):
    y = x * 2
    z = y if n > 0 else x * 3
    z.detach_()
    return y * z


def asked_for_its_size(x: Tensor, n: int):
    y = x * 2
    same = y.conj()
    same.unsqueeze_(0)
    return same * y.dim()


def seen_by_a_view_after_a_write(x: Tensor, n: int):
    y = x * 2
    part = y[:2]
    y.detach_().add_(1)
    return part * x[:2]


@pytest.mark.parametrize(
    "program",
    [
        seen_by_a_view_after_a_write,
        an_input,
        in_a_list,
        kept_by_an_earlier_trip,
        carried_from_an_earlier_trip,
        chosen_by_a_branch,
        asked_for_its_size,
    ],
)
def test_other_names_are_refused(program):
    with pytest.raises(irc.Error, match="may have other names") as info:
        irc.differentiate(graph_of(program)[0])
    assert info.value.line


def test_under_no_grad_only_a_tensor_without_history_changes_shape():
    def without_history(x: Tensor):
        with torch.no_grad():
            y, ones = x * 2, torch.ones(3)
            y.unsqueeze_(0).t_()
            ones.unsqueeze_(0)
        return y * x * ones

    def with_history(x: Tensor):
        y = x * 2
        with torch.no_grad():
            y.unsqueeze_(0)
        return y * x

    check(without_history, [(t(3),)])
    with pytest.raises(irc.Error, match="unsqueeze_ under no_grad"):
        irc.differentiate(graph_of(with_history)[0])
