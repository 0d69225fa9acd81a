"""Rules of one's own, written as a user would: with `irc.rule`, and in a file for `--rules`."""

import importlib
import math
import re
import textwrap
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from click.testing import CliRunner
from support.engines import ENGINES, assert_same
from support.programs import ALL_MODES, agrees, check, t
from torch import Tensor
from torch.special import erf

import irc
import irc.torch
from irc.cli import main
from irc.script import original

pytestmark = pytest.mark.usefixtures("own_rules")
DOCS = Path(__file__).resolve().parents[1] / "docs/rules.md"


def _parts(x, y):
    return x * y, x.sin() + y.sum()


# PyTorch's side of each op, whose derivatives come from autograd.
LIBRARY = torch.library.Library("mylib", "DEF")
for _schema, _body in {
    "blend(Tensor x, Tensor y) -> Tensor": lambda x, y: x * y.sin(),
    "parts(Tensor x, Tensor y) -> (Tensor, Tensor)": _parts,
    "total(Tensor[] xs, *, float scale=2.0) -> Tensor": lambda xs, scale=2.0: (
        sum(x * x for x in xs) * scale
    ),
    "powers(Tensor x, int n) -> Tensor[]": lambda x, n: [x ** (i + 1) for i in range(n)],
    "affine(Tensor x, float k, Tensor? b) -> Tensor": lambda x, k, b: (
        x * x * k + (0 if b is None else b)
    ),
    "smooth(Tensor x) -> Tensor": lambda x: F.softplus(x) * math.sqrt(2) + erf(x).flip(0),
}.items():
    LIBRARY.define(_schema)
    LIBRARY.impl(_schema.partition("(")[0], _body, "CompositeImplicitAutograd")


def blended(x, y):
    return torch.ops.mylib.blend(x, y).tanh()


def blend(x, y):
    sine = y.sin()

    def backward(grad):
        return grad * sine, grad * x * y.cos()

    return x * sine, backward


@pytest.mark.parametrize("op", ["mylib::blend", "mylib::blend(Tensor x, Tensor y) -> Tensor"])
def test_a_rule_by_name_and_by_schema(op):
    irc.rule(op)(blend)
    agrees(blended, (t(2, 3), t(3)), (t(3), t(2, 1)), (t(3).float(), t(3)))


def test_a_decomposition():
    @irc.rule("mylib::blend")
    def definition(x, y):
        return x * torch.sin(y)

    assert "mylib::blend(" not in str(check(blended, [(t(2, 3), t(3))], modes=ALL_MODES).joint)


def test_a_rule_that_calls_its_op_runs_only_in_pytorch():
    @irc.rule("mylib::blend")
    def by_kernel(x, y):
        return torch.ops.mylib.blend(x, y), lambda grad: (grad * y.sin(), grad * x * y.cos())

    gradient = check(blended, [(t(3), t(3))], engines=["torch"], modes=ALL_MODES)
    with pytest.raises(irc.Error, match="mylib::blend"):
        ENGINES["numpy"](gradient.forward)(t(3), t(3))


@pytest.mark.parametrize("used", ["both", "first", "second"])
def test_several_results(used):
    @irc.rule("mylib::parts")
    def parts(x, y):
        def backward(first, second):
            return first * y + second * x.cos(), first * x + second.sum()

        return (x * y, x.sin() + y.sum()), backward

    def both(x, y):
        a, b = torch.ops.mylib.parts(x, y)
        return a * b

    def first(x, y):
        return torch.ops.mylib.parts(x, y)[0]

    def second(x, y):
        return torch.ops.mylib.parts(x, y)[1]

    agrees(locals()[used], (t(3), t(3)))


@pytest.mark.parametrize(
    "op", ["mylib::total", "mylib::total(Tensor[] xs, *, float scale=2.0) -> Tensor"]
)
def test_list_and_keyword_only_arguments(op):
    @irc.rule(op)
    def total(xs, *, scale):
        def backward(grad):
            return [2 * scale * grad * x for x in xs]

        return torch.stack([x * x for x in xs]).sum(0) * scale, backward

    def program(x, xs: list[Tensor]):
        return torch.ops.mylib.total([x, x.exp()], scale=0.5) * torch.ops.mylib.total(xs)

    agrees(program, (t(3), [t(3), t(3), t(3)]))


def test_a_list_result():
    @irc.rule("mylib::powers")
    def powers(x, n):
        def backward(grads):
            total = torch.zeros_like(x)
            for i, grad in enumerate(grads):
                if grad is not None:
                    total = total + grad * (i + 1) * x**i
            return total

        return [x ** (i + 1) for i in range(n)], backward

    def program(x, n: int):
        found = torch.ops.mylib.powers(x, n)
        return found[0] * found[-1]

    agrees(program, (t(3), 3), (t(2), 1))


def test_an_optional_argument():
    @irc.rule("mylib::affine")
    def affine(x, k, b):
        result = x * x * k
        return result if b is None else result + b, lambda grad: (grad * 2 * k * x, None, grad)

    def program(x, b: Tensor | None):
        return torch.ops.mylib.affine(x, 1.5, b) * torch.ops.mylib.affine(x, 2.0, None)

    agrees(program, (t(2, 3), t(3)))


def smooth_by_globals(x):
    return F.softplus(x) * math.sqrt(2) + erf(x).to(torch.float64).view(-1).flip(0)


def smooth_by_imports(x):
    import math

    import torch
    import torch.nn.functional as F
    from torch import special

    both = F.softplus(x) + torch.nn.functional.softplus(x, beta=1)
    return both / math.sqrt(2) + special.erf(x).flip([0]) * torch.pi / math.pi


@pytest.mark.parametrize("script", [smooth_by_globals, smooth_by_imports])
def test_torch_and_math(script):
    def program(x):
        return torch.ops.mylib.smooth(x)

    irc.rule("mylib::smooth")(script)
    agrees(program, (t(3),))


def test_methods_that_are_not_plain_ops():
    def script(x):
        steps = (x * 3).long().double() + x.float().int() + x.bool() + torch.ones(1, 3)[0]
        return x.where(x > 0, x * steps) + x.exp().polygamma(1)

    def program(x):
        return torch.ops.mylib.smooth(x)

    irc.rule("mylib::smooth")(script)
    x = t(3)
    assert_same(gradients(parsed(program), x), torch.autograd.grad(script(x).sum(), x), 1e-7)


def test_a_decomposition_that_draws_is_not_merged():
    @irc.rule("mylib::smooth")
    def noisy(x):
        return x * torch.rand_like(x)

    def program(x):
        y = x.clone()
        y += torch.ops.mylib.smooth(x)
        return y - torch.ops.mylib.smooth(x)

    assert str(irc.differentiate(parsed(program)).forward).count("rand_like(") == 2


def parsed(program):
    return irc.parse(str(torch.jit.script(program).inlined_graph))


def gradients(graph, *args):
    """Of the sum of the one output. The back end needs no kernel for an op that has a rule."""
    return ENGINES["numpy"](irc.differentiate(graph).joint)(*args, torch.ones_like(args[0]))[1:]


def test_replacing_a_built_in_rule_even_after_parsing():
    def program(x):
        y = x.clone()
        return torch.round(x) + y.round_()

    graph, x = parsed(program), t(3)
    assert_same(gradients(graph, x), [torch.zeros_like(x)])

    @irc.rule("aten::round")
    def straight_through(x):
        return original(), lambda grad: grad

    assert_same(gradients(graph, x), [torch.full_like(x, 2)])
    for engine in ENGINES.values():
        assert_same(engine(irc.jvp(graph))(x, x), [2 * x.round(), 2 * x])


def test_replacing_a_built_in_op_by_a_decomposition():
    @irc.rule("aten::sigmoid")
    def by_tanh(x):
        return (x / 2).tanh() / 2 + 0.5

    def program(x):
        return x.sigmoid()

    assert "aten::sigmoid(" not in str(check(program, [(t(3),)], modes=ALL_MODES).joint)


def test_a_rule_for_division_with_samples():
    @irc.rule("aten::div(Tensor self, Tensor other) -> Tensor", samples="T(2, 3), T(3)")
    def div(self, other):
        result = self / other

        def backward(grad):
            scaled = grad / other
            return scaled, -scaled * result  # other * other would overflow sooner

        return result, backward

    def program(x, y):
        return x / y

    assert any(op.custom for op in parsed(program).ops)
    agrees(program, (t(2, 3), t(3)), (t(3).float(), t(2, 1)))


@pytest.mark.parametrize(
    "code", ["g.clamp(-0.5, 0.5)", "g / g.norm()", "g * (g > 0)", "g * float(g.sum())"]
)
def test_forward_mode_refuses_a_backward_that_is_not_linear(code):
    load(f"import irc\n@irc.rule('mylib::op')\ndef op(x):\n    return x * 2, lambda g: {code}\n")
    graph, x, g = irc.parse(GRAPH), t(3), torch.ones(3).double()
    assert_same(gradients(graph, x), [eval(code, {"g": g})])
    with pytest.raises(irc.Error, match="not linear"):
        irc.jvp(graph)


# Files and errors

GRAPH = "graph(%x : Tensor):\n  %y : Tensor = mylib::op(%x)\n  return (%y)"


def load(text):
    Path("rules.py").write_text(text)
    irc.load_rules("rules.py")


def test_the_example_in_the_manual():
    code, graph = re.findall(r"```\w*\n(.*?)```", DOCS.read_text(), re.DOTALL)[:2]
    Path("rules.py").write_text(code)
    Path("model.ir").write_text(graph)
    for command in ("diff", "diff --mode forward", "gradcheck --set x=[0.5,-2.0]"):
        done = CliRunner().invoke(main, f"{command} model.ir --rules rules.py")
        assert done.exit_code == 0, done.output
    x = t(3)
    assert_same(gradients(irc.parse(graph), x), [(2 * x).sigmoid().detach()])


def test_a_file_can_be_loaded_again_and_the_last_one_holds():
    template = "import irc\n@irc.rule('mylib::op')\ndef op(x):\n    return {}\n"
    x = t(3)
    for body, slope in [("x * 2", 2), ("x * 2", 2), ("x * 3", 3), ("x, lambda g: g * 4", 4)]:
        load(template.format(body))
        assert_same(gradients(irc.parse(GRAPH), x), [torch.full_like(x, slope)])


def test_a_file_edited_after_its_import_is_refused(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("edited.py").write_text("def op(x):\n    return x * 2\n")
    module = importlib.import_module("edited")
    Path("edited.py").write_text("def op(x):\n    return x * 3\n")
    with pytest.raises(irc.Error, match="has changed since op was defined"):
        irc.rule("mylib::op")(module.op)


def error_for(body):
    """The error, and the line that should have it: the one marked `# here`."""
    head = "import irc, math, torch\nimport torch.nn.functional as F\n@irc.rule('mylib::op')\n"
    text = f"{head}def op(x):{'  # here' * ('here' not in body)}\n{textwrap.indent(body, '    ')}\n"
    with pytest.raises(irc.Error) as raised:
        load(text)
        graph = irc.parse(GRAPH)
        ENGINES["numpy"](irc.differentiate(graph).joint)(t(3), t(3))
    return raised.value, text[: text.index("# here")].count("\n") + 1


NEVER_COMPILED = [
    "try:  # here\n    y = x\nfinally:\n    pass",
    "with torch.no_grad():  # here\n    y = x",
    "for i in range(3):\n    break  # here",
    "for i in range(3):\n    continue  # here",
    "for i in range(3):  # here\n    return x",
    "while False:  # here\n    pass\nelse:\n    pass",
    "assert x.dim() == 1  # here",
    "del x  # here",
    "global y  # here",
    "class A: pass  # here",
    "match 1:  # here\n    case _: pass",
    "y = {1: x}  # here",
    "y = {i for i in range(2)}  # here",
    "y = (z := x)  # here",
    "yield x  # here",
    "y = 1 << 2  # here",
    "y = x * 1j  # here",
    "y = torch.sum(x, **x)  # here",
    "x.mul_(2)  # here",
    "torch.sin(x, out=x)  # here",
    "f = lambda **k: x  # here",
]
MISUSES = [
    "y = undefined  # here",
    "y = x.no_such_op()  # here",
    "y = x.data  # here",
    "y = torch.sin(x, x)  # here",
    "y = F.embedding(x, x)  # here",
    "y = math.comb(3, 2)  # here",
    "y = len(x, x)  # here",
    "y = range()  # here",
    "y = (x, x)[2]  # here",
    "print(x)  # here",
    "x[0] = 1  # here",
    "x.a = 1  # here",
    "a, b = x, x, x  # here",
    "import numpy  # here",
    "raise ValueError  # here",
    "if x.dim() > 1:  # here\n    y = x\nelse:\n    y = 1",
]
WRONG_RESULTS = [
    "return 1",
    "y = x, x\nreturn y",
    "return torch.ops.mylib.op(x)",
    "return x + torch.rand_like(x), lambda grad: grad",
    "def backward(grad):  # here\n    return grad, grad\nreturn x * 2, backward",
    "def backward(grad):  # here\n    return 2.0\nreturn x * 2, backward",
    "def backward():  # here\n    return x\nreturn x * 2, backward",
]


@pytest.mark.parametrize(
    "body",
    [
        *(f"if False:\n{textwrap.indent(body, '    ')}\nreturn x" for body in NEVER_COMPILED),
        *(f"{body}\nreturn x" for body in MISUSES),
        *WRONG_RESULTS,
    ],
)
def test_an_error_is_at_the_line_of_the_rule(body):
    error, line = error_for(body)
    assert (error.document.name, error.line) == ("rules.py", line), str(error)


def test_a_decomposition_that_refuses_keeps_its_message():
    error, _ = error_for("raise NotImplementedError('only on Sundays')")
    assert "only on Sundays" in error.cause and error.line == 2


@pytest.mark.parametrize(
    ("op", "cause"),
    [
        ("tanh", "did you mean 'aten::tanh'"),
        ("aten::tanh", "no overload of aten::tanh has its parameters"),
        ("aten::mul_", "none that make new tensors"),
        ("mylib::op(Tensor x) -> Tensor", "must take the parameters"),
        ("mylib::op(Tensor(a!) x, Tensor y) -> Tensor", "writes an operand"),
        ("mylib::op(Tensor x,", "cannot read the schema"),
    ],
)
def test_a_declaration_that_does_not_fit(op, cause):
    with pytest.raises(irc.Error, match=cause):
        irc.rule(op)(blend)


def test_a_misspelt_fact():
    with pytest.raises(irc.Error, match="did you mean 'pointwise'"):
        irc.rule("mylib::blend", point_wise=True)


def _rectified_total(x):
    return x.relu().sum()


@pytest.mark.parametrize("backend", ["torch", "native"])
def test_a_clipping_rule_sees_the_true_cotangent(backend):
    @irc.rule("aten::relu")
    def clipped(x):
        def backward(grad):
            return grad.clamp(-1, 1) * (x > 0)

        return original(), backward

    x = t(9)
    loss = irc.torch.compile(_rectified_total, backend=backend)(x)
    assert_same(torch.autograd.grad(loss * 5, x)[0], (x > 0).double())
