"""`recompute="cheap"` and `"loops"`: the same gradients, from less saved memory."""

import math
import tracemalloc
from collections import Counter

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.engines import ENGINES, assert_same, in_torch, leaves
from support.programs import check, graph_of
from torch import Tensor

import irc
from irc.ir.nodes import walk

OPTIONS = ("cheap", "loops")


def rand(*size, grad=True):
    return (torch.randn(size, dtype=torch.float64) / 2).requires_grad_(grad)


def differentiated(program, args, recompute):
    graph, names, _ = graph_of(program)
    wrt = [name for name, arg in zip(names, args) if any(t.requires_grad for t in leaves(arg))]
    return irc.differentiate(graph, wrt, recompute=recompute)


def saved_by(program, args, recompute):
    gradient = differentiated(program, args, recompute)
    return in_torch(gradient.forward)(*args)[gradient.outputs + len(gradient.updates) :]


def saved_bytes(program, args, recompute):
    """A view counts as its base, once. The inputs are free."""

    def storages(values):
        return {
            t.untyped_storage().data_ptr(): t.untyped_storage().nbytes() for t in leaves(values)
        }

    held, free = storages(saved_by(program, args, recompute)), storages(args)
    return sum(size for address, size in held.items() if address not in free)


# Programs


def pointwise(x: Tensor, w: Tensor):
    return (x @ w).sin().cos().exp().sigmoid()


def outer_product(x: Tensor, w: Tensor):
    y = x @ w
    return (y.sum(1)[:, None] - y.sum(0)[None]).tanh().pow(3).sum()


def rectified(x: Tensor, w: Tensor):
    return (x @ w).relu() + F.leaky_relu(w @ x) + F.hardtanh(x @ x) + F.hardshrink(w @ w)


def thin_slice(x: Tensor, w: Tensor):
    column = (x @ w)[:, 0].exp()
    return column.exp() * column.tanh()


def writes_its_input(x: Tensor, w: Tensor):
    y = (x * w).sin().exp()
    x.add_(1)
    return y * x.cos()


def branching(x: Tensor, w: Tensor):
    y = x @ w
    if bool(y.sum() > 0):
        y = y.sin().exp().tanh()
    else:
        y = (y * y).cos().relu()
    return y @ w


def recurrent(x: Tensor, w: Tensor, n: int):
    for _ in range(n):
        x = (x @ w + w).tanh()
    return x


def gated(x: Tensor, w: Tensor, n: int):
    outputs = [x]
    for i in range(n):
        a, b = (x @ torch.cat([w, w * i / n], 1)).chunk(2, 1)
        x = a.sigmoid() * b.sin().tanh()
        outputs.append(x)
    return torch.stack(outputs).sum(0)


def until_done(x: Tensor, w: Tensor, n: int):
    scale, count = 1.0, 0
    while count < n:
        scale, count = scale * 0.9 + 0.2, count + 1
        x = (x @ w).sin() * scale
        if count % 3 == 0:
            x = x.exp() - 1
    return x


def breaks_early(x: Tensor, w: Tensor, n: int):
    last: Tensor | None = None
    for i in range(1000):
        if i == n:
            break
        x, last = (x * w).cos() + (w if last is None else last / 2), x
    return x


def nested(x: Tensor, w: Tensor, n: int):
    for i in range(n):
        for _ in range(i % 3):
            x = (x @ w).tanh()
        x = x.sin() + w
    return x


def short_outer(x: Tensor, w: Tensor, n: int):
    for _ in range(2):
        for _ in range(n):
            x = (x @ w).tanh() + x.sin()
    return x


def in_an_arm(x: Tensor, w: Tensor, n: int):
    if n != 2:
        shift = w.exp()
        for _ in range(n):
            x = (x @ w + shift).sin()
    return x * x


def fills_a_buffer(x: Tensor, w: Tensor, n: int):
    rows = x.new_zeros([n + 1, x.size(0), x.size(1)])
    for i in range(n):
        x = ((x + rows[i].clone()) @ w).tanh().sin().exp()
        rows[i + 1] = x
    return rows.sum(0)


def writes_its_state(x: Tensor, w: Tensor, n: int):
    state = x.clone()
    for _ in range(n):
        state[0] = (state[1].clone() @ w).sin()
        state[1] += state[0].clone().cos() / 4
    return state


def reads_its_list(x: Tensor, w: Tensor, n: int):
    history = [x, w]
    for _ in range(n):
        history.append((history[-2] @ w).tanh().sin().exp() * history[-1].cos())
    return history[-1]


STRAIGHT = [pointwise, outer_product, rectified, thin_slice, writes_its_input, branching]
LOOPING = [recurrent, gated, until_done, breaks_early, nested, short_outer, in_an_arm]
LOOPING += [fills_a_buffer, writes_its_state, reads_its_list]


def name_of(program):
    return program.__name__


def calls_for(program, counts=(0, 1, 2, 4, 5, 9, 11), size=3):
    tails = [(n,) for n in counts] if program in LOOPING else [()] * len(counts)
    return [(rand(size, size), rand(size, size), *tail) for tail in tails]


@pytest.mark.parametrize("recompute", OPTIONS)
@pytest.mark.parametrize("program", STRAIGHT + LOOPING, ids=name_of)
def test_gradients_equal_eagers(program, recompute):
    torch.manual_seed(0)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
        check(program, calls_for(program), modes=("reverse",), recompute=recompute)
        calls = calls_for(program, (0, 7))
        check(program, calls, engines=("torch",), modes=("second",), recompute=recompute)


@pytest.mark.parametrize("program", STRAIGHT + LOOPING, ids=name_of)
def test_each_option_saves_no_more_than_the_one_before(program):
    (args,) = calls_for(program, (50,), 16)
    none, cheap, loops = (saved_bytes(program, args, each) for each in ("none", *OPTIONS))
    assert loops <= cheap <= none


# The cut

MATRIX = 16 * 16 * 8


@pytest.mark.parametrize(
    ("program", "expected"),
    [(pointwise, MATRIX), (outer_product, 2 * 16 * 8), (rectified, 4 * MATRIX // 8)],
    ids=["chain", "broadcast", "masks"],
)
def test_the_cut_is_the_smallest(program, expected):
    assert saved_bytes(program, (rand(16, 16), rand(16, 16)), "cheap") == expected


def test_a_loop_body_is_cut_too():
    def program(x: Tensor, w: Tensor, n: int):
        for _ in range(n):
            x = (x * w).sin().exp().tanh()
        return x

    args = (rand(16, 16), rand(16, 16), 10)
    assert saved_bytes(program, args, "cheap") <= 10 * MATRIX < saved_bytes(program, args, "none")


def test_sizes_beyond_32_bits_do_not_wrap():
    text = """graph(%x : Float(100000, 100000), %w : Float(100000, 100000)):
      %y : Tensor = aten::mm(%x, %w)
      %a : Tensor = aten::relu(%y)
      return (%a)"""
    forward = irc.differentiate(irc.parse(text), ["x"], recompute="cheap", static=True).forward
    made = [v for v in forward.outputs[1:] if v not in forward.inputs]
    assert [value.type.dtype.name for value in made] == ["Bool"]


def test_a_long_chain_is_recomputed_in_pieces():
    chain = "".join(f"  %x{i + 1} : Tensor = aten::tanh(%x{i})\n" for i in range(1000))
    graph = irc.parse(f"graph(%x0 : Tensor):\n{chain}  return (%x1000)")
    saved = irc.differentiate(graph, recompute="cheap").forward.outputs[1:]
    assert sum(value.type.holds_tensor for value in saved) == 4


def test_work_is_recomputed_just_before_it_is_read():
    def program(x: Tensor, w: Tensor):
        return ((x @ w).sin().exp() @ w).cos().exp()

    backward = differentiated(program, (rand(2, 2), rand(2, 2, grad=False)), "cheap").backward
    nodes = list(walk(backward.nodes))
    again = [node.kind for node in nodes if node.origin.is_recomputed]
    assert again == ["aten::cos", "aten::exp", "aten::sin", "aten::exp"]


# Checkpoints


@pytest.mark.parametrize(
    "program", [recurrent, until_done, breaks_early, nested, in_an_arm], ids=name_of
)
def test_checkpoints_grow_as_the_root_of_the_trips(program):
    for n in (100, 900):
        saved = saved_by(program, (rand(2, 2), rand(2, 2), n), "loops")
        longest = max(len(each) for each in saved if isinstance(each, list))
        assert longest <= math.isqrt(n) + 1


def test_a_list_of_outputs_is_not_checkpointed():
    saved = saved_by(gated, (rand(2, 2), rand(2, 2), 400), "loops")
    assert len(leaves(saved)) <= 22


def test_the_numpy_back_end_lets_go_of_what_it_is_done_with():
    chain = "".join(f"  %x{i + 1} : Tensor = aten::sin(%x{i})\n" for i in range(50))
    function = irc.compile(irc.parse(f"graph(%x0 : Tensor):\n{chain}  return (%x50)"))
    array = np.ones(100_000)
    function(array)
    tracemalloc.start()
    function(array)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * array.nbytes


def test_a_filled_buffer_is_not_checkpointed():
    saved = saved_by(fills_a_buffer, (rand(2, 2), rand(2, 2), 100), "loops")
    assert max(t.untyped_storage().nbytes() for t in leaves(saved)) == 2 * 2 * 8


@pytest.mark.parametrize("program", [recurrent, gated, nested, short_outer], ids=name_of)
def test_loops_cost_one_more_forward_pass(program):
    args = (rand(2, 2), rand(2, 2), 30)

    def count(recompute):
        joint = in_torch(differentiated(program, args, recompute).joint)
        with torch.profiler.profile() as profile:
            joint(*args, rand(2, 2))
        return Counter(event.name for event in profile.events())["aten::tanh"]

    assert 0 < count("none") < count("loops") <= 2 * count("none")


def test_a_replay_neither_prints_nor_raises(capfd):
    def program(x: Tensor, n: int):
        for i in range(n):
            print(i)
            assert i < 100
            x = x.sin().exp()
        return x

    args = (rand(2), 5)
    gradient = differentiated(program, args, "loops")
    assert any(node.origin.is_recomputed for node in walk(gradient.backward.nodes))
    in_torch(gradient.joint)(*args, rand(2))
    assert capfd.readouterr().out.split() == list("01234")


# Random draws


def dropped(x: Tensor, n: int, train: bool):
    return (F.dropout(x.exp(), 0.5, True) * x.new_ones(1)).exp().log()


def dropped_in_a_loop(x: Tensor, n: int, train: bool):
    x = x.exp()
    for _ in range(n):
        x = F.dropout(x + x * 0, 0.05, True).exp().log() * 0.9
    return x


def dropped_if_training(x: Tensor, n: int, train: bool):
    x = x.exp()
    for _ in range(n):
        x = F.dropout(x * 0.9, 0.05, train).exp().log()
    return x


def dropped_and_scaled(x: Tensor, n: int, train: bool):
    x = x.exp()
    while n > 0:
        x, n = F.dropout(x, 0.05, train).exp().log() * (torch.rand_like(x) / 5 + 0.8), n - 1
    return x


@pytest.mark.parametrize("engine", ["torch", "numpy"])
@pytest.mark.parametrize("recompute", OPTIONS)
@pytest.mark.parametrize(
    "program", [dropped, dropped_in_a_loop, dropped_if_training, dropped_and_scaled], ids=name_of
)
def test_backward_uses_forwards_very_draws(program, recompute, engine):
    """Each program is `exp(x)` times its draws, and so its own derivative."""
    args = (rand(200), 11, True)
    gradient = differentiated(program, args, recompute)
    assert not any(node.op.random for node in walk(gradient.backward.nodes))
    output, *saved = ENGINES[engine](gradient.forward)(*args)
    assert 0 < int(output.count_nonzero()) < 200
    assert_same(ENGINES[engine](gradient.backward)(*saved, torch.ones(200).double())[0], output)


@pytest.mark.parametrize("program", [dropped_in_a_loop, dropped_if_training], ids=name_of)
def test_a_checkpointed_dropout_tapes_only_its_mask(program):
    saved = leaves(saved_by(program, (rand(4), 100, True), "loops"))
    counts = Counter(tensor.dtype for tensor in saved)
    assert counts[torch.bool] == 100
    assert counts[torch.float64] <= 11


def test_by_default_a_quotient_of_inputs_saves_nothing():
    def program(x: Tensor, w: Tensor):
        return x / w

    assert saved_bytes(program, (rand(3), rand(3)), "none") == 0


def test_the_pipeline_takes_the_option():
    graph, _, _ = graph_of(recurrent)
    joint = irc.differentiate(graph, recompute="loops").joint
    assert str(irc.Pipeline("differentiate", recompute="loops")(graph)) == str(joint)
    with pytest.raises(irc.Error, match="cheap"):
        irc.Pipeline("differentiate", recompute="cheep")
