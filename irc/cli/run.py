"""`irc run`."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout

import click

import irc
from irc.cli import options
from irc.cli.output import report, write_text
from irc.passes.outputs import flatten_outputs


@click.command()
@options.reads_graph
@options.takes_values
@options.backend
@click.option(
    "-o", "--output", metavar="OUT", help="Save the results in a .npz or .safetensors file."
)
def run(
    graph: irc.Graph,
    files: tuple[str, ...],
    assignments: dict[str, str],
    backend: str,
    output: str | None,
) -> None:
    """Run a graph, and print or save its results."""
    from irc.cli import archives, values

    inputs = values.Inputs(graph, options.weights())
    function = irc.compile(flatten_outputs(graph), backend)
    arguments = inputs.arguments(files, assignments)
    with inputs.blaming_sizes(arguments), redirect_stdout(sys.stderr):
        results = function(*arguments.values())
    for fallback in sorted(function.fallbacks):
        report(f"note: NumPy ran {fallback}")
    count = len(results) - len(inputs.updates)
    names = [*(f"output{i}" for i in range(count)), *inputs.updates]
    if output is None:
        write_text("".join(archives.as_text(dict(zip(names, results)))))
    else:
        archives.save(dict(zip(names, results)), output)
