"""Spans as plain data, and as a waterfall of text. Neither needs OpenTelemetry."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

Attributes = dict[str, str | int | bool | list[str]]
_BAR_WIDTH = 30


class Event(NamedTuple):
    name: str
    attributes: Attributes
    # One line for the waterfall.
    summary: str


@dataclass(eq=False)
class Span:
    name: str
    # Nanoseconds since 1970.
    start: int
    end: int
    attributes: Attributes = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    error: str | None = None
    children: list["Span"] = field(default_factory=list)

    def walk(self, parents: tuple["Span", ...] = ()) -> Iterator[tuple["Span", tuple["Span", ...]]]:
        """Each span with those above it, outermost first."""
        yield self, parents
        for child in self.children:
            yield from child.walk((*parents, self))

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "start_time_unix_nano": self.start,
            "end_time_unix_nano": self.end,
            "attributes": self.attributes,
            "events": [{"name": name, "attributes": details} for name, details, _ in self.events],
            "error": self.error,
        }

    def settle(self) -> None:
        """Put children in order of time, and stretch each span to cover its own."""
        for child in self.children:
            child.settle()
            self.start, self.end = min(self.start, child.start), max(self.end, child.end)
        self.children.sort(key=lambda child: child.start)


def waterfall(root: Span) -> Iterator[str]:
    """Each run has its own scale, since the pauses between runs would flatten every bar."""
    yield f"{root.name}  ({_duration(root)})"
    for run in _runs(root.children):
        start, end = run[0].start, max(step.end for step in run)
        yield ""
        yield f"{datetime.fromtimestamp(start / 1e9, UTC):%Y-%m-%d %H:%M:%S} UTC"
        for span, parents in (found for step in run for found in step.walk()):
            indent = "  " * len(parents)
            error = f"  ERROR: {span.error}" if span.error else ""
            yield f"|{_bar(span, start, end)}| {_duration(span):>10}  {indent}{span.name}{error}"
            for event in span.events:
                yield f"|{'':{_BAR_WIDTH}}| {'':10}  {indent}  - {event.summary}"


def _runs(steps: list[Span]) -> list[list[Span]]:
    runs: list[list[Span]] = []
    for step in steps:
        if not runs or step.attributes.get("langgraph.source") in ("input", "update", "fork"):
            runs.append([])
        runs[-1].append(step)
    return runs


def _bar(span: Span, start: int, end: int) -> str:
    first, last = ((at - start) * _BAR_WIDTH // (end - start + 1) for at in (span.start, span.end))
    return (" " * first + "#" * (last - first + 1)).ljust(_BAR_WIDTH)


def _duration(span: Span) -> str:
    milliseconds = (span.end - span.start) / 1e6
    return f"{milliseconds:.1f} ms" if milliseconds < 1000 else f"{milliseconds / 1000:,.2f} s"
