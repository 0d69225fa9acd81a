"""What scripted models do beside computing on tensors, and gradients that PyTorch does not give."""

import enum
import math

import pytest
import torch
import torch.nn.functional as F
from support.engines import ENGINES, assert_same
from support.programs import check, graph_of
from torch import Tensor

import irc

IDIOMS = []


def idiom(function):
    IDIOMS.append(function)
    return function


def T(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


class Mode(enum.Enum):
    SUM = 1
    PRODUCT = 2


@idiom
def enum_members(x, n: int):
    mode = Mode.SUM if n > 2 else Mode.PRODUCT
    return x * x if mode != Mode.SUM else x * len(mode.name)


@idiom
def list_methods(x, n: int):
    dims = list(range(x.dim()))
    dims.remove(n - 2)
    sizes = [n, 1, 7, 2]
    sizes.sort(reverse=n > 2)
    copies = [x]
    copies *= n
    return torch.cat(copies).sum(dims) * sizes[0] * max([1, n], [1, 2])[1]


@idiom
def dict_constructors(x, n: int):
    pairs = [("a", x), ("b", x * x), ("a", x * n)]
    found = dict(dict(pairs))
    return found["a"] * found["b"]


@idiom
def string_methods(x, n: int):
    text = " a_B, ca" + str(n)
    count = len(text.split(",")) + len(text.strip()) + len(text.replace("a", "bb")) + ord(text[1])
    count += text.count("a") + text.index("B") + text.rfind("a") + text.find("a", 2, n + 5)
    count += len("-".join([text[1:3], hex(n), chr(65 + n)])) + len("%s %d" % (text, n))  # noqa: UP031
    if text.startswith("a", 1) and not text.endswith("2") and "B" in text and text[-1].isdigit():
        count += 100
    for letter in text.upper():
        count += int(letter == "A")
    return x * count


@idiom
def math_functions(x, n: int):
    whole = math.gcd(n, 6) + math.factorial(n) + math.frexp(1.0 * n)[1]
    parts = math.modf(2.5 * n)[0] + divmod(n * 1.5, 2.0)[1] + math.remainder(n, 2)
    return abs(x) * (whole + parts + math.ldexp(1.5, n))


@idiom
def tensor_metadata(x, n: int):
    count = x.stride(0) + x.stride()[1] + x.element_size() + x.itemsize + x.nbytes + x.get_device()
    if x.is_signed() and not x.is_conj() and x.is_contiguous(memory_format=torch.contiguous_format):
        count += int(torch.can_cast(torch.int, x.dtype)) + 2 * int(
            torch.can_cast(x.dtype, torch.int)
        )
    return x.to(torch.result_type(1.0, x)) * count


@idiom
def sizes_and_devices(x, n: int):
    moved = x.cuda() if x.is_cuda else x.to().to(torch.device("cpu", 0))
    wide = moved.expand(torch.broadcast_shapes(x.shape, [n, 1, 1]))
    return wide.reshape(torch.Size([-1, 2])) * (1 if x.device.index is None else 2)


@idiom
def assertions(x, n: int):
    torch._assert(n > 0, "n must be positive")
    square: Tensor | None = None
    if n > 1:
        square = x * x
    return torch.jit._unwrap_optional(square)


@idiom
def diagonals(x, n: int):
    tall = torch.cat([x, x * x, x, x])
    tall.fill_diagonal_(0.5, n > 2)
    wide, cube = x * x, x[0] * x[0, :, None] * x[1, :, None, None]
    return tall, wide.fill_diagonal_(2), cube.fill_diagonal_(1)


@pytest.mark.parametrize("program", IDIOMS)
def test_idiom(program):
    check(program, [(T(2, 3), 2), (T(2, 3), 3)])


class Switch(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mode = Mode.SUM

    def forward(self, x):
        return x + x if self.mode == Mode.SUM else x * x


def test_an_enum_attribute_is_an_input_that_takes_a_name():
    gradient, x, seed = irc.differentiate(graph_of(Switch())[0]), T(3), torch.ones(3).double()
    for engine in ENGINES.values():
        assert_same(engine(gradient.joint)("SUM", x, seed)[1], 2 * seed)
        assert_same(engine(gradient.joint)("PRODUCT", x, seed)[1], 2 * x)


def enum_value(x):
    return x * (Mode.SUM if x.dim() > 1 else Mode.PRODUCT).value


def leaf_test(x):
    return x if (x * 2).is_leaf else x * 2


@pytest.mark.parametrize(
    ("program", "cause"), [(enum_value, "values of an enum"), (leaf_test, "is_leaf")]
)
def test_what_the_text_does_not_tell_is_refused(program, cause):
    with pytest.raises(irc.Error, match=cause):
        check(program, [(T(3),)])


def test_a_failed_assertion_raises():
    text = "graph(%x : Tensor):\n  = aten::_assert_async(%x)\n  return (%x)"
    for engine in ENGINES.values():
        forward = engine(irc.differentiate(irc.parse(text)).forward)
        forward(T())
        with pytest.raises((irc.Error, torch.jit.Error), match="not zero"):
            forward(T() * 0)


def through_complex(x):
    return torch.fft.fft(x).abs()


def cast_to_complex(x):
    return (x.to(torch.complex128) * x).abs()


def through_sparse(x):
    return x.to_sparse().to_dense()


def times_complex(x):
    return (x * 2j).abs() + (x * torch.ones(1, dtype=torch.complex64)).abs()


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        (through_complex, "complex"),
        (cast_to_complex, "complex"),
        (through_sparse, "to_sparse|to_dense"),
        (times_complex, "complex"),
    ],
)
def test_complex_and_sparse_gradients_are_refused(program, cause):
    with pytest.raises(irc.Error, match=cause):
        irc.differentiate(graph_of(program)[0])


def test_bfloat16_is_refused_on_numpy_alone():
    def program(x):
        return x.to(torch.bfloat16).sin()

    check(program, [(T(3).detach().bfloat16().requires_grad_(),)], engines=["torch"])
    with pytest.raises(irc.Error, match="does not support bfloat16"):
        check(program, [(T(3),)], engines=["numpy"])


def normalized(x, mean, variance):
    return F.batch_norm(x, mean, variance)


def normalized_by_itself(x):
    return F.batch_norm(x, x.mean(0), x.var(0))


def test_a_gradient_through_running_statistics_is_refused():
    graph = graph_of(normalized)[0]
    assert list(irc.differentiate(graph).grads) == ["x.1"]
    for derive in (irc.differentiate, irc.jvp):
        with pytest.raises(irc.Error, match="with respect to running_mean"):
            derive(graph, ["x", "mean"])
        with pytest.raises(irc.Error, match="with respect to running_"):
            derive(graph_of(normalized_by_itself)[0])


def flash(x, y):
    return torch._scaled_dot_product_flash_attention_for_cpu(x, x, x, attn_mask=y)[0]


def spaced(x, y):
    return x * torch.linspace(x.sum(), y.sum(), 3, dtype=x.dtype)


def soft_margin(x, y):
    return torch.ops.aten.soft_margin_loss(x, y, 0)


@pytest.mark.parametrize(
    ("program", "spelled_out"),
    [
        (flash, lambda x, y: (x @ x.mT / math.sqrt(3) + y).softmax(-1) @ x),
        (spaced, lambda x, y: x * torch.stack([x.sum(), (x + y).sum() / 2, y.sum()])),
        (soft_margin, lambda x, y: (-x * y).exp().log1p()),
    ],
)
def test_gradients_that_pytorch_refuses_are_true(program, spelled_out):
    x, y, seed = T(1, 2, 3, 3), T(1, 2, 3, 3), T(1, 2, 3, 3)
    want = torch.autograd.grad(spelled_out(x, y), (x, y), seed)
    joint = irc.differentiate(graph_of(program)[0]).joint
    for engine in ENGINES.values():
        assert_same(engine(joint)(x, y, seed)[1:], want)


def test_rrelu_follows_the_random_stream_of_eager():
    def program(x):
        return F.rrelu(x, training=True), torch.rand(2)

    x = T(4, 5)
    forward = ENGINES["torch"](irc.differentiate(graph_of(program)[0]).forward)
    torch.manual_seed(1)
    want = program(x)
    torch.manual_seed(1)
    assert_same(forward(x)[:2], want)
