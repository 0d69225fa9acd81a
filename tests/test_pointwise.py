"""What the samples of the pointwise ops and the losses cannot show."""

import math

import pytest
import torch
import torch.nn.functional as F
from support.engines import ENGINES, assert_same, in_torch

import irc

engines = pytest.mark.parametrize("load", ENGINES.values(), ids=ENGINES)
reductions = pytest.mark.parametrize("reduction", ["none", "mean", "sum"])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def doubles(*values):
    return torch.tensor(values, dtype=torch.float64)


def rand(*shape):
    return torch.rand(shape, dtype=torch.float64) * 0.8 + 0.1


def traced(function, *args):
    """The graph, and the names of its float inputs."""
    args = [arg.clone().requires_grad_(i == 0) for i, arg in enumerate(args)]
    graph = irc.parse(str(torch.jit.trace(function, args, check_trace=False).graph))
    return graph, [value.name for value, arg in zip(graph.inputs, args) if arg.is_floating_point()]


def assert_true_derivatives(load, function, *args):
    """First and second derivatives along a random direction, against central differences."""
    graph, wrt = traced(function, *args)
    moves = [torch.randn_like(arg) if arg.is_floating_point() else 0 for arg in args]
    tangents = [move for move in moves if torch.is_tensor(move)]

    def slope(compute):
        above, below = (
            [a + m * s if torch.is_tensor(m) else a for a, m in zip(args, moves)]
            for s in (1e-6, -1e-6)
        )
        return [(a - b) / 2e-6 for a, b in zip(compute(*above), compute(*below))]

    (change,), cotangent = (
        slope(lambda *moved: [function(*moved)]),
        torch.randn_like(function(*args)),
    )
    joint = irc.differentiate(graph, wrt).joint
    grads = load(joint)(*args, cotangent)[1:]
    pushed = sum((grad * tangent).sum() for grad, tangent in zip(grads, tangents))
    assert_same(pushed, (change * cotangent).sum(), 1e-6)

    first = in_torch(joint)
    changes = load(irc.jvp(joint, wrt))(*args, cotangent, *tangents)[1 + len(wrt) :]
    assert_same(changes, slope(lambda *moved: first(*moved, cotangent)), 1e-5)


@engines
@reductions
@pytest.mark.parametrize("shape", [(3,), (4, 3), (2, 3, 2)], ids=str)
def test_class_weights_have_their_true_gradient(load, reduction, shape):
    def loss(scores, labels, weight):
        return F.cross_entropy(scores, labels, weight, reduction=reduction, ignore_index=1)

    labels = torch.tensor(2) if len(shape) == 1 else torch.tensor([2, 1, 0, 2])
    labels = labels.reshape(shape[:1] + shape[2:]) if labels.dim() else labels
    assert_true_derivatives(load, loss, rand(*shape), labels, rand(3))


@engines
@reductions
def test_binary_weights_have_their_true_gradient(load, reduction):
    def loss(scores, target, weight, pos_weight):
        of_logits = F.binary_cross_entropy_with_logits(
            scores, target, weight, reduction=reduction, pos_weight=pos_weight
        )
        return of_logits + F.binary_cross_entropy(scores, target, weight, reduction=reduction)

    assert_true_derivatives(load, loss, rand(2, 3), rand(2, 3), rand(3), rand(3))


@engines
def test_soft_margin_loss_has_a_true_gradient_for_its_target(load):
    assert_true_derivatives(load, lambda x, target: F.soft_margin_loss(x, target), rand(3), rand(3))


@engines
@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
def test_a_mean_counts_the_elements_after_broadcasting(load):
    """PyTorch's own backward op divides by the size of one operand."""
    assert_true_derivatives(load, lambda a, b: torch.ops.aten.mse_loss(a, b), rand(3), rand(2, 1))


@engines
def test_ctc_loss_of_a_log_softmax_has_true_derivatives(load):
    def loss(scores, labels, steps, lengths):
        return F.ctc_loss(scores.log_softmax(2), labels, steps, lengths, zero_infinity=True)

    labels = torch.tensor([[1, 1, 2], [3, 0, 0], [2, 2, 0], [1, 2, 3]])
    steps, lengths = torch.tensor([6, 4, 2, 3]), torch.tensor([3, 1, 2, 0])
    assert_true_derivatives(load, loss, rand(6, 4, 4), labels, steps, lengths)


@engines
def test_sinc_has_its_curvature_at_zero(load):
    graph, wrt = traced(lambda x: x.sinc(), doubles(0.0))
    second = irc.jvp(irc.differentiate(graph, wrt).joint, wrt)
    curvature = load(second)(doubles(0.0), doubles(1.0), doubles(1.0))[-1]
    assert_same(curvature, doubles(-(math.pi**2) / 3))


@engines
@pytest.mark.parametrize(
    ("function", "points"),
    [
        (lambda x: x.pow(torch.zeros_like(x)), (0.0, 1.0)),
        (lambda x: x.logit(0.1), (0.0, 1.0)),
        (lambda x: F.elu(x) - x, (800.0, 1.0)),
        (lambda x: x.atan2(x * 0), (0.0, 1.0)),
    ],
    ids=["pow", "logit", "elu", "atan2"],
)
def test_a_masked_infinity_leaves_no_nan_in_forward_mode(load, function, points):
    graph, wrt = traced(function, doubles(*points))
    assert_same(
        load(irc.jvp(graph, wrt))(doubles(*points), doubles(1.0, 1.0))[1], doubles(0.0, 0.0)
    )


@pytest.mark.parametrize("function", [torch.igamma, torch.igammac, torch.special.zeta])
def test_an_unknown_derivative_is_refused(function):
    args = rand(2) + 1, rand(2)
    graph, wrt = traced(lambda a, b: function(a, b), *args)
    with pytest.raises(irc.Error, match="only with respect to its second operand"):
        irc.differentiate(graph, wrt)


def binary_graph(name, type_="Tensor", result="Tensor"):
    return (
        f"graph(%a : Tensor, %b : {type_}):\n  %r : {result} = aten::{name}(%a, %b)\n  return (%r)"
    )


@pytest.mark.parametrize("name", ["floor_divide", "remainder", "fmod"])
def test_integer_division_by_zero_is_an_error(name):
    with pytest.raises(irc.Error, match="division by zero"):
        ENGINES["numpy"](binary_graph(name))(torch.tensor([4, 4]), torch.tensor([2, 0]))


@pytest.mark.parametrize(("name", "value"), [("mul", 0.001), ("div", 1000.0)])
def test_a_number_is_not_rounded_to_half_precision(name, value):
    half = torch.tensor([value], dtype=torch.float16)
    (result,) = ENGINES["numpy"](binary_graph(name, "float"))(half, 1e6)
    assert torch.equal(result, getattr(half, name)(1e6))


@engines
def test_whole_tensors_compare(load):
    def compare(a, b):
        return torch.equal(a, b), torch.allclose(a, b)

    run, x = load(irc.parse(str(torch.jit.script(compare).graph))), rand(3)
    for other in (x, x + 1e-9, x + 1, x.expand(2, 3)):
        assert tuple(run(x, other)[0]) == compare(x, other)


@engines
def test_polygamma_writes_in_place(load):
    def function(x):
        return (x + 1).polygamma_(2)

    assert_true_derivatives(load, function, rand(3))


@engines
def test_the_gradient_of_rrelu_is_the_slope_that_was_drawn(load):
    def function(x):
        return torch.ops.aten.rrelu_with_noise_functional(x, torch.empty_like(x), 0.2, 0.4, True)[0]

    x = doubles(-1.0, -2.0, 3.0)
    graph, wrt = traced(function, x)
    result, slopes = load(irc.differentiate(graph, wrt).joint)(x, torch.ones_like(x))
    assert_same(result, x * slopes)
    assert 0.2 <= slopes[0] <= 0.4 and slopes[0] != slopes[1] and slopes[2] == 1
