"""A negative index counts from the end in just those ops in which eager PyTorch lets it."""

import pytest
import torch
import torch.nn.functional as F
from support.engines import ALL_ENGINES, assert_same
from support.programs import graph_of

import irc

pytestmark = [
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.parametrize("backend", ["numpy", "native"]),
]

VALID, NEGATIVE = torch.tensor([0, 1]), torch.tensor([0, -1])


def spread(index):
    return index[:, None].expand(2, 3)


REFUSING = {
    "gather": lambda x, i: x.gather(0, spread(i)),
    "scatter": lambda x, i: x.scatter(0, spread(i), x),
    "scatter_": lambda x, i: x.clone().scatter_(0, spread(i), 1.0),
    "scatter_add": lambda x, i: x.scatter_add(0, spread(i), x),
    "scatter_amax": lambda x, i: x.scatter_reduce(0, spread(i), x, "amax"),
    "scatter_mean": lambda x, i: x.scatter_reduce(0, spread(i), x, "mean"),
    "index_select": lambda x, i: x.index_select(1, i),
    "index_add": lambda x, i: x.index_add(0, i, x),
    "index_add_": lambda x, i: x.clone().index_add_(0, i, x),
    "index_copy": lambda x, i: x.index_copy(0, i, x),
    "index_reduce": lambda x, i: x.index_reduce(0, i.int(), x, "prod"),
    "take_along_dim": lambda x, i: x.take_along_dim(i),
    "one_hot": lambda x, i: x * F.one_hot(i, 3),
    "bincount": lambda x, i: i.bincount(x[:, 0]),
    "searchsorted": lambda x, i: torch.searchsorted(x[:, 0], x, sorter=i),
    "embedding": lambda x, i: F.embedding(i, x),
    "embedding_bag": lambda x, i: F.embedding_bag(i[None], x),
    "cross_entropy": lambda x, i: F.cross_entropy(x, i),
    "multi_margin": lambda x, i: F.multi_margin_loss(x, i),
    "multilabel_margin": lambda x, i: F.multilabel_margin_loss(x, spread(i * 2)),
}
WRAPPING = {
    "index": lambda x, i: x[i],
    "index_put": lambda x, i: x.index_put([i], x.sin()),
    "index_fill": lambda x, i: x.index_fill(1, i, 1.0),
    "take": lambda x, i: x.take(i),
    "put": lambda x, i: x.put(i, x[:, 1]),
    "take_along_dim": lambda x, i: x.take_along_dim(spread(i), 0),
}


@pytest.mark.parametrize("program", REFUSING.values(), ids=REFUSING)
def test_it_is_refused(program, backend):
    x = torch.randn(2, 3)
    run = ALL_ENGINES[backend](graph_of(program, (x, VALID))[0])
    assert_same(run(x, VALID), [program(x, VALID)])
    with pytest.raises((IndexError, RuntimeError)):
        program(x, NEGATIVE)
    with pytest.raises(irc.Error, match="is negative"):
        run(x, NEGATIVE)


@pytest.mark.parametrize("program", WRAPPING.values(), ids=WRAPPING)
def test_it_counts_from_the_end(program, backend):
    x = torch.randn(2, 3)
    run = ALL_ENGINES[backend](graph_of(program, (x, VALID))[0])
    assert_same(run(x, NEGATIVE), [program(x, NEGATIVE)])
