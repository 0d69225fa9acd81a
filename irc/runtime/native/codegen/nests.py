"""Code for fused loops. The innermost ones run in vectors, and keep their values in registers."""

from __future__ import annotations

from collections.abc import Sequence

from irc.runtime.native.codegen.assembly import Term, Variable, element_type
from irc.runtime.native.codegen.frames import Frame
from irc.runtime.native.codegen.operations import across_lanes, cast, compute
from irc.runtime.native.machine import LANES, THREADS
from irc.runtime.native.statements import COMPARISONS, Assign, Nest, Operand, identity
from irc.runtime.native.views import BOOL, Dtype, View

_LONGEST_NARROW_SUM = 128  # Vectors that are added up before their sum is widened.
_PREFETCHED_ROW_BYTES = range(512, 32 << 10)
_UNCACHED_BYTES = 1 << 20


def write_nest(frame: Frame, nest: Nest, counters: Sequence[Term] = ()) -> None:
    assigns = [child for child in nest.body if isinstance(child, Assign)]
    if len(assigns) == len(nest.body) and not any(map(_scatters, assigns)):
        _Innermost(frame, assigns, counters).loop(nest.extent, nest.parallel)
        return
    bounds = frame.share(nest.extent) if nest.parallel else (0, nest.extent)
    with frame.function.loop(*bounds) as counter:
        for child in nest.body:
            if isinstance(child, Nest):
                write_nest(frame, child, [*counters, counter])
            elif isinstance(child, Assign):
                write_assign(frame, child, [*counters, counter])


def write_assign(frame: Frame, assign: Assign, counters: Sequence[Term] = ()) -> None:
    _Elements(frame, counters).assign(assign)


def _scatters(assign: Assign) -> bool:
    """Whether two lanes could write one element."""
    indirect = assign.target.indirect
    return bool(
        indirect and (indirect.strides[-1] or indirect.buffer.within == len(indirect.shape))
    )


class _Elements:
    """Runs assignments on one element."""

    def __init__(self, frame: Frame, counters: Sequence[Term]) -> None:
        self.frame, self.function, self.counters = frame, frame.function, counters
        self.lanes = 1

    def address(self, view: View) -> Term:
        pointer = self.frame.address(view, self.counters)
        if view.indirect:
            return pointer.advanced(element_type(view.dtype), self.load(view.indirect))
        return pointer

    def load(self, view: View) -> Term:
        return self.address(view).load(element_type(view.dtype))

    def store(self, view: View, value: Term) -> None:
        self.address(view).store(value)

    def _operand(self, operand: Operand, dtype: Dtype) -> Term:
        if isinstance(operand, View):
            return cast(self.load(operand), operand.dtype, dtype)
        return self.function.constant(operand, element_type(dtype), self.lanes)

    def evaluate(self, assign: Assign, dtype: Dtype) -> Term:
        dtypes = [assign.dtype] * len(assign.operands)
        if assign.operation == "where":
            dtypes[0] = BOOL
        value = compute(
            assign.operation, assign.dtype, *map(self._operand, assign.operands, dtypes)
        )
        return cast(value, BOOL if assign.operation in COMPARISONS else assign.dtype, dtype)

    def assign(self, assign: Assign) -> None:
        target = assign.target
        value = self.evaluate(assign, target.dtype)
        if assign.combine:
            value = compute(assign.combine, target.dtype, self.load(target), value)
        self.store(target, value)


class _Innermost(_Elements):
    """Runs assignments along their last axis, a vector at a time."""

    def __init__(self, frame: Frame, assigns: list[Assign], counters: Sequence[Term]) -> None:
        super().__init__(frame, counters)
        self.assigns = assigns
        self.outer = _Elements(frame, counters)
        self.index: Term
        self.values: dict[View, Term] = {}
        views = {
            v: None
            for assign in assigns
            for v in assign.touches()
            if v.shape and not self._in_register(v)
        }
        self.bases = {view: frame.address(view, counters) for view in views}
        written = {assign.target for assign in assigns}
        self.invariants = {
            view: base.load(element_type(view.dtype))
            for view, base in self.bases.items()
            if not view.strides[-1] and not view.indirect and view not in written
        }

    def _in_register(self, view: View) -> bool:
        return view.buffer.within > len(self.counters)

    def loop(self, extent: int, parallel: bool) -> None:
        function, whole = self.function, extent - extent % LANES
        if whole:
            start, stop = self.frame.share(extent, LANES) if parallel else (0, whole)
            self._vectors(start, stop, LANES, whole)
        if extent > whole:
            last = (
                self.frame.part.test("eq", THREADS - 1) if parallel else function.constant(1, "i1")
            )
            with function.when(last):
                self._vectors(whole, extent, extent - whole, extent - whole)

    def _vectors(self, start: int | Term, stop: int | Term, lanes: int, count: int) -> None:
        function, self.lanes = self.function, lanes
        sums: dict[Assign, tuple[Variable, Dtype]] = {}
        for assign in self.assigns:
            if (
                assign.combine
                and not assign.target.strides[-1]
                and not self._in_register(assign.target)
            ):
                dtype = (
                    assign.dtype if count <= lanes * _LONGEST_NARROW_SUM else assign.target.dtype
                )
                neutral = (
                    -0.0
                    if (assign.combine, dtype.kind) == ("add", "f")
                    else identity(assign.combine, dtype)
                )
                sums[assign] = (
                    function.variable(function.constant(neutral, element_type(dtype), lanes)),
                    dtype,
                )
        with function.loop(start, stop, lanes) as self.index:
            self.values = {}
            self._prefetch()
            for assign in self.assigns:
                if assign in sums and assign.combine:
                    total, dtype = sums[assign]
                    total.set(
                        compute(assign.combine, dtype, total.get(), self.evaluate(assign, dtype))
                    )
                else:
                    self.assign(assign)
        for assign, (total, dtype) in sums.items():
            assert assign.combine
            target = assign.target
            value = cast(across_lanes(assign.combine, dtype, total.get()), dtype, target.dtype)
            self.outer.store(
                target, compute(assign.combine, target.dtype, self.outer.load(target), value)
            )

    def _prefetch(self) -> None:
        """Ask for the next row of each large tensor. The processor would not, as it cannot see
        past the other loops along this row."""
        for view, base in self.bases.items():
            size = view.dtype.itemsize
            row = view.strides[-2] * size if len(view.strides) > 1 and view.strides[-1] == 1 else 0
            if row in _PREFETCHED_ROW_BYTES and view.buffer.size * size >= _UNCACHED_BYTES:
                ahead = base.advanced("i8", self.index * size + row)
                read, keep, data = (self.function.constant(n, "i32") for n in (0, 2, 1))
                self.function.call("llvm.prefetch.p0", [ahead, read, keep, data], "void")

    def address(self, view: View) -> Term:
        """One pointer if the lanes lie side by side, and else one for each."""
        element, stride = element_type(view.dtype), view.strides[-1]
        pointer = self.bases[view].advanced(element, self.index * stride)
        offsets = self.function.vector([lane * stride for lane in range(self.lanes)], "i64")
        if view.indirect:
            found = self.load(view.indirect)
            uniform = not view.indirect.strides[-1] and not self._in_register(view.indirect)
            if not uniform and self.lanes > 1:
                return pointer.advanced(element, found + offsets)
            pointer = pointer.advanced(element, found.lane(0))
        return pointer if stride == 1 or self.lanes == 1 else pointer.advanced(element, offsets)

    def load(self, view: View) -> Term:
        if view not in self.values:
            self.values[view] = self._fetch(view)
        return self.values[view]

    def _fetch(self, view: View) -> Term:
        element = element_type(view.dtype)
        if view in self.invariants:
            return self.invariants[view].splat(self.lanes)
        result = self.function.constant(0, element, self.lanes)
        if self._in_register(view):  # Nothing has written it.
            return result
        pointer = self.address(view)
        if pointer.lanes == 1:
            return pointer.load(element, self.lanes)
        operands = [(pointer, "align 1"), self.function.constant(1, "i1", self.lanes), result]
        name = f"llvm.masked.gather.{result.mangled}.v{self.lanes}p0"
        return self.function.call(name, operands, element, self.lanes)

    def store(self, view: View, value: Term) -> None:
        self.values[view] = value
        if self._in_register(view):
            return
        pointer = self.address(view)
        if pointer.lanes == 1:
            pointer.store(value)
        else:
            operands = [value, (pointer, "align 1"), self.function.constant(1, "i1", self.lanes)]
            self.function.call(
                f"llvm.masked.scatter.{value.mangled}.v{self.lanes}p0", operands, "void"
            )
