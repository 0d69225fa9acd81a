"""Makes module attributes and tensor constants into inputs, and objects into plain values."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

from irc.ir import op as ops
from irc.ir.nodes import NONE, Element, Graph, Node, Value, literal, uninitialized, used_in, walk
from irc.ir.rewrite import Rewriter, rewrite
from irc.passes.variables import Threading

_GRAD_MODES = {"no_grad": False, "enable_grad": True}
_CALLS = ("prim::CallMethod", "prim::CallFunction")

Path = tuple[Value, str]  # An object that nothing holds, and the dotted name of a part of it.


def lift_attributes(graph: Graph) -> Graph:
    """Each attribute that the text reads becomes an input, and each that it sets an update."""
    objects = any(value.type.is_object for value in graph.inputs)
    if not objects and not graph.uses("prim::CreateObject", *_CALLS):
        return graph
    return _Lifter(graph).lift()


def lift_constants(graph: Graph) -> Graph:
    """A tensor that is not printed in full becomes the input `constant.<name>`."""
    if ops.CONSTANT not in graph.ops:
        return graph
    lifted = {
        node.outputs[0]: Value(node.outputs[0].type, f"constant.{node.outputs[0].name}")
        for node in walk(graph.nodes)
        if node.op is ops.CONSTANT and node.outputs[0].type.holds_tensor and _is_missing(node)
    }
    if not lifted:
        return graph

    def visit(node: Node, out: Rewriter) -> Sequence[Value]:
        found = lifted.get(node.outputs[0]) if node.op is ops.CONSTANT else None
        return (found,) if found else out.keep(node)

    names = frozenset(value.name for value in lifted.values())
    result = rewrite(graph, visit)
    return result.replace(
        inputs=[*graph.inputs, *lifted.values()], attributes=graph.attributes | names
    )


def _is_missing(node: Node) -> bool:
    value = node.attr("value")
    plain = node.outputs[0].type.is_object or value in (None, ())
    return not plain and not isinstance(value, Element)


def _grad_mode(value: Value) -> bool | None:
    module, _, name = value.type.kind.rpartition(".")
    return _GRAD_MODES.get(name) if ".autograd.grad_mode" in module else None


class _Lifter(Threading):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph
        self.paths: dict[Value, Path] = {v: (v, "") for v in graph.inputs if v.type.is_object}
        self.inputs: dict[Path, Value] = {}
        self.updated: dict[Path, None] = {}
        self._argument_names = {value.name for value in graph.inputs[1:]}
        self._survey()

    def _survey(self) -> None:
        """Find what each object is, and which attributes need a value from outside."""
        top_level, held = set(self.graph.nodes), dict[Path, Path]()
        given = set(self.graph.inputs)
        names: dict[Value, str] = {}  # Of the functions.
        for node in walk(self.graph.nodes):
            if node.op is ops.CONSTANT and node.attr("name"):
                names[node.outputs[0]] = node.attr("name")
            if node.kind in _CALLS and not (node.inputs and _grad_mode(node.inputs[0]) is not None):
                name = node.attr("name") or next(names.get(v, v.name) for v in (*node.inputs, NONE))
                raise node.error(
                    f"the body of the call to '{name}' is not in the text",
                    "print the model's `.inlined_graph`, not its `.graph`; torch.jit.fork has none",
                )
            if node.op is ops.CREATE_OBJECT:
                self.paths[node.outputs[0]] = (node.outputs[0], "")
            elif node.op is ops.GET_ATTR or node.op is ops.SET_ATTR:
                path, value = self._path(node), (*node.inputs, *node.outputs)[-1]
                external = path[0] in given
                if value.type.is_object and node.op is ops.GET_ATTR:
                    self.paths[value] = held.get(path, path)
                elif value.type.is_object:
                    if external or path in held or value not in self.paths:
                        raise node.error("an attribute that holds an object cannot be rebound")
                    held[path] = self.paths[value]
                elif external:
                    if node.op is ops.SET_ATTR:
                        self.updated[path] = None
                    if node.op is ops.GET_ATTR or node not in top_level:
                        self.inputs.setdefault(path, Value(value.type, self._name(path)))

    def _path(self, node: Node) -> Path:
        if node.inputs[0] not in self.paths:
            raise node.error(
                f"which object {node.inputs[0]} is depends on the run",
                "use each submodule or object by its own name",
            )
        root, prefix = self.paths[node.inputs[0]]
        return root, f"{prefix}.{node.attr('name')}".removeprefix(".")

    def _name(self, path: Path) -> str:
        root, name = path
        if root is not self.graph.inputs[0]:
            return f"{root.name}.{name}"
        return f"self.{name}" if name in self._argument_names else name

    def lift(self) -> Graph:
        self.variables.update(self.inputs.items())
        parts = {value: [] if value.type.is_object else [value] for value in self.graph.inputs}
        for (root, _), lifted in self.inputs.items():
            parts[root].append(lifted)
        outputs = self.inline(self.graph)
        outputs += [self.variables.get(path, NONE) for path in self.updated]
        graph = self.graph.replace(
            inputs=[value for values in parts.values() for value in values],
            nodes=self.nodes,
            outputs=outputs,
            updates=(*self.graph.updates, *map(self._name, self.updated)),
            attributes=frozenset(value.name for value in self.inputs.values()),
        )
        if not self.paths.keys().isdisjoint([*outputs, *used_in(self.nodes)]):
            raise self._escape(graph)
        return graph

    def _escape(self, graph: Graph) -> Exception:
        users = (n for n in walk(graph.nodes) if not self.paths.keys().isdisjoint(used_in([n])))
        return next(users, graph).error(
            "an object is used here as a value, and only its attributes are supported",
            "pass or return the attributes themselves",
        )

    def assigns(self, node: Node) -> Iterable[Hashable]:
        return (self._path(node),) if node.op is ops.SET_ATTR else ()

    def step(self, node: Node) -> Sequence[Value]:
        op = node.op
        if op is ops.CREATE_OBJECT or node.kind in _CALLS:
            return node.outputs if op is ops.CREATE_OBJECT else (NONE,)
        if op is ops.GET_ATTR:
            (result,) = node.outputs
            if result.type.is_object:
                return node.outputs
            found = self.variables.get(self._path(self.original))
            if found is None:
                raise node.error(f"the attribute '{node.attr('name')}' may not be set here")
            return (found,)
        if op is ops.SET_ATTR:
            if not node.inputs[1].type.is_object:
                self.variables[self._path(self.original)] = node.inputs[1]
            return ()
        if node.kind in ("prim::Enter", "prim::Exit"):
            return self._switch_grad_mode(node)
        return self.keep(node)

    def _switch_grad_mode(self, node: Node) -> Sequence[Value]:
        mode = _grad_mode(node.inputs[0]) if node.inputs else None
        if mode is None:
            raise node.error(
                "of `with` blocks, only torch.no_grad and torch.enable_grad are supported"
            )
        key = (node.inputs[0], "outer mode")
        if node.kind == "prim::Enter":
            self.variables[key] = self.call("aten::is_grad_enabled")
        elif key not in self.variables:
            raise node.error("this prim::Exit has no prim::Enter before it")
        flag = literal(mode) if node.kind == "prim::Enter" else self.variables[key]
        self.apply("aten::set_grad_enabled", (flag,))
        return [uninitialized(value.type) for value in node.outputs]
