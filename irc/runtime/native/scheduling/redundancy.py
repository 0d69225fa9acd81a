"""Removes work that is unused or done twice, and repeats work that is cheaper than its memory."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator

import attrs

from irc.runtime.native.statements import COMPARISONS, Assign, Block, Statement, walk, writes_in
from irc.runtime.native.views import Buffer, Role, View

_CHEAP = frozenset({"add", "sub", "mul", "neg", "maximum", "minimum", *COMPARISONS})
_GIVEN = (Role.INPUT, Role.CONSTANT)
_LARGE = 1 << 16
_LONGEST_CHAIN = 4


def without_unused(program: Block) -> Block:
    writers: dict[Buffer, list[Statement]] = defaultdict(list)
    parents: dict[Statement, Statement] = {}
    pending = []
    for statement in walk(program):
        parents.update({child: statement for block in statement.blocks() for child in block})
        for view in statement.targets():
            writers[view.buffer].append(statement)
        if statement.has_effect or any(not view.buffer.is_ours for view in statement.targets()):
            pending.append(statement)
    used: set[Statement] = set()
    while pending:
        statement = pending.pop()
        if statement not in used:
            used.add(statement)
            pending += [parents[statement]] if statement in parents else []
            for view in statement.reads():
                pending += writers.pop(view.buffer, ())
    for block in [program, *(block for statement in used for block in statement.blocks())]:
        block[:] = [statement for statement in block if statement in used]
    return program


def _renaming(names: dict[Buffer, Buffer]) -> Callable[[View], View]:
    def rename(view: View) -> View:
        if view.buffer not in names and not view.terms and not view.indirect:
            return view
        return attrs.evolve(
            view,
            buffer=names.get(view.buffer, view.buffer),
            terms=tuple([(names.get(variable, variable), step) for variable, step in view.terms]),
            indirect=view.indirect and rename(view.indirect),
        )

    return rename


def _defined(statement: Statement, writes: Counter[Buffer]) -> Buffer | None:
    """The temporary that this assignment alone writes."""
    if not isinstance(statement, Assign) or statement.target.terms or statement.target.indirect:
        return None
    buffer = statement.target.buffer
    return buffer if writes[buffer] == 1 and buffer.role is Role.TEMPORARY else None


def merge_duplicates(program: Block) -> Block:
    """Known sizes show many assignments to be equal that were not in the graph."""
    writes, names = writes_in(program), dict[Buffer, Buffer]()
    rename = _renaming(names)
    versions: Counter[Buffer] = Counter()

    def visit(block: Block) -> None:
        seen: dict[Hashable, Buffer] = {}
        kept = []
        for statement in block:
            statement.change_views(rename)
            for inner in statement.blocks():
                visit(inner)
            if isinstance(statement, Assign) and (buffer := _defined(statement, writes)):
                key = (
                    (statement.operation, statement.dtype, statement.combine),
                    (buffer.dtype, buffer.size, statement.target.shape, statement.target.strides),
                    *[v if isinstance(v, View) else v.tobytes() for v in statement.operands],
                    *[versions[view.buffer] for view in statement.reads()],
                )
                if seen.setdefault(key, buffer) is not buffer:
                    names[buffer] = seen[key]
                    continue
            versions.update(view.buffer for view in statement.targets())
            kept.append(statement)
        block[:] = kept

    visit(program)
    return program


def recompute_cheap(program: Block) -> Block:
    """Give each reader of a cheap result, such as `x - mean`, its own copy of the assignment.
    Fused into the reader, it saves writing a large tensor, and reads no more than before."""
    writes = writes_in(program)
    recipes: dict[Buffer, tuple[Assign, int]] = {}  # With the length of the chain that it ends.
    result: Block = []

    def needs(reader: Assign) -> Iterator[View]:
        for view in reader.reads():
            yield from needs(recipes[view.buffer][0]) if view.buffer in recipes else [view]

    def supply(reader: Assign) -> None:
        names = {}
        for buffer in dict.fromkeys(view.buffer for view in reader.sources()):
            if buffer in recipes:
                names[buffer] = Buffer(buffer.dtype, buffer.size)
                again = recipes[buffer][0].mapped(_renaming(names))
                again.waits_for = reader.waits_for | {v.buffer for v in needs(reader)}
                supply(again)
        reader.change_views(_renaming(names))
        result.append(reader)

    for statement in program:
        if not isinstance(statement, Assign):
            result.append(statement)
            continue
        buffer, sources = _defined(statement, writes), statement.sources()
        if (
            buffer
            and buffer.size >= _LARGE
            and statement.operation in _CHEAP
            and not statement.combine
        ):
            large = {view.buffer for view in sources if view.distinct * 8 > buffer.size}
            steady = all(
                writes[v.buffer] == (v.buffer.role not in _GIVEN) for v in statement.reads()
            )
            chain = 1 + sum(recipes[view.buffer][1] for view in sources if view.buffer in recipes)
            if len(large) <= 1 and steady and chain <= _LONGEST_CHAIN:
                recipes[buffer] = attrs.evolve(statement), chain
        supply(statement)
    return result
