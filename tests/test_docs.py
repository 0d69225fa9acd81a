"""Runs the Python blocks and the `irc` commands of each page, in order."""

import re
import runpy
import shlex
import shutil
from collections import OrderedDict

import pytest
import torch
from support.commands import ROOT, cli
from torch import nn

TUTORIALS = sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/tutorials/*.md"))
PAGES = ["README.md", *(f"docs/{name}.md" for name in ("cli", "python", "pytorch", "explain"))]


def run_page(page, folder, **given):
    text = (ROOT / page).read_text(encoding="utf-8")
    blocks = re.findall(r"^```(python|sh)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert blocks
    # One script, since TorchScript reads the source of what it compiles.
    script = folder / "page.py"
    script.write_text("\n".join(c if kind == "python" else f"shell({c!r})" for kind, c in blocks))
    runpy.run_path(str(script), {"shell": shell, **given}, re.sub(r"\W", "_", page))


def shell(lines):
    for words in re.findall(r"(?:^|&& )irc ([^|\n]*)", lines, re.MULTILINE):
        cli(shlex.split(words, comments=True))


@pytest.mark.parametrize("page", TUTORIALS)
def test_tutorial(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "\nassert " in (ROOT / page).read_text(encoding="utf-8")
    run_page(page, tmp_path)


@pytest.mark.parametrize("page", PAGES)
def test_page(page, tmp_path, monkeypatch):
    """Beside the examples, a page may take for granted a `model` and its input `x`."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    model = nn.Sequential(OrderedDict(linear=nn.Linear(3, 2), dropout=nn.Dropout()))
    x = torch.ones(4, 3)
    torch.jit.script(model).save("model.pt")
    trace = torch.jit.trace(model, x, check_trace=False)
    (tmp_path / "model.ir").write_text(str(trace.inlined_graph))
    run_page(page, tmp_path, model=model, x=x)


@pytest.mark.parametrize("page", [*PAGES, *TUTORIALS])
def test_links_lead_somewhere(page):
    path = ROOT / page
    prose = "".join(path.read_text(encoding="utf-8").split("```")[::2])
    for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", prose):
        target = path.parent / file if file else path
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
