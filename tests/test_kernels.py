"""The paths that NumPy's kernels take only for large operands, which no op's sample reaches."""

import math

import pytest
import torch
import torch.nn.functional as F
from support.engines import ENGINES, assert_same
from support.programs import check, graph_of, t

import irc

pytestmark = pytest.mark.filterwarnings("ignore")


def places(high, *shape, low=0):
    return torch.randint(low, high, shape)


def with_ties(*shape):
    """Few distinct values, with NaNs and infinities among them."""
    values = torch.tensor([-math.inf, -1, -0.0, 0, 1, 2, math.inf, math.nan], dtype=torch.float64)
    return values[places(8, *shape)].requires_grad_()


def agrees(program, *args):
    check(program, [args], trace=True, engines=["numpy"])


def computed(program, *args):
    return ENGINES["numpy"](graph_of(program, args)[0])(*args)


@pytest.mark.parametrize("dims", [[0], [1], [-1], [0, 2], [2, 1], [0, 1, 2]])
@pytest.mark.parametrize("shape", [(3, 700, 5), (600, 1, 300), (20, 20, 20)])
def test_sums(shape, dims):
    agrees(lambda x: (x.sum(dims), x.mT.sum(dims, True), x[:1].expand_as(x).sum(dims)), t(*shape))


@pytest.mark.parametrize(("dtype", "count"), [(torch.float16, 5000), (torch.float32, 1_000_000)])
def test_long_sums_keep_their_precision(dtype, count):
    def program(x):
        rows = x.expand(count, 2)
        return rows.sum(0), (rows * 1.1).mean(0), rows.cumsum(0)[-1]

    agrees(program, torch.tensor([0.1, 0.7], dtype=dtype, requires_grad=True))
    grad = torch.full([count, 2], 0.1, dtype=dtype)
    gradient = irc.differentiate(graph_of(lambda x: x.expand(count, 2), (t(2, dtype=dtype),))[0])
    found = ENGINES["numpy"](gradient.joint)(t(2, dtype=dtype), grad)[1]
    assert_same(found, grad.double().sum(0).to(dtype))


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_extremes_of_short_lines(dim):
    def program(x):
        return *x.max(dim), *x.min(dim, True), x.detach().amax(dim, True), x.detach().amin(dim)

    agrees(program, with_ties(4, 31, 40).mT)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.int32, torch.bool])
def test_where_keeps_every_bit(dtype):
    mask, x = torch.rand(90, 50) < 0.5, with_ties(90, 50).detach().to(dtype)
    for first, second in [(x, x[0]), (x[1, 1], x.flip(0)), (x[0, 0], x[1, 1])]:
        (got,), want = computed(torch.where, mask, first, second), torch.where(mask, first, second)
        assert torch.equal(got.view(torch.uint8), want.view(torch.uint8))


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("make", [t, with_ties])
def test_long_sorts_are_stable(make, descending):
    agrees(lambda x: tuple(x.sort(stable=True, dim=0, descending=descending)), make(300, 3))


@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize("k", [0, 1, 7, 900])
def test_topk_is_the_start_of_a_stable_sort(k, largest):
    one_nan = t(900, 5).detach().index_fill(0, torch.tensor([3]), math.nan)
    for x in (t(900, 5).detach(), with_ties(900, 5).detach(), one_nan):
        want = [each[:k] for each in x.sort(stable=True, dim=0, descending=largest)]
        (got,) = computed(lambda x: tuple(x.topk(k, 0, largest)), x)
        assert_same(got, want)


@pytest.mark.parametrize(
    "read",
    [
        lambda x, i: x[i],
        lambda x, i: x[:, i],
        lambda x, i: x[..., i.int()],
        lambda x, i: x[i, :, i[0]],
        lambda x, i: x[:, i[:, :1], i],
        lambda x, i: x[:, i[:1].expand(70, 60)],
        lambda x, i: x[i, i[0], i[:, :1]],
        lambda x, i: x[i[:1].expand(70, 60), i[0, 0], i[0]],
        lambda x, i: x.mT[:, i],
    ],
)
def test_indexing(read):
    agrees(read, t(16, 17, 18), places(16, 70, 60, low=-16))


@pytest.mark.parametrize("bad", [-71, 70])
def test_an_index_does_not_reach_into_the_next_row(bad):
    def added(x, index):
        return x.index_put([torch.arange(70)[:, None], index], x, True)

    graph = graph_of(added, (t(70, 70), places(70, 70)))[0]
    with pytest.raises(irc.Error, match=f"index {bad} is out of bounds"):
        ENGINES["numpy"](graph)(t(70, 70), torch.full([70], bad))


@pytest.mark.parametrize("way", ["sum", "mean", "amax"])
def test_scatter_reductions(way):
    def program(x, index, src):
        return x.scatter_reduce(0, index.expand_as(src), src, way, include_self=False)

    agrees(program, t(50, 8), places(50, 600, 1), t(600, 8))


@pytest.mark.parametrize("groups", [1, 4])
def test_a_convolution_whose_batch_is_cut(groups):
    agrees(
        lambda x, w, b: F.conv2d(x, w, b, 1, 2, 1, groups),
        t(7, 4, 120, 120),
        t(4, 4 // groups, 5, 5),
        t(4),
    )


@pytest.mark.parametrize("unit", [False, True])
@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize("upper", [False, True])
def test_many_small_triangular_systems(upper, left, unit):
    def program(a, b):
        return torch.linalg.solve_triangular(a, b, upper=upper, left=left, unitriangular=unit)

    agrees(program, t(40, 3, 3, low=1), t(2, 1, 3, 2) if left else t(2, 3))


@pytest.mark.parametrize(("stride", "dilation", "groups"), [(1, 1, 1), (2, 2, 2)])
def test_a_convolution_whose_image_is_cut(stride, dilation, groups):
    agrees(
        lambda x, w, b: F.conv2d(x, w, b, stride, 3, dilation, groups),
        t(1, 2, 200 * stride, 121 * stride),
        t(2, 2 // groups, 15, 16),
        t(2),
    )


@pytest.mark.parametrize("divisor", [1.5, -0.1, 3e-6, 1e-20, 1e20, 0.0, math.inf])
def test_a_remainder_is_exact(divisor):
    multiples = torch.arange(-2000, 2000) * (divisor if abs(divisor) < 2 else 1.0)
    x = torch.cat([torch.randn(2000), multiples, multiples.nextafter(torch.zeros(()))])
    y = torch.tensor(divisor)
    (got,) = computed(lambda x, y: x % y, x, y)
    torch.testing.assert_close(got, x % y, rtol=0, atol=0, equal_nan=True)


def test_an_arange_too_long_to_count_is_an_error():
    graph = irc.parse(
        "graph(%n : int):\n %none : NoneType = prim::Constant()\n"
        " %y : Tensor = aten::arange(%n, %none, %none, %none, %none)\n return (%y)"
    )
    with pytest.raises(irc.Error):
        irc.compile(graph)(2**63 - 1)
