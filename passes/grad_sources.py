"""Settles which values an `aten::grad` asks about, before any pass can merge equal ones.

Autograd knows tensors by identity, and SSA values by name. Where one tensor may have several
names, this finds the name that all of its gradient reaches, or refuses.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from irc.ir import op as ops
from irc.ir import types
from irc.ir.dataflow import closure, defined_in, definitions, flows
from irc.ir.nodes import NONE, Block, Constant, Graph, Node, Value, walk
from irc.ir.op import Sharing
from irc.ir.rewrite import Rewriter
from irc.ops import gradients
from irc.ops.autograd import GRAD
from irc.passes.requires_grad import differentiable_inputs
from irc.script import Tensor
from irc.script.templates import run_script

_SAME_TENSOR = ("irc::overwrite", "prim::unchecked_cast")
_READS = ("aten::__getitem__", "prim::ListUnpack", "prim::TupleUnpack")
_HINT = "take the gradient with respect to a fresh tensor: `x = x.clone()` first"


def name_sources(graph: Graph) -> Graph:
    """Needs a functionalized graph. Each call becomes an `irc::grad` on tracked values."""
    history = _History(graph)
    for call, loops in _calls(graph, ()):
        history.check(call, loops)
    return _Tracker(history).run(graph)


def _calls(block: Block, loops: tuple[Node, ...]) -> Iterable[tuple[Node, tuple[Node, ...]]]:
    for node in block.nodes:
        if node.op is GRAD or node.kind == "aten::grad":
            yield node, loops
        for inner in node.blocks:
            yield from _calls(inner, (*loops, node) if node.op is ops.LOOP else loops)


def _asked(call: Node) -> Sequence[Value]:
    return call.inputs[4:] if call.op is GRAD else call.inputs[1:2]


class _History:
    def __init__(self, graph: Graph) -> None:
        self.defs = definitions(graph.nodes)
        blocks = [graph, *(block for node in walk(graph.nodes) for block in node.blocks)]
        self._block_of = {v: b for b in blocks for node in b.nodes for v in node.outputs}
        self.tracked: set[Value] = set()
        self._parents: defaultdict[Value, list[Value]] = defaultdict(list)
        self._names: defaultdict[Value, list[Value]] = defaultdict(list)  # Older names, maybe.
        for node in walk(graph.nodes):
            op, operands = node.op, differentiable_inputs(node)
            pairs = [(v, output) for v in operands for output in node.outputs]
            passes_on = op.sharing is Sharing.HOLDS or op.returns_self or op.name in _SAME_TENSOR
            for source, target in flows(node) if node.blocks else pairs:
                if source.type.holds_tensor and not isinstance(source, Constant):
                    self._parents[target].append(source)
                    if passes_on or node.blocks:
                        self._names[target].append(source)

    def bases(self, value: Value) -> list[Value]:
        """The values whose gradients give that of `value`."""
        node = self.defs.get(value)
        if node and (node.kind in _SAME_TENSOR or node.kind in _READS):
            return self.bases(node.inputs[0])
        if node and (node.op is ops.LIST or node.kind == "irc::append"):
            return [base for item in node.inputs for base in self.bases(item)]
        return [] if isinstance(value, Constant) else [value]

    def check(self, call: Node, loops: Sequence[Node]) -> None:
        bases = [base for value in _asked(call) for base in self.bases(value)]
        self.tracked.update(bases)
        for base in bases:
            others = _ancestors([base], self._names) - {base}
            if others and others & _ancestors(call.inputs[:1], self._parents, avoiding=base):
                cause = f"{base} may be a tensor that the outputs also use under another name"
                raise call.error(cause, _HINT)
            if base.type.kind != "Tensor" and self._has_related_items(base, others):
                cause = f"an item of {base} may repeat another, or be computed from one"
                raise call.error(cause, "keep the tensor in a variable of its own, and name that")
        history = _ancestors(call.inputs[:1], self._parents) if loops else set()
        for loop in loops:
            inside = set(defined_in([loop]))
            carried = history.intersection(loop.blocks[0].inputs)
            earlier = _ancestors(carried, self._parents)
            if any(base in earlier and base not in inside for base in bases):
                cause = "this gradient would flow through earlier trips of the loop around it"
                raise call.error(cause, "detach what the loop carries, or take it after the loop")

    def _has_related_items(self, container: Value, older_names: set[Value]) -> bool:
        """A container's gradient has only what flows back through reads of that very version."""
        for node in filter(None, map(self.defs.get, (container, *older_names))):
            if node.op.sharing is not Sharing.HOLDS:
                continue
            if node.kind == "aten::mul":
                return True
            parts = [v for v in node.inputs if v.type.holds_tensor and not isinstance(v, Constant)]
            for i, part in enumerate(parts if len(parts) > 1 else ()):
                reached = _ancestors(self._parents.get(part, ()), self._parents, avoiding=container)
                here = self._block_of.get(part) is self._block_of[node.outputs[0]]
                if part in self._names or not here:
                    reached.add(part)  # It is not made anew each time that this node runs.
                if part.type.kind == "Tensor" or node.kind == "aten::add":
                    others = _ancestors(parts[:i] + parts[i + 1 :], self._names)
                    if part in parts[:i] or not others.isdisjoint(reached - {container}):
                        return True
        return False


def _ancestors(
    starts: Iterable[Value], edges: dict[Value, list[Value]], avoiding: Value | None = None
) -> set[Value]:
    return closure(starts, lambda value: () if value is avoiding else edges.get(value, ()))


class _Tracker(Rewriter):
    def __init__(self, history: _History) -> None:
        super().__init__()
        self.history = history
        self.first_names: dict[Value, Value] = {}
        self.restore: dict[Value, Value] = {}  # The names that hold again after this block.

    def _track(self, old: Value, new: Value) -> Value:
        return self.call("irc::track", new, name=new.name) if old in self.history.tracked else new

    def inline(self, block: Block) -> list[Value]:
        if not isinstance(block, Graph):  # Nothing merges with an input.
            self.env.update({value: self._track(value, value) for value in block.inputs})
        outer, self.restore = self.restore, {}
        outputs = super().inline(block)
        self.env.update(self.restore)
        self.restore = outer
        return outputs

    def visit(self, node: Node) -> Sequence[Value]:
        old = self.original
        if node.op is GRAD or node.kind == "aten::grad":
            results = self._call(old, node)
        elif node.kind == "irc::leaf":
            results = self._renew(old.inputs[0], node)
        else:
            results = self.keep(node)
        return list(map(self._track, old.outputs, results))

    def _renew(self, old: Value, marker: Node) -> Sequence[Value]:
        """What is computed after `requires_grad_()` must not merge with what came before."""
        (current,) = marker.inputs
        first = self.first_names.setdefault(old, current)
        self.restore.setdefault(old, current)
        self.keep(marker.with_inputs([first]))
        self.env[old] = self.call("irc::track", current, name=current.name)
        return ()

    def _call(self, old: Node, node: Node) -> Sequence[Value]:
        outputs, *rest = node.inputs
        options = rest[:3] if node.op is GRAD else (rest[1], rest[3], rest[4])
        bases = list(dict.fromkeys(b for value in _asked(old) for b in self.history.bases(value)))
        like = tuple(
            Value(types.optional(gradients.gradient_type(base.type.erased)), f"{base.name}.grad")
            for base in bases
        )
        operands = (
            outputs,
            *options,
            *(self.first_names.get(base) or self.env.get(base, base) for base in bases),
        )
        grads = dict(zip(bases, self.add(GRAD, operands, like)))
        found = [self._gradient(value, grads) for value in _asked(old)]
        if node.op is GRAD:
            return found
        wanted = node.outputs[0].type
        result = self.if_some(
            found[0], lambda some: self.coerce(some, wanted), lambda: gradients.zeros(self, rest[0])
        )
        run_script(self, _require_used, (result, options[2]))
        return [result]

    def _gradient(self, value: Value, grads: dict[Value, Value]) -> Value:
        """The inverse of `bases`."""
        node = self.history.defs.get(value)
        if value in grads or node is None:
            return grads.get(value, NONE)
        if node.op is ops.LIST:
            items = [self._gradient(item, grads) for item in node.inputs]
            return self.make_list(
                items, types.optional(gradients.gradient_type(value.type.item.erased))
            )
        whole, mapped = (
            self._gradient(node.inputs[0], grads),
            [self.env.get(v, v) for v in node.inputs],
        )
        if node.kind in _SAME_TENSOR:
            return whole
        if node.kind == "irc::append":
            head = self.if_some(whole, lambda some: some, lambda: gradients.zeros(self, mapped[0]))
            return self.call("irc::append", head, self._gradient(node.inputs[1], grads))
        if node.kind == "aten::__getitem__":
            kind = "aten::get" if mapped[0].type.kind == "Dict" else node.kind
            return self.if_some(whole, lambda some: self.call(kind, some, mapped[1]))
        index = node.outputs.index(value)
        return self.if_some(whole, lambda some: self.unpack(some, len(node.outputs))[index])


def _require_used(grads: list[Tensor], allow_unused: bool) -> None:
    if not allow_unused:
        for grad in grads:
            if grad is None:
                raise RuntimeError(
                    "autograd.grad: a tensor was not used by the outputs: pass allow_unused=True"
                )
