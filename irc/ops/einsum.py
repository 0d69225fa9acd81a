"""Einstein summation. The equation is read at compile time, but ranks need not be known.

Each operand is first put in a canonical form: the dimensions of its ellipsis lead, and no label
repeats. Labels are then counted from the back, and the ellipsis broadcasts as a batch does.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from string import ascii_letters
from typing import Any, NamedTuple

from irc.ir import types
from irc.ir.builder import Builder
from irc.ir.emitter import UNKNOWN, constant
from irc.ir.nodes import NONE, ONE, Value, Values
from irc.ir.op import Sharing
from irc.ir.types import Type, tensor
from irc.ops.inference import of_rank
from irc.ops.registry import rule
from irc.script import Rule, Tensor, macro, original
from irc.script.calls import call_op

_DOTS = "."  # An ellipsis, as one character of a term.


class _Equation(NamedTuple):
    terms: list[str]
    output: str


class _Operand(NamedTuple):
    """A tensor in canonical form. Any dimensions before the labelled ones are an ellipsis."""

    value: Value
    labels: str

    def dim(self, label: str) -> int:
        return self.labels.index(label) - len(self.labels)


def _parse(text: str) -> _Equation | None:
    """None if the equation is malformed."""
    left, arrow, output = text.replace(" ", "").replace("...", _DOTS).partition("->")
    counts = Counter(left.replace(",", ""))
    if not arrow:
        once = sorted(label for label, count in counts.items() if count == 1 and label != _DOTS)
        output = _DOTS * (_DOTS in counts) + "".join(once)
    terms = left.split(",")
    valid = (
        set(counts) <= set(ascii_letters + _DOTS)
        and "." not in text.replace("...", "")
        and all(term.count(_DOTS) < 2 for term in terms)
        and all(label in counts for label in _labels(output))
        and len(set(output)) == len(output)
    )
    return _Equation(terms, output) if valid else None


def _labels(term: str) -> str:
    return term.replace(_DOTS, "")


def _only(labels: str, wanted: str) -> str:
    return "".join(label for label in labels if label in wanted)


def _without(labels: str, unwanted: str) -> str:
    return "".join(label for label in labels if label not in unwanted)


def _call(out: Builder, name: str, *args: Any) -> Value:
    result: Value = call_op(out, f"aten::{name}", args)
    return result


def _leading_labels(term: str) -> tuple[list[int], list[int]]:
    """Where the labels before an ellipsis are, and where they are once it leads."""
    places = range(max(term.find(_DOTS), 0))
    return list(places), [place - len(_labels(term)) for place in places]


def _diagonals(term: str) -> tuple[list[tuple[int, int]], str]:
    """The pairs of dimensions whose diagonals remove repeated labels, and the labels left."""
    pairs, labels = [], _labels(term)
    while label := next((each for each in labels if labels.count(each) > 1), None):
        first = labels.index(label)
        pairs.append((first - len(labels), labels.index(label, first + 1) - len(labels)))
        labels = labels.replace(label, "", 2) + label
    return pairs, labels


def _moved(out: Builder, value: Value, source: list[int], destination: list[int]) -> Value:
    return value if source == destination else _call(out, "movedim", value, source, destination)


def _canonical(out: Builder, value: Value, term: str) -> _Operand:
    value = _moved(out, value, *_leading_labels(term))
    pairs, labels = _diagonals(term)
    for pair in pairs:
        value = _call(out, "diagonal", value, 0, *pair)
    return _Operand(value, labels)


def _arranged(out: Builder, operand: _Operand, labels: str) -> Value:
    """The tensor with its dimensions in this order, and one of size 1 for each label it lacks."""
    source = [operand.dim(label) for label in _only(labels, operand.labels)]
    value = _moved(out, operand.value, source, list(range(-len(source), 0)))
    for place, label in enumerate(reversed(labels)):
        if label not in operand.labels:
            value = _call(out, "unsqueeze", value, -1 - place)
    return value


def _summed(out: Builder, operand: _Operand, kept: str) -> _Operand:
    dims = [operand.dim(label) for label in _without(operand.labels, kept)]
    if not dims:
        return operand
    return _Operand(_call(out, "sum", operand.value, dims), _only(operand.labels, kept))


def _sizes(out: Builder, operand: _Operand, labels: str) -> Value:
    sizes = [_call(out, "size", operand.value, operand.dim(label)) for label in labels]
    return out.make_list(sizes, types.INT)


def _regrouped(out: Builder, value: Value, count: int, sizes: Value, how: str = "reshape") -> Value:
    """The tensor with new sizes in place of its last `count`."""
    batch = _call(out, "slice", _call(out, "size", value), None, -count or None)
    return _call(out, how, value, _call(out, "add", batch, sizes))


def _contracted(out: Builder, left: _Operand, right: _Operand, kept: str) -> _Operand:
    """The product of two operands, summed over the labels that are not `kept`."""
    left, right = _summed(out, left, kept + right.labels), _summed(out, right, kept + left.labels)
    shared = _only(left.labels, right.labels)
    batch, inner = _only(shared, kept), _without(shared, kept)
    rows, columns = _without(left.labels, shared), _without(right.labels, shared)
    labels = batch + rows + columns
    if not inner:
        factors = _arranged(out, left, labels), _arranged(out, right, labels)
        return _Operand(_call(out, "mul", *factors), labels)
    inner_sizes = out.call("prim::BroadcastSizes", *(_sizes(out, x, inner) for x in (left, right)))
    depth = _product(out, [_call(out, "__getitem__", inner_sizes, i) for i in range(len(inner))])

    def matrices(operand: _Operand, outer: str) -> Value:
        value = _arranged(out, operand, batch + outer + inner)
        value = _regrouped(out, value, len(inner), inner_sizes, "expand")
        count = _product(out, out.unpack(_sizes(out, operand, outer), len(outer)))
        return _regrouped(out, value, len(outer + inner), out.make_list([count, depth]))

    product = _call(out, "matmul", matrices(left, rows), _call(out, "mT", matrices(right, columns)))
    sizes = _call(out, "add", _sizes(out, left, rows), _sizes(out, right, columns))
    return _Operand(_regrouped(out, product, 2, sizes), labels)


def _product(out: Builder, sizes: Sequence[Value]) -> Value:
    total: Value = ONE
    for size in sizes:
        total = out.call("aten::mul", total, size)
    return total


def _connected_order(terms: Sequence[str]) -> Iterator[int]:
    """Each next operand shares the most labels with those before, which avoids outer products."""
    waiting, seen = list(range(len(terms))), set[str]()
    while waiting:
        index = max(waiting, key=lambda i: len(seen.intersection(_labels(terms[i]))))
        waiting.remove(index)
        seen.update(terms[index])
        yield index


def _with_equation(function: Callable[..., Value]) -> Any:
    """A macro whose first arguments are a parsed equation and one tensor for each of its terms."""

    def parsed(out: Builder, text: Value, tensors: Value, *rest: Value) -> Value:
        if constant(text) is UNKNOWN:
            out.fail("the equation of einsum must be a constant", "builtins.NotImplementedError")
        elif (equation := _parse(constant(text))) is None:
            out.fail(f"the equation '{constant(text)}' of einsum is malformed")
        else:
            return function(out, equation, out.unpack(tensors, len(equation.terms)), *rest)
        return NONE

    return macro(parsed)


@_with_equation
def _evaluate(out: Builder, equation: _Equation, tensors: Values) -> Value:
    terms, output = equation
    total, *others = (_canonical(out, tensors[i], terms[i]) for i in _connected_order(terms))
    for position, other in enumerate(others, 1):
        kept = output + "".join(later.labels for later in others[position:])
        total = _contracted(out, total, other, kept)
    labels = _labels(output)
    result = _arranged(out, _summed(out, total, labels), labels)
    if _DOTS in output:
        return _moved(out, result, *_leading_labels(output)[::-1])
    if any(_DOTS in term for term in terms):
        return _call(
            out, "_grad_sum_to_size", result, _sizes(out, _Operand(result, labels), labels)
        )
    return result


def _canonical_size(out: Builder, value: Value, term: str) -> Value:
    """The size of an operand's canonical form, without the need to save the operand."""
    size, labels = _call(out, "size", value), _diagonals(term)[1]
    before, dots, after = term.partition(_DOTS)
    if term.lstrip(_DOTS) == labels:
        return size
    dims = [before.index(x) if x in before else after.index(x) - len(after) for x in labels]
    sizes = out.make_list([_call(out, "size", value, dim) for dim in dims], types.INT)
    batch = _call(out, "slice", size, len(before), -len(after) or None)
    return _call(out, "add", batch, sizes) if dots else sizes


def _gradient(out: Builder, term: str, value: Value, others: list[tuple[str, Value]]) -> Value:
    """An operand's gradient is the einsum of the `others`: the result's gradient, and the rest."""
    others = [others[i] for i in _connected_order([each for each, _ in others])]
    sources = ",".join(each for each, _ in others)
    pairs, labels = _diagonals(term)
    reached = _only(labels, sources)
    text = f"{sources}->{_only(term, _DOTS)}{reached}".replace(_DOTS, "...")
    grad = _call(out, "einsum", text, out.make_list([each for _, each in others]))
    grad, size = _arranged(out, _Operand(grad, reached), labels), _canonical_size(out, value, term)
    if _without(term, others[0][0]):  # Along a summed dimension, the others may have size 1.
        common = out.call("prim::BroadcastSizes", _call(out, "size", grad), size)
        grad = _call(out, "expand", grad, common)
    grad = _call(out, "_grad_sum_to_size", grad, size)
    for pair in reversed(pairs):
        grad = _call(out, "diag_embed", grad, 0, *pair)
    return _moved(out, grad, *_leading_labels(term)[::-1])


@_with_equation
def _gradients(out: Builder, equation: _Equation, tensors: Values, grad: Value) -> Value:
    operands = list(zip(equation.terms, tensors))
    result = equation.output, grad
    return out.make_list(
        [
            _gradient(out, term, value, [result, *operands[:i], *operands[i + 1 :]])
            for i, (term, value) in enumerate(operands)
        ]
    )


def _einsum_type(text: Value, tensors: Value, path: Value) -> Type:
    equation = None if constant(text) is UNKNOWN else _parse(constant(text))
    rank = len(equation.output) if equation and _DOTS not in equation.output else None
    dtype = tensors.type.item.dtype  # Sums of integers widen, so only a float dtype is certain.
    return tensor(dtype if dtype is not None and dtype.is_float else None, of_rank(rank))


@rule(
    "aten::einsum(str equation, Tensor[] tensors, *, int[]? path=None) -> Tensor",
    typing=_einsum_type,
    sharing=Sharing.MAYBE,
    samples="'bij,bjk->bik', [T(2, 2, 3), T(1, 3, 4)]; 'ij,jk,kl', [T(2, 3), T(3, 1), T(2, 2)]; "
    "'i,j', [T(2), T(3)]; 'ii', [T(3, 3)]; 'iji->ij', [T(2, 3, 2)]; 'ba', [T(2, 3)]; "
    "'a...b,...bc->c...', [T(2, 3, 1, 4), T(2, 4, 3)]; '...i,i...->i', [T(3, 2), T(2, 2, 1)]; "
    "'i...i,->...', [T(2, 3, 2), T()]; 'ij,jk->ik', [T(2, 0), T(0, 3)]",
)
def einsum(equation: str, tensors: list[Tensor], path: list[int] | None) -> Rule:
    def backward(grad: Tensor) -> Any:
        return _gradients(equation, tensors, grad)

    return original(), backward


@einsum.decomposition
def einsum_as_products(equation: str, tensors: list[Tensor], path: list[int] | None) -> Tensor:
    return _evaluate(equation, tensors)
