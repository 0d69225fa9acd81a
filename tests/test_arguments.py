"""An argument of the wrong kind is an `irc.Error` that says what to pass."""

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
