"""The stated limits, and the interpreter settings that work at those sizes needs."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

MAX_NESTING = 500  # Blocks within blocks.
MAX_TYPE_NESTING = 1000
MAX_TEXT_BYTES = 1 << 30
_FRAMES_PER_BLOCK = 20


@contextmanager
def compiling() -> Iterator[None]:
    """Pause the garbage collector, and leave room to recurse through nested blocks.

    Graphs hold no cycles, and scanning their many small objects would double the compile time.
    """
    collecting, depth = gc.isenabled(), sys.getrecursionlimit()
    gc.disable()
    sys.setrecursionlimit(max(depth, MAX_NESTING * _FRAMES_PER_BLOCK + 2000))
    try:
        yield
    finally:
        sys.setrecursionlimit(depth)
        if collecting:
            gc.enable()
