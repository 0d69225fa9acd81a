"""Computes small tensors that depend only on sizes, such as a trace's arithmetic on them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from irc.ir.nodes import Node
from irc.ir.op import Sharing
from irc.runtime.native.tracing.callbacks import kernel_of, substituted
from irc.runtime.native.tracing.lessons import Lessons
from irc.runtime.native.tracing.storage import leaves
from irc.runtime.native.views import Buffer, View, constant

_LARGEST = 1 << 20


class Constants:
    """It learns of a site that its tensor is `written`, and so cannot be a constant."""

    def __init__(self, lessons: Lessons) -> None:
        self.lessons = lessons
        self._sites: dict[Buffer, Any] = {}

    def fold(self, node: Node, given: list[Any], site: Any) -> Any:
        """The op's result, or `NotImplemented`."""
        op, views = node.op, leaves(given)
        for position in op.writes:
            if given[position].buffer in self._sites:
                self.lessons.learn("written", self._sites[given[position].buffer])
        if not op.pure or op.query or op.sharing is Sharing.VIEW or len(node.outputs) != 1:
            return NotImplemented
        if not all(view.is_known for view in views):
            return NotImplemented
        if node.kind == "aten::full" and given[0] or ("written", site) in self.lessons.facts:
            return NotImplemented
        if math.prod(map(math.prod, {view.shape for view in views})) > _LARGEST:
            return NotImplemented
        with np.errstate(all="ignore"):
            result = kernel_of(node)(*substituted(given, View.values))
        if node.outputs[0].type.kind != "Tensor":
            return result
        view = constant(result)
        self._sites[view.buffer] = site
        return view
