"""Moves work out of loops."""

from __future__ import annotations

from collections import Counter, defaultdict

import attrs

from irc.runtime.native.statements import (
    Assign,
    Block,
    Product,
    Repeat,
    Statement,
    copying,
    walk,
    writes_in,
)
from irc.runtime.native.views import Buffer, Role, View, allocate

_MOST_TAPED_ELEMENTS = 1 << 26


def hoist_invariants(program: Block) -> Block:
    """Compute before a loop what is the same on every trip, such as a matrix's packed copy."""
    everywhere = writes_in(program)

    def visit(block: Block) -> set[Buffer]:
        """Gives what the block writes."""
        result: Block = []
        written: set[Buffer] = set()
        for statement in block:
            changing = {view.buffer for view in statement.targets()}
            changing.update(*map(visit, statement.blocks()))
            written |= changing
            if isinstance(statement, Repeat):
                kept = []
                for child in statement.body:
                    target = _movable_target(child)
                    if (
                        target
                        and everywhere[target] == 1
                        and changing.isdisjoint(view.buffer for view in child.reads())
                    ):
                        changing.remove(target)
                        result.append(child)
                    else:
                        kept.append(child)
                statement.body = kept
            result.append(statement)
        block[:] = result
        return written

    visit(program)
    return program


def _movable_target(statement: Statement) -> Buffer | None:
    if not isinstance(statement, (Assign, Product)) or statement.has_effect:
        return None
    buffer = statement.target.buffer
    return buffer if buffer.role in (Role.TEMPORARY, Role.STAND_IN) else None


def batch_products(program: Block) -> Block:
    """Turn a thin product that a loop only sums up, as a weight's gradient is, into one deep
    product after the loop. The loop keeps the operands on tapes."""
    uses = Counter(view.buffer for statement in walk(program) for view in statement.touches())

    def visit(block: Block) -> None:
        result: Block = []
        for statement in block:
            for inner in statement.blocks():
                visit(inner)
            result.append(statement)
            if isinstance(statement, Repeat) and not statement.sources():
                for child in list(statement.body):
                    if isinstance(child, Product) and uses[child.target.buffer] == 2:
                        result += _batched(statement, child, uses)
        block[:] = result

    visit(program)
    return program


def _batched(loop: Repeat, product: Product, uses: Counter[Buffer]) -> Block:
    """Edits the loop, and gives what must follow it."""
    trips, partial = loop.trips, product.target.buffer
    assert isinstance(trips, int)
    taped = product.left.distinct + product.right.distinct
    if taped > 2 * partial.size or taped * trips > _MOST_TAPED_ELEMENTS:
        return []
    found = _summation(loop, partial, uses)
    if found is None:
        return []
    total, (adding, following, *_) = found
    share, rest = sorted(adding.sources(), key=lambda view: view.buffer is not partial)
    operands = tuple(rest if v == adding.target else v for v in following.operands)
    shortened = (
        [] if operands == (following.target,) else [attrs.evolve(following, operands=operands)]
    )
    stores, whole = [], []
    for view in product.sources():
        compact = view.compact()
        tape = allocate(
            view.dtype, (trips, *compact.shape), [0, *(a + 1 for a in view.order())], Role.LASTING
        )
        stores.append(copying(tape.selected(0, loop.counter.buffer), compact))
        whole.append(tape.broadcast((trips, *view.shape)))
    edits: dict[Statement, list[Assign]] = {product: stores, adding: [], following: shortened}
    loop.body = [new for old in loop.body for new in edits.get(old, [old])]
    target = product.target.broadcast((trips, *product.target.shape))
    return [Product(target, *whole), Assign(total, "add", (total, share), total.dtype)]


def _summation(
    loop: Repeat, partial: Buffer, uses: Counter[Buffer]
) -> tuple[View, list[Assign]] | None:
    """The carry that the loop adds `partial` to and reads for nothing else, and the statements
    from that addition to the carry's update."""
    readers: dict[Buffer, list[Statement]] = defaultdict(list)
    for statement in walk(loop.body):
        for view in statement.reads():
            readers[view.buffer].append(statement)
    written = writes_in(loop.body)

    def next_step(buffer: Buffer) -> Assign | None:
        step = readers[buffer][0] if len(readers[buffer]) == 1 else None
        if not isinstance(step, Assign) or step.combine or step not in loop.body:
            return None
        plain = all(
            view.dtype == partial.dtype and not view.terms and not view.indirect
            for view in step.touches()
        )
        whole = step.target.size == step.target.buffer.size and written[step.target.buffer] == 1
        return step if plain and whole and step.operation in ("add", "copy") else None

    def chain_from(buffer: Buffer) -> list[Assign]:
        steps: list[Assign] = []
        while (step := next_step(buffer)) and (not steps or steps[-1].target in step.operands):
            steps.append(step)
            buffer = step.target.buffer
            if step.operation == "copy":
                return steps
            if uses[buffer] != 2:
                break
        return []

    steps = chain_from(partial)
    if len(steps) < 2 or len(steps[0].sources()) != 2:
        return None
    total = steps[-1].target
    cycle = chain_from(total.buffer)
    if cycle[-len(steps) :] != steps or total not in cycle[0].operands:
        return None
    return total, steps
