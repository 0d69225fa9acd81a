"""Runs the NumPy and native back ends on the memory of CPU tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from irc.errors import Error
from irc.runtime.numpy.kernels.draws import manual_seed
from irc.torch.structures import mapped


def on_tensors(
    function: Callable[..., tuple[Any, ...]], saved: int, given: int, draws: bool
) -> Callable[..., Sequence[Any]]:
    """What is saved stays as arrays: the first `saved` arguments, and results past `given`."""

    def call(*args: Any) -> Sequence[Any]:
        if draws:  # PyTorch's seed then decides the numbers here too.
            manual_seed(int(torch.randint(2**62, ())))
        arrays = [mapped(as_array, value) for value in args[saved:]]
        results = function(*args[:saved], *arrays)
        owners = {id(_owner(array)) for array in arrays if type(array) is np.ndarray}

        def as_tensor(value: Any) -> Any:
            if type(value) is not np.ndarray:
                return value
            # PyTorch could not know that two tensors share memory, and has no negative strides.
            owner = id(_owner(value))
            if owner in owners or min(value.strides, default=0) < 0:
                return torch.from_numpy(value.copy())
            owners.add(owner)
            return torch.from_numpy(value)

        return [*[mapped(as_tensor, value) for value in results[:given]], *results[given:]]

    return call


def as_array(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    try:
        return value.detach().numpy()
    except (TypeError, RuntimeError) as error:
        cause = f"NumPy cannot hold a {value.dtype} tensor on {value.device}"
        raise Error(cause, hint='only backend="torch" takes every dtype and device') from error


def _owner(array: Any) -> Any:
    while type(array.base) is np.ndarray:
        array = array.base
    return array
