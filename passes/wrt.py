"""Which inputs to differentiate with respect to."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import cached_property

from irc.errors import Error, nearest
from irc.ir.emitter import constant
from irc.ir.nodes import Graph, Value, walk
from irc.ir.op import RAISE
from irc.ir.printer import legal_name
from irc.passes.requires_grad import may_require_grad, varied


class InputNames:
    """Finds the input that a user means: `x` serves for `x.1` if that is unambiguous."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._exact = {name: i for i, name in enumerate(names)}

    @cached_property
    def _loose(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for i, name in enumerate(self.names):
            for spelling in {re.sub(r"\.\d+$", "", name), f"self.{name}", legal_name(name)}:
                found.setdefault(spelling, []).append(i)
        return found

    def get(self, typed: str) -> int | None:
        if not isinstance(typed, str):
            raise Error(f"an input is named by a string, not by {typed!r}", hint=self._listed())
        wanted = typed if typed in self._exact else typed.strip().removeprefix("%")
        if wanted in self._exact:
            return self._exact[wanted]
        found = self._loose.get(wanted, [])
        if len(found) > 1:
            choices = " or ".join(f"'{self.names[i]}'" for i in found)
            raise Error(f"the input name '{typed}' is ambiguous", hint=f"write {choices}")
        return found[0] if found else None

    def position(self, typed: str) -> int:
        if (found := self.get(typed)) is None:
            hint = nearest(typed, self.names) or self._listed()
            raise Error(f"the graph has no input named '{typed}'", hint=hint)
        return found

    def _listed(self) -> str:
        return f"the inputs are: {', '.join(self.names[:12])}" + ", ..." * (len(self.names) > 12)


def wrt_names(wrt: Iterable[str]) -> Iterable[str]:
    return wrt.split(",") if isinstance(wrt, str) else wrt if isinstance(wrt, Iterable) else [wrt]


def candidates(graph: Graph, wrt: Iterable[str] | None) -> list[list[int]]:
    """The positions to try, in order. The first list that a gradient reaches is the one."""
    inputs = graph.inputs
    if wrt is None:
        floats = [i for i, value in enumerate(inputs) if value.type.holds_float]
        marked = [i for i in floats if may_require_grad(inputs[i].type)]
        return [marked, floats] if 0 < len(marked) < len(floats) else [floats]
    names = InputNames([value.name for value in inputs])
    chosen = list(dict.fromkeys(map(names.position, wrt_names(wrt))))
    if not chosen:
        raise Error("wrt names no input", hint="leave it out to get every gradient")
    for value in (inputs[i] for i in chosen):
        if not value.type.holds_tensor and value.type.kind != "NoneType":
            cause = f"the input {value} is a {value.type}, and only tensors have gradients"
            raise graph.error(cause, "make it a tensor in the program")
    return [chosen]


def nothing_reached(graph: Graph, sources: Sequence[Value]) -> Error:
    """Says where the gradient stops."""
    if not sources:
        return graph.error(
            "no input can hold a float tensor, so there is nothing to differentiate",
            "make the tensor that should get a gradient an argument",
        )
    if graph.nodes and graph.nodes[-1].op is RAISE:
        message = constant(graph.nodes[-1].inputs[0])
        said = f": {message}" if isinstance(message, str) else ""
        return graph.nodes[-1].error(f"the program always raises an exception{said}")
    active = varied(graph.nodes, sources)
    stops = [
        node
        for node in walk(graph.nodes)
        if node.outputs and not node.blocks and active.isdisjoint(node.outputs)
        if not active.isdisjoint(node.inputs)
    ]
    if not stops:
        return graph.error("no gradient reaches an input: no output depends on one")
    last = next((node for node in reversed(stops) if not node.op.query), stops[-1])
    cause = f"no gradient reaches an input: it stops at {last.kind}"
    return last.error(cause, "return a float tensor that depends differentiably on an input")
