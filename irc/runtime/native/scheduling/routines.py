"""Cuts long blocks into routines, as LLVM's time grows with the square of a function's length."""

from __future__ import annotations

from irc.runtime.native.statements import Block, Nest, Routine, Statement, walk

_LONGEST = 600  # Statements in one function.


def cut_into_routines(program: Block) -> Block:
    _cut(program)
    return program


def _cut(block: Block) -> int:
    """Gives the number of statements that are left in the block's own function."""
    lengths = list(map(_length, block))
    while sum(lengths) > _LONGEST:
        routines, room = list[Routine](), 0
        for statement, length in zip(block, lengths):
            if length > room:
                routines.append(Routine([]))
                room = _LONGEST
            routines[-1].body.append(statement)
            room -= length
        block[:], lengths = routines, [1] * len(routines)
    return sum(lengths)


def _length(statement: Statement) -> int:
    if isinstance(statement, Nest):
        return len(list(walk([statement])))
    return 1 + sum(map(_cut, statement.blocks()))
