"""Random ops: their distributions on the NumPy back end, and gradients that match the draw."""

import math

import pytest
import torch
from support.engines import ALL_ENGINES, ENGINES, assert_same
from support.programs import graph_of
from support.samples import bind, declared_ops, graph_text, sample_texts
from torch import nn
from torch.nn import functional

import irc

pytestmark = pytest.mark.filterwarnings("ignore")
on_both_engines = pytest.mark.parametrize("load", ENGINES.values(), ids=ENGINES)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    seed_numpy(0)


def seed_numpy(seed):
    irc.compile(irc.parse("graph(%seed : int):\n  aten::manual_seed(%seed)\n  return ()"))(seed)


def traced(function, *example):
    return graph_of(function, example)[0]


@pytest.mark.parametrize("op", [op for op in declared_ops() if op.random and op.samples], ids=repr)
def test_draws_have_the_shapes_and_dtypes_of_pytorch(op):
    for call in filter(None, (bind(op, text) for text in sample_texts(op))):
        text, args = graph_text(call, generic=False)
        got, want = ENGINES["numpy"](text)(*args), call.eager(*call.args)
        assert [(t.shape, t.dtype) for t in got] == [(t.shape, t.dtype) for t in want], call.text


DISTRIBUTIONS = {
    "rand": torch.rand_like,
    "randn": torch.randn_like,
    "randint": lambda x: torch.randint_like(x, 2, 7),
    "randperm": lambda x: torch.randperm(x.size(0)),
    "bernoulli": torch.bernoulli,
    "bernoulli_": lambda x: x.clone().bernoulli_(0.8),
    "uniform_": lambda x: x.clone().uniform_(-1, 3),
    "normal_": lambda x: x.clone().normal_(1, 3),
    "normal": lambda x: torch.normal(x, 2 * x),
    "log_normal_": lambda x: x.clone().log_normal_(0.5, 0.5),
    "exponential_": lambda x: x.clone().exponential_(2),
    "cauchy_": lambda x: x.clone().cauchy_(1, 2),
    "geometric_": lambda x: x.clone().geometric_(0.3),
    "random_": lambda x: x.clone().random_(3, 6),
    "multinomial": lambda x: (x[:3] * torch.arange(3)).multinomial(20000, True),
    "multinomial_once": lambda x: (x[:, None] * torch.arange(4)).multinomial(2)[:, 1],
    "poisson": lambda x: torch.poisson(x * 9),
    "binomial": lambda x: torch.binomial(torch.full_like(x, 6), x),
    "gamma": torch._standard_gamma,
    "dropout": lambda x: functional.dropout(x, 0.2),
    "dropout1d": lambda x: functional.dropout1d(x.view(1, -1, 2), 0.2),
    "alpha_dropout": lambda x: functional.alpha_dropout(x, 0.2, True),
    "rrelu": lambda x: functional.rrelu(-x, training=True),
}


@pytest.mark.parametrize("draw", DISTRIBUTIONS.values(), ids=DISTRIBUTIONS)
def test_distribution_is_that_of_pytorch(draw):
    x = torch.full([20000], 0.3, dtype=torch.float64)
    (got,) = ENGINES["numpy"](traced(draw, x))(x)
    ours, theirs = (t.flatten().double().sort().values for t in (got, draw(x)))
    places = torch.cat([ours, theirs]) + 1e-9
    distance = (torch.searchsorted(ours, places) - torch.searchsorted(theirs, places)).abs().max()
    assert distance / len(x) < 0.025


@pytest.mark.parametrize("load", ALL_ENGINES.values(), ids=ALL_ENGINES)
def test_a_gamma_draw_moves_with_its_parameters(load):
    def draw(shape, rate):
        return torch.distributions.Gamma(shape, rate).rsample()

    shape = torch.tensor([0.05, 0.5, 1, 3, 40, 1e4], dtype=torch.float64).repeat(50)
    rate = torch.full_like(shape, 2)
    gradient = irc.differentiate(traced(draw, shape.requires_grad_(), rate.requires_grad_()))
    found, by_shape, by_rate = load(gradient.joint)(shape, rate, torch.ones_like(shape))
    assert_same(by_rate, -found / rate)
    want = torch._standard_gamma_grad(shape, found * rate) / rate
    torch.testing.assert_close(by_shape, want, rtol=2e-3, atol=0)  # PyTorch's own error.
    with pytest.raises(irc.Error, match="no derivative"):
        irc.differentiate(gradient.joint)


def test_seed_repeats_the_draws():
    draw, x = ENGINES["numpy"](traced(torch.rand_like, torch.ones(9))), torch.ones(9)
    seed_numpy(3)
    first, second = draw(x), draw(x)
    seed_numpy(3)
    assert_same(draw(x), first, 0)
    assert not torch.equal(*first, *second)


@on_both_engines
@pytest.mark.parametrize(
    "layer",
    [nn.Dropout(0.3), nn.Dropout(0.3, inplace=True), nn.Dropout1d(0.3), nn.RReLU()],
    ids=str,
)
@pytest.mark.parametrize("trace", [True, False], ids=["traced", "scripted"])
def test_backward_uses_the_mask_of_forward(layer, trace, load):
    x = torch.randn(4, 8, 3, dtype=torch.float64, requires_grad=True)
    graph, (name,), _ = graph_of(
        nn.Sequential(nn.ConstantPad1d(0, 0.0), layer), (x,) if trace else None
    )
    gradient = irc.differentiate(graph, [name])
    result, *saved = load(gradient.forward)(
        *(x if each == name else True for each in gradient.inputs)
    )
    assert not torch.equal(result, x)
    for _ in range(2):
        assert_same(load(gradient.backward)(*saved, x.detach()), [result])


@on_both_engines
def test_equal_dropouts_draw_twice(load):
    x = torch.ones(200, requires_grad=True)
    graph = traced(lambda x: functional.dropout(x) - functional.dropout(x), x)
    for version in (graph, irc.Pipeline("cse")(graph), irc.differentiate(graph).forward):
        assert load(version)(x)[0].any()


@pytest.mark.parametrize(
    "layer", [nn.Dropout(0.3), nn.Dropout1d(0.3), nn.AlphaDropout(0.3), nn.FeatureAlphaDropout(0.3)]
)
def test_emitted_dropout_draws_what_eager_does(layer):
    x = torch.randn(4, 8, 3, dtype=torch.float64, requires_grad=True)
    joint, grad = ENGINES["torch"](irc.differentiate(traced(layer, x)).joint), torch.randn_like(x)
    torch.manual_seed(1)
    got = joint(x, grad)
    torch.manual_seed(1)
    want = layer(x)
    assert_same(got, [want, *torch.autograd.grad(want, x, grad)])


@on_both_engines
def test_dropout_refuses_an_impossible_probability(load):
    graph = irc.parse(
        "graph(%x : Tensor, %p : float, %train : bool):\n"
        "  %y : Tensor = aten::dropout(%x, %p, %train)\n  return (%y)"
    )
    with pytest.raises((irc.Error, torch.jit.Error), match="between 0 and 1"):
        load(irc.differentiate(graph).forward)(torch.ones(2), math.pi, True)


def _attend(query, key, value, p: float):
    return functional.scaled_dot_product_attention(query, key, value, dropout_p=p)


@on_both_engines
@pytest.mark.parametrize("p", [0.0, 0.5])
def test_attention_backward_uses_the_mask_of_forward(p, load):
    query, key, grad = torch.randn(3, 6, 6, dtype=torch.float64)
    graph, names, _ = graph_of(_attend)
    joint = load(irc.differentiate(graph, [names[2]]).joint)
    weights, to_value = joint(query, key, torch.eye(6, dtype=torch.float64), p, grad)
    assert (weights == 0).any() == (p > 0)
    assert_same(to_value, weights.T @ grad)
