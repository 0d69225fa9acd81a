"""`irc check`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import click

import irc
from irc.cli import options
from irc.cli.output import report, write_text
from irc.ir.limits import compiling
from irc.passes.fast_paths import fast_paths, is_for_inference
from irc.passes.prepare import Program
from irc.passes.specialize import specialize, without_rule


@click.command()
@options.reads_graph
@options.wrt
def check(graph: irc.Graph, wrt: list[str] | None) -> None:
    """List all that stands in the way of differentiating a graph."""
    try:
        irc.verify(graph)
        gradient = irc.differentiate(graph, wrt)
    except irc.Error as first:
        for error in (first, *first.others):
            report(str(error))
        if first.others:
            report(f"{1 + len(first.others)} errors")
        raise click.exceptions.Exit(1) from None
    notes = dict.fromkeys(_notes(graph, gradient.grads))
    verdict = f"ok: differentiable with respect to {', '.join(gradient.grads)}"
    write_text("\n".join([*notes, verdict]) + "\n")


def _notes(graph: irc.Graph, wrt: Sequence[str]) -> Iterator[str]:
    if not any(map(is_for_inference, graph.ops)):
        return
    with compiling():
        typed = specialize(Program(graph, wrt).graph, expands=without_rule)
        chosen = set(wrt)
        found = fast_paths(typed, [value for value in typed.inputs if value.name in chosen])
    for node in found:
        cause = f"{node.kind} is for inference only: forward raises if it takes this arm"
        yield str(node.error(cause)).replace(f"error: {cause}", f"note: {cause}", 1)
