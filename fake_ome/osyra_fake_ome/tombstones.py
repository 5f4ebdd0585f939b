"""Rollback, which withdraws sources, and erasure, which is final."""

import sqlite3
from collections import Counter, defaultdict
from typing import Any, cast

import grpc

from osyra_fake_ome import tags
from osyra_fake_ome.database import now_ms
from osyra_fake_ome.intake import make_current
from osyra_fake_ome.refusal import Refusal, invalid
from osyra_langgraph.ome import ome_pb2 as pb
from osyra_langgraph.ome.model import ERASURE, REASONS, Record, decode, encode, shape_of

_END_OF_TIME = 2**63 - 1
# A source's bundle and signer.
_Source = tuple[str, str]


def tombstone(db: sqlite3.Connection, request: pb.TombstoneRequest, by: str) -> pb.TombstoneResult:
    if request.reason not in REASONS:
        raise invalid(f"the reason must be one of {', '.join(REASONS)}")
    erasing = request.reason == ERASURE
    matches = _matches(db, request, ("sources", "withdrawn") if erasing else ("sources",))
    result = pb.TombstoneResult()
    signers: Counter[str] = Counter()
    for (entry_id, is_record), sources in matches.items():
        (alive,) = db.execute(
            "SELECT count(*) FROM sources WHERE entry = ?", (entry_id,)
        ).fetchone()
        ends = erasing or alive == len(sources)
        if is_record:
            result.records += ends
        else:
            result.claims += ends
            result.claims_kept += not ends
            signers.update({signer for _, signer in sources})
        if not request.dry_run:
            (_erase if erasing else _withdraw)(db, entry_id, sources)
    result.claims_by_signer.update(signers)
    if not request.dry_run:
        if erasing:
            _bar_and_forget(db, request)
            _forget_adapter_errors(db)
        entry = (now_ms(), by, request.reason, request.reason_detail, len(matches))
        db.execute("INSERT INTO tombstone_log VALUES (?, ?, ?, ?, ?)", entry)
    return result


def _period(request: pb.TombstoneRequest) -> tuple[int, int]:
    has_end = request.HasField("created_before_ms")
    return request.created_after_ms, request.created_before_ms if has_end else _END_OF_TIME


def _matches(
    db: sqlite3.Connection, request: pb.TombstoneRequest, tables: tuple[str, ...]
) -> dict[tuple[int, bool], set[_Source]]:
    target: tuple[str, Any]
    if cid := request.bundle_cid:
        if not db.execute("SELECT 1 FROM bundles WHERE cid = ?", (cid,)).fetchone():
            raise Refusal(grpc.StatusCode.NOT_FOUND, f"bundle {cid} was never imported")
        target = "bundle <> '' AND bundle = ?", cid
    else:
        target = tags.condition(request.tag)
    matches = defaultdict(set)
    for table in tables:
        for entry_id, is_record, bundle, signer in db.execute(
            f"SELECT entry, is_record, bundle, signer FROM {table}"
            " JOIN entries ON entries.id = entry JOIN tags ON tags.id = tag"
            f" WHERE {target[0]} AND created_at >= ? AND created_at < ? AND ? IN ('', signer)",
            (target[1], *_period(request), request.signer_did),
        ):
            matches[entry_id, is_record].add((bundle, signer))
    return matches


def _withdraw(db: sqlite3.Connection, entry_id: int, sources: set[_Source]) -> None:
    which = "WHERE entry = ? AND bundle = ? AND signer = ?"
    for source in sources:
        db.execute(
            "INSERT OR REPLACE INTO withdrawn"
            f" SELECT entry, bundle, signer, created_at FROM sources {which}",
            (entry_id, *source),
        )
        db.execute(f"DELETE FROM sources {which}", (entry_id, *source))
    remaining = db.execute(
        "SELECT data FROM sources WHERE entry = ? ORDER BY data IS NOT NULL, created_at",
        (entry_id,),
    ).fetchone()
    if remaining is None:
        _empty(db, entry_id, "rolled_back")
    elif (version := remaining[0]) is not None:
        # What was withdrawn may have been wrong, so the entry becomes what its other source sent.
        make_current(db, entry_id, version)
        db.execute(
            "UPDATE sources SET data = NULL WHERE entry = ? AND data = ?", (entry_id, version)
        )


def _erase(db: sqlite3.Connection, entry_id: int, _: set[_Source]) -> None:
    db.execute("DELETE FROM sources WHERE entry = ?", (entry_id,))
    db.execute("DELETE FROM withdrawn WHERE entry = ?", (entry_id,))
    _empty(db, entry_id, "erased")


def _empty(db: sqlite3.Connection, entry_id: int, status: str) -> None:
    record = db.execute(
        "SELECT data FROM entries WHERE id = ? AND is_record", (entry_id,)
    ).fetchone()
    shape = encode(shape_of(cast(Record, decode(record[0])))) if record else None
    db.execute("UPDATE entries SET status = ?, data = ? WHERE id = ?", (status, shape, entry_id))


def _bar_and_forget(db: sqlite3.Connection, request: pb.TombstoneRequest) -> None:
    if not request.bundle_cid:
        start, stop = _period(request)
        exact, pattern = request.tag.exact, request.tag.pattern
        target = (None, tags.concealed(pattern)) if pattern else (tags.tag_digest(exact), None)
        bar = (*target, request.signer_did, start, min(stop, now_ms() + 1))
        db.execute("INSERT INTO bars VALUES (?, ?, ?, ?, ?)", bar)
    db.execute(
        "UPDATE tags SET text = NULL WHERE text IS NOT NULL"
        " AND NOT EXISTS (SELECT 1 FROM entries WHERE tag = tags.id AND status <> 'erased')"
    )


def _forget_adapter_errors(db: sqlite3.Connection) -> None:
    """An adapter's last error may name the erased thread."""
    for rowid, data in db.execute("SELECT rowid, report FROM adapter_reports").fetchall():
        report = pb.AdapterReport.FromString(data)
        report.last_error = report.last_error and "(removed by an erasure)"
        cleaned = report.SerializeToString()
        db.execute("UPDATE adapter_reports SET report = ? WHERE rowid = ?", (cleaned, rowid))
