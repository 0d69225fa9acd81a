"""The inner ops of a decomposed export, each as PyTorch writes it there."""

import pytest
import torch
import torch.nn.functional as F
from support.engines import ENGINES, assert_same
from support.programs import t

import irc

pytestmark = pytest.mark.filterwarnings("ignore")


def linear_algebra(x, index):
    positive = x @ x.mT + x.new_ones(4).diag()
    spectra = torch.linalg.svdvals(x) + torch.linalg.eigvalsh(positive)
    solved = torch.linalg.solve_ex(positive, x)[0] + torch.linalg.solve(positive, x.cos())
    solved = solved * torch.linalg.cholesky(positive) + torch.linalg.inv(positive)
    return solved * spectra + x.det() + positive.logdet()


def bags(x, index):
    padded = F.embedding_bag(index, x, mode="mean", padding_idx=1)
    return padded * F.embedding_bag(index, x, mode="max") + F.embedding_bag(index, x.detach())


def layers(x, index):
    distances = torch.cdist(x.repeat(7, 1), x + 1)[:4]
    products = F.bilinear(x, x.t(), x * x.unsqueeze(1))
    return F.logsigmoid(distances) * products + torch.empty_like(x.t()).fill_(2)


@pytest.mark.parametrize("program", [linear_algebra, bags, layers])
def test_a_decomposed_export(program, tmp_path):
    module = type("Program", (torch.nn.Module,), {"forward": lambda _, x, i: program(x, i)})()
    args = t(4, 4), torch.tensor([[0, 1, 3], [1, 1, 2]])
    exported = torch.export.export(module, args).run_decompositions()
    torch.export.save(exported, tmp_path / "program.pt2")
    gradient = irc.differentiate(irc.load_model(tmp_path / "program.pt2").graph, ["x"])
    want = program(*args)
    seed = torch.randn_like(want)
    for load in ENGINES.values():
        got = load(gradient.joint)(*args, seed)
        assert_same(got, [want, *torch.autograd.grad(want, args[0], seed, retain_graph=True)])


def test_the_check_of_a_factorization_raises():
    run = ENGINES["numpy"]("""graph(%info : Tensor):
      %name : str = prim::Constant[value="cholesky"]()
      %single : bool = prim::Constant[value=0]()
       = aten::_linalg_check_errors(%info, %name, %single)
      return (%info)""")
    assert_same(run(torch.tensor([0, 0])), [torch.tensor([0, 0])])
    with pytest.raises(irc.Error, match="cholesky: a matrix is singular"):
        run(torch.tensor([0, 2]))
