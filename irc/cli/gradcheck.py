"""`irc gradcheck`."""

from __future__ import annotations

import click

import irc
from irc.cli import options
from irc.cli.output import write_text


@click.command()
@options.reads_graph
@options.wrt
@options.takes_values
@options.backend
@click.option(
    "--seed",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="For made-up inputs, cotangents and directions.",
)
def gradcheck(
    graph: irc.Graph,
    wrt: list[str] | None,
    files: tuple[str, ...],
    assignments: dict[str, str],
    backend: str,
    seed: int,
) -> None:
    """Compare the gradients with finite differences.

    An input that is not given is made up, if the text states its dtype and sizes.
    """
    from irc.cli.values import Inputs
    from irc.gradcheck import GradientCheck, can_make_up

    inputs = Inputs(graph, options.weights(), any_float=True)
    arguments = inputs.arguments(files, assignments, may_lack=can_make_up)
    with inputs.blaming_sizes(arguments):
        check = GradientCheck(graph, arguments, wrt, backend, seed)
    findings = []
    for finding in check.findings():
        findings.append(finding)
        write_text(f"{finding}\n")
    if failure := check.failure(findings):
        raise failure
