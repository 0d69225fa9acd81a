"""`irc diff --format python`, and graphs on another device than that of their trace."""

import ast
import runpy

import pytest
import torch
import torch.nn.functional as F
from support import engines
from support.commands import cli
from support.programs import check, graph_of

import irc
from irc.torch.source import to_source


def in_python(graph):
    namespace = {}
    exec(to_source({"run": graph}), namespace)
    return namespace["run"]


@pytest.fixture(autouse=True)
def _python_engine(monkeypatch):
    monkeypatch.setitem(engines.ALL_ENGINES, "python", in_python)


def written(text, tmp_path, *options):
    """The module's globals, and its syntax."""
    path = tmp_path / "derivative.py"
    cli(["diff", "-", "--format=python", f"-o{path}", *options], stdin=text)
    return runpy.run_path(str(path)), ast.parse(path.read_text(encoding="ascii"))


def flow(x, steps: int):
    while bool(x.abs().max() > 1):
        x = x.detach() * 0.25 + x / 4
    for i in range(steps):
        if i == 3:
            break
        x = x.sin() if i % 2 == 0 else x * (-2) ** i
    return x


def spellings(x, places):
    y = x.clone()
    y[:, places] = x[..., 1:3:1].to(torch.float64).to(x.dtype) - 2
    sized = torch.ones(x.size()[::-1], dtype=x.dtype, device=x.device).mT
    parts = (y * sized).clamp(max=float("inf")).split(2, 1)
    norm = torch.linalg.vector_norm(parts[0]) + torch.special.expit(parts[1]).sum() / x.numel()
    return F.mse_loss(y, x.contiguous(memory_format=torch.contiguous_format)) + norm


def test_it_agrees_with_eager():
    x = torch.randn(2, 4, requires_grad=True)
    check(flow, [(x * 9, 0), (x, 2), (x, 6)], engines=["python"], modes=("reverse", "jvp"))
    for trace in (False, True):
        check(spellings, [(x, torch.tensor([3, 0]))], trace, engines=["python"])


def test_the_module_stands_alone_and_has_real_control_flow(tmp_path):
    module, syntax = written(str(graph_of(flow)[0]), tmp_path)
    nodes = list(ast.walk(syntax))
    imported = {alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names}
    imported |= {n.module for n in nodes if isinstance(n, ast.ImportFrom)}
    assert imported <= {"torch", "math", "typing", "collections.abc"}
    assert {ast.If, ast.For, ast.While} <= set(map(type, nodes))
    assert "torch.ops" not in ast.unparse(syntax) and "jit" not in ast.unparse(syntax)

    x = torch.tensor([5.0, -0.5], requires_grad=True)
    y, *saved = module["forward"](x, 3)
    assert (module["INPUTS"], module["GRADS"]) == (("x.1", "steps.1"), ("x.1",))
    assert not y.requires_grad
    want = torch.autograd.grad(flow(x, 3).sum(), x)
    engines.assert_same(module["backward"](*saved, torch.ones(2)), want)


AWKWARD = r"""graph(%torch : Tensor, %lambda : Tensor, %range : bool, %a"b+c : Tensor, %é : Tensor):
  %text : str = prim::Constant[value="\"\"\"')\nprint('ran') # {0} \\"]()
  %kind : str = prim::Constant[value="builtins.print('ran') or ValueError"]()
  = prim::If(%range)
    block0():
      = prim::RaiseException(%text, %kind)
      -> ()
    block1():
      -> ()
  %forward : Tensor = aten::mul(%torch, %lambda), scope: a\n'''b # é print('ran') \
  %1 : Tensor = aten::mul(%a"b+c, %é)
  %DTYPES : Tensor = aten::mul(%forward, %1)
  return (%DTYPES)
"""


def test_names_and_strings_stay_text(tmp_path, capsys):
    module, _ = written(AWKWARD, tmp_path)
    two = torch.tensor(2.0)
    assert module["INPUTS"] == ("torch", "lambda", "range", 'a"b+c', "é")
    for run in (module["forward"], irc.compile(irc.parse(AWKWARD))):
        assert run(two, two, False, two, two)[0] == 16
        with pytest.raises((RuntimeError, irc.Error)) as raised:
            run(two, two, True, two, two)
        assert "\"\"\"')\nprint('ran') # {0} \\" in str(raised.value)
    assert capsys.readouterr().out == ""


def test_nesting_deeper_than_python_allows(tmp_path):
    depth = 30
    lines = ["graph(%x0 : Double(), %n : int):", "%t : bool = prim::Constant[value=1]()"]
    for i in range(depth):
        lines += [f"%y{i} : Tensor = prim::Loop(%n, %t, %x{i})"]
        lines += [f"block0(%i{i} : int, %x{i + 1} : Tensor):"]
    lines += [f"%y{depth} : Tensor = aten::sin(%x{depth})"]
    lines += [f"-> (%t, %y{i})" for i in range(depth, 0, -1)]
    module, _ = written("\n".join([*lines, "return (%y0)"]), tmp_path)
    x = torch.tensor(0.5, dtype=torch.float64)
    y, *saved = module["forward"](x, 1)
    engines.assert_same([y, *module["backward"](*saved, torch.ones_like(x))], [x.sin(), x.cos()])


def placed(x):
    ramp = torch.arange(x.size(0), device=x.device) + torch.tensor([2])
    return torch.cat([x * ramp, torch.ones(2, device=x.device)]).to(x.device)


@pytest.mark.parametrize("engine", ["torch", "python"])
def test_a_trace_runs_where_its_inputs_live(engine):
    graph, _, _ = graph_of(placed, (torch.ones(3, requires_grad=True),))
    joint = irc.differentiate(graph).joint
    assert '"cpu"' not in str(joint)
    results = engines.ALL_ENGINES[engine](joint)(*(torch.ones(n, device="meta") for n in (4, 6)))
    assert [(t.is_meta, len(t)) for t in results] == [(True, 6), (True, 4)]
