"""The forward and backward code for calls of one form."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import attrs
import torch

import irc.api as api
from irc.errors import Error, choose, raise_first
from irc.ir import types
from irc.ir.deadcode import prune, without_dead_code
from irc.ir.dtypes import DType
from irc.ir.emitter import constant
from irc.ir.limits import compiling
from irc.ir.nodes import Graph, Node, Value
from irc.ir.rewrite import Rewriter
from irc.passes import opaque
from irc.passes.differentiate import Derivative, reverse
from irc.passes.emit import emit
from irc.passes.prepare import Program
from irc.passes.requires_grad import varied
from irc.torch.arrays import on_tensors
from irc.torch.binding import Binding, Unpacking
from irc.torch.capture import dtype_of
from irc.torch.default_dtype import require_spelled_out, spell_out
from irc.torch.flags import with_flags
from irc.torch.source import to_function
from irc.torch.transposes import transpose_operands

Function = Callable[..., Sequence[Any]]
_LOSSES = ([types.tensor(DType.Float, ())], [types.tensor(DType.Double, ())])


@attrs.frozen
class Options:
    backend: str = "torch"
    recompute: str = "none"
    dialect: str = "aten"
    static: bool = False

    def __attrs_post_init__(self) -> None:
        choose("backend", self.backend, ("torch", *api.BACKENDS))
        choose("recompute", self.recompute, api.RECOMPUTE)
        choose("dialect", self.dialect, api.DIALECTS)


class Plan:
    """`forward` takes the leaves of the arguments. It gives `count` results, as many flags that say
    which require grad unless those are the fixed `flags`, and from `first_saved` on what is saved.
    `backward` takes that, or the leaves if it `replays` forward, and a cotangent for each result in
    `differentiable`. It gives a gradient, or None, for each leaf in `sources`."""

    def __init__(self, function: Graph, forms: Sequence[Any], grad_mode: bool, options: Options):
        self.options = options
        self.draws = any(op.random for op in function.ops)
        default = dtype_of(torch.get_default_dtype(), "the default")
        binding = Binding(function, forms)
        program = Program(binding.graph, guard_overlap=False)  # The caller checks that faster.
        if default is not DType.Float:
            program.graph = spell_out(program.graph, default)
        wanted = binding.requiring_grad if grad_mode or program.takes_gradients else []
        primal = program.typed(wanted, [value.type for value in program.graph.inputs])
        raise_first(opaque.obstacles(primal))
        if default is not DType.Float:
            require_spelled_out(primal, default)
        if primal.updates:
            hint = "call torch.autograd.grad there, or call backward() on the result"
            raise Error("a compiled model cannot itself use .grad or call backward()", hint=hint)
        sources = [primal.inputs[i] for i in wanted if grad_mode]
        if any(name.startswith("constant.") for name in primal.written):
            cause = "the model writes a tensor that is no argument or attribute of it"
            raise Error(cause, hint="pass it as an argument, or register it as a buffer")
        self.changed = binding.changed
        self._derive(self._flattened(primal, function, sources), sources)

    def _flattened(self, primal: Graph, function: Graph, sources: Sequence[Value]) -> Graph:
        unpacking = Unpacking(primal)
        declared = [
            value.type for value in (*function.outputs, *primal.outputs[len(function.outputs) :])
        ]
        self.assemblers = list(map(unpacking.assembler, primal.outputs, declared))
        places = {value: i for i, value in enumerate(primal.inputs)}
        copies = {node.inputs[0]: node.inputs[1] for node in primal.nodes if node.op.writes}
        self.written = {places[value] for value in copies}
        self.names = [value.name for value in primal.inputs]
        # A write gives an input a new history, unless no gradient is near it.
        near = varied(primal.nodes, sources) if copies else set()
        self.histories = {
            places[old]: unpacking.assembler(new)
            for old, new in copies.items()
            if old in near or new in near
        }
        self.count = len(unpacking.leaves)
        self.views = unpacking.sharing_memory()
        flagged = with_flags(primal.replace(outputs=unpacking.leaves), sources)
        flags = [constant(flag) for flag in flagged.outputs[self.count :]]
        self.flags = flags if all(isinstance(flag, bool) for flag in flags) else None
        if self.flags is None:
            return flagged
        return flagged.replace(outputs=flagged.outputs[: self.count])

    def _derive(self, primal: Graph, sources: Sequence[Value]) -> None:
        self.first_saved = len(primal.outputs)
        self.differentiable: list[int] = []
        self.replays = False
        if self.flags is not None and not any(self.flags):
            self.forward = self._compiled(without_dead_code(primal), "forward")
            return
        derivative = self._derivative = reverse(
            primal, sources, only_reached=True, recompute=self.options.recompute, sparse=True
        )
        places = {value: i for i, value in enumerate(primal.inputs)}
        self.differentiable = list(derivative.cotangents)
        self.sources = [places[value] for value in derivative.grads or sources]
        # Native code is fastest on the joint graph: it fuses across both halves, and keeps its
        # tapes to itself.
        is_native = self.options.backend == "native"
        if is_native and (ahead := _with_unit_cotangent(derivative)):
            self.forward, self.backward = self._compiled(ahead, "forward"), _scaled
        elif is_native and any(
            v.type.kind == "List" and v.type.length is None for v in derivative.saved
        ):
            self.forward, self.replays = self._compiled(without_dead_code(primal), "forward"), True
        else:
            self.forward = self._compiled(derivative.forward(), "forward", given=self.first_saved)

    @cached_property
    def backward(self) -> Function:
        with compiling():
            if self.replays:
                return self._compiled(self._gradients(), "backward")
            return self._compiled(
                self._derivative.backward(), "backward", len(self._derivative.saved)
            )

    def kept(self) -> list[int]:
        """Which of the leaves, followed by the results, are saved. A back end may have saved
        copies, but a write to one of these is an error all the same."""
        primal, saved = self._derivative.primal, set(self._derivative.saved)
        pool = (*primal.inputs, *primal.outputs[: self.count])
        return [position for position, value in enumerate(pool) if value in saved]

    def joint(self) -> Graph:
        """(leaves..., cotangents...) -> (grads...), to differentiate again."""
        with compiling():
            return emit(self._gradients(), ())

    def _gradients(self) -> Graph:
        """It makes forward's random draws again, but has none of its other effects."""
        graph = self._derivative.joint()
        grads = graph.outputs[self.first_saved :]
        return graph.replace(nodes=prune(graph.nodes, grads, _draws), outputs=grads)

    def _compiled(
        self, graph: Graph, name: str, saved: int = 0, given: int | None = None
    ) -> Function:
        """PyTorch sees neither its first `saved` inputs, nor its results past `given`."""
        if self.options.backend == "torch" and name == "backward":
            graph = transpose_operands(graph)
        # No guards: the form of the call has decided all that they would test.
        emitted = emit(graph, (), self.options.dialect)
        if self.options.backend == "torch":
            return to_function(emitted, name)
        function = api.compile(emitted, self.options.backend)
        given = len(graph.outputs) if given is None else given
        return on_tensors(function, saved, given, any(op.random for op in emitted.ops))


def _draws(node: Node) -> bool:
    return node.op.random or node.kind == "aten::manual_seed"


def _with_unit_cotangent(derivative: Derivative) -> Graph | None:
    """The joint graph of a loss, for a cotangent of one. Gradients are linear in that, so backward
    need only scale them. Not so in half precision, where the scale is there to avert underflow."""
    cotangents = list(derivative.cotangents.values())
    custom = any(op.custom for op in derivative.primal.ops)  # A user's rule may clip, say.
    if custom or [value.type for value in cotangents] not in _LOSSES:
        return None
    out = Rewriter()
    dtype = cotangents[0].type.dtype
    one = out.call("aten::scalar_tensor", 1.0, int(dtype or 0), None, None, None)
    return out.run(derivative.joint(), [*derivative.primal.inputs, one]).replace(
        inputs=derivative.primal.inputs
    )


def _scaled(*grads_and_cotangent: Any) -> Sequence[Any]:
    *grads, cotangent = grads_and_cotangent
    if cotangent.item() == 1 and not graph_is_retained():
        return grads
    return [None if grad is None else grad * cotangent for grad in grads]


def graph_is_retained() -> bool:
    """Whether the backward pass under way may be run again."""
    return bool(torch._C._autograd._get_current_graph_task_keep_graph())
