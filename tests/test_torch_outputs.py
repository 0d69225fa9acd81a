"""What a caller may do with a compiled model's outputs, and the global modes around a call."""

import pytest
import torch
from support.bridge import every_backend
from support.programs import t
from torch import Tensor
from torch.autograd import forward_ad

import irc
import irc.torch


def equal_results(x: Tensor):
    return x * 2, (x * 2, x * 2), [torch.zeros(3), torch.zeros(3), torch.zeros(3)]


@every_backend
def test_equal_outputs_are_distinct_tensors(backend):
    x = t(3)
    first, (second, third), zeros = irc.torch.compile(equal_results, backend=backend)(x)
    second.mul_(5)
    zeros[1].add_(1)
    torch.testing.assert_close([first, second, third], [x * 2, x * 10, x * 2])
    assert [each.sum().item() for each in zeros] == [0, 3, 0]
    assert torch.autograd.grad((first + second + third).sum(), x)[0].tolist() == [14] * 3


def with_views(x: Tensor):
    y = x.sin()
    return y, y[0], x[1], x.cos()


@every_backend
def test_outputs_that_share_memory_cannot_be_written(backend):
    *sharing, alone = irc.torch.compile(with_views, backend=backend)(t(2, 3) * 1)
    alone.mul_(2)
    for output in sharing:
        with pytest.raises(RuntimeError, match="is a view and is being modified inplace"):
            output.mul_(2)


def test_forward_mode_is_refused():
    model = irc.torch.compile(with_views)
    with forward_ad.dual_level(), pytest.raises(irc.Error, match="forward-mode"):
        model(forward_ad.make_dual(torch.ones(2, 3), torch.ones(2, 3)))


def in_the_default_dtype(x: Tensor):
    steps = torch.arange(3)
    return x * (torch.tensor(0.1) + steps * 0.1), torch.zeros(3) + steps / 3, steps.sqrt().float()


def chosen_numbers(x: Tensor):
    return x * torch.where(x > 0, 0.1, 0.2)


@pytest.fixture
def restored_default():
    yield
    torch.set_default_dtype(torch.float32)


@every_backend
def test_the_default_dtype_is_followed(backend, restored_default):
    model, x = irc.torch.compile(in_the_default_dtype, backend=backend), t(3)
    model(x)
    torch.set_default_dtype(torch.float64)
    torch.testing.assert_close(model(x), in_the_default_dtype(x), rtol=1e-14, atol=0)
    with pytest.raises(irc.Error, match="depends on the default dtype"):
        irc.torch.compile(chosen_numbers, backend=backend)(x)


def noisy(x: Tensor, n: int):
    i = 0
    while i < n:
        x, i = x * (1 + 0.1 * torch.randn_like(x)), i + 1
    return x


@every_backend
def test_a_long_noisy_loop_is_differentiated_with_its_own_draws(backend):
    x = torch.ones(3, dtype=torch.float64, requires_grad=True)
    y = irc.torch.compile(noisy, backend=backend)(x, 300)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], y)
