"""`irc.torch.compile`, against eager PyTorch."""

import copy
import pickle
import weakref
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F
from support.engines import assert_same, leaves, tree_map
from torch import Tensor, nn

import irc
from irc.api import BACKENDS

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


def smooth(x, w):
    for _ in range(x.size(0)):
        x = (x @ w).tanh()
    return x, w.exp()


@every_backend
def test_double_backward(backend):
    compiled, args = irc.torch.compile(smooth, backend=backend), (leaf(2, 2), leaf(2, 2))
    assert torch.autograd.gradcheck(compiled, args)
    assert torch.autograd.gradgradcheck(compiled, args)


@both_ways
def test_a_gradient_penalty_updates_the_buffers_once(trace):
    eager, x = network(), leaf(5, 3)
    compiled = compiled_like(copy.deepcopy(eager), (x,), trace)
    for model in (eager, compiled):
        (slope,) = torch.autograd.grad(model(x).pow(2).sum(), x, create_graph=True)
        slope.pow(2).sum().backward()
    assert_same(*([p.grad for p in model.parameters()] for model in (compiled, eager)))
    assert_same(dict(compiled.state_dict()), dict(eager.state_dict()))


def dropped_cube(x):
    return F.dropout(x, 0.5) * x * x


@every_backend
def test_random_draws_follow_the_seed_and_are_made_once(backend):
    compiled, x = irc.torch.compile(dropped_cube, backend=backend), leaf(64)
    torch.manual_seed(1)
    y = compiled(x)
    state = torch.get_rng_state()
    (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    assert_same(torch.autograd.grad(slope.sum(), x)[0], 6 * y / x**2)
    assert torch.get_rng_state().equal(state) and not compiled(x).equal(y)
    torch.manual_seed(1)
    assert compiled(x).equal(y)


def recurrence(xs, w):
    h = xs[0]
    for x in xs:
        h = (h.mm(w.t()) + x).tanh()
    return h.mm(w.t())


def test_the_gradient_of_a_transposed_weight():
    agrees(recurrence, [(leaf(3, 2, 4), leaf(4, 4)), (leaf(2, 5, 4), leaf(4, 4))])


def noisy_walk(x, steps: int):
    for _ in range(steps):
        x = x * x * torch.rand_like(x)
    return x


@every_backend
def test_backward_sees_the_draws_of_a_loop(backend):
    x = leaf(3)
    y = irc.torch.compile(noisy_walk, backend=backend)(x, 2)
    assert_same(torch.autograd.grad(y.sum(), x)[0], 4 * y / x)


def smooth_loss(x, w):
    return smooth(x, w)[0].sum()


@every_backend
def test_a_loss_takes_any_cotangent_any_number_of_times(backend):
    args = leaf(2, 2), leaf(2, 2)
    compiled = agrees(smooth_loss, [args], backend=backend)
    loss, want = compiled(*args), torch.autograd.grad(smooth_loss(*args), args)
    for _ in range(2):
        got = torch.autograd.grad(loss, args, retain_graph=True)
        assert_same(got, want)
        got[0].zero_()
    assert torch.autograd.gradgradcheck(compiled, args)


def exp_of_product(x, w, b):
    return (x * w + b).exp()


@every_backend
def test_a_saved_tensor_written_before_backward_raises(backend):
    compiled = irc.torch.compile(exp_of_product, backend=backend)
    for written in "xyb":
        values = {"x": torch.ones(3).double(), "w": leaf(3), "b": torch.ones(3).double()}
        values["y"] = compiled(*values.values())
        values[written][:1].mul_(2)
        if written == "b":  # Backward does not need it.
            values["y"].sum().backward()
            assert_same(values["w"].grad, values["y"].detach())
        else:
            with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                values["y"].sum().backward()


def test_saved_values_are_freed_by_backward():
    loss = irc.torch.compile(exp_of_product)(leaf(1), leaf(1), leaf(1))
    loss.backward(retain_graph=True)
    loss.backward()
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


@every_backend
def test_dropping_the_output_frees_what_was_saved(backend):
    x = leaf(3).detach()
    output, alive = (
        irc.torch.compile(exp_of_product, backend=backend)(x, leaf(3), x),
        weakref.ref(x),
    )
    del x, output
    assert alive() is None


def scale_in_place(x, w):
    y = x * x
    x.mul_(w)
    return (y + w).view(-1)


@every_backend
def test_a_written_input_gets_its_new_history(backend):
    def around(function):
        def call(x, w):
            x = x.clone()
            return function(x, w).relu_(), x

        return call

    compiled = irc.torch.compile(scale_in_place, backend=backend)
    for args in ((leaf(3), leaf(3)), (leaf(3).detach(), leaf(3))):
        # Eager itself refuses: it would need the old x.
        pure = outcome(lambda x, w: ((x * x + w).relu(), x * w), args)
        assert_same(outcome(around(compiled), args), pure)
    x = torch.ones(4)
    with pytest.raises(irc.Error, match="share memory"):
        compiled(x[1:], x[:3])


def summed(a, b):
    return a + b


@every_backend
def test_gradients_share_no_memory(backend):
    a, b = leaf(3), leaf(3)
    (irc.torch.compile(summed, backend=backend)(a, b) * 2).sum().backward()
    assert a.grad.data_ptr() != b.grad.data_ptr()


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
    with pytest.raises(irc.Error, match="differs there from the trace(.|\n)*test_torch.py"):
        compiled(-x)


def test_a_trace_follows_sizes_and_plain_arguments():
    def model(x, power, named):
        rows = sum(row * i for i, row in enumerate(x)) if len(x) > 2 else x
        return {"out": rows**power * named["w"], "flag": x * 2 if x.requires_grad else x * 3}

    named = {"w": leaf(1)}
    calls = [(leaf(3, 2), 2, named), (leaf(4, 2), 2, named), (leaf(2, 2), 3, named)]
    agrees(model, [*calls, (leaf(2, 2).detach(), 3, named)], trace=True)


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
        "needs a Tensor, but got a str": lambda: irc.torch.compile(summed)(x, "y"),
        "cannot run under autocast": lambda: torch.autocast("cpu")(irc.torch.compile(summed))(x, x),
    }
    for message, call in refused.items():
        with pytest.raises(irc.Error, match=message):
            call()
