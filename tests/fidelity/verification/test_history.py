import time
import weakref
from collections import deque
from dataclasses import replace
from itertools import pairwise
from unittest.mock import Mock

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from pydantic import SecretBytes, SecretStr

import recorded_stores
from osyra_conformance import graphs
from osyra_langgraph.backfill.source import Source
from osyra_langgraph.backfill.stores.langgraph_codec import LangGraphCodec
from osyra_langgraph.fidelity import oracle
from osyra_langgraph.fidelity.verification import history, wording
from osyra_langgraph.fidelity.verification.expectation import expected_checkpoints
from osyra_langgraph.fidelity.verification.history import History, sample_size
from osyra_langgraph.fidelity.verification.results import Apart, Kind, ThreadResult
from osyra_langgraph.ome import ome_pb2 as pb

TAG = "langgraph:prod:thread:t"
KEEP_LATEST = (
    "DELETE FROM checkpoints WHERE checkpoint_id < (SELECT max(checkpoint_id) FROM checkpoints)"
)


def mismatches(totals):
    return [mismatch for result, _ in totals.details for mismatch in result.mismatches]


def tombstone(deployment, reason):
    deployment.client.tombstone(pb.TombstoneRequest(tag=pb.TagQuery(exact=TAG), reason=reason))


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
@pytest.mark.parametrize("version", recorded_stores.VERSIONS)
def test_every_recorded_store_matches_exactly(request, deployment, tmp_path, version, kind):
    if kind == "sqlite":
        deployment.address = str(recorded_stores.unpack_sqlite(version, tmp_path))
    else:
        url = request.getfixturevalue("postgres_url")
        deployment.address = recorded_stores.restore_postgres(version, url)
    deployment.backfill()
    totals = deployment.verify()
    threads = recorded_stores.expected(version, kind == "postgres")["threads"].values()
    stored = sum(len(ns["checkpoints"]) for each in threads for ns in each["namespaces"].values())
    assert mismatches(totals) == []
    assert (totals.passed, totals.matching, totals.checkpoints) == (True, stored, stored)
    assert totals.apart == {Apart.SKIPPED: 6}


def drop_a_claim(claims, records):
    del claims[2]


def drop_a_call(claims, records):
    del claims[2], next(r for r in records if len(r["messages"]) == 2)["messages"][1][1]


def drop_a_record(claims, records):
    del records[-1]


def add_a_claim(claims, records):
    claims.append(claims[0] | {"key": "new", "body": "never said", "external_id": "new"})


def add_a_claim_of_no_checkpoint(claims, records):
    claims.append(claims[0] | {"key": "new", "metadata": {"checkpoint_id": "elsewhere"}})


def double_a_claim(claims, records):
    claims.append(claims[0] | {"key": "new"})


def swap_positions(claims, records):
    claims[0]["metadata"]["message_seq"], claims[1]["metadata"]["message_seq"] = 1, 0


def swap_messages(claims, records):
    records[-1]["messages"].reverse()


def change_a_body(claims, records):
    claims[0]["body"] = "secret 9"


def change(name, value):
    def tamper(claims, records):
        claims[3]["metadata"][name] = value

    return pytest.param(tamper, Kind.ALTERED, id=name)


def reparent(claims, records):
    records[5]["parent_checkpoint_id"] = records[0]["checkpoint_id"]


@pytest.mark.parametrize(
    ("tamper", "kind"),
    [
        (drop_a_claim, Kind.MISSING),
        (drop_a_call, Kind.MISSING),
        (drop_a_record, Kind.MISSING),
        (add_a_claim, Kind.EXTRA),
        (add_a_claim_of_no_checkpoint, Kind.EXTRA),
        (double_a_claim, Kind.EXTRA),
        (swap_positions, Kind.REORDERED),
        (swap_messages, Kind.REORDERED),
        (change_a_body, Kind.ALTERED),
        change("role", "human"),
        change("tool_call_id", "other"),
        change("status", "error"),
        change("thread_id", "other"),
        change("parent_checkpoint_id", "other"),
        (reparent, Kind.WRONG_PARENT),
    ],
)
def test_a_fault_fails_and_is_told_once(deployment, tamper, kind):
    deployment.chat()
    deployment.backfill(tamper)
    totals = deployment.verify()
    found = mismatches(totals)
    assert not totals.passed
    assert {each.kind for each in found} == {kind}
    assert len(found) == 1 or kind is Kind.REORDERED
    assert found[0].thread_id == "t" and found[0].checkpoint_id and found[0].likely_cause
    assert found[0].expected != found[0].found
    assert "secret" not in repr(found)


def test_text_is_quoted_when_asked(deployment):
    deployment.chat()
    deployment.backfill(change_a_body)
    (found,) = mismatches(deployment.verify(include_text=True))
    assert "'secret 0'" in found.expected and "'secret 9'" in found.found


@pytest.mark.parametrize(
    ("matching", "passed"), [(1990, True), (1989, False), (2000, True), (0, False)]
)
def test_the_threshold(matching, passed):
    totals = History()
    totals.add(ThreadResult("t", checkpoints=2000, matching=matching, claims=1))
    assert (totals.passed, totals.percent >= 99.5) == (passed, passed)


@pytest.mark.parametrize(("tamper", "passed"), [(drop_a_record, True), (add_a_claim, False)])
def test_only_what_is_absent_is_tolerated(deployment, tamper, passed):
    deployment.chat(turns=40)
    deployment.backfill(tamper)
    totals = deployment.verify()
    assert (totals.matching, totals.checkpoints, totals.passed) == (199, 200, passed)


def test_a_sample_without_checkpoints_or_without_messages_fails(deployment):
    assert not History().passed
    with SqliteSaver.from_conn_string(deployment.address) as saver:
        graphs.fan_out([]).compile(saver).invoke({"log": []}, {"configurable": {"thread_id": "t"}})
    deployment.backfill()
    (objection,) = deployment.verify().objections
    assert "--messages-key" in objection


def test_a_larger_store_never_gets_a_smaller_sample():
    sizes = [0, 7, 100, 101, 142, 10_000, 10_001, 100_000, 2_000_001]
    assert [sample_size(size) for size in sizes] == [0, 7, *[100] * 6, 2001]
    assert all(a <= b for a, b in pairwise(map(sample_size, range(0, 300_000, 7))))


def test_erased_claims_are_counted_apart(deployment):
    deployment.chat()
    deployment.backfill()
    tombstone(deployment, "gdpr_erasure")
    totals = deployment.verify()
    assert (totals.passed, totals.apart) == (True, {Apart.ERASED: 10})


def test_rolled_back_claims_are_missing(deployment):
    deployment.chat()
    deployment.backfill()
    tombstone(deployment, "backfill_rollback")
    totals = deployment.verify()
    assert totals.matching == 0
    assert {each.likely_cause for each in mismatches(totals)} == {wording.ROLLED_BACK}


def test_a_skip_is_excused_only_by_the_limit_that_was_given(deployment):
    deployment.chat()
    tight = replace(deployment.options, max_message_len=12)
    deployment.backfill(options=tight)
    assert deployment.verify(tight).apart == {Apart.SKIPPED: 2}
    assert {m.likely_cause for m in mismatches(deployment.verify())} == {wording.OTHER_LIMIT}


@pytest.mark.parametrize("detach", [False, True])
def test_a_pruned_thread_passes(deployment, detach):
    """Its head has messages without ids, and a result whose call is gone."""
    asks = AIMessage("", id="a", tool_calls=[{"name": "f", "args": {}, "id": "1"}])
    result = ToolMessage("r", id="r", tool_call_id="1")
    converse(deployment, ["yes", asks, result], ["yes", result, "yes"])
    deployment.backfill()
    deployment.sql(KEEP_LATEST)
    if detach:
        deployment.sql("UPDATE checkpoints SET parent_checkpoint_id = NULL")
    for _ in ("as it is", "back-filled again"):
        totals = deployment.verify()
        assert (mismatches(totals), totals.matching, totals.apart) == ([], 1, {Apart.PRUNED: 5})
        deployment.backfill()


def test_another_stores_conversation_under_the_same_tag_fails(deployment, tmp_path):
    deployment.chat()
    deployment.backfill()
    staging = type(deployment)(tmp_path / "staging.sqlite", deployment.client)
    staging.chat()
    staging.backfill()
    totals = deployment.verify()
    assert not totals.passed
    assert [each.likely_cause for each in mismatches(totals)] == [wording.OTHER_STORE]
    tombstone(deployment, "backfill_rollback")
    deployment.backfill()
    assert deployment.verify().passed


@pytest.mark.parametrize("deleted", ["rowid > 5", "rowid > 0"], ids=["the last run", "the thread"])
def test_a_thread_that_goes_on_after_a_deletion_passes(deployment, deleted):
    deployment.chat()
    deployment.backfill()
    deployment.sql(f"DELETE FROM checkpoints WHERE {deleted}")
    deployment.chat(turns=1)
    deployment.backfill()
    totals = deployment.verify()
    assert totals.passed and totals.apart[Apart.PRUNED]


def test_a_thread_pruned_before_its_back_fill_gets_a_remedy_that_works(deployment):
    def as_an_adapter_would_have(claims, records):
        older = {record["checkpoint_id"] for record in records[:5]}
        claims[:] = [claim for claim in claims if claim["metadata"]["checkpoint_id"] not in older]
        del records[:5]

    deployment.chat()
    deployment.backfill(as_an_adapter_would_have)
    deployment.sql(KEEP_LATEST)
    deployment.backfill()
    assert {each.likely_cause for each in mismatches(deployment.verify())} == {wording.PRUNED_FIRST}
    tombstone(deployment, "backfill_rollback")
    deployment.backfill()
    assert deployment.verify().passed


def test_a_delta_thread_that_was_pruned_past_its_snapshot_passes(deployment):
    deployment.chat(turns=3, messages=graphs.delta_channel(snapshot_frequency=8))
    deployment.backfill()
    deployment.sql("DELETE FROM checkpoints WHERE rowid <= 3")
    totals = deployment.verify()
    assert totals.passed and totals.apart[Apart.PRUNED] > 3


def test_turns_that_arrive_during_the_run_are_counted_apart(deployment):
    deployment.chat()
    deployment.backfill()
    started = time.time()
    time.sleep(0.002)
    deployment.chat(turns=1)
    assert not deployment.verify().passed
    for _ in ("not in OME yet", "in OME"):
        totals = deployment.verify(started=started)
        assert (totals.passed, totals.checkpoints, totals.apart) == (True, 10, {Apart.LATE: 5})
        deployment.backfill()


def test_a_turn_just_before_the_run_is_given_time_to_arrive(deployment, monkeypatch):
    deployment.chat()
    monkeypatch.setattr(history, "LIMIT_SECONDS", 60)
    monkeypatch.setattr(history.time, "sleep", lambda seconds: deployment.backfill())
    assert deployment.verify(started=time.time()).passed


def test_a_damaged_row_is_a_mismatch_of_its_own(deployment):
    deployment.chat()
    deployment.backfill()
    deployment.sql("UPDATE checkpoints SET checkpoint = x'c1' WHERE rowid = 3")
    totals = deployment.verify()
    assert [each.kind for each in mismatches(totals)] == [Kind.UNREADABLE]
    assert (totals.passed, totals.matching) == (False, 9)


def test_the_decoded_history_of_a_thread_is_not_held(deployment):
    deployment.chat(turns=6)
    loaded = []
    with (
        Source.parse(deployment.address).open(LangGraphCodec) as store,
        store.thread("t") as thread,
    ):
        load = thread.load

        def watched(link):
            checkpoint = load(link)
            loaded.extend(map(weakref.ref, checkpoint.values.get("messages", [])[:1]))
            return checkpoint

        thread.load = watched
        checkpoints = expected_checkpoints(thread, deployment.options)
        alive = [len({id(ref()) for ref in loaded if ref()}) for _ in checkpoints]
    assert len(loaded) > 25 and max(alive) <= 2


def converse(deployment, *lists):
    with SqliteSaver.from_conn_string(deployment.address) as saver:
        graph = graphs.in_steps(graphs.builder(messages=list), {"node": lambda state: state})
        for messages in lists:
            config = {"configurable": {"thread_id": "t"}}
            graph.compile(saver).invoke({"messages": messages}, config)


def calling(argument):
    return {"role": "ai", "content": "", "tool_calls": [{"name": "f", "args": {"k": argument}}]}


@pytest.mark.parametrize(
    "argument",
    [SecretStr("hidden"), SecretBytes(b"hidden"), {3, 1, "a"}, deque([1])],
    ids=lambda argument: type(argument).__name__,
)
def test_tool_arguments_that_are_not_json_pass(deployment, argument):
    call = {"name": "f", "args": {"k": argument}, "id": "1"}
    converse(deployment, [AIMessage("", id="a", tool_calls=[call])])
    deployment.backfill()
    assert mismatches(deployment.verify()) == []


def test_an_edit_to_an_equal_number_of_another_type_is_seen(deployment):
    converse(deployment, *([calling(number)] for number in (1, True, 1.0)))
    deployment.backfill()
    totals = deployment.verify()
    assert (mismatches(totals), totals.claims) == ([], 6)


@pytest.mark.parametrize("shape", ["objects", "delta", "dicts"])
def test_each_message_is_read_once_however_often_it_is_stored(deployment, monkeypatch, shape):
    if shape == "dicts":
        converse(deployment, *([calling(n) for n in range(count)] for count in range(1, 13)))
    else:
        delta = graphs.delta_channel(snapshot_frequency=1000)
        deployment.chat(turns=3, messages=delta if shape == "delta" else graphs.MESSAGES)
    deployment.backfill()
    read = Mock(wraps=oracle.read)
    monkeypatch.setattr(oracle, "read", read)
    assert deployment.verify().passed
    assert read.call_count == 12


def test_an_early_fault_counts_against_every_later_checkpoint(deployment):
    deployment.chat(turns=3)
    deployment.backfill(lambda claims, records: claims.pop(0))
    totals = deployment.verify()
    assert (totals.matching, totals.checkpoints, len(mismatches(totals))) == (1, 15, 1)
