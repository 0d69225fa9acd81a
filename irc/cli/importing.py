"""`irc import`."""

from __future__ import annotations

import click

import irc
from irc.cli import options
from irc.cli.output import STANDARD_OUTPUT, write_text


@click.command("import")
@options.reads_graph
@click.option(
    "--weights",
    metavar="OUT",
    help="Save the weights and constants in a .npz or .safetensors file.",
)
@options.output
def import_(graph: irc.Graph, weights: str | None, output: str | None) -> None:
    """Write a .pt or .pt2 file as IR text and exact weights.

    The other commands take the two as FILE and --inputs, and then need no PyTorch.
    """
    if weights is not None:
        from irc.cli import archives

        if weights in STANDARD_OUTPUT and output in STANDARD_OUTPUT:
            raise click.UsageError("the text and the weights cannot both go to standard output")
        archives.save(options.weights(), weights)
    write_text(str(graph), output)
