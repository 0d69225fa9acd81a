"""`irc opt`."""

from __future__ import annotations

import click

import irc
from irc.cli import options
from irc.cli.output import report, write_text


@click.command()
@options.reads_graph
@options.names("-p", "--passes", metavar="A,B", help="The passes to run. See `irc passes`.")
@click.option("--print-after-all", is_flag=True, help="Show the graph after each pass.")
@click.option("--verify-each", is_flag=True, help="Verify the graph after each pass.")
@click.option("--time-passes", is_flag=True, help="Show how long each pass took.")
@options.wrt
@options.takes_values
@options.dialect
@options.recompute
@options.static
@options.output
def opt(
    graph: irc.Graph,
    passes: list[str] | None,
    print_after_all: bool,
    verify_each: bool,
    time_passes: bool,
    wrt: list[str] | None,
    files: tuple[str, ...],
    assignments: dict[str, str],
    dialect: str,
    recompute: str,
    static: bool,
    output: str | None,
) -> None:
    """Run passes on a graph, and print it.

    With no -p, the graph is verified and printed. For `profile`, an --inputs file that repeats the
    names of an earlier one starts another run.
    """
    times: list[tuple[str, float]] = []

    def after_each(name: str, result: irc.Graph, seconds: float) -> None:
        times.append((name, seconds))
        if print_after_all:
            report(f"# ----- IR dump after {name} -----\n{result}")

    if passes:
        graph = irc.Pipeline(
            *passes,
            wrt=wrt,
            inputs=options.profile_runs(graph, files, assignments),
            dialect=dialect,
            static=static,
            recompute=recompute,
            verify_each=verify_each,
            after_each=after_each,
        )(graph)
    else:
        irc.verify(graph)
    if time_passes:
        report(_timing_table(times))
    write_text(str(graph), output)


def _timing_table(times: list[tuple[str, float]]) -> str:
    total = sum(seconds for _, seconds in times)
    rows = [
        f"{seconds * 1000:9.2f} ms {seconds / (total or 1):7.1%}  {name}"
        for name, seconds in [*times, ("total", total)]
    ]
    return "\n".join(["# ----- Time in each pass -----", *rows])
