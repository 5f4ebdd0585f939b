"""The calls that a check has made: the watchdog's sign of life, and a failure's reproduction."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from osyra_conformance.problems import NotRun, brief

_LINES_SHOWN = 20
_READS = re.compile(r"\.a?(get|list)")


class Abandoned(BaseException):
    """Unwinds a check that ran out of time. No `except Exception` in a saver can swallow it."""


@dataclass(frozen=True)
class Entry:
    name: str
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        named = [f"{name}={_argument(value)}" for name, value in self.kwargs.items()]
        return f"{self.name}({', '.join([*map(_argument, self.args), *named])})"


class Journal:
    def __init__(self, given_up_on: Collection[str] = ()) -> None:
        self.given_up_on = given_up_on  # Calls that have hung too often to be tried again.
        self.entries: list[Entry | str] = []
        self.aliases: dict[str, str] = {}
        self._stems: Counter[str] = Counter()
        self.pulse = 0
        self.in_flight: tuple[Entry, float] | None = None
        self.abandoned = False

    @contextmanager
    def calling(self, entry: Entry, patience: float = 1) -> Iterator[None]:
        """Time-limit a call. `patience` multiplies the limit."""
        if self.abandoned:
            raise Abandoned
        if entry.name in self.given_up_on:
            raise NotRun(f"{entry.name} hung in several earlier checks")
        self.pulse += 1
        outer, self.in_flight = self.in_flight, (entry, patience)
        try:
            yield
        finally:
            self.pulse += 1
            self.in_flight = outer

    def clear(self) -> None:
        self.entries.clear()
        self.aliases.clear()
        self._stems.clear()

    def remark(self, text: str) -> None:
        self.entries.append(f"# {text}")

    def alias(self, identifier: str, stem: str) -> str:
        """Show a long unique identifier as `stem1`, `stem2`, ... in findings."""
        if identifier not in self.aliases:
            self._stems[stem] += 1
            self.aliases[identifier] = f"{stem}{self._stems[stem]}"
        return identifier

    def shorten(self, text: str) -> str:
        for identifier in sorted(self.aliases, key=len, reverse=True):
            text = text.replace(identifier, self.aliases[identifier])
        return text

    def reproduction(self) -> str:
        """The calls that changed something, then the last call."""
        changes = [
            entry
            for entry in self.entries[:-1]
            if isinstance(entry, str) or not _READS.search(entry.name)
        ]
        entries = changes + self.entries[-1:]
        lines = [str(entry) for entry in entries[-_LINES_SHOWN:]]
        if left_out := len(entries) - len(lines):
            lines.insert(0, f"# {left_out} earlier calls")
        return "\n".join(lines)


def _argument(value: Any) -> str:
    match value:
        case {"configurable": dict(keys)}:
            place = [keys.get(key) for key in ("thread_id", "checkpoint_ns", "checkpoint_id")]
            while place and place[-1] is None:
                place.pop()
            return f"config({', '.join(map(brief, place))})"
        case {"id": checkpoint_id, "channel_values": values}:
            return f"checkpoint({checkpoint_id!r}, {brief(values)})"
    return brief(value)
