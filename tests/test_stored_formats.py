"""What users have stored must open whole in every release. Never regenerate these samples."""

import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver

import recorded_stores
from mirroring import OPTIONS, bodies, walked
from osyra_fake_ome import FakeOme, access
from osyra_langgraph.backfill.source import Source
from osyra_langgraph.errors import FormatError
from osyra_langgraph.ome import bundle

SAMPLES = Path(recorded_stores.__file__).with_name("formats")


def unpack(name, folder):
    with tarfile.open(SAMPLES / name) as archive:
        archive.extractall(folder, filter="data")


def test_buffer_format_1(wrap, client, tmp_path):
    """It holds three claims, a debt for three more, and one claim that was rejected."""
    unpack("buffer-1.tar.xz", tmp_path)
    with SqliteSaver.from_conn_string(str(tmp_path / "store.sqlite")) as inner:
        saver = wrap(inner)
        assert saver.discard_rejected() == 1
        assert saver.flush(30)
    assert bodies(client) == ["a", "re: a", "b", "re: b", "c", "re: c"]
    assert saver.status().lost == 0


def test_bundle_format_1(ome, tmp_path):
    data = (SAMPLES / "bundle-1.ome").read_bytes()
    opened = bundle.unseal(data)
    did, scopes = opened.signer_did, [access.IMPORT]
    ome.gatekeeper.register(did, opened.workspace_id, opened.public_key, scopes)
    ome.gatekeeper.register(ome.did("runtime"), ome.workspace_id, runtime_key(ome), scopes)
    with ome.client("runtime") as importer:
        assert importer.import_bundle(data).created == 13
    # Today's keys must be those of then, or a second back-fill would double every claim.
    with Source.parse(str(recorded_stores.unpack_sqlite("1.3.6", tmp_path))).open() as store:
        today = walked(store, "operator_add")
    assert today.keys() == {entry["key"] for entry, _ in opened.entries}


def runtime_key(ome):
    return ome.gatekeeper.grant(ome.did("runtime")).public_key


def test_fake_format_1(tmp_path, monkeypatch):
    unpack("fake-1.tar.xz", tmp_path)
    monkeypatch.setattr(access, "now_ms", lambda: 4_000_000_000_000)  # Long after its grants.
    with FakeOme(tmp_path / "ome") as ome, ome.client() as client:
        assert len(bodies(client, "odd_messages")) == 24
        for thread_id, status in (("chat", "erased"), ("trim", "rolled_back")):
            assert {each.status for each in client.entries(OPTIONS.tag(thread_id))} == {status}
        assert client.root().hash.hex().startswith("d6ea9cba45e5068dab4dfa890eaf428c")


def test_a_newer_fake_database_is_refused(tmp_path):
    unpack("fake-1.tar.xz", tmp_path)
    with closing(sqlite3.connect(tmp_path / "ome/ome.db")) as db:
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(FormatError, match="has format 2"):
        FakeOme(tmp_path / "ome")
