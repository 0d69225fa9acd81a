"""The options that several commands share."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any

import click

import irc
from irc import api
from irc.errors import nearest
from irc.loading import contents, read_model

Command = Callable[..., None]
_MODEL = "irc.model"


class OneOf(click.Choice[str]):
    """A choice that answers a misspelling with the nearest valid value."""

    def get_invalid_choice_message(self, value: Any, ctx: click.Context | None) -> str:
        message = super().get_invalid_choice_message(value, ctx)
        hint = nearest(str(value), self.choices)
        return f"{message.removesuffix('.')}; {hint}" if hint else message


def choice(flag: str, choices: Iterable[str], help: str) -> Callable[[Command], Command]:
    """An option whose default is the first of its choices."""
    listed = list(choices)
    return click.option(flag, type=OneOf(listed), default=listed[0], show_default=True, help=help)


def names(*flags: str, metavar: str, help: str) -> Callable[[Command], Command]:
    """An option that takes names between commas, and may be repeated. It is None if absent."""

    def split(ctx: click.Context, _: click.Parameter, given: tuple[str, ...]) -> list[str] | None:
        parts = [part.strip() for text in given for part in text.split(",")]
        return [part for part in parts if part] if given else None

    return click.option(*flags, multiple=True, callback=split, metavar=metavar, help=help)


def reads_graph(command: Command) -> Command:
    """Adds FILE and the options on how to read it. The command gets the graph."""

    @click.argument("file")
    @click.option(
        "--graph",
        "index",
        type=click.IntRange(min=1),
        metavar="N",
        help="Which graph to read, if FILE holds several.",
    )
    @click.option(
        "--rules", multiple=True, metavar="FILE.py", help="Load ops and derivatives of your own."
    )
    @click.option("--trust", is_flag=True, help="Let a .pt file run its __setstate__ as it loads.")
    @functools.wraps(command)
    def with_graph(
        file: str, index: int | None, rules: tuple[str, ...], trust: bool, **options: Any
    ) -> None:
        for path in rules:  # First, since the parser looks each op up.
            irc.load_rules(path)
        model = click.get_current_context().meta[_MODEL] = _read(file, index, trust)
        command(model.graph, **options)

    return with_graph


def _read(file: str, index: int | None, trust: bool) -> irc.Model:
    if file != "-":
        return irc.load_model(file, graph=index, trust=trust)
    return read_model(contents(sys.stdin.buffer, "<stdin>"), "<stdin>", index, trust)


def weights() -> dict[str, Any]:
    """What FILE holds for its own inputs, if it is a saved model."""
    model: irc.Model = click.get_current_context().meta[_MODEL]
    return model.weights


def _assignments(ctx: click.Context, _: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    for text in given:
        if "=" not in text:
            raise click.BadParameter(f"'{text}' is not NAME=JSON, such as steps=3")
    return dict(text.split("=", 1) for text in given)


def takes_values(command: Command) -> Command:
    """Adds `files` and `assignments`, which `irc.cli.values` turns into arguments."""
    files = click.option(
        "--inputs",
        "files",
        multiple=True,
        metavar="FILE",
        help="Values by input name, in a .npz or .safetensors file. May be repeated.",
    )
    assignments = click.option(
        "--set",
        "assignments",
        multiple=True,
        callback=_assignments,
        metavar="NAME=JSON",
        help="The value of one input. May be repeated.",
    )
    return files(assignments(command))


def profile_runs(
    graph: irc.Graph, files: tuple[str, ...], assignments: dict[str, str]
) -> list[dict[str, Any]] | None:
    """The arguments of each run to profile. NumPy is loaded only if there are any."""
    if not files and not assignments:
        return None
    from irc.cli.values import Inputs

    return Inputs(graph, weights()).runs(files, assignments)


wrt = names(
    "--wrt",
    metavar="A,B",
    help="The inputs to differentiate with respect to.  [default: all that require grad]",
)
dialect = choice("--dialect", api.DIALECTS, "The set of ops to write the result in.")
recompute = choice("--recompute", api.RECOMPUTE, "What backward recomputes, so as to save less.")
backend = choice("--backend", api.BACKENDS, "What runs the graph.")
static = click.option("--static", is_flag=True, help="Rely on the sizes in the annotations.")
output = click.option(
    "-o", "--output", metavar="OUT", help="Write to this file, whole or not at all."
)
