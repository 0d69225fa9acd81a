"""What a reference to a tensor on the heap is, and the scripts that work on one."""

from __future__ import annotations

from typing import Any

from irc.ir import types
from irc.script import Tensor, aten, internal

# A tuple: the slot with the values, the positions, and the slot with the history. The two slots
# differ for a detached tensor, which shares the values alone.
Reference = Any
TYPE = types.tuple_of((types.INT, types.TENSOR, types.INT))


def allocate(heap: list[Tensor], tensor: Tensor) -> Any:
    positions = aten.arange(tensor.numel(), device=tensor.device).reshape(tensor.size())
    return internal.append(heap, tensor.flatten().clone()), (len(heap), positions, len(heap))


def detach(heap: list[Tensor], reference: Reference) -> Any:
    slot, positions, _ = reference
    return internal.append(heap, heap[slot].detach()), (slot, positions, len(heap))


def load(heap: list[Tensor], reference: Reference) -> Tensor:
    slot, positions, history = reference
    tensor = heap[slot][positions]
    return tensor if history == slot else internal.overwrite(heap[history][positions], tensor)


def store(heap: list[Tensor], reference: Reference, value: Tensor) -> list[Tensor]:
    slot, positions, history = reference
    old = heap[slot][positions]
    new = internal.put(old.detach(), value, False, "")
    if history != slot:
        heap[history] = heap[history].index_put([positions], new)
        new = internal.overwrite(old, new)
    heap[slot] = heap[slot].index_put([positions], new)
    return heap


def is_strided(positions: Tensor) -> bool:
    """Whether each dimension has one stride: a reshape is a view exactly if its result has."""
    strided = True
    for dim in range(positions.dim()):
        if positions.size(dim) > 1 and positions.numel() > 0:
            steps = positions.slice(dim, 1, None) - positions.slice(dim, None, -1)
            strided = strided and bool((steps == steps.flatten()[0]).all())
    return strided


def is_contiguous(positions: Tensor) -> bool:
    flat = positions.flatten()
    return bool((flat[1:] - flat[:-1] == 1).all())
