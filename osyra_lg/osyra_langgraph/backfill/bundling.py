"""From a stored thread to unsigned bundles. This is the work that workers do."""

import pickle
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from osyra_langgraph.backfill.stores.base import Store
from osyra_langgraph.backfill.walker import walk
from osyra_langgraph.errors import UnreadableError
from osyra_langgraph.mapping.claims import Mapped
from osyra_langgraph.mapping.options import MappingOptions
from osyra_langgraph.mapping.unnamed import looks_like_messages
from osyra_langgraph.mapping.view import View
from osyra_langgraph.ome import bundle
from osyra_langgraph.ome.model import MAX_REQUEST_BYTES, OBSERVATION, Entry, encode_ordered

DEFAULT_BATCH_SIZE = 1000
_MAX_BUNDLE_BYTES = MAX_REQUEST_BYTES // 2
_MAX_UNSPOOLED_BYTES = 16 << 20


@dataclass
class Spool:
    """Keeps a task's drafts in memory up to a limit, and beyond it in `folder`, if there is one."""

    folder: Path | None = None
    discard: bool = False
    _bytes_in_memory: int = 0

    def keep(self, draft: bundle.Draft) -> bundle.Draft | Path | None:
        if self.discard:
            return None
        self._bytes_in_memory += len(draft.sections)
        if self.folder is None or self._bytes_in_memory < _MAX_UNSPOOLED_BYTES:
            return draft
        with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as file:
            pickle.dump(draft, file)
        return Path(file.name)


@dataclass
class DraftedThread:
    thread_id: str
    # Of `checkpoints`, `observations`, `tool_calls`, `tool_results`, `bundles`, `reducer_assumed`.
    counts: Counter[str] = field(default_factory=Counter)
    skipped: list[dict[str, Any]] = field(default_factory=list)
    # The largest size of each custom field.
    field_sizes: dict[str, int] = field(default_factory=dict)
    fields_with_messages: set[str] = field(default_factory=set)
    message_channels: set[str] = field(default_factory=set)
    error: str | None = None
    kept: list[bundle.Draft | Path | None] = field(default_factory=list)

    @property
    def drafts(self) -> Iterator[bundle.Draft]:
        for kept in self.kept:
            if isinstance(kept, Path):
                yield pickle.loads(kept.read_bytes())
                kept.unlink()
            elif kept:
                yield kept


def draft_thread(
    store: Store,
    thread_id: str,
    options: MappingOptions,
    batch_size: int = DEFAULT_BATCH_SIZE,
    spool: Spool | None = None,
) -> DraftedThread:
    """The whole thread or, if any of it is unreadable, only the `error`."""
    drafter = _Drafter(DraftedThread(thread_id), batch_size, spool or Spool())
    try:
        with store.thread(thread_id) as thread:
            for view, mapped in walk(thread_id, thread, options):
                drafter.add(view, mapped)
    except UnreadableError as error:
        return DraftedThread(thread_id, error=str(error))
    drafter.end_bundle()
    return drafter.result


class _Drafter:
    def __init__(self, result: DraftedThread, batch_size: int, spool: Spool) -> None:
        self.result = result
        self._batch_size = batch_size
        self._spool = spool
        self._keys: set[str] = set()
        self._entries: list[bytes] = []
        self._claims = self._bytes = 0

    def add(self, view: View, mapped: Mapped) -> None:
        counts = self.result.counts
        for claim in mapped.claims:
            if self._is_new(claim["key"]):
                if self._claims == self._batch_size:
                    self.end_bundle()
                self._append(claim)
                self._claims += 1
                if claim["type"] == OBSERVATION:
                    counts["observations"] += 1
                else:
                    is_call = "tool_call_index" in claim["metadata"]
                    counts["tool_calls" if is_call else "tool_results"] += 1
        self._append(mapped.record)
        counts["checkpoints"] += 1
        self._survey(view, mapped)

    def end_bundle(self) -> None:
        if self._entries:
            self.result.kept.append(self._spool.keep(bundle.draft(self._entries)))
            self.result.counts["bundles"] += 1
            self._entries, self._claims, self._bytes = [], 0, 0

    def _is_new(self, key: str) -> bool:
        is_new = key not in self._keys
        self._keys.add(key)
        return is_new

    def _append(self, entry: Entry) -> None:
        data = encode_ordered(entry)
        size = len(data) + bundle.BYTES_PER_ENTRY
        if self._bytes + size > _MAX_BUNDLE_BYTES:
            self.end_bundle()
        self._entries.append(data)
        self._bytes += size

    def _survey(self, view: View, mapped: Mapped) -> None:
        result = self.result
        if view.messages_channel:
            result.message_channels.update((view.messages_channel, *view.inner_keys))
        else:
            result.fields_with_messages.update(view.inner_keys)
        if view.assumes_reducer:
            result.counts["reducer_assumed"] = 1
        for gap in mapped.record["gaps"]:
            if "key" not in gap or self._is_new(gap["key"]):
                where = {"thread_id": result.thread_id, "checkpoint_id": view.id}
                result.skipped.append({**where, "checkpoint_ns": view.ns, **gap})
        for name in mapped.record["state"]:
            if changed := view.fields.get(name):
                result.field_sizes[name] = max(changed.size, result.field_sizes.get(name, 0))
                if name not in result.fields_with_messages and looks_like_messages(changed.value):
                    result.fields_with_messages.add(name)
