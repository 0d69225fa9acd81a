"""The cheapest set of values from which all that is needed can be computed: a minimum cut."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from irc.ir.nodes import Node, Value

_UNCUT = 1 << 30  # SciPy wraps capacities at 32 bits. All finite ones together stay below this.
# Backward holds all of a recomputed chain at once, and the flow takes a round for each length.
_LONGEST_CHAIN = 256


def to_recompute(
    nodes: Sequence[Node], needed: set[Value], cost: Callable[[Value], float]
) -> list[Node]:
    """Which of `nodes` to run again, last first. The values that they read and do not give, and
    the rest of the `needed` ones, cost least to save. Of equal choices, it takes the least work."""
    nodes = _in_short_chains(nodes)
    makers = {value: node for node in nodes for value in node.outputs}
    # A needed value that nothing can give again is paid for, whatever the cut.
    costs: dict[Value, float] = {}
    for node in _behind(nodes, needed, lambda value: cost(value) > 0):
        costs.update((value, cost(value)) for value in node.outputs)
        costs.update((v, cost(v)) for v in node.inputs if v not in makers and v not in needed)
    costs = {value: price for value, price in costs.items() if price}

    # The flow needs only what descends from a value that could be spared.
    at_stake = dict.fromkeys(value for value in costs if value not in makers)
    for node in nodes:
        if not at_stake.keys().isdisjoint(node.inputs):
            at_stake.update(dict.fromkeys(value for value in node.outputs if value in costs))
    saved = _minimum_cut(list(at_stake), costs, makers, needed) if at_stake else set()
    return _behind(nodes, needed, lambda value: value in costs and value not in saved)


def _in_short_chains(nodes: Sequence[Node]) -> list[Node]:
    length: dict[Value, int] = {}
    short = []
    for node in nodes:
        longest = max([length.get(value, 0) for value in node.inputs], default=0)
        if longest < _LONGEST_CHAIN:
            length.update(dict.fromkeys(node.outputs, longest + 1))
            short.append(node)
    return short


def _behind(
    nodes: Sequence[Node], needed: set[Value], recomputes: Callable[[Value], bool]
) -> list[Node]:
    """The nodes that it takes to give what is needed, last first."""
    wanted, found = set[Value](), []
    for node in reversed(nodes):
        if any((v in wanted or v in needed) and recomputes(v) for v in node.outputs):
            wanted.update(node.inputs)
            found.append(node)
    return found


def _minimum_cut(
    values: list[Value], costs: dict[Value, float], makers: dict[Value, Node], needed: set[Value]
) -> set[Value]:
    """The values on the forward side of the cut. Each is two vertices, with its cost between."""
    import numpy as np
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import breadth_first_order, maximum_flow

    entry = {value: 2 * i for i, value in enumerate(values)}
    source, sink = 2 * len(values), 2 * len(values) + 1
    uncut = []
    for value, vertex in entry.items():
        maker = makers.get(value)
        tails = {entry[v] + 1 for v in maker.inputs if v in entry} if maker else {source}
        uncut += [(tail, vertex) for tail in tails]
        if value in needed:
            uncut.append((vertex + 1, sink))
    prices = np.array([costs[value] for value in values])
    # Scaling by a power of two keeps equal sums equal.
    scale = 2.0 ** np.floor(np.log2(_UNCUT / 2 / prices.sum()))
    capacities = np.concatenate([np.ceil(prices * scale), np.full(len(uncut), _UNCUT)])
    edges = np.concatenate([np.arange(source).reshape(-1, 2), uncut]).astype(np.int32)
    network = csr_array((capacities.astype(np.int32), tuple(edges.T)), shape=(sink + 1,) * 2)

    unsaturated = (network - maximum_flow(network, source, sink).flow) > 0
    backward = set(breadth_first_order(unsaturated.T, sink, return_predecessors=False).tolist())
    return {value for value, vertex in entry.items() if vertex not in backward}
