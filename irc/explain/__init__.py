"""Which forward op and module each backward op belongs to, and why each value is saved."""

from __future__ import annotations

from collections.abc import Callable

from irc.explain.dot import as_dot
from irc.explain.html import as_html
from irc.explain.report import Report, explain
from irc.explain.text import as_json, as_text

FORMATS: dict[str, Callable[[Report], str]] = {
    "text": as_text,
    "json": as_json,
    "html": as_html,
    "dot": as_dot,
}

__all__ = ["FORMATS", "Report", "explain"]
