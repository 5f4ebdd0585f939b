"""The servicer alone, through grpcio-testing."""

from dataclasses import replace

import grpc_testing
import pytest
from grpc import StatusCode

from ome.entries import TAG, claim, record, sealed
from osyra_fake_ome import FakeOme
from osyra_langgraph.ome import bundle
from osyra_langgraph.ome import ome_pb2 as pb
from osyra_langgraph.ome.model import decode, encode
from osyra_langgraph.ome.proof import PROOF_HEADER, prove, signed_text
from osyra_langgraph.ome.settings import Identity

SERVICE = pb.DESCRIPTOR.services_by_name["Ome"]
LIST = pb.ListRequest(tag=pb.TagQuery(exact=TAG))


class Harness:
    def __init__(self, fake):
        self.fake = fake
        self.runtime = Identity.resolve(env=fake.env("runtime"))
        self.identity = Identity.resolve(env=fake.env("migration"))
        self._server = grpc_testing.server_from_dictionary(
            {SERVICE: fake.servicer}, grpc_testing.strict_real_time()
        )

    def send(self, method, request, header):
        metadata = [(PROOF_HEADER, header)] if header else []
        call = self._server.invoke_unary_unary(
            SERVICE.methods_by_name[method], metadata, request, None
        )
        reply, _, code, self.details = call.termination()
        return reply if code is StatusCode.OK else code

    def call(self, method, request, identity=None):
        """The reply, or the status code of a refusal."""
        (proof,) = prove(identity or self.identity, method, request)
        return self.send(method, request, proof.SerializeToString())

    def create(self, entry, identity=None):
        request = pb.CreateClaimRequest(claim=encode(entry))
        return self.call("CreateClaim", request, identity or self.runtime)

    def import_bundle(self, data):
        return self.call("ImportBundle", pb.ImportBundleRequest(bundle=data))

    def bodies(self):
        return sorted(decode(e.data)["body"] for e in self.call("ListByTag", LIST).entries)


@pytest.fixture
def server(tmp_path):
    fake = FakeOme(tmp_path, port=1)
    yield Harness(fake)
    fake.close()


def test_a_tag_keeps_one_claim_for_each_key(server):
    assert server.create(claim("a")) == pb.Tally(created=1)
    assert server.create(claim("a", message_seq=9)) == pb.Tally(duplicates=1)
    assert server.create(claim("a", "another tag")) == pb.Tally(created=1)
    both = sealed(server, claim("a"), claim("b"), claim("b"), record("c1"))[1]
    assert server.import_bundle(both) == pb.Tally(created=1, duplicates=2)
    assert server.bodies() == ["a", "b"]


@pytest.mark.parametrize(
    "header", [None, b"\xff\xff", pb.Proof(signer_did="x").SerializeToString()]
)
def test_a_request_needs_a_proof(server, header):
    assert server.send("ListByTag", LIST, header) is StatusCode.UNAUTHENTICATED
    assert "OSY-AUTH-1071" in server.details


def test_a_proof_holds_for_one_method_request_key_and_use(server):
    def proof(method, request, identity=server.identity):
        return prove(identity, method, request)[0].SerializeToString()

    wrong_key = replace(server.identity, signer=server.runtime.signer)
    unknown = replace(server.identity, signer_did="did:osyra:nobody")
    used = proof("ListByTag", LIST)
    assert server.send("ListByTag", LIST, used) == pb.Page()
    for header in (
        used,
        proof("GetMetrics", LIST),
        proof("ListByTag", pb.ListRequest()),
        proof("ListByTag", LIST, wrong_key),
        proof("ListByTag", LIST, unknown),
    ):
        assert server.send("ListByTag", LIST, header) is StatusCode.UNAUTHENTICATED


@pytest.mark.parametrize("minutes", [-6, 6])
def test_a_proof_from_a_wrong_clock_is_refused(server, minutes):
    (proof,) = prove(server.identity, "ListByTag", LIST)
    proof.signed_at_ns += minutes * 60 * 10**9
    proof.signature = server.identity.signer.sign(signed_text(proof, "ListByTag", LIST))
    assert server.send("ListByTag", LIST, proof.SerializeToString()) is StatusCode.UNAUTHENTICATED
    assert "clock" in server.details


@pytest.mark.parametrize("method", list(SERVICE.methods), ids=lambda method: method.name)
def test_every_method_checks_scope_and_workspace(server, method):
    request = getattr(pb, method.input_type.name)()
    allowed, other = server.identity, server.runtime
    if method.name in ("CreateClaim", "PutRecords", "ReportAdapter"):
        allowed, other = other, allowed
    assert server.call(method.name, request, other) is StatusCode.PERMISSION_DENIED
    elsewhere = replace(allowed, workspace_id="ws_other")
    assert server.call(method.name, request, elsewhere) is StatusCode.PERMISSION_DENIED
    assert server.call(method.name, request, allowed) is not StatusCode.PERMISSION_DENIED


def test_an_expired_grant_stops_claims_until_it_is_renewed(server):
    server.create(claim("a"))
    server.fake.expire_grant("runtime")
    assert server.create(claim("b")) is StatusCode.UNAUTHENTICATED
    assert "expired" in server.details
    server.fake.renew_grant("runtime")
    assert server.create(claim("b")) == pb.Tally(created=1)


def test_the_body_limit_counts_bytes(server):
    assert server.create(claim("\u00e9" * 32_768)) == pb.Tally(created=1)
    assert server.create(claim("\u00e9" * 32_768 + "x")) is StatusCode.INVALID_ARGUMENT


@pytest.mark.parametrize("entry", [claim("a", tag=""), record("c1"), {"type": "other"}, 7])
def test_only_a_claim_can_be_created(server, entry):
    assert server.create(entry) is StatusCode.INVALID_ARGUMENT


def test_a_record_cannot_take_the_place_of_a_claim(server):
    server.create(claim("a"))
    request = pb.PutRecordsRequest(records=[encode(record("c1", key=claim("a")["key"]))])
    assert server.call("PutRecords", request, server.runtime) is StatusCode.INVALID_ARGUMENT
    assert server.bodies() == ["a"]


def test_a_bundle_is_imported_whole_or_not_at_all(server):
    cid, data = sealed(server, claim("fine"), claim("x" * 70_000))
    assert server.import_bundle(data) is StatusCode.INVALID_ARGUMENT
    assert (
        server.import_bundle(sealed(server, claim("fine"))[1][:-1]) is StatusCode.INVALID_ARGUMENT
    )
    assert server.bodies() == []
    assert server.call("GetRoot", pb.Empty()).size == 0
    rollback = pb.TombstoneRequest(bundle_cid=cid, reason="backfill_rollback")
    assert server.call("Tombstone", rollback) is StatusCode.NOT_FOUND


def test_a_bundle_must_come_from_an_importer_of_this_workspace(server):
    for identity, code in (
        (replace(server.identity, workspace_id="ws_other"), StatusCode.INVALID_ARGUMENT),
        (replace(server.identity, signer=server.runtime.signer), StatusCode.INVALID_ARGUMENT),
        (server.runtime, StatusCode.PERMISSION_DENIED),
    ):
        _, data = bundle.seal(bundle.draft([encode(claim("a"))]), identity)
        assert server.import_bundle(data) is code
    assert server.bodies() == []


def test_pages_repeat_and_miss_nothing_while_claims_arrive(server):
    stored = [claim(str(number), f"t{number % 3}") for number in range(20)]
    server.import_bundle(sealed(server, *stored)[1])
    request, keys = pb.ListRequest(tag=pb.TagQuery(pattern="t*"), page_size=3), []
    while not keys or request.page_token:
        page = server.call("ListByTag", request)
        assert len(page.entries) <= 3
        keys += [entry.key for entry in page.entries]
        request.page_token = page.next_page_token
        server.create(claim(f"new {len(keys)}", "t0"))
    assert len(keys) == len(set(keys))
    assert {entry["key"] for entry in stored} <= set(keys)


@pytest.mark.parametrize("token", ["nonsense", "9" * 30 + ":"])
def test_a_foreign_page_token_is_refused(server, token):
    request = pb.ListRequest(tag=LIST.tag, page_token=token)
    assert server.call("ListByTag", request) is StatusCode.INVALID_ARGUMENT


def test_only_a_star_is_special_in_a_pattern(server):
    for tag in ("a?[b]%_1", "axb%_1", "A?[B]%_1", "a?[b]xy1"):
        server.create(claim(tag, tag))
    page = server.call("ListByTag", pb.ListRequest(tag=pb.TagQuery(pattern="a?[b]%_*")))
    assert [decode(entry.data)["tag"] for entry in page.entries] == ["a?[b]%_1"]


def test_an_unknown_reason_is_refused(server):
    request = pb.TombstoneRequest(tag=LIST.tag, reason="cleanup")
    assert server.call("Tombstone", request) is StatusCode.INVALID_ARGUMENT


def test_a_rate_limit_spares_reads(server):
    server.fake.faults.rate_limit = 0.01
    assert server.create(claim("a")) == pb.Tally(created=1)
    assert server.create(claim("b")) is StatusCode.RESOURCE_EXHAUSTED
    assert server.bodies() == ["a"]
