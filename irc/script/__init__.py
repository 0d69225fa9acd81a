"""Symbolic script: rules and decompositions, written in a subset of Python and compiled to IR.

A script is never called. It is evaluated over IR values, so whatever is known at compile time
folds away, and the rest becomes nodes. docs/rules.md describes the subset.
"""

from irc.script.language import (
    Rule,
    Scalar,
    Tensor,
    aten,
    internal,
    is_list,
    is_tensor,
    known,
    macro,
    operator,
    original,
    prim,
    some,
    wants,
)

__all__ = [
    "Rule",
    "Scalar",
    "Tensor",
    "aten",
    "internal",
    "is_list",
    "is_tensor",
    "known",
    "macro",
    "operator",
    "original",
    "prim",
    "some",
    "wants",
]
