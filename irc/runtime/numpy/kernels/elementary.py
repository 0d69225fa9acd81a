"""Kernels for powers, logarithms, and the trigonometric and hyperbolic functions."""

import numpy as np

from irc.runtime.numpy.arrays import elementwise

for _name in ("sin", "cos", "tanh"):
    elementwise(f"aten::{_name}", getattr(np, _name), floats=True)
