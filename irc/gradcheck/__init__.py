"""Compares a graph's gradients with central differences.

Random cotangents weigh all outputs into one number. Its slope along a direction, measured by
running the graph, must be the gradient's dot product with that direction.
"""

from irc.gradcheck.check import GradientCheck
from irc.gradcheck.made_up import can_make_up

__all__ = ["GradientCheck", "can_make_up"]
