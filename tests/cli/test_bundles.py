import threading

import grpc
import pytest

from cli.in_process import invoke, ome_commands
from ome.entries import TAG, bodies, claim, record, sealed
from osyra_fake_ome.refusal import Refusal


@pytest.fixture
def folder(client, tmp_path):
    """Holds a.ome and c.ome."""
    folder = tmp_path / "bundles"
    folder.mkdir()
    for name in "ac":
        (folder / f"{name}.ome").write_bytes(sealed(client, claim(name), record(name))[1])
    (folder / ".cids.txt").write_text("not a bundle")
    return folder


def test_import_takes_folders_and_files_and_adds_nothing_twice(ome, client, folder):
    result = ome_commands(ome)("import-bundle", folder, folder / "a.ome", "--json")
    assert result.status == 0
    assert [(line["created"], line["duplicates"]) for line in result.json] == [
        (1, 0),
        (1, 0),
        (0, 1),
    ]
    assert result.json[0]["cid"] == sealed(client, claim("a"), record("a"))[0]
    assert bodies(client) == ["a", "c"]


def test_import_names_bad_bundles_and_goes_on(ome, client, folder):
    (folder / "b.ome").write_bytes(sealed(client, claim("b"))[1][:-1])
    (folder / "empty").mkdir()
    result = ome_commands(ome)("import-bundle", folder / "gone.ome", folder / "empty", folder)
    assert result.status == 1
    assert all(name in result.err for name in ("b.ome", "gone.ome", "empty"))
    assert "Imported 2 bundles: 2 claims created, 0 already there; 3 failed." in result.out
    assert bodies(client) == ["a", "c"]


def test_import_waits_out_a_rate_limit(ome, client, folder):
    ome.faults.rate_limit = 1
    assert ome_commands(ome)("import-bundle", folder, folder / "a.ome").status == 0
    assert bodies(client) == ["a", "c"]


def test_inspect_needs_no_settings(ome, folder):
    result = invoke("ome", "inspect-bundle", folder / "a.ome")
    assert result.status == 0
    assert result.fields["signer_did"] == ome.did("migration")
    (facts,) = invoke("ome", "inspect-bundle", folder / "a.ome", "--json", "--claims").json
    assert (facts["tags"], facts["claims"], facts["checkpoint_records"]) == ([TAG], 1, 1)
    assert facts["claim_list"] == [claim("a")]


def test_inspect_refuses_a_tampered_bundle(folder):
    path = folder / "a.ome"
    path.write_bytes(path.read_bytes().replace(b"human", b"robot"))
    result = invoke("ome", "inspect-bundle", path)
    assert (result.status, result.out) == (1, "")
    assert "a.ome: a block does not match its hash" in result.err


def test_bundles_of_one_tag_arrive_in_order_though_the_first_is_refused_once(
    ome, folder, monkeypatch
):
    refusals = [Refusal(grpc.StatusCode.UNAVAILABLE, "not yet")]

    def refuse_once(*_):
        if refusals:
            raise refusals.pop()

    monkeypatch.setattr(ome.faults, "before", refuse_once)
    result = ome_commands(ome)("import-bundle", folder / "a.ome", folder / "a.ome", "--json")
    assert [line["created"] for line in result.json] == [1, 0]


def test_imports_of_other_tags_overlap_and_are_told_in_order(ome, client, folder, monkeypatch):
    (folder / "c.ome").write_bytes(sealed(client, claim("c", "other"))[1])
    both_arrived = threading.Barrier(2, timeout=20)
    monkeypatch.setattr(ome.faults, "before", lambda *_: both_arrived.wait())
    result = ome_commands(ome)("import-bundle", folder, "--json")
    files = sorted(map(str, folder.rglob("*.ome")))
    assert [(line["file"], line["created"]) for line in result.json] == [(f, 1) for f in files]
