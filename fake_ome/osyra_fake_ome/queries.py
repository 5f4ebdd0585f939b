"""Everything that only reads the store: listings, metrics and Merkle proofs."""

import sqlite3

import grpc

from osyra_fake_ome import tags
from osyra_fake_ome.refusal import Refusal, invalid
from osyra_langgraph.ome import merkle
from osyra_langgraph.ome import ome_pb2 as pb

_PAGE_ENTRIES = 1000
_PAGE_BYTES = 2 << 20


def list_page(db: sqlite3.Connection, request: pb.ListRequest) -> pb.Page:
    """Pages follow (tag, key), so entries that arrive meanwhile shift nothing."""
    last_tag, _, last_key = (request.page_token or "0:").partition(":")
    if not last_tag.isdecimal() or len(last_tag) > 18:
        raise invalid("the page token is not one of ours")
    which_tags, parameter = tags.condition(request.tag)
    rows = db.execute(
        "SELECT tags.id, key, status, data, entries.digest FROM tags CROSS JOIN entries"
        f" WHERE {which_tags} AND tags.id >= ? AND tag = tags.id"
        " AND key > iif(tags.id = ?, ?, '') AND (? OR status = 'live' AND NOT is_record)"
        " ORDER BY tags.id, key",
        (parameter, int(last_tag), int(last_tag), last_key, request.everything),
    )
    page, size = pb.Page(), 0
    most = min(request.page_size, _PAGE_ENTRIES) if request.page_size > 0 else _PAGE_ENTRIES
    for tag, key, status, data, digest in rows:
        page.entries.add(key=key, status=status, data=data, digest=digest)
        size += len(data or b"")
        if len(page.entries) == most or size > _PAGE_BYTES:
            page.next_page_token = f"{tag}:{key}"
            break
    rows.close()
    return page


def metrics(db: sqlite3.Connection, since_ms: int) -> pb.Metrics:
    live = "SELECT count(*) FROM entries WHERE status = 'live' AND NOT is_record"
    result = pb.Metrics(live_claims=db.execute(live).fetchone()[0])
    for signer, at_run_time, count in db.execute(
        "SELECT signer, bundle = '', count(DISTINCT entry) FROM"
        " (SELECT entry, bundle, signer, created_at FROM sources UNION ALL SELECT * FROM withdrawn)"
        " JOIN entries ON id = entry WHERE NOT is_record AND created_at >= ? GROUP BY 1, 2",
        (since_ms,),
    ):
        if at_run_time:
            result.created_by_signer[signer] = count
        else:
            result.imported += count
    for signer, at, report in db.execute(
        "SELECT signer, at, report FROM adapter_reports WHERE at >= ? ORDER BY 1, 2", (since_ms,)
    ):
        parsed = pb.AdapterReport.FromString(report)
        result.adapters.add(signer_did=signer, reported_at_ms=at, report=parsed)
    return result


def root(db: sqlite3.Connection) -> pb.Root:
    digests = _log(db, -1)
    return pb.Root(size=len(digests), hash=merkle.root(digests))


def inclusion_proof(db: sqlite3.Connection, request: pb.InclusionRequest) -> pb.InclusionProof:
    digests = _log(db, request.size)
    if len(digests) != request.size or request.digest not in digests:
        raise Refusal(grpc.StatusCode.NOT_FOUND, f"no root of size {request.size} has that digest")
    index = digests.index(request.digest)
    return pb.InclusionProof(index=index, path=merkle.path(digests, index))


def _log(db: sqlite3.Connection, limit: int) -> list[bytes]:
    rows = db.execute("SELECT digest FROM merkle_log ORDER BY position LIMIT ?", (limit,))
    return [digest for (digest,) in rows]
