"""The one place that talks to OME. It never retries; that is up to its callers."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple, Self, cast

import grpc
from google.protobuf.message import Message

from osyra_langgraph.errors import AccessError, OmeError, RejectedError, UnavailableError
from osyra_langgraph.ome import ome_pb2 as pb
from osyra_langgraph.ome.model import (
    MAX_REQUEST_BYTES,
    Claim,
    Entry,
    Status,
    conversation_order,
    decode_entry,
)
from osyra_langgraph.ome.ome_pb2_grpc import OmeStub
from osyra_langgraph.ome.proof import GRANT_ERROR, PROOF_HEADER, RETRY_AFTER_HEADER, prove
from osyra_langgraph.ome.settings import Endpoint, Environment, Identity

SIZE_LIMITS = (
    ("grpc.max_send_message_length", 2 * MAX_REQUEST_BYTES),
    ("grpc.max_receive_message_length", 2 * MAX_REQUEST_BYTES),
)
_CHANNEL_OPTIONS = (
    *SIZE_LIMITS,
    ("grpc.enable_retries", 0),
    # gRPC's own pause between connection attempts would otherwise grow to two minutes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Without these, calls go on timing out for a quarter of an hour on a connection that a
    # firewall has dropped. Servers take more frequent pings for abuse.
    ("grpc.keepalive_time_ms", 300_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.use_local_subchannel_pool", 1),
)
_BULK_TIMEOUT = 120.0
# A request gets time for its size, or a large one would never pass a slow link.
_SLOW_BYTES_PER_SECOND = 50_000
# How gRPC's servers word their size limit, which shares its status with rate limits.
_TOO_LARGE = re.compile("message.* larger than max|exceeds maximum size")
_ERRORS = {
    grpc.StatusCode.INVALID_ARGUMENT: RejectedError,
    grpc.StatusCode.NOT_FOUND: RejectedError,
    grpc.StatusCode.UNAUTHENTICATED: AccessError,
    grpc.StatusCode.PERMISSION_DENIED: AccessError,
}

_first_user_pid: int | None = None


def usable_in_this_process() -> bool:
    """False in a child forked after its parent used gRPC, where a call may hang."""
    return _first_user_pid in (None, os.getpid())


def _cooperate_with_gevent() -> None:
    """Where threads are greenlets, a call that waits for OME would stop all the others."""
    if (monkey := sys.modules.get("gevent.monkey")) and monkey.is_module_patched("threading"):
        from grpc.experimental.gevent import init_gevent

        init_gevent()


class StoredEntry(NamedTuple):
    key: str
    status: Status
    entry: Entry | None
    digest: bytes


class PendingWrite:
    """A call under way. Dropping it cancels the call."""

    def __init__(self, future: Any, translate: Callable[[Any], OmeError]) -> None:
        self._future = future
        self._translate = translate

    def is_done(self) -> bool:
        return bool(self._future.done())

    def result(self) -> pb.Tally:
        if error := self._future.exception():
            raise self._translate(error)
        return cast(pb.Tally, self._future.result())


class OmeClient:
    def __init__(self, endpoint: Endpoint, identity: Identity, timeout: float = 10.0) -> None:
        self.endpoint = endpoint
        self.identity = identity
        self._timeout = timeout
        self._channel: grpc.Channel | None = None
        self._stub: Any = None

    @classmethod
    def from_env(cls, workspace_id: str | None = None, env: Environment = os.environ) -> Self:
        return cls(Endpoint.resolve(env=env), Identity.resolve(workspace_id, env=env))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Cancel calls under way. The next call connects again."""
        channel, self._channel = self._channel, None
        if channel:
            channel.close()

    def create_claim(self, claim: bytes) -> pb.Tally:
        return cast(pb.Tally, self._call("CreateClaim", pb.CreateClaimRequest(claim=claim)))

    def start_claims(self, claims: Sequence[bytes]) -> list[PendingWrite]:
        """One call for each. If any is too large to send, none is started."""
        return self._start("CreateClaim", [pb.CreateClaimRequest(claim=claim) for claim in claims])

    def put_records(self, records: Sequence[bytes]) -> None:
        self._call("PutRecords", pb.PutRecordsRequest(records=records))

    def report_adapter(self, report: pb.AdapterReport) -> None:
        self._call("ReportAdapter", report, timeout=1.0)

    def import_bundle(self, bundle: bytes) -> pb.Tally:
        return self.start_import(bundle).result()

    def start_import(self, bundle: bytes) -> PendingWrite:
        request = pb.ImportBundleRequest(bundle=bundle)
        return self._start("ImportBundle", [request], _BULK_TIMEOUT)[0]

    def claims(self, tag: str | pb.TagQuery) -> Iterator[Claim]:
        """Live claims, tag by tag, in conversation order. A string is an exact tag."""
        found = (cast(Claim, stored.entry) for stored in self._list(tag, everything=False))
        for _, claims in groupby(found, itemgetter("tag")):
            yield from sorted(claims, key=conversation_order)

    def entries(self, tag: str | pb.TagQuery) -> Iterator[StoredEntry]:
        """Claims, records and the tombstones of both."""
        return self._list(tag, everything=True)

    def tombstone(self, request: pb.TombstoneRequest) -> pb.TombstoneResult:
        return cast(pb.TombstoneResult, self._call("Tombstone", request, _BULK_TIMEOUT))

    def metrics(self, since_ms: int) -> pb.Metrics:
        return cast(pb.Metrics, self._call("GetMetrics", pb.MetricsRequest(since_ms=since_ms)))

    def describe_signer(self, signer_did: str) -> pb.SignerState:
        request = pb.SignerRequest(signer_did=signer_did)
        return cast(pb.SignerState, self._call("DescribeSigner", request))

    def root(self) -> pb.Root:
        return cast(pb.Root, self._call("GetRoot", pb.Empty(), _BULK_TIMEOUT))

    def prove_inclusion(self, digest: bytes, size: int) -> pb.InclusionProof:
        request = pb.InclusionRequest(digest=digest, size=size)
        return cast(pb.InclusionProof, self._call("ProveInclusion", request, _BULK_TIMEOUT))

    def _list(self, tag: str | pb.TagQuery, everything: bool) -> Iterator[StoredEntry]:
        query = pb.TagQuery(exact=tag) if isinstance(tag, str) else tag
        request = pb.ListRequest(tag=query, everything=everything)
        while True:
            page = self._call("ListByTag", request)
            for stored in page.entries:
                entry = decode_entry(stored.data) if stored.data else None
                yield StoredEntry(stored.key, stored.status, entry, stored.digest)
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def _call(self, name: str, request: Message, timeout: float | None = None) -> Any:
        method, (arguments,) = self._prepare(name, [request], timeout)
        try:
            return method(**arguments)
        except grpc.RpcError as error:
            raise self._translate(error) from None

    def _start(
        self, name: str, requests: Sequence[Message], timeout: float | None = None
    ) -> list[PendingWrite]:
        method, calls = self._prepare(name, requests, timeout)
        return [PendingWrite(method.future(**arguments), self._translate) for arguments in calls]

    def _prepare(
        self, name: str, requests: Sequence[Message], timeout: float | None
    ) -> tuple[Any, list[dict[str, Any]]]:
        sizes = [request.ByteSize() for request in requests]
        if (size := max(sizes)) > MAX_REQUEST_BYTES + 1024:
            raise RejectedError(f"The request has {size:,} bytes; OME takes {MAX_REQUEST_BYTES:,}.")
        # Calls that start together share the link.
        timeout = (timeout or self._timeout) + sum(sizes) / _SLOW_BYTES_PER_SECOND
        if self._channel is None:
            self._channel = self._connect()
            self._stub = cast(Any, OmeStub)(self._channel)
        proofs = (proof.SerializeToString() for proof in prove(self.identity, name, *requests))
        return getattr(self._stub, name), [
            {"request": request, "timeout": timeout, "metadata": ((PROOF_HEADER, proof),)}
            for request, proof in zip(requests, proofs, strict=True)
        ]

    def _connect(self) -> grpc.Channel:
        global _first_user_pid
        if _first_user_pid is None:
            _first_user_pid = os.getpid()
            _cooperate_with_gevent()
        if self.endpoint.tls:
            credentials = grpc.ssl_channel_credentials(self.endpoint.ca_certificates)
            return grpc.secure_channel(self.endpoint.target, credentials, _CHANNEL_OPTIONS)
        # Plain text must not leave this machine through a proxy named in the environment.
        options = (*_CHANNEL_OPTIONS, ("grpc.enable_http_proxy", 0))
        return grpc.insecure_channel(self.endpoint.target, options)

    def _translate(self, error: Any) -> OmeError:
        code, details = error.code(), error.details() or ""
        if kind := _ERRORS.get(code):
            if GRANT_ERROR in details:
                details += f" See `osyra iam describe-signer-did {self.identity.signer_did}`."
            return kind(f"OME refused the request: {details}")
        if code is grpc.StatusCode.RESOURCE_EXHAUSTED:
            if _TOO_LARGE.search(details):
                return RejectedError(f"OME refused the request for its size: {details}")
            pause_ms = dict(error.trailing_metadata() or ()).get(RETRY_AFTER_HEADER, "")
            pause = int(pause_ms) / 1000 if pause_ms.isdecimal() else 0.0
            return UnavailableError(f"OME is rate-limiting: {details}", pause)
        return UnavailableError(
            f"OME at {self.endpoint.target} did not answer ({code.name}): {details}"
        )
