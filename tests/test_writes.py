"""Programs that write: through views, containers and branches, to inputs and to attributes."""

import numpy as np
import pytest
import torch
from support.engines import ENGINES, in_torch
from support.programs import ALL_MODES, check, graph_of, t
from torch import Tensor, nn

import irc
from irc.ir.nodes import walk


def heat_equation(start: Tensor, rate: Tensor, steps: int):
    field = torch.zeros(start.size(0), steps + 1, dtype=start.dtype)
    field[:, 0] = start
    for s in range(steps):
        curve = field[2:, s] - 2 * field[1:-1, s] + field[:-2, s]
        field[1:-1, s + 1] = field[1:-1, s] + rate * curve.tanh()
    return field


def views_of_views(x: Tensor, w: Tensor):
    base = x.clone()
    sibling = base.view(-1)[1::2]
    base.t()[1:].unsqueeze(0).permute(2, 0, 1)[0].add_(w.sum())
    base.flatten().view(2, -1).diagonal().copy_(w[:2])
    return base * 1.0, sibling.sin()


def either_tensor(x: Tensor, y: Tensor, first: bool):
    a, b = x * 2, y * 3
    chosen = a[0] if first else b.t()[1]
    chosen += y[0, 0] * x[1, 1]
    return a.sin(), b.cos()


def carried_alias(x: Tensor, n: int):
    front, back = x * 1.0, x * 2.0
    kept = front
    for _ in range(n):
        front.add_(back + 1.0)
        front, back = back, front
    return kept.sin(), back * 1.0


def through_list_items(x: Tensor, i: int):
    a = x + 1.0
    items = [a, a[0], x * 2.0]
    items[i].add_(x.sum().sin())
    for item in items:
        item.add_(0.5)
    return a * 1.0, items[2] * 1.0


def to_inputs(state: Tensor, x: Tensor, flag: bool):
    before = state * x
    if flag:
        state[0].add_(x[1].exp())
    return before + 0.0, state.sum()


def to_input_items(states: list[Tensor], x: Tensor):
    for state in states:
        state.add_(x.sin())
    return states[0].sum(), states


def to_an_optional_input(x: Tensor, total: Tensor | None):
    if total is not None:
        total.add_(x.cos())
        return total * 2.0
    return x


def under_no_grad(x: Tensor, w: Tensor):
    y = x + w
    with torch.no_grad():
        y[0].clamp_(-0.1, 0.1)
        y.add_(w)
        frozen = y * w
        same = x.to(x.dtype)
    return y.sin() * frozen + same


def through_detach(x: Tensor, w: Tensor):
    y = x + 1.0
    loose = y.detach()
    loose.add_(w.sin())
    y.add_(x)
    return y.cos(), loose.cos()


def reshaping_in_place(x: Tensor):
    y = x.sin() + 1.0
    row = y[0]
    y.unsqueeze_(0).transpose_(0, 2)
    y.add_(1.0)
    return y * 1.0, row * 1.0


def mixed_dtypes(narrow: Tensor, wide: Tensor):
    y = narrow + 1.0
    y += wide * 2.0
    counts = torch.zeros(y.size(), dtype=torch.int64)
    counts[0] = wide[0].detach() * 5.0
    return y * counts, y.clone().gt_(0.0)


def with_out(x: Tensor, w: Tensor):
    buffer = torch.empty(0, dtype=x.dtype)
    torch.add(x.detach(), 2.0 * w.detach(), out=buffer)
    rows = torch.zeros_like(x)
    torch.sin(buffer[0], out=rows[1])
    return rows * x + buffer * w


def shared_list(x: Tensor, flag: bool):
    first, second = [x.sin()], [x.cos()]
    target = first if flag else second
    target.append(x * x)
    return first, second


def same_when_cast(x: Tensor, like: Tensor):
    y = x + 1.0
    y.to(like.dtype).add_(x.to(like.dtype))
    return y.sin()


def copy_or_view(x: Tensor, turn: bool):
    y = x + 1.0
    source = y.t() if turn else y
    source.reshape(-1).add_(x.sum())
    source.contiguous().add_(1.0)
    return y.sin()


PROGRAMS = {
    heat_equation: lambda: [(t(5), t(), n) for n in (0, 3)],
    views_of_views: lambda: [(t(2, 4), t(3))],
    either_tensor: lambda: [(t(2, 2), t(2, 2), first) for first in (True, False)],
    carried_alias: lambda: [(t(2), n) for n in (0, 1, 4)],
    through_list_items: lambda: [(t(2, 2), i) for i in (0, 1, -1)],
    to_inputs: lambda: [(t(2, 2, requires_grad=False), t(2, 2), False)],
    to_input_items: lambda: [([t(2), t(3, 2)], t(2))],
    to_an_optional_input: lambda: [(t(2), t(2)), (t(2), None)],
    under_no_grad: lambda: [(t(2, 2), t(2))],
    through_detach: lambda: [(t(2), t(2))],
    reshaping_in_place: lambda: [(t(2, 3),)],
    mixed_dtypes: lambda: [(t(2, 2, dtype=torch.float32), t(2))],
    with_out: lambda: [(t(2, 3), t(3))],
    shared_list: lambda: [(t(2), True), (t(2), False)],
    same_when_cast: lambda: [
        (t(2), torch.ones(1, dtype=d)) for d in (torch.float64, torch.float32)
    ],
    copy_or_view: lambda: [(t(2, 3), True), (t(2, 3), False), (t(1, 3), True)],
}


@pytest.mark.parametrize("dialect", ["aten", "core"])
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_program(program, dialect):
    modes = ALL_MODES if dialect == "aten" else ("reverse", "second")
    check(program, PROGRAMS[program](), modes=modes, dialect=dialect)


def test_write_is_seen_by_a_view_of_another_name():
    def program(x: Tensor, i: int):
        y = x.sin()
        row = [y, x.cos()][i][0]
        y.add_(x)
        return row * 2

    check(program, [(t(2, 2), 0), (t(2, 2), 1)])


def overwrites_what_backward_needs(state: Tensor, x: Tensor):
    product = state.clone() * x
    state.copy_(x.exp())
    return product


def test_backward_does_not_read_a_written_input():
    check(overwrites_what_backward_needs, [(t(2), t(2))], modes=ALL_MODES)
    graph = irc.parse("""
        graph(%state : Tensor, %x : Tensor):
          %y : Tensor = aten::mul(%state, %x)
          %z : Tensor = aten::zero_(%state)
          return (%y)""")
    gradient, state = irc.differentiate(graph, ["x"]), torch.tensor([2.0, 3.0])
    _, *saved = in_torch(gradient.forward)(state, torch.ones(2))
    assert state.tolist() == [0, 0]
    assert in_torch(gradient.backward)(*saved, torch.ones(2))[0].tolist() == [2, 3]


class Streaming(nn.Module):
    history: list[Tensor]

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.randn(2, dtype=torch.float64))
        self.register_buffer("seen", torch.zeros(2, dtype=torch.float64))
        self.level, self.calls, self.history = torch.ones(2, dtype=torch.float64), 0, []

    def forward(self, xs: Tensor):
        for x in xs:
            if float(x.sum()) > 0:
                self.level = self.level * 0.5 + x * self.gain
                self.calls += 1
            self.seen.add_(x.detach())
        self.history.append(self.level.detach())
        return self.level * self.seen


def test_rebound_attributes_are_updates():
    gradient = check(Streaming(), [(t(4, 2),), (t(0, 2),)], modes=ALL_MODES)
    assert set(gradient.updates) >= {"level", "calls", "history"}


@pytest.mark.parametrize("engine", ENGINES)
def test_written_input_that_shares_memory_is_an_error(engine):
    gradient = irc.differentiate(graph_of(to_inputs)[0], ["x"])
    whole = torch.randn(3, 2)
    with pytest.raises(Exception, match="share memory"):
        ENGINES[engine](gradient.forward)(whole[:2], whole[1:], True)


def test_compile_checks_that_attributes_are_distinct():
    step = irc.compile(graph_of(Streaming())[0])
    shared = np.ones(2)
    values = dict(level=shared, seen=shared, gain=np.ones(2), calls=0, history=[])
    with pytest.raises(irc.Error, match="share memory"):
        step(*(values.get(name, np.ones((1, 2))) for name in step.inputs))


@pytest.mark.parametrize("engine", ENGINES)
def test_assumed_contiguity_is_guarded(engine):
    forward = irc.differentiate(graph_of(views_of_views)[0]).forward
    with pytest.raises(Exception, match="'x.1' must be contiguous"):
        ENGINES[engine](forward)(torch.randn(4, 2).t(), torch.randn(3))


def test_undecidable_write_is_refused_with_both_lines():
    def program(x: Tensor):
        y = x.t() * 2.0
        flat = y.reshape(-1)
        flat.add_(1.0)
        return y

    with pytest.raises(irc.Error, match=r"aten::add_ changes: aten::reshape on line \d+") as info:
        irc.differentiate(graph_of(program)[0])
    assert info.value.line > info.value.others[0].line > 0


def fill_rows(xs: Tensor, w: Tensor):
    out = torch.zeros_like(xs)
    for i in range(1, xs.size(0)):
        if float(xs[i].sum()) > -9.0:
            out[i] = (out[i - 1] * w + xs[i]).tanh()
    return out


def read_rows(xs: Tensor, order: Tensor, items: list[Tensor]):
    total, parts = xs[0], torch.jit.annotate(list[Tensor], [])
    for i in range(xs.size(0)):
        total = total.sin() + xs[i] + xs.t()[:, i] + xs[order[i]] + items[i]
        parts += [total]
    return torch.stack(parts)


def elements_written(function, *args):
    """How many elements all the ops of a call produce, as a measure of its work."""

    class Counter(torch.utils._python_dispatch.TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            result = op(*args, **kwargs or {})
            if torch.is_tensor(result) and not op.is_view and "index_put_" not in str(op):
                self.count += result.numel()
            return result

    with Counter() as counter:
        function(*args)
    return counter.count


@pytest.mark.parametrize(
    ("program", "arguments"),
    [
        (fill_rows, lambda n: (torch.randn(n, 4), torch.randn(4), torch.randn(n, 4))),
        (heat_equation, lambda n: (torch.randn(4), torch.randn(()), n, torch.randn(4, n + 1))),
        (
            read_rows,
            lambda n: (
                torch.randn(n, 4),
                torch.randperm(n),
                [*torch.randn(n, 4)],
                torch.randn(n, 4),
            ),
        ),
    ],
)
def test_rows_in_a_loop_cost_a_row_each(program, arguments):
    joint = irc.differentiate(graph_of(program)[0]).joint
    small, large = (elements_written(in_torch(joint), *arguments(n)) for n in (20, 200))
    assert large < 11.5 * small
    loops = [node for node in joint.nodes if node.kind == "prim::Loop"]
    assert not {"aten::list", "aten::copy"} & {node.kind for node in walk(loops)}


def fills_through_a_reshape(x: Tensor, w: Tensor):
    y = x.clone()
    pairs = y.view(x.size(0), 2, -1)
    for i in range(1, x.size(0)):
        pairs[i, 0] = (pairs[i - 1, 1] + w).sin()
    return y * y


def fills_by_index(x: Tensor, w: Tensor):
    y, order = torch.zeros_like(x), torch.arange(x.size(0))
    for i in range(x.size(0)):
        y[order[i : i + 1]] = x[i] * w.sum()
        y.index_add_(0, order[:1], x[i : i + 1].sin())
    return y


def test_a_read_through_a_reshape_adds_to_one_sum():
    def program(x: Tensor, w: Tensor):
        y = x.t()
        for i in range(x.numel()):
            w = (w * x.reshape(-1)[i] + y.flatten()[i : i + 1] + x.view(-1, 1).t()[0, i]).sin()
        return w, y * 2

    backward = check(program, [(t(3, 2), t(2)), (t(0, 2), t(2))], modes=ALL_MODES).backward
    (loop,) = (node for node in backward.nodes if node.kind == "prim::Loop")
    made = {"aten::zeros", "aten::select_backward", "aten::slice_backward", "aten::clone"}
    assert made.isdisjoint(node.kind for node in walk([loop]))


@pytest.mark.parametrize("recompute", ["none", "loops"])
@pytest.mark.parametrize("program", [fills_through_a_reshape, fills_by_index])
def test_no_trip_copies_the_buffer(program, recompute):
    gradient = check(program, [(t(5, 4), t(2))], modes=ALL_MODES, recompute=recompute)
    copying = {"aten::index_put", "aten::index_add"}
    for graph in (gradient.joint, irc.jvp(graph_of(program)[0])):
        inside = [n for loop in graph.nodes if loop.kind == "prim::Loop" for n in walk([loop])]
        rows = {node.outputs[0] for node in inside if node.kind == "aten::select"}
        assert not [n for n in inside if n.kind in copying]
        assert all(n.inputs[0] in rows for n in inside if n.kind == "aten::clone")


def changed_after_it_is_stored(x: Tensor, n: int):
    row, table = [x], [[x * 2]]
    for _ in range(n):
        row.append(row[-1].sin())
        table.append(row)
    return table


def complete_when_it_is_stored(x: Tensor, n: int):
    table = [[x * 2]]
    for i in range(n):
        row = [x]
        for _ in range(i):
            row.append(row[-1] * table[-1][-1])
        table.append(row)
    return table


@pytest.mark.parametrize("program", [changed_after_it_is_stored, complete_when_it_is_stored])
def test_lists_in_a_list(program):
    check(program, [(t(2), n) for n in (0, 3)], modes=ALL_MODES)
