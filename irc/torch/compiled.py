"""`irc.torch.compile`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Self

import attrs
import torch

from irc.errors import Error, choose
from irc.torch.plan import Options
from irc.torch.scripting import Scripted
from irc.torch.tracing import Traced

_TORCHSCRIPT = (torch.jit.ScriptModule, torch.jit.ScriptFunction)


def compile(model: Any, example_inputs: Any = None, backend: str = "torch", **options: Any) -> Any:
    """A module or a function that is called like `model`, and whose gradients `irc` computes.

    It is scripted, or traced if there are `example_inputs`: a tensor, a tuple of arguments or a
    dict of keyword arguments. The options are `recompute`, `dialect` and `static`."""
    if not callable(model) or isinstance(model, type):
        raise Error(f"compile takes a module or a function, not a {type(model).__name__}")
    if isinstance(example_inputs, str):
        raise Error(
            "the second argument is example_inputs", hint=f"write backend={example_inputs!r}"
        )
    for name in options:
        choose("option", name, list(attrs.fields_dict(Options)))
    chosen = Options(backend, **options)
    if isinstance(model, CompiledModule):
        model = model.original
    if isinstance(model, torch.nn.Module):
        return CompiledModule(model, example_inputs, chosen)
    program = _program(model, example_inputs, chosen)
    return functools.wraps(model, updated=())(lambda *args, **kwargs: program(*args, **kwargs))


def _program(model: Any, example: Any, options: Options) -> Callable[..., Any]:
    if example is None or isinstance(model, _TORCHSCRIPT):
        return Scripted(model, options)
    traced = Traced(model, options)
    if isinstance(example, dict):
        traced.trace_for((), example)
    else:
        traced.trace_for(tuple(example) if isinstance(example, (tuple, list)) else (example,), {})
    return traced


class CompiledModule(torch.nn.Module):
    """Has no state of its own: its parameters, buffers, submodules and hooks are the very tables of
    the `original`, so both have one `state_dict()`, under the same keys."""

    original: torch.nn.Module

    def __init__(self, model: torch.nn.Module, example: Any, options: Options) -> None:
        super().__init__()
        own = vars(self)
        own.update({name: vars(model)[name] for name in own.keys() & vars(model).keys()})
        for name, value in list(own.items()):
            if value is None or isinstance(value, bool):  # These must be looked up each time.
                del own[name]
        own.update(original=model, _recipe=(example, options))
        own["forward"] = _program(model, example, options)

    def __getattr__(self, name: str) -> Any:
        if name == "__deepcopy__":  # The original's own would give a copy that is not compiled.
            raise AttributeError(name)
        return getattr(self.original, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.original, name, value)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """A copy or a pickle is that of the original, compiled again."""
        return CompiledModule, (self.original, *self._recipe)

    def train(self, mode: bool = True) -> Self:
        self.original.train(mode)
        return self

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        self.original._apply(*args, **kwargs)  # type: ignore[no-untyped-call]
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.original.state_dict(*args, **kwargs)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self.original._load_from_state_dict(*args, **kwargs)
