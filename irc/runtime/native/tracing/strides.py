"""Views whose strides NumPy works out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from irc.runtime.native.tracing.numbers import known
from irc.runtime.native.tracing.recording import Recorder
from irc.runtime.native.views import Role, View

_ANCHOR = np.zeros(1, np.uint8)


def restride(view: View, change: Callable[[Any], Any]) -> View:
    """The view that NumPy makes. It works on an array whose elements are never read."""
    changed = change(as_strided(_ANCHOR, view.shape, view.strides))
    shift = changed.ctypes.data - _ANCHOR.ctypes.data if changed.size else 0
    return view.restrided(changed.shape, changed.strides, shift)


def _stand_in(out: Recorder, self: View) -> View:
    copy = out.dense(self)
    copy.buffer.role = Role.STAND_IN
    return copy


def reshape(out: Recorder, self: View, shape: Any) -> View:
    sizes = known(out, shape)
    try:
        return restride(self, lambda array: array.reshape(sizes, copy=False))
    except ValueError:
        return restride(_stand_in(out, self), lambda array: array.reshape(sizes, copy=False))
