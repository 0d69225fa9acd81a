"""Compares a PyTorch program with eager autograd: outputs, writes and derivatives."""

import copy

import torch

import irc
from support.engines import ALL_ENGINES, ENGINES, assert_same, leaves, tolerance_for, tree_map

ALL_MODES = ("reverse", "jvp", "second")


def t(*shape, dtype=torch.float64, low=None, requires_grad=True):
    """A random tensor, above `low` if that is given."""
    tensor = torch.randn(shape, dtype=dtype)
    return (tensor if low is None else tensor.abs() + low).requires_grad_(requires_grad)


def graph_of(program, example=None):
    """The program's text, scripted, or traced on `example`, and the tensors that it leaves out."""
    program = copy.deepcopy(program)
    if example is None:
        graph = torch.jit.script(program).inlined_graph
    else:
        example = tree_map(torch.clone, example)
        graph = torch.jit.trace(program, example, check_trace=False, strict=False).inlined_graph
    constants = {
        f"constant.{node.output().debugName()}": node.output().toIValue()
        for node in graph.findAllNodes("prim::Constant")
    }
    names = [value.debugName() for value in graph.inputs()]
    return irc.parse(str(graph)), names[isinstance(program, torch.nn.Module) :], constants


def flattened(result):
    if isinstance(result, tuple):
        return [leaf for item in result for leaf in flattened(item)]
    return [result]


def attribute(module, path):
    for name in path.removeprefix("self.").split("."):
        module = getattr(module, name)
    return module


def detached(value):
    return tree_map(lambda t: t.detach().clone(), value)


def random_like(tensor):
    if tensor.is_floating_point():
        return torch.randn(tensor.shape).to(tensor.dtype)
    return torch.zeros_like(tensor)


def inner(left, right):
    pairs = zip(leaves(left), leaves(right), strict=True)
    return sum((a * b).sum().double() for a, b in pairs if a.is_floating_point())


def grads_of(total, sources, create_graph=False):
    """A gradient for each source, of its structure: zeros for tensors, and None for the rest."""

    def grad(value):
        if isinstance(value, dict):
            return {key: grad(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return [grad(item) for item in value]
        if not isinstance(value, torch.Tensor):
            return None
        found = None
        if value.requires_grad and torch.is_tensor(total) and total.requires_grad:
            (found,) = torch.autograd.grad(
                total, value, retain_graph=True, create_graph=create_graph, allow_unused=True
            )
        return torch.zeros_like(value) if found is None else found

    return [grad(source) for source in sources]


class Eager:
    """One eager call. `inputs` holds what each input of the graph was before it, `after` after."""

    def __init__(self, program, args, names, constants, graph_inputs):
        self.program = copy.deepcopy(program)
        self.sources = dict(zip(names, map(_as_leaves, args)))
        self.live = {name: tree_map(torch.clone, v) for name, v in self.sources.items()}
        args = list(self.live.values())
        self.live |= {name: constants[name] for name in graph_inputs if name in constants}
        self.inputs = {name: detached(self.now(name)) for name in graph_inputs}
        self.sources = {name: self.sources.get(name, self.now(name)) for name in graph_inputs}
        self.outputs = flattened(self.program(*args))

    def now(self, name):
        if name in self.live:
            return self.live[name]
        if name.endswith(".grad") and name[:-5] in self.live:
            return None  # Arguments are not leaves here.
        return attribute(self.program, name)

    def wrt(self):
        return [name for name, v in self.sources.items() if any(t.requires_grad for t in leaves(v))]


def _as_leaves(value):
    wanted = any(t.requires_grad for t in leaves(value))
    return tree_map(lambda t: t.detach().requires_grad_(wanted and t.is_floating_point()), value)


def check(program, calls, trace=False, engines=tuple(ENGINES), modes=("reverse",), **options):
    """Assert that irc agrees with eager autograd on each call, for whatever requires grad.

    `modes` may also hold "jvp" and "second". Gives the gradient."""
    graph, names, constants = graph_of(program, calls[0] if trace else None)
    graph_inputs = irc.compile(graph).inputs
    runs = [Eager(program, args, names, constants, graph_inputs) for args in calls]
    return compare(graph, runs, engines, modes, **options)


def agrees(program, *calls, **options):
    """`check` in each mode and dialect, on each engine."""
    for dialect in ("aten", "core"):
        gradient = check(program, calls, modes=ALL_MODES, dialect=dialect, **options)
    return gradient


def compare(graph, runs, engines, modes, **options):
    gradient = irc.differentiate(graph, runs[0].wrt(), **options)
    for engine in engines:
        comparison = _Comparison(graph, gradient, ALL_ENGINES[engine], options)
        for run in runs:
            for mode in modes:
                getattr(comparison, mode)(run)
    return gradient


class _Comparison:
    def __init__(self, graph, gradient, load, options):
        self.graph, self.gradient, self.options = graph, gradient, options
        self.count = gradient.outputs + len(gradient.updates)
        self._load, self._loaded = load, {}

    def function(self, key, build):
        if key not in self._loaded:
            self._loaded[key] = self._load(build())
        return self._loaded[key]

    def start(self, run):
        """Fresh inputs, cotangents, and eager's gradients for them."""
        gradient = self.gradient
        seeds = [tree_map(random_like, run.outputs[i]) for i in gradient.cotangents]
        total = inner([run.outputs[i] for i in gradient.cotangents], seeds)
        rounded = 1e-4 if "value={" in str(self.graph) else 0  # Such constants have six digits.
        self.tolerance = max(tolerance_for(run.inputs, run.outputs), rounded)
        return self.inputs(run), seeds, total, [run.sources[name] for name in gradient.grads]

    def inputs(self, run):
        return [detached(run.inputs.get(name)) for name in self.gradient.inputs]

    def check_forward(self, run, inputs, results):
        gradient = self.gradient
        assert_same(results[: gradient.outputs], run.outputs, self.tolerance, "outputs")
        left = dict(zip(gradient.inputs, inputs))
        left |= zip(gradient.updates, results[gradient.outputs : self.count])
        for name, value in left.items():
            if not name.endswith(".grad") or name[:-5] not in run.live:
                assert_same(value, run.now(name), self.tolerance, f"{name} afterwards")

    def reverse(self, run):
        inputs, seeds, total, sources = self.start(run)
        want, given = grads_of(total, sources), detached(seeds)
        results = self.function("forward", lambda: self.gradient.forward)(*inputs)
        self.check_forward(run, inputs, results)
        for _ in range(2):  # Backward has no effect, so it can be called again.
            backward = self.function("backward", lambda: self.gradient.backward)
            assert_same(backward(*results[self.count :], *given), want, self.tolerance, "grads")
        inputs = self.inputs(run)
        results = self.function("joint", lambda: self.gradient.joint)(*inputs, *given)
        self.check_forward(run, inputs, results)
        assert_same(results[self.count :], want, self.tolerance, "joint grads")
        assert_same(given, seeds, 0, "cotangents afterwards")

    def jvp(self, run):
        inputs, seeds, total, sources = self.start(run)
        grads = grads_of(total, sources)
        tangents = tree_map(random_like, grads)
        function = self.function("jvp", lambda: irc.jvp(self.graph, self.gradient.grads))
        results = function(*inputs, *detached(tangents))
        self.check_forward(run, inputs, results)
        got, want = inner(results[self.count :], seeds), inner(grads, tangents)
        assert_same(float(got), float(want), 30 * self.tolerance, "<c, J v>")

    def second(self, run):
        inputs, seeds, total, sources = self.start(run)
        grads = grads_of(total, sources, create_graph=True)
        directions = tree_map(random_like, grads)
        want = grads_of(inner(grads, directions), sources)
        if "again" not in self._loaded:
            joint = self.gradient.joint
            self.again = irc.differentiate(joint, self.gradient.grads, **self.options)
        first = self.function("joint", lambda: self.gradient.joint)(*inputs, *seeds)
        outer = _spread([*tree_map(torch.zeros_like, first[: self.count]), *directions], first)
        outer = [outer[i] for i in self.again.cotangents]
        second = self.function("again", lambda: self.again.joint)(*self.inputs(run), *seeds, *outer)
        got = second[self.again.outputs + len(self.again.updates) :]
        assert_same(got, want, 10 * self.tolerance, "second derivatives")


def _spread(values, like):
    """`values`, flattened wherever `like` holds a tuple."""
    if not isinstance(like, tuple):
        return [values]
    return [leaf for pair in zip(values, like, strict=True) for leaf in _spread(*pair)]
