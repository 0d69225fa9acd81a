"""The `_foreach` ops, which apply another op to each tensor of a list, as optimizers do.

Those that take a list of numbers are left out: they can be neither scripted nor traced.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from irc.ops.registry import by_position, decomposition
from irc.script import Scalar, Tensor, aten, is_list, operator

_TENSORS = "[T(2, 3, low=0.2, high=0.8), T(2, low=0.2, high=0.8)]"
_SAMPLES = {"Tensor[]": _TENSORS, "Tensor": "L(2)", "Scalar": "1.5"}


def _operands(index: int, self: list[Tensor], others: Any) -> Any:
    """For one tensor of `self`: the matching item of each list, and whatever is not a list."""
    found: Any = (self[index],)
    for other in others:
        if is_list(other) and len(other) != len(self):
            raise RuntimeError("the lists of a _foreach op must have one length")
        found = *found, other[index] if is_list(other) else other
    return found


def _declare_in_place(name: str, overload: str, parameters: Sequence[str], op: Any) -> None:
    listed = ", ".join(["Tensor(a!)[] self", *parameters])

    @decomposition(f"aten::_foreach_{name}_{overload}({listed}) -> ()")
    def write_each(self: list[Tensor], *others: Any) -> tuple[()]:
        for index in range(len(self)):
            op(*_operands(index, self, others))
        return ()


def _declare_plain(name: str, overload: str, parameters: Sequence[str], op: Any) -> None:
    required = [each.split()[0] for each in parameters if each != "*" and "=" not in each]

    @decomposition(
        f"aten::_foreach_{name}{overload}({', '.join(['Tensor[] self', *parameters])}) -> Tensor[]",
        samples=", ".join([_TENSORS, *(_SAMPLES[kind] for kind in required)]),
    )
    def map_each(self: list[Tensor], *others: Any) -> list[Tensor]:
        return [op(*_operands(index, self, others)) for index in range(len(self))]


def _declare(name: str, overload: str = "", *parameters: str, means: str = "") -> None:
    """Declare an overload and its in-place form. Each applies the op that it `means`."""
    means = means or name
    # With one operand the op's other parameters keep their defaults, as `alpha` must.
    call = by_position if parameters[1:] else operator
    _declare_plain(name, overload, parameters, call(means))
    _declare_in_place(name, overload, parameters, call(f"{means}_"))


for _name in """abs acos asin atan ceil cos cosh erf erfc exp expm1 floor frac lgamma log log10
log1p log2 neg reciprocal round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc""".split():
    _declare(_name)

# As in PyTorch, the first operand gets the whole gradient of a tie.
_BOUNDS = {"maximum": "clamp_min", "minimum": "clamp_max"}

for _name in "add sub mul div pow clamp_min clamp_max maximum minimum".split():
    _alpha = ("*", "Scalar alpha=1") if _name in ("add", "sub") else ()
    _means = _BOUNDS.get(_name, _name)
    _declare(_name, ".Scalar", "Scalar scalar", means=_means)
    _declare(_name, ".List", "Tensor[] other", *_alpha, means=_means)
    if _name in ("add", "mul", "div"):
        _declare(_name, ".Tensor", "Tensor other", *_alpha)

for _name in ("addcmul", "addcdiv"):
    _declare(_name, ".Scalar", "Tensor[] tensor1", "Tensor[] tensor2", "Scalar value=1")

_declare("lerp", ".List", "Tensor[] tensors1", "Tensor[] weights")
_declare("lerp", ".Scalar", "Tensor[] tensors1", "Scalar weight")
_declare_in_place("zero", "", (), operator("zero_"))
_declare_in_place("copy", "", ("Tensor[] src", "bool non_blocking=False"), operator("copy_"))
_declare_plain("max", "", (), operator("max"))


def _norm(self: Tensor, order: Scalar, dtype: int | None) -> Tensor:
    return aten.linalg_vector_norm(self, order, dtype=dtype)


_declare_plain("norm", ".Scalar", ("Scalar ord=2", "ScalarType? dtype=None"), _norm)
