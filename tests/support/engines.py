"""Runs a graph's text in PyTorch's interpreter or on a back end, with tensors in and out."""

import numpy as np
import torch

import irc


def tree_map(function, value):
    if isinstance(value, dict):
        return {key: tree_map(function, item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        items = [tree_map(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return function(value) if isinstance(value, (torch.Tensor, np.ndarray)) else value


def leaves(value):
    found = []
    tree_map(found.append, value)
    return found


def in_torch(graph):
    parsed = torch._C.parse_ir(str(graph))
    torch._C._jit_pass_lint(parsed)
    parsed.makeMultiOutputIntoTuple()
    function = torch._C._create_function_from_graph("f", parsed)

    def call(*args):
        with torch.jit.optimized_execution(False), torch.no_grad():
            return function(*args)

    return call


def in_numpy(graph, backend="numpy"):
    function = irc.compile(irc.parse(str(graph)), backend)

    def call(*args):
        results = function(*tree_map(lambda t: t.detach().numpy(), args))
        return tree_map(lambda a: torch.from_numpy(a.copy()), results)

    return call


ENGINES = {"torch": in_torch, "numpy": in_numpy}
# Compiling takes a while, so tests run on the native back end only where they ask for it.
ALL_ENGINES = ENGINES | {"native": lambda graph: in_numpy(graph, "native")}
_TOLERANCES = {torch.float16: 1e-2, torch.float32: 2e-4, torch.float64: 1e-8}


def tolerance_for(*values):
    return max((_TOLERANCES.get(t.dtype, 0) for t in leaves(values)), default=0) or 1e-8


def assert_same(got, want, tolerance=None, what="result"):
    """Equal structure, shapes and dtypes, and values as close as the coarsest dtype allows."""
    tolerance = tolerance_for(want) if tolerance is None else tolerance
    if isinstance(want, (list, tuple)):
        assert isinstance(got, (list, tuple)) and len(got) == len(want), f"{what}: {got} != {want}"
        for i, pair in enumerate(zip(got, want)):
            assert_same(*pair, tolerance, f"{what}[{i}]")
    elif isinstance(want, dict):
        assert got.keys() == want.keys(), what
        for key in want:
            assert_same(got[key], want[key], tolerance, f"{what}[{key!r}]")
    elif isinstance(want, (torch.Tensor, float)):
        finite = torch.as_tensor(want).detach().double().nan_to_num(0, 0, 0).abs()
        scale = max(float(finite.max()) if finite.numel() else 0, 1)
        torch.testing.assert_close(
            got, want, rtol=0, atol=tolerance * scale, equal_nan=True, msg=lambda m: f"{what}: {m}"
        )
    else:
        assert got == want, f"{what}: {got!r} != {want!r}"
