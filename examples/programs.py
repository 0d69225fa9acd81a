"""The programs that the IR files here were printed from. Run this file to print them again."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

HERE = Path(__file__).resolve().parent


def mlp(x: Tensor, target: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor) -> Tensor:
    """The squared error of a perceptron with one hidden layer."""
    hidden = torch.tanh(functional.linear(x, w1, b1))
    error = functional.linear(hidden, w2, b2) - target
    return (error * error).mean()


class FixedPoint(nn.Module):
    """Solves `z = tanh(weight @ z + x)` by iteration. How many steps it takes depends on `x`."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(size, size) / size)

    def forward(self, x: Tensor, tolerance: float) -> Tensor:
        z = torch.zeros_like(x)
        moving = True
        while moving:
            previous, z = z, torch.tanh(self.weight @ z + x)
            moving = bool((z - previous).abs().max() > tolerance)
        return z


def graphs() -> dict[str, str]:
    """The text of each file, with source paths relative to the repository."""
    data = [torch.randn(8, 4), torch.randn(8, 2)]
    weights = [torch.randn(size, requires_grad=True) for size in ([16, 4], [16], [2, 16], [2])]
    compiled = {
        "mlp.ir": torch.jit.trace(mlp, (*data, *weights)),
        "fixed_point.ir": torch.jit.script(FixedPoint(2)),
    }
    return {
        name: str(program.inlined_graph).replace(f"{HERE.parent}/", "")
        for name, program in compiled.items()
    }


if __name__ == "__main__":
    for name, text in graphs().items():
        (HERE / name).write_text(text, encoding="utf-8")
