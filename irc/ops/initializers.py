"""What `torch.nn.init` becomes in a script: writes that autograd does not see."""

from __future__ import annotations

from typing import Any

from irc.ops.draws import GENERATOR
from irc.ops.registry import by_position, decomposition
from irc.script import Tensor


def _declare(name: str, *parameters: str, **facts: Any) -> None:
    write = by_position(name)
    listed = ", ".join(["Tensor(a!) tensor", *parameters])

    @decomposition(f"aten::_no_grad_{name}({listed}) -> Tensor(a!)", **facts)
    def unseen(tensor: Tensor, *args: Any) -> Tensor:
        write(tensor.detach(), *args)
        return tensor


_declare("uniform_", "float a", "float b", GENERATOR, random=True)
_declare("normal_", "float mean", "float std", GENERATOR, random=True)
_declare("fill_", "float val", samples="V([1.0, 2.0]), 1.5")
_declare("zero_", samples="V([1.0, 2.0])")
