"""Reads the file of a `SqliteSaver` without ever writing to it."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from stat import S_IWUSR

from osyra_langgraph.backfill.stores.base import Link, Store, StoredThread, Write, parents_first
from osyra_langgraph.backfill.stores.codec import Codec, checked, metadata_from
from osyra_langgraph.errors import SourceError, UnreadableError
from osyra_langgraph.mapping.checkpoint import Address, Checkpoint

_CHANGED = "it changed while it was being read; run again"


class SqliteStore(Store):
    kind = "sqlite"

    def __init__(self, path: Path, new_codec: Callable[[], Codec] = Codec) -> None:
        self.location = str(path)
        self._path = path.resolve()
        self._new_codec = new_codec
        if not path.is_file():
            raise SourceError(f"There is no SQLite file at {path}.")
        try:
            self._connect()
            self._check_layout()
            self._write_order = "task_id, idx"
            if "task_path" in self._columns("writes"):
                self._write_order = f"task_path, {self._write_order}"
        except sqlite3.Error as error:
            raise SourceError(f"Cannot read {path} as a SQLite database: {error}.") from None

    def thread_ids(self) -> list[str]:
        try:
            with self._snapshot():
                rows = self._db.execute("SELECT DISTINCT thread_id FROM checkpoints ORDER BY 1")
                return [thread_id for (thread_id,) in rows]
        except sqlite3.Error as error:
            raise SourceError(f"Cannot list the threads of {self.location}: {error}.") from None

    @contextmanager
    def thread(self, thread_id: str) -> Iterator[StoredThread]:
        try:
            with self._snapshot():
                yield _Thread(self._db, thread_id, self._new_codec(), self._write_order)
        except sqlite3.Error as error:
            raise UnreadableError(f"SQLite cannot read it: {error}") from None

    def close(self) -> None:
        self._db.close()

    def _connect(self) -> None:
        is_frozen = not _may_add_wal_files(self._path) and _is_idle_wal(self._path)
        self._frozen_at = self._path.stat().st_mtime_ns if is_frozen else None
        self._db = _open(self._path, "&immutable=1" if is_frozen else "")
        # Each page is read once, and a small cache stays in the processor's.
        self._db.execute("PRAGMA cache_size = -64")
        self._is_wal = self._db.execute("PRAGMA journal_mode").fetchone() == ("wal",)

    def _has_thawed(self) -> bool:
        return self._frozen_at is not None and self._frozen_at != self._path.stat().st_mtime_ns

    @contextmanager
    def _snapshot(self) -> Iterator[None]:
        if self._has_thawed() or (self._frozen_at is not None and _has_wal_file(self._path)):
            self._db.close()
            self._connect()
        # In any other mode, a transaction would lock the application out until the thread's end.
        if self._is_wal or self._frozen_at is not None:
            self._db.execute("BEGIN")
        try:
            yield
        finally:
            self._db.rollback()
        if self._has_thawed():
            raise sqlite3.OperationalError(f"{_CHANGED} as the file's owner")

    def _check_layout(self) -> None:
        columns = self._columns("checkpoints")
        if "thread_ts" in columns:
            raise SourceError(f"{self.location} is from LangGraph 0.1, which is not supported.")
        if not {"checkpoint_ns", "checkpoint_id", "checkpoint"} <= columns:
            raise SourceError(f"{self.location} has no LangGraph `checkpoints` table.")

    def _columns(self, table: str) -> set[str]:
        rows = self._db.execute("SELECT name FROM pragma_table_info(?)", (table,))
        return {name for (name,) in rows}


def _open(path: Path, parameters: str) -> sqlite3.Connection:
    uri = f"{path.as_uri()}?mode=ro{parameters}"
    return sqlite3.connect(uri, uri=True, isolation_level=None, timeout=30)


def _may_add_wal_files(path: Path) -> bool:
    """A reader leaves -wal and -shm files with the database's mode, and as its own unless it is
    root. An application that cannot write to them cannot write at all.
    """
    stat = path.stat()
    is_owner = os.name != "posix" or os.geteuid() in (0, stat.st_uid)
    return is_owner and bool(stat.st_mode & S_IWUSR) and os.access(path.parent, os.W_OK)


def _has_wal_file(path: Path) -> bool:
    return Path(f"{path}-wal").exists()


def _is_idle_wal(path: Path) -> bool:
    """In WAL mode with no -wal file: nobody has it open, and the main file is complete."""
    if _has_wal_file(path):
        return False
    # Without locks, SQLite refuses WAL mode. Opening the file ourselves to read its header would
    # drop the locks of this process's other connections.
    with closing(_open(path, "&nolock=1")) as db:
        try:
            db.execute("PRAGMA schema_version")
        except sqlite3.Error as error:
            return error.sqlite_errorcode == sqlite3.SQLITE_CANTOPEN
    return False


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
        row = self._db.execute(
            "SELECT checkpoint_id, type, checkpoint, metadata FROM checkpoints WHERE rowid = ?",
            (self._rowids[link],),
        ).fetchone()
        if row is None or row[0] != link.id:
            raise sqlite3.OperationalError(_CHANGED)
        _, kind, blob, metadata = row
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
