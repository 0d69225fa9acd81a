"""Tracing starts from the simplest assumptions, and is repeated until it learns nothing new."""

from __future__ import annotations

from typing import Any

import attrs

from irc.runtime.native.tracing.storage import NEVER, join, same


class Retrace(Exception):
    """Tracing has learned something that makes the rest of it pointless."""


@attrs.define
class Lessons:
    """What tracing has found out. A site is a value of the graph, in one unrolled trip."""

    forms: dict[Any, Any] = attrs.Factory(dict)  # Of a carry, or of a stored list.
    facts: set[tuple[str, Any]] = attrs.Factory(set)
    refuted: list[Any] = attrs.Factory(list)  # The sites that this try assumed too much of.

    def widen(self, site: Any, form: Any) -> Any:
        old = self.forms.get(site, NEVER)
        new = self.forms[site] = join(old, form)
        if old is not NEVER and not same(old, new):
            self.refuted.append(site)
        return new

    def learn(self, fact: str, site: Any) -> None:
        if (fact, site) not in self.facts:
            self.refuted.append(site)
        self.facts.add((fact, site))
