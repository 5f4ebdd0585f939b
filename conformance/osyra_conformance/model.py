"""The reference model: what a correct saver holds after a sequence of calls."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from langgraph.checkpoint.base import WRITES_IDX_MAP

from osyra_conformance.driver import Config, config

SPECIAL_CHANNELS = tuple(WRITES_IDX_MAP)


class Key(NamedTuple):
    thread: str
    ns: str
    id: str


@dataclass(frozen=True)
class Row:
    key: Key
    parent_id: str | None
    checkpoint: dict[str, Any]
    metadata: dict[str, Any]
    new_versions: dict[str, Any]

    @property
    def config(self) -> Config:
        return config(*self.key)

    @property
    def parent_key(self) -> Key | None:
        return self.key._replace(id=self.parent_id) if self.parent_id else None

    @property
    def values(self) -> dict[str, Any]:
        values: dict[str, Any] = self.checkpoint["channel_values"]
        return values


class Write(NamedTuple):
    """Its first three fields are the order in which a step's writes are replayed."""

    task_path: str
    task_id: str
    slot: int
    channel: str
    value: Any


@dataclass
class Model:
    rows: dict[Key, Row] = field(default_factory=dict)
    writes: dict[Key, dict[tuple[str, int], Write]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    removed: set[Key] = field(default_factory=set)

    def put(self, row: Row) -> None:
        self.rows[row.key] = row
        self.removed.discard(row.key)

    def put_writes(
        self, key: Key, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str
    ) -> None:
        for index, (channel, value) in enumerate(writes):
            slot = WRITES_IDX_MAP.get(channel, index)
            if slot < 0 or (task_id, slot) not in self.writes[key]:
                self.writes[key][task_id, slot] = Write(task_path, task_id, slot, channel, value)

    def pending_writes(self, key: Key) -> list[tuple[str, str, Any]]:
        ordered = sorted(self.writes[key].values(), key=lambda write: write[:3])
        return [(write.task_id, write.channel, write.value) for write in ordered]

    def select(
        self,
        thread: str | None,
        ns: str | None = None,
        checkpoint_id: str | None = None,
        filter: Mapping[str, Any] | None = None,
        before: str | None = None,
    ) -> list[Row]:
        """The rows that match every argument that is not None, newest first."""
        matching = [
            row
            for key, row in self.rows.items()
            if thread in (None, key.thread)
            and ns in (None, key.ns)
            and checkpoint_id in (None, key.id)
            and (before is None or key.id < before)
            and all(item in row.metadata.items() for item in (filter or {}).items())
        ]
        return sorted(matching, key=lambda row: row.key.id, reverse=True)

    def remove(self, doomed: Callable[[Row], bool]) -> None:
        for key in [key for key, row in self.rows.items() if doomed(row)]:
            del self.rows[key]
            self.writes.pop(key, None)
            self.removed.add(key)

    def delete_thread(self, thread: str) -> None:
        self.remove(lambda row: row.key.thread == thread)
        for key in [key for key in self.writes if key.thread == thread]:
            del self.writes[key]

    def keep_latest(self, thread: str) -> None:
        heads = {row.key.ns: row.key for row in reversed(self.select(thread))}
        self.remove(lambda row: row.key.thread == thread and row.key != heads[row.key.ns])

    def copy_thread(self, source: str, target: str) -> None:
        self.removed |= {key._replace(thread=target) for key in self.removed if key[0] == source}
        for row in self.select(source):
            key = row.key._replace(thread=target)
            self.put(replace(row, key=key))
            self.writes[key] = dict(self.writes[row.key])

    def delta_history(self, row: Row, channel: str) -> dict[str, Any]:
        """A channel's writes along the ancestors, back to the nearest one that holds a value."""
        writes: list[tuple[str, str, Any]] = []
        while row.parent_key is not None and row.parent_key in self.rows:
            row = self.rows[row.parent_key]
            writes[:0] = [write for write in self.pending_writes(row.key) if write[1] == channel]
            if channel in row.values:
                return {"writes": writes, "seed": row.values[channel]}
        return {"writes": writes}
