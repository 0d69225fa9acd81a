"""Compares what `irc.torch.compile` gives with eager PyTorch."""

import copy

import pytest
import torch
from torch import nn

import irc
from irc.api import BACKENDS
from support.engines import assert_same, leaves, tree_map

every_backend = pytest.mark.parametrize("backend", ["torch", *BACKENDS])
both_ways = pytest.mark.parametrize("trace", [False, True], ids=["script", "trace"])


def leaf(*size):
    return torch.randn(size, dtype=torch.float64, requires_grad=True)


def compiled_like(model, args, trace=False, **options):
    return irc.torch.compile(model, args if trace else None, **options)


def outcome(function, args):
    """The outputs, which of them require grad, and the gradients, None for None."""
    args = tree_map(lambda t: t.detach().clone().requires_grad_(t.requires_grad), args)
    sources = [t for t in leaves(args) if t.requires_grad]
    outputs = function(*args)
    tensors = leaves(outputs)
    terms = [(t * (i + 1.5)).sin().sum() for i, t in enumerate(tensors) if t.requires_grad]
    sources += [p for p in getattr(function, "parameters", list)() if p.requires_grad]
    grads = torch.autograd.grad(sum(terms), sources, allow_unused=True) if terms else ()
    return outputs, [t.requires_grad for t in tensors], grads


def agrees(model, calls, trace=False, **options):
    compiled = compiled_like(copy.deepcopy(model), calls[0], trace, **options)
    for args in calls:
        assert_same(outcome(compiled, args), outcome(model, args))
        if isinstance(model, nn.Module):
            assert_same(dict(compiled.state_dict()), dict(model.state_dict()))
    return compiled


def network():
    layers = nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(inplace=True), nn.Linear(4, 2)
    return nn.Sequential(*layers).double()


def summed(a, b):
    return a + b


def smooth(x, w):
    for _ in range(x.size(0)):
        x = (x @ w).tanh()
    return x, w.exp()
