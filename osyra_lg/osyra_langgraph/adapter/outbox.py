"""Mapped checkpoints on disk, first in, first out, until OME acknowledges them."""

import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import cbor2

from osyra_langgraph.adapter.buffer_file import BadRow, BufferFile, BufferUnusable
from osyra_langgraph.adapter.health import Health
from osyra_langgraph.mapping.claims import Mapped
from osyra_langgraph.ome.model import Claim, Entry, Record, digest, encode, is_record

_SCHEMA = """
    -- Each id is the one before plus the row's weight, so the first and last rows give the load.
    CREATE TABLE batches (
        id INTEGER PRIMARY KEY, weight INTEGER NOT NULL, claims INTEGER NOT NULL,
        checksum INTEGER NOT NULL, payload BLOB NOT NULL
    );
    CREATE TABLE rejected (
        digest BLOB PRIMARY KEY, batch INTEGER NOT NULL, reason TEXT NOT NULL, entry BLOB NOT NULL
    )
"""
_APPEND = """
    INSERT INTO batches SELECT ifnull(last, ?1) + ?2, ?2, ?3, ?4, ?5 FROM (SELECT
        (SELECT max(id) FROM batches) AS last,
        (SELECT id - weight FROM batches ORDER BY id LIMIT 1) AS start)
    WHERE last IS NULL OR last - start + ?2 <= ?6
"""
# A checkpoint without claims takes room too, though far less.
_CLAIM_WEIGHT = 64
_NO_LIMIT = 2**62
_RESERVED_BYTES = 1 << 20
_MAX_PEEK_ROWS = 500
_MAX_PEEK_BYTES = 4 << 20


class Batch(NamedTuple):
    id: int
    claims: list[Claim]
    records: list[Record]


class Rejection(NamedTuple):
    batch: int
    entry: Entry
    reason: str


class Outbox:
    def __init__(self, folder: Path, capacity: int, health: Health) -> None:
        self._health = health
        # Exists while the outbox has something that the ledger could not bring back.
        self._only_copies = folder / "only-copies"
        self.file = BufferFile(folder / "outbox.db", _SCHEMA, health, self._count_loss)
        self._max_weight = (capacity + 1) * _CLAIM_WEIGHT - 1

    def append(self, checkpoints: Sequence[Mapped], force: bool = False) -> list[int | None]:
        """Each one's batch id, or None if there is no room. An empty outbox takes any batch."""
        rows = [(len(claims), cbor2.dumps((claims, [record]))) for claims, record in checkpoints]
        needed = _RESERVED_BYTES + 2 * sum(len(payload) for _, payload in rows)
        with self.file as db, db:
            has_room = self.file.has_room(db, needed)
            max_weight = _NO_LIMIT if force else self._max_weight if has_room else 0
            if len(rows) > 1:
                db.execute("BEGIN")
            return [_append(db, *row, max_weight) for row in rows]

    def peek(self, claims_wanted: int) -> list[Batch]:
        payloads, claims, size = [], 0, 0
        with self.file as db:
            rows = db.execute("SELECT * FROM batches ORDER BY id LIMIT ?", (_MAX_PEEK_ROWS,))
            for batch_id, _, count, checksum, payload in rows:
                if not isinstance(payload, bytes) or crc32(payload) != checksum:
                    raise BadRow("a row does not match its checksum")
                payloads.append((batch_id, payload))
                claims, size = claims + count, size + len(payload)
                if claims >= claims_wanted or size >= _MAX_PEEK_BYTES:
                    break
            rows.close()
        return [Batch(batch_id, *cbor2.loads(payload)) for batch_id, payload in payloads]

    def acknowledge(self, up_to: int, rejections: Sequence[Rejection]) -> None:
        try:
            self._remove(up_to, rejections, wiping="ON")
        except BufferUnusable:
            # Zeroing rows needs as much log as they took. The next vacuum wipes them instead.
            self.file.is_short_of_space = True
            self.file.scrub()
            self._remove(up_to, rejections, wiping="FAST")

    def holds_only_copies(self) -> None:
        """Have it counted as a loss if the file is damaged before it is next empty."""
        with self.file as db:
            self._mark(not _is_empty(db))

    def oldest(self) -> int | None:
        with self.file as db:
            return _single(db, "SELECT min(id) FROM batches")

    def newest(self) -> int | None:
        with self.file as db:
            return _single(db, "SELECT max(id) FROM batches")

    def depth(self) -> int:
        with self.file as db:
            return _single(db, "SELECT sum(claims) FROM batches") or 0

    def rejected_count(self) -> int:
        with self.file as db:
            return _single(db, "SELECT count(*) FROM rejected") or 0

    def rejection_of(self, batch: int) -> str | None:
        with self.file as db:
            row = db.execute("SELECT reason FROM rejected WHERE batch = ?", (batch,)).fetchone()
        return row[0] if row else None

    def take_rejected(self, requeue: bool) -> int:
        with self.file as db, db:
            db.execute("BEGIN")
            if requeue:
                for (data,) in db.execute("SELECT entry FROM rejected ORDER BY batch"):
                    entry = cbor2.loads(data)
                    claims, records = ([], [entry]) if is_record(entry) else ([entry], [])
                    _append(db, len(claims), cbor2.dumps((claims, records)), _NO_LIMIT)
            count = db.execute("DELETE FROM rejected").rowcount
            if _is_empty(db):
                self._mark(False)
            return count

    def _remove(self, up_to: int, rejections: Sequence[Rejection], wiping: str) -> None:
        with self.file as db, db:
            db.execute(f"PRAGMA secure_delete = {wiping}")
            db.execute("BEGIN")
            for batch, entry, reason in rejections:
                data = encode(entry)
                row = digest(data), batch, reason, data
                db.execute("INSERT OR REPLACE INTO rejected VALUES (?, ?, ?, ?)", row)
            db.execute("DELETE FROM batches WHERE id <= ?", (up_to,))
            if rejections or _is_empty(db):
                self._mark(bool(rejections))

    def _mark(self, has_only_copies: bool) -> None:
        with suppress(OSError):
            if has_only_copies:
                self._only_copies.touch(mode=0o600)
            else:
                self._only_copies.unlink()

    def _count_loss(self) -> None:
        if self._only_copies.exists():
            self._health.loss("A damaged outbox held rejected claims, or those of removed threads.")
            self._mark(False)


def _is_empty(db: sqlite3.Connection) -> bool:
    return not _single(db, "SELECT EXISTS (SELECT 1 FROM batches UNION ALL SELECT 1 FROM rejected)")


def _append(db: sqlite3.Connection, claims: int, payload: bytes, max_weight: int) -> int | None:
    row = time.time_ns(), claims * _CLAIM_WEIGHT or 1, claims, crc32(payload), payload, max_weight
    cursor = db.execute(_APPEND, row)
    return cursor.lastrowid if cursor.rowcount else None


def _single(db: sqlite3.Connection, query: str) -> int | None:
    value: int | None = db.execute(query).fetchone()[0]
    return value
