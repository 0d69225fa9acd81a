"""What `irc.torch.compile` sees of a model that a trace alone would hide."""

import copy

import pytest
import torch
from support.bridge import agrees, every_backend, leaf, network
from torch import nn

import irc


class Hiding(nn.Module):
    """A trace shows no sign of these stops."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(2, 2, 1)
        self.register_buffer("mean", torch.zeros(()))

    def forward(self, x):
        with torch.no_grad():
            target = self.conv(x)
            self.conv.bias.mul_(0.5)
        self.mean = 0.9 * self.mean + x.data.mean()
        return self.conv(x) * target * x.data + self.mean * 0.123456789012345


@every_backend
def test_a_trace_keeps_no_grad_and_rebound_buffers(backend):
    calls = [(leaf(1, 2, 3).detach(),), (leaf(1, 2, 3),), (leaf(2, 2, 4),)]
    agrees(Hiding().double(), calls, trace=True, backend=backend)


@every_backend
def test_a_batch_norm_without_momentum_averages_all_batches(backend):
    model = nn.Sequential(nn.BatchNorm2d(2, momentum=None), nn.BatchNorm2d(2)).double()
    agrees(model, [(leaf(rows, 2, 3, 3),) for rows in (2, 2, 3)], trace=True, backend=backend)


def test_a_trace_does_not_write_its_constants():
    def model(x):
        total, parts = torch.tensor(0.5), torch.tensor([1.0, 2.0])
        total += x.sum()
        parts *= x
        return total, parts

    agrees(model, [(leaf(2),), (leaf(2),)], trace=True)


def test_it_traces_once_for_each_mode():
    model, runs = network(), []
    model[0].register_forward_hook(lambda *_: runs.append(model.training))
    compiled = irc.torch.compile(model, leaf(4, 3))
    for training, rows in ((True, 4), (False, 4), (True, 5), (False, 6)):
        compiled.train(training)(leaf(rows, 3)).sum().backward()
    assert runs == [True, False]


@pytest.mark.parametrize(
    "decide",
    [
        lambda x: x.sum() > 0,
        lambda x: x.sum().item() > 0,
        lambda x: x.tolist()[0] > 0,
        lambda x: torch.equal(x, x.abs()),
    ],
)
def test_a_frozen_branch_raises(decide):
    def model(x):
        return x.sin() if decide(x) else x.cos()

    x = torch.ones(2, requires_grad=True)
    compiled = agrees(model, [(x,), (x,)], trace=True)
    with pytest.raises(irc.Error, match="differs there from the trace(.|\n)*test_torch_tracing"):
        compiled(-x)


def test_a_trace_follows_sizes_and_plain_arguments():
    def model(x, power, named):
        rows = sum(row * i for i, row in enumerate(x)) if len(x) > 2 else x
        return {"out": rows**power * named["w"], "flag": x * 2 if x.requires_grad else x * 3}

    named = {"w": leaf(1)}
    calls = [(leaf(3, 2), 2, named), (leaf(4, 2), 2, named), (leaf(2, 2), 3, named)]
    agrees(model, [*calls, (leaf(2, 2).detach(), 3, named)], trace=True)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "program",
    [
        lambda x: torch.tensor([[x.sum(), 2.0, x.size(0)]], dtype=x.dtype) * x,
        lambda x: x.new_tensor([x[2], x[1], x[0]]) * x,
        lambda x: copy.deepcopy(x.detach()) * x,
        lambda x: torch.autograd.Variable(x * x) * x,
    ],
)
def test_a_trace_follows_copies_that_the_tracer_cannot_see(program):
    model, x = irc.torch.compile(program, leaf(3)), leaf(3)
    found, wanted = ((y := f(x), torch.autograd.grad(y.sum(), x)) for f in (model, program))
    torch.testing.assert_close(found, wanted)
