"""From `--inputs` and `--set` to the arguments of a graph."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from irc.cli import archives
from irc.cli.conversion import converted, described
from irc.cli.output import report
from irc.errors import Error, nearest
from irc.ir import types
from irc.ir.limits import compiling
from irc.ir.nodes import Graph
from irc.ir.printer import legal_name
from irc.ir.types import Type
from irc.passes.prepare import Program
from irc.passes.wrt import InputNames

_MOST_LISTED = 8

Path = tuple[str, ...]  # An input's true name, then the keys that lead to an item of it.
Entries = dict[Path, Any]


class Inputs:
    """The inputs of a graph, its attributes included. `defaults` serve where nothing else is given.
    With `any_float`, a float of any width serves where the text states one."""

    def __init__(self, graph: Graph, defaults: dict[str, Any], any_float: bool = False) -> None:
        with compiling():
            function = Program(graph, guard_overlap=False).runnable()
        self.updates = function.updates
        self._types = {value.name: value.type for value in function.inputs}
        self._names = InputNames(list(self._types))
        self._defaults: Entries = {(name,): value for name, value in defaults.items()}
        self._any_float = any_float
        self._unused: list[str] = []

    def arguments(
        self,
        files: Sequence[str],
        assignments: dict[str, str],
        may_lack: Callable[[Type], bool] = lambda _: False,
    ) -> dict[str, Any]:
        """Values by true name, in the graph's order. What comes later overrides."""
        sources = [*map(self._read, files), self._assigned(assignments)]
        arguments = self._complete(sources, may_lack)
        self._warn_of_unused()
        return arguments

    def runs(self, files: Sequence[str], assignments: dict[str, str]) -> list[dict[str, Any]]:
        """A file that repeats a name starts another run. One that shares no name with any other
        serves in every run, as the assignments do."""
        sources = list(map(self._read, files))
        counts = Counter(name for source in sources for name in _names(source))
        shared: list[Entries] = []
        runs: list[list[Entries]] = [[]]
        for source in sources:
            if all(counts[name] == 1 for name in _names(source)):
                shared.append(source)
            elif any(_names(source) & _names(earlier) for earlier in runs[-1]):
                runs.append([source])
            else:
                runs[-1].append(source)
        shared.append(self._assigned(assignments))
        complete = [self._complete([*run, *shared], lambda _: False) for run in runs]
        self._warn_of_unused()
        return complete

    @contextmanager
    def blaming_sizes(self, arguments: dict[str, Any]) -> Iterator[None]:
        """Sizes in the text are only hints, but if a run fails they are the first suspects."""
        try:
            yield
        except Error as error:
            for name, value in arguments.items():
                stated = self._types[name].shape
                if isinstance(value, np.ndarray) and stated and not error.hint:
                    if any(size not in (None, n) for size, n in zip(stated, value.shape)):
                        error.hint = (
                            f"the input '{name}' has size {list(value.shape)}, "
                            f"and the text has {described(self._types[name])}"
                        )
            raise

    def _split(self, key: str) -> tuple[str, list[str]]:
        """What names an input, and the keys that lead to an item of it."""
        name, *keys = [key] if key in self._types else key.split(archives.SEPARATOR)
        # Emitted text spells `0.weight` as `_0.weight`, and the same files should serve for it.
        if name not in self._types and legal_name(name) in self._types:
            name = legal_name(name)
        return name, keys

    def _path(self, key: str) -> Path:
        name, keys = self._split(key)
        return self._names.names[self._names.position(name)], *keys

    def _read(self, file: str) -> Entries:
        entries = {}
        for key, array in archives.load(file).items():
            if self._names.get(self._split(key)[0]) is None:
                self._unused.append(key)  # A model's weights may hold more than the text reads.
            else:
                entries[self._path(key)] = array
        return entries

    def _assigned(self, assignments: dict[str, str]) -> Entries:
        entries = {}
        for key, text in assignments.items():
            path = self._path(key)
            try:
                entries[path] = json.loads(text)
            except (ValueError, RecursionError) as error:
                if types.required(self._types[path[0]]) not in (types.STR, types.DEVICE):
                    hint = 'write it as 3, 0.5, true, null, "text", [1.0, 2.0] or {"key": 1.0}'
                    raise Error(f"the value of '{key}' is not JSON: {error}", hint=hint) from None
                entries[path] = text  # The shell has taken the quotes.
        return entries

    def _complete(self, sources: list[Entries], may_lack: Callable[[Type], bool]) -> dict[str, Any]:
        given = _nested([self._defaults, *sources])
        arguments, missing = {}, []
        for name, type_ in self._types.items():
            if name in given or type_.kind in ("Optional", "NoneType"):
                arguments[name] = converted(given.get(name), type_, name, self._any_float)
            elif not may_lack(type_):
                missing.append(name)
        if missing:
            raise self._missing(missing)
        return arguments

    def _missing(self, names: list[str]) -> Error:
        listed = _listed([f"'{name}' ({described(self._types[name])})" for name in names])
        hint = "give values with --inputs FILE or --set NAME=JSON"
        if self._unused:
            hint = f"key the arrays by input name: the files have {_quoted(self._unused)}"
        for key in self._unused[:_MOST_LISTED]:
            if suggestion := nearest(key, names):
                hint = f"'{key}' was given, but is no input: {suggestion}"
                break
        return Error(f"no value for the input{'s' * (len(names) > 1)} {listed}", hint=hint)

    def _warn_of_unused(self) -> None:
        if self._unused:
            suggestion = len(self._unused) == 1 and nearest(self._unused[0], self._types)
            report(
                f"warning: the graph has no input for {_quoted(self._unused)}"
                + f": {suggestion}" * bool(suggestion)
            )


def _names(entries: Entries) -> set[str]:
    return {path[0] for path in entries}


def _nested(sources: list[Entries]) -> dict[str, Any]:
    root: dict[str, Any] = {}
    for source in sources:
        for (*parents, last), value in source.items():
            place = root
            for key in parents:
                if not isinstance(place.get(key), dict):
                    place[key] = {}
                place = place[key]
            place[last] = value
    return root


def _quoted(keys: list[str]) -> str:
    return _listed([f"'{key}'" for key in dict.fromkeys(keys)])


def _listed(items: list[str]) -> str:
    more = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + f" and {more} more" * (more > 0)
