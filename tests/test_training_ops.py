"""The ops of optimizers and initializers, which write lists of tensors or write unseen."""

import pytest
import torch
from support.engines import ENGINES, assert_same
from support.programs import agrees, check, graph_of, t
from support.samples import bind, declared_ops, graph_text, sample_texts
from torch import Tensor, nn

import irc

pytestmark = pytest.mark.filterwarnings("ignore")


def adam(params: list[Tensor], grads: list[Tensor], steps: int):
    means, squares = torch._foreach_mul(grads, 0.0), torch._foreach_abs(grads)
    torch._foreach_zero_(squares)
    for _ in range(steps):
        torch._foreach_lerp_(means, grads, 0.1)
        torch._foreach_addcmul_(squares, grads, grads, 0.01)
        scales = torch._foreach_add(torch._foreach_sqrt(squares), 1e-3)
        params = torch._foreach_addcdiv(params, torch._foreach_neg(means), scales, 0.1)
    return torch.stack(torch._foreach_norm(params))


def test_an_unrolled_optimizer():
    check(adam, [([t(2, 3), t(3)], [t(2, 3), t(3)], 2), ([t(1)], [t(1)], 1)])


@pytest.mark.parametrize("trace", [False, True])
def test_a_foreach_op_writes_the_tensors_of_its_list(trace):
    def program(x, y):
        a, b, c = x * 2, y * 3, torch.zeros_like(x)
        # TorchScript drops a write to a list that is not read again.
        added, copied = [a, b[0]], [c[1]]
        torch._foreach_add_(added, [y, x[1]], alpha=0.5)
        torch._foreach_copy_(copied, [a[0].detach()])
        return a * b + c + added[1] * copied[0]

    check(program, [(t(2, 3), t(2, 3))], trace=trace)


@pytest.mark.parametrize("name", ["add", "mul", "pow", "maximum", "addcdiv", "lerp", "sqrt"])
def test_in_place_forms_write_what_the_plain_ones_give(name):
    ops = {repr(op): op for op in declared_ops()}
    for op in (op for op in ops.values() if op.name == f"aten::_foreach_{name}"):
        call = bind(op, sample_texts(op)[0])
        writing = call._replace(op=ops[repr(op).replace(op.name, f"{op.name}_")])
        text, args = graph_text(writing, generic=True)
        (want,) = call.eager(*call.args)
        ENGINES["numpy"](text.replace("   = ", "  "))(*args)
        assert_same(args[0], want)


def test_lists_of_different_lengths_are_refused():
    def program(xs: list[Tensor], ys: list[Tensor]):
        return torch._foreach_mul(xs, ys)

    with pytest.raises(irc.Error, match="one length"):
        ENGINES["numpy"](graph_of(program)[0])([t(2)], [t(2), t(2)])


def test_an_initializer_keeps_the_history_of_its_tensor():
    def program(x):
        y, z = x * 2, x + 1
        nn.init.constant_(y[0], 1.5)
        return y * x + nn.init.zeros_(z) * x + nn.init.ones_(torch.empty_like(x))

    agrees(program, (t(2, 3),))


@pytest.mark.parametrize("load", ENGINES.values(), ids=ENGINES)
def test_random_initializers_draw_once_each(load):
    def program(x):
        first = nn.init.xavier_uniform_(torch.empty_like(x))
        second = nn.init.normal_(torch.empty_like(x), 3.0, 0.5)
        return x * first * second, first, second

    x = t(100, 50)
    gradient = irc.differentiate(graph_of(program)[0])
    seeds = [torch.ones_like(x), torch.zeros_like(x), torch.zeros_like(x)]
    _, first, second, grad = load(gradient.joint)(x, *seeds)
    assert_same(grad, first * second)
    assert_same([first.abs().max().item(), second.mean().item()], [0.2, 3.0], 0.02)
