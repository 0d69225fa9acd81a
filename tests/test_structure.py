"""What the samples of reductions, splits and indexing cannot show: what is saved, what stays
absent, what a loop costs, and what is refused."""

import pytest
import torch
import torch.nn.functional as F
from support.engines import ENGINES, assert_same, in_torch, leaves

import irc
from irc.ir.nodes import walk
from irc.ir.op import LOOP

ROWS = torch.tensor([2, 0, 2])


def random(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def scripted(body, parameters="x"):
    return irc.parse(str(torch.jit.CompilationUnit(f"def f({parameters}):\n{body}\n").f.graph))


def traced(function, *args):
    return irc.parse(str(torch.jit.trace(function, args, check_trace=False).graph))


def assert_as_eager(graph, function, x, *more):
    want = function(x, *more)
    seed = torch.randn_like(want)
    grad = torch.autograd.grad(want, x, seed)[0]
    for load in ENGINES.values():
        got = load(irc.differentiate(graph).joint)(x.detach(), *more, seed)
        assert_same(got[:2], (want, grad))


LINEAR = [
    "y.sum()",
    "y.sum([0, -1])",
    "y.mean()",
    "y.mean(1)",
    "y.cumsum(0)",
    "y.max(1)[0]",
    "y.min(0, True)[0]",
    "y.topk(2)[0]",
    "y.kthvalue(2)[0]",
    "y.sort()[0]",
    "torch.cat([y, -y], 1)",
    "torch.cat(y.unbind(0))",
    "torch.stack([y, -y])",
    "torch.stack(y.unbind(1))",
    "y.split(3, 1)[0]",
    "y.split([1, 3], 1)[1]",
    "y.chunk(2)[1]",
    "torch.meshgrid([y[0], y[1]], indexing='ij')[0]",
    "torch.broadcast_tensors(y, y[0])[1]",
    "y.repeat([2, 1])",
    "y.flip([0]).tril().triu(-1).movedim(0, 1)",
    "y.unfold(1, 2, 1)",
    "y[rows]",
    "y.index_put((rows,), -y, True)",
    "y.index_select(1, rows)",
    "y.index_add(0, rows, -y)",
    "y.gather(1, rows.unsqueeze(1))",
    "y.scatter(1, rows.unsqueeze(1), -y)",
    "y.scatter_add(1, rows.unsqueeze(1), -y)",
    "torch.embedding(y, rows)",
]


@pytest.mark.parametrize("expression", LINEAR)
@pytest.mark.parametrize("traces", [True, False], ids=["traced", "scripted"])
def test_no_floats_are_saved_where_sizes_and_indices_do(expression, traces):
    x = random(3, 4)
    if traces:
        graph = traced(eval(f"lambda x, rows: (lambda y: {expression})(-x)"), x, ROWS)
    else:
        graph = scripted(f"  y = -x\n  return {expression}", "x, rows")
    gradient = irc.differentiate(graph, [graph.inputs[0].name])
    saved = in_torch(gradient.forward)(x.detach(), ROWS)[1:]
    assert not [t for t in leaves(saved) if t.is_floating_point()]


@pytest.mark.parametrize("cut", ["unbind(0)", "split(1)", "chunk(2)", "split([1, 1])"])
def test_a_split_whose_pieces_all_go_unused_sends_nothing_back(cut):
    body = f"""\
  pieces, total = x.sqrt().{cut}, x.sum()
  for i in range(n):
    total = total + pieces[i].sum()
  return total"""
    joint = irc.differentiate(scripted(body, "x, n: int")).joint
    for load in ENGINES.values():
        grad = load(joint)(torch.zeros(2), 0, torch.tensor(1.0))[1]
        assert_same(grad, torch.ones(2))  # Zeros through sqrt at 0 would be NaN.


@pytest.mark.parametrize(
    "read, write",
    [
        ("x[row]", "index_put_"),
        ("x.index_select(0, row)", "index_add_"),
        ("x.gather(0, row.unsqueeze(1))", "scatter_add_"),
        ("torch.embedding(x, row)", "index_add_"),
    ],
)
def test_reads_in_a_loop_add_to_one_gradient_in_place(read, write):
    source = f"""\
  total = x.new_zeros([])
  for i in range(rows.size(0)):
    row = rows[i : i + 1]
    total = total + {read}.sin().sum()
  return total"""
    function = torch.jit.CompilationUnit(f"def f(x, rows):\n{source}\n").f
    graph = irc.parse(str(function.graph))
    assert_as_eager(graph, function, random(3, 2), ROWS)
    (loop,) = [node for node in irc.differentiate(graph).backward.nodes if node.op is LOOP]
    kinds = {node.kind.removeprefix("aten::") for node in walk([loop])}
    assert write in kinds
    assert not kinds & {"clone", "zeros", "new_zeros", "embedding_dense_backward"}


def test_many_repeated_rows_add_up():
    rows = torch.randint(-5, 5, (40, 3))
    assert_as_eager(scripted("  return x[rows]", "x, rows"), lambda x, i: x[i], random(5, 4), rows)


@pytest.mark.parametrize("method", ["scatter", "scatter_add"])
def test_the_unread_part_of_a_source_has_no_gradient(method):
    graph = scripted(f"  return torch.zeros(2, 3).{method}(1, torch.tensor([[2, 0]]), x)")
    seed = torch.arange(6.0).reshape(2, 3) + 1
    for load in ENGINES.values():
        grad = load(irc.differentiate(graph).joint)(torch.randn(2, 3), seed)[1]
        assert_same(grad, torch.tensor([[3.0, 1.0, 0.0], [0.0, 0.0, 0.0]]))


def test_a_product_over_groups_has_curvature_at_two_zeros():
    graph = scripted("  return torch.ones(1).scatter_reduce(0, torch.tensor([0, 0, 0]), x, 'prod')")
    joint = irc.differentiate(graph).joint
    again = in_torch(irc.differentiate(joint, [joint.inputs[0].name]).joint)
    x, direction = torch.tensor([0.0, 0.0, 5.0]), torch.tensor([1.0, 0.0, 0.0])
    curvature = again(x, torch.ones(1), torch.zeros(1), direction)[-1]
    assert_same(curvature, torch.tensor([0.0, 5.0, 0.0]))


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("last", [False, True])
def test_embedding_bags(mode, last):
    def bags(weight, indices, offsets):
        return F.embedding_bag(
            indices, weight, offsets, mode=mode, include_last_offset=last, padding_idx=1
        )

    args = random(4, 2), torch.tensor([0, 3, 1, 1, 3, 3]), torch.tensor([0, 3, 3, 4, 6])
    assert_as_eager(traced(bags, *args), bags, *args)


def test_tolist_keeps_its_type():
    body = "  sizes: List[int] = widths.tolist()\n  return x.split(sizes)[1]"
    graph = scripted(body, "x, widths")
    assert_as_eager(graph, lambda x, w: x.split(w.tolist())[1], random(3), torch.tensor([1, 2]))


@pytest.mark.parametrize(
    "expression, cause",
    [
        ("torch.unique(x)", "no derivative"),
        ("x.t().as_strided([2], [1])", "strides"),
        ("x[1].as_strided([2], [1], 0)", "strides"),
        ("F.embedding_bag(ROWS[None], x, scale_grad_by_freq=True)", "scale_grad_by_freq"),
    ],
)
def test_refusals(expression, cause):
    with pytest.raises(irc.Error, match=cause):
        irc.differentiate(traced(eval(f"lambda x: {expression}"), random(3, 2)))


@pytest.mark.parametrize(
    "expression",
    [
        "x.as_strided([2, 3], [1, 1], 1)",
        "x[1].as_strided([2], [1])",
        "x.sin().as_strided([2, 2], [0, 3])",
        "torch.as_strided_copy(x, [3], [2], 1)",
    ],
)
def test_strided_reads_of_contiguous_tensors(expression):
    function = eval(f"lambda x: {expression}")
    assert_as_eager(scripted(f"  return {expression}"), function, random(3, 2))


def test_a_strided_scatter_hides_what_it_overwrites():
    """PyTorch's gradient for this op keeps the overwritten elements and drops the others."""
    graph = scripted("  return torch.as_strided_scatter(x, y, [2], [2], 1)", "x, y")
    seed = torch.tensor([1.0, 2.0, 3.0, 4.0])
    for load in ENGINES.values():
        got = load(irc.differentiate(graph).joint)(torch.zeros(4), torch.ones(2), seed)
        assert [t.tolist() for t in got] == [[0, 1, 0, 1], [1, 0, 3, 0], [2, 4]]


def test_a_strided_read_sees_a_later_write():
    body = "  y = x.sin()\n  window = y.as_strided([2], [2], 1)\n  y.mul_(3)\n  return window * 2"
    assert_as_eager(scripted(body), lambda x: x.sin()[1::2] * 6, random(4))


@pytest.mark.parametrize("view", [lambda x: x[::2], lambda x: x[4:]])
def test_a_strided_read_checks_its_input(view):
    run = in_torch(irc.differentiate(scripted("  return x.as_strided([2], [1], 1)")).forward)
    with pytest.raises(torch.jit.Error, match="must be contiguous"):
        run(view(torch.zeros(8)))


def test_the_guard_on_shared_memory_survives_another_derivative():
    joint = irc.differentiate(scripted("  y.add_(1)\n  return x.sin() * y", "x, y"), ["x"]).joint
    forward = in_torch(irc.differentiate(irc.parse(str(joint)), ["x"]).forward)
    shared = torch.zeros(4)
    assert_same(forward(torch.zeros(2), torch.zeros(2), torch.ones(2))[1], torch.ones(2))
    with pytest.raises(torch.jit.Error, match="share memory"):
        forward(shared[:2], shared[1:3], torch.ones(2))
