"""Takes out what logs, terminals and web pages put around a graph. Lines and columns stay put."""

from __future__ import annotations

import re

_LONGEST_LEAD = 200
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_TORCH_LOG = re.compile(r"^[ \t]*\[(?:DUMP|UPDATE|DEBUG) [^\]\n]*\]", re.MULTILINE)
_ODD_SPACE = re.compile(r'("(?:[^"\\\n]|\\.)*+"?)|[\xa0\u2000-\u200a\u202f]')


def _blank(match: re.Match[str]) -> str:
    return " " * len(match[0])


def cleaned(text: str) -> str:
    if "\x1b" in text:
        text = _COLOUR.sub(_blank, text)
    if not text.isascii():
        text = _ODD_SPACE.sub(lambda match: match[1] or " ", text)
    if "] " in text and _TORCH_LOG.search(text):
        text = _TORCH_LOG.sub(_blank, text)
    for lead in _leads(text):  # Some logs repeat it on every line, each with its own time.
        pattern = re.sub(r"\d+", r"\\d+", re.escape(lead.rstrip()))
        text = re.sub(f"^{pattern}", _blank, text, flags=re.MULTILINE)
    return text


def _leads(text: str) -> set[str]:
    """What stands before `graph(` on its line: `Out[3]: `, `INFO:root:`, `[rank0]: `, `> `."""
    leads = set()
    for found in re.finditer(r"graph\([%)]", text):
        before = text[max(found.start() - _LONGEST_LEAD, 0) : found.start()]
        lead = before.rpartition("\n")[2]
        if lead.strip() and not re.match(r"\s*(?:with |[%#=])", lead) and re.search(r"\W$", lead):
            leads.add(lead)
    return leads
