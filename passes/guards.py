"""Checks that emitted code makes of its inputs: whatever it assumes, it tests."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from irc.ir import types
from irc.ir.builder import Builder
from irc.ir.deadcode import prune
from irc.ir.dtypes import DType
from irc.ir.nodes import Graph, Node, Origin, Value, literal
from irc.passes.lower import lower
from irc.script import Tensor, aten, macro
from irc.script.builtins import Iteration
from irc.script.templates import Expander, run_script

NOTE = "guard"  # In the origin of a check on a cotangent.


def _check(out: Builder, found: Value, expected: Value, message: str) -> None:
    _fail_if(out, _differs(out, found, expected), message)


def _differs(out: Builder, found: Value, expected: Value) -> Value:
    return out.call("aten::ne", found, expected, name="differs")


def _fail_if(out: Builder, condition: Value, message: str) -> None:
    """Emitted by hand: a script would be specialized again for each message."""

    def fail() -> tuple[()]:
        out.fail(message, "builtins.ValueError")
        return ()

    out.branch(condition, fail, tuple)


def type_guards(inputs: Sequence[Value]) -> list[Node]:
    """Code that raises unless each input has the dtype, rank and sizes that its type states."""
    out = Builder(pure=False)  # A pure builder would take the types for granted.
    _real_guard(out, [v for v in inputs if v.type.holds_tensor and v.type.dtype is None])
    for value in inputs:
        type_ = value.type
        if type_.kind != "Tensor" or type_ is types.TENSOR:
            continue
        found, expected = [], []
        if type_.dtype is not None:
            found.append(out.call("prim::dtype", value))
            expected.append(int(type_.dtype))
        if type_.shape is not None:
            found.append(out.call("aten::dim", value))
            expected.append(len(type_.shape))
        message = f"the input '{value.name}' must be {_described(type_)}"
        _check(out, out.make_list(found, name="found"), literal(expected), message)
        for dim, size in enumerate(type_.shape or ()):
            if size is not None:
                _check(out, out.call("aten::size", value, dim), literal(size), message)
    return out.nodes


def _real_guard(out: Builder, inputs: Sequence[Value]) -> None:
    """No rule conjugates, so one complex input would make the gradients of the others wrong."""
    if not inputs:
        return
    lists = Expander(True, lambda op: op.name == "aten::values")
    plain = [Value(value.type.erased, value.name) for value in inputs]
    run_script(lists, _require_real, _tensors_of(lists, plain))
    check = lower(Graph(tuple(plain), prune(lists.nodes, ()), ()))
    out.paste(check.nodes, dict(zip(plain, inputs)))


def _require_real(tensors: list[Tensor], names: list[str]) -> None:
    found = [tensor.is_complex() for tensor in tensors]
    if aten.any(found):
        raise ValueError(
            f"the input '{names[found.index(True)]}' is complex: that is not supported"
        )


@macro
def _counting(out: Builder, items: Value) -> Iteration:
    """The indices of a list, in a loop that stays one: unrolled, a guard would fill a page."""
    return Iteration(out.call("aten::len", items), lambda index: index, unrolls=False)


def _described(type_: types.Type) -> str:
    dtype = "" if type_.dtype is None else f"{DType(type_.dtype).common_name} "
    shape = type_.shape
    if shape is None:
        return f"a tensor of {dtype.strip()}"
    if any(size is not None for size in shape):
        sizes = ", ".join("*" if n is None else str(n) for n in shape)
        return f"a {len(shape)}-d {dtype}tensor of size [{sizes}]"
    return f"a {len(shape)}-d {dtype}tensor"


def like_guard(
    value: Value, size: Value, dtype: Value, of: str, origin: Origin | None = None
) -> list[Node]:
    """Code that raises unless a cotangent or a tangent has the given size and dtype."""
    out = Builder(pure=False)
    out.origin = origin
    message = f"'{value.name}' must have the size and the dtype of {of}"
    sizes = _differs(out, out.call("aten::size", value), size)
    dtypes = _differs(out, out.call("prim::dtype", value), dtype)
    _fail_if(out, out.call("aten::__or__", sizes, dtypes, name="differs"), message)
    return out.nodes


def contiguity_guards(out: Builder, inputs: Iterable[Value]) -> None:
    if inputs:
        run_script(out, _require_contiguous, _tensors_of(out, list(inputs)))


def _require_contiguous(tensors: list[Tensor], names: list[str]) -> None:
    for i in _counting(tensors):
        if not tensors[i].is_contiguous():
            raise ValueError(
                f"the input '{names[i]}' must be contiguous: that decides whether a write is seen "
                "through a reshape"
            )


def overlap_guard(out: Builder, written: Sequence[Value], others: Sequence[Value]) -> None:
    """Raise if a tensor of a written input shares its storage with any other of these inputs."""
    mine, their = _tensors_of(out, written), _tensors_of(out, others)
    run_script(out, _require_apart, [*mine, *their, literal(written is others)])


def _tensors_of(out: Builder, inputs: Sequence[Value]) -> tuple[Value, Value]:
    """A list of all tensors in the inputs, and a list of the inputs' names, one for each."""
    plain = [value for value in inputs if value.type.kind == "Tensor"]
    lists = (
        out.make_list(plain, types.TENSOR, "tensors"),
        out.make_list([literal(value.name) for value in plain], types.STR, "names"),
    )
    for value in inputs:
        if value.type.kind != "Tensor":
            lists = _gather(out, value, literal(value.name), lists)
    return lists


def _gather(out: Builder, value: Value, name: Value, lists: Sequence[Value]) -> Any:
    kind = value.type.kind
    if kind == "Tensor":
        return out.call("irc::append", lists[0], value), out.call("irc::append", lists[1], name)
    if not value.type.holds_tensor or kind not in ("Optional", "Tuple", "List", "Dict"):
        return lists
    if kind == "Optional":
        given = out.call("aten::__isnot__", value, None)
        return out.branch(
            given, lambda: _gather(out, out.narrow(value), name, lists), lambda: lists
        )
    if kind == "Tuple":
        for item in out.unpack(value):
            lists = _gather(out, item, name, lists)
        return lists
    items = out.call("aten::values", value) if kind == "Dict" else value
    return out.repeat(
        out.call("aten::len", items),
        lists,
        lambda i, carried: _gather(out, out.call("aten::__getitem__", items, i), name, carried),
    )


def _require_apart(
    written: list[Tensor],
    names: list[str],
    others: list[Tensor],
    other_names: list[str],
    same: bool,
) -> None:
    for i in _counting(written):
        # No op tests for overlap, but an empty view shows the storage.
        storage = written[i].as_strided([0], [1], 0)
        for j in range(i) if same else _counting(others):
            if storage.is_set_to(others[j].as_strided([0], [1], 0)):
                raise ValueError(
                    f"the inputs '{names[i]}' and '{other_names[j]}' share memory, and the program "
                    "writes one of them: pass a clone"
                )
