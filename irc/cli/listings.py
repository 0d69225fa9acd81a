"""`irc ops` and `irc passes`."""

from __future__ import annotations

import click

from irc.cli import options
from irc.cli.output import write_text
from irc.ir.op import TABLE, Op
from irc.passes.dialects import core_ops


@click.command()
@options.dialect
def ops(dialect: str) -> None:
    """List the supported ops."""
    names = [name for name in TABLE.names() if not name.startswith("irc::")]
    if dialect == "core":
        names = sorted(core_ops().intersection(names))
    _write_table({name: _described(name) for name in names})


@click.command()
def passes() -> None:
    """List the passes that `irc opt` can run."""
    from irc.passes.pipeline import PASSES

    _write_table({name: each.summary for name, each in PASSES.items()})


def _described(name: str) -> str:
    # An op's `out=` forms are derived from it, and say nothing new.
    declared = [op for op in TABLE.overloads(name) if op.schema and op.schema.overload != "out"]
    declared.sort(key=lambda op: op.on_plain_data)
    return "; ".join(dict.fromkeys(map(_treatment, declared))) or "structure"


def _treatment(op: Op) -> str:
    assert op.schema
    if op.inference_only:
        return "inference only"
    if op.writes:
        return "writes an operand"
    if op.rule:
        return "derivative rule"
    if not any(part.type.holds_tensor for part in op.schema.parameters + op.schema.results):
        return "on plain data"
    if not op.differentiable or not any(part.type.holds_tensor for part in op.schema.results):
        return "no gradient"
    return "decomposed" if op.decomposition else "built in"


def _write_table(rows: dict[str, str]) -> None:
    width = max(map(len, rows), default=0)
    write_text("".join(f"{name:{width}}  {text}\n" for name, text in rows.items()))
