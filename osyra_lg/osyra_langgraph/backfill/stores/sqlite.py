"""Reads the file of a `SqliteSaver` without ever writing to it."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from osyra_langgraph.backfill.stores.base import Link, Store, StoredThread, Write, parents_first
from osyra_langgraph.backfill.stores.codec import Codec, checked, metadata_from
from osyra_langgraph.errors import SourceError, UnreadableError
from osyra_langgraph.mapping.checkpoint import Address, Checkpoint


class SqliteStore(Store):
    kind = "sqlite"

    def __init__(self, path: Path, new_codec: Callable[[], Codec] = Codec) -> None:
        self.location = str(path)
        self._new_codec = new_codec
        if not path.is_file():
            raise SourceError(f"There is no SQLite file at {path}.")
        try:
            self._db = sqlite3.connect(_uri(path), uri=True, isolation_level=None, timeout=30)
            # Each page is read once, and a small cache stays in the processor's.
            self._db.execute("PRAGMA cache_size = -256")
            self._check_layout()
            self._write_order = "task_id, idx"
            if "task_path" in self._columns("writes"):
                self._write_order = f"task_path, {self._write_order}"
        except sqlite3.Error as error:
            raise SourceError(f"Cannot read {path} as a SQLite database: {error}.") from None

    def thread_ids(self) -> list[str]:
        try:
            rows = self._db.execute("SELECT DISTINCT thread_id FROM checkpoints ORDER BY 1")
            return [thread_id for (thread_id,) in rows]
        except sqlite3.Error as error:
            raise SourceError(f"Cannot list the threads of {self.location}: {error}.") from None

    @contextmanager
    def thread(self, thread_id: str) -> Iterator[StoredThread]:
        self._db.execute("BEGIN")
        try:
            yield _Thread(self._db, thread_id, self._new_codec(), self._write_order)
        except sqlite3.Error as error:
            raise UnreadableError(f"SQLite cannot read it: {error}") from None
        finally:
            self._db.rollback()

    def close(self) -> None:
        self._db.close()

    def _check_layout(self) -> None:
        columns = self._columns("checkpoints")
        if "thread_ts" in columns:
            raise SourceError(f"{self.location} is from LangGraph 0.1, which is not supported.")
        if not {"checkpoint_ns", "checkpoint_id", "checkpoint"} <= columns:
            raise SourceError(f"{self.location} has no LangGraph `checkpoints` table.")

    def _columns(self, table: str) -> set[str]:
        rows = self._db.execute("SELECT name FROM pragma_table_info(?)", (table,))
        return {name for (name,) in rows}


def _uri(path: Path) -> str:
    path = path.resolve()
    # Reading in WAL mode needs a -shm file. Where none can be made and there is no -wal file,
    # nobody is writing and the main file is complete.
    frozen = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
    return f"{path.as_uri()}?mode=ro{'&immutable=1' if frozen else ''}"


class _Thread(StoredThread):
    def __init__(self, db: sqlite3.Connection, thread_id: str, codec: Codec, write_order: str):
        self._db = db
        self._thread_id = thread_id
        self._codec = codec
        self._write_order = write_order
        rows = db.execute(
            "SELECT checkpoint_ns, checkpoint_id, parent_checkpoint_id, rowid"
            " FROM checkpoints WHERE thread_id = ?",
            (thread_id,),
        )
        self._rowids = {Link(*row[:3]): row[3] for row in rows}
        self.links = parents_first(self._rowids)

    def load(self, link: Link) -> Checkpoint:
        kind, blob, metadata = self._db.execute(
            "SELECT type, checkpoint, metadata FROM checkpoints WHERE rowid = ?",
            (self._rowids[link],),
        ).fetchone()
        checkpoint = checked(self._codec.checkpoint(kind, blob, link.ns))
        checkpoint["id"] = link.id
        recover = partial(self._since_parent, link)
        return Checkpoint.of(
            link.ns, link.parent_id, checkpoint, metadata_from(metadata), recover, self._codec.live
        )

    def writes(self, address: Address, channel: str | None = None) -> list[Write]:
        rows = self._db.execute(
            "SELECT task_id, channel, type, value FROM writes"
            " WHERE thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?"
            f" AND channel = ifnull(?, channel) ORDER BY {self._write_order}",
            (self._thread_id, *address, channel),
        )
        return [Write(task, name, self._codec.value(kind, data)) for task, name, kind, data in rows]
