"""The report as text for people, and as JSON."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from irc.explain.report import GUARDS, Path, Report, Saved, Step
from irc.ir.nodes import Origin

_UNITS = ((10**9, "GB"), (10**6, "MB"), (10**3, "kB"))


def amount(sizes: Iterable[int | None]) -> str:
    """The sum of some bytes, with a count of those that are not known."""
    listed = list(sizes)
    total, unknown = sum(filter(None, listed)), listed.count(None)
    known = next((f"{total / n:.1f} {unit}" for n, unit in _UNITS if total >= n), f"{total} B")
    rest = f"{unknown} of unknown size"
    return known if not unknown else f"{known} and {rest}" if total else rest


def described(origin: Origin | None) -> str:
    if origin is None:
        return "the checks on inputs"
    if origin.op == "input":
        return f"the input {origin.value}"
    return f"%{origin.value} = {origin.op}" if origin.value else origin.op


def printable(text: str) -> str:
    """A name from the input must not move the cursor."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def as_text(report: Report) -> str:
    charges = report.charges()
    ahead = Counter(step.path for step in report.forward)
    steps: defaultdict[Path, list[Step]] = defaultdict(list)
    saved: defaultdict[Path, list[Saved]] = defaultdict(list)
    for step in report.backward:
        steps[step.path].append(step)
    for each in report.saved:
        saved[each.path].append(each)

    def summary(forward: int, backward: int, values: Sequence[Saved]) -> str:
        size = amount(charges[each] for each in values)
        return f"ops {forward} forward, {backward} backward; saves {size}"

    lines = [f"total: {summary(len(report.forward), len(report.backward), report.saved)}"]
    for path in report.modules():
        if ahead[path] or steps[path] or saved[path]:
            name = path[-1] if path else "(top level)"
            lines += ["", f"{name}: {summary(ahead[path], len(steps[path]), saved[path])}"]
            lines += [*_backward_lines(steps[path]), *_saved_lines(saved[path], charges)]
    return "".join(f"{printable(line)}\n" for line in lines)


def _backward_lines(steps: Sequence[Step]) -> Iterable[str]:
    groups: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for step in reversed(steps):
        origin = step.origin
        role = "recomputes" if step.is_recomputed else "backward of"
        role = "checks the cotangent of" if step.path == GUARDS else role
        place = f" ({origin.source})" if origin and origin.source else ""
        groups[f"{role} {described(origin)}{place}"][step.op] += 1
    for title, counts in groups.items():
        ops = (f"{op} x{n}" if n > 1 else op for op, n in reversed(counts.items()))
        yield f"  {title}"
        yield f"    {', '.join(ops)}"


def _saved_lines(values: Sequence[Saved], charges: dict[Saved, int | None]) -> Iterable[str]:
    for saved in values:
        if saved.holds_tensor:
            size = "unknown size" if saved.bytes is None else amount([saved.bytes])
            if saved.is_input:
                size = "an input"
            elif saved.bytes and not charges[saved]:
                size = f"shares %{saved.memory}"
            yield f"  saves %{saved.name} : {saved.type}, {size}"
            reasons = (f"{step.op}, of {described(step.origin)}" for step in saved.needed_by)
            yield from (f"    for {reason}" for reason in dict.fromkeys(reasons))
    plain = [f"%{saved.name}" for saved in values if not saved.holds_tensor]
    if plain:
        yield f"  saves sizes and numbers: {', '.join(plain)}"


def as_json(report: Report) -> str:
    def node(step: Step) -> dict[str, Any]:
        return {
            "op": step.op,
            "outputs": step.outputs,
            "origin": _origin(step.origin),
            "recomputed": step.is_recomputed,
        }

    saved = [
        {
            "name": each.name,
            "type": each.type,
            "bytes": each.bytes,
            "needed_by": [node(step) for step in each.needed_by],
            "memory": each.memory,
            "input": each.is_input,
        }
        for each in report.saved
    ]
    backward = [node(step) for step in (*report.constants, *report.backward)]
    return json.dumps({"backward": backward, "saved": saved}, indent=2) + "\n"


def _origin(origin: Origin | None) -> dict[str, str | None] | None:
    if origin is None:
        return None
    return {"op": origin.op, "value": origin.value, "scope": origin.scope, "source": origin.source}
