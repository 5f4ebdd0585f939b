"""What the mirror does around each kind of call, written once for the sync and async twins."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, TypeVar

from osyra_langgraph.adapter.lineage import outlasted
from osyra_langgraph.adapter.mirror import Mirror, place_of, thread_text
from osyra_langgraph.adapter.relay import Relay
from osyra_langgraph.backfill.stores.saver import history_from, transcript_history

Found = TypeVar("Found")


class Writing:
    """Pending writes are not claimed, but a delta channel's next value is made of them."""

    __slots__ = ("_config", "_copy", "_lineage", "_writes")

    def __init__(
        self, mirror: Mirror, config: Any, writes: Sequence[Any], task_id: str, task_path: str = ""
    ) -> None:
        self._lineage, self._config, self._copy = mirror.lineage, config, None
        self._writes = writes
        with suppress(Exception):
            if isinstance(writes, Sequence):  # An iterator is the inner saver's to consume.
                self._copy = self._lineage.copy_writes(writes, task_id, task_path)

    def __enter__(self) -> None:
        pass

    def __exit__(self, failure: type | None, *_: object) -> None:
        copy = None
        with suppress(Exception):
            if not failure and self._copy is not None and outlasted(self._copy, self._writes):
                copy = self._copy
        with suppress(LookupError, TypeError):
            self._lineage.saw_writes(place_of(self._config), copy)


@contextmanager
def copying(relay: Relay, target_thread_id: Any) -> Iterator[None]:
    """The copy is a new thread with a tag of its own, which catch-up reads."""
    thread = thread_text(target_thread_id)
    span = relay.buffer.ledger.begin((thread, None), "")
    try:
        yield
        relay.mirror.lineage.forget([thread])
        relay.buffer.owe((thread, None), "", False, target_thread_id)
    finally:
        relay.buffer.ledger.end(span, None)


@contextmanager
def removing(relay: Relay, thread_ids: Iterable[Any] | None) -> Iterator[None]:
    threads = relay.mirror.before_removal(thread_ids)
    yield
    relay.mirror.after_removal(threads)


@asynccontextmanager
async def aremoving(relay: Relay, thread_ids: Iterable[Any] | None) -> AsyncIterator[None]:
    threads = await asyncio.to_thread(relay.mirror.before_removal, thread_ids)
    yield
    relay.mirror.after_removal(threads)


# Watching reads only saves work. If it fails, catch-up reads the checkpoint again.


def read(relay: Relay, config: Any, stored: Found) -> Found:
    if stored is not None:
        with suppress(Exception):
            thread = thread_text(config["configurable"]["thread_id"])
            relay.mirror.lineage.saw_read(thread, stored)
    return stored


def histories(relay: Relay, config: Any, found: Mapping[str, Any]) -> Mapping[str, Any]:
    with suppress(Exception):
        by_channel = {channel: history_from(history) for channel, history in found.items()}
        relay.mirror.lineage.saw_histories(place_of(config), by_channel)
    return found


def transcript(relay: Relay, config: Any, ref: Any, found: Found) -> Found:
    with suppress(Exception):
        lineage, place = relay.mirror.lineage, place_of(config)
        if stored := lineage.half_read(place):
            values = stored.checkpoint["channel_values"].items()
            channels = [name for name, value in values if value is ref]
            lineage.saw_histories(place, dict.fromkeys(channels, transcript_history(found)))
    return found
