"""Follows the inner saver's calls and buffers what they add, without ever raising into them."""

import threading
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from osyra_langgraph.adapter.buffer import Buffer
from osyra_langgraph.adapter.catch_up import CatchUp
from osyra_langgraph.adapter.health import Health
from osyra_langgraph.adapter.ledger import Span
from osyra_langgraph.adapter.lineage import Lineage, Place
from osyra_langgraph.mapping.claims import map_view
from osyra_langgraph.mapping.messages import looks_like_messages
from osyra_langgraph.mapping.options import MappingOptions
from osyra_langgraph.mapping.values import storable
from osyra_langgraph.mapping.view import View, starts_subgraph

_MAX_WAIT_FOR_ENCLOSING = 1.0


@dataclass(slots=True)
class Put:
    """A put on its way. Without a `view`, or a `parent` that it names, catch-up maps it."""

    place: Place
    thread_id: Any
    span: Span
    view: View | None = None
    parent: View | None = None
    batch: int | None = None
    cost_ns: int = 0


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
    def __init__(
        self, options: MappingOptions, buffer: Buffer, catch_up: CatchUp, health: Health
    ) -> None:
        self.lineage = Lineage(options)
        self._options = options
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
            configurable = config["configurable"]
            put = Put(place, configurable["thread_id"], self._ledger.begin(place[:2], place[2]))
        except (LookupError, TypeError, AttributeError, ValueError):
            return None
        try:
            parent_id = configurable.get("checkpoint_id")
            put.view, put.parent = self.lineage.view_of_put(place, parent_id, checkpoint, metadata)
        except Exception:  # Catch-up tries again with what was stored, and reports if it cannot.
            put.view = None
        put.cost_ns = time.perf_counter_ns() - started
        return put

    def after_put(self, put: Put) -> None:
        started = time.perf_counter_ns()
        place, view = put.place, put.view
        if self.lineage.is_older_than_head(place):
            # It may have been put again, which changes how its children derive from it.
            self.owe(put.thread_id, *place[1:], certain=False)
        with self._lock:
            self.lineage.remember(place, view)
            _, overtakers = self._early.pop(place, (0, ()))
            enclosing, is_early = self._enclosing(put)
        if not is_early:
            self._emit(put, enclosing)
        for overtaker in overtakers:
            self._emit(overtaker, view)
        self._health.step_overheads_ns.append(put.cost_ns + time.perf_counter_ns() - started)

    def put_failed(self, put: Put) -> None:
        """A put that timed out or was cancelled may have been stored all the same."""
        self.owe(put.thread_id, *put.place[1:], certain=False)
        self._ledger.end(put.span, None)

    def owe(self, thread_id: Any, ns: str | None, since: str, certain: bool) -> None:
        thread = thread_text(thread_id)
        if thread != thread_id:
            self._catch_up.original_ids[thread] = thread_id
        self._ledger.owe((thread, ns), since, certain)
        self._buffer.has_debts.set()

    def stop_waiting(self, longer_than: float = _MAX_WAIT_FOR_ENCLOSING) -> None:
        """Some enclosing checkpoints are never put, or were put elsewhere: ask the store."""
        cutoff = time.monotonic() - longer_than
        with self._lock:
            for place in [place for place, (since, _) in self._early.items() if since <= cutoff]:
                for put in self._early.pop(place)[1]:
                    self._leave_to_catch_up(put)

    def before_removal(self, thread_ids: Iterable[Any] | None) -> Collection[str] | None:
        """Buffer what the threads still owe; None stands for any thread."""
        threads = None if thread_ids is None else set(map(thread_text, thread_ids))
        self.stop_waiting(0)
        try:
            self._buffer.tidy()
        except OSError as error:
            self._health.trouble("Cannot use the buffer: %s", error)
        self._catch_up.rescue(self._ledger.debts_on(threads))
        return threads

    def after_removal(self, threads: Collection[str] | None) -> None:
        self.lineage.forget(threads)
        try:
            self._ledger.forget(threads or ())
        except OSError as error:
            self._health.trouble("Cannot use the buffer: %s", error)

    def _enclosing(self, put: Put) -> tuple[View | None, bool]:
        view = put.view
        if not (view and view.enclosing and starts_subgraph(view, put.parent)):
            return None, False
        place = put.place[0], *view.enclosing
        if enclosing := self.lineage.view(place):
            return enclosing, False
        self._early.setdefault(place, (time.monotonic(), []))[1].append(put)
        return None, True

    def _emit(self, put: Put, enclosing: View | None) -> None:
        try:
            put.batch = self._buffer_now(put, enclosing)
        except Exception as error:
            self._health.trouble("Cannot buffer a checkpoint; will catch up later: %s", error)
        if put.batch:
            self._ledger.end(put.span, put.batch)
        else:
            self._leave_to_catch_up(put)

    def _buffer_now(self, put: Put, enclosing: View | None) -> int | None:
        view, (thread, ns, _) = put.view, put.place
        if not (view and _has_its_base(view, put.parent, enclosing)):
            return None
        mapped = map_view(thread, view, put.parent, enclosing, self._options)
        if view.messages_channel is None and not ns:
            self._look_for_messages(view, mapped.record["state"])
        batch = self._buffer.add(mapped)
        if batch is None:
            self._health.trouble("The buffer is full; will catch up from the inner saver.")
        return batch

    def _look_for_messages(self, view: View, changed: Collection[str]) -> None:
        for name in view.fields.keys() & changed:
            if looks_like_messages(view.fields[name].value):
                self._health.trouble("Field %r holds messages; name it as messages_key.", name)

    def _leave_to_catch_up(self, put: Put) -> None:
        self.owe(put.thread_id, *put.place[1:], certain=True)
        self._ledger.end(put.span, None)


def _has_its_base(view: View, parent: View | None, enclosing: View | None) -> bool:
    if parent is None and view.parent_id not in (None, view.id):
        return False
    return enclosing is not None or not starts_subgraph(view, parent)
