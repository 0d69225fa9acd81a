"""What a traced program is made of. Run-time numbers are buffers of one element."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum
from typing import Any, TypeAlias

import attrs
import numpy as np

from irc.runtime.native.views import DOUBLE, FLOAT, INT, Buffer, Dtype, View

Operand: TypeAlias = "View | np.generic"
Block: TypeAlias = "list[Statement]"

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
FUNCTIONS = frozenset(
    "exp expm1 log log1p log2 log10 sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh "
    "atanh erf erfc hypot".split()
)
CHECKING = frozenset({"index", "room", "floor_divide", "remainder"})  # Operations that can fail.
_LONGEST_FLOAT_SUM = 256
PART = Buffer(INT, 1)  # Which share of a parallel loop is being run.


class Status(IntEnum):
    DONE = 0
    FAILED = 1  # The NumPy back end runs the call again, and says what is wrong.
    FULL = 2  # A list outgrew the room that was guessed for it.
    RAISED = 3  # Python has an exception to raise, such as that of Ctrl-C.


@attrs.define(eq=False)
class Statement:
    def sources(self) -> Sequence[View]:
        return ()

    def targets(self) -> Sequence[View]:
        return ()

    def blocks(self) -> Sequence[Block]:
        return ()

    def reads(self) -> list[View]:
        sources = self.sources()
        return [*sources, *[v for view in (*sources, *self.targets()) for v in view.addressing()]]

    def touches(self) -> list[View]:
        return [*self.reads(), *self.targets()]

    def change_views(self, change: Callable[[View], View]) -> None:
        for field in attrs.fields(type(self)):
            value = getattr(self, field.name)
            if isinstance(value, View):
                setattr(self, field.name, change(value))
            elif isinstance(value, tuple):
                setattr(
                    self,
                    field.name,
                    tuple([change(v) if isinstance(v, View) else v for v in value]),
                )

    @property
    def has_effect(self) -> bool:
        return False


@attrs.define(eq=False)
class Assign(Statement):
    """`target = operation(operands)` for each element. All its views have one shape."""

    target: View
    operation: str
    operands: tuple[Operand, ...]
    dtype: Dtype  # What the operands are cast to.
    combine: str | None = None  # Merges the value into the target, which may then be broadcast.
    starts: bool = False  # Whether the target must first be set to the identity of `combine`.
    waits_for: frozenset[Buffer] = frozenset()  # Not worth running before these are written.

    def sources(self) -> Sequence[View]:
        return [operand for operand in self.operands if isinstance(operand, View)]

    def targets(self) -> Sequence[View]:
        return (self.target,)

    @property
    def has_effect(self) -> bool:
        return self.operation in CHECKING

    def mapped(self, change: Callable[[View], View]) -> Assign:
        operands = tuple([change(v) if isinstance(v, View) else v for v in self.operands])
        return attrs.evolve(self, target=change(self.target), operands=operands)


def copying(target: View, source: Operand) -> Assign:
    return Assign(target, "copy", (source,), target.dtype)


def gathered_in(combine: str, dtype: Dtype, count: int) -> Dtype:
    """Long sums of float32 are gathered in float64."""
    return DOUBLE if combine == "add" and dtype == FLOAT and count > _LONGEST_FLOAT_SUM else dtype


def identity(combine: str, dtype: Dtype) -> Any:
    if combine in ("add", "mul"):
        return dtype.type(combine == "mul")
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).min if combine == "maximum" else np.iinfo(dtype).max)
    highest = combine == "minimum"
    return dtype.type(highest if dtype.kind == "b" else np.inf if highest else -np.inf)


@attrs.define(eq=False)
class Product(Statement):
    """`target = left * right`, summed along the axes that the target is broadcast along."""

    target: View
    left: View
    right: View

    def sources(self) -> Sequence[View]:
        return (self.left, self.right)

    def targets(self) -> Sequence[View]:
        return (self.target,)


@attrs.define(eq=False)
class Tiles(Product):
    """A product whose last two axes fit in registers. `tiling` says what `kinds` spells."""

    kinds: str
    adds: bool  # Whether the target already holds a part of the sum.
    parallel: bool


@attrs.define(eq=False)
class Transposition(Statement):
    """A copy whose last two axes are a square. The source is dense along the first of them, and
    the target along the second."""

    target: View
    source: View
    parallel: bool

    def sources(self) -> Sequence[View]:
        return (self.source,)

    def targets(self) -> Sequence[View]:
        return (self.target,)


@attrs.define(eq=False)
class Call(Statement):
    """Calls Python with an array for each source and target."""

    function: Callable[..., None]
    given: tuple[View, ...]
    results: tuple[View, ...]
    random: bool

    def sources(self) -> Sequence[View]:
        return self.given

    def targets(self) -> Sequence[View]:
        return self.results

    @property
    def has_effect(self) -> bool:
        return True


@attrs.define(eq=False)
class Fail(Statement):
    unless: View | None = None

    def sources(self) -> Sequence[View]:
        return (self.unless,) if self.unless else ()

    @property
    def has_effect(self) -> bool:
        return True


@attrs.define(eq=False)
class Branch(Statement):
    condition: View
    then: Block
    otherwise: Block

    def sources(self) -> Sequence[View]:
        return (self.condition,)

    def blocks(self) -> Sequence[Block]:
        return (self.then, self.otherwise)


@attrs.define(eq=False)
class Repeat(Statement):
    counter: View
    trips: int | View
    condition: View | None  # Read before each trip.
    body: Block

    def sources(self) -> Sequence[View]:
        return [view for view in (self.trips, self.condition) if isinstance(view, View)]

    def targets(self) -> Sequence[View]:
        return (self.counter,)

    def blocks(self) -> Sequence[Block]:
        return (self.body,)


@attrs.define(eq=False)
class Nest(Statement):
    """One loop over the next axis of the assignments in it."""

    extent: int
    body: Block
    parallel: bool = False

    def blocks(self) -> Sequence[Block]:
        return (self.body,)


@attrs.define(eq=False)
class Routine(Statement):
    """A part of a long block, in a function of its own."""

    body: Block

    def blocks(self) -> Sequence[Block]:
        return (self.body,)


def walk(block: Iterable[Statement]) -> Iterator[Statement]:
    pending = list(block)[::-1]
    while pending:
        yield (statement := pending.pop())
        for inner in reversed(statement.blocks()):
            pending += reversed(inner)


def writes_in(block: Iterable[Statement]) -> Counter[Buffer]:
    return Counter(view.buffer for statement in walk(block) for view in statement.targets())
