"""Every in-place and `out=` form that PyTorch has for one of our ops, on that op's samples."""

import pytest
import torch
from support.engines import ENGINES, assert_same, leaves, tolerance_for, tree_map
from support.samples import Call, bind, declared_ops, graph_text, sample_texts, type_of

from irc.ir.op import TABLE, Op, Sharing
from irc.ir.schema import parse_schema


def forms(op):
    """PyTorch's schemas that take the parameters of `op`, and write its results."""
    own = [(p.name, p.type) for p in op.schema.parameters]
    options = {"dtype", "layout", "device", "pin_memory"}  # A factory takes these from `out`.
    for name in (op.name, f"{op.name}_"):
        for theirs in torch._C._jit_get_schemas_for_operator(name):
            outs = sum(argument.is_out for argument in theirs.arguments)
            if not (outs == len(op.schema.results) if name == op.name else theirs.is_mutable):
                continue
            if "Dimname" in str(theirs) or "complex" in str(theirs).partition("(")[2]:
                continue
            schema = parse_schema(str(theirs))
            taken = [(p.name, p.type) for p in schema.parameters[: len(schema.parameters) - outs]]
            if taken in (own, [pair for pair in own if outs and pair[0] not in options]):
                yield schema, outs


FORMS = [
    pytest.param(op, schema, outs, id=f"{schema.name}.{schema.overload}")
    for op in declared_ops()
    if op.samples and not op.writes and op.sharing is not Sharing.VIEW
    if all(result.type.kind == "Tensor" for result in op.schema.results)
    for schema, outs in forms(op)
    if schema.overload != "unary_out"  # In text, `max(x, out)` is the maximum of two tensors.
    if not op.name.startswith("aten::as_strided")  # Refused: they depend on strides.
]


def copies(args):
    return tree_map(torch.clone, args)


def writing_calls(op, schema, outs):
    for plain in filter(None, (bind(op, text) for text in sample_texts(op))):
        results = plain.eager(*copies(plain.args))
        named = dict(zip((p.name for p in op.schema.parameters), plain.args))
        args = [named[p.name] for p in schema.parameters[: len(schema.parameters) - outs]]
        args += [torch.zeros(result.shape, dtype=result.dtype) for result in results[:outs]]
        call = Call(Op(name=schema.name, schema=schema), plain.text, args)
        try:
            after = copies(args)
            want = call.eager(*after)
        except RuntimeError:  # The result does not fit the operand.
            continue
        if op.name == "aten::binary_cross_entropy":  # Its `out=` form reduces only one element.
            want, after[-1] = results, results[0]
        if [t.shape for t in leaves(after)] == [t.shape for t in leaves(args)]:
            yield call, want, after


@pytest.mark.parametrize(("op", "schema", "outs"), FORMS)
def test_form(op, schema, outs):
    assert TABLE.resolve(schema.name, [p.type for p in schema.parameters]).writes
    if op.random or "empty" in op.name:
        return
    for call, want, after in writing_calls(op, schema, outs):
        given = [type_of(arg, p.type) for arg, p in zip(call.args, schema.parameters)]
        assert TABLE.resolve(schema.name, given).writes
        text, args = graph_text(call, generic=False)
        args = copies(args)
        got, tolerance = ENGINES["numpy"](text)(*args), tolerance_for(want, args)
        assert_same(got, want, tolerance, call.text)
        assert_same(leaves(args), leaves(after), tolerance, f"{call.text}: operands afterwards")
