import os
import pty
import subprocess
import sys
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import pytest

from cli.in_process import ome_commands
from ome.entries import TAG, bodies, claim, imported
from osyra_langgraph.ome.model import encode

ROLLBACK = ("tombstone-by-query", "--tag", TAG, "--reason", "adapter_rollback")
EVERYTHING = ["both", "live", "old"]


@pytest.fixture
def run(ome):
    return ome_commands(ome)


@pytest.fixture(autouse=True)
def cids(ome, client):
    with ome.client("runtime") as adapter:
        for body in ("live", "both"):
            adapter.create_claim(encode(claim(body)))
    return [imported(client, claim("old")), imported(client, claim("both"))]


def test_the_guides_loop_leaves_what_the_adapter_created(ome, client, cids, tmp_path):
    (tmp_path / ".cids.txt").write_text("".join(f"{cid}\r\n" for cid in cids))
    loop = """for cid in $(cat .cids.txt); do
        osyra ome tombstone-bundle --workspace ws_abc123 --bundle-cid "$cid" \\
            --reason backfill_rollback
    done"""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {**ome.env("migration"), "PATH": path}
    subprocess.run(["sh", "-ec", loop], cwd=tmp_path, env=env, stdin=subprocess.DEVNULL, check=True)
    assert bodies(client) == ["both", "live"]


@pytest.mark.parametrize(
    ("flags", "typed", "status", "left"),
    [((), b"\n", 1, EVERYTHING), ((), b"y\n", 0, []), (("--yes",), b"n\n", 0, [])],
)
def test_a_terminal_is_asked(ome, client, osyra, flags, typed, status, left):
    keyboard, terminal = pty.openpty()
    with os.fdopen(keyboard, "wb", 0) as keys, os.fdopen(terminal, "rb") as stdin:
        keys.write(typed)
        result = osyra("ome", *ROLLBACK, *flags, env=ome.env("migration"), stdin=stdin)
    assert "matches 3 claims" in result.stdout
    assert (result.returncode, bodies(client)) == (status, left)


def test_a_dry_run_counts_by_signer(ome, run, client):
    result = run(*ROLLBACK, "--dry-run")
    assert f"2 sent by {ome.did('runtime')}" in result.out
    assert f"2 sent by {ome.did('migration')}" in result.out
    assert "Would tombstone 3 claims" in result.out
    assert bodies(client) == EVERYTHING


def test_a_signer_narrows_the_query(ome, run, client):
    (result,) = run(*ROLLBACK, "--signer", ome.did("runtime"), "--json").json
    assert (result["claims"], result["claims_kept"]) == (1, 1)
    assert bodies(client) == ["both", "old"]


def test_a_window_is_read_in_its_zone(run, client):
    def window(middle):
        start, stop = (middle + timedelta(minutes=minutes) for minutes in (-5, 5))
        return "--created-after", start.isoformat(), "--created-before", stop.isoformat()

    far_east = timezone(timedelta(hours=9))
    assert run(*ROLLBACK, *window(datetime.now(UTC).replace(tzinfo=far_east))).status == 0
    assert bodies(client) == EVERYTHING
    run(*ROLLBACK, *window(datetime.now(far_east)))
    assert bodies(client) == []


@pytest.mark.parametrize(
    "flags",
    [
        ("--reason", "cleanup"),
        ("--created-after", "2026-05-24T10:00:00"),
        ("--created-after", "2026-05-24"),
        ("--created-after", "yesterday"),
        ("--created-before", ""),
        ("--created-after", "2026-05-24T11:00:00Z", "--created-before", "2026-05-24T10:00:00Z"),
        ("--signer", ""),
        ("--tag", ""),
    ],
)
def test_doubtful_input_is_wrong_usage_and_changes_nothing(run, client, flags):
    assert run(*ROLLBACK, *flags).status == 2
    assert bodies(client) == EVERYTHING


def test_an_erasure_can_name_a_thread_with_a_star_and_says_what_else_to_delete(run, client):
    starred = TAG.removesuffix("ne") + "*"
    imported(client, claim("secret", starred))
    result = run("tombstone-by-query", "--tag", starred, "--exact", "--reason", "gdpr_erasure")
    assert "source thread" in result.out
    assert "bundles" in result.out
    assert (bodies(client, starred), bodies(client)) == ([], EVERYTHING)


def test_an_unknown_bundle_fails(run):
    result = run("tombstone-bundle", "--bundle-cid", "bafy2nope", "--reason", "backfill_rollback")
    assert (result.status, "never imported" in result.err) == (1, True)


def test_an_erased_claim_is_still_proven_against_an_earlier_root(run, client):
    root = run("merkle-root").out.strip()
    imported(client, claim("newer", "other"))
    run("tombstone-by-query", "--tag", TAG, "--reason", "gdpr_erasure")
    erased = run("list-digests", "--tag", TAG, "--json").json[0]
    (newer,) = run("list-digests", "--tag", "other", "--json").json

    def check(entry, root):
        return run("check-inclusion", "--digest", entry["digest"], "--root", root).status

    assert (erased["status"], check(erased, root)) == ("erased", 0)
    assert check(erased, f"3:{'0' * 64}") == 1
    assert check(newer, root) == 1
    assert check(erased, "3") == 2


@pytest.mark.parametrize("tag", [f"{TAG}\r", f"{TAG[:-1]}\ufeff{TAG[-1]}"], ids=["cr", "bom"])
def test_an_id_from_a_windows_file_is_found_and_erased(run, client, tag):
    assert len(run("list-by-tag", "--tag", tag, "--json").json) == len(EVERYTHING)
    assert run("tombstone-by-query", "--tag", tag, "--reason", "gdpr_erasure").status == 0
    assert bodies(client) == []


def test_a_stray_space_is_refused(run, client):
    result = run("tombstone-by-query", "--tag", f"{TAG} ", "--reason", "gdpr_erasure")
    assert (result.status, bodies(client)) == (2, EVERYTHING)
    assert f"Is it {TAG!r}?" in result.err


@pytest.mark.parametrize("ending", [" ", "\r"], ids=["space", "cr"])
def test_a_tag_that_really_ends_oddly_is_taken_as_given(run, client, ending):
    imported(client, claim("odd") | {"tag": TAG + ending})
    assert run("tombstone-by-query", "--tag", TAG + ending, "--reason", "gdpr_erasure").status == 0
    assert (bodies(client), list(client.claims(TAG + ending))) == (EVERYTHING, [])
