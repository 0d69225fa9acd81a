"""The forward and backward code for calls of one form."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import attrs

import irc.api as api
from irc.errors import Error, choose, raise_first
from irc.ir.deadcode import prune, without_dead_code
from irc.ir.limits import compiling
from irc.ir.nodes import FALSE, Graph, Node, Value
from irc.passes import opaque
from irc.passes.differentiate import reverse
from irc.passes.emit import emit
from irc.passes.prepare import Program
from irc.passes.requires_grad import varied
from irc.torch.binding import Binding, Unpacking
from irc.torch.flags import with_flags
from irc.torch.source import to_function

Function = Callable[..., Sequence[Any]]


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
    """`forward` takes the leaves of the arguments, and gives `count` results, as many flags that
    say which require grad, and what is saved. `backward` takes that, and a cotangent for each
    result in `differentiable`. It gives a gradient, or None, for each leaf in `sources`."""

    def __init__(self, function: Graph, forms: Sequence[Any], grad_mode: bool, options: Options):
        self.options = options
        self.draws = any(op.random for op in function.ops)
        self.seeded = self.draws and options.backend != "torch"  # Its last leaf is then a seed.
        binding = Binding(function, forms, self.seeded)
        program = Program(binding.graph, guard_overlap=False)  # The caller checks that faster.
        wanted = binding.requiring_grad if grad_mode or program.takes_gradients else []
        primal = program.typed(wanted, [value.type for value in program.graph.inputs])
        raise_first(opaque.obstacles(primal))
        if primal.updates:
            hint = "call torch.autograd.grad there, or call backward() on the result"
            raise Error("a compiled model cannot itself use .grad or call backward()", hint=hint)
        sources = [primal.inputs[i] for i in wanted if grad_mode]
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
        self.written = {places[value]: value.name for value in copies}
        self.names = [value.name for value in primal.inputs]
        # A write gives an input a new history, unless no gradient is near it.
        near = varied(primal.nodes, sources) if copies else set()
        self.histories = {
            places[old]: unpacking.assembler(new)
            for old, new in copies.items()
            if old in near or new in near
        }
        self.count = len(unpacking.leaves)
        return with_flags(primal.replace(outputs=unpacking.leaves), sources)

    def _derive(self, primal: Graph, sources: Sequence[Value]) -> None:
        self.differentiable: list[int] = []
        self.sources: list[int] = []
        if all(flag is FALSE for flag in primal.outputs[self.count :]):
            self.forward = self._compiled(without_dead_code(primal), "forward", 0, 2 * self.count)
            return
        derivative = self._derivative = reverse(
            primal, sources, only_reached=True, recompute=self.options.recompute, sparse=True
        )
        places = {value: i for i, value in enumerate(primal.inputs)}
        self.differentiable = list(derivative.cotangents)
        self.sources = [places[value] for value in derivative.grads or sources]
        self.forward = self._compiled(derivative.forward(), "forward", 0, 2 * self.count)

    @cached_property
    def backward(self) -> Function:
        with compiling():
            graph = self._derivative.backward()
            return self._compiled(
                graph, "backward", len(self._derivative.saved), len(graph.outputs)
            )

    def joint(self) -> Graph:
        """(leaves..., cotangents...) -> (grads...). It makes forward's random draws again, but has
        none of its other effects."""
        with compiling():
            graph = self._derivative.joint()
            grads = graph.outputs[2 * self.count :]
            return emit(graph.replace(nodes=prune(graph.nodes, grads, _draws), outputs=grads), ())

    def _compiled(self, graph: Graph, name: str, saved: int, given: int) -> Function:
        """Its first inputs are `saved` values, and the first results are `given` to PyTorch."""
        # No guards: the form of the call has decided all that they would test.
        emitted = emit(graph, (), self.options.dialect)
        if self.options.backend == "torch":
            return to_function(emitted, name)
        from irc.torch.arrays import on_tensors

        return on_tensors(api.compile(emitted, self.options.backend), saved, given)


def _draws(node: Node) -> bool:
    return node.op.random or node.kind == "aten::manual_seed"
