"""The gRPC methods. Each one passes the injected faults and the gatekeeper, then does its work."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import grpc
from google.protobuf.message import Message

from osyra_fake_ome import access, queries
from osyra_fake_ome.database import Database, now_ms
from osyra_fake_ome.faults import Faults
from osyra_fake_ome.intake import Origin, admit
from osyra_fake_ome.refusal import Refusal, invalid
from osyra_fake_ome.tombstones import tombstone
from osyra_langgraph.errors import FormatError
from osyra_langgraph.ome import bundle
from osyra_langgraph.ome import ome_pb2 as pb
from osyra_langgraph.ome.model import ERASURE, decode_entry, is_record
from osyra_langgraph.ome.ome_pb2_grpc import OmeServicer
from osyra_langgraph.ome.proof import PROOF_HEADER, RETRY_AFTER_HEADER

_WRITES = ("CreateClaim", "PutRecords", "ImportBundle")
Context = grpc.ServicerContext


class Servicer(OmeServicer):
    def __init__(self, database: Database, gatekeeper: access.Gatekeeper, faults: Faults) -> None:
        self._database = database
        self._gatekeeper = gatekeeper
        self._faults = faults
        # Calls that overlap would only fight over the interpreter and the database.
        self._one_at_a_time = threading.Lock()

    def CreateClaim(self, request: pb.CreateClaimRequest, context: Context) -> pb.Tally:
        with self._call("CreateClaim", access.CREATE, request, context) as proof:
            return self._admit([request.claim], proof, records=False)

    def PutRecords(self, request: pb.PutRecordsRequest, context: Context) -> pb.Tally:
        with self._call("PutRecords", access.CREATE, request, context) as proof:
            return self._admit(list(request.records), proof, records=True)

    def ReportAdapter(self, request: pb.AdapterReport, context: Context) -> pb.Empty:
        with self._call("ReportAdapter", None, request, context) as proof:
            # An expired grant is just when an operator needs to see the backlog.
            self._gatekeeper.require_scope(proof.signer_did, access.CREATE)
            row = (proof.signer_did, request.buffer_id, now_ms(), request.SerializeToString())
            with self._database.transaction() as db:
                db.execute("INSERT OR REPLACE INTO adapter_reports VALUES (?, ?, ?, ?)", row)
            return pb.Empty()

    def ImportBundle(self, request: pb.ImportBundleRequest, context: Context) -> pb.Tally:
        with self._call("ImportBundle", access.IMPORT, request, context) as proof:
            opened = bundle.unseal(request.bundle)
            if opened.workspace_id != proof.workspace_id:
                raise invalid(f"the bundle is for workspace {opened.workspace_id}")
            self._gatekeeper.authorize(opened.signer_did, access.IMPORT)
            if opened.public_key != self._gatekeeper.grant(opened.signer_did).public_key:
                raise invalid(f"the bundle is not signed with the key of {opened.signer_did}")
            with self._database.transaction() as db:
                db.execute("INSERT OR IGNORE INTO bundles VALUES (?)", (opened.cid,))
                return admit(db, opened.entries, Origin(opened.signer_did, opened.cid))

    def ListByTag(self, request: pb.ListRequest, context: Context) -> pb.Page:
        with (
            self._call("ListByTag", access.READ, request, context),
            self._database.transaction() as db,
        ):
            return queries.list_page(db, request)

    def GetMetrics(self, request: pb.MetricsRequest, context: Context) -> pb.Metrics:
        with (
            self._call("GetMetrics", access.READ, request, context),
            self._database.transaction() as db,
        ):
            return queries.metrics(db, request.since_ms)

    def GetRoot(self, request: pb.Empty, context: Context) -> pb.Root:
        with (
            self._call("GetRoot", access.READ, request, context),
            self._database.transaction() as db,
        ):
            return queries.root(db)

    def ProveInclusion(self, request: pb.InclusionRequest, context: Context) -> pb.InclusionProof:
        with (
            self._call("ProveInclusion", access.READ, request, context),
            self._database.transaction() as db,
        ):
            return queries.inclusion_proof(db, request)

    def DescribeSigner(self, request: pb.SignerRequest, context: Context) -> pb.SignerState:
        with self._call("DescribeSigner", None, request, context) as proof:
            if request.signer_did != proof.signer_did:
                self._gatekeeper.authorize(proof.signer_did, access.READ)
            return self._gatekeeper.describe(request.signer_did)

    def Tombstone(self, request: pb.TombstoneRequest, context: Context) -> pb.TombstoneResult:
        with self._call("Tombstone", access.TOMBSTONE, request, context) as proof:
            with self._database.transaction() as db:
                result = tombstone(db, request, proof.signer_did)
            if not request.dry_run:
                self._database.scrub(thoroughly=request.reason == ERASURE)
            return result

    def _admit(self, blocks: list[bytes], proof: pb.Proof, records: bool) -> pb.Tally:
        entries = [(decode_entry(data), data) for data in blocks]
        if any(is_record(entry) != records for entry, _ in entries):
            raise invalid("claims go to CreateClaim, and records to PutRecords")
        with self._database.transaction() as db:
            return admit(db, entries, Origin(proof.signer_did, proof=proof.SerializeToString()))

    @contextmanager
    def _call(
        self, method: str, scope: str | None, request: Message, context: Context
    ) -> Iterator[pb.Proof]:
        try:
            self._faults.before(method in _WRITES, lambda: context.is_active())
            header = cast(bytes | None, dict(context.invocation_metadata()).get(PROOF_HEADER))
            with self._one_at_a_time:
                proof = self._gatekeeper.authenticate(header, method, request)
                if scope:
                    self._gatekeeper.authorize(proof.signer_did, scope)
                yield proof
            if method in _WRITES:
                self._faults.after_write()
        except FormatError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        except Refusal as refusal:
            if refusal.retry_after:
                pause_ms = str(round(refusal.retry_after * 1000))
                context.set_trailing_metadata(((RETRY_AFTER_HEADER, pause_ms),))
            context.abort(refusal.code, str(refusal))
