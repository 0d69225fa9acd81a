"""Watches a model while it is traced, for what the trace alone would hide."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from irc.errors import Error
from irc.torch.structures import leaves_of

_SCRIPT_IT = "leave out example_inputs, so that the model is scripted"
# These hand a tensor's values to Python, where the trace loses sight of them.
_READS = {
    *(Tensor.__int__, Tensor.__float__, Tensor.__index__, Tensor.__complex__, Tensor.__array__),
    *(Tensor.item, Tensor.tolist, Tensor.numpy),
}
# These hand it one bool. Each has the condition that must hold for that to be true.
_TESTS: dict[Any, Callable[..., Tensor]] = {
    Tensor.__bool__: Tensor.bool,
    Tensor.is_nonzero: Tensor.bool,
    torch.is_nonzero: Tensor.bool,
    Tensor.equal: torch.eq,
    torch.equal: torch.eq,
    Tensor.allclose: torch.isclose,
    torch.allclose: torch.isclose,
    Tensor.__contains__: lambda tensor, item: (tensor == item).any(),
}
_UNTRACEABLE = (Tensor.register_hook, Tensor.backward, torch.autograd.grad, torch.autograd.backward)
# Each with the position of its data.
_FROM_DATA: dict[Any, int] = {torch.tensor: 0, torch.as_tensor: 0, Tensor.new_tensor: 1}
_DATA: Any = Tensor.data
_REQUIRES_GRAD: Any = Tensor.requires_grad
_BATCH_NORM = torch.nn.BatchNorm1d.forward.__code__  # That of every rank.
_LIBRARIES = (str(Path(torch.__file__).parent), str(Path(__file__).parent))


class Recorder(TorchFunctionMode):
    """Writes each change of grad mode into the trace. For each value that Python reads, it traces
    a check that a later call would read the same."""

    def __init__(self) -> None:
        super().__init__()
        self.checks: list[tuple[Tensor, str | None]] = []  # Each with its place in the source.
        self.asks_requires_grad = False
        self._grad_mode = True
        self._batches: Tensor | None = None  # The count that a BatchNorm has just read.

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        state = torch._C._get_tracing_state()
        if state is None:
            return func(*args, **kwargs)
        if func in _UNTRACEABLE:
            cause = f"a trace cannot hold a call to {func.__name__}"
            raise Error(cause, hint=_SCRIPT_IT, source=_caller())
        self._note_grad_mode(state)
        if func == _DATA.__get__:  # The tracer would take the result for a constant.
            return args[0].detach()
        if func is Tensor.__deepcopy__:
            return args[0].detach().clone()
        if func == _DATA.__set__:
            cause = "a trace cannot hold an assignment to .data"
            raise Error(cause, hint="use copy_ under torch.no_grad()", source=_caller())
        if func is Tensor.__float__ and sys._getframe(1).f_code is _BATCH_NORM:
            self._batches = args[0]
            return func(*args)
        if func is functional.batch_norm and self._batches is not None:
            func, self._batches = partial(_cumulative_batch_norm, self._batches), None
        self.asks_requires_grad |= func == _REQUIRES_GRAD.__get__
        result = func(*map(_as_autograd_sees, args), **kwargs)
        self._note_grad_mode(state)  # At once, as the next step may be one that this never sees.
        if func in _FROM_DATA:
            data = kwargs["data"] if "data" in kwargs else args[_FROM_DATA[func]]
            return result if isinstance(data, Tensor) else _rebuilt(result, leaves_of([data]))
        if func in _TESTS and not _sizes_differ(func, args):
            holds = _TESTS[func](*args, **kwargs).all()
            self.checks.append((holds if result else ~holds, _caller()))
        elif func in _READS:
            self.checks.append(((args[0] == _untraced_copy(args[0])).all(), _caller()))
        return result

    def _note_grad_mode(self, state: Any) -> None:
        # Both kinds of gradient are off inside `Function.forward`, which is no part of the graph.
        in_function = not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
        if torch.is_grad_enabled() != self._grad_mode and not in_function:
            self._grad_mode = not self._grad_mode
            graph = state.graph()
            flag = graph.insertConstant(self._grad_mode)
            graph.insertNode(graph.create("aten::set_grad_enabled", [flag], 0))


def _cumulative_batch_norm(batches: Tensor, x: Tensor, *running: Tensor, **options: Any) -> Tensor:
    """With `momentum=None`, a BatchNorm works its momentum out in Python, as `1 / batches`."""
    mean, variance = latest = [each.clone() for each in running]
    options["momentum"] = 1.0
    result = functional.batch_norm(x, mean, variance, **options)
    for average, new in zip(running, latest):
        average.add_((new - average) / batches)
    return result


def _rebuilt(constant: Tensor, items: list[Any]) -> Tensor:
    """The tracer takes a tensor made from data for a constant, even if tensors are in that data."""
    if not any(isinstance(item, Tensor) for item in items):
        return constant.clone()  # A later write must not reach the constant.
    parts = [
        item.detach().to(constant) if isinstance(item, Tensor) else constant.new_full((), item)
        for item in items
    ]
    return torch.stack([part.reshape(()) for part in parts]).reshape(constant.shape)


def _as_autograd_sees(value: Any) -> Any:
    """`Variable(x)` has no history, but the tracer takes it for `x`."""
    if type(value) is not Tensor or value.requires_grad or not value.is_floating_point():
        return value
    traced = torch._C._get_value_trace(value)  # type: ignore[attr-defined]
    return value.detach() if traced.requires_grad() else value


def _sizes_differ(func: Any, args: Sequence[Any]) -> bool:
    """Then `equal` is false whatever the values, and the trace serves only these sizes."""
    return func in (Tensor.equal, torch.equal) and not args[0].is_same_size(args[1])


def _untraced_copy(tensor: Tensor) -> Tensor:
    state = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    try:
        return tensor.detach().clone()
    finally:
        torch._C._set_tracing_state(state)  # type: ignore[attr-defined]


def _caller() -> str | None:
    frames = (frame for frame, _ in traceback.walk_stack(None))
    own = next((f for f in frames if not f.f_code.co_filename.startswith(_LIBRARIES)), None)
    return f"{own.f_code.co_filename}:{own.f_lineno}" if own else None


def frozen_value(source: str | None) -> Error:
    cause = "the model reads a tensor's value in Python, and this call differs there from the trace"
    return Error(cause, hint=f"{_SCRIPT_IT}, or use torch.where", source=source)
