"""Follows the inner saver's calls, doing on the agent's path only what must be done there."""

import threading
import time
from collections.abc import Collection, Iterable
from typing import Any

from langgraph.checkpoint.base import empty_checkpoint

from osyra_langgraph.adapter.buffer import Buffer
from osyra_langgraph.adapter.catch_up import CatchUp
from osyra_langgraph.adapter.health import Health
from osyra_langgraph.adapter.lineage import Lineage, Place
from osyra_langgraph.adapter.scribe import Put, Scribe
from osyra_langgraph.mapping.options import MappingOptions
from osyra_langgraph.mapping.values import storable
from osyra_langgraph.mapping.view import message_items, starts_subgraph

_MAX_WAIT_FOR_ENCLOSING = 1.0


def thread_text(thread_id: Any) -> str:
    return storable(str(thread_id))


def place_of(config: Any, checkpoint_id: str | None = None) -> Place:
    configurable = config["configurable"]
    return (
        thread_text(configurable["thread_id"]),
        configurable.get("checkpoint_ns") or "",
        str(checkpoint_id or configurable["checkpoint_id"]),
    )


class Mirror:
    """None of its methods raises into the agent."""

    def __init__(
        self, options: MappingOptions, buffer: Buffer, catch_up: CatchUp, health: Health
    ) -> None:
        self.lineage = Lineage(options)
        self.scribe = Scribe(options, buffer, health)
        self._messages_key = options.messages_key
        self._buffer = buffer
        self._ledger = buffer.ledger
        self._catch_up = catch_up
        self._health = health
        self._lock = threading.Lock()
        # A subgraph's first put can overtake that of the checkpoint around it, and waits here.
        self._early: dict[Place, tuple[float, list[Put]]] = {}

    def before_put(self, config: Any, checkpoint: Any, metadata: Any) -> Put | None:
        """None for a call so malformed that only the inner saver should answer it."""
        started = time.perf_counter_ns()
        try:
            place = place_of(config, checkpoint["id"])
            put = Put(place, self._ledger.begin(place[:2], place[2]))
        except (LookupError, TypeError, AttributeError, ValueError):
            return None
        configurable = config["configurable"]
        if place[0] != configurable["thread_id"]:
            put.original_id = configurable["thread_id"]
        try:
            parent_id = configurable.get("checkpoint_id")
            put.view, put.parent = self.lineage.view_of_put(place, parent_id, checkpoint, metadata)
        except Exception:  # Catch-up tries again with what was stored, and reports if it cannot.
            put.view = None
        put.cost_ns = time.perf_counter_ns() - started
        return put

    def after_put(self, put: Put | None, checkpoint: Any, new_versions: Any) -> None:
        if put is None:
            return
        started = time.perf_counter_ns()
        place = put.place
        if put.view:
            values = checkpoint.get("channel_values") or {}
            put.items = message_items(put.view, values, self._messages_key)
            put.new_versions = new_versions or ()
        with self._lock:
            is_newest = self.lineage.remember(place, put.view)
            overtakers = self._early.pop(place, None)
            must_wait = place[1] and self._waits_for_enclosing(put)
        if not must_wait:
            self.scribe.add(put)
        for overtaker in overtakers[1] if overtakers else ():
            overtaker.enclosing = put.view
            self.scribe.add(overtaker)
        if not is_newest:
            # It may have been put again, which changes how its children derive from it.
            self.scribe.write()
            self.scribe.owe(put, certain=False)
        self._health.step_overheads_ns.append(put.cost_ns + time.perf_counter_ns() - started)

    def put_failed(self, put: Put | None) -> None:
        """A put that timed out or was cancelled may have been stored all the same."""
        if put:
            self.scribe.owe(put, certain=False)
            self._ledger.end(put.span, None)

    def write(self, patience: float = _MAX_WAIT_FOR_ENCLOSING) -> int:
        """Get finished puts to disk, and count them."""
        # An enclosing checkpoint may never be put, or be put elsewhere.
        cutoff = time.monotonic() - patience
        with self._lock:
            overdue = [place for place, (since, _) in self._early.items() if since <= cutoff]
            puts = [put for place in overdue for put in self._early.pop(place)[1]]
        for put in puts:
            self.scribe.add(put)
        return self.scribe.write()

    def before_removal(self, thread_ids: Iterable[Any] | None) -> Collection[str] | None:
        """Buffer what the threads still owe; None stands for any thread."""
        threads = None if thread_ids is None else set(map(thread_text, thread_ids))
        self.write(patience=0)
        try:
            self._buffer.tidy()
        except OSError as error:
            self._health.trouble("Cannot use the buffer: %s", error)
        self._catch_up.rescue(self._ledger.debts_on(threads))
        # Now as well as after, since the process may die as the removal returns.
        self._note_removal(threads)
        return threads

    def after_removal(self, threads: Collection[str] | None) -> None:
        self.lineage.forget(threads)
        self._note_removal(threads)

    def _note_removal(self, threads: Collection[str] | None) -> None:
        try:
            # Checkpoint ids go by this host's clock, as the buffer is this host's.
            self._buffer.note_removal(threads, empty_checkpoint()["id"])
        except OSError as error:
            self._health.trouble("Cannot use the buffer: %s", error)

    def _waits_for_enclosing(self, put: Put) -> bool:
        view = put.view
        if not (view and view.enclosing and starts_subgraph(view, put.parent)):
            return False
        place = put.place[0], *view.enclosing
        put.enclosing = self.lineage.view(place)
        if put.enclosing is None:
            self._early.setdefault(place, (time.monotonic(), []))[1].append(put)
        return put.enclosing is None
