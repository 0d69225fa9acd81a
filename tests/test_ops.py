"""The one harness for operators. It checks every declaration on its own samples: its facts and
its values against PyTorch, and its derivative against PyTorch and against finite differences."""

import pytest
import torch
from support.engines import ENGINES, assert_same, in_torch, leaves, tolerance_for, tree_map
from support.samples import bind, declared_ops, graph_text, sample_texts, type_of

import irc
from irc.ir.op import Sharing
from irc.ir.schema import parse_schema
from irc.passes.specialize import specialize

OPS = declared_ops()
SAMPLED = [op for op in OPS if op.samples]
PUBLIC = [op for op in OPS if not op.name.startswith("irc::")]


def calls_of(op):
    calls = [call for text in sample_texts(op) if (call := bind(op, text))]
    assert calls, f"no sample fits {op.schema.text}"
    return calls


def repeatable_calls(op):
    """The calls that draw nothing, as `dropout` does not in evaluation."""

    def draws(call):
        before = torch.get_rng_state()
        call.eager(*copies(call.args))
        return not torch.equal(before, torch.get_rng_state())

    return [call for call in calls_of(op) if not (op.random and draws(call))]


def copies(args):
    return tree_map(lambda t: t.detach().clone(), args)


def test_every_schema_is_one_of_pytorch():
    def signature(schema):
        return [p.type for p in schema.parameters], [r.type for r in schema.results]

    strangers = []
    for op in PUBLIC:
        if op.name == "prim::tolist":  # Its schema says nothing: `(...) -> ...`.
            continue
        theirs = []
        for schema in torch._C._jit_get_schemas_for_operator(op.name):
            try:
                theirs.append(parse_schema(str(schema)))
            except irc.Error:
                continue
        if op.python or op.sharing is Sharing.HOLDS:  # These use type variables freely.
            found = any(
                len(s.parameters) == len(op.schema.parameters) or s.variadic for s in theirs
            )
        else:
            found = signature(op.schema) in map(signature, theirs)
        if not found:
            strangers.append(op.schema.text)
    assert not strangers


def test_every_tensor_op_with_a_rule_or_a_decomposition_has_samples():
    def unsampled(name):
        # PyTorch only approximates the last. test_draws.py checks it.
        return "empty" in name or name in ("aten::cuda", "aten::_standard_gamma_grad")

    def needs_samples(op):
        makes_tensors = any(result.type.holds_tensor for result in op.schema.results)
        return makes_tensors and (op.rule or op.decomposition) and not unsampled(op.name)

    assert not [op for op in PUBLIC if needs_samples(op) and not op.samples and not op.random]


@pytest.mark.parametrize("op", SAMPLED, ids=repr)
def test_facts(op):
    for call in calls_of(op):
        args = copies(call.args)
        results = call.eager(*args)
        if not op.writes:
            assert_same(args, call.args, 0, f"{call.text}: operands afterwards")
        if op.sharing is Sharing.FRESH and not op.writes:
            storages = {t.untyped_storage().data_ptr() for t in leaves(args) if t.numel()}
            for tensor in leaves(results):
                assert tensor.untyped_storage().data_ptr() not in storages, f"{call.text} aliases"
                assert not torch._debug_has_internal_overlap(tensor) == 1, f"{call.text} overlaps"
        if args and results and results[0] is args[0] and torch.is_tensor(args[0]):
            assert op.returns_self or op.writes or not op.differentiable, (
                f"{call.text} returns its operand"
            )
        if op.layout.name != "UNKNOWN" and op.sharing is Sharing.FRESH:
            assert all(t.is_contiguous() for t in leaves(results)), f"{call.text}: layout"
        if op.writes:
            continue
        graph = irc.parse(graph_text(call, generic=False)[0])
        for static in (False, True):
            for value, result in zip(specialize(graph, static=static).outputs, results):
                claimed = value.type.item if isinstance(result, list) else value.type
                if isinstance(result, list):
                    assert value.type.length in (None, len(result)), call.text
                for actual in (type_of(t, refined=True) for t in leaves(result)):
                    assert claimed.dtype in (None, actual.dtype), f"{call.text}: {claimed}"
                    assert claimed.rank in (None, actual.rank), f"{call.text}: {claimed}"
                    sizes = zip(claimed.shape or (), actual.shape)
                    assert all(a in (None, b) for a, b in sizes), f"{call.text}: {claimed}"


@pytest.mark.parametrize("op", SAMPLED, ids=repr)
def test_values_on_numpy(op):
    for call in repeatable_calls(op):
        for generic in (False, True):
            text, args = graph_text(call, generic)
            want = call.eager(*copies(call.args))
            got = ENGINES["numpy"](text)(*copies(args))
            assert_same(got, want, tolerance_for(want, args), f"{call.text} (generic={generic})")


def _held_constant(op):
    """PyTorch refuses these gradients. test_pointwise.py and test_idioms.py check ours."""
    is_loss = "loss" in op.name or "entropy" in op.name
    refused = {"weight", "pos_weight"} if is_loss else set()
    refused |= {"target"} if op.name == "aten::soft_margin_loss" else set()
    refused |= {"weight"} if "forward_only" in op.name else set()
    refused |= {"attn_mask"} if "flash" in op.name else set()
    return op.fixed_at | {i for i, p in enumerate(op.schema.parameters) if p.name in refused}


class Reference:
    """Eager autograd on one call, with respect to each float tensor that is not `fixed`."""

    def __init__(self, call):
        self.call = call
        self.args = [
            tree_map(
                lambda t, i=i: t.clone().requires_grad_(
                    t.is_floating_point() and i not in _held_constant(call.op)
                ),
                arg,
            )
            for i, arg in enumerate(call.args)
        ]
        self.sources = [t for t in leaves(self.args) if t.requires_grad]
        self.outputs = call.eager(*tree_map(torch.clone, self.args))
        self.cotangents = tree_map(_random_like, self.outputs)

    def pulled(self, outputs, cotangents):
        pairs = [(t, c) for t, c in zip(leaves(outputs), leaves(cotangents)) if t.requires_grad]
        total = sum((t * c).sum() for t, c in pairs) + sum(
            t.sum().nan_to_num() * 0 for t in self.sources
        )
        return torch.autograd.grad(total, self.sources, create_graph=True)

    def inputs(self, graph, generic):
        """The graph's arguments, and the names of those to differentiate with respect to."""
        args = graph_text(self.call._replace(args=self.args), generic)[1]
        wanted = [any(t.requires_grad for t in leaves(arg)) for arg in args]
        return args, [value.name for value, want in zip(graph.inputs, wanted) if want]

    def of_sources(self, args, grads):
        """The leaves of `grads` that belong to the sources."""
        wanted = [
            t for arg in args if any(t.requires_grad for t in leaves(arg)) for t in leaves(arg)
        ]
        return [g for t, g in zip(wanted, leaves(grads), strict=True) if t.requires_grad]


def _random_like(tensor):
    return (
        torch.randn(tensor.shape).to(tensor.dtype)
        if tensor.is_floating_point()
        else torch.zeros_like(tensor)
    )


def references(op):
    found = [Reference(call) for call in repeatable_calls(op)]
    return [each for each in found if any(map(_has_derivative, leaves(each.outputs)))]


def _has_derivative(tensor):
    """PyTorch has none for some fused gradients. Their ops' second derivatives check those."""
    missing = ("NotImplemented", "CdistBackwardBackward")
    return tensor.requires_grad and not any(name in tensor.grad_fn.name() for name in missing)


DIFFERENTIABLE = [op for op in SAMPLED if op.differentiable]


@pytest.mark.parametrize("op", DIFFERENTIABLE, ids=repr)
def test_derivatives(op):
    for reference in references(op):
        want = reference.pulled(reference.outputs, reference.cotangents)
        tolerance = tolerance_for(reference.args, reference.outputs)
        for generic in (False, True):
            what = f"{reference.call.text} (generic={generic})"
            graph = irc.parse(graph_text(reference.call, generic)[0])
            args, wrt = reference.inputs(graph, generic)
            gradient = irc.differentiate(graph, wrt)
            seeds = [reference.cotangents[i] for i in gradient.cotangents]
            for engine, load in ENGINES.items():
                results = load(gradient.joint)(*copies(args), *copies(seeds))
                outputs, grads = results[: gradient.outputs], results[gradient.outputs :]
                assert_same(outputs, reference.outputs, tolerance, f"{what} on {engine}")
                grads = reference.of_sources(args, grads)
                assert_same(grads, want, tolerance, f"gradient of {what} on {engine}")
            if not reference.call.exact and tolerance < 1e-6:
                _check_differences(reference, gradient, args, seeds, wrt, what)


def _check_differences(reference, gradient, args, seeds, wrt, what):
    """Central differences of our own forward and backward, along one random direction."""
    joint, count, step = in_torch(gradient.joint), gradient.outputs, 1e-6
    direction = tree_map(lambda t: _random_like(t) * t.requires_grad, args)
    if "SPD(" in reference.call.text:  # Such ops are defined on symmetric matrices alone.
        square = lambda t: t.dim() > 1 and t.size(-1) == t.size(-2)  # noqa: E731
        direction = tree_map(lambda t: t + t.mT if square(t) else t, direction)

    def at(scale):
        moves = iter(leaves(direction))
        moved = tree_map(lambda t: t.detach() + (next(moves) * scale).to(t.dtype), args)
        return joint(*moved, *copies(seeds))

    above, centre, below = at(step), at(0), at(-step)
    differentiable = [t.requires_grad for t in leaves(reference.outputs)]
    rows = zip(
        leaves(above[:count]), leaves(below[:count]), leaves(reference.cotangents), differentiable
    )
    slope = sum(((a - b) * c).sum() for a, b, c, counts in rows if counts) / (2 * step)
    moves = [d for d, t in zip(leaves(direction), leaves(args)) if t.requires_grad]
    grads = reference.of_sources(args, centre[count:])
    assert_same(sum((g * d).sum() for g, d in zip(grads, moves)), slope, 1e-5, f"slope of {what}")

    again = irc.differentiate(gradient.joint, wrt)
    wanted = [d for d, name in zip(direction, gradient.inputs) if name in wrt]
    outer = [*tree_map(torch.zeros_like, centre[:count]), *wanted]
    second = in_torch(again.joint)(
        *copies(args), *copies(seeds), *(outer[i] for i in again.cotangents)
    )
    curvature = [
        (a - b) / (2 * step)
        for a, b in zip(*(reference.of_sources(args, r[count:]) for r in (above, below)))
    ]
    got = reference.of_sources(args, second[again.outputs :])
    if "SPD(" in reference.call.text:
        got, curvature = ([t + t.mT if square(t) else t for t in each] for each in (got, curvature))
    assert_same(got, curvature, 1e-4, f"second derivative of {what}")
