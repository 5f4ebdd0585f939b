"""The latest views of recently active threads, so that a put costs only what changed."""

import threading
from collections import OrderedDict
from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from osyra_langgraph.backfill.stores.saver import checkpoint_from, link_of
from osyra_langgraph.errors import UnreadableError
from osyra_langgraph.mapping.channels import after_overwrite
from osyra_langgraph.mapping.checkpoint import FROM_PARENT, Checkpoint, History
from osyra_langgraph.mapping.conversation import read_write
from osyra_langgraph.mapping.messages import Message
from osyra_langgraph.mapping.options import MappingOptions
from osyra_langgraph.mapping.view import View, view_of

_MAX_LINES = 1024
_MAX_BYTES = 128 << 20
_VIEWS_PER_LINE = 4
_MAX_HALF_READ = 64

# A thread's id, a namespace and a checkpoint's id.
Place = tuple[str, str, str]
# By task id and index: the task's path, the channel and the value.
Writes = dict[tuple[str, int], tuple[str, str, Any]]


class NotAtHand(UnreadableError):
    """Only the inner saver knows this."""


@dataclass(slots=True)
class _Line:
    views: dict[str, View | None] = field(default_factory=dict)
    # None for a checkpoint that has writes which we did not see being made.
    writes: dict[str, Writes | None] = field(default_factory=dict)
    newest: str = ""
    size: int = 0


class Lineage:
    def __init__(self, options: MappingOptions) -> None:
        self._options = options
        self._lock = threading.Lock()
        self._lines: OrderedDict[tuple[str, str], _Line] = OrderedDict()
        self._size = 0
        self._delta_channels: frozenset[str] = frozenset()
        # A first write can overtake the put that shows whether messages are in a delta channel.
        self._has_seen_messages = False
        # Checkpoints that a graph has read, while it goes on to read their delta channels.
        self._half_read: OrderedDict[Place, tuple[Any, dict[str, History]]] = OrderedDict()

    def view(self, place: Place) -> View | None:
        line = self._lines.get(place[:2])
        return line.views.get(place[2]) if line else None

    def view_of_put(
        self, place: Place, parent_id: str | None, checkpoint: Any, metadata: Any
    ) -> tuple[View, View | None]:
        """The view of a checkpoint about to be put, and its parent's if we have that."""
        thread, ns, _ = place
        parent_place = thread, ns, parent_id or ""
        parent = self.view(parent_place) if parent_id != place[2] else None
        recover = partial(self._since, parent_place)
        taken = Checkpoint.of(ns, parent_id, checkpoint, metadata, recover, live=True)
        enclosing = taken.enclosing if ns else None
        similar = self._latest(thread, enclosing[0]) if enclosing else None
        return view_of(taken, parent, self._options, similar), parent

    def remember(self, place: Place, view: View | None) -> bool:
        """Gives whether it is the newest that we know of in its namespace."""
        with self._lock:
            line = self._line(place)
            line.views.pop(place[2], None)
            line.views[place[2]] = view
            line.newest = max(line.newest, place[2])
            if len(line.views) > _VIEWS_PER_LINE:
                oldest = next(iter(line.views))
                del line.views[oldest]
                line.writes.pop(oldest, None)
            if view:
                size = view.conversation.size
                for custom in view.fields.values():
                    size += 3 * custom.size
                self._size += size - line.size
                line.size = size
                if view.messages_channel:
                    self._has_seen_messages = True
                if view.delta_channels:
                    self._delta_channels |= view.delta_channels
            while self._size > _MAX_BYTES and len(self._lines) > 1:
                self._evict()
            return line.newest == place[2]

    def forget(self, threads: Collection[str] | None) -> None:
        with self._lock:
            for key in [key for key in self._lines if threads is None or key[0] in threads]:
                self._size -= self._lines.pop(key).size

    def saw_read(self, thread: str, stored: Any) -> None:
        """A run reads the checkpoint that it will build on, which spares us a read of our own."""
        place = thread, *link_of(stored)[:2]
        if (view := self.view(place)) is None or view.is_in_doubt:
            self._read(place, stored, {})
        pending = sum(_may_be_delta(write[1]) for write in stored.pending_writes or ())
        with self._lock:
            line = self._line(place)
            seen = line.writes.get(place[2]) or {}
            if pending > len(seen):
                line.writes[place[2]] = None

    def saw_histories(self, place: Place, histories: dict[str, History]) -> None:
        if waiting := self._half_read.pop(place, None):
            self._read(place, waiting[0], waiting[1] | histories)

    def half_read(self, place: Place) -> Any:
        """The checkpoint tuple at `place`, if its channels are still awaited."""
        return self._half_read.get(place, (None,))[0]

    def copy_writes(self, writes: Sequence[Any], task_id: str, task_path: str) -> Writes:
        return {
            (task_id, index): (task_path, channel, self._detached(channel, value))
            for index, (channel, value) in enumerate(writes)
            if _may_be_delta(channel)
        }

    def saw_writes(self, place: Place, writes: Writes | None) -> None:
        """None says that we cannot tell what was stored."""
        with self._lock:
            line = self._line(place)
            seen = line.writes.get(place[2], {})
            # The first write in a slot stays.
            line.writes[place[2]] = None if seen is None or writes is None else writes | seen

    def _read(self, place: Place, stored: Any, histories: dict[str, History]) -> None:
        def recover(channel: str) -> History:
            if channel not in histories:
                raise NotAtHand(channel)
            return histories[channel]

        try:
            self.remember(place, view_of(checkpoint_from(stored, recover), None, self._options))
        except NotAtHand:
            with self._lock:
                self._half_read[place] = stored, histories
                if len(self._half_read) > _MAX_HALF_READ:
                    self._half_read.popitem(last=False)

    def _since(self, parent: Place, channel: str) -> History:
        line = self._lines.get(parent[:2])
        writes = line.writes.get(parent[2], {}) if line else None
        if writes is None:
            raise NotAtHand(channel)
        ordered = sorted(writes.items(), key=lambda item: (item[1][0], item[0]))
        return History(FROM_PARENT, [value for _, (_, name, value) in ordered if name == channel])

    def _detached(self, channel: str, value: Any) -> Any:
        """A delta channel is the sum of its writes as they were when stored."""
        holds_messages = channel in (self._options.messages_key, "messages")
        if channel not in self._delta_channels and (self._has_seen_messages or not holds_messages):
            return value
        is_reduced_by_us = holds_messages and channel not in self._options.reducers
        if is_reduced_by_us and not after_overwrite([value])[0]:
            return read_write(value, live=True)
        return deepcopy(value)

    def _latest(self, thread: str, ns: str) -> View | None:
        line = self._lines.get((thread, ns))
        return line.views.get(line.newest) if line else None

    def _line(self, place: Place) -> _Line:
        key = place[:2]
        if line := self._lines.get(key):
            self._lines.move_to_end(key)
            return line
        if len(self._lines) >= _MAX_LINES:
            self._evict()
        line = self._lines[key] = _Line()
        return line

    def _evict(self) -> None:
        self._size -= self._lines.popitem(last=False)[1].size


def outlasted(copy: Writes, writes: Sequence[Any]) -> bool:
    """False if a node has edited a written message since, perhaps before the saver read it."""
    for (_, index), (_, _, value) in copy.items():
        is_read = type(value) is list and value and type(value[0]) is Message
        if is_read and value != read_write(writes[index][1], live=True):
            return False
    return True


def _may_be_delta(channel: str) -> bool:
    return channel == "__root__" or not channel.startswith(("__", "branch:"))
