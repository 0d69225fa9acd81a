"""Programs that call `autograd.grad` or `backward` themselves, and derivatives of derivatives."""

import numpy as np
import pytest
import torch
from support.engines import ENGINES, assert_same, in_torch
from support.programs import ALL_MODES, check, graph_of, t
from torch import Tensor, nn

import irc


def slope(y: Tensor, x: Tensor, create_graph: bool = True) -> Tensor:
    found = torch.autograd.grad([y.sum()], [x], retain_graph=True, create_graph=create_graph)[0]
    assert found is not None
    return found


def leapfrog(q: Tensor, p: Tensor, stiffness: Tensor, steps: int):
    for _ in range(steps):
        p = p - 0.1 * slope((q * stiffness).cos() * q.sum(), q)
        q = q + 0.1 * p
    return q, p


def through_a_loop_and_a_branch(x: Tensor, w: Tensor, n: int):
    y = x
    for i in range(n):
        y = (y * w).sin() if i % 2 == 0 else y * y
    if n > 1:
        return slope(y * x, x) * y
    return slope(y * w, w, False) * w


def equal_values_stay_apart(x: Tensor):
    first, second = x.sin(), x.sin()
    return slope(first * second * second, first)


def one_source_feeds_another(x: Tensor):
    inner = x.sin()
    a, b = torch.autograd.grad([(inner * x).sum()], [inner, x], create_graph=True)
    assert a is not None and b is not None
    return a * b


def fresh_leaf(x: Tensor, w: Tensor):
    free = x.detach().requires_grad_()
    return slope((free * w).tanh() * x, free) * x


def whole_list(params: list[Tensor], x: Tensor):
    y = x
    for param in params:
        y = (y * param).sin()
    grads = torch.autograd.grad([y.sum()], params, create_graph=True)
    updated = []
    for param, grad in zip(params, grads):
        assert grad is not None
        updated.append(param - 0.1 * grad)
    return updated


def list_items(params: list[Tensor]):
    return slope(params[0].sin() * params[1] * params[0], params[0])


def unused_and_seeded(x: Tensor, w: Tensor, seed: Tensor, use: bool):
    y = x * w.sin() if use else x.cos()
    seeds = torch.jit.annotate(list[Tensor | None], [seed * x])
    grad = torch.autograd.grad([y], [x, w], seeds, create_graph=True, allow_unused=True)[1]
    return y if grad is None else grad


def after_a_write(x: Tensor):
    y = x + 1.0
    y[0].add_(x[1] * x[1])
    return slope(y.sin(), x)


def third_derivative(x: Tensor):
    return slope(slope(slope(x.sin() * x.exp(), x), x), x)


def local_backward(x: Tensor, w: Tensor):
    free = x.detach().requires_grad_()
    for _ in range(2):
        (free.sin() * w.detach()).sum().backward()
    return free.grad * w


PROGRAMS = {
    leapfrog: lambda: [(t(2), t(2), t(2), n) for n in (0, 3)],
    through_a_loop_and_a_branch: lambda: [(t(2), t(2), n) for n in (0, 1, 3)],
    equal_values_stay_apart: lambda: [(t(2),)],
    one_source_feeds_another: lambda: [(t(2),)],
    fresh_leaf: lambda: [(t(2), t(2))],
    whole_list: lambda: [([t(2), t(1), t(2)], t(2))],
    list_items: lambda: [([t(2), t(2)],)],
    unused_and_seeded: lambda: [(t(2), t(2), t(2), use) for use in (True, False)],
    after_a_write: lambda: [(t(2),)],
    third_derivative: lambda: [(t(2),)],
    local_backward: lambda: [(t(2), t(2))],
}


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_program(program):
    gradient = check(program, PROGRAMS[program](), modes=ALL_MODES)
    assert not gradient.joint.uses("aten::grad", "aten::backward", "prim::grad")


class Trainer(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 2).double()
        self.unused = nn.Parameter(torch.ones(1))

    def forward(self, x: Tensor, steps: int):
        for _ in range(steps):
            self.layer(x).tanh().sum().backward()
            with torch.no_grad():
                self.layer.weight.sub_(0.1 * self.layer.weight.grad)
                self.layer.weight.grad.zero_()
        return self.unused.sum()


@pytest.mark.parametrize("engine", ENGINES)
def test_training_step_becomes_one_graph(engine):
    model, x = Trainer(), t(3, 2, requires_grad=False)
    wrt = ["layer.weight", "layer.bias", "unused"]
    step = irc.Pipeline("lower-autograd", wrt=wrt)(graph_of(model)[0])
    assert step.updates == ("layer.weight.grad", "layer.bias.grad")
    values = {name: p.detach().clone() for name, p in model.named_parameters()}
    values |= {"x.1": x, "steps.1": 3, "layer.bias.grad": torch.ones(2, dtype=torch.float64)}
    model.layer.bias.grad = values["layer.bias.grad"].clone()
    _, *grads = ENGINES[engine](step)(*(values.get(value.name) for value in step.inputs))
    model(x, 3)
    assert_same(grads, [model.layer.weight.grad, model.layer.bias.grad])
    assert_same(values["layer.weight"], model.layer.weight.detach())


def test_compile_lowers_backward():
    def step(w: Tensor, x: Tensor, seed: Tensor):
        seeds = torch.jit.annotate(list[Tensor | None], [seed.detach()])
        torch.autograd.backward([w * x.detach()], seeds)
        return 0

    function = irc.compile(graph_of(step)[0])
    assert function.inputs == ("w.1", "x.1", "seed.1", "w.1.grad")
    assert function(np.ones(2), np.array([2.0, 3.0]), np.array([1.0, 10.0]), None)[1].tolist() == [
        2,
        30,
    ]


def test_unused_source_raises_as_in_eager():
    def program(x: Tensor, w: Tensor, use: bool):
        return slope(x * w if use else x * x, w) * x

    forward = in_torch(irc.differentiate(graph_of(program)[0]).forward)
    assert forward(torch.ones(1), torch.ones(1), True)[0] == 1
    with pytest.raises(Exception, match="allow_unused"):
        forward(torch.ones(1), torch.ones(1), False)


def other_name(x: Tensor, w: Tensor, flag: bool):
    chosen = x if flag else w
    return slope(chosen * x, chosen)


def earlier_trips(x: Tensor, n: int):
    y = x.sin()
    for _ in range(n):
        y = y + slope(y * y, x)
    return y


@pytest.mark.parametrize(
    ("program", "cause"), [(other_name, "under another name"), (earlier_trips, "earlier trips")]
)
def test_refusals(program, cause):
    with pytest.raises(irc.Error, match=cause) as info:
        irc.differentiate(graph_of(program)[0])
    assert info.value.line


def test_requires_grad_is_answered_for_wrt():
    def program(x: Tensor, w: Tensor):
        scale = 2.0 if (w * 3).requires_grad else 5.0
        with torch.no_grad():
            scale += 100.0 if torch.is_grad_enabled() else 0.0
        return x * w * scale

    check(program, [(t(2), t(2))])
    check(program, [(t(2), t(2, requires_grad=False))])


def test_grad_mode_from_a_flag():
    def program(x: Tensor, enabled: bool):
        torch.set_grad_enabled(enabled)
        y = x.sin()
        torch.set_grad_enabled(True)
        return y * x

    check(program, [(t(2), True), (t(2), False)], modes=ALL_MODES)


class PartlyFrozen(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(2, 2), nn.Linear(2, 2)

    def forward(self, x):
        buffer = torch.zeros(2, 2)
        buffer[0] = self.first(x[0])
        with torch.no_grad():
            left, right = self.first(x).chunk(2)
            scale = torch.cat([buffer, x]).mean()
        return self.second(x * left + right) * scale + buffer


def test_no_grad_in_a_trace():
    check(PartlyFrozen(), [(t(2, 2, dtype=torch.float32),)], trace=True, modes=ALL_MODES)


def power_loop(x: Tensor, n: int):
    y = x
    for _ in range(n):
        y = torch.tanh(y) * x
    return y


def test_fourth_order_through_a_loop():
    graph, x = graph_of(power_loop)[0], t()
    want, args = power_loop(x, 2), [x.detach(), 2]
    for _ in range(4):
        gradient = irc.differentiate(graph, ["x"])
        graph = gradient.joint.replace(outputs=gradient.joint.outputs[-1:])
        args.append(torch.ones((), dtype=torch.float64))
        (want,) = torch.autograd.grad(want, x, create_graph=True)
        assert_same(in_torch(graph)(*args)[0], want.detach())


def test_forward_mode_has_no_tape():
    assert "append" not in str(irc.jvp(graph_of(power_loop)[0]))
