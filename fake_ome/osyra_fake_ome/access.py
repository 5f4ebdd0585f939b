"""Signers, their grants, and the check of each request's proof."""

import time
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

import grpc
from google.protobuf.message import DecodeError, Message

from osyra_fake_ome.database import Database, now_ms
from osyra_fake_ome.refusal import Refusal
from osyra_langgraph.ome import ome_pb2 as pb
from osyra_langgraph.ome.proof import GRANT_ERROR, signed_text
from osyra_langgraph.ome.signing import is_valid

CREATE = "osyra:ome:claim:create"
READ = "osyra:ome:claim:read"
IMPORT = "osyra:ome:bundle:import"
TOMBSTONE = "osyra:ome:claim:tombstone"

GRANT_DAYS = 90
_MAX_CLOCK_SKEW_NS = 300 * 10**9


class Grant(NamedTuple):
    workspace: str
    public_key: bytes
    scopes: str
    expires_at: int


class Gatekeeper:
    """It checks one request at a time."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._cache: dict[str, Grant] = {}
        self._counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._last_refusals: dict[str, str] = {}
        self._used_signatures: OrderedDict[bytes, int] = OrderedDict()

    def register(self, did: str, workspace: str, public_key: bytes, scopes: Iterable[str]) -> None:
        """A signer that is already known keeps its expiry."""
        with self._database.transaction() as db:
            db.execute(
                "INSERT INTO signers VALUES (?1, ?2, ?3, ?4, ?5)"
                " ON CONFLICT DO UPDATE SET public_key = ?3, scopes = ?4",
                (did, workspace, public_key, " ".join(scopes), _in_days(GRANT_DAYS)),
            )
        self._cache.pop(did, None)

    def set_expiry(self, did: str, days_from_now: float) -> None:
        self.grant(did)
        with self._database.transaction() as db:
            expiry = _in_days(days_from_now)
            db.execute("UPDATE signers SET expires_at = ? WHERE did = ?", (expiry, did))
        self._cache.pop(did, None)

    def authenticate(self, header: bytes | None, method: str, request: Message) -> pb.Proof:
        """Establish who sent a request."""
        try:
            proof = pb.Proof.FromString(header or b"")
        except DecodeError:
            proof = pb.Proof()
        did = proof.signer_did
        if not proof.signature:
            raise self._refuse(did, "the request has no proof of possession")
        grant = self._cached_grant(did)
        if not is_valid(grant.public_key, proof.signature, signed_text(proof, method, request)):
            raise self._refuse(did, f"the proof of possession is not made with the key of {did}")
        if abs(time.time_ns() - proof.signed_at_ns) > _MAX_CLOCK_SKEW_NS:
            raise self._refuse(did, "the proof of possession is stale; check this host's clock")
        if not self._first_use(proof):
            raise self._refuse(did, "the proof of possession was used before")
        if proof.workspace_id != grant.workspace:
            details = f"{did} does not belong to workspace {proof.workspace_id}"
            raise Refusal(grpc.StatusCode.PERMISSION_DENIED, details)
        self._counts[did]["proofs_accepted"] += 1
        return proof

    def authorize(self, did: str, scope: str) -> None:
        grant = self._cache.get(did) or self.grant(did)
        if grant.expires_at <= now_ms():
            when = datetime.fromtimestamp(grant.expires_at // 1000, UTC).isoformat()
            raise self._refuse(
                did, f"the grant of {did} expired at {when}; renew it in the OSYRA Console.", False
            )
        self.require_scope(did, scope)

    def require_scope(self, did: str, scope: str) -> None:
        """Whether or not the grant has expired."""
        if scope not in (self._cache.get(did) or self.grant(did)).scopes.split():
            raise Refusal(grpc.StatusCode.PERMISSION_DENIED, f"{did} lacks the scope {scope}")

    def grant(self, did: str) -> Grant:
        with self._database.transaction() as db:
            query = "SELECT workspace, public_key, scopes, expires_at FROM signers WHERE did = ?"
            row = db.execute(query, (did,)).fetchone()
        if row is None:
            raise Refusal(grpc.StatusCode.NOT_FOUND, f"there is no signer {did}")
        return Grant(*row)

    def describe(self, did: str) -> pb.SignerState:
        grant, counts = self.grant(did), self._counts[did]
        return pb.SignerState(
            signer_did=did,
            public_key=grant.public_key,
            scopes=grant.scopes.split(),
            grant_expires_at_ms=grant.expires_at,
            proofs_accepted=counts["proofs_accepted"],
            proofs_refused=counts["proofs_refused"],
            last_refusal=self._last_refusals.get(did, ""),
            key_cache_hits=counts["hits"],
            key_cache_misses=counts["misses"],
        )

    def _cached_grant(self, did: str) -> Grant:
        if grant := self._cache.get(did):
            self._counts[did]["hits"] += 1
            return grant
        try:
            grant = self._cache[did] = self.grant(did)
        except Refusal as unknown:
            raise Refusal(grpc.StatusCode.UNAUTHENTICATED, str(unknown)) from None
        self._counts[did]["misses"] += 1
        return grant

    def _first_use(self, proof: pb.Proof) -> bool:
        used, stale = self._used_signatures, time.time_ns() - _MAX_CLOCK_SKEW_NS
        while used and next(iter(used.values())) < stale:
            used.popitem(last=False)
        is_new = proof.signature not in used
        used[proof.signature] = proof.signed_at_ns
        return is_new

    def _refuse(self, did: str, cause: str, proof_is_bad: bool = True) -> Refusal:
        if did:
            self._last_refusals[did] = cause
            if proof_is_bad:
                self._counts[did]["proofs_refused"] += 1
        return Refusal(grpc.StatusCode.UNAUTHENTICATED, f"{GRANT_ERROR}: {cause}")


def _in_days(days: float) -> int:
    return now_ms() + int(days * 86_400_000)
