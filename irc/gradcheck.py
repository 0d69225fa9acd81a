"""Compares a graph's gradients with central differences.

Random cotangents weigh all outputs into one number. Its slope along a direction, measured by
running the graph, must be the gradient's dot product with that direction.
"""

from __future__ import annotations

import copy
import io
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from irc import api
from irc.errors import Error
from irc.ir import types
from irc.ir.dtypes import DType
from irc.ir.limits import compiling
from irc.ir.nodes import Graph, Literal, Node, Value, walk
from irc.ir.rewrite import Rewriter
from irc.ir.types import Type
from irc.passes.outputs import flatten_outputs
from irc.passes.prepare import Program, as_function
from irc.passes.requires_grad import varied
from irc.passes.specialize import specialize
from irc.runtime.calling import observed_type
from irc.runtime.numpy.arrays import FROM_NUMPY, KERNELS, Array, numpy_dtype

MOST_MADE_UP = 2**25  # Elements, in all made-up inputs together.
_MOST_CHECKED_SINGLY = 32  # A larger tensor is checked along random directions.
_DIRECTIONS = 4
# Steps are these powers of the rounding unit. A third balances rounding against curvature.
_USUAL_POWER = 1 / 3
_POWERS = (1 / 4, _USUAL_POWER, 5 / 12, 1 / 2)
_ROUNDINGS = 4  # The error allowed in an output, in rounding units.

Path = tuple[Any, ...]  # The keys that lead to an array within lists, tuples and dicts.


class Verdict(IntEnum):
    """From best to worst."""

    RIGHT = 0
    KINK = 1  # There is no slope at the point, and the gradient is right next to it.
    UNSURE = 2
    WRONG = 3


class Finding(NamedTuple):
    """The worst that was seen of an input's gradient."""

    name: str
    verdict: Verdict
    detail: str

    def __str__(self) -> str:
        word = {Verdict.WRONG: "WRONG", Verdict.UNSURE: "unsure"}.get(self.verdict, "ok")
        return f"{self.name}: {word} ({self.detail})"


class _Slopes(NamedTuple):
    """What one step to each side shows."""

    step: float
    central: float
    gap: float  # Between the right slope and the left one.
    noise: float  # How far rounding may have moved either.


class _Point(NamedTuple):
    arguments: dict[str, Any]
    outputs: dict[Path, Array]
    grads: dict[Path, Array]


def can_make_up(type_: Type) -> bool:
    if type_.kind == "Tuple":
        return all(map(can_make_up, type_.args))
    return type_.dtype is not None and type_.shape is not None and None not in type_.shape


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
        arguments = self._completed(given)
        try:
            self._start(_mapped(arguments, _widened))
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

    def _completed(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Made-up values are of either sign, unless the program then fails or gives NaN."""
        lacking = [value for value in self._graph.inputs if value.name not in given]
        if sum(_elements(value.type) for value in lacking) > MOST_MADE_UP:
            cause = f"the inputs to make up have over {MOST_MADE_UP:,} elements"
            raise self._graph.error(cause, "pass smaller ones with --inputs")

        def made_up(cautious: bool) -> dict[str, Any]:
            return {v.name: self._make_up(v.type, cautious) for v in lacking} | dict(given)

        arguments = made_up(cautious=False)
        try:
            if not lacking or not any(
                np.isnan(output).any() for _, output in _floats(self._run(arguments))
            ):
                return arguments
        except Error:
            pass
        return made_up(cautious=True)

    def _make_up(self, type_: Type, cautious: bool) -> Any:
        if type_.kind == "Tuple":
            return tuple(self._make_up(item, cautious) for item in type_.args)
        assert type_.dtype is not None
        random, shape = self._random, tuple(size or 0 for size in type_.shape or ())
        dtype = numpy_dtype(type_.dtype)
        if not type_.dtype.is_float:  # Likely an index or a mask.
            return np.asarray(random.integers(1 if cautious else 2, size=shape), dtype)
        values = random.uniform(0.1, 0.9, shape) if cautious else random.normal(size=shape)
        return np.asarray(values, dtype)

    def _start(self, arguments: dict[str, Any]) -> None:
        graph = self._graph
        inputs = [_retyped(value, arguments[value.name]) for value in graph.inputs]
        with compiling():
            graph = Rewriter().run(graph, inputs)
        self._gradient = api.differentiate(graph, self._wrt)
        self._joint = self._isolated(self._gradient.joint)
        outputs = self._outputs(arguments)
        if not any(np.isfinite(output).any() for _, output in _floats(outputs)):
            raise Error("no output holds a finite float at these inputs", hint="try other inputs")
        self._cotangents = _mapped(outputs, self._cotangent)
        self._weights = dict(_floats(self._cotangents))
        self._base = self._point(arguments)
        if not self._base.grads:
            names = ", ".join(f"'{name}'" for name in self._gradient.grads)
            raise Error(f"no float tensor was given for {names}", hint="write 1.0, not 1")
        self._typed = _specialized(graph, arguments)
        self.dtype = self._narrowest()
        self._unit = float(np.finfo(self.dtype).eps)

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
        grads = dict(_floats(dict(zip(names, results[-len(names) :]))))
        return _Point(arguments, dict(_floats(self._outputs(arguments))), grads)

    def _finding(self, name: str) -> Finding:
        count, kinks, unsure = 0, 0, None
        for path, array in _floats(self._base.arguments[name], (name,)):
            for place, direction in self._directions(array):
                verdict, claimed, measured = self._judge(path, direction)
                count, kinks = count + 1, kinks + (verdict is Verdict.KINK)
                if verdict >= Verdict.UNSURE:
                    item = "".join(f"[{key!r}]" for key in path[1:])
                    detail = (
                        f"along {place.format(name + item)} the gradient gives {claimed:.6g} "
                        f"and {self.dtype} differences give {measured:.6g}"
                    )
                    if verdict is Verdict.WRONG:
                        return Finding(name, verdict, detail)
                    unsure = unsure or Finding(name, verdict, detail)
        detail = f"{count} direction{'s' * (count != 1)} in {self.dtype}"
        detail += f"; {kinks} at a kink, checked next to it" * bool(kinks)
        return unsure or Finding(name, Verdict.KINK if kinks else Verdict.RIGHT, detail)

    def _directions(self, array: Array) -> Iterator[tuple[str, Array]]:
        """Each with a template for its name. Large elements move further, infinite ones never."""
        scale = np.where(np.isfinite(array), np.maximum(np.abs(array, dtype=np.float64), 1), 0)
        if array.size > _MOST_CHECKED_SINGLY:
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
                distance = side * self._unit ** _POWERS[0]
                try:
                    nearby = self._point(_moved(self._base.arguments, path, distance * direction))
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
        tolerance = self._unit**_USUAL_POWER * size if math.isfinite(size) else 0.0
        usual = self._slopes(point, path, direction, _USUAL_POWER)
        if abs(usual.central - claimed) <= tolerance and not usual.gap > size:
            return Verdict.RIGHT, claimed, usual.central
        ladder = [
            usual if power == _USUAL_POWER else self._slopes(point, path, direction, power)
            for power in _POWERS
        ]
        return _weigh(ladder, claimed, tolerance)

    def _slopes(self, point: _Point, path: Path, direction: Array, power: float) -> _Slopes:
        step = self._unit**power
        try:
            right, right_size = self._rise(point, path, step * direction)
            left, left_size = self._rise(point, path, -step * direction)
        except Error:  # The step left the program's domain.
            return _Slopes(step, math.nan, math.nan, math.nan)
        noise = _ROUNDINGS * self._unit * max(right_size, left_size) / step
        return _Slopes(step, (right - left) / (2 * step), abs(right + left) / step, noise)

    def _rise(self, point: _Point, path: Path, move: Array) -> tuple[float, float]:
        """The change in the weighted outputs, and the size of those that its rounding is from."""
        outputs = dict(_floats(self._outputs(_moved(point.arguments, path, move))))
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


def _weigh(ladder: list[_Slopes], claimed: float, tolerance: float) -> tuple[Verdict, float, float]:
    """Judge by the two neighbouring steps that agree best."""
    pairs = [
        (abs(wide.central - narrow.central) + wide.noise, wide, narrow)
        for wide, narrow in itertools.pairwise(ladder)
        if math.isfinite(wide.central - narrow.central)
    ]
    if not pairs:
        return Verdict.UNSURE, claimed, math.nan
    doubt, wide, narrow = min(pairs)
    measured, shrink = wide.central, narrow.step / wide.step
    # Where the function is smooth, the gap shrinks as the step does. At a kink it stays.
    kink = narrow.gap > 4 * narrow.noise and narrow.gap > wide.gap * math.sqrt(shrink)
    unsteady = doubt > 100 * wide.noise + abs(measured) * math.sqrt(wide.step)
    if kink or unsteady:
        return Verdict.UNSURE, claimed, measured
    agrees = abs(measured - claimed) <= tolerance + 2 * doubt
    return Verdict.RIGHT if agrees else Verdict.WRONG, claimed, measured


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


def _elements(type_: Type) -> int:
    if type_.kind == "Tuple":
        return sum(map(_elements, type_.args))
    return math.prod(size or 0 for size in type_.shape or ())


def _retyped(value: Value, given: Any) -> Value:
    """The input with the dtype of its argument, so that the guards let that in."""
    type_ = value.type
    if type_.dtype is None:
        return value
    dtype = FROM_NUMPY[given.dtype]
    return Value(types.make("Tensor", (), dtype, type_.shape, type_.marks), value.name)


def _widened(_: Path, array: Array) -> Array:
    return array.astype(np.float64)


def _moved(arguments: dict[str, Any], path: Path, move: Array) -> Any:
    return _mapped(arguments, lambda at, x: np.asarray(x + move, x.dtype) if at == path else x)


def _floats(value: Any, path: Path = ()) -> Iterable[tuple[Path, Array]]:
    found: dict[Path, Array] = {}
    _mapped(value, found.setdefault, path)
    return found.items()


def _mapped(value: Any, change: Callable[[Path, Array], Array], path: Path = ()) -> Any:
    """`value` with each float array in it changed."""
    if isinstance(value, dict):
        return {key: _mapped(item, change, (*path, key)) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(_mapped(item, change, (*path, i)) for i, item in enumerate(value))
    is_float = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    return change(path, value) if is_float else value
