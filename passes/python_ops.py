"""Python ops that a user has given a rule become ordinary nodes.

The text of a `^Name` node has one result, and holds the arguments of an `autograd.Function` that
are not tensors as Python text. Its rule is declared as `python::Name`, which takes all of them as
operands and may have several results.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from itertools import combinations
from typing import Any

from irc.ir import types
from irc.ir.dtypes import BY_COMMON_NAME
from irc.ir.nodes import NONE, Graph, Node, Value, Values, literal
from irc.ir.op import TABLE, Op
from irc.ir.rewrite import Rewriter, rewrite
from irc.ir.schema import Parameter, Schema


def declared_name(name: str) -> str:
    """The name under which the table holds an op."""
    return "python::" + re.sub(r"\W", "_", name[1:]) if name.startswith("^") else name


def bind_python_ops(graph: Graph) -> Graph:
    def visit(node: Node, out: Rewriter) -> Sequence[Value]:
        overloads = TABLE.overloads(declared_name(node.kind)) if node.kind[0] == "^" else ()
        return _bound(node, overloads, out) if overloads else out.keep(node)

    return rewrite(graph, visit)


def _bound(node: Node, overloads: Sequence[Op], out: Rewriter) -> Values:
    operands = [value for value in node.inputs if not value.type.is_object]
    text = node.attr("arguments").text
    for op in overloads:
        assert op.schema
        found = _arrangements(op.schema, operands, text) if not op.writes else []
        if len(found) == 1:
            break
    else:
        given = ", ".join(value.type.erased.text for value in operands)
        raise node.error(
            f"the rule for {node.kind} does not take the operands ({given})"
            + f" and the other arguments ({text})" * bool(text),
            "give it a parameter for each, and annotate those that are not tensors: `scale: float`",
        )
    packed = len(node.outputs) == 1 and node.outputs[0].type.kind == "Tuple"
    like = node.outputs
    if packed:
        like = tuple(Value(type_, like[0].name) for type_ in like[0].type.args)
    declared = [result.type for result in op.schema.results]
    if [value.type.erased for value in like] != declared:
        cause = f"{node.kind} gives {node.outputs[0].type.erased}, but its rule gives {declared}"
        raise node.error(cause, "declare it with a schema: '^Name(Tensor x) -> (Tensor, Tensor)'")
    results = out.add(op, found[0], like)
    return (out.make_tuple(results, like[0].name),) if packed else results


def _arrangements(schema: Schema, operands: list[Value], text: str) -> list[Values]:
    """Each way to deal the operands and the arguments in the text out to the parameters. The text
    does not say how they were interleaved, nor which optional tensor a None stood for."""
    if not text:
        return [tuple(operands)] if schema.accepts([v.type for v in operands]) else []
    parameters, arguments = schema.parameters, _split(text)
    found = []
    for places in combinations(range(len(parameters)), len(arguments)):
        written = dict(zip(places, arguments))
        rest = iter(operands)
        inputs = [
            _constant(written[i], parameter) if i in written else next(rest, None)
            for i, parameter in enumerate(parameters)
        ]
        values = tuple(value for value in (*inputs, *rest) if value)
        if None not in inputs and schema.accepts([value.type for value in values]):
            found.append(values)
    return found


def _split(text: str) -> list[str]:
    """Strings are printed without quotes, so the text need not be Python."""
    return re.split(r", (?![^(\[]*[)\]])", text)


def _constant(text: str, parameter: Parameter) -> Value | None:
    wanted = types.required(parameter.type)
    if text == "None":
        return NONE if parameter.type.kind == "Optional" else None
    if wanted.holds_tensor or types.is_variable(wanted):
        return None
    if wanted.kind == "str":
        return literal(text)
    try:
        value = _python_value(text)
        if wanted.kind == "List":
            items = [float(item) if wanted.item is types.FLOAT else item for item in value]
            return literal(items, None if items else wanted)
        return literal(float(value) if wanted is types.FLOAT else value)
    except (KeyError, SyntaxError, TypeError, ValueError):
        return None


def _python_value(text: str) -> Any:
    if text in ("inf", "-inf", "nan"):
        return float(text)
    if text.startswith("torch.Size("):
        return ast.literal_eval(text.removeprefix("torch.Size"))
    if text.startswith("torch."):
        return int(BY_COMMON_NAME[text.removeprefix("torch.")])
    return ast.literal_eval(text)
