"""What `differentiate` returns."""

from __future__ import annotations

import json
from functools import cached_property

from irc.ir.limits import compiling
from irc.ir.nodes import Graph
from irc.passes.differentiate import Derivative
from irc.passes.emit import emit


class Gradient:
    """The graphs of a derivative. Each is built when it is first asked for."""

    def __init__(self, derivative: Derivative, dialect: str) -> None:
        self._derivative, self._dialect = derivative, dialect
        primal = derivative.primal
        self.inputs = tuple(value.name for value in primal.inputs)
        self.outputs = len(primal.own_outputs)
        self.updates = primal.updates
        self.cotangents = tuple(derivative.cotangents)
        self.grads = tuple(value.name for value in derivative.grads)

    @cached_property
    def forward(self) -> Graph:
        """(inputs...) -> (outputs..., updates..., saved...)"""
        with compiling():
            return emit(self._derivative.forward(), self._derivative.primal.inputs, self._dialect)

    @cached_property
    def backward(self) -> Graph:
        """(saved..., cotangents...) -> (grads...)"""
        with compiling():
            return emit(self._derivative.backward(), (), self._dialect)

    @cached_property
    def joint(self) -> Graph:
        """(inputs..., cotangents...) -> (outputs..., updates..., grads...)"""
        with compiling():
            return emit(self._derivative.joint(), self._derivative.primal.inputs, self._dialect)

    def to_json(self) -> str:
        fields = {
            "forward": str(self.forward),
            "backward": str(self.backward),
            "inputs": self.inputs,
            "outputs": self.outputs,
            "updates": self.updates,
            "cotangents": self.cotangents,
            "grads": self.grads,
        }
        return json.dumps(fields, indent=2) + "\n"
