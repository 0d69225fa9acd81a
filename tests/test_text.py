"""Reading and printing the IR text."""

import math

import pytest
import torch
from support.engines import in_torch

import irc
from irc.ir import types
from irc.ir.annotations import read_attributes, read_type
from irc.ir.nodes import Graph, Value, literal

CLEAN = """graph(%x.1 : Float(2, strides=[1], requires_grad=1, device=cpu),
      %n : int):
  %true : bool = prim::Constant[value=1]()
  %y : Tensor = prim::Loop(%n, %true, %x.1) # model.py:3:4
    block0(%i : int, %h : Tensor):
      %next : Tensor = aten::sin(%h), scope: __module.cell # modèle.py:4:8
      -> (%true, %next)
  return (%y)
"""


def each_line(change):
    return "".join(change(line) for line in CLEAN.splitlines(keepends=True))


PASTED = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "byte-order mark": "\ufeff" + CLEAN,
    "tabs": CLEAN.replace("  ", "\t"),
    "no indentation": each_line(str.lstrip),
    "no-break spaces": CLEAN.replace("  ", "\xa0\xa0"),
    "trailing spaces": CLEAN.replace("\n", "  \n"),
    "blank lines": CLEAN.replace("\n", "\n\n"),
    "no final newline": CLEAN.rstrip(),
    "prose": f"My model (v2):\n```\n{CLEAN}```\nThanks!",
    "notebook": "Out[3]: " + CLEAN,
    "torch log": each_line(lambda line: f"[DUMP pass.cpp:48] {line}"),
    "quoted": each_line(lambda line: f"> {line}"),
    "timestamps": each_line(lambda line: f"[rank0 12:00:{len(line)}]: {line}"),
    "line numbers": "".join(f"{i:6}\t{line}" for i, line in enumerate(CLEAN.splitlines(True), 7)),
    "fence on the same lines": f"```{CLEAN.rstrip()}```",
    "Python string": f'text = """{CLEAN.rstrip()}"""',
    "wide and zero-width spaces": CLEAN.replace("  ", "\u3000\u200b"),
    "colours": f"\x1b[32m{CLEAN}\x1b[0m",
    "comment in the header": CLEAN.replace("cpu),", "cpu), # the state"),
}


@pytest.mark.parametrize("form", PASTED)
def test_pasted_text_reads_as_the_clean_one(form):
    assert str(irc.parse(PASTED[form])) == str(irc.parse(CLEAN))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: CLEAN.encode("utf-16-le").decode("latin-1"), "not UTF-8"),
        (lambda: repr(CLEAN), "not its repr"),
        (lambda: irc.differentiate(irc.parse(CLEAN)).to_json(), "a gradient in JSON"),
        (lambda: str(torch.fx.symbolic_trace(torch.nn.Tanh()).graph), "torch.export.save"),
        (lambda: str(torch.export.export(torch.nn.Tanh(), (torch.ones(1),))), "torch.export.save"),
        (lambda: torch.jit.script(torch.nn.Tanh()).code, "Python source"),
        (lambda: "models/net.ir", "irc.load"),
    ],
    ids=["utf-16", "repr", "json", "fx", "export", "code", "path"],
)
def test_what_is_mistaken_for_a_graph_is_named(make, cause):
    with pytest.raises(irc.Error, match=cause):
        irc.parse(make())


def test_a_graph_is_read_beside_its_source():
    assert str(irc.parse(f"def forward(x):\n    pass\n{CLEAN}")) == str(irc.parse(CLEAN))


def test_the_caret_is_under_the_fault_in_a_coloured_log():
    with pytest.raises(irc.Error) as info:
        irc.parse(CLEAN.replace("      %next", "\x1b[1m\t%next").replace("(%h)", "(%g)"))
    _, line, caret, *_ = str(info.value).split("\n")
    assert line.isprintable() and line[caret.index("^") :].startswith("%g")


def test_origins_survive_printing():
    for graph in (irc.parse(CLEAN), irc.parse(str(irc.parse(CLEAN)))):
        origin = graph.nodes[1].blocks[0].nodes[0].origin
        assert (origin.scope, origin.source) == ("__module.cell", "modèle.py:4:8")
    backward = irc.parse(str(irc.differentiate(irc.parse(CLEAN)).backward))
    (cosine,) = [n for n in backward.nodes[-1].blocks[0].nodes if n.kind == "aten::cos"]
    assert cosine.origin[:5] == ("aten::sin", "next", "__module.cell", "modèle.py:4:8", True)


@pytest.mark.parametrize(
    "text",
    [
        "Float(2, *, requires_grad=0, device=cuda:1)",
        "Long(device=cpu)",
        "Tensor(requires_grad=0)",
        "Tensor[Undefined]",
        "Tensor?[][]?",
        "(Tensor, (), (int, float[]))",
        "NamedTuple(a : Tensor, n : int)",
        "Dict(str, Tensor[])",
        "Union(float, int, NoneType)",
        "__torch__.___torch_mangle_5.Net",
    ],
)
def test_types_print_as_they_read(text):
    assert read_type(text).text == text


def test_old_types():
    assert read_type("Dynamic") is types.TENSOR
    assert read_type("Float(5!, 3!)") is read_type("Float(5:3, 3:1)") is read_type("Float(5, 3)")
    assert read_type("Tensor(requires_grad=0)").rank is None
    assert read_type("Float(requires_grad=0)").rank == 0


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1.0000000000000001e-05", 1e-05),
        ("-inf", -math.inf),
        ("2.+3.j", 2 + 3j),
        (r'"q\"\\ \n # \0)+\/.) ), scope: x"', 'q"\\ \n # é ), scope: x'),
        ("[[1, 2], [3]]", ((1, 2), (3,))),
        ("annotate(List[Optional[int]], [None, 1])", (None, 1)),
        ('{"k": 1}', (("k", 1),)),
    ],
)
def test_constants(text, value):
    assert read_attributes(f"value={text}") == (("value", value),)


@pytest.mark.parametrize(
    "value",
    [math.nan, -0.0, 5e-324, 1e11, -(2**63), 'é"\\\n\x01#', [True], [1.5, math.inf], [-1, 2]],
    ids=repr,
)
def test_pytorch_reads_every_constant_that_we_print(value):
    graph = Graph((), (), (literal(value),))
    assert repr(in_torch(graph)()[0]) == repr(value)
    assert repr(irc.compile(irc.parse(str(graph)))()[0]) == repr(value)


def test_pytorch_reads_every_name_that_we_print():
    names = [
        "0.weight",
        "a b-c",
        "in",
        "a.in.1",
        "x.1_grad",
        "é",
        "a::b",
        "x..y",
        "5",
        "x.1.e5",
        "",
    ]
    inputs = tuple(Value(types.INT, name) for name in names * 2)
    assert in_torch(Graph(inputs, (), inputs))(*range(len(inputs))) == tuple(range(len(inputs)))


def test_earliest_layout():
    graph = irc.parse("""graph(%u : Dynamic
      %v : Dynamic) {
  %more : Dynamic = aten::gt(%u, %v)
  %r : Dynamic = prim::If(%more)
    block0() {
      %sum : Dynamic = aten::add[alpha={2}](%u, %v)
      -> (%sum)
    }
    block1() {
      -> (%u)
    }
  return (%r);
}""")
    joint = in_torch(irc.differentiate(graph).joint)
    assert joint(torch.tensor(3.0), torch.tensor(1.0), torch.tensor(1.0)) == (5, 1, 2)


def test_several_graphs():
    text = CLEAN + "After the pass:\n" + CLEAN.replace("sin", "cos")
    with pytest.raises(irc.Error, match="holds 2 graphs"):
        irc.parse(text)
    assert irc.parse(text, graph=2).uses("aten::cos")


@pytest.mark.parametrize(
    ("old", "new", "place", "cause"),
    [
        ("aten::sin(%h)", "aten::sin(%h", "6:33", "expected the operands of aten::sin"),
        ("aten::sin(%h)", "aten::sin(%nxt)", "6:34", "undefined value %nxt"),
        ("return (%y)", "return (%next)", "8:11", "undefined value %next"),
        ("%next : Tensor", "%next : Tensr", "6:15", "unknown type 'Tensr'"),
        ("%next : Tensor", "%h : Tensor", "6:7", "%h is defined twice"),
        ("value=1]", "value=[1]", "3:", "cannot read the attributes"),
        ("      -> (%true, %next)\n", "", "7:3", "a block is still open"),
        ("aten::sin(%h)", "aten::sin(%true, %h)", "6:24", "no overload of aten::sin takes"),
        ("%next : Tensor", "%next : int", "6:21", "aten::sin gives Tensor, but %next is int"),
        (
            "-> (%true, %next)",
            "-> (%next)",
            "4:17",
            "has 1 values from its block here, but needs 2",
        ),
        ("aten::sin", "aten::sinus", "6:24", "unknown op aten::sinus on the gradient's path"),
    ],
)
def test_errors_are_located(old, new, place, cause):
    with pytest.raises(irc.Error) as info:
        irc.differentiate(irc.parse(CLEAN.replace(old, new), name="m.ir"))
    first = str(info.value).splitlines()[0]
    assert first.startswith(f"m.ir:{place}") and cause in first
