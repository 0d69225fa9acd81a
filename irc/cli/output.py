"""Where results and messages go."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

import click

from irc.cli.progress import without_status
from irc.errors import accessing

STANDARD_OUTPUT = (None, "-", "/dev/stdout")


def report(message: str) -> None:
    """Print what is not a result."""
    with without_status():
        click.echo(message, err=True)


def write_text(text: str, path: str | None = None) -> None:
    """Write a result as UTF-8, whatever the locale."""
    write(text.encode("utf-8", "backslashreplace"), path)


def write(data: bytes, path: str | None) -> None:
    """To standard output, or to a file that takes the place of `path` once it is complete."""
    if path is None or path in STANDARD_OUTPUT:
        with accessing("<stdout>", "write"), without_status():
            sys.stdout.flush()
            rest = memoryview(data)
            while rest:  # An unbuffered stream may take only a part.
                rest = rest[sys.stdout.buffer.write(rest) :]
            sys.stdout.buffer.flush()
        return
    with accessing(path, "write"):
        if _is_replaceable(path):
            _replace(Path(os.path.realpath(path)), data)
        else:
            with open(path, "ab") as file:
                file.write(data)


def _is_replaceable(path: str) -> bool:
    """Not a device, a pipe or a folder, nor a file that is read-only or that the shell has open."""
    if os.path.dirname(path) in ("/dev", "/dev/fd", "/proc/self/fd") or path.endswith(os.sep):
        return False
    return not os.path.exists(path) or (os.path.isfile(path) and os.access(path, os.W_OK))


def _replace(path: Path, data: bytes) -> None:
    draft = path.parent / f".irc-{os.urandom(6).hex()}.tmp"
    try:
        with draft.open("xb") as file:
            if path.is_file():
                shutil.copymode(path, draft)
            file.write(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
