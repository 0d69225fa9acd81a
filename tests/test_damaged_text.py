"""Whatever the text, the only exception is `irc.Error`.

For a long run: IRC_EXAMPLES=20000 pytest tests/test_damaged_text.py
"""

import contextlib
import os
import re
from functools import cache
from pathlib import Path

import numpy as np
import test_autograd_calls
import test_control_flow
import test_rebinding
import test_writes
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.programs import graph_of

import irc
from irc.passes.pipeline import PASSES

EXAMPLES = int(os.environ.get("IRC_EXAMPLES", 400))
SETTINGS = settings(
    max_examples=EXAMPLES,
    derandomize="IRC_EXAMPLES" not in os.environ,  # Each long run tries new texts.
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
TOKEN = re.compile(r'%[\w.]+|\w+::\w+|"[^"]*"|-?\d+\.?\d*|\w+|\S')
STRAY = (
    "Tensor int float bool str NoneType Any Scalar Tensor[] Tensor? int[] () ( ) [ ] , = : ? % ^f"
)
EXTREME = "-1 0 99 9223372036854775807 -9223372036854775808 1e999 nan {3} <Tensor> [] [1,2] None"


@cache
def samples():
    golden = sorted((Path(__file__).parent / "golden").glob("*.ir"))
    programs = [*test_control_flow.PROGRAMS, *test_writes.PROGRAMS, *test_autograd_calls.PROGRAMS]
    programs += [test_writes.Streaming(), test_autograd_calls.Trainer()]
    programs += [test_rebinding.in_an_arm, test_rebinding.truncated_history]
    texts = [path.read_text().split("# expect:")[0] for path in golden]
    return [re.sub("#.*", "", text) for text in (*texts, *(str(graph_of(p)[0]) for p in programs))]


@st.composite
def damaged(draw):
    """A valid text with a few edits. Most swap like for like, to get past the parser."""
    text = draw(st.sampled_from(samples()))
    for _ in range(draw(st.integers(1, 3))):
        tokens = list(TOKEN.finditer(text))
        if not tokens:
            break
        token = tokens[draw(st.integers(0, len(tokens) - 1))]
        kind = draw(st.sampled_from(["alike"] * 6 + ["stray", "drop", "line"]))
        if kind == "line":
            lines = text.splitlines(keepends=True)
            line = lines.pop(draw(st.integers(0, len(lines) - 1)))
            lines.insert(draw(st.integers(0, len(lines))), line * draw(st.integers(0, 2)))
            text = "".join(lines)
            continue
        options = {"alike": _like(token[0], tokens), "stray": STRAY.split(), "drop": [""]}[kind]
        text = text[: token.start()] + draw(st.sampled_from(options)) + text[token.end() :]
    return text


def _like(word, tokens):
    if word.startswith("%"):
        return sorted({token[0] for token in tokens if token[0].startswith("%")})
    if "::" in word:
        return sorted({op for text in samples() for op in re.findall(r"\w+::\w+", text)})
    return (EXTREME if word.lstrip("-")[:1].isdigit() else STRAY).split()[:11]


def _made_up(type_):
    if type_.kind in ("List", "Optional"):
        return [_made_up(type_.item)] if type_.kind == "List" else _made_up(type_.item)
    return {"Tensor": np.ones((2, 2), "float32"), "int": 1, "float": 1.0, "bool": True}.get(
        type_.kind
    )


def use_in_every_way(text):
    try:
        graph = irc.parse(text)
    except irc.Error as error:
        assert error.line, error
        return
    uses = [irc.verify, irc.jvp, lambda graph: irc.differentiate(graph).to_json()]
    uses.append(irc.Pipeline("differentiate", recompute="loops", dialect="core", static=True))
    uses += [irc.Pipeline(name) for name in PASSES]
    if not graph.uses("prim::Loop"):  # A damaged loop may never end.
        uses.append(lambda graph: irc.compile(graph)(*(_made_up(v.type) for v in graph.inputs)))
    for use in uses:
        with contextlib.suppress(irc.Error):
            str(use(graph))


@SETTINGS
@given(damaged())
def test_damaged_graphs(text):
    use_in_every_way(text)


@SETTINGS
@given(
    st.text()
    | st.lists(
        st.sampled_from(
            [*STRAY.split(), "graph(", "\n", "return (", "->", "block0(", "):", "%x", "a::b"]
        )
    ).map("".join)
)
def test_any_text(text):
    use_in_every_way(text)
