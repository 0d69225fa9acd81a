"""The one exception that users see, and the text that it points into."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

import attrs

_LONGEST_QUOTE = 200


@attrs.frozen(eq=False)
class Document:
    """A text that was read, kept so that an error can quote it."""

    name: str
    text: str = attrs.field(repr=False)

    def line(self, number: int) -> str:
        lines = self.text.split("\n", number)
        return lines[number - 1] if number <= len(lines) else ""


class Error(Exception):
    """A failure that the user can cause. It reads `file:line:col: error: cause`, then the line,
    the position in the model's own source, and a way out."""

    def __init__(
        self,
        cause: str,
        *,
        hint: str | None = None,
        document: Document | None = None,
        line: int = 0,
        column: int = 0,
        source: str | None = None,
    ) -> None:
        super().__init__(cause)
        self.cause, self.hint, self.source = cause, hint, source
        self.document, self.line, self.column = document, line, column
        self.others: list[Error] = []  # More faults of the same graph, which `irc check` lists.

    def __str__(self) -> str:
        lines = [f"error: {self.cause}"]
        if self.document and self.line:
            text = self.document.line(self.line)
            column = self.column or len(text) - len(text.lstrip()) + 1
            start = max(0, column - _LONGEST_QUOTE * 3 // 4)
            lines[0] = f"{self.document.name}:{self.line}:{column}: {lines[0]}"
            # Tabs and a log's colour codes would put the caret out of line.
            shown = (c if c.isprintable() else " " for c in text[start : start + _LONGEST_QUOTE])
            lines.append(f"  {''.join(shown)}")
            lines.append(f"  {'^':>{column - start}}")
        elif self.document:
            lines[0] = f"{self.document.name}: {lines[0]}"
        if self.source:
            lines.append(f"  from {self.source}")
        if self.hint:
            lines.append(f"  hint: {self.hint}")
        return "\n".join(lines)


def raise_first(errors: Iterable[Error]) -> None:
    """Raise the error that comes first in the text, with the rest attached, if there are any."""
    ordered = sorted({str(error): error for error in errors}.values(), key=lambda e: e.line)
    if ordered:
        ordered[0].others = ordered[1:]
        raise ordered[0]


@contextmanager
def accessing(name: str, verb: str) -> Iterator[None]:
    """Report it if the system will not read or write a file. A closed pipe is no failure."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = f"cannot {verb} it: {error.strerror or error}"
        raise Error(cause, document=Document(name, "")) from None


def choose(option: str, value: str, choices: Collection[str]) -> None:
    """Refuse a value that is not among an option's choices."""
    if not isinstance(value, str) or value not in choices:
        hint = nearest(str(value), choices) or f"choose from: {', '.join(choices)}"
        raise Error(f"unknown {option} '{value}'", hint=hint)


def nearest(name: str, choices: Iterable[str]) -> str | None:
    """A hint that names the choice most like a misspelt `name`, in whatever case."""
    import difflib

    spellings = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(name.lower(), spellings, n=1, cutoff=0.5)
    return f"did you mean '{spellings[matches[0]]}'?" if matches else None
