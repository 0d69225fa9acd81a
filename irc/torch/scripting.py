"""A model as TorchScript compiles it, run on the live model's own attributes."""

from __future__ import annotations

import inspect
from typing import Any

import torch

from irc.errors import Error
from irc.torch.autograd import Runner
from irc.torch.capture import capture, locate, using_torchscript
from irc.torch.plan import Options


class Scripted:
    def __init__(self, model: Any, options: Options) -> None:
        is_module = isinstance(model, torch.nn.Module)
        method = _script(model, is_module)
        graph, constants = capture(method.inlined_graph, "<script>")
        self._signature = _signature(method.schema.arguments[is_module:])
        self._runner = Runner(graph, options)
        function = self._runner.function
        names = [value.name for value in function.inputs]
        # Lifting puts the attributes first and the constants last.
        self._constants = [constants[name] for name in names if name in constants]
        count = len(names) - len(self._signature.parameters) - len(self._constants)
        self._attributes = [locate(model, name) for name in names[:count]]
        self._updates = [locate(model, name) for name in function.updates]
        self._arity = len(self._signature.parameters)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != self._arity:
            bound = self._signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args = tuple(bound.arguments.values())
        attributes = [getattr(owner, name) for owner, name in self._attributes]
        result, *updates = self._runner([*attributes, *args, *self._constants])
        for (owner, name), value in zip(self._updates, updates):
            setattr(owner, name, value)
        return result


def _script(model: Any, is_module: bool) -> Any:
    try:
        with using_torchscript():
            script = torch.jit.script(model)
        return script.forward if is_module else script  # One with overloads has no `forward`.
    except Exception as error:  # The front end raises errors of many types.
        hint = "pass example_inputs, to trace it instead"
        raise Error(f"TorchScript cannot compile it: {str(error).strip()}", hint=hint) from error


def _signature(arguments: list[Any]) -> inspect.Signature:
    make = inspect.Parameter
    return inspect.Signature(
        [
            make(
                argument.name if argument.name.isidentifier() else f"argument_{position}",
                make.KEYWORD_ONLY if argument.kwarg_only else make.POSITIONAL_OR_KEYWORD,
                default=argument.default_value if argument.has_default_value() else make.empty,
            )
            for position, argument in enumerate(arguments)
        ]
    )
