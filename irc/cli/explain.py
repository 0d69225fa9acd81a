"""`irc explain`."""

from __future__ import annotations

import click

import irc
from irc.cli import options
from irc.cli.output import write_text


@click.command(short_help="Trace backward ops to their modules, and tell what is saved.")
@options.reads_graph
@options.wrt
@click.option("--scope", metavar="NAME", help="Show only this module, and those inside it.")
@options.choice("--format", ("text", "json", "html", "dot"), "The form of the report.")
@options.dialect
@options.recompute
@options.static
@options.takes_values
@options.output
def explain(
    graph: irc.Graph,
    wrt: list[str] | None,
    scope: str | None,
    format: str,
    dialect: str,
    recompute: str,
    static: bool,
    files: tuple[str, ...],
    assignments: dict[str, str],
    output: str | None,
) -> None:
    """Trace each backward op to its forward op and module, and tell what is saved.

    Sizes come from the annotations in the text, or from --inputs with --static.
    """
    from irc.explain import FORMATS, explain

    runs = options.profile_runs(graph, files, assignments)
    gradient = irc.differentiate(
        graph, wrt, recompute=recompute, dialect=dialect, static=static, inputs=runs
    )
    report = explain(graph, gradient)
    write_text(FORMATS[format](report if scope is None else report.within(scope)), output)
