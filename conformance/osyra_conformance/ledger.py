"""Does everything twice, to the saver and to the model, and compares what they give back."""

import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from datetime import UTC, datetime
from functools import partial
from typing import Any

from langgraph.checkpoint.base import WRITES_IDX_MAP, CheckpointTuple

from osyra_conformance.driver import Call, Driver, config
from osyra_conformance.model import SPECIAL_CHANNELS, Key, Model, Row
from osyra_conformance.problems import ABSENT, Corruption, brief, expect
from osyra_langgraph import compat

CLEARED = ABSENT  # As a channel's value: a new version, but nothing in it.
_ESSENTIAL_FIELDS = ("v", "id", "channel_values", "channel_versions", "versions_seen")
_UUID_EPOCH = 0x01B21DD213814000  # From 1582 to 1970, in the 100 ns that a UUID counts.
_TICK = 1000


def task_id(number: int) -> str:
    return f"{number:08x}-0000-4000-8000-000000000000"


class Ledger:
    """Builds checkpoints as the runtime does: only changed channels get a new version."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver  # May be replaced, to go on in another mode or on another instance.
        self.model = Model()
        self.last_call: Call | None = None
        # Off except in the checks that are about them, so that one slip fails one check.
        self.compares_all_fields = False
        self.compares_task_order = False
        self._metadata_keys: set[str] = set()
        self._queue: list[Call] | None = None
        # A minute ago, so that a real graph can carry on from these checkpoints.
        self._start = time.time_ns() // 100 - 60 * 10**7
        self._ticks = 0

    def new_id(self) -> str:
        """A version 6 UUID, greater than all before it."""
        self._ticks += 1
        clock = f"{_UUID_EPOCH + self._start + self._ticks * _TICK:015x}"
        identifier = f"{clock[:8]}-{clock[8:12]}-6{clock[12:]}-8000-{secrets.token_hex(6)}"
        return self.driver.journal.alias(identifier, "c")

    def draft(
        self,
        after: Row | str,
        changes: Mapping[str, Any] | None = None,
        *,
        ns: str = "",
        id: str | None = None,
        **metadata: Any,
    ) -> Row:
        """The checkpoint that follows a row, or the first in a thread's namespace."""
        parent = after if isinstance(after, Row) else None
        key = Key(after, ns, "") if isinstance(after, str) else after.key
        key = key._replace(id=id or self.new_id())
        changes = {"text": [f"value {self._ticks}"]} if changes is None else changes
        versions = parent.checkpoint["channel_versions"] if parent else {}
        new_versions = self._next_versions(max(versions.values(), default=None), changes)
        values = {**(parent.values if parent else {}), **changes}
        checkpoint = {
            **compat.checkpoint_format(sorted(changes)),
            "id": key.id,
            "ts": datetime.now(UTC).isoformat(),
            "channel_values": {name: each for name, each in values.items() if each is not CLEARED},
            "channel_versions": versions | new_versions,
            "versions_seen": {"__input__": {}, "node": dict(versions)},
        }
        step = parent.metadata["step"] + 1 if parent else -1
        metadata = {"source": "loop" if parent else "input", "step": step, "parents": {}} | metadata
        return Row(key, parent.key.id if parent else None, checkpoint, metadata, new_versions)

    def store(self, row: Row) -> Row:
        parent = config(row.key.thread, row.key.ns, row.parent_id)
        self._send("put", parent, row.checkpoint, row.metadata, row.new_versions)
        self.record(row)
        return row

    def record(self, row: Row) -> None:
        """Tell the model alone of a checkpoint that was put some other way."""
        self.model.put(row)
        self._metadata_keys.update(row.metadata)

    def put(self, after: Row | str, changes: Mapping[str, Any] | None = None, **more: Any) -> Row:
        return self.store(self.draft(after, changes, **more))

    def chain(self, after: Row | str, length: int, **more: Any) -> list[Row]:
        rows = [self.put(after, **more)]
        while len(rows) < length:
            rows.append(self.put(rows[-1], **more))
        return rows

    def fill(self, thread: str, **metadata: Any) -> list[Row]:
        """A small thread with some of everything: a subgraph, an unchanged channel and writes."""
        rows = []
        for ns in ("", "child:1"):
            first = self.put(thread, {"kept": [self._ticks], "text": ["first"]}, ns=ns, **metadata)
            rows += [first, *self.chain(first, 2, **metadata)]
        for row in rows:
            self.write(row, ("text", f"pending {self._ticks}"), ("other", [b"\xff"]), task=1)
            self.write(row, (SPECIAL_CHANNELS[-1], ["special"]), task=2)
        return rows

    def write(self, row: Row, *writes: tuple[str, Any], task: int = 1, path: str = "") -> None:
        task_uuid = task_id(task)
        self.driver.journal.aliases[task_uuid] = f"task{task}"
        path_argument = [path] if path and self.driver.takes_task_path else []
        self._send("put_writes", row.config, list(writes), task_uuid, *path_argument)
        self.model.put_writes(row.key, writes, task_uuid, path)

    def delete_thread(self, thread: str) -> None:
        self._send("delete_thread", thread)
        self.model.delete_thread(thread)

    def delete_for_runs(self, *run_ids: str) -> None:
        self._send("delete_for_runs", list(run_ids))
        self.model.remove(lambda row: row.metadata.get("run_id") in run_ids)

    def copy_thread(self, source: str, target: str) -> None:
        self._send("copy_thread", source, target)
        self.model.copy_thread(source, target)

    def prune(self, *threads: str, strategy: str = "keep_latest") -> None:
        self._send("prune", list(threads), strategy=strategy)
        apply = self.model.delete_thread if strategy == "delete" else self.model.keep_latest
        for thread in threads:
            apply(thread)

    def use_optional(self, method: str, thread: str, run_id: str, spare_thread: str) -> None:
        """Copy or prune a thread, or roll a run back, by the method's name."""
        changes: dict[str, Callable[[], None]] = {
            "copy_thread": partial(self.copy_thread, thread, spare_thread),
            "delete_for_runs": partial(self.delete_for_runs, run_id),
            "prune": partial(self.prune, thread),
        }
        changes[method]()

    @contextmanager
    def deferred(self) -> Iterator[list[Call]]:
        """Update the model now, but collect the saver's calls instead of making them."""
        self._queue = []
        try:
            yield self._queue
        finally:
            self._queue = None

    def verify(self) -> None:
        """Read everything back, present or removed, through every read method."""
        keys = [*self.model.rows, *sorted(self.model.removed)]
        for key in keys:
            self.expect_get(*key)
        for thread, ns in dict.fromkeys(key[:2] for key in keys):
            self.expect_get(thread, ns)
            self.expect_list(thread, ns)

    def expect_get(self, thread: str, ns: str = "", checkpoint_id: str | None = None) -> None:
        call = self.driver.prepare("get_tuple", config(thread, ns, checkpoint_id))
        rows = self.model.select(thread, ns, checkpoint_id)
        self.compare(str(call.entry), call.make(), rows[0] if rows else None)

    def expect_list(
        self,
        thread: str | None,
        ns: str | None = "",
        checkpoint_id: str | None = None,
        *,
        before: Row | None = None,
        **options: Any,
    ) -> None:
        """`options` are `filter` and `limit`."""
        where = None if thread is None else config(thread, ns, checkpoint_id)
        call = self.driver.prepare(
            "list", where, **options, **({"before": before.config} if before else {})
        )
        rows = self.model.select(
            thread, ns, checkpoint_id, options.get("filter"), before.key.id if before else None
        )
        subject, listed = str(call.entry), call.make()
        _expect_keys(subject, [key_of(each.config) for each in listed], rows, options.get("limit"))
        for each in listed:
            key = key_of(each.config)
            self.compare(f"{key.id} from {subject}", each, self.model.rows[key])

    def expect_delta_history(self, row: Row, *channels: str) -> None:
        call = self.driver.prepare(
            "get_delta_channel_history", config=row.config, channels=list(channels)
        )
        expected = {channel: self.model.delta_history(row, channel) for channel in channels}
        expect(str(call.entry), call.make(), expected)

    def compare(self, subject: str, found: Any, row: Row | None, writes: bool = True) -> None:
        if found is None or row is None:
            expect(subject, found and key_of(found.config), row and row.key)
            return
        if not isinstance(found, CheckpointTuple):
            raise Corruption(f"{subject} is wrong", "a CheckpointTuple", brief(found))
        fields = row.checkpoint if self.compares_all_fields else _ESSENTIAL_FIELDS
        # A saver may add fields and metadata of its own.
        kept = {key: each for key, each in found.metadata.items() if key in self._metadata_keys}
        pairs: dict[str, tuple[Any, Any]] = {
            "config": (key_of(found.config), row.key),
            "checkpoint": (_only(fields, found.checkpoint), _only(fields, row.checkpoint)),
            "metadata": (kept, row.metadata),
        }
        if row.parent_key not in self.model.removed:  # Otherwise it may be kept, cut or bridged.
            parent = found.parent_config
            pairs["parent_config"] = (key_of(parent) if parent else parent, row.parent_key)
        if writes:
            stored = self.model.pending_writes(row.key)
            pairs["pending_writes"] = (self._ordered(found.pending_writes), self._ordered(stored))
        for part, (actual, expected) in pairs.items():
            expect(f"{part} of {subject}", actual, expected)

    def _ordered(self, writes: Sequence[Any] | None) -> list[Any]:
        if self.compares_task_order:
            return list(writes or ())
        return sorted(writes or (), key=lambda write: (write[0], WRITES_IDX_MAP.get(write[1], 0)))

    def _send(self, method: str, *args: Any, **kwargs: Any) -> None:
        # A copy, so that nothing the saver does to its arguments reaches the model.
        self.last_call = self.driver.prepare(method, *deepcopy(args), **kwargs)
        if self._queue is None:
            self.last_call.make()
        else:
            self._queue.append(self.last_call)

    def _next_versions(self, current: Any, changes: Mapping[str, Any]) -> dict[str, Any]:
        version = self.driver.next_version(current, self._ticks)
        if isinstance(version, str) and len(version) > 20:
            self.driver.journal.alias(version, "v")
        return dict.fromkeys(changes, version)


def key_of(found: Mapping[str, Any]) -> Key:
    keys = found["configurable"]
    return Key(keys.get("thread_id"), keys.get("checkpoint_ns", ""), keys.get("checkpoint_id"))


def _only(fields: Any, checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    return {name: checkpoint.get(name, ABSENT) for name in fields}


def _expect_keys(subject: str, found: list[Key], rows: list[Row], limit: int | None) -> None:
    """Each namespace must come newest first; how namespaces interleave is the saver's choice."""
    wanted = [row.key for row in rows]
    places = dict.fromkeys(key[:2] for key in found)
    in_order = all(
        (listed := [key for key in found if key[:2] == place])
        == [key for key in wanted if key[:2] == place][: len(listed)]
        for place in places
    )
    if not in_order or len(found) != len(wanted[:limit]):
        one_place = len({key[:2] for key in found + wanted}) == 1
        shown = (
            f"{len(keys)}: {brief([key.id if one_place else tuple(key) for key in keys])}"
            for keys in (wanted[:limit], found)
        )
        raise Corruption(f"{subject} gave the wrong checkpoints", *shown)
