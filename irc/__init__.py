"""A symbolic-differentiation compiler for TorchScript IR."""

import importlib
from typing import TYPE_CHECKING, Any

from irc.api import compile, differentiate, jvp, parse, verify
from irc.errors import Error
from irc.gradient import Gradient
from irc.ir.nodes import Graph, Node, Origin, Value
from irc.ir.rewrite import Rewriter, rewrite
from irc.loading import Model, load, load_model

if TYPE_CHECKING:
    from irc.passes.alias import AliasAnalysis
    from irc.passes.pipeline import Pipeline
    from irc.rules import load_rules, rule

# Differentiating needs none of these, so they load on first use.
_MODULES = {
    "AliasAnalysis": "irc.passes.alias",
    "Pipeline": "irc.passes.pipeline",
    "load_rules": "irc.rules",
    "rule": "irc.rules",
}

__all__ = [
    "AliasAnalysis",
    "Error",
    "Gradient",
    "Graph",
    "Model",
    "Node",
    "Origin",
    "Pipeline",
    "Rewriter",
    "Value",
    "compile",
    "differentiate",
    "jvp",
    "load",
    "load_model",
    "load_rules",
    "parse",
    "rewrite",
    "rule",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name in ("explain", "torch"):
        return importlib.import_module(f"irc.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module 'irc' has no attribute '{name}'")
    return getattr(importlib.import_module(_MODULES[name]), name)
