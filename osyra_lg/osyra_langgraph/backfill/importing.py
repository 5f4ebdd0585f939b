"""Imports bundles, several at a time and waiting out brief trouble. An import is safe to repeat."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

from osyra_langgraph.errors import RejectedError, UnavailableError

if TYPE_CHECKING:
    from osyra_langgraph.ome.client import OmeClient
    from osyra_langgraph.ome.ome_pb2 import Tally

_PATIENCE_WHEN_DOWN = 8.0
_PATIENCE_WHEN_LIMITED = 120.0
MAX_UNDER_WAY = 8

About = TypeVar("About")
UnderWay = TypeVar("UnderWay", bound="Import | None")


class Import:
    def __init__(self, client: "OmeClient", data: bytes, at_once: bool = True) -> None:
        """Unless `at_once`, it starts with `finish`."""
        self._client = client
        self._data = data
        self._attempt = client.start_import(data) if at_once else None

    def is_under_way(self) -> bool:
        return self._attempt is not None and not self._attempt.is_done()

    def finish(self) -> dict[str, int]:
        """How many claims were `created`, were `duplicates`, or were `barred`."""
        tally = self._patiently()
        if tally.conflicts:
            raise RejectedError(
                f"Its claims were imported, but OME keeps earlier records of {tally.conflicts:,} "
                "checkpoints with other messages, probably made with another messages key or "
                "reducer. Roll back this thread's tag with `osyra ome tombstone-by-query`, then "
                "run again."
            )
        return {"created": tally.created, "duplicates": tally.duplicates, "barred": tally.barred}

    def _patiently(self) -> "Tally":
        started, pause = time.monotonic(), 0.1
        while True:
            try:
                return (self._attempt or self._client.start_import(self._data)).result()
            except UnavailableError as error:
                patience = _PATIENCE_WHEN_LIMITED if error.retry_after else _PATIENCE_WHEN_DOWN
                wait = error.retry_after or pause
                if time.monotonic() + wait - started > patience:
                    raise
                time.sleep(wait)
                pause = min(2 * pause, 1.0)
                self._attempt = None


def overlapped(
    started: Iterable[tuple[About, UnderWay]],
) -> Iterator[tuple[About, UnderWay]]:
    """The same, in order, drawn a few ahead so that no import waits for another's round trip."""
    waiting: deque[tuple[About, UnderWay]] = deque()
    for pair in started:
        waiting.append(pair)
        while waiting and (len(waiting) == MAX_UNDER_WAY or _is_over(waiting[0][1])):
            yield waiting.popleft()
    yield from waiting


def _is_over(under_way: Import | None) -> bool:
    return under_way is None or not under_way.is_under_way()
