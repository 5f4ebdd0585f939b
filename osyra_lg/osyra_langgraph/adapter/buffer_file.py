"""A SQLite file that threads and processes share, and that is replaced if it is damaged."""

import fcntl
import os
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from io import FileIO
from pathlib import Path
from types import TracebackType

from osyra_langgraph import sqlite_files
from osyra_langgraph.adapter.health import Health
from osyra_langgraph.files import private_folder, private_opener

FORMAT_VERSION = 1
_LOCK_TIMEOUT = 2.0
_PLENTY_OF_SPACE = 256 << 20
_FEW_PAGES, _MANY_PAGES = 64, 1024
# Our statements are fixed, so a plain error means that a table is gone.
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class BufferUnusable(OSError):
    """The disk is full or failing, or the file was damaged. It may work the next time."""


class BadRow(sqlite3.DatabaseError):
    sqlite_errorcode = sqlite3.SQLITE_CORRUPT


def lock_file(path: Path) -> FileIO:
    return FileIO(path, "a+", opener=private_opener)


def try_lock(file: FileIO) -> bool:
    """The lock ends with `unlock`, with the file, or with the process."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def unlock(file: FileIO) -> None:
    fcntl.flock(file, fcntl.LOCK_UN)


class BufferFile:
    """`with` gives sole use of the connection.

    The file lock also keeps writes apart from WAL checkpoints, which together can lose a commit
    in SQLite before 3.51.3.
    """

    def __init__(
        self,
        path: Path,
        schema: str,
        health: Health,
        on_creation: Callable[[], None] = lambda: None,
    ) -> None:
        self.path = path
        self.was_created = False
        self._schema = schema
        self._health = health
        self._on_creation = on_creation
        self._mutex = threading.Lock()
        self._lock = lock_file(path.with_suffix(".lock"))
        self._db: sqlite3.Connection | None = None
        self._inode: int | None = None
        self._replaced = False
        self.is_short_of_space = False
        # A damaged file is out of the way by the second try. A full disk must not stop a start.
        for _ in range(2):
            with suppress(BufferUnusable), self:
                pass

    def __enter__(self) -> sqlite3.Connection:
        self._acquire()
        try:
            return self._db or self._connect()
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if error is not None:
                self._recover(error)
        finally:
            self._release()

    def take_replacement(self) -> bool:
        """Whether what we wrote may have gone with an earlier file, since this was last asked."""
        with self:
            if not self._is_ours():
                self._disconnect()
                self._connect()
            replaced, self._replaced = self._replaced, False
        return replaced

    def has_room(self, db: sqlite3.Connection, needed: int) -> bool:
        """Deleting takes space too, so a buffer that used the last of it could never drain."""
        if (free := self.free_bytes()) > _PLENTY_OF_SPACE + needed:
            return True
        # Emptying the log may add as much again to the main file.
        if free < needed + 2 * Path(f"{self.path}-wal").stat().st_size:
            sqlite_files.scrub(db)
            free = self.free_bytes()
        self.is_short_of_space |= free < needed
        return free >= needed

    def free_bytes(self) -> int:
        disk = os.fstatvfs(self._lock.fileno())
        return disk.f_bavail * disk.f_frsize if disk.f_blocks else 2**62

    def scrub(self) -> None:
        """Leave no deleted text behind, and give back the space that a backlog took."""
        with self as db:
            query = "SELECT * FROM pragma_page_count, pragma_freelist_count"
            pages, unused = db.execute(query).fetchone()
            sqlite_files.scrub(db)
            if pages - unused < _FEW_PAGES and unused > (
                0 if self.is_short_of_space else _MANY_PAGES
            ):
                db.execute("VACUUM")
                sqlite_files.scrub(db)
                self.is_short_of_space = False

    def before_fork(self) -> None:
        """A SQLite connection must not cross a fork."""
        self._mutex.acquire()
        if self._db and self._wait_for_lock():
            self._disconnect()
            unlock(self._lock)
        self._disconnect()

    def after_fork_in_parent(self) -> None:
        self._mutex.release()

    def after_fork_in_child(self) -> None:
        self._lock.close()

    def close(self) -> None:
        self.before_fork()
        self._lock.close()
        self._mutex.release()

    def _acquire(self) -> None:
        self._mutex.acquire()
        try:
            if self._lock.closed or not (try_lock(self._lock) or self._wait_for_lock()):
                raise BufferUnusable(f"{self.path} is closed, or locked by a process that is stuck")
        except BaseException:
            self._mutex.release()
            raise

    def _release(self) -> None:
        unlock(self._lock)
        self._mutex.release()

    def _wait_for_lock(self) -> bool:
        deadline = time.monotonic() + _LOCK_TIMEOUT
        while not try_lock(self._lock):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.0001)
        return True

    def _connect(self) -> sqlite3.Connection:
        private_folder(self.path.parent)
        self._db, created = sqlite_files.connect(self.path, self._schema, FORMAT_VERSION)
        # The sender empties the log far sooner; a checkpoint inside a put would slow that put.
        self._db.execute("PRAGMA wal_autocheckpoint = 10000")
        inode = self.path.stat().st_ino
        self._replaced |= self._inode is not None and (created or inode != self._inode)
        self.was_created |= created
        self._inode = inode
        if created:
            self._on_creation()
        return self._db

    def _disconnect(self) -> None:
        db, self._db = self._db, None
        if db:
            db.close()

    def _is_ours(self) -> bool:
        return self.path.exists() and self.path.stat().st_ino == self._inode

    def _recover(self, error: BaseException) -> None:
        if self._db and self._db.in_transaction:
            with suppress(sqlite3.Error):
                self._db.rollback()
        if not isinstance(error, sqlite3.Error):
            return
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGE:
            if self._db is None or self._is_ours():
                self._set_aside(error)
            self._disconnect()
        raise BufferUnusable(f"{self.path}: {error}") from error

    def _set_aside(self, error: sqlite3.Error) -> None:
        kept = self.path.replace(self.path.with_suffix(".damaged"))
        for suffix in ("-wal", "-shm"):
            Path(f"{self.path}{suffix}").unlink(missing_ok=True)
        self._replaced = True
        self._health.trouble("A buffer file is damaged (%s) and was moved to %s.", error, kept)
