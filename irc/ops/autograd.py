"""Ops that steer autograd itself. Passes resolve most of them at compile time."""

from __future__ import annotations

from irc.ir.builder import Builder
from irc.ir.nodes import Value
from irc.ir.op import TABLE, Layout, Sharing
from irc.ops.gradients import identity_rule
from irc.ops.inference import same
from irc.ops.registry import declare, decomposition, rule
from irc.script import Rule, Tensor

detach = declare(
    "aten::detach(Tensor(a) self) -> Tensor(a)",
    "prim::data(Tensor(a) a) -> Tensor(a)",
    typing=same,
    layout=Layout.FOLLOWS,
    differentiable=False,
    samples="T(2, 3)",
)


@detach.fold
def already_detached(out: Builder, self: Value) -> Value | None:
    return self if out.definition(self, "aten::detach") else None


@decomposition(
    "irc::overwrite(Tensor self, Tensor value) -> Tensor",
    rule=identity_rule,
    typing=same,
    fixed=("value",),
    linear=True,
)
def overwrite(self: Tensor, value: Tensor) -> Tensor:
    """`value`, with the history of `self`: what a write under `no_grad` leaves."""
    return value


# An identity that never merges: `autograd.grad` tells equal values apart.
@rule("irc::track(t self) -> t", effect=True, sharing=Sharing.HOLDS)
def track(self: Tensor) -> Rule:
    def backward(grad: Tensor) -> Tensor:
        return grad

    return self, backward


# Tells the profiler what a tensor is.
declare("irc::observe(Tensor self, int site) -> ()", effect=True, differentiable=False)

# Where the program calls `requires_grad_()`.
declare("irc::leaf(Tensor self) -> ()", effect=True, differentiable=False)

# (outputs, their gradients, create_graph, allow_unused, sources...) -> a gradient for each source.
GRAD = TABLE.structural("irc::grad", effect=True)

# These change a tensor's history or shape, but not its memory.
declare(
    "aten::requires_grad_(Tensor(a!) self, bool requires_grad=True) -> Tensor(a!)",
    "aten::detach_(Tensor(a!) self) -> Tensor(a!)",
    "aten::unsqueeze_(Tensor(a!) self, int dim) -> Tensor(a!)",
    "aten::squeeze_(Tensor(a!) self) -> Tensor(a!)",
    "aten::squeeze_.dim(Tensor(a!) self, int dim) -> Tensor(a!)",
    "aten::squeeze_.dims(Tensor(a!) self, int[] dim) -> Tensor(a!)",
    "aten::t_(Tensor(a!) self) -> Tensor(a!)",
    "aten::transpose_(Tensor(a!) self, int dim0, int dim1) -> Tensor(a!)",
    "aten::swapaxes_(Tensor(a!) self, int axis0, int axis1) -> Tensor(a!)",
    "aten::swapdims_(Tensor(a!) self, int dim0, int dim1) -> Tensor(a!)",
)
declare(
    "aten::is_grad_enabled() -> bool",
    "aten::set_grad_enabled(bool val) -> ()",
    "prim::requires_grad(Tensor a) -> bool",
    "aten::retain_grad(Tensor self) -> ()",
    effect=True,
    differentiable=False,
)
declare(
    "prim::grad(Tensor a) -> Tensor",
    "aten::backward(Tensor self, Tensor? gradient=None, bool? retain_graph=None, "
    "bool create_graph=False) -> ()",
    "aten::backward.TensorList(Tensor[] tensors, Tensor?[]? grad_tensors=None, "
    "bool? retain_graph=None, bool create_graph=False) -> ()",
    "aten::grad(Tensor[] outputs, Tensor[] inputs, Tensor?[]? grad_outputs=None, "
    "bool? retain_graph=None, bool create_graph=False, bool allow_unused=False) -> Tensor?[]",
    effect=True,
)
