"""`irc diff`."""

from __future__ import annotations

import click

import irc
from irc.cli import options
from irc.cli.output import write_text


@click.command()
@options.reads_graph
@options.wrt
@options.choice("--emit", ("both", "forward", "backward", "joint"), "Which graphs to print.")
@options.choice("--mode", ("reverse", "forward"), "Gradients, or one graph that pushes tangents.")
@options.dialect
@options.recompute
@options.static
@options.choice(
    "--format", ("ir", "json", "python"), "IR text, JSON with its layout, or PyTorch code."
)
@options.takes_values
@options.output
def diff(
    graph: irc.Graph,
    wrt: list[str] | None,
    emit: str,
    mode: str,
    dialect: str,
    recompute: str,
    static: bool,
    format: str,
    files: tuple[str, ...],
    assignments: dict[str, str],
    output: str | None,
) -> None:
    """Print the derivative of a graph.

    With --inputs or --set, the result is specialized to the dtypes and ranks of those values,
    behind guards.
    """
    if mode == "forward":
        _refuse_with("--mode forward", "emit", "recompute", "format")
    elif format != "ir":
        _refuse_with(f"--format {format}", "emit")
    runs = options.profile_runs(graph, files, assignments)
    if mode == "forward":
        write_text(str(irc.jvp(graph, wrt, dialect=dialect, static=static, inputs=runs)), output)
        return
    gradient = irc.differentiate(
        graph, wrt, recompute=recompute, dialect=dialect, static=static, inputs=runs
    )
    if format == "json":
        text = gradient.to_json()
    elif format == "python":
        from irc.torch.source import gradient_source

        text = gradient_source(gradient)
    else:
        text = str(gradient if emit == "both" else getattr(gradient, emit))
    write_text(text, output)


def _refuse_with(setting: str, *names: str) -> None:
    """An option that would be ignored is bad usage, unless it spells out its default."""
    ctx = click.get_current_context()
    for option in ctx.command.params:
        if option.name in names and ctx.params[option.name] != option.default:
            raise click.UsageError(f"{option.opts[0]} does not apply to {setting}", ctx)
