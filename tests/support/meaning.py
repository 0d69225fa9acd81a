"""What a graph does on made-up inputs: its results, its writes and its gradients."""

import copy

import numpy as np
import torch

import irc
from support.engines import assert_same, leaves, tree_map


def made_up(graph, seed):
    """A value for each input, by name. Plain tensors have a first size that depends on the seed."""
    random = np.random.default_rng(seed)

    def draw(type_):
        if type_.kind == "Tensor":
            dtype = "float32" if type_.dtype is None else type_.dtype.common_name
            return random.standard_normal(type_.shape or (2 + seed, 3)).astype(dtype)
        if type_.kind == "List":
            return [draw(type_.item) for _ in range(2)]
        return {"int": 3 * seed, "bool": bool(seed)}[type_.kind]

    return {value.name: draw(value.type) for value in graph.inputs}


def _call(graph, values, extra=()):
    function = irc.compile(graph)
    names = function.inputs[: len(function.inputs) - len(extra)]
    args = copy.deepcopy([values.get(name) for name in names])
    return function(*args, *extra), {name: arg for name, arg in zip(names, args) if name in values}


def _reseed():
    irc.compile(irc.parse("graph(%seed : int):\n aten::manual_seed(%seed)\n return ()"))(0)


def meaning(graph, values, wrt):
    """The graph's results, its inputs afterwards, and its gradients for cotangents of ones."""
    gradient = irc.differentiate(graph, wrt)
    _reseed()
    results, _ = _call(gradient.forward, values)
    seeds = [tree_map(np.ones_like, results[i]) for i in gradient.cotangents]
    _reseed()
    joint, after = _call(gradient.joint, values, seeds)
    _reseed()
    plain, _ = _call(graph, values)
    return tree_map(torch.tensor, [leaves(plain), joint, after])


def assert_same_meaning(before, after, values, wrt):
    assert_same(meaning(after, values, wrt), meaning(before, values, wrt), 2e-4)
