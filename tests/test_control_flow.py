"""Whole programs with branches, loops and containers, in every mode and on both engines."""

from typing import NamedTuple

import pytest
import torch
from support.programs import ALL_MODES, check, t
from torch import Tensor, nn


def bisection(target: Tensor, shape: Tensor, steps: int):
    low, high = torch.zeros_like(target), target.abs() + 1.0
    for _ in range(steps):
        middle = (low + high) / 2
        if bool((middle.pow(3) * shape).sum() > target.abs().sum()):
            high = middle
        else:
            low = middle
    return low, high


def bouncing_ball(height: Tensor, speed: Tensor, damping: Tensor, bounces: int):
    path: list[Tensor] = []
    count = 0
    while count < bounces:
        speed = speed - 0.98
        height = height + 0.1 * speed
        if float(height) < 0:
            height, speed, count = -height, -speed * damping.sigmoid(), count + 1
            continue
        path.append(height)
    return path, speed


def first_large_row(rows: Tensor, weight: Tensor, limit: float) -> tuple[Tensor, int]:
    state = weight
    for i in range(rows.size(0)):
        for j in range(rows.size(1)):
            state = torch.sin(state * rows[i, j])
            if float(rows[i, j]) > limit:
                return state.exp(), i
    return state, -1


def stack_machine(values: list[Tensor], code: list[int]):
    stack: list[Tensor] = []
    for op in code:
        if op >= 0:
            stack.append(values[op])
        elif op == -1:
            stack.append(stack.pop() * stack.pop())
        else:
            stack.insert(0, torch.tanh(stack.pop(-1)))
    return stack


def pairwise_tree(leaves: list[Tensor], weight: Tensor):
    level = leaves
    while len(level) > 1:
        merged = [torch.tanh(level[i] @ weight + level[i + 1]) for i in range(0, len(level) - 1, 2)]
        level = merged + level[len(merged) * 2 :]
    return level[0]


def buckets(values: Tensor, keys: list[str]):
    groups: dict[str, list[Tensor]] = {}
    for i, key in enumerate(keys):
        if key not in groups:
            groups[key] = torch.jit.annotate(list[Tensor], [])
        groups[key].append(values[i].sin())
    return {key: torch.stack(items).prod(0) for key, items in groups.items()}


def optional_state(xs: Tensor, start: Tensor | None):
    state = start
    for x in xs:
        state = x.cos() if state is None else state * x
    return state


class Point(NamedTuple):
    position: Tensor
    mass: float


def nested_containers(points: list[Point], table: dict[int, tuple[Tensor, list[Tensor]]]):
    total = table[0][0]
    for point in points:
        total = total + point.position.sin() * point.mass
    extra = table.get(1)
    if extra is not None:
        for item in extra[1]:
            total = total * item
    return total, (points[0].position, len(table))


def edit_distance(costs: Tensor):
    rows = [[costs[0, 0] * float(j) for j in range(costs.size(1))]]
    for i in range(1, costs.size(0)):
        rows.append([rows[-1][0] + costs[i, 0]])
        for j in range(1, costs.size(1)):
            best = torch.stack([rows[i - 1][j], rows[i][j - 1], rows[i - 1][j - 1]])
            rows[i].append(costs[i, j] - torch.logsumexp(-best, 0))
    return rows[-1][-1]


def rank_and_dtype_drift(x: Tensor, wide: Tensor, n: int):
    for i in range(n):
        x = (x * wide).sum(0) if i % 2 == 0 else x.unsqueeze(0).float().cos()
    return x


def keep_last(xs: Tensor, default: Tensor):
    last, before = default, default
    for i in range(xs.size(0)):
        if float(xs[i].sum()) > 0:
            before, last = last, xs[i] * xs[i]
    return before


def dict_edits(x: Tensor, name: str):
    table = {"a": x.sin(), "b": x.cos(), name: x * x}
    table.update({"c": table["a"] * table["b"]})
    gone = table.pop("b")
    table.setdefault("d", gone.exp())
    return table, list(table.values())[0]


def integer_inputs(x: Tensor, counts: Tensor):
    total = x
    for i in range(counts.size(0)):
        total = total + counts[i] * 0.5 * x
    return total, total.to(counts.dtype) * x


class Tally:
    def __init__(self, start: Tensor):
        self.total = start
        self.count = 0

    def add(self, value: Tensor):
        self.total = self.total * 0.5 + value
        self.count += 1


def with_a_script_class(xs: Tensor):
    tally = Tally(xs[0])
    for x in xs:
        if float(x.sum()) > 0:
            tally.add(x.exp())
    return tally.total, tally.count


PROGRAMS = {
    bisection: lambda: [(t(3), t(3, low=0.5), n) for n in (0, 1, 6)],
    bouncing_ball: lambda: [(t(low=0.5), t(), t(), n) for n in (0, 1, 3)],
    first_large_row: lambda: [(t(3, 4), t(2), limit) for limit in (-9.0, 1.0, 9.0)],
    stack_machine: lambda: [([t(2), t(2), t(1)], c) for c in ([0, 1, -1, 2, -2, 0, -1], [1], [])],
    pairwise_tree: lambda: [([t(2) for _ in range(n)], t(2, 2)) for n in (1, 2, 7)],
    buckets: lambda: [(t(4, 2), ["a", "b", "a", "a"]), (t(2, 2), ["z"])],
    optional_state: lambda: [(t(3, 2), t(2)), (t(3, 2), None), (t(0, 2), t(2))],
    edit_distance: lambda: [(t(3, 4),), (t(1, 2),)],
    rank_and_dtype_drift: lambda: [(t(3, dtype=torch.float32), t(2, 3), n) for n in (0, 1, 4)],
    keep_last: lambda: [(t(n, 2), t(2)) for n in (0, 1, 6)],
    dict_edits: lambda: [(t(2), "a"), (t(2), "e")],
    integer_inputs: lambda: [(t(2), torch.tensor([1, 2, 3]))],
    with_a_script_class: lambda: [(t(5, 2),)],
}


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_program(program):
    check(program, PROGRAMS[program](), modes=ALL_MODES)


def test_nested_containers():
    def table():
        return {0: (t(2), [t(2)]), 1: (t(2), [t(2), t(1)])}

    calls = [([(t(2), 1.5), (t(2), 2.0)], table()), ([(t(2), 1.0)], {0: (t(2), [])})]

    def program(points: list[tuple[Tensor, float]], table: dict[int, tuple[Tensor, list[Tensor]]]):
        return nested_containers([Point(p, m) for p, m in points], table)

    check(program, calls, modes=ALL_MODES)


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(3, 2)
        self.experts = nn.ModuleList([nn.Linear(3, 3, bias=False), nn.Linear(3, 3)])
        self.x = nn.Parameter(torch.randn(3))

    def forward(self, x: Tensor):
        outputs = []
        for row in x:
            choice = int(self.gate(row).argmax())
            for i, expert in enumerate(self.experts):
                if i == choice:
                    outputs.append(expert(row * self.x) * self.gate(row)[i].sigmoid())
        return torch.stack(outputs)


def test_module_with_routing():
    check(Mixture().double(), [(t(5, 3),), (t(1, 3),)], modes=ALL_MODES)


# An absent gradient is not a tensor of zeros: each root below has an infinite slope.


def arm_not_taken(x: Tensor, flag: bool):
    root = (x * 0).sqrt()
    return root if flag else x * 2


def loop_never_runs(x: Tensor, n: int):
    root, total = (x * 0).sqrt(), x * 2
    for _ in range(n):
        total = total + root
    return total


def dead_carry(x: Tensor, n: int):
    live, dead = x, x
    for _ in range(n):
        live, dead = live.sin(), (dead * 0).sqrt()
    return live


def carry_read_late(x: Tensor, n: int):
    total, pending = x, x
    for _ in range(n):
        total, pending = total + pending, (total * 0).sqrt()
    return total


def unused_item(x: Tensor, i: int):
    return [x.cos(), (x * 0).sqrt()][i]


def unused_entry(x: Tensor, key: str):
    return {"fine": x.cos(), "steep": (x * 0).sqrt()}[key]


def early_exit(x: Tensor, n: int):
    root = (x * 0).sqrt()
    for i in range(3):
        if i == n:
            return x.sin()
        x = x + root
    return x


def cast_to_integers(x: Tensor, like: Tensor):
    return (x * 0).sqrt().to(like.dtype) + x


ABSENT = {
    arm_not_taken: False,
    loop_never_runs: 0,
    dead_carry: 3,
    carry_read_late: 1,
    unused_item: 0,
    unused_entry: "fine",
    early_exit: 0,
    cast_to_integers: torch.tensor(1),
}


@pytest.mark.parametrize("program", ABSENT, ids=lambda program: program.__name__)
def test_absent_gradient_is_not_zeros(program):
    x = t(2)
    (eager,) = torch.autograd.grad(program(x, ABSENT[program]).sum(), x)
    assert eager.isfinite().all()
    check(program, [(x, ABSENT[program])], modes=("reverse", "jvp"))
