"""What `differentiate` returns."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from irc.ir.limits import compiling
from irc.ir.nodes import Graph
from irc.passes.differentiate import Derivative
from irc.passes.emit import emit

_MOST_NAMES_LISTED = 8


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

    @property
    def layout(self) -> dict[str, Any]:
        """What the graphs take and give."""
        fields = ("inputs", "outputs", "updates", "cotangents", "grads")
        return {field: getattr(self, field) for field in fields}

    def to_json(self) -> str:
        graphs = {"forward": str(self.forward), "backward": str(self.backward)}
        return json.dumps(graphs | self.layout, indent=2) + "\n"

    def __str__(self) -> str:
        """Forward and backward, each after a comment with its signature."""
        count = len(self.forward.outputs) - self.outputs - len(self.updates)
        saved = [f"{count} saved"] * bool(count)
        outputs = _listed([f"output{i}" for i in range(self.outputs)])
        updates = _listed([f"new {name}" for name in self.updates])
        cotangents = _listed([f"output{i}.cotangent" for i in self.cotangents])
        grads = _listed([f"{name}.grad" for name in self.grads])
        return (
            f"# forward: {_signature(_listed(self.inputs), [*outputs, *updates, *saved])}\n"
            f"{self.forward}\n"
            f"# backward: {_signature([*saved, *cotangents], grads)}\n"
            f"{self.backward}"
        )


def _listed(names: Sequence[str]) -> list[str]:
    if len(names) <= _MOST_NAMES_LISTED:
        return list(names)
    return [*names[:3], f"... {len(names) - 4} more ...", names[-1]]


def _signature(inputs: list[str], results: list[str]) -> str:
    return f"({', '.join(inputs)}) -> ({', '.join(results)})"
