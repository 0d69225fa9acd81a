"""The report as a Graphviz graph: a box for each module, and dashed edges for what is saved."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from irc.explain.report import Path, Report, Step
from irc.explain.text import amount, printable

_FORWARD, _BACKWARD, _RECOMPUTED, _SAVED = "#dbeafe", "#ffedd5", "#dcfce7", "#b45309"
# In a label, Graphviz reads backslash escapes and HTML entities.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
_LONGEST_LINE = 200  # Graphviz cannot lay out a node of any width.


def as_dot(report: Report) -> str:
    ids = {step: f"f{i}" for i, step in enumerate(report.forward)}
    ids |= {step: f"b{i}" for i, step in enumerate(report.backward)}
    members: defaultdict[Path, list[str]] = defaultdict(list)
    for steps, usual in ((report.forward, _FORWARD), (report.backward, _BACKWARD)):
        for step in steps:
            label = _label(step.op, *(f"%{name}" for name in step.outputs[:3]))
            colour = _RECOMPUTED if step.is_recomputed else usual
            members[step.path].append(f'{ids[step]} [label={label}, fillcolor="{colour}"]')

    lines = ["digraph irc {", '  node [shape=box, style=filled, fontname="sans-serif"]']
    depth = 0
    for number, path in enumerate(report.modules()):
        lines += ["  " * level + "}" for level in range(depth, len(path) - 1, -1) if level]
        depth = len(path)
        if path:
            lines.append(f"{'  ' * depth}subgraph cluster{number} {{ label={_label(path[-1])}")
        lines += ["  " * (depth + 1) + member for member in members[path]]
    lines += ["  " * level + "}" for level in range(depth, 0, -1)]

    for steps in (report.forward, report.backward):
        lines += [f"  {ids[tail]} -> {ids[head]}" for tail, head in _edges(steps)]
    makers = _makers(report.forward)
    for saved in report.saved:
        maker = makers.get(saved.forward_name)
        if maker and saved.holds_tensor:
            label = _label(f"%{saved.name}", *[amount([saved.bytes])] * bool(saved.bytes))
            style = f'[style=dashed, color="{_SAVED}", xlabel={label}]'
            lines += [f"  {ids[maker]} -> {ids[step]} {style}" for step in saved.needed_by]
    return "\n".join([*lines, "}", ""])


def _label(*lines: str) -> str:
    shown = (printable(line)[:_LONGEST_LINE].translate(_ESCAPES) for line in lines)
    return '"' + "\\n".join(shown) + '"'


def _makers(steps: Sequence[Step]) -> dict[str, Step]:
    return {name: step for step in steps for name in step.outputs + step.params}


def _edges(steps: Sequence[Step]) -> Iterator[tuple[Step, Step]]:
    makers = _makers(steps)
    for step in steps:
        tails = dict.fromkeys(makers[name] for name in step.inputs + step.yields if name in makers)
        yield from ((tail, step) for tail in tails if tail is not step)
