"""Collects the types of the tensors that `irc::observe` nodes see."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from irc.ir import types
from irc.ir.types import Type
from irc.runtime.numpy.arrays import FROM_NUMPY, Array, kernel

_SEEN: ContextVar[dict[int, Type]] = ContextVar("seen")


@contextmanager
def observing() -> Iterator[dict[int, Type]]:
    """Gives a dict that fills with what all tensors at each site had in common."""
    token = _SEEN.set({})
    try:
        yield _SEEN.get()
    finally:
        _SEEN.reset(token)


@kernel("irc::observe")
def observe(self: Array, site: int) -> None:
    seen, type_ = _SEEN.get(), types.tensor(FROM_NUMPY[self.dtype], self.shape)
    seen[site] = types.join(seen.get(site, type_), type_)
