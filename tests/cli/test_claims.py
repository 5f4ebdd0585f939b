import json

import pytest

from cli.in_process import invoke, ome_commands
from ome.entries import LONG_AGO, TAG, bodies, claim, imported, record, tombstone
from osyra_langgraph.ome.model import key_of


@pytest.fixture
def run(ome):
    return ome_commands(ome)


@pytest.fixture
def create(ome):
    return lambda *arguments: ome_commands(ome, "runtime")("create-claim", *arguments)


def test_list_prints_one_claim_a_line_in_order_and_no_records(run, client):
    first = claim("b", message_seq=0, source_state={"prefs": '{"lang": "fr"}'})
    imported(client, claim("a", message_seq=1), first, record("c1", messages=[first]))
    listed = run("list-by-tag", "--workspace", "ws_abc123", "--tag", TAG, "--json").json
    assert [found["body"] for found in listed] == ["b", "a"]
    assert listed[0] == {
        "type": "memory.observation",
        "key": first["key"],
        "external_id": "id-b",
        "body": "b",
        "tag": TAG,
        "observed_at": LONG_AGO,
        "metadata": {**first["metadata"], "source_state": {"prefs": {"lang": "fr"}}},
    }


def test_a_star_is_a_wildcard_unless_exact(run, client):
    imported(client, claim("star", "t:a*"), claim("other", "t:ab"), claim("far", "t:b"))
    assert len(run("list-by-tag", "--tag", "t:a*", "--json").json) == 2
    (only,) = run("list-by-tag", "--tag", "t:a*", "--exact", "--json").json
    assert only["body"] == "star"


def test_an_empty_listing_says_so_away_from_standard_output(run):
    result = run("list-by-tag", "--tag", TAG, "--json")
    assert (result.status, result.out) == (0, "")
    assert "No live claim" in result.err


@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_stored_text_cannot_act_on_the_terminal(run, client, flags):
    imported(client, claim("\x1b[2J\x9b\u202e[bold]x", "t:\x1b]0;", role="\x07"))
    out = run("list-by-tag", "--tag", "t:*", *flags).out
    assert "[bold]x" in out
    assert not set(out) & set("\x1b\x9b\u202e\x07")


@pytest.mark.parametrize("text", ["{oops", "NaN", "1e999", "[" * 5000])
def test_state_that_is_not_json_is_listed_as_text(run, client, text):
    imported(client, claim("a", source_state={"field": text}))
    (listed,) = run("list-by-tag", "--tag", TAG, "--json").json
    assert listed["metadata"]["source_state"] == {"field": text}


def test_missing_settings_are_wrong_usage_and_a_dead_server_is_a_failure(ome, run):
    unset = invoke("ome", "list-by-tag", "--tag", TAG)
    assert (unset.status, "OSYRA_OME_ENDPOINT" in unset.err) == (2, True)
    assert run("list-by-tag", "--tag", "\udcff").status == 2
    ome.faults.down = True
    down = run("list-by-tag", "--tag", TAG)
    assert (down.status, "did not answer" in down.err) == (1, True)


def test_create_normalizes_and_removes_duplicates_only_with_an_id(create, client):
    with_id = ("--tag", TAG, "--body", "cafe\u0301", "--role", "ai", "--external-id", "m", "--json")
    key = key_of("m", "ai", None, "caf\u00e9")
    assert create(*with_id).json == [{"key": key, "tag": TAG, "created": True}]
    assert create(*with_id).json == [{"key": key, "tag": TAG, "created": False}]
    for _ in range(2):
        assert create("--tag", TAG, "--body", "yes").status == 0
    assert bodies(client) == ["caf\u00e9", "yes", "yes"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_create_takes_what_list_prints(run, create, client, tmp_path, encoding):
    imported(client, claim("h\u00e9", source_state={"score": "1.5"}))
    (listed,) = run("list-by-tag", "--tag", TAG, "--json").json
    (tmp_path / "claim.json").write_text(json.dumps(listed, ensure_ascii=False), encoding)
    assert create("--file", tmp_path / "claim.json", "--tag", "copy").status == 0
    assert run("list-by-tag", "--tag", "copy", "--json").json == [{**listed, "tag": "copy"}]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "JSON"),
        ("[]", "JSON object"),
        ('{"tag": "t"}', "has no body"),
        ('{"tag": "t", "body": "\\ud800"}', "Unicode"),
        ('{"tag": "t", "body": "b", "type": "memory.checkpoint"}', "memory.fact"),
        ('{"tag": "t", "body": "b", "metadata": {"message_seq": "7"}}', "message_seq"),
    ],
)
def test_create_names_what_is_wrong(create, tmp_path, text, cause):
    (tmp_path / "claim.json").write_text(text)
    result = create("--file", tmp_path / "claim.json")
    assert (result.status, cause in result.err) == (2, True)


def test_create_fails_when_ome_does_not_store_the_claim(run, create, client):
    arguments = ("--tag", TAG, "--body", "secret", "--external-id", "m")
    assert "lacks the scope" in run("create-claim", *arguments).err
    create(*arguments)
    tombstone(client, "gdpr_erasure", TAG)
    barred = create(*arguments)
    assert (barred.status, "erasure" in barred.err) == (1, True)
