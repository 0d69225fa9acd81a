"""Provenance, and `irc explain` in each format. The page runs in headless Chromium."""

import html
import json
import re
import shutil
import subprocess
from collections import Counter

import pytest
import torch
from support.commands import cli
from torch import nn

import irc
from irc.ir.nodes import walk

HOSTILE = '</script><img src=x onerror="document.title=1">\\N&amp;"}]'
SHARED = """graph(%x : Float(3)):
  %one : int = prim::Constant[value=1]()
  %h : Float(3) = aten::exp(%x), scope: __module.first # model.py:1:0
  %a : Float(3) = aten::sin(%h), scope: __module.left # model.py:2:0
  %b : Float(3) = aten::cos(%h), scope: __module.right # model.py:3:0
  %y : Float(3) = aten::add(%a, %b, %one) # model.py:4:0
  return (%y)
"""


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Dropout(0.5), nn.LayerNorm(8))
        self.head = nn.Linear(8, 2)

    def forward(self, x):
        return self.head(self.body(x))


@pytest.fixture(scope="module")
def traced():
    return str(torch.jit.trace(Model(), torch.randn(5, 4), check_trace=False).inlined_graph)


def explain(text, *args):
    return cli(["explain", "-", *args], stdin=text).stdout


def report(text, *args):
    return json.loads(explain(text, "--format", "json", *args))


def modules_of(nodes):
    return {node["origin"]["scope"].rpartition("__module.")[2] for node in nodes}


# Provenance


@pytest.mark.parametrize("recompute", ["none", "cheap"])
@pytest.mark.parametrize("dialect", ["aten", "core"])
def test_every_backward_node_knows_its_forward_node(traced, dialect, recompute):
    graph = irc.parse(traced)
    forward = {node.origin[:4] for node in walk(graph.nodes)}
    backward = irc.differentiate(graph, dialect=dialect, recompute=recompute).backward
    for node in walk(backward.nodes):
        assert isinstance(node.origin, irc.Origin) and node.origin.backward
        assert node.origin.op == "input" or node.origin[:4] in forward
        assert node.origin.scope


def test_checkpoints_keep_origins():
    def program(x, n: int):
        while n > 0:
            x, n = (x * x).tanh(), n - 1
        return x

    graph = irc.parse(str(torch.jit.script(program).graph))
    nodes = list(walk(irc.differentiate(graph, recompute="loops").backward.nodes))
    assert all(node.origin.backward for node in nodes)
    (again,) = (node for node in nodes if node.kind == "aten::tanh")
    assert again.origin.op == "aten::tanh" and again.origin.is_recomputed
    assert "test_explain.py" in again.origin.source


def test_a_sum_of_shares_belongs_to_its_value():
    (total,) = (node for node in report(SHARED)["backward"] if node["op"] == "aten::add")
    origin = {"op": "aten::exp", "value": "h", "scope": "__module.first", "source": "model.py:1:0"}
    assert total["origin"] == origin


# JSON and text


def test_json_lists_the_nodes_of_backwards_text(traced):
    backward = irc.parse(str(irc.differentiate(irc.parse(traced)).backward))
    nodes = [(node.kind, [value.name for value in node.outputs]) for node in walk(backward.nodes)]
    found = report(traced)
    assert [(node["op"], node["outputs"]) for node in found["backward"]] == nodes
    assert [each["name"] for each in found["saved"]] == [v.name for v in backward.inputs[:-1]]
    assert {node["op"] for node in found["backward"] if not node["origin"]} == {"prim::Constant"}


def test_each_linear_has_its_products(traced):
    products = [n for n in report(traced)["backward"] if n["op"] in ("aten::mm", "aten::matmul")]
    assert modules_of(products) == {"body.0", "head"}


def test_why_a_dropout_saves(traced):
    found = report(traced, "--scope", "body.2")
    assert modules_of(found["backward"]) == {"body.2"}
    (mask,) = (each for each in found["saved"] if each["bytes"])
    assert (mask["type"], mask["bytes"]) == ("Bool(5, 8)", 40)
    assert [node["origin"]["op"] for node in mask["needed_by"]] == ["aten::dropout"]


def test_a_tape_is_needed_by_what_reads_its_items():
    def program(x, n: int):
        for _ in range(n):
            x = x.tanh()
        return x

    saved = report(str(torch.jit.script(program).graph))["saved"]
    (tape,) = (each for each in saved if each["type"] == "Tensor[]")
    assert [node["op"] for node in tape["needed_by"]] == ["aten::tanh_backward"]


def test_sizes_are_inferred_through_a_scripted_graph():
    def program(x):
        return x.reshape(x.size()[1:] + [x.size(0)]).exp()

    text = re.sub(r"(%x\S*) : Tensor", r"\1 : Double(2, 3)", str(torch.jit.script(program).graph))
    assert report(text)["saved"][0]["type"].startswith("Double(")


def test_unknown_sizes_are_null():
    saved = report("graph(%x : Tensor):\n  %y : Tensor = aten::exp(%x)\n  return (%y)")["saved"][0]
    assert (saved["name"], saved["bytes"]) == ("y", None)


def test_text_groups_by_module(traced):
    text = explain(traced)
    assert re.findall(r"^(\S+): ops \d+ forward", text, re.M) == [
        *("total", "(guards)", "body.0", "body.1", "body.2", "body.3", "head")
    ]
    # GELU's input, the mask, the norm's input and two statistics, and the head's input.
    assert text.splitlines()[0].endswith(f"saves {160 + 40 + 160 + 2 * 20 + 160} B")
    assert "body.1: ops 1 forward, 1 backward; saves 160 B" in text
    assert "recomputes" in explain(traced, "--recompute", "cheap")


def test_views_of_one_base_count_once():
    text = """graph(%x : Float(4, 4)):
      %h : Float(4, 4) = aten::neg(%x)
      %t : Float(4, 4) = aten::t(%h)
      %y : Float(4, 4) = aten::mm(%h, %t)
      return (%y)"""
    assert explain(text).splitlines()[0].endswith("saves 64 B")


@pytest.mark.parametrize("name", ["body", "__module.body"])
def test_scope_takes_a_module_with_all_inside_it(traced, name):
    assert modules_of(report(traced, "--scope", name)["backward"]) == {
        f"body.{i}" for i in range(4)
    }


@pytest.mark.parametrize("name", ["hed", "bod", ""])
def test_an_unknown_scope_is_an_error(traced, name):
    result = cli(["explain", "-", "--scope", name], stdin=traced, status=1)
    assert result.exit_code == 1
    assert f"no module is named '{name}'" in result.stderr


# Pictures


def with_hostile_text():
    return SHARED.replace("model.py:2:0", HOSTILE).replace("left", HOSTILE.replace(" ", ""))


def program_at(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH")


def test_dot_keeps_names_as_text():
    source = explain(with_hostile_text(), "--format", "dot")
    svg = subprocess.run(
        [program_at("dot"), "-Tsvg"], input=source, capture_output=True, text=True, check=True
    )
    texts = [html.unescape(text) for text in re.findall(r"<text[^>]*>(.*?)</text>", svg.stdout)]
    assert 'script><imgsrc=xonerror="document.title=1">\\N&amp;"}]' in texts
    assert Counter(texts)["aten::cos"] == 2
    assert svg.stdout.count("stroke-dasharray") == 3  # %h goes to three ops.


def in_browser(page, steps, folder):
    """What the JavaScript `steps` return, once the page has drawn itself."""
    driver = f"""<script>
      const all = (selector) => [...document.querySelectorAll(selector)];
      const texts = (selector) => all(selector).map((row) => row.textContent);
      const click = (selector, text) =>
        all(selector).find((row) => row.textContent.includes(text)).click();
      const result = document.createElement("pre");
      result.textContent = JSON.stringify((() => {{ {steps} }})());
      document.body.append(result);
    </script>"""
    path = folder / "page.html"
    path.write_text(page.replace("</body>", f"{driver}</body>"), encoding="utf-8")
    options = ["--headless", "--no-sandbox", "--window-size=1400,900", "--dump-dom"]
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = [program_at("chromium"), *options, *offline, f"--user-data-dir={folder}/profile"]
    done = subprocess.run([*command, path.as_uri()], capture_output=True, text=True, timeout=120)
    (result,) = re.findall(r"<pre>(.*)</pre>", done.stdout, re.S)
    return json.loads(html.unescape(result))


def test_the_page_lights_folds_and_charts(traced, tmp_path):
    page = explain(traced, "--format", "html")
    assert not re.search(r"https?:|\b(src|href)=|url\(|@import", page)
    steps = """
      click("#forward .step", "aten::gelu");
      const backward = texts("#backward .lit"), details = texts("#details")[0];
      click("#backward .step", "native_layer_norm_backward(");
      const forward = texts("#forward .lit");
      const shown = () => texts("#forward .step").filter((t) => t.includes("aten::gelu")).length;
      click("#forward .module", "body");
      const folded = shown();
      click("#forward .module", "body");
      return {backward, details, forward, folded, unfolded: shown(), bars: texts(".bar")};"""
    seen = in_browser(page, steps, tmp_path)
    assert [re.search(r"aten::\w+", row)[0] for row in seen["backward"]] == ["aten::gelu_backward"]
    assert "body.1" in seen["details"] and "160 B" in seen["details"]
    assert any("aten::native_layer_norm(" in row for row in seen["forward"])
    assert not any("gelu" in row for row in seen["forward"])
    assert (seen["folded"], seen["unfolded"]) == (0, 1)
    assert seen["bars"] == ["body.3200 B", "body.1160 B", "head160 B", "body.240 B"]


def test_the_page_keeps_names_as_text(tmp_path):
    steps = """click("#forward .step", "aten::sin");
      return [texts("#details div"), all("img").length, document.title];"""
    page = explain(with_hostile_text(), "--format", "html")
    details, images, title = in_browser(page, steps, tmp_path)
    assert HOSTILE in details
    assert (images, title) == (0, "<stdin>: irc explain")


def test_the_page_draws_only_what_is_in_view_of_20000_nodes(tmp_path):
    lines = (
        f"  %x{i + 1} : Float(3) = aten::tanh(%x{i}), scope: block{i // 100}/layer{i // 4}"
        for i in range(20_000)
    )
    text = "\n".join(["graph(%x0 : Float(3)):", *lines, "  return (%x20000)"])
    steps = """click("#forward .step", "%x3 = ");
      return [texts("#backward .lit"), all("*").length];"""
    lit, elements = in_browser(explain(text, "--format", "html"), steps, tmp_path)
    assert lit == ["%x2.grad = aten::tanh_backward(%x3.grad, %x3)"]
    assert elements < 1000
