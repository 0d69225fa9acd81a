"""Runs programs on the native back end, beside eager PyTorch."""

import torch

import irc
from support.engines import assert_same, leaves, tree_map
from support.programs import flattened, graph_of


def native(program):
    return irc.compile(graph_of(program)[0], "native")


def run(function, *args):
    results = function(*tree_map(lambda t: t.detach().numpy(), args))
    return list(tree_map(torch.from_numpy, results))


def check(program, *calls, fallbacks=(), trace=False):
    """Compares the results and the gradients of float tensors with eager's, and what fell back."""
    graph, names, _ = graph_of(program, calls[0] if trace else None)
    floats = [i for i, v in enumerate(calls[0]) if torch.is_tensor(v) and v.is_floating_point()]
    joint = irc.compile(irc.differentiate(graph, [names[i] for i in floats]).joint, "native")
    for args in calls:
        sources = [args[i].requires_grad_() for i in floats]
        outputs = flattened(program(*args))
        seeds = tree_map(torch.randn_like, outputs)
        grads = torch.autograd.grad(leaves(outputs), sources, leaves(seeds), materialize_grads=True)
        assert_same(run(joint, *args, *seeds), [*outputs, *grads])
    assert joint.fallbacks == set(fallbacks)


def D(*shape):
    return torch.randn(shape, dtype=torch.float64)


def unary(name):
    return irc.compile(
        irc.parse(f"graph(%x : Tensor):\n  %y : Tensor = aten::{name}(%x)\n  return (%y)"), "native"
    )


def recurrent(xs, weight, bias):
    state, outputs = torch.zeros_like(xs[0]), []
    for t in range(xs.size(0)):
        state = torch.tanh(xs[t] @ weight + state @ weight.t() + bias)
        if bool(state.sum() > 0):
            state = state * 0.5
        outputs.append(state)
    return torch.stack(outputs)


def lookups(table, rows, column):
    return table[rows].sum() + table[0, int(column)] + 7 // column
