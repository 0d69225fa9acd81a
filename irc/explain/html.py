"""The report as one self-contained page. The page's script draws it from JSON, as text nodes."""

from __future__ import annotations

import json
from importlib.resources import files
from string import Template
from typing import Any

from irc.explain.report import GUARDS, Report, Step
from irc.explain.text import described

# With these spelled as escapes, no string can end the element that holds the JSON.
_ESCAPES = {ord(character): f"\\u{ord(character):04x}" for character in "<>&"}


def as_html(report: Report) -> str:
    page, style, script = (
        files("irc.explain").joinpath(f"page.{kind}").read_text(encoding="utf-8")
        for kind in ("html", "css", "js")
    )
    data = json.dumps(_data(report), separators=(",", ":")).translate(_ESCAPES)
    return Template(page).substitute(style=style, script=script, data=data)


def _data(report: Report) -> dict[str, Any]:
    """Modules and origins are listed once, and all else refers to them by position."""
    modules = {path: i for i, path in enumerate(report.modules())}
    origins: dict[tuple[str, str | None, int], int] = {}

    def row(step: Step) -> dict[str, Any]:
        module, origin = modules[step.path], step.origin
        key = (described(origin), origin.source if origin else None, module)
        number = origins.setdefault(key, len(origins))
        return {"text": str(step), "origin": number, "depth": step.depth} | (
            {"recomputed": True} if step.is_recomputed else {}
        )

    forward, backward = list(map(row, report.forward)), list(map(row, report.backward))
    position = {step: i for i, step in enumerate(report.backward)}
    maker = {name: i for i, step in enumerate(report.forward) for name in step.outputs}
    saved = [
        {
            "text": f"%{each.name} : {each.type}",
            "bytes": charge,
            "input": each.is_input,
            "module": modules[each.path],
            "maker": maker.get(each.forward_name),
            "readers": [position[step] for step in each.needed_by],
        }
        for each, charge in report.charges().items()
        if each.holds_tensor
    ]
    return {
        "title": report.title,
        "modules": [
            {"name": path[-1], "parent": modules[path[:-1]]} if path else {"name": "(top level)"}
            for path in modules
        ],
        "folded": [modules[GUARDS]] if GUARDS in modules else [],
        "origins": [{"text": text, "source": at, "module": module} for text, at, module in origins],
        "forward": forward,
        "backward": backward,
        "saved": saved,
    }
