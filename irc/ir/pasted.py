"""Takes out what logs, terminals and web pages put around a graph. Lines and columns stay put."""

from __future__ import annotations

import re

from irc.errors import Document, Error

_LONGEST_LEAD = 200
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_TORCH_LOG = re.compile(r"^[ \t]*\[(?:DUMP|UPDATE|DEBUG) [^\]\n]*\]", re.MULTILINE)
_ODD_SPACE = re.compile(r'("(?:[^"\\\n]|\\.)*+"?)|[\xa0\u2000-\u200b\u202f\u3000\ufeff]')
_CLOSING_QUOTE = re.compile(r"""^([ \t]*return \(.*\))[`"']+$""", re.MULTILINE)
_RETURN = re.compile(r"\n[ \t]*+return *+\( *+[%)]")
# What people take for a graph's text: the sign of each, what it is, and the way out.
_MISTAKES = (
    (r"\A.?\0", "the text is not UTF-8: it has zero bytes, as UTF-16 does", "save it as UTF-8"),
    (
        r'"backward": "graph\(',
        "this is a gradient in JSON, which holds two graphs as strings",
        "read one of them with a JSON parser, or use --format ir",
    ),
    (r"\\n *+return \(", "the graph's line ends are spelled \\n", "print the text, not its repr"),
    (
        r"= placeholder\[target=|^ExportedProgram:|^class \w+\(torch.nn.Module\):",
        "this is a torch.fx or torch.export graph, whose printed form irc does not read",
        "save it with torch.export.save, and pass the .pt2 file",
    ),
    (r"^def \w+\(", "this is Python source, not IR", "print the model's `.inlined_graph`"),
    (r"\A\S+\.(?:ir|txt|pt2?)\n\Z", "this is the name of a file, not IR", "irc.load reads a file"),
)


def _blank(match: re.Match[str]) -> str:
    return " " * len(match[0])


def cleaned(document: Document) -> str:
    text = document.text
    if "\x1b" in text:
        text = _COLOUR.sub(_blank, text)
    if not text.isascii():
        text = _ODD_SPACE.sub(lambda match: match[1] or " ", text)
    if "] " in text and _TORCH_LOG.search(text):
        text = _TORCH_LOG.sub(_blank, text)
    for lead in _leads(text):  # Some logs repeat it on every line, each with its own time.
        pattern = re.sub(r"\d+", r"\\d+", re.escape(lead.strip()))
        text = re.sub(f"^ *+{pattern}", _blank, text, flags=re.MULTILINE)
        text = _CLOSING_QUOTE.sub(r"\1", text)
    if not _RETURN.search(text):
        _refuse_mistakes(document)
    return text


def _refuse_mistakes(document: Document) -> None:
    for sign, cause, hint in _MISTAKES:
        if found := re.search(sign, document.text, re.MULTILINE):
            line = document.text.count("\n", 0, found.start()) + 1
            raise Error(cause, hint=hint, document=document, line=line)


def _leads(text: str) -> set[str]:
    """What stands before `graph(` on its line: `Out[3]: `, `INFO:root:`, `[rank0]: `, `> `."""
    leads = set()
    for found in re.finditer(r"graph\([%)]", text):
        before = text[max(found.start() - _LONGEST_LEAD, 0) : found.start()]
        lead = before.rpartition("\n")[2]
        if lead.strip() and not re.match(r"\s*(?:with |[%#=])", lead) and re.search(r"\W$", lead):
            leads.add(lead)
    return leads
