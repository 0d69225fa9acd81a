"""What every analysis asks: which node makes a value, and where values travel."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from irc.ir.nodes import Node, Value, walk
from irc.ir.op import IF

_T = TypeVar("_T")


def definitions(nodes: Iterable[Node]) -> dict[Value, Node]:
    """The node that gives each result, at any depth."""
    return {value: node for node in walk(nodes) for value in node.outputs}


def defined_in(nodes: Iterable[Node]) -> list[Value]:
    """Every result and block parameter under the nodes, in the order of the text."""
    defined: list[Value] = []
    for node in walk(nodes):
        defined += node.outputs
        for block in node.blocks:
            defined += block.inputs
    return defined


def flows(node: Node) -> Iterator[tuple[Value, Value]]:
    """Each value that a branch or a loop hands on, with the value that receives it."""
    if node.op is IF:
        for block in node.blocks:
            yield from zip(block.outputs, node.outputs)
    else:
        (body,) = node.blocks
        params = body.inputs[1:]
        yield from zip(node.inputs[2:], params)
        yield from zip(body.outputs[1:], params)
        yield from zip(params, node.outputs)


def grouped(edges: Iterable[tuple[Value, Value]]) -> defaultdict[Value, list[Value]]:
    """The targets of each source."""
    targets: defaultdict[Value, list[Value]] = defaultdict(list)
    for source, target in edges:
        targets[source].append(target)
    return targets


def closure(starts: Iterable[_T], following: Callable[[_T], Iterable[_T]]) -> set[_T]:
    """The starts, and all that `following` leads to from them."""
    found = set(starts)
    pending = list(found)
    while pending:
        for item in following(pending.pop()):
            if item not in found:
                found.add(item)
                pending.append(item)
    return found
