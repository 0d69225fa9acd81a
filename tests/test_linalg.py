"""What samples cannot show of products, linear algebra and Fourier transforms."""

import random

import pytest
import torch
from support.engines import ENGINES, assert_same
from support.programs import check, graph_of

import irc

EVERY_MODE = ("reverse", "jvp", "second")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def floats(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def backward_ops(program, *example):
    gradient = irc.differentiate(graph_of(program, example)[0])
    bookkeeping = ("size", "ne", "__or__")
    names = [node.kind for node in gradient.backward.nodes if node.kind.startswith("aten::")]
    return sorted(name[6:] for name in names if name[6:] not in bookkeeping)


def test_the_backward_of_mm_is_two_products():
    assert backward_ops(lambda a, b: a.mm(b), floats(2, 3), floats(3, 4)) == ["mm", "mm", "t", "t"]


def test_a_batched_linear_gets_its_weight_gradient_from_one_product():
    found = backward_ops(
        lambda x, w: torch.nn.functional.linear(x, w), floats(5, 2, 3), floats(4, 3)
    )
    assert found == ["flatten", "flatten", "matmul", "mm", "t"]


def test_a_traced_layer_needs_no_test_of_its_weights_rank():
    gradient = check(torch.nn.Linear(3, 4).double(), [(floats(2, 3),), (floats(0, 3),)], trace=True)
    assert not [node for node in gradient.backward.nodes if node.blocks and node.outputs]


def _random_einsum(rng):
    """An equation with repeated labels, ellipses and broadcasting, and operands for it."""
    sizes, terms, operands = {"a": 2, "b": 3, "c": 2, "D": 4}, [], []
    for _ in range(rng.randint(1, 3)):
        own = {label: rng.choice([size, size, 1]) for label, size in sizes.items()}
        term = rng.choices(list(sizes), k=rng.randint(0, 3))
        shape = [own[label] for label in term]
        if rng.random() < 0.5:
            place = rng.randint(0, len(term))
            term.insert(place, "...")
            shape[place:place] = [rng.choice([size, 1]) for size in (2, 3)][rng.randint(0, 2) :]
        terms.append("".join(term))
        operands.append(floats(*shape))
    choices = [label for label in (*sizes, "...") if label in "".join(terms)]
    output = "".join(rng.sample(choices, rng.randint(0, len(choices))))
    return ",".join(terms) + rng.choice([f"->{output}", f"->{output}", ""]), operands


@pytest.mark.parametrize("seed", range(40))
def test_einsum_with_unknown_ranks(seed):
    equation, operands = _random_einsum(random.Random(seed))
    graph = irc.parse(f"""graph(%operands : Tensor[]):
      %equation : str = prim::Constant[value="{equation}"]()
      %none : NoneType = prim::Constant()
      %result : Tensor = aten::einsum(%equation, %operands, %none)
      return (%result)""")
    result = torch.einsum(equation, *operands)
    cotangent = torch.randn_like(result)
    want = result, list(torch.autograd.grad(result, operands, cotangent))
    joint = irc.differentiate(graph).joint
    for load in ENGINES.values():
        assert_same(load(joint)(operands, cotangent), want, what=equation)


def test_einsum_refuses_an_equation_that_is_not_constant():
    def program(equation: str, x):
        return torch.einsum(equation, [x])

    with pytest.raises(irc.Error, match="equation of einsum must be a constant"):
        irc.differentiate(graph_of(program)[0])


@pytest.mark.parametrize("shape", [(3, 3), (2, 4, 2), (2, 4)])
def test_singular_vectors(shape):
    def program(a, full: bool):
        u, values, vh = torch.linalg.svd(a, full_matrices=full)
        k = values.size(-1)
        return u[..., :k].abs(), values, vh[..., :k, :].abs()  # The signs are arbitrary.

    check(program, [(floats(*shape), False), (floats(*shape), True)], modes=EVERY_MODE)


def test_eigenvectors():
    def program(a, triangle: str):
        values, vectors = torch.linalg.eigh(a, triangle)
        return values, vectors.abs()

    check(program, [(floats(2, 3, 3), "L"), (floats(4, 4), "U")], modes=EVERY_MODE)


@pytest.mark.parametrize("order", [1, -float("inf"), "fro"])
def test_condition_numbers_through_the_inverse(order):
    """PyTorch's own backward fails for these orders, so the reference spells them out."""
    a, norm = floats(2, 3, 3), torch.linalg.matrix_norm
    want = norm(a, order) * norm(a.inverse(), order)
    cotangent = torch.randn_like(want)
    want = want, *torch.autograd.grad(want, a, cotangent)
    joint = irc.differentiate(graph_of(lambda a: torch.linalg.cond(a, order), (a,))[0]).joint
    for load in ENGINES.values():
        assert_same(load(joint)(a, cotangent), want)
        assert load(joint)(torch.ones_like(a), cotangent)[0].isinf().all()


def test_a_failed_factorization_is_a_status_or_an_error():
    def statuses(a):
        linalg = torch.linalg
        return linalg.inv_ex(a)[1], linalg.cholesky_ex(a)[1], linalg.lu_factor_ex(a)[2]

    batch = torch.stack([torch.eye(2), torch.ones(2, 2)])
    assert_same(ENGINES["numpy"](graph_of(statuses)[0])(batch)[0], statuses(batch))
    for strict in (lambda a: a.inverse(), lambda a: torch.linalg.cholesky(a)):
        with pytest.raises(irc.Error, match=r"(?i)singular|positive definite"):
            ENGINES["numpy"](graph_of(strict, (batch[:1],))[0])(batch)


def test_geqrf_on_numpy():
    def program(a):
        return torch.geqrf(a)

    a = floats(2, 4, 3).detach()
    assert_same(ENGINES["numpy"](graph_of(program)[0])(a)[0], tuple(program(a)))


def test_qr_without_q_is_refused():
    graph = graph_of(lambda a: torch.linalg.qr(a, "r")[1], (floats(3, 3),))[0]
    with pytest.raises(irc.Error, match="needs Q"):
        irc.differentiate(graph)


@pytest.mark.parametrize(
    ("name", "program"),
    [
        ("fft_rfft", lambda x, w: torch.fft.irfft(torch.fft.rfft(x * w))),
        ("fft_fft2", lambda x, w: (torch.fft.fft2(x.detach()) * w).abs()),
        ("linalg_eigvals", lambda x, w: torch.linalg.eigvals(x @ w).abs()),
        ("stft", lambda x, w: x.stft(4, window=w[0], return_complex=True).abs()),
    ],
)
def test_complex_results_are_refused_by_name(name, program):
    graph = graph_of(program, (floats(4, 4), floats(4, 4)))[0]
    with pytest.raises(irc.Error, match=f"aten::{name} .* complex gradients are not supported"):
        irc.differentiate(graph)
