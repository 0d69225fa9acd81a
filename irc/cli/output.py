"""Where results and messages go."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import click

from irc.cli.progress import without_status
from irc.errors import Document, Error


def report(message: str) -> None:
    """Print what is not a result."""
    with without_status():
        click.echo(message, err=True)


def write_text(text: str, path: str | None = None) -> None:
    """Write a result as UTF-8, whatever the locale, to `path` or to standard output."""
    with destination(path) as file:
        data = memoryview(text.encode("utf-8", "backslashreplace"))
        while data:  # An unbuffered stream may take only a part.
            data = data[file.write(data) :]


@contextmanager
def destination(path: str | None) -> Iterator[BinaryIO]:
    """Standard output, or a file that takes the place of `path` once it is complete."""
    name = "<stdout>" if path is None or path == "-" else path
    try:
        if path is None or path == "-":
            with without_status():
                sys.stdout.flush()
                yield sys.stdout.buffer
                sys.stdout.buffer.flush()
        elif os.path.exists(path) and not os.path.isfile(path):  # A device or a pipe.
            with open(path, "wb") as file:
                yield file
        else:
            with _replacing(Path(os.path.realpath(path))) as file:
                yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Error(f"cannot write it: {error.strerror}", document=Document(name, "")) from None


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    draft = path.parent / f".irc-{os.urandom(6).hex()}.tmp"
    try:
        with draft.open("xb") as file:
            if path.is_file():
                shutil.copymode(path, draft)
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
