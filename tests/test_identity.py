"""Autograd knows tensors by identity and history. Equal values must not be confused."""

import pytest
import torch
from support.engines import ENGINES, assert_same, in_torch
from support.programs import ALL_MODES, check, graph_of, t
from torch import Tensor, nn

import irc
import irc.torch


def slope(y: Tensor, x: Tensor) -> Tensor:
    found = torch.autograd.grad([y.sum()], [x], create_graph=True)[0]
    assert found is not None
    return found


def equal_but_distinct(x: Tensor):
    y, z = x * 2, x * 2
    return y * (2.0 if y is z else 3.0) + z * (5.0 if x * 1 is not x else 7.0)


def itself_under_no_grad(x: Tensor):
    with torch.no_grad():
        same = x.flatten() * 1, x.flatten(), torch.atleast_1d(x), x.conj(), x.sum_to_size([3])
        kept, widened = torch.broadcast_tensors(x, x[:1] * 1)
    return same[0] * same[1] * same[2] * same[3] * same[4] * kept * widened


def written_through_a_wider_view(x: Tensor):
    y = x * 2
    y.unsqueeze(0).copy_((y + 1).sin() + x)
    return y * x


def warns(x: Tensor):
    return nn.functional.mse_loss(x.unsqueeze(1), x * 2)


@pytest.mark.filterwarnings("ignore:Using a target size")
@pytest.mark.parametrize(
    "program", [equal_but_distinct, itself_under_no_grad, written_through_a_wider_view, warns]
)
def test_matches_eager(program):
    check(program, [(t(3),)], modes=ALL_MODES)


def history_starts_late(w: Tensor, x: Tensor):
    y = x.detach() * 1
    before = y * w
    y.requires_grad_(True)
    return slope(before * (y * w) + y * y, y)


def asks_first(w: Tensor, x: Tensor):
    y = x.detach() * 2
    had = y.requires_grad
    if not had:
        y.requires_grad_(True)
    return slope(y * y * w, y) * (2.0 if had else 1.0)


def fast_weights(w: Tensor, x: Tensor):
    weights = [w * 1, x * w]
    for _ in range(int(x.size(0))):
        loss = (weights[0] * weights[1].sin()).sum()
        grads = torch.autograd.grad([loss], weights, create_graph=True)
        stepped: list[Tensor] = []
        for weight, grad in zip(weights, grads):
            assert grad is not None
            stepped.append(weight - 0.1 * grad)
        weights = stepped
    return weights[0] * weights[1]


def made_or_cast(w: Tensor, x: Tensor):
    leaf = torch.tensor([1.0, 2.0, 3.0], dtype=x.dtype, requires_grad=True)
    rounded = w.type_as(x.argmax())
    return slope((leaf * w).sin(), leaf), leaf.requires_grad, rounded.requires_grad


@pytest.mark.parametrize("program", [history_starts_late, asks_first, fast_weights, made_or_cast])
def test_gradients_inside(program):
    check(program, [(t(3), t(3))])


def state_in_a_list(w: Tensor, n: int):
    states = [w * 1]
    for _ in range(n):
        states.append((states[-1] * w).sin())
    return slope(torch.stack(states), states[1])


def feature_in_a_dict(w: Tensor, n: int):
    features = {"a": w * n}
    features["b"] = features["a"].sin()
    return slope(features["b"] + features["a"], features["a"])


def repeated_item(w: Tensor, n: int):
    items = [w * 2] * n
    return slope(items[0] * items[1].sin(), items[0])


def written_under_either_name(w: Tensor, n: int):
    a, b = w * 1, w * 2
    (a if n > 0 else b).mul_(2)
    return slope(a.sin() * a * b, a)


@pytest.mark.parametrize(
    "program", [state_in_a_list, feature_in_a_dict, repeated_item, written_under_either_name]
)
def test_a_source_with_other_names_is_refused(program):
    with pytest.raises(irc.Error, match=r"may repeat another|with respect to what it may change"):
        irc.differentiate(graph_of(program)[0])


def twins(x: Tensor):
    return x.sin(), x.sin()


@pytest.mark.parametrize("engine", ENGINES)
def test_equal_results_stay_apart(engine):
    gradient = irc.differentiate(graph_of(twins)[0])
    first, second = ENGINES[engine](gradient.forward)(t(3).detach())[:2]
    first += 1
    assert_same(torch.as_tensor(first) - 1, torch.as_tensor(second))


def grows_one(a: list[Tensor], b: list[Tensor]):
    a.append(a[0] * 2)
    return torch.stack(b).sum()


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_changed_list_may_not_be_passed_twice(backend):
    step, items = irc.compile(graph_of(grows_one)[0], backend), [torch.ones(2).numpy()]
    assert step(items, list(items))[0] == 2
    with pytest.raises(irc.Error, match="share a list"):
        step(items, items)


def grows_its_own(a: list[Tensor], b: list[Tensor]):
    both = [a[0]]
    both.append(b[0])
    return torch.stack(both).sum()


def test_nor_to_a_compiled_model():
    items = [torch.ones(2)]
    with pytest.raises(irc.Error, match="share a list"):
        irc.torch.compile(grows_one)(items, items)
    assert irc.torch.compile(grows_its_own)(items, items) == 4


class Distilled(nn.Module):
    def __init__(self):
        super().__init__()
        self.student, self.teacher = nn.Conv1d(2, 2, 3), nn.Conv1d(2, 2, 3)

    def forward(self, x):
        buffer = torch.zeros(2, 2, 3)
        buffer.flatten()[:3] = x[0, 0, :3]
        with torch.no_grad():
            target, scale = self.teacher(x).relu_(), buffer.exp()
        return nn.functional.mse_loss(self.student(x), target) + scale * buffer


def test_no_grad_around_a_convolution_and_a_write_in_a_trace():
    check(Distilled(), [(t(2, 2, 5, dtype=torch.float32),)], trace=True)


def test_a_trace_that_wrote_its_constant_is_refused():
    def accumulate(x):
        total = torch.tensor(0.0, dtype=x.dtype)
        total += x.sum()
        return total

    graph = irc.parse(str(torch.jit.trace(accumulate, t(3), check_trace=False).graph))
    with pytest.raises(irc.Error, match="add_ writes a tensor constant"):
        irc.differentiate(graph)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(1, 1, 1)

    def forward(self, x):
        return self.conv(x).tanh() + x


def test_input_gradient_of_a_frozen_trace():
    model, x = Residual().requires_grad_(False), torch.ones(1, 1, 2)
    gradient = irc.differentiate(irc.parse(str(torch.jit.trace(model, x).inlined_graph)), ["x"])
    given = dict(model.named_parameters(), x=x)
    found = in_torch(gradient.joint)(*(given[name] for name in gradient.inputs), x)[1]
    assert_same(found, torch.autograd.grad(model(x.requires_grad_()).sum(), x)[0])


def test_named_list_overrides_the_marks_of_a_trace():
    ones = torch.ones(2)
    example = ([ones, ones * 2], t(2, dtype=torch.float32))
    graph = irc.parse(str(torch.jit.trace(lambda xs, w: xs[0].sin() * w + xs[1], example).graph))
    gradient = irc.differentiate(graph, [graph.inputs[0].name])
    assert_same(in_torch(gradient.joint)([ones, ones], ones, ones)[1], [ones.cos(), ones])


@pytest.mark.parametrize(
    ("passes", "dialect"), [(["decompose"], "aten"), (["differentiate"], "core")]
)
def test_primitives_are_not_differentiated(passes, dialect):
    with pytest.raises(irc.Error, match="differentiate must run before"):
        irc.Pipeline(*passes, "differentiate", dialect=dialect)


def test_requires_grad_follows_from_one_certain_operand():
    def program(x: Tensor, w: Tensor, flag: bool):
        either = x if flag else w
        return x * int((either * x).requires_grad) + x * x * int(torch.cat([x, w]).requires_grad)

    check(program, [(t(2), t(2, requires_grad=False), flag) for flag in (False, True)])


def test_requires_grad_through_what_may_be_none_is_refused():
    def program(x: Tensor, w: Tensor, flag: bool):
        low = x if flag else None
        return x * int(torch.clamp(w, low, w + 1).requires_grad)

    with pytest.raises(irc.Error, match="depends on the path"):
        irc.differentiate(graph_of(program)[0], ["x"])


def floored(x: Tensor, w: Tensor):
    return x * int((x // 2 + w).requires_grad)


def drawn(x: Tensor, w: Tensor):
    return x * int(torch.bernoulli(x.sigmoid()).requires_grad)


def beside_an_active_item(x: Tensor, w: Tensor):
    return x * int(torch._foreach_mul([x, w], 2.0)[1].requires_grad)


@pytest.mark.parametrize("program", [floored, drawn, beside_an_active_item])
def test_requires_grad_without_a_gradient_is_refused(program):
    assert program(torch.ones(1, requires_grad=True), torch.ones(1)) == 1
    with pytest.raises(irc.Error, match="PyTorch may say"):
        irc.differentiate(graph_of(program)[0], ["x"])
