"""The `irc` command. Start-up must be short, so only a command that needs NumPy imports it."""

from __future__ import annotations

import gc
import os
import sys
from typing import Any

import click

from irc.cli.check import check
from irc.cli.diff import diff
from irc.cli.explain import explain
from irc.cli.gradcheck import gradcheck
from irc.cli.importing import import_
from irc.cli.listings import ops, passes
from irc.cli.opt import opt
from irc.cli.output import report
from irc.cli.progress import showing_progress
from irc.cli.run import run
from irc.errors import Error

_INTERRUPTED = 130  # What a shell reports for a process that Ctrl-C ended.


class _Commands(click.Group):
    """Turns every failure of a command into a message and an exit status."""

    def invoke(self, ctx: click.Context) -> Any:
        for stream in ("stdin", "stdout", "stderr"):
            if getattr(sys, stream) is None:  # The shell has closed it, as `2>&-` does.
                setattr(sys, stream, open(os.devnull, "r+"))
        try:
            with showing_progress():
                return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)
        except BrokenPipeError:
            # Python flushes once more as it exits, and would complain then.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(0)
        except Exception as failure:
            if os.environ.get("IRC_TRACEBACK"):
                raise
            report(str(_as_error(failure)))
            ctx.exit(1)


def _as_error(failure: Exception) -> Error:
    if isinstance(failure, Error):
        return failure
    if isinstance(failure, MemoryError):
        return Error("out of memory", hint="raise the limit, or use a smaller graph or inputs")
    return Error(
        f"internal fault: {type(failure).__name__}: {failure}",
        hint="this is a bug in irc: set IRC_TRACEBACK=1 to see where",
    )


@click.group(
    cls=_Commands,
    commands=[check, diff, explain, gradcheck, import_, ops, opt, passes, run],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="irc-autodiff", message="irc %(version)s")
def main() -> None:
    """Differentiate the TorchScript IR that PyTorch prints.

    FILE holds the text of `print(model.inlined_graph)`, or a model saved as .pt or .pt2. It may be
    - for standard input.
    """
    gc.freeze()  # What the imports made is never garbage, and scanning it would delay the exit.
