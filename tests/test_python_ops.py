"""Rules for Python ops: a traced `autograd.Function`, and what `torch.jit.ignore` hides."""

import pytest
import torch
from support.engines import assert_same
from support.programs import agrees, check, t
from torch import Tensor

import irc
import irc.torch

pytestmark = pytest.mark.usefixtures("own_rules")


class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, k, x, mode, dims, bias):
        ctx.k, ctx.dims = k, dims
        ctx.save_for_backward(x)
        return x * x * k, x.sum(dims)

    @staticmethod
    def backward(ctx, first, second):
        (x,) = ctx.saved_tensors
        return None, 2 * ctx.k * first * x + second, None, None, None


def scaled(k: float, x, mode: str, dims: list[int], bias: Tensor | None):
    if mode != "two words" or bias is not None:
        raise ValueError("the arguments are mixed up")

    def backward(first, second):
        return None, 2 * k * first * x + second, None, None, None

    return x * x * k, x.sum(dims), backward


def with_function(x):
    a, b = Scaled.apply(2.5, x, "two words", (0, 1), None)
    return a * b + Scaled.apply(-1, x, "two words", [1, 0], None)[0]


def test_a_traced_function_with_arguments_in_its_text():
    irc.rule("^Scaled")(scaled)
    agrees(with_function, (t(2, 3),), (t(4, 1),), trace=True)


def test_a_function_whose_arguments_cannot_be_told_apart_is_refused():
    @irc.rule("^Scaled")
    def unannotated(k, x, mode, dims, bias):
        return x * x * k, x.sum(dims)

    with pytest.raises(irc.Error, match=r"(?s)does not take.*annotate"):
        check(with_function, [(t(2, 3),)], trace=True)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return -grad


def test_a_rule_that_returns_its_operand_does_not_share_it():
    @irc.rule("^Reversed(Tensor x) -> Tensor")
    def reverse(x):
        return x, lambda grad: -grad

    def program(x):
        y = Reversed.apply(x)
        y[0] = 0.0
        return y * x

    check(program, [(t(3),)], trace=True, modes=("reverse", "jvp"))


@torch.jit.ignore
def outside(x: Tensor, k: float, others: list[Tensor]) -> tuple[Tensor, Tensor]:
    return x * k, others[0] * others[1]


class Ignoring(torch.nn.Module):
    @torch.jit.ignore
    def helper(self, x):
        return x.sin()

    def forward(self, x, k: float):
        a, b = outside(x, k, [x, x.exp()])
        return self.helper(a * b)


def test_ignored_functions_and_methods():
    irc.rule("^outside")(outside)

    @irc.rule("^helper")
    def helper(x):
        return x.sin(), lambda grad: grad * x.cos()

    agrees(Ignoring(), (t(3), 1.5))


def test_functions_next_to_each_other_and_to_no_grad_in_a_trace():
    @irc.rule("^Reversed")
    def flip(x):
        def backward(grad):
            return -grad

        return x * 1, backward

    def program(x, y):
        with torch.no_grad():
            frozen = Reversed.apply(x)
        return Reversed.apply(y) * Reversed.apply(x) * frozen

    args = (t(3), t(3))
    compiled = irc.torch.compile(program, args)
    assert_same(*(torch.autograd.grad(f(*args).sum(), args) for f in (compiled, program)))
