"""Error functions, and the normal distribution."""

from __future__ import annotations

import math

from irc.ops.pointwise import derivative
from irc.script import Tensor


@derivative("erf")
def erf(grad: Tensor, self: Tensor, result: Tensor) -> Tensor:
    return grad * ((-self * self).exp() * (2 / math.sqrt(math.pi)))
