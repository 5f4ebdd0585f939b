"""Takes entries in: removes duplicates, and keeps out what an erasure bars."""

import sqlite3
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from osyra_fake_ome.database import now_ms
from osyra_fake_ome.refusal import invalid
from osyra_fake_ome.tags import matches_concealed, tag_digest, tag_id
from osyra_langgraph.ome import ome_pb2 as pb
from osyra_langgraph.ome.model import (
    MAX_BODY_BYTES,
    MAX_ENTRY_BYTES,
    Entry,
    decode,
    digest,
    encode,
    is_claim,
    is_record,
    shape_of,
)
from osyra_langgraph.ome.validation import message_count


class Origin(NamedTuple):
    signer: str
    bundle: str = ""
    proof: bytes | None = None


def admit(
    db: sqlite3.Connection, entries: Sequence[tuple[Entry, bytes]], origin: Origin
) -> pb.Tally:
    """Call it in a transaction: one bad entry refuses them all."""
    tally = pb.Tally()
    for tag, group in groupby(entries, lambda pair: pair[0]["tag"]):
        intake = _TagIntake(db, tag, origin)
        for entry, data in group:
            _check(entry, data)
            outcome = intake.add(entry, data)
            if is_claim(entry) or outcome == "conflicts":
                setattr(tally, outcome, getattr(tally, outcome) + 1)
    return tally


def make_current(db: sqlite3.Connection, entry_id: int, data: bytes) -> None:
    db.execute(
        "UPDATE entries SET status = 'live', digest = ?, data = ? WHERE id = ?",
        (_logged(db, data), data, entry_id),
    )


def _logged(db: sqlite3.Connection, data: bytes) -> bytes:
    hashed = digest(data)
    db.execute("INSERT INTO merkle_log (digest) VALUES (?)", (hashed,))
    return hashed


def _check(entry: Entry, data: bytes) -> None:
    if not entry["tag"] or not entry["key"]:
        raise invalid("an entry needs a tag and a key")
    if len(data) > MAX_ENTRY_BYTES:
        raise invalid(f"an entry has {len(data):,} bytes; the limit is {MAX_ENTRY_BYTES:,}")
    if is_claim(entry) and (size := len(entry["body"].encode())) > MAX_BODY_BYTES:
        raise invalid(f"a body has {size:,} bytes; the limit is {MAX_BODY_BYTES:,}")


class _TagIntake:
    def __init__(self, db: sqlite3.Connection, tag: str, origin: Origin) -> None:
        self._db = db
        self._tag = tag
        self._tag_id = tag_id(db, tag)
        self._tag_is_named = False
        self._origin = origin
        self._now = now_ms()
        bars = db.execute(
            "SELECT pattern, observed_from, observed_before FROM bars"
            " WHERE signer IN ('', ?) AND (tag_digest = ? OR tag_digest IS NULL)",
            (origin.signer, tag_digest(tag)),
        )
        self._barred_times = [
            period for pattern, *period in bars if not pattern or matches_concealed(pattern, tag)
        ]

    def add(self, entry: Entry, data: bytes) -> str:
        """Gives the field of the tally that counts it."""
        entry_id, status, current, was_record = self._db.execute(
            "SELECT id, status, digest, is_record FROM entries WHERE tag = ? AND key = ?",
            (self._tag_id, entry["key"]),
        ).fetchone() or (0, None, None, None)
        if status and was_record != is_record(entry):
            raise invalid("a claim and a record cannot share a key")
        if status == "erased" or (status != "live" and self._is_barred(entry)):
            if status is None:
                shape = encode(shape_of(entry)) if is_record(entry) else None
                self._insert(entry, "erased", digest(data), shape)
            return "barred"
        differs = status == "live" and current != digest(data)
        if status is None:
            entry_id = self._insert(entry, "live", _logged(self._db, data), data)
        elif status == "rolled_back":
            make_current(self._db, entry_id, data)
        elif differs and self._supersedes(entry, entry_id):
            self._replace(entry_id, data)
            differs = False
        self._add_source(entry_id, data if differs else None)
        if (
            differs
            and is_record(entry)
            and message_count(self._current(entry_id)) != message_count(entry)
        ):
            return "conflicts"
        return "duplicates" if status == "live" else "created"

    def _current(self, entry_id: int) -> Any:
        (data,) = self._db.execute("SELECT data FROM entries WHERE id = ?", (entry_id,)).fetchone()
        return decode(data)

    def _supersedes(self, entry: Entry, entry_id: int) -> bool:
        if not is_claim(entry):
            return not self._origin.bundle
        # Several checkpoints may introduce one message; the order of arrival must not matter.
        current = self._current(entry_id)["metadata"].get("checkpoint_id", "")
        return bool(entry["metadata"].get("checkpoint_id", current) < current)

    def _is_barred(self, entry: Entry) -> bool:
        return any(start <= entry["observed_at"] < stop for start, stop in self._barred_times)

    def _insert(self, entry: Entry, status: str, hashed: bytes, data: bytes | None) -> int:
        cursor = self._db.execute(
            "INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?, ?)",
            (self._tag_id, entry["key"], is_record(entry), status, hashed, data),
        )
        return cursor.lastrowid or 0

    def _replace(self, entry_id: int, data: bytes) -> None:
        """Other sources keep what they sent, in case this one is rolled back."""
        self._db.execute(
            "UPDATE sources SET data = CASE WHEN bundle <> ? OR signer <> ? THEN"
            " ifnull(data, (SELECT data FROM entries WHERE id = entry)) END WHERE entry = ?",
            (self._origin.bundle, self._origin.signer, entry_id),
        )
        make_current(self._db, entry_id, data)

    def _add_source(self, entry_id: int, data: bytes | None) -> None:
        signer, bundle, proof = self._origin
        self._db.execute(
            "INSERT OR IGNORE INTO sources VALUES (?, ?, ?, ?, ?, ?)",
            (entry_id, bundle, signer, self._now, proof, data),
        )
        if not self._tag_is_named:
            self._db.execute(
                "UPDATE tags SET text = ? WHERE id = ? AND text IS NULL", (self._tag, self._tag_id)
            )
            self._tag_is_named = True
