import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ome.entries import TAG, bodies, claim, imported, now_ms, record, sealed, tombstone
from osyra_fake_ome import tags
from osyra_langgraph.ome import merkle
from osyra_langgraph.ome import ome_pb2 as pb
from osyra_langgraph.ome.model import ERASURE, digest, encode

PERSONAL_TAG = "langgraph:prod:thread:PERSONAL-thread"


@pytest.fixture
def adapter(ome):
    with ome.client("runtime") as connected:
        yield connected


def files_with(ome, text):
    return [path.name for path in ome.data.iterdir() if text in path.read_bytes()]


def personal_thread():
    state = {"address": '"PERSONAL state"'}
    claims = [
        claim(f"PERSONAL {n} " * n, PERSONAL_TAG, source_state=state) for n in range(1, 600, 9)
    ]
    gap = {"reason": "oversized", "size": 1, "digest": "", "external_id": "PERSONAL id"}
    return [*claims, record("c1", None, claims, PERSONAL_TAG, state=state, gaps=[gap])]


@pytest.mark.parametrize("target", ["exact", "pattern", "bundle_cid"])
@pytest.mark.parametrize("rolled_back_first", [False, True])
def test_an_erasure_leaves_no_text_id_or_thread_id_in_any_file(
    ome, client, adapter, target, rolled_back_first
):
    entries = personal_thread()
    adapter.create_claim(encode(claim("public")))
    adapter.report_adapter(pb.AdapterReport(last_error="Cannot catch up on PERSONAL-thread"))
    adapter.create_claim(encode({**entries[0], "observed_at": 1}))
    cid, data = sealed(client, *entries)
    client.import_bundle(data)
    if rolled_back_first:
        tombstone(client, "backfill_rollback", bundle_cid=cid)
    assert files_with(ome, b"PERSONAL")
    names = {"exact": PERSONAL_TAG, "pattern": "*:thread:PERSONAL-thread", "bundle_cid": cid}
    tombstone(client, ERASURE, **{target: names[target]})
    assert files_with(ome, b"PERSONAL") == []
    assert client.import_bundle(data) == pb.Tally(barred=len(entries) - 1)
    assert files_with(ome, b"PERSONAL") == []
    assert bodies(client) == ["public"]


def test_a_rollback_removes_content_too(ome, client):
    cid = imported(client, *personal_thread())
    tombstone(client, "backfill_rollback", bundle_cid=cid)
    assert files_with(ome, b"PERSONAL ") == []


@pytest.mark.parametrize("reason", ["backfill_rollback", ERASURE])
def test_earlier_roots_still_prove_tombstoned_claims(client, reason):
    claims = [claim(body) for body in "abcde"]
    imported(client, *claims)
    before = client.root()
    tombstone(client, reason, TAG)
    assert client.root() == before
    imported(client, claim("later", "other"))
    for leaf in (digest(encode(entry)) for entry in claims):
        proof = client.prove_inclusion(leaf, before.size)
        assert merkle.is_included(leaf, proof.index, proof.path, before.size, before.hash)


@pytest.mark.parametrize("adapter_first", [True, False])
def test_a_claim_lives_as_its_other_source_sent_it(ome, client, adapter, adapter_first):
    adapter.create_claim(encode(claim("a", message_seq=99)))
    cid = imported(client, claim("a", message_seq=0))
    rollbacks = [
        lambda: tombstone(client, "adapter_rollback", TAG, signer_did=ome.did("runtime")),
        lambda: tombstone(client, "backfill_rollback", bundle_cid=cid),
    ]
    first, second = rollbacks if adapter_first else rollbacks[::-1]
    assert first().claims_kept == 1
    (left,) = client.claims(TAG)
    assert left["metadata"]["message_seq"] == (0 if adapter_first else 99)
    assert second().claims == 1
    assert bodies(client) == []


def test_importing_again_restores_what_was_rolled_back_but_not_what_was_erased(client):
    cid, data = sealed(client, claim("back"), record("c1", state={"a": "1"}), claim("gone", "t"))
    client.import_bundle(data)
    before = list(client.entries(TAG))
    tombstone(client, "backfill_rollback", bundle_cid=cid)
    assert tombstone(client, "backfill_rollback", bundle_cid=cid) == pb.TombstoneResult()
    assert tombstone(client, ERASURE, "t").claims == 1
    assert client.import_bundle(data) == pb.Tally(created=1, barred=1)
    assert list(client.entries(TAG)) == before
    assert bodies(client, "t") == []


@pytest.mark.parametrize("query", [{"exact": TAG}, {"pattern": "lang*:thread:o*"}])
def test_an_erasure_bars_older_claims_that_arrive_late_and_no_others(client, adapter, query):
    tombstone(client, ERASURE, **query)
    assert adapter.create_claim(encode(claim("buffered"))) == pb.Tally(barred=1)
    late = [claim("old"), claim("new", observed_at=now_ms() + 10), claim("elsewhere", "other")]
    assert client.import_bundle(sealed(client, *late)[1]) == pb.Tally(created=2, barred=1)
    assert (bodies(client), bodies(client, "other")) == (["new"], ["elsewhere"])


def test_an_erasure_of_a_period_or_signer_bars_only_that(ome, client, adapter):
    narrowed = {"created_after_ms": 100, "created_before_ms": 200, "signer_did": ome.did("runtime")}
    tombstone(client, ERASURE, TAG, **narrowed)
    for moment in (99, 100, 199, 200):
        adapter.create_claim(encode(claim(str(moment), observed_at=moment)))
    imported(client, claim("150", observed_at=150))
    assert bodies(client) == ["150", "200", "99"]


def test_a_dry_run_of_an_erasure_bars_nothing(client):
    imported(client, claim("a"))
    assert tombstone(client, ERASURE, TAG, dry_run=True).claims == 1
    imported(client, claim("b"))
    assert bodies(client) == ["a", "b"]


def test_only_the_adapter_replaces_a_record(ome, client, adapter):
    def steps():
        return [stored.entry["step"] for stored in client.entries(TAG)]

    imported(client, record("c1", step=1))
    imported(client, record("c1", step=2))
    assert steps() == [1]
    adapter.put_records([encode(record("c1", step=3))])
    assert steps() == [3]
    tombstone(client, "adapter_rollback", TAG, signer_did=ome.did("runtime"))
    assert steps() in ([1], [2])


@settings(derandomize=True, database=None, deadline=None, max_examples=500)
@given(st.text("ab*", max_size=6), st.text("ab", max_size=6))
def test_a_concealed_pattern_matches_what_the_pattern_does(pattern, tag):
    expected = bool(re.fullmatch(pattern.replace("*", ".*"), tag))
    assert tags.matches_concealed(tags.concealed(pattern), tag) == expected
