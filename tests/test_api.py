"""The Python interface and its contract."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support.engines import ENGINES, in_torch
from support.programs import check, graph_of, t
from torch import Tensor, nn

import irc
from irc.ir.nodes import walk

MARKED = """graph(%x : Float(2, requires_grad=1), %w : Float(2, requires_grad=0),
      %k : Long(2, requires_grad=0), %idle : Float(2, requires_grad=1)):
  %y : Float(2, requires_grad=1) = aten::mul(%x, %w)
  %z : Float(2, requires_grad=1) = aten::mul(%y, %k)
  %top : Long(requires_grad=0) = aten::max(%k)
  return (%z, %top)"""


def mlp():
    return nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 2))


def test_json():
    gradient = irc.differentiate(irc.parse(MARKED))
    assert json.loads(gradient.to_json()) == {
        "forward": str(gradient.forward),
        "backward": str(gradient.backward),
        "inputs": ["x", "w", "k", "idle"],
        "outputs": 2,
        "updates": [],
        "cotangents": [0],
        "grads": ["x"],
    }


def test_wrt_overrides_the_marks_and_gives_zeros_where_nothing_flows():
    gradient = irc.differentiate(irc.parse(MARKED), ["w", "idle", "k"])
    x, k = torch.tensor([2.0, 3.0]), torch.tensor([1, 10])
    grads = in_torch(gradient.joint)(x, x, k, x, torch.ones(2))[2:]
    assert [grad.tolist() for grad in grads] == [[2, 30], [0, 0], [0, 0]]
    assert grads[2].dtype == torch.int64


def test_default_wrt_falls_back_to_all_floats():
    graph = irc.parse(MARKED.replace("requires_grad=1", "requires_grad=0"))
    assert irc.differentiate(graph).grads == ("x", "w")


def test_error_says_where_the_gradient_stops():
    def program(x: Tensor):
        return x.sin().detach() * 2

    with pytest.raises(irc.Error, match="it stops at aten::detach"):
        irc.differentiate(graph_of(program)[0])


def test_names():
    graph = graph_of(mlp())[0]
    gradient = irc.differentiate(graph, ["input", "0.weight"])
    assert gradient.grads == ("input.1", "0.weight")
    assert {value.name for value in gradient.joint.inputs} >= {"0.weight", "2.bias"}
    with pytest.raises(irc.Error, match="did you mean '0.weight'"):
        irc.differentiate(graph, ["0.weigth"])
    with pytest.raises(irc.Error, match="did you mean 'core'"):
        irc.differentiate(graph, dialect="cor")


def test_attribute_that_clashes_with_an_argument():
    graph = irc.parse("""graph(%self : __torch__.M, %scale : Tensor):
      %own : Tensor = prim::GetAttr[name="scale"](%self)
      %y : Tensor = aten::mul(%own, %scale)
      return (%y)""")
    assert irc.differentiate(graph).inputs == ("self.scale", "scale")


def test_frozen_attribute_is_left_out_by_default():
    model = mlp()
    model[0].requires_grad_(False)
    gradient = irc.differentiate(graph_of(model, (torch.ones(1, 3),))[0])
    assert set(gradient.grads) == {"2.weight", "2.bias"}


def test_traced_constants():
    table = torch.tensor([1.5, 2.5, 3.5])

    def program(x, counts):
        return x * table + 2 / x, counts * 0.5, x.sum() * 0.25, x * torch.tensor(2.0).double()

    calls = [(t(3, dtype=torch.float32, low=1), torch.tensor([1, 2]))]
    gradient = check(program, calls, trace=True)
    assert sum(name.startswith("constant.") for name in gradient.inputs) == 1


@pytest.mark.parametrize("dialect", ["aten", "core"])
@pytest.mark.parametrize("engine", ENGINES)
def test_guards_name_the_input(engine, dialect):
    joint = ENGINES[engine](irc.differentiate(irc.parse(MARKED), dialect=dialect).joint)
    x, k = torch.ones(5), torch.ones(5, dtype=torch.int64)
    assert joint(x, x, k, x, x)[2].shape == (5,)
    for args, message in [
        ((x, x.double(), k, x, x), "'w' must be a 1-d float32 tensor"),
        ((x[None], x, k, x, x), "'x' must be a 1-d float32 tensor"),
        ((x, x, k, x, x[:1]), "must have the size and the dtype of output 0"),
    ]:
        with pytest.raises(Exception, match=message):
            joint(*args)


def test_complex_input_is_an_error():
    def program(x: Tensor, others: list[Tensor]):
        return (x * others[0]).abs()

    forward = in_torch(irc.differentiate(graph_of(program)[0], ["x"]).forward)
    with pytest.raises(Exception, match="'others.1' is complex"):
        forward(torch.ones(1), [torch.ones(1, dtype=torch.complex64)])


def size_queries(graph):
    kinds = ("aten::size", "aten::numel", "aten::dim")
    return [node for node in walk(graph.nodes) if node.kind in kinds]


def test_static_leaves_size_queries_only_on_inputs():
    model = nn.Sequential(nn.Conv1d(2, 2, 1), nn.ReLU(True), nn.Flatten(), mlp())
    model[3][0] = nn.Linear(6, 4)
    x = t(2, 2, 3, dtype=torch.float32)
    joint = check(model, [(x,)], trace=True, static=True).joint
    assert {node.inputs[0] for node in size_queries(joint)} <= set(joint.inputs)
    with pytest.raises(Exception, match=r"must be a 3-d float32 tensor of size \[2, 2, 3\]"):
        shapes = {"0.weight": (2, 2, 1), "3.0.weight": (4, 6), "3.2.weight": (2, 4)}
        in_torch(joint)(*(torch.ones(shapes.get(v.name, (1, 2, 3))) for v in joint.inputs))


def test_example_inputs_give_a_smaller_guarded_graph():
    graph = graph_of(mlp())[0]
    example = {name: p.detach().numpy() for name, p in mlp().named_parameters()}
    example["input"] = np.ones((5, 3), "float32")
    generic, narrow = irc.differentiate(graph), irc.differentiate(graph, inputs=[example])
    assert len(list(walk(narrow.backward.nodes))) < len(list(walk(generic.backward.nodes))) / 2
    args = [torch.tensor(example.get(name, example["input"])).double() for name in narrow.inputs]
    with pytest.raises(Exception, match="must be a .-d float32 tensor"):
        in_torch(narrow.forward)(*args)


def test_effects_happen_once_and_in_forward(capfd):
    def program(x: Tensor):
        print("called", x.dim())
        return x * torch.rand_like(x)

    gradient = irc.differentiate(graph_of(program)[0])
    y, *saved = in_torch(gradient.forward)(torch.ones(9))
    assert torch.equal(in_torch(gradient.backward)(*saved, torch.ones(9))[0], y)
    assert capfd.readouterr().out == "called 1\n"


UNKNOWN = """graph(%x : Tensor, %w : Tensor):
  %loose : Tensor = aten::detach(%w)
  %half : float = prim::Constant[value=0.5]()
  %scale : Tensor = test_api::{}(%loose)
  %y : Tensor = aten::mul(%x, %scale)
  return (%y)"""


def test_unknown_op_off_the_path_stays_and_must_not_write():
    library = torch.library.Library("test_api", "DEF")
    for name, function in {"double": lambda w: w * 2, "sneaky": lambda w: w.add_(1) * 2}.items():
        library.define(f"{name}(Tensor w) -> Tensor")
        library.impl(name, function, "CompositeImplicitAutograd")
    args = torch.ones(1), torch.ones(1), torch.ones(1)
    assert in_torch(irc.differentiate(irc.parse(UNKNOWN.format("double"))).joint)(*args) == (2, 2)
    with pytest.raises(Exception, match="test_api::sneaky wrote an operand"):
        in_torch(irc.differentiate(irc.parse(UNKNOWN.format("sneaky"))).joint)(*args)
    with pytest.raises(irc.Error, match="may write its operands"):
        irc.differentiate(irc.parse(UNKNOWN.format("bump_")))


def test_output_is_the_same_in_every_process(tmp_path):
    from test_control_flow import buckets, edit_distance
    from test_writes import Streaming, through_list_items

    programs = (buckets, edit_distance, Streaming(), through_list_items)
    for i, program in enumerate(programs):
        (tmp_path / f"{i}.ir").write_text(str(graph_of(program)[0]))
    script = (
        "import irc, sys\nfor f in sys.argv[1:]: print(irc.differentiate(irc.load(f)).to_json())"
    )
    command = [sys.executable, "-c", script, *sorted(map(str, tmp_path.iterdir()))]
    environments = ({**os.environ, "PYTHONHASHSEED": str(seed)} for seed in range(3))
    assert len({subprocess.check_output(command, env=env) for env in environments}) == 1


def test_compile_locates_a_failure_and_checks_its_arguments():
    def program(x: Tensor, i: int):
        return x[i]

    step = irc.compile(graph_of(program)[0])
    assert step(np.arange(3), 1) == (1,)
    with pytest.raises(irc.Error, match=r"<text>:\d+:\d+: error: aten::select failed"):
        step(np.arange(3), 7)
    with pytest.raises(irc.Error, match="'i.1' needs an? int, but got a str"):
        step(np.arange(3), "1")
    with pytest.raises(irc.Error, match="takes 2 arguments"):
        step(np.arange(3))


def test_strings_never_become_code():
    text = '"); import os; os._exit(3) #\\n{0} {all}'.replace('"', '\\"')
    graph = irc.parse(f'graph():\n %s : str = prim::Constant[value="{text}"]()\n return (%s)')
    assert irc.compile(graph)() == ('"); import os; os._exit(3) #\n{0} {all}',)


def nested_loops(depth):
    lines = ["graph(%h0 : Tensor, %w : Tensor, %n : int):", "%t : bool = prim::Constant[value=1]()"]
    for i in range(depth):
        lines += [
            f"%s{i} : Tensor = aten::mul(%h{i}, %w)",
            f"%r{i} : Tensor = prim::Loop(%n, %t, %s{i})",
            f"block0(%i{i} : int, %h{i + 1} : Tensor):",
        ]
    lines += [f"-> (%t, %{'h' if i == depth else 'r'}{i})" for i in range(depth, 0, -1)]
    return irc.parse("\n".join([*lines, "return (%r0)"]))


def test_loops_nested_deeper_than_python_allows():
    step = irc.compile(irc.differentiate(nested_loops(40)).joint)
    one = np.ones(())
    assert step(2 * one, one, 1, one) == (2, 1, 80)


def test_alias_analysis():
    graph = irc.parse("""graph(%x : Tensor, %self : __torch__.M):
      %none : NoneType = prim::Constant()
      %false : bool = prim::Constant[value=0]()
      %held : Tensor[] = prim::GetAttr[name="held"](%self)
      %a : Tensor = aten::sin(%x)
      %b : Tensor = aten::cos(%x)
      %view : Tensor = aten::t(%a)
      %pair : (Tensor, Tensor) = prim::TupleConstruct(%view, %b)
      %first : Tensor, %second : Tensor = prim::TupleUnpack(%pair)
      %same : Tensor = aten::neg_(%first)
      %late : Tensor = aten::exp(%a)
      %other : Tensor = aten::exp(%b)
      aten::backward(%other, %none, %none, %false)
      return (%late)""")
    made = {value.name: node for node in graph.nodes for value in node.outputs}
    v = {value.name: value for node in graph.nodes for value in node.outputs}
    aliases, (x, module), backward = irc.AliasAnalysis(graph), graph.inputs, graph.nodes[-1]
    assert aliases.may_alias(v["a"], v["first"]) and not aliases.may_alias(v["a"], v["second"])
    assert aliases.may_contain_alias(v["pair"], v["a"]) and not aliases.may_alias(v["pair"], v["a"])
    assert aliases.may_contain_alias(module, x) and not aliases.may_contain_alias(module, v["a"])
    assert aliases.writes(made["same"], v["pair"]) and not aliases.writes(made["same"], v["b"])
    assert aliases.writes(backward, v["held"]) and aliases.writes(backward, module)
    assert aliases.may_move(made["other"], made["same"])
    assert not aliases.may_move(made["late"], made["same"])
    assert not aliases.may_move(made["late"], backward)


def test_pipeline_takes_functions_and_blames_a_bad_one():
    def forgets_a_node(graph):
        return graph.replace(nodes=graph.nodes[1:])

    seen = []
    irc.Pipeline("cse", lambda graph: graph, after_each=lambda name, *_: seen.append(name))(
        irc.parse(MARKED)
    )
    assert seen == ["cse", "<lambda>"]
    with pytest.raises(irc.Error, match="after the pass forgets_a_node: undefined value %y"):
        irc.Pipeline(forgets_a_node, verify_each=True)(irc.parse(MARKED))
    with pytest.raises(irc.Error, match="did you mean 'dce'"):
        irc.Pipeline("dec")


def test_stale_profile_loses_no_gradient():
    graph = irc.parse("""graph(%x : Tensor):
      %h : Tensor = aten::sin(%x)
      %seen : Tensor = prim::profile[profiled_type=Float(1, requires_grad=0)](%h)
      return (%seen)""")
    for passes in ((), ("requires-grad",), ("requires-grad", "inline"), ("requires-grad", "dce")):
        joint = irc.differentiate(irc.Pipeline(*passes)(graph), ["x"]).joint
        assert in_torch(joint)(torch.zeros(1), torch.ones(1))[1] == 1


def test_core_dialect_is_verified():
    def program(x: Tensor):
        y = torch.nn.functional.gelu(x)
        y[0] = x[1]
        return y

    graph = graph_of(program)[0]
    irc.verify(irc.differentiate(graph, dialect="core").joint, dialect="core")
    with pytest.raises(irc.Error, match="aten::gelu is not in the core dialect"):
        irc.verify(graph, dialect="core")
    with pytest.raises(irc.Error, match="core dialect"):
        irc.verify(irc.parse(str(graph).replace("gelu(%x.1, ", "sin(%x.1) #")), dialect="core")


def test_the_documented_pass():
    page = (Path(__file__).parents[1] / "docs" / "passes.md").read_text()
    example, namespace = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {}
    assert len(example.splitlines()) < 20
    exec(example, namespace)

    def program(x: Tensor):
        y = x.clone()
        y[0] = x[1]
        return y * y.sigmoid()

    result, x = namespace["optimize"](graph_of(program)[0]), torch.randn(2)
    assert result.uses("aten::silu") and not result.uses("aten::sigmoid")
    torch.testing.assert_close(in_torch(result)(x)[0], program(x))


def test_one_error_lists_every_kind_of_obstacle():
    text = """graph(%x : Tensor):
      %a : Tensor = vendor::scale_(%x)
      %b : Tensor = vendor::blur(%x)
      return (%a, %b)"""
    with pytest.raises(irc.Error, match="may write its operands") as caught:
        irc.differentiate(irc.parse(text))
    assert [error.line for error in caught.value.others] == [3]


def test_a_bool_for_a_tensor_is_a_type_mismatch():
    text = """graph(%x : Tensor):
      %flag : bool = prim::Constant[value=1]()
      %y : Tensor = aten::sin(%flag)
      return (%x, %y)"""
    with pytest.raises(irc.Error, match="no overload of aten::sin takes"):
        irc.differentiate(irc.parse(text))
