"""An argument of the wrong kind is an `irc.Error` that says what to pass."""

import copy
import pickle

import numpy as np
import pytest
from support.commands import PRODUCT

import irc

X = np.ones(2)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"wrt": [0]}, "named by a string"),
        ({"wrt": 0}, "named by a string"),
        ({"inputs": (X, X)}, "example inputs go by name"),
        ({"inputs": X}, "example inputs go by name"),
        ({"dialect": "CORE"}, "did you mean 'core'"),
        ({"recompute": ["cheap"]}, "did you mean 'cheap'"),
    ],
)
def test_options(options, said):
    graph = irc.parse(PRODUCT)
    with pytest.raises(irc.Error, match=said):
        irc.differentiate(graph, **options)
    with pytest.raises(irc.Error, match=said):
        irc.Pipeline("differentiate", **options)(graph)


def test_the_number_of_a_graph():
    with pytest.raises(irc.Error, match="takes a number"):
        irc.parse(PRODUCT, graph="1")


@pytest.mark.parametrize(("op", "is_near"), [("aten::mull", True), ("mylib::blend", False)])
def test_only_a_misspelt_op_gets_a_nearest_name(op, is_near):
    with pytest.raises(irc.Error) as info:
        irc.differentiate(irc.parse(PRODUCT.replace("aten::mul", op)))
    assert ("did you mean" in str(info.value)) == is_near


@pytest.mark.parametrize("use", [irc.AliasAnalysis, irc.verify, lambda g: irc.rewrite(g, None)])
def test_text_is_not_a_graph(use):
    with pytest.raises(irc.Error, match="call irc.parse first"):
        use("graph(%x : Tensor):\n  return (%x)")


def test_a_graph_copies_as_itself_and_is_stored_as_text():
    graph = irc.parse("graph(%x : Tensor):\n  return (%x)")
    assert copy.deepcopy([graph])[0] is graph and copy.copy(graph) is graph
    with pytest.raises(irc.Error, match=r"str\(graph\)"):
        pickle.dumps(graph)
