import unicodedata

import pytest

import recorded_stores
from cli.in_process import ome_commands
from ome.entries import TAG, backfill, claim, imported, record, tombstone
from osyra_fake_ome import FakeOme


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    with FakeOme(folder / "ome") as server, server.client() as client:
        backfill(client, recorded_stores.unpack_sqlite("1.3.6", folder))
        yield lambda thread, *flags: ome_commands(server)(
            "reconstruct-thread", "--tag", f"langgraph:prod:thread:{thread}", *flags
        )


@pytest.fixture
def run(ome):
    return lambda *flags: ome_commands(ome)("reconstruct-thread", "--tag", TAG, *flags)


@pytest.mark.parametrize("thread", ["chat", "fork", "delta", "subgraph_private"])
def test_json_gives_the_head_any_checkpoint_or_all(recorded, thread):
    expected = recorded_stores.expected("1.3.6")["threads"][thread]
    every = recorded(thread, "--all", "--json").json
    assert len(every) == sum(len(ns["checkpoints"]) for ns in expected["namespaces"].values())
    (head,) = recorded(thread, "--json").json
    assert head["checkpoint_id"] == expected["head"]["checkpoint_id"]
    assert [message["body"] for message in head["messages"]] == [
        unicodedata.normalize("NFC", message["text"]) for message in expected["head"]["messages"]
    ]
    assert recorded(thread, "--checkpoint-id", every[3]["checkpoint_id"], "--json").json == [
        every[3]
    ]


def test_the_transcript_shows_calls_results_and_gaps(recorded):
    assert 'calls weather {"city": "Oslo"} (call_1)' in recorded("tools").out
    assert "#3 tool:weather (answers call_1)\n    | sunny in Oslo" in recorded("tools").out
    assert "[gap: oversized, 66,000 bytes]" in recorded("oversize").out
    assert "[gap: non-text block: image_url" in recorded("odd_messages").out
    assert "Subgraph shared: 6 checkpoints" in recorded("subgraph").out


def test_all_prints_each_message_once(recorded):
    assert recorded("chat", "--all").out.count("| Hello!") == 1


def test_what_is_unknown_fails_and_conflicting_flags_are_wrong_usage(recorded):
    assert recorded("nobody")[:2] == (1, "")
    assert recorded("*")[:2] == (1, "")
    assert recorded("chat", "--checkpoint-id", "nope")[:2] == (1, "")
    assert recorded("chat", "--checkpoint-id", "x", "--all").status == 2


def test_a_tag_with_claims_alone_points_to_the_listing(run, client):
    imported(client, claim("a"))
    assert "list-by-tag" in run().err


def test_erased_and_older_messages_are_gaps(run, client):
    secret, later = claim("secret"), claim("later")
    cid = imported(client, secret, record("c1", "c0", [[0, 1], secret]))
    imported(client, later, record("c2", "c1", [[0, 2], later]))
    tombstone(client, "gdpr_erasure", bundle_cid=cid)
    found = [(m["body"], m.get("gap")) for m in run("--json").json[0]["messages"]]
    assert found == [(None, "not back-filled"), (None, "erased"), ("later", None)]
    assert "[gap: erased]" in run().out
    assert "c1  step 0, erased, parent not in OME" in run().out


def test_a_body_cannot_pass_for_a_message_or_an_escape(run, client):
    forged, call = claim("hi\n  #1 ai\x1b[1A"), claim("{not json", role="tool:x")
    imported(client, forged, call, record("c1", messages=[[forged["key"], call["key"]]]))
    assert "    | hi\n    |   #1 ai\\x1b[1A\n" in run().out
    assert run("--json").json[0]["messages"][0]["tool_calls"][0]["args"] == "{not json"


def test_the_tree_folds_straight_runs(run, client):
    trunk = [record(f"c{n:03}", f"c{n - 1:03}" if n else None, step=n) for n in range(500)]
    imported(client, *trunk, record("d1", "c100", step=101), record("d2", "d1", step=102))
    assert run("--checkpoint-id", "c300").out.split("Branches\n")[1].splitlines() == [
        "  o c000  step 0",
        "  : 99 more",
        "  o c100  step 100",
        "  |-o d1  step 101",
        "  | o d2  step 102, latest",
        "  : 199 more",
        "  o c300  step 300, shown above",
        "  : 198 more",
        "  o c499  step 499",
    ]


def test_the_tree_stays_narrow_when_every_turn_is_regenerated(run, client):
    kept = [record(f"c{n:04}", f"c{n - 1:04}" if n else None) for n in range(1200)]
    imported(client, *kept, *(record(f"c{n:04}x", f"c{n:04}") for n in range(1200)))
    tree = run().out.split("Branches\n")[1].splitlines()
    assert max(line.find("o ") for line in tree) == 4
