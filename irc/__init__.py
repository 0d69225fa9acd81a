"""A symbolic-differentiation compiler for TorchScript IR."""

from irc.api import compile, differentiate, load, parse
from irc.errors import Error
from irc.gradient import Gradient
from irc.ir.nodes import Graph

__all__ = ["Error", "Gradient", "Graph", "compile", "differentiate", "load", "parse"]
