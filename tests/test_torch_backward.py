"""The backward pass of a compiled model: higher orders, random draws, and what it saves."""

import copy
import weakref
from functools import partial

import pytest
import torch
import torch.nn.functional as F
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

import irc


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


def sine(x):
    return x.sin()


def test_a_vectorized_jacobian_is_right_or_refused():
    x, jacobian = leaf(3), partial(torch.autograd.functional.jacobian, vectorize=True)
    assert_same(jacobian(irc.torch.compile(sine), x), x.cos().diag())
    for backend, again in (("torch", True), ("numpy", False), ("native", False)):
        with pytest.raises(irc.Error, match="leave out vectorize=True"):
            jacobian(irc.torch.compile(sine, backend=backend), x, create_graph=again)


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


@every_backend
def test_gradients_share_no_memory(backend):
    a, b = leaf(3), leaf(3)
    (irc.torch.compile(summed, backend=backend)(a, b) * 2).sum().backward()
    assert a.grad.data_ptr() != b.grad.data_ptr()
