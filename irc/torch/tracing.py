"""A model as the tracer sees it. It is traced again whenever Python could decide otherwise."""

from __future__ import annotations

import inspect
import re
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from irc.errors import Error
from irc.torch.autograd import Runner
from irc.torch.capture import capture, using_torchscript
from irc.torch.plan import Options
from irc.torch.recorder import Recorder, frozen_value

Slot = tuple[dict[str, Any], str]  # Where a module keeps a tensor.
_PLAIN = (type(None), bool, int, float, str, torch.dtype, torch.device, Enum)
# What the tracer says, what that means, and the way out.
_TRACER_FAILURES = (
    (
        "requires grad as a constant",
        "the model uses a tensor that requires grad, but is no argument or attribute of it",
        "pass it as an argument, or register it in a module",
    ),
    (
        "unordered_map::at",
        "an autograd.Function in the model uses a tensor that is not among its arguments",
        "pass it to `apply`, or give `checkpoint` use_reentrant=False",
    ),
)


class Traced:
    def __init__(self, model: Any, options: Options) -> None:
        self._model, self._options = model, options
        modules = dict(model.named_modules()) if isinstance(model, torch.nn.Module) else {}
        self._modules = list(modules.values())
        self._slots = {
            f"{path}.{name}".removeprefix("."): (table, name)
            for path, module in modules.items()
            for table in (module._parameters, module._buffers, vars(module))
            for name, value in table.items()
            if isinstance(value, Tensor)
        }
        self._function = model.forward if modules else model
        self._traces: dict[Hashable, list[_Trace]] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        trace, tensors = self.trace_for(args, kwargs)
        return trace.run(tensors)

    def trace_for(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[_Trace, list[Tensor]]:
        """The trace that serves this call, and the tensors that it takes."""
        flat = not kwargs and all(isinstance(value, Tensor) for value in args)
        leaves, structure = (list(args), None) if flat else pytree.tree_flatten((args, kwargs))
        given = [*leaves, *[table[name] for table, name in self._slots.values()]]
        modes = [module.training for module in self._modules]
        traces = self._traces.setdefault((structure, *modes, *map(_fixed_part, given)), [])
        tensors = [value for value in given if isinstance(value, Tensor)]
        for trace in traces:
            if trace.serves(tensors):
                return trace, tensors

        def forward(*standing_in: Any) -> Any:
            own = standing_in[: len(leaves)]
            args, kwargs = pytree.tree_unflatten(own, structure) if structure else (own, {})
            return self._function(*args, **kwargs)

        names = [*_argument_names(self._function, len(leaves), flat), *self._slots]
        slots = list(self._slots.values())
        traces.append(_Trace(forward, dict(zip(names, given)), slots, self._options))
        return traces[-1], tensors


def _fixed_part(value: Any) -> tuple[Any, ...]:
    """What Python code can see of an argument without the tracer noticing."""
    if isinstance(value, Tensor):
        return value.dim(), value.dtype, value.device
    if not isinstance(value, _PLAIN):
        cause = f"a traced model cannot take a {type(value).__name__}"
        raise Error(cause, hint="pass tensors, numbers and strings, in tuples, lists and dicts")
    return type(value), repr(value)


def _argument_names(function: Any, count: int, flat: bool) -> list[str]:
    code = getattr(inspect.unwrap(function), "__code__", None)
    own = code.co_varnames[inspect.ismethod(function) : code.co_argcount] if code and flat else ()
    return [f"args.{own[i] if i < len(own) else i}" for i in range(count)]


class _Trace:
    """`given` holds the leaves of the arguments, then what the `slots` hold. The model runs on
    copies, so that tracing writes no buffer, and leaves the random generator where it was."""

    def __init__(
        self,
        forward: Callable[..., Any],
        given: dict[str, Any],
        slots: Sequence[Slot],
        options: Options,
    ) -> None:
        self._recorder = Recorder()
        tensors = {name: value for name, value in given.items() if isinstance(value, Tensor)}

        def traced(*copies: Tensor) -> tuple[Tensor, ...]:
            values = list((given | dict(zip(tensors, copies))).values())
            return self._record(forward, values, slots)

        with torch.inference_mode(False), torch.enable_grad(), _warnings_of_tracer() as warned:
            source = _trace(traced, list(tensors.values()))
        for value, name in zip(source.inputs(), tensors):
            value.setDebugName(re.sub(r"[^\w.]", "_", name, flags=re.ASCII))
        graph, constants = capture(source, "<trace>", keep_marks=False)
        self._runner = Runner(graph, options)
        lifted = self._runner.function.inputs[len(tensors) :]
        self._constants = [constants[value.name] for value in lifted]
        self._checks = [place for _, place in self._recorder.checks]
        self._recorder.checks.clear()
        # The tracer warns wherever a size may have become a Python number.
        self._sizes = _sizes(tensors.values()) if warned or self._checks else None
        self._flags = _flags(tensors.values()) if self._recorder.asks_requires_grad else None

    def _record(
        self, forward: Callable[..., Any], values: list[Any], slots: Sequence[Slot]
    ) -> tuple[Tensor, ...]:
        """Gives the output's tensors, the attributes that the model rebinds, and the checks."""
        held = values[len(values) - len(slots) :]
        with _holding(slots, held):
            with self._recorder:
                result = forward(*values)
            changed = [(slot, slot[0].get(slot[1]), old) for slot, old in zip(slots, held)]
        rebound = {i: new for i, (_, new, old) in enumerate(changed) if new is not old}
        self._rebound = [slots[i] for i in rebound]
        leaves, self._structure = pytree.tree_flatten(result)
        leaves += rebound.values()
        for value in leaves:
            if not isinstance(value, (Tensor, *_PLAIN)):
                cause = f"a traced model cannot return a {type(value).__name__}"
                raise Error(cause, hint="wrap it in a module that returns the tensors you need")
        self._leaves = [Tensor if isinstance(value, Tensor) else value for value in leaves]
        outputs = [value for value in leaves if isinstance(value, Tensor)]
        return (*outputs, *(holds for holds, _ in self._recorder.checks))

    def serves(self, tensors: Sequence[Tensor]) -> bool:
        if self._sizes is not None and self._sizes != _sizes(tensors):
            return False
        return self._flags is None or self._flags == _flags(tensors)

    def run(self, tensors: list[Tensor]) -> Any:
        (outputs,) = self._runner(tensors + self._constants)
        found = iter(outputs)
        leaves = [next(found) if value is Tensor else value for value in self._leaves]
        for holds, place in zip(found, self._checks):
            if not holds.is_meta and not holds:
                raise frozen_value(place)
        for table, name in reversed(self._rebound):
            table[name] = leaves.pop()
        return leaves[0] if self._structure.is_leaf() else self._structure.unflatten(leaves)


def _sizes(tensors: Iterable[Tensor]) -> list[torch.Size]:
    return [tensor.shape for tensor in tensors]


def _flags(tensors: Iterable[Tensor]) -> list[bool]:
    return [tensor.requires_grad for tensor in tensors]


def _trace(function: Callable[..., Any], tensors: Sequence[Tensor]) -> Any:
    copies = [t.detach().clone().requires_grad_(t.requires_grad) for t in tensors]
    # Whether a tensor is a leaf decides whether the model may write it.
    copies = [copy if t.is_leaf else copy.clone() for copy, t in zip(copies, tensors)]
    devices = list({tensor.device for tensor in tensors if tensor.is_cuda})
    try:
        with using_torchscript(), torch.random.fork_rng(devices):
            traced = torch.jit.trace(function, tuple(copies), check_trace=False)  # type: ignore[no-untyped-call]
    except RuntimeError as error:
        for sign, cause, hint in _TRACER_FAILURES:
            if sign in str(error):
                raise Error(cause, hint=hint) from None
        raise
    return traced.inlined_graph


@contextmanager
def _holding(slots: Sequence[Slot], values: Sequence[Any]) -> Iterator[None]:
    originals = [table[name] for table, name in slots]
    try:
        for (table, name), value in zip(slots, values):
            table[name] = value
        yield
    finally:
        for (table, name), value in zip(slots, originals):
            table[name] = value


@contextmanager
def _warnings_of_tracer() -> Iterator[list[str]]:
    """Collects them. The model's other warnings are passed on."""
    found: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", torch.jit.TracerWarning)  # type: ignore[attr-defined]
        yield found
    for warning in caught:
        if warning.category is not torch.jit.TracerWarning:  # type: ignore[attr-defined]
            warnings.warn_explicit(
                warning.message, warning.category, warning.filename, warning.lineno
            )
        elif not warning.filename.startswith(torch.__path__[0]):
            found.append(str(warning.message))
