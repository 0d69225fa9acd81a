"""`irc.torch.compile`, against eager PyTorch."""

import copy
import pickle
from typing import NamedTuple

import pytest
import torch
from support.bridge import (
    agrees,
    both_ways,
    compiled_like,
    every_backend,
    leaf,
    network,
    outcome,
    smooth,
    summed,
)
from support.engines import assert_same
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

import irc


@every_backend
@both_ways
def test_training_follows_eager(trace, backend):
    eager, data = network(), [leaf(rows, 3).detach() for rows in (6, 6, 5, 7)]
    original = copy.deepcopy(eager)
    compiled = compiled_like(original, (data[0],), trace, backend=backend)
    assert all(a is b for a, b in zip(compiled.parameters(), original.parameters(), strict=True))
    for model in (eager, compiled):
        model.get_submodule("3").bias.requires_grad_(False)
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=0.1)
        for step, x in enumerate(data):
            model.train(step != 1)
            optimizer.zero_grad()
            model(x).pow(2).mean().backward()
            optimizer.step()
    assert_same(dict(compiled.state_dict()), dict(eager.state_dict()))
    with torch.no_grad():
        assert_same(outcome(compiled.eval(), data[:1]), outcome(eager.eval(), data[:1]))
    with torch.inference_mode():
        assert_same(compiled(data[0] + 1), eager(data[0] + 1))
    assert not original.training and not compiled.training


@both_ways
def test_it_is_a_module_like_the_original(trace):
    x, other = leaf(4, 3), network()
    compiled = compiled_like(network(), (x,), trace)
    outer = nn.Sequential(compiled)
    outer.load_state_dict(nn.Sequential(other).state_dict())
    for duplicate in (copy.deepcopy(compiled), pickle.loads(pickle.dumps(compiled))):
        assert_same(duplicate(x), other(x))
        assert "Derivative" in duplicate(input=x).grad_fn.name()
        assert next(duplicate.parameters()) is not next(compiled.parameters())
    compiled.register_forward_hook(lambda module, args, output: output * 2)
    assert_same(outer.float()(x.float()), other.float()(x.float()) * 2)


def branching(x: Tensor, a: Tensor, b: Tensor, steps: int, flip: bool = False):
    y = x * a if bool(x.sum() > 0) else x + 1
    h = torch.zeros_like(x)
    for _ in range(steps):
        h = (h + b).tanh()
    return y, -h if flip else h, x, x * 2, a.detach(), [x.exp(), a.exp()], {"n": a.argmax()}, steps


@every_backend
def test_requires_grad_and_absent_gradients_follow_the_path(backend):
    x, a, b = torch.rand(3, dtype=torch.float64), leaf(3), leaf(3)
    calls = [(x, a, b, 2), (-x, a, b, 0), (x, a.detach(), b, 0, True), (-x, a.detach(), b, 1)]
    agrees(branching, calls, backend=backend)


def trajectory(x, w, steps: int):
    states = [x]
    for step in range(steps):
        x = x.detach() if step == 1 else x * w
        states.append(x)
    return states, states[1:] + list(w.exp().unbind())


@every_backend
def test_each_item_of_a_list_requires_grad_as_in_eager(backend):
    x, w = leaf(2).detach(), leaf(2)
    agrees(trajectory, [(x, w, 0), (x, w, 3)], backend=backend)


def shuffled(x, w, steps: int):
    xs, pairs, named = [x, w * 2], [(x, 0)], {"x": x}
    maybe: list[Tensor | None] = [None]
    for step in range(steps):
        alias = xs if step % 2 == 0 else xs[::-1]
        alias.reverse()
        pairs.append((xs[0] * 2, step))
        named[str(step)] = xs[1] + 1
        maybe.append(xs[0].sin())
    inactive = [x + 1 for _ in range(steps)]
    return xs, pairs, named, maybe, [xs, [x]], torch.stack(xs[:1]), pairs[-1][0] + 1, inactive


@every_backend
def test_each_tensor_in_any_container_requires_grad_as_in_eager(backend):
    x, w = leaf(2).detach(), leaf(2)
    agrees(shuffled, [(x, w, steps) for steps in range(4)], backend=backend)


def clamp_each(xs: list[Tensor], w):
    for x in xs:
        x[1:].clamp_(-0.5, 0.5)
    if bool(w.sum() > 100):
        xs.append(w)
    return xs


@every_backend
def test_written_arguments_keep_their_requires_grad(backend):
    xs = [leaf(3).clone(), leaf(3).detach()]
    result = irc.torch.compile(clamp_each, backend=backend)(xs, leaf(3))
    assert [x.requires_grad for x in xs + result] == [True, False] * 2


def root_and_double(x):
    return x.sqrt(), x * 2


@every_backend
def test_an_unused_output_sends_nothing_back(backend):
    x = torch.zeros(2, requires_grad=True)
    irc.torch.compile(root_and_double, backend=backend)(x)[1].sum().backward()
    assert x.grad.tolist() == [2, 2]


def gathering(xs: list[Tensor], named: dict[str, Tensor], bias: Tensor | None, scale: float):
    found = []
    for x in xs:
        found.append(x * named["w"] * scale if bias is None else x * bias)
    xs.append(found[0])
    return found


@every_backend
def test_containers_go_in_and_out(backend):
    xs, named = [leaf(2), leaf(2).detach()], {"w": leaf(2), "unused": leaf(1)}
    compiled = agrees(gathering, [(xs, named, None, 2), (xs, named, leaf(1), 0.5)], backend=backend)
    result = compiled(xs, named, None, 1.0)
    assert len(xs) == 3 and xs[2].requires_grad and xs[2].equal(result[0])


class Pair(NamedTuple):
    low: Tensor
    high: Tensor


def bounds(x):
    return Pair(x.min(), x.max())


@both_ways
def test_a_named_tuple_keeps_its_fields(trace):
    x = leaf(3)
    assert_same(compiled_like(bounds, (x,), trace)(x).high, x.max())


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(5, 4), nn.Linear(4, 5)
        self.recurrent = nn.LSTM(4, 4, batch_first=True)
        self.attend = nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        return self.head(self.attend(self.recurrent(self.embed(tokens))[0]))


@both_ways
def test_tied_weights_recurrence_and_attention(trace):
    model, tokens = Tied().double(), torch.randint(5, (2, 3))
    compiled = agrees(model, [(tokens,), (torch.randint(5, (3, 4)),)], trace)
    with torch.no_grad():
        assert_same(compiled.eval()(tokens), model.eval()(tokens))


@pytest.mark.parametrize("options", [{"recompute": "loops"}, {"dialect": "core"}, {"static": True}])
def test_options(options):
    agrees(smooth, [(leaf(5, 2), leaf(2, 2)), (leaf(3, 2), leaf(2, 2))], **options)


@both_ways
def test_it_runs_on_the_device_of_its_inputs(trace):
    model = compiled_like(network(), (leaf(4, 3),), trace).to("meta")
    model(leaf(4, 3).to("meta").detach()).sum().backward()
    assert all(p.grad.is_meta for p in model.parameters())


def test_refusals():
    x, outside, count = leaf(2), leaf(2), torch.zeros(2)
    refused = {
        "did you mean 'numpy'": lambda: irc.torch.compile(summed, backend="nunpy"),
        "unknown option 'wrt'": lambda: irc.torch.compile(summed, wrt=["a"]),
        "takes a module or a function": lambda: irc.torch.compile("model.pt"),
        "pass example_inputs": lambda: irc.torch.compile(lambda x: x),
        "no argument or attribute": lambda: irc.torch.compile(lambda x: x * outside, x),
        "writes a tensor": lambda: irc.torch.compile(lambda x: count.add_(1) * x, x)(x),
        "register_hook": lambda: irc.torch.compile(lambda x: x.register_hook(torch.neg), x),
        "write backend='native'": lambda: irc.torch.compile(summed, "native"),
        "has no attribute 'forward'": lambda: irc.torch.compile(nn.GRU(2, 2)),
        "use_reentrant=False": lambda: irc.torch.compile(
            lambda x, w: checkpoint(lambda y: y * w, x, use_reentrant=True), (x, outside)
        ),
        "sparse or nested": lambda: irc.torch.compile(summed)(x, count.to_sparse()),
        "needs a Tensor, but got a str": lambda: irc.torch.compile(summed)(x, "y"),
        "cannot run under autocast": lambda: torch.autocast("cpu")(irc.torch.compile(summed))(x, x),
    }
    for message, call in refused.items():
        with pytest.raises(irc.Error, match=message):
            call()
