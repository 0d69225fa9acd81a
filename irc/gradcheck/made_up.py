"""Values for the inputs that were not given."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from irc.errors import Error
from irc.gradcheck.floats import floats
from irc.ir.nodes import Graph
from irc.ir.types import Type
from irc.runtime.numpy.arrays import numpy_dtype

_MOST_MADE_UP = 2**25  # Elements, in all made-up inputs together.


def can_make_up(type_: Type) -> bool:
    if type_.kind == "Tuple":
        return all(map(can_make_up, type_.args))
    return type_.dtype is not None and type_.shape is not None and None not in type_.shape


def completed(
    graph: Graph,
    given: Mapping[str, Any],
    run: Callable[[dict[str, Any]], Any],
    random: np.random.Generator,
) -> dict[str, Any]:
    """Made-up values are of either sign, unless the program then fails or gives NaN."""
    lacking = [value for value in graph.inputs if value.name not in given]
    if sum(_elements(value.type) for value in lacking) > _MOST_MADE_UP:
        cause = f"the inputs to make up have over {_MOST_MADE_UP:,} elements"
        raise graph.error(cause, "pass smaller ones with --inputs")

    def made_up(cautious: bool) -> dict[str, Any]:
        return {v.name: _make_up(v.type, cautious, random) for v in lacking} | dict(given)

    arguments = made_up(cautious=False)
    try:
        if not lacking or not any(np.isnan(output).any() for _, output in floats(run(arguments))):
            return arguments
    except Error:
        pass
    return made_up(cautious=True)


def _make_up(type_: Type, cautious: bool, random: np.random.Generator) -> Any:
    if type_.kind == "Tuple":
        return tuple(_make_up(item, cautious, random) for item in type_.args)
    assert type_.dtype is not None
    shape = tuple(size or 0 for size in type_.shape or ())
    dtype = numpy_dtype(type_.dtype)
    if not type_.dtype.is_float:  # Likely an index or a mask.
        return np.asarray(random.integers(1 if cautious else 2, size=shape), dtype)
    values = random.uniform(0.1, 0.9, shape) if cautious else random.normal(size=shape)
    return np.asarray(values, dtype)


def _elements(type_: Type) -> int:
    if type_.kind == "Tuple":
        return sum(map(_elements, type_.args))
    return math.prod(size or 0 for size in type_.shape or ())
