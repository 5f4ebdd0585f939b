"""Turns finished puts into batches in the outbox, or else into debts."""

import threading
from collections import deque
from collections.abc import Collection, Container
from dataclasses import dataclass
from typing import Any

from osyra_langgraph.adapter.buffer import Buffer
from osyra_langgraph.adapter.health import Health
from osyra_langgraph.adapter.ledger import Span
from osyra_langgraph.adapter.lineage import Place
from osyra_langgraph.mapping.claims import Mapped, map_view
from osyra_langgraph.mapping.conversation import still_holds
from osyra_langgraph.mapping.options import MappingOptions
from osyra_langgraph.mapping.unnamed import looks_like_messages
from osyra_langgraph.mapping.view import View, starts_subgraph

_MAX_QUEUED = 512


@dataclass(slots=True)
class Put:
    """A put on its way. Without a sure `view`, and the base that this needs, catch-up maps it."""

    place: Place
    span: Span
    view: View | None = None
    parent: View | None = None
    enclosing: View | None = None
    # The live messages, as the inner put left them.
    items: list[Any] | None = None
    new_versions: Container[str] = ()
    batch: int | None = None
    cost_ns: int = 0
    # The thread's id as the inner saver got it, if that is not its text.
    original_id: object = None


class Scribe:
    """Puts wait in memory for the next round of writing: their spans cover a crash until then."""

    def __init__(self, options: MappingOptions, buffer: Buffer, health: Health) -> None:
        self._options = options
        self._buffer = buffer
        self._health = health
        self._queue: deque[Put] = deque()
        self._writing = threading.Lock()

    def add(self, put: Put) -> None:
        self._queue.append(put)
        # A store that dies with the process cannot be read back. Writing at once is over the step
        # budget, so it is done only while OME is in doubt.
        is_urgent = self._buffer.store_is_volatile and not self._buffer.is_draining
        if is_urgent or len(self._queue) > _MAX_QUEUED:
            self.write()

    def write(self) -> int:
        with self._writing:
            puts = [self._queue.popleft() for _ in range(len(self._queue))]
            try:
                self._buffer_all(puts)
            except Exception as error:
                self._health.trouble("Cannot buffer a checkpoint; will catch up later: %s", error)
            for put in puts:
                if put.batch is None:
                    self.owe(put, certain=True)
                self._buffer.ledger.end(put.span, put.batch)
            return len(puts)

    def owe(self, put: Put, certain: bool) -> None:
        self._buffer.owe(put.place[:2], put.place[2], certain, put.original_id)

    def _buffer_all(self, puts: list[Put]) -> None:
        ready = [(put, mapped) for put in puts if (mapped := self._map(put))]
        batches = self._buffer.outbox.append([mapped for _, mapped in ready]) if ready else []
        for (put, _), batch in zip(ready, batches, strict=True):
            put.batch = batch
        if None in batches:
            self._health.trouble("The buffer is full; will catch up from the inner saver.")

    def _map(self, put: Put) -> Mapped | None:
        view, parent = put.view, put.parent
        if view is None:
            return None
        view.is_in_doubt = _is_in_doubt(put, view)
        if any(each and each.is_in_doubt for each in (view, parent, put.enclosing)):
            return None
        if parent is None and view.parent_id not in (None, view.id):
            return None
        if put.enclosing is None and starts_subgraph(view, parent):
            return None
        mapped = map_view(put.place[0], view, parent, put.enclosing, self._options)
        if view.messages_channel is None and not view.ns:
            self._look_for_messages(view, mapped.record["state"])
        return mapped

    def _look_for_messages(self, view: View, changed: Collection[str]) -> None:
        for name in view.fields.keys() & changed:
            if looks_like_messages(view.fields[name].value):
                self._health.trouble("Field %r holds messages; name it as messages_key.", name)


def _is_in_doubt(put: Put, view: View) -> bool:
    """Whether the saver may have stored other messages than `view` has."""
    parent = put.parent
    if put.items is None:  # They were worked out from the parent's.
        return bool(parent and parent.is_in_doubt)
    # Under an old version, some savers store the list and others keep the one that they have.
    if (
        parent
        and view.messages_version is not None
        and view.messages_version == parent.messages_version
        and view.messages_channel not in put.new_versions
        and (parent.is_in_doubt or parent.conversation.messages != view.conversation.messages)
    ):
        return True
    # A graph runs on during a put, and a node may edit a message before the saver has read it.
    return not still_holds(view.conversation, put.items)
