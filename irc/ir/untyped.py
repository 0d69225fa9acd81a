"""Types for results that the text leaves untyped."""

from __future__ import annotations

from irc.ir import op as ops
from irc.ir import types
from irc.ir.nodes import Attributes, Block, Values, literal
from irc.ir.op import Op
from irc.ir.types import Type


def guess_types(
    op: Op, inputs: Values, attrs: Attributes, blocks: tuple[Block, ...]
) -> tuple[Type, ...]:
    """The types of a node's leading results. The parser takes the others to be tensors."""
    given = [value.type.erased for value in inputs]
    if op.schema:
        return op.schema.result_types(given)
    if op is ops.CONSTANT:
        value = dict(attrs).get("value")
        plain = value is None or isinstance(value, (int, float, str))
        return (literal(value).type,) if plain else ()
    if op is ops.IF and len(blocks) == 2:
        pairs = zip(blocks[0].outputs, blocks[1].outputs)
        return tuple(types.join(a.type.erased, b.type.erased) for a, b in pairs)
    if op is ops.LOOP:
        return tuple(given[2:])
    if op is ops.LIST and given:
        return (types.list_of(types.join_all(given)),)
    if op is ops.TUPLE:
        return (types.tuple_of(given),)
    if op is ops.TUPLE_UNPACK and given:
        return given[0].args
    return ()
