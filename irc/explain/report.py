"""The facts that every format shows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

import attrs

from irc.errors import Error, nearest
from irc.explain.hints import Hints
from irc.gradient import Gradient
from irc.ir.limits import compiling
from irc.ir.nodes import Block, Constant, Graph, Node, Origin, Value, walk
from irc.ir.op import CONSTANT, Sharing
from irc.ir.printer import declared_by, printed_names
from irc.passes import guards

Path = tuple[str, ...]  # The full names of a module and of those around it, outermost first.
GUARDS: Path = ("(guards)",)  # The checks on inputs and cotangents stand apart, as a module does.
Readers = defaultdict[Value, list[Node]]
_TAKING_OUT = ("prim::ListUnpack", "aten::__getitem__", "prim::unchecked_cast")


@lru_cache(1024)
def path_of(scope: str | None) -> Path:
    """A trace's scope is `__module.a/__module.a.b`."""
    parts = scope.split("/") if scope else ()
    return tuple(part.removeprefix("__module.") for part in parts if part != "__module")


@attrs.frozen(eq=False)
class Step:
    """A node of forward or of backward, with its values named as the graph's text names them."""

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    origin: Origin | None
    depth: int  # How many branches and loops lie around it.
    yields: tuple[str, ...]  # What its blocks give.
    params: tuple[str, ...]  # What they take.

    @property
    def path(self) -> Path:
        origin = self.origin
        return GUARDS if origin is None or origin.note == guards.NOTE else path_of(origin.scope)

    @property
    def is_recomputed(self) -> bool:
        return self.origin is not None and self.origin.is_recomputed

    def __str__(self) -> str:
        results = ", ".join(f"%{name}" for name in self.outputs)
        operands = ", ".join(f"%{name}" for name in self.inputs)
        return f"{results}{' = ' * bool(results)}{self.op}({operands})"


@attrs.frozen(eq=False)
class Saved:
    name: str  # In backward.
    forward_name: str
    type: str
    bytes: int | None  # Of the tensors that it keeps alive.
    memory: str  # The forward value that owns those. Views of one base have the same.
    is_input: bool  # Whether the caller holds that memory anyway.
    holds_tensor: bool
    origin: Origin | None  # Of the node that makes it.
    needed_by: tuple[Step, ...]

    @property
    def path(self) -> Path:
        """The module that first asks for it: that of its last reader, since backward reverses."""
        readers = [step for step in self.needed_by if not step.is_recomputed] or self.needed_by
        return readers[-1].path if readers else path_of(self.origin.scope if self.origin else None)


@attrs.frozen
class Report:
    title: str
    forward: Sequence[Step]
    backward: Sequence[Step]
    saved: Sequence[Saved]
    constants: Sequence[Step] = ()  # What backward's text declares before all else.

    def modules(self) -> list[Path]:
        """Each module after the one around it, and otherwise in the order of forward."""
        children: defaultdict[Path, dict[Path, None]] = defaultdict(dict)
        for path in dict.fromkeys(x.path for part in self._parts() for x in part):
            for length in range(len(path)):
                children[path[:length]][path[: length + 1]] = None
        ordered, pending = [], [tuple[str, ...]()]
        while pending:
            ordered.append(pending.pop())
            pending += reversed(children[ordered[-1]])
        return ordered

    def _parts(self) -> tuple[Sequence[Step | Saved], ...]:
        return self.forward, self.backward, self.saved

    def charges(self) -> dict[Saved, int | None]:
        """The bytes that each saved value adds: none for an input, or for memory counted before."""
        counted: set[str] = set()
        found = {}
        for saved in self.saved:
            found[saved] = 0 if saved.is_input or saved.memory in counted else saved.bytes
            counted.add(saved.memory)
        return found

    def within(self, name: str) -> Report:
        """Only the modules with this name, or with a name that ends in it, and those inside."""
        modules = self.modules()
        wanted = f".{(path_of(name) or ('',))[-1]}"
        names = [path[-1] for path in modules if path and path != GUARDS]
        matching = {each for each in names if f"{wanted}." in f".{each}."}
        if not matching:
            hint = nearest(name, names) if names else "only a traced graph names its modules"
            raise Error(f"no module is named '{name}'", hint=hint or "leave --scope out to see all")

        def inside(steps: Sequence[Step]) -> list[Step]:
            return [step for step in steps if not matching.isdisjoint(step.path)]

        readers = ((saved, tuple(inside(saved.needed_by))) for saved in self.saved)
        kept = [attrs.evolve(saved, needed_by=steps) for saved, steps in readers if steps]
        return Report(self.title, inside(self.forward), inside(self.backward), kept)


def explain(graph: Graph, gradient: Gradient) -> Report:
    """`gradient` is the derivative of `graph`, whose annotations give the sizes."""
    forward, backward = gradient.forward, gradient.backward
    with compiling():
        before, after = printed_names(forward), printed_names(backward)
        steps, hints = dict(_steps(backward, after)), Hints(graph, forward)
        makers = {value: node for node in walk(forward.nodes) for value in node.outputs}
        readers: Readers = defaultdict(list)
        for node in steps:
            for value in {*node.inputs, *(v for block in node.blocks for v in block.outputs)}:
                readers[value].append(node)
        inputs = set(forward.inputs)

        def saved(value: Value, param: Value) -> Saved:
            base = _base(value, makers)
            return Saved(
                name=after[param],
                forward_name=before[value],
                type=hints.type_of(value).text,
                bytes=hints.bytes(base),
                memory=before[base],
                is_input=base in inputs,
                holds_tensor=value.type.holds_tensor,
                origin=makers[value].origin if value in makers else None,
                needed_by=tuple(steps[node] for node in _users(param, readers)),
            )

        results = forward.outputs[gradient.outputs + len(gradient.updates) :]
        return Report(
            title=graph.origin.document.name if graph.origin and graph.origin.document else "graph",
            forward=[step for _, step in _steps(forward, before)],
            backward=list(steps.values()),
            saved=list(map(saved, results, backward.inputs)),
            constants=_constants(after, readers),
        )


def _users(value: Value, readers: Readers) -> list[Node]:
    """Why a value is saved: not to be taken off a tape, nor to be asked for its size."""
    found: list[Node] = []
    for node in readers[value]:
        takes_out = node.kind in _TAKING_OUT and value.type.holds_tensor
        inner = [n for v in node.outputs for n in _users(v, readers)] if takes_out else []
        found += inner or [node]
    return list(dict.fromkeys([node for node in found if not node.op.query] or found))


def _constants(names: dict[Value, str], readers: Readers) -> list[Step]:
    """A plain constant belongs to no op. A list that is built belongs to its first reader."""
    found = []
    for value, name in names.items():
        if isinstance(value, Constant):
            op = declared_by(value)
            origin = readers[value][0].origin if op != CONSTANT.name and readers[value] else None
            found.append(Step(op, (), (name,), origin, 0, (), ()))
    return found


def _base(value: Value, makers: dict[Value, Node]) -> Value:
    while (node := makers.get(value)) and value.type.holds_tensor:
        maker = makers.get(node.inputs[0]) if node.kind in _TAKING_OUT else node
        if not (maker and maker.op.sharing is Sharing.VIEW):
            break
        value = maker.inputs[0]
    return value


def _steps(block: Block, names: dict[Value, str], depth: int = 0) -> Iterator[tuple[Node, Step]]:
    for node in block.nodes:
        yielded = (v for b in node.blocks for v in b.outputs if not isinstance(v, Constant))
        params = (value for inner in node.blocks for value in inner.inputs)
        inputs, outputs, yields, takes = (
            tuple([names[value] for value in values])
            for values in (node.inputs, node.outputs, yielded, params)
        )
        yield node, Step(node.kind, inputs, outputs, node.origin, depth, yields, takes)
        for inner in node.blocks:
            yield from _steps(inner, names, depth + 1)
