"""The fake's SQLite file."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from osyra_langgraph import sqlite_files
from osyra_langgraph.errors import FormatError

FORMAT_VERSION = 1
_SCHEMA = """
    -- After an erasure, only a tag's digest is left.
    CREATE TABLE tags (id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, text TEXT);
    CREATE TABLE entries (
        id INTEGER PRIMARY KEY, tag INTEGER NOT NULL, key TEXT NOT NULL,
        is_record INTEGER NOT NULL, status TEXT NOT NULL, digest BLOB NOT NULL, data BLOB,
        UNIQUE (tag, key)
    );
    -- Why an entry is alive. `bundle` is '' at run time; `data` is NULL if it is the entry's.
    CREATE TABLE sources (
        entry INTEGER NOT NULL, bundle TEXT NOT NULL, signer TEXT NOT NULL,
        created_at INTEGER NOT NULL, proof BLOB, data BLOB,
        PRIMARY KEY (entry, bundle, signer)
    ) WITHOUT ROWID;
    CREATE INDEX sources_by_bundle ON sources (bundle) WHERE bundle <> '';
    CREATE TABLE bundles (cid TEXT PRIMARY KEY);
    -- Sources that were rolled back, so that an erasure can still match them.
    CREATE TABLE withdrawn (
        entry INTEGER NOT NULL, bundle TEXT NOT NULL, signer TEXT NOT NULL,
        created_at INTEGER NOT NULL, PRIMARY KEY (entry, bundle, signer)
    ) WITHOUT ROWID;
    CREATE TABLE bars (
        tag_digest BLOB, pattern TEXT, signer TEXT NOT NULL,
        observed_from INTEGER NOT NULL, observed_before INTEGER NOT NULL
    );
    CREATE INDEX bars_by_tag ON bars (tag_digest);
    CREATE TABLE tombstone_log (at INTEGER, signer TEXT, reason TEXT, detail TEXT, entries INTEGER);
    CREATE TABLE merkle_log (position INTEGER PRIMARY KEY, digest BLOB NOT NULL);
    CREATE TABLE signers (
        did TEXT PRIMARY KEY, workspace TEXT NOT NULL, public_key BLOB NOT NULL,
        scopes TEXT NOT NULL, expires_at INTEGER NOT NULL
    );
    CREATE TABLE adapter_reports (
        signer TEXT, buffer TEXT, at INTEGER, report BLOB, PRIMARY KEY (signer, buffer)
    )
"""


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class Database:
    def __init__(self, path: Path) -> None:
        try:
            self._db, _ = sqlite_files.connect(path, _SCHEMA, FORMAT_VERSION)
        except sqlite3.Error as error:
            raise FormatError(f"Cannot open {path}: {error}.") from None
        self._lock = threading.Lock()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._db:
            self._db.execute("BEGIN")
            yield self._db

    def scrub(self, thoroughly: bool) -> None:
        with self._lock:
            if thoroughly:
                # Rebalancing a tree can leave stale copies of a row where no delete reaches.
                self._db.execute("VACUUM")
            sqlite_files.scrub(self._db)

    def close(self) -> None:
        with self._lock:
            self._db.close()
