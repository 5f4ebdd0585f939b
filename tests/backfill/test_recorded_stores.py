"""Back-fill and reconstruction against what each LangGraph version read from its own store."""

import json
import unicodedata

import psycopg
import pytest

import recorded_stores
from osyra_langgraph.fidelity.reconstruction import RebuiltThread

ROLES = {"AIMessageChunk": "ai"}


def as_expected(message):
    body = unicodedata.normalize("NFC", message["text"])
    return {
        "id": message["id"],
        "role": message.get("role") or ROLES.get(message["type"], message["type"]),
        "body": body if len(body.encode()) <= 65_536 else None,
        "calls": message["tool_calls"],
    }


def as_found(message, expected):
    # The recording lists only `tool_calls`; calls in other forms follow those.
    others = expected.keys() & {"invalid_tool_calls", "function_call", "block_types"}
    return {
        "id": message["external_id"],
        "role": message["role"].partition(":")[0],
        "body": message["body"],
        "calls": message["tool_calls"][: len(expected["tool_calls"]) if others else None],
    }


def assert_as_recorded(checkpoints, thread):
    found = {(each["checkpoint_ns"], each["checkpoint_id"]): each for each in checkpoints}
    recorded = {
        (ns, checkpoint_id): checkpoint
        for ns, namespace in thread["namespaces"].items()
        for checkpoint_id, checkpoint in namespace["checkpoints"].items()
    }
    assert found.keys() == recorded.keys()
    for address, checkpoint in recorded.items():
        messages = checkpoint.get("stored_messages", checkpoint["messages"])
        assert found[address]["parent_checkpoint_id"] == checkpoint["parent_id"]
        pairs = zip(found[address]["messages"], messages, strict=True)
        assert [as_found(*pair) for pair in pairs] == [as_expected(each) for each in messages]


def back_fill_and_compare(osyra, ome, client, url, expected):
    env = ome.env("migration")
    source = ["--source-saver-url", url, "--messages-key", "scratch"]
    done = osyra("migrate", "langgraph", *source, "--deployment-id", "d", env=env)
    assert done.returncode == 0, done.stderr
    for thread_id, thread in expected["threads"].items():
        rebuilt = RebuiltThread.of(client.entries(f"langgraph:d:thread:{thread_id}"))
        assert_as_recorded([each.as_json() for each in rebuilt.checkpoints()], thread)
    tag = "langgraph:d:thread:fork"
    printed = osyra("ome", "reconstruct-thread", "--tag", tag, "--all", "--json", env=env).stdout
    assert_as_recorded(map(json.loads, printed.splitlines()), expected["threads"]["fork"])


@pytest.mark.parametrize("version", recorded_stores.VERSIONS)
def test_sqlite(osyra, ome, client, tmp_path, version):
    path = recorded_stores.unpack_sqlite(version, tmp_path)
    before = path.read_bytes()
    back_fill_and_compare(osyra, ome, client, path, recorded_stores.expected(version))
    assert path.read_bytes() == before


@pytest.mark.parametrize("version", recorded_stores.VERSIONS)
def test_postgres(osyra, ome, client, postgres_url, version):
    recorded_stores.restore_postgres(version, postgres_url)
    with psycopg.connect(postgres_url, autocommit=True) as db:
        db.execute(f'ALTER DATABASE "{db.info.dbname}" SET default_transaction_read_only = on')
    expected = recorded_stores.expected(version, postgres=True)
    back_fill_and_compare(osyra, ome, client, postgres_url, expected)
