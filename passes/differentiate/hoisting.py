"""Moves to forward the pointwise work of backward that reads no gradient.

The cut then sees all of the joint graph that it could divide: it may save `x > 0` in place of `x`.
What it does not save goes back to backward.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from irc.ir.dtypes import DType
from irc.ir.nodes import Block, Constant, Node, Value
from irc.ir.op import IF
from irc.passes.differentiate.facts import Facts
from irc.passes.differentiate.masks import with_mask_shown
from irc.passes.differentiate.reverse import MIRRORS


class Hoister:
    def __init__(self, facts: Facts, results: Sequence[Value]) -> None:
        """The `results` of backward stay in it, even those that read no gradient."""
        self._results = set(results)
        self.joining: defaultdict[Block, list[Node]] = defaultdict(list)  # By forward block.
        self.hoisted: set[Value] = set()
        self._forward = facts.depth

    def remaining(self, nodes: Sequence[Node], home: Block, certain: bool = True) -> list[Node]:
        """What stays of backward nodes. `certain` says that they run whenever `home` has."""
        left = []
        for whole in nodes:
            for node in with_mask_shown(whole):
                if node.blocks:
                    left.append(self._enter(node, home))
                elif self._can_hoist(node, certain):
                    self.joining[home].append(node)
                    self.hoisted.update(node.outputs)
                else:
                    left.append(node)
        return left

    def _enter(self, node: Node, home: Block) -> Node:
        mirrored = node.attr(MIRRORS)
        if not mirrored and node.op is not IF:
            return node
        homes = mirrored.blocks if mirrored else (home, home)
        return node.with_blocks(
            Block(b.inputs, tuple(self.remaining(b.nodes, at, bool(mirrored))), b.outputs)
            for b, at in zip(node.blocks, homes)
        )

    def _can_hoist(self, node: Node, certain: bool) -> bool:
        if not (node.op.pointwise and node.op.pure and self._results.isdisjoint(node.outputs)):
            return False
        operands = [value for value in node.inputs if not isinstance(value, Constant)]
        if not all(value in self._forward or value in self.hoisted for value in operands):
            return False
        # Out from under a test of backward's own comes only a mask of one tensor: it cannot fail.
        single = sum(value.type.holds_tensor for value in operands) == 1
        return certain or (single and node.outputs[0].type.dtype is DType.Bool)
