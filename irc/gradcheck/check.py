"""Runs a graph and its gradient, and measures slopes."""

from __future__ import annotations

import copy
import io
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from typing import Any, NamedTuple

import numpy as np

from irc import api
from irc.errors import Error
from irc.gradcheck.floats import Path, floats, mapped, moved
from irc.gradcheck.made_up import completed
from irc.gradcheck.verdicts import POWERS, USUAL_POWER, Finding, Slopes, Verdict, weigh
from irc.ir import types
from irc.ir.dtypes import DType
from irc.ir.limits import compiling
from irc.ir.nodes import Graph, Literal, Node, Value, walk
from irc.ir.rewrite import Rewriter
from irc.passes.outputs import flatten_outputs
from irc.passes.prepare import Program, as_function
from irc.passes.requires_grad import varied
from irc.passes.specialize import specialize
from irc.runtime.arguments import observed_type
from irc.runtime.numpy.arrays import FROM_NUMPY, KERNELS, Array, numpy_dtype

_MOST_CHECKED_SINGLY = 32  # A larger tensor is checked along random directions.
_MOST_SINGLES = 512  # Each costs two runs. If there would be more, small tensors go the same way.
_DIRECTIONS = 4
_ROUNDINGS = 4  # The error allowed in an output, in rounding units.


class _Point(NamedTuple):
    arguments: dict[str, Any]
    outputs: dict[Path, Array]
    grads: dict[Path, Array]


class GradientCheck:
    """`given` holds arguments by true name. The rest must be of types that it `can_make_up`."""

    def __init__(
        self,
        graph: Graph,
        given: Mapping[str, Any],
        wrt: Iterable[str] | None = None,
        backend: str = "numpy",
        seed: int = 0,
    ) -> None:
        with compiling():
            self._graph = as_function(flatten_outputs(graph))
        self._wrt, self._backend, self._seed = wrt, backend, seed
        self._random = np.random.default_rng(seed)
        self._run = self._isolated(self._graph)
        arguments = completed(self._graph, given, self._run, self._random)
        try:
            self._start(mapped(arguments, _widened))
        except Error:  # Say, a product with a float32 tensor that the program makes itself.
            self._start(arguments)

    def findings(self) -> Iterator[Finding]:
        for name in self._gradient.grads:
            with np.errstate(all="ignore"):
                finding = self._finding(name)
            yield finding

    def failure(self, findings: Sequence[Finding]) -> Error | None:
        worst = max(finding.verdict for finding in findings)
        failed = [finding.name for finding in findings if finding.verdict is worst]
        names = ", ".join(f"'{name}'" for name in failed)
        if worst is Verdict.UNSURE:
            cause = f"finite differences cannot measure the gradient of {names} at these inputs"
            return Error(cause, hint="try inputs at which the program is finite and smooth")
        if worst is not Verdict.WRONG:
            return None
        cause = f"the gradient of {names} differs from finite differences"
        active = self._varied(failed)
        for node in walk(self._typed.nodes):
            if _stops_gradient(node) and node.inputs[0] in active:
                hint = "PyTorch stops a gradient here by design, which differences do not see"
                return node.error(cause, hint)
        return Error(cause)

    def _isolated(self, graph: Graph) -> Callable[..., tuple[Any, ...]]:
        """Runs that cannot tell each other apart: the program may write, print and draw."""
        function = api.compile(graph, self._backend)

        def run(arguments: dict[str, Any], *cotangents: Any) -> tuple[Any, ...]:
            own = function.inputs[: len(function.inputs) - len(cotangents)]
            KERNELS["aten::manual_seed"](self._seed)
            with redirect_stdout(io.StringIO()):
                return function(*copy.deepcopy([arguments.get(name) for name in own]), *cotangents)

        return run

    def _start(self, arguments: dict[str, Any]) -> None:
        graph = self._graph
        inputs = [_retyped(value, arguments[value.name]) for value in graph.inputs]
        with compiling():
            graph = Rewriter().run(graph, inputs)
        self._gradient = api.differentiate(graph, self._wrt)
        self._joint = self._isolated(self._gradient.joint)
        outputs = self._outputs(arguments)
        if not any(np.isfinite(output).any() for _, output in floats(outputs)):
            raise Error("no output holds a finite float at these inputs", hint="try other inputs")
        self._cotangents = mapped(outputs, self._cotangent)
        self._weights = dict(floats(self._cotangents))
        self._base = self._point(arguments)
        if not self._base.grads:
            names = ", ".join(f"'{name}'" for name in self._gradient.grads)
            raise Error(f"no float tensor was given for {names}", hint="write 1.0, not 1")
        sizes = (grad.size for grad in self._base.grads.values())
        few = sum(size for size in sizes if size <= _MOST_CHECKED_SINGLY) <= _MOST_SINGLES
        self._most_checked_singly = _MOST_CHECKED_SINGLY if few else _DIRECTIONS
        self._typed = _specialized(graph, arguments)
        self._dtype = self._narrowest()
        self._unit = float(np.finfo(self._dtype).eps)

    def _cotangent(self, _: Path, output: Array) -> Array:
        """Away from zero, so that no output goes unseen, unless it is not finite."""
        sizes = self._random.uniform(0.5, 1.5, output.shape)
        signed = sizes * self._random.choice([-1, 1], output.shape)
        return np.where(np.isfinite(output), signed, 0).astype(output.dtype)

    def _varied(self, names: Sequence[str]) -> set[Value]:
        return varied(self._typed.nodes, [v for v in self._typed.inputs if v.name in names])

    def _narrowest(self) -> np.dtype[Any]:
        """The least precise dtype that a gradient passes through."""
        inner = {value.type.dtype for value in self._varied(self._gradient.grads)}
        dtypes = [numpy_dtype(dtype) for dtype in (DType.Half, DType.Float) if dtype in inner]
        dtypes += [array.dtype for array in self._base.grads.values()]
        return min(dtypes, key=lambda dtype: dtype.itemsize)

    def _outputs(self, arguments: dict[str, Any]) -> list[Any]:
        results = self._run(arguments)
        return [results[position] for position in self._gradient.cotangents]

    def _point(self, arguments: dict[str, Any]) -> _Point:
        names = self._gradient.grads
        results = self._joint(arguments, *self._cotangents)
        grads = dict(floats(dict(zip(names, results[-len(names) :]))))
        return _Point(arguments, dict(floats(self._outputs(arguments))), grads)

    def _finding(self, name: str) -> Finding:
        count, kinks, unsure = 0, 0, None
        for path, array in floats(self._base.arguments[name], (name,)):
            for place, direction in self._directions(array):
                verdict, claimed, measured = self._judge(path, direction)
                count, kinks = count + 1, kinks + (verdict is Verdict.KINK)
                if verdict >= Verdict.UNSURE:
                    item = "".join(f"[{key!r}]" for key in path[1:])
                    detail = (
                        f"along {place.format(name + item)} the gradient gives {claimed:.6g} "
                        f"and {self._dtype} differences give {measured:.6g}"
                    )
                    if verdict is Verdict.WRONG:
                        return Finding(name, verdict, detail)
                    unsure = unsure or Finding(name, verdict, detail)
        detail = f"{count} direction{'s' * (count != 1)} in {self._dtype}"
        detail += f"; {kinks} at a kink, checked next to it" * bool(kinks)
        return unsure or Finding(name, Verdict.KINK if kinks else Verdict.RIGHT, detail)

    def _directions(self, array: Array) -> Iterator[tuple[str, Array]]:
        """Each with a template for its name. Large elements move further, infinite ones never."""
        scale = np.where(np.isfinite(array), np.maximum(np.abs(array, dtype=np.float64), 1), 0)
        if array.size > self._most_checked_singly:
            for _ in range(_DIRECTIONS):
                yield "a random direction in {}", scale * self._random.uniform(-1, 1, array.shape)
            return
        for index in np.ndindex(array.shape):
            direction = np.zeros(array.shape)
            direction[index] = scale[index]
            if scale[index]:
                yield "{}" + (str(list(index)) if index else ""), direction

    def _judge(self, path: Path, direction: Array) -> tuple[Verdict, float, float]:
        """The verdict, the slope that the gradient claims, and the one that was measured."""
        verdict, claimed, measured = self._compare(self._base, path, direction)
        if verdict is Verdict.UNSURE:  # Step off the kink, far enough that no step crosses it.
            for side in (3, -3):
                distance = side * self._unit ** POWERS[0]
                try:
                    nearby = self._point(moved(self._base.arguments, path, distance * direction))
                except Error:
                    continue
                there, *slopes = self._compare(nearby, path, direction)
                if there is not Verdict.UNSURE:
                    verdict, (claimed, measured) = max(there, Verdict.KINK), slopes
                    break
        length = float(np.abs(direction).max())
        return verdict, claimed / length, measured / length

    def _compare(self, point: _Point, path: Path, direction: Array) -> tuple[Verdict, float, float]:
        terms = (point.grads[path] * direction)[direction != 0]
        claimed, size = float(terms.sum()), float(np.linalg.norm(terms))
        tolerance = self._unit**USUAL_POWER * size if math.isfinite(size) else 0.0
        usual = self._slopes(point, path, direction, USUAL_POWER)
        if abs(usual.central - claimed) <= tolerance and not usual.gap > size:
            return Verdict.RIGHT, claimed, usual.central
        ladder = [
            usual if power == USUAL_POWER else self._slopes(point, path, direction, power)
            for power in POWERS
        ]
        return weigh(ladder, claimed, tolerance)

    def _slopes(self, point: _Point, path: Path, direction: Array, power: float) -> Slopes:
        step = self._unit**power
        try:
            right, right_size = self._rise(point, path, step * direction)
            left, left_size = self._rise(point, path, -step * direction)
        except Error:  # The step left the program's domain.
            return Slopes(step, math.nan, math.nan, math.nan)
        noise = _ROUNDINGS * self._unit * max(right_size, left_size) / step
        return Slopes(step, (right - left) / (2 * step), abs(right + left) / step, noise)

    def _rise(self, point: _Point, path: Path, move: Array) -> tuple[float, float]:
        """The change in the weighted outputs, and the size of those that its rounding is from."""
        outputs = dict(floats(self._outputs(moved(point.arguments, path, move))))
        rise, changed, whole = 0.0, 0.0, 0.0
        for place, weights in self._weights.items():
            before, after = point.outputs.get(place), outputs.get(place)
            if before is None or after is None or not before.shape == after.shape == weights.shape:
                return math.nan, math.nan
            seen = weights != 0
            before, after = before[seen].astype(np.float64), after[seen]
            rise += float((after - before) @ weights[seen])
            changed = math.hypot(changed, np.linalg.norm(before[after != before]))
            whole = math.hypot(whole, np.linalg.norm(before))
        return rise, changed or whole


def _specialized(graph: Graph, arguments: dict[str, Any]) -> Graph:
    with compiling():
        prepared = Program(graph, guard_overlap=False).runnable()
        signature = [
            observed_type(arguments[v.name], v.name) if v.type.kind == "Tensor" else v.type
            for v in prepared.inputs
        ]
        return specialize(prepared, signature)


def _stops_gradient(node: Node) -> bool:
    """Whether its result depends on its first operand in a way that the gradient leaves out."""
    if node.kind == "aten::embedding":
        padding = node.inputs[2]
        return not (isinstance(padding, Literal) and padding.value == -1)
    return node.kind in ("aten::detach", "prim::data", "irc::overwrite")


def _retyped(value: Value, given: Any) -> Value:
    """The input with the dtype of its argument, so that the guards let that in."""
    type_ = value.type
    if type_.dtype is None:
        return value
    dtype = FROM_NUMPY[given.dtype]
    return Value(types.make("Tensor", (), dtype, type_.shape, type_.marks), value.name)


def _widened(_: Path, array: Array) -> Array:
    return array.astype(np.float64)
