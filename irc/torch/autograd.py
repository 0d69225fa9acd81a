"""Runs a graph as one node of PyTorch's autograd, whose backward is the graph's derivative."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from irc.errors import Error
from irc.ir.builder import Builder
from irc.ir.limits import compiling
from irc.ir.nodes import FALSE, Graph
from irc.ir.op import remember
from irc.passes.prepare import as_function
from irc.runtime.overlaps import check_updated
from irc.torch.memory import overlaps, require_apart
from irc.torch.plan import Options, Plan, graph_is_retained
from irc.torch.structures import describe, leaves_of, mapped, without_sizes

Change = Callable[[Any], Any]
_set_grad_mode = torch._C._set_grad_enabled  # `torch.no_grad()` costs as much as two small ops.


class Runner:
    """Called with a value for each input of `function`, it gives one for each output. The first
    call gets code for its very sizes. Calls with other sizes share code that takes any."""

    def __init__(self, graph: Graph, options: Options) -> None:
        with compiling():
            self.function = as_function(graph)
        self._graph, self._options = graph, options
        self._plans: dict[Hashable, Plan] = {}
        self._unsized: dict[Hashable, Plan | None] = {}
        self._joints: dict[Plan, Runner] = {}

    def __call__(self, values: Sequence[Any]) -> list[Any]:
        if torch._C._is_any_autocast_enabled() or torch._C._are_functorch_transforms_active():
            raise Error("a compiled model cannot run under autocast or a torch.func transform")
        if forward_ad._current_level >= 0:
            raise Error("a compiled model has no forward-mode derivative", hint="use irc.jvp")
        leaves: list[Any] = []
        grad_mode = torch.is_grad_enabled()
        key = (grad_mode, torch.get_default_dtype(), *[describe(value, leaves) for value in values])
        plan = self._plans.get(key) or self._plan_for(key)
        pool = _Call(self, plan, leaves).run(grad_mode)
        outputs = [assemble(pool) for assemble in plan.assemblers]
        if plan.changed:
            self._hand_back(values, {i: outputs.pop() for i in reversed(plan.changed)})
        return outputs

    def _hand_back(self, values: Sequence[Any], contents: dict[int, Any]) -> None:
        """Give the caller's lists and dicts the contents that the program left in them."""
        names = [value.name for value in self.function.inputs]
        edited = [i for i, new in contents.items() if mapped(id, new) != mapped(id, values[i])]
        if edited:
            check_updated(dict(zip(names, values)), [names[i] for i in edited])
        for position, new in contents.items():
            _refill(values[position], new)

    def _plan_for(self, key: tuple[Any, ...]) -> Plan:
        unsized = tuple(map(without_sizes, key))
        if self._options.static or unsized not in self._unsized:
            plan = self._build(*key)
            remember(self._unsized, unsized, None)
        else:
            plan = self._unsized[unsized] = self._unsized[unsized] or self._build(*unsized)
        remember(self._plans, key, plan)
        return plan

    def _build(self, grad_mode: bool, _: torch.dtype, *forms: Any) -> Plan:
        function, graph = self.function, self._graph
        with compiling():
            if not grad_mode and graph.uses("aten::is_grad_enabled"):
                out = Builder(pure=False)
                out.apply("aten::set_grad_enabled", (FALSE,))
                function = as_function(graph.replace(nodes=[*out.nodes, *graph.nodes]))
            return Plan(function, forms, grad_mode, self._options)

    def joint(self, plan: Plan) -> Runner:
        if plan not in self._joints:
            self._joints[plan] = Runner(plan.joint(), self._options)
        return self._joints[plan]


def _refill(container: Any, contents: Any) -> None:
    if isinstance(container, list):
        container[:] = contents
    elif isinstance(container, dict):
        container.clear()
        container.update(contents)


class _Call:
    """One call, and what its backward needs."""

    def __init__(self, runner: Runner, plan: Plan, leaves: list[Any]) -> None:
        self.runner, self.plan, self.leaves = runner, plan, leaves

    def run(self, grad_mode: bool) -> list[Any]:
        """Gives the leaves of the arguments, then the results."""
        plan, leaves, count = self.plan, self.leaves, self.plan.count
        if plan.draws:
            self.random_state = _random_state(leaves)
        if plan.written:
            require_apart(leaves, plan.written, plan.names)
            if plan.differentiable:  # Double backward runs forward again.
                self.leaves = [v.clone() if i in plan.written else v for i, v in enumerate(leaves)]
        _set_grad_mode(False)
        try:
            results = plan.forward(*leaves)
        finally:
            _set_grad_mode(grad_mode)
        if plan.written and plan.options.backend != "torch":
            torch.autograd.graph.increment_version([leaves[i] for i in plan.written])
        outputs = list(results[:count])
        if plan.differentiable:
            self.saved = self.leaves if plan.replays else results[plan.first_saved :]
            self._attach(outputs, plan.flags or results[count : 2 * count], leaves)
        pool = leaves + outputs
        for position, assemble in plan.histories.items():
            # The values are there already. A leaf can only have been written under `no_grad`.
            if not (leaves[position].is_leaf and leaves[position].requires_grad):
                leaves[position].copy_(assemble(pool))
        return pool

    def _attach(self, outputs: list[Any], flags: Sequence[Any], leaves: list[Any]) -> None:
        """Put a tensor with a history in place of each output that requires grad."""
        positions = self.plan.differentiable
        self.outputs = [
            _where(flags[i], outputs[i], lambda v: v, lambda _: None) for i in positions
        ]
        self.tracked = [v for v in leaves_of(self.outputs) if v is not None]
        if not self.tracked:
            return
        self.views = {id(v) for i in self.plan.views for v in leaves_of([outputs[i]])}
        self.pool = self.leaves + outputs
        self.watched = [v for v in leaves_of(self.pool) if isinstance(v, Tensor)]
        self.versions = [_version(tensor) for tensor in self.watched]
        attached = iter(_apply(self, *[leaves[i] for i in self.plan.sources]))

        for i in positions:
            outputs[i] = _where(flags[i], outputs[i], lambda _: next(attached), lambda v: v)

    def backward(self, grads: Sequence[Tensor | None]) -> Sequence[Tensor | None]:
        plan, again = self.plan, torch.is_grad_enabled()
        if [_version(tensor) for tensor in self.watched] != self.versions:
            kept = [self.pool[position] for position in plan.kept()]
            self._require_unwritten([self.saved, kept, self.leaves if again else ()])
        if all(grad is None for grad in grads):
            return [None] * len(plan.sources)
        given = iter(grads)
        cotangents = mapped(lambda v: None if v is None else next(given), self.outputs)
        if plan.draws and (again or plan.replays):
            with _replaying(self.random_state):
                return self._gradients(cotangents, again)
        return self._gradients(cotangents, again)

    def _gradients(self, cotangents: list[Any], again: bool) -> Sequence[Tensor | None]:
        """If they are to be differentiated `again`, they come from the joint graph."""
        if again:
            found: Sequence[Any] = self.runner.joint(self.plan)([*self.leaves, *cotangents])
        else:
            found = self.plan.backward(*self.saved, *cotangents)
        return found or [None] * len(self.plan.sources)

    def _require_unwritten(self, needed: Any) -> None:
        for tensor, version in zip(self.watched, self.versions):
            if _version(tensor) != version and overlaps(tensor, leaves_of(needed)):
                raise RuntimeError(
                    "one of the variables needed for gradient computation has been modified by an "
                    f"inplace operation: a {tensor.dtype} tensor of size {list(tensor.shape)} is "
                    f"at version {tensor._version}; expected version {version} instead"
                )


class Derivative(torch.autograd.Function):
    """Forward has run by now, so this only gives its outputs a history."""

    @staticmethod
    def forward(ctx: Any, call: _Call, *sources: Tensor) -> tuple[Tensor, ...]:
        ctx.call = call
        ctx.set_materialize_grads(False)  # Zeros in place of None would turn infinities into NaN.
        # New objects, or what is saved would own this node. A view stays one: PyTorch then refuses
        # a write to it, which the history of the tensors that share its memory would miss.
        views = call.views
        return tuple(
            [
                t.view_as(t) if t.requires_grad or id(t) in views else t.detach()
                for t in call.tracked
            ]
        )

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        if ctx.call is None:
            raise RuntimeError(
                "Trying to backward through the graph a second time, after its saved values have "
                "been freed: pass retain_graph=True the first time"
            )
        try:
            found = ctx.call.backward(grads)
        except (Error, RuntimeError) as error:
            if not any(map(_is_batched, grads)):
                raise
            hint = "leave out vectorize=True and is_grads_batched=True"
            raise Error(
                "this compiled model's backward cannot run under vmap", hint=hint
            ) from error
        if not graph_is_retained():
            ctx.call = None
        return None, *found


# `Function.apply` adds only support for `torch.func`, at the cost of several small ops.
_apply: Any = super(torch.autograd.Function, Derivative).apply


def _where(flags: Any, output: Any, then: Change, otherwise: Change) -> Any:
    """Apply `then` to each tensor that requires grad. A single bool is the flag of all."""
    each = repeat(flags) if isinstance(flags, bool) else iter(leaves_of([flags]))

    def change(value: Any) -> Any:
        chosen = next(each) and isinstance(value, Tensor) and value.is_floating_point()
        return then(value) if chosen else otherwise(value)

    return mapped(change, output)


def _is_batched(grad: Tensor | None) -> bool:
    tests = torch._C._functorch.is_batchedtensor, torch._C._functorch.is_legacy_batchedtensor
    return grad is not None and any(test(grad) for test in tests)


def _version(tensor: Tensor) -> int:
    try:
        return tensor._version
    except RuntimeError:  # It was made in inference mode, and cannot be written outside it.
        return 0


def _random_state(leaves: Sequence[Any]) -> dict[torch.device, Tensor]:
    devices = {v.device for v in leaves if isinstance(v, Tensor) and not (v.is_cpu or v.is_meta)}
    states = {device: torch.get_device_module(device).get_rng_state(device) for device in devices}
    return {torch.device("cpu"): torch.get_rng_state(), **states}


@contextmanager
def _replaying(states: dict[torch.device, Tensor]) -> Iterator[None]:
    """Draw the same numbers again, and leave the generators as they were."""

    def restore(states: dict[torch.device, Tensor]) -> None:
        for device, state in states.items():
            if device.type == "cpu":
                torch.set_rng_state(state)
            else:
                torch.get_device_module(device).set_rng_state(state, device)

    current = _random_state([torch.empty(0, device=device) for device in states])
    restore(states)
    try:
        yield
    finally:
        restore(current)
