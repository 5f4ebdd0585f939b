import asyncio
import logging
import resource
import shutil
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from unittest.mock import Mock

import pytest
from langgraph.checkpoint.memory import MemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

import agents
from agents import asay, chain, say
from mirroring import assert_mirrored, bodies, eventually
from osyra_langgraph import DeliveryError
from osyra_langgraph.adapter import ledger, lineage, sender
from osyra_langgraph.adapter.mirror import Mirror
from osyra_langgraph.errors import FormatError
from osyra_langgraph.ome.signing import load_signer

TURNS = [body for text in "abcdef" for body in (text, f"re: {text}")]


def errors(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.ERROR]


@contextmanager
def full_disk():
    """No file may grow, or be written past its first byte."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_an_outage_delays_claims_and_logs_once(wrap, ome, client, caplog):
    ome.stop()
    saver = wrap(inner := MemorySaver())
    say(chain(saver), *"abcdef")
    eventually(lambda: not saver.flush(0.3) and saver.status().last_error)
    assert not saver.flush(0.6)
    assert saver.status().buffer_depth == 12
    assert caplog.text.count("Cannot deliver") == 1
    ome.start()
    assert saver.flush(30)
    assert saver.status().buffer_depth == 0
    assert_mirrored(client, inner)


@pytest.mark.parametrize(
    ("fault", "value"), [("lose_replies", 4), ("rate_limit", 8), ("stall", 0.1)]
)
def test_a_troubled_server_gets_each_claim_once(wrap, ome, client, fault, value):
    setattr(ome.faults, fault, value)
    saver = wrap(MemorySaver())
    say(chain(saver), *"abcdef")
    assert saver.flush(30)
    assert bodies(client) == TURNS


@pytest.mark.parametrize("schema", agents.states().values(), ids=agents.states())
@pytest.mark.parametrize("restart", [False, True])
def test_a_full_buffer_stays_at_its_cap_and_loses_nothing(wrap, ome, client, schema, restart):
    ome.faults.down = True
    saver = wrap(inner := MemorySaver(), buffer_size=3)
    say(chain(saver, schema), *"abcdef")
    assert (saver.status().buffer_depth, saver.status().threads_behind) == (3, 1)
    if restart:
        saver.close(timeout=0)
        saver = wrap(inner, buffer_size=3)
    ome.faults.down = False
    assert saver.flush(30)
    assert_mirrored(client, inner)


def test_an_async_only_saver_is_caught_up_on_its_own_loop(wrap, ome, client, tmp_path):
    async def run():
        async with AsyncSqliteSaver.from_conn_string(str(tmp_path / "async.sqlite")) as inner:
            ome.faults.down = True
            saver = wrap(inner, buffer_size=1)
            await asay(chain(saver), *"abcdef")
            await asay(chain(saver), "gone", thread_id="deleted")
            if hasattr(inner, "adelete_thread"):
                await saver.adelete_thread("deleted")
            ome.faults.down = False
            assert await saver.aflush(30)

    asyncio.run(run())
    assert bodies(client) == TURNS
    assert bodies(client, "deleted") == ["gone", "re: gone"]


@pytest.mark.skipif(not hasattr(MemorySaver, "delete_thread"), reason="no delete_thread yet")
def test_what_a_thread_owes_is_buffered_before_it_is_deleted(wrap, ome, client):
    ome.faults.down = True
    saver = wrap(inner := MemorySaver(), buffer_size=1)
    say(chain(saver), *"abcdef")
    saver.delete_thread("t")
    assert not list(inner.list(None))
    ome.faults.down = False
    assert saver.flush(30)
    assert bodies(client) == TURNS
    assert saver.status().lost == 0


def test_a_store_that_is_gone_too_is_counted_and_logged(wrap, ome, caplog):
    ome.faults.down = True
    saver = wrap(MemorySaver(), buffer_size=1)
    say(chain(saver), *"abc")
    saver.close(timeout=0)
    ome.faults.down = False
    saver = wrap(MemorySaver())
    saver.flush(30)
    assert saver.status().lost == 1
    assert "osyra migrate langgraph" in errors(caplog)[0]


def test_a_wrapper_around_another_store_leaves_a_debt_for_the_right_one(wrap, ome, client):
    ome.faults.down = True
    saver = wrap(inner := MemorySaver(), buffer_size=1)
    say(chain(saver), *"abcdef")
    saver.close(timeout=0)
    ome.faults.down = False
    assert wrap(MemorySaver()).flush(30)
    assert wrap(inner).flush(30)
    assert_mirrored(client, inner)


def test_a_signer_that_fails_for_a_while_stops_nothing(wrap, ome, client, monkeypatch):
    monkeypatch.setattr(sender, "_TIDY_EVERY", 0)
    key = load_signer(ome.env("runtime")["OSYRA_SIGNER_KEY"])
    signer = Mock(public_key=key.public_key, sign=Mock(wraps=key.sign))
    saver = wrap(inner := MemorySaver(), signer=signer)
    signer.sign.side_effect = RuntimeError("the vault is sealed")
    say(chain(saver), *"abc")
    eventually(lambda: not saver.flush(0.1) and signer.sign.call_count > 10)
    assert "The signer did not sign" in saver.status().last_error
    signer.sign.side_effect = None
    say(chain(saver), "d", thread_id="later")
    assert saver.flush(30)
    assert_mirrored(client, inner)
    assert_mirrored(client, inner, "later")


def test_a_full_disk_stops_nothing_and_loses_nothing(wrap, ome, client):
    ome.stop()
    saver = wrap(inner := MemorySaver())
    say(chain(saver), *"ab")
    logging.disable()  # pytest's capture files are on the same disk.
    try:
        with full_disk():
            say(chain(saver), *"cdef")
            say(chain(saver), "x", thread_id="new")
            assert saver.status().threads_behind
    finally:
        logging.disable(logging.NOTSET)
    ome.start()
    assert saver.flush(30)
    assert_mirrored(client, inner)
    assert_mirrored(client, inner, "new")


def flip_a_payload_byte(path):
    data = path.read_bytes()
    path.write_bytes(data.replace(b"re: c", b"re: X"))


DAMAGE = {
    "garbage": lambda path: path.write_bytes(b"not a database" * 1000),
    "emptied": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:5000]),
    "removed": lambda path: path.unlink(),
    "one byte": flip_a_payload_byte,
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_outbox_is_rebuilt_from_the_inner_saver(wrap, ome, client, damage):
    ome.faults.down = True
    saver = wrap(inner := MemorySaver())
    say(chain(saver), *"abcdef")
    folder = saver.status().buffer_dir
    saver.close(timeout=0)
    damage(folder / "outbox.db")
    ome.faults.down = False
    assert wrap(inner).flush(30)
    assert_mirrored(client, inner)


def test_a_buffer_removed_under_a_running_wrapper_is_rebuilt(wrap, ome, client):
    ome.faults.down = True
    saver = wrap(inner := MemorySaver())
    say(chain(saver), *"abc")
    shutil.rmtree(saver.status().buffer_dir, ignore_errors=True)
    say(chain(saver), *"def")
    assert not saver.flush(0.1)
    ome.faults.down = False
    assert saver.flush(30)
    assert_mirrored(client, inner)


@pytest.mark.parametrize("damage", ["garbage", "emptied"])
def test_a_damaged_ledger_is_counted_and_the_outbox_still_drains(wrap, ome, client, caplog, damage):
    ome.faults.down = True
    saver = wrap(inner := MemorySaver())
    say(chain(saver), *"abcdef")
    folder = saver.status().buffer_dir
    saver.close(timeout=0)
    DAMAGE[damage](folder / "ledger.db")
    ome.faults.down = False
    saver = wrap(inner)
    assert saver.flush(30)
    assert saver.status().lost == 1
    assert "osyra migrate langgraph" in errors(caplog)[0]
    assert bodies(client) == TURNS


def test_a_newer_buffer_is_refused_and_left_alone(wrap):
    with wrap(MemorySaver()) as saver:
        path = saver.status().buffer_dir / "outbox.db"
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 2")
    before = path.read_bytes()
    with pytest.raises(FormatError, match="has format 2"):
        wrap(MemorySaver())
    assert path.read_bytes() == before


def test_a_rejected_claim_is_set_aside_and_holds_nothing_up(wrap, client, monkeypatch):
    saver = wrap(MemorySaver(), max_message_len=100_000)
    say(chain(saver, bot=lambda _: {"notes": 1}), "before", "x" * 70_000, "after")
    assert not saver.flush(30)
    assert bodies(client) == ["before", "after"]
    assert (saver.status().rejected, saver.status().buffer_depth) == (1, 0)
    monkeypatch.setattr("osyra_fake_ome.intake.MAX_BODY_BYTES", 100_000)
    assert saver.retry_rejected() == 1
    assert saver.flush(30)
    assert [len(body) for body in bodies(client)] == [6, 70_000, 5]


def test_a_server_with_a_lower_size_limit_holds_nothing_up(wrap, ome, client, monkeypatch):
    ome.stop()
    limit = [("grpc.max_receive_message_length", 20_000)]
    monkeypatch.setattr("osyra_fake_ome.server.SIZE_LIMITS", limit)
    ome.start()
    saver = wrap(MemorySaver())
    say(chain(saver), "x" * 30_000, "a")
    eventually(lambda: not saver.flush(0.2) and not saver.status().buffer_depth)
    assert (bodies(client), saver.status().rejected) == (["a", "re: a"], 2)


def test_an_expired_grant_keeps_claims_until_it_is_renewed(wrap, ome, client, tmp_path):
    ome.expire_grant("runtime")
    env = ome.env("runtime") | {"OSYRA_ADAPTER_LOG_DIR": str(tmp_path / "logs")}
    saver = wrap(MemorySaver(), env=env)
    say(chain(saver), *"abcdef")
    log = tmp_path / "logs/adapter.log"
    eventually(lambda: "OSY-AUTH-1071" in log.read_text())
    assert "renew" in log.read_text()
    assert saver.status().buffer_depth == 12
    ome.renew_grant("runtime")
    assert saver.flush(30)
    assert bodies(client) == TURNS


def test_sync_mode_returns_only_once_ome_has_the_claims(wrap, client):
    saver = wrap(MemorySaver(), mode="sync", sync_timeout=30)
    say(chain(saver, sub=chain(None)), "a")
    asyncio.run(asay(chain(saver), "b"))
    assert bodies(client) == TURNS[:4]


def test_sync_mode_raises_on_a_timeout_and_still_delivers(wrap, ome, client):
    ome.faults.down = True
    saver = wrap(inner := MemorySaver(), mode="sync", sync_timeout=0.2)
    with pytest.raises(DeliveryError, match=r"within 0\.2 s"):
        say(chain(saver), "a")
    ome.faults.down = False
    assert saver.flush(30)
    assert_mirrored(client, inner)


def test_sync_mode_raises_on_a_rejection(wrap):
    saver = wrap(MemorySaver(), mode="sync", sync_timeout=30, max_message_len=100_000)
    with pytest.raises(DeliveryError, match="70,000 bytes"):
        say(chain(saver), "x" * 70_000)


def test_what_is_kept_in_memory_does_not_grow_with_the_threads(wrap, ome, client, monkeypatch):
    monkeypatch.setattr(lineage, "_MAX_LINES", 8)
    monkeypatch.setattr(ledger, "_MAX_OPEN_SPANS", 8)
    ome.faults.down = True
    saver = wrap(inner := MemorySaver(), buffer_size=10)
    graph = chain(saver)
    for number in [*range(40), *range(40)]:
        say(graph, "hi", thread_id=str(number))
    relay = saver._relay()
    assert len(relay.mirror.lineage._lines) <= 8
    assert len(relay.buffer.ledger._open) <= 8
    ome.faults.down = False
    assert saver.flush(60)
    for number in range(40):
        assert_mirrored(client, inner, str(number))


@pytest.fixture
def small_disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=3m", "tmpfs", folder]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a tmpfs is not permitted")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_backlog_that_fills_its_own_disk_still_drains(wrap, ome, client, small_disk):
    ome.faults.down = True
    saver = wrap(inner := MemorySaver(), buffer_dir=small_disk)
    graph = chain(saver)
    for number in range(120):
        say(graph, "private " * 2500, thread_id=str(number % 60))
    assert saver.status().threads_behind
    ome.faults.down = False
    assert saver.flush(60)
    for number in range(60):
        assert_mirrored(client, inner, str(number))
    assert b"private" not in (saver.status().buffer_dir / "outbox.db").read_bytes()


def test_a_full_disk_does_not_stop_a_start(wrap, client, small_disk):
    wrap(MemorySaver(), buffer_dir=small_disk).close()
    with pytest.raises(OSError, match="No space"):
        (small_disk / "filler").write_bytes(bytes(4 << 20))
    saver = wrap(inner := MemorySaver(), buffer_dir=small_disk)
    say(chain(saver), *"abc")
    assert "buffer" in saver.status().last_error
    (small_disk / "filler").unlink()
    assert saver.flush(30)
    assert_mirrored(client, inner)


def test_in_an_outage_a_volatile_stores_claims_are_on_disk_when_put_returns(wrap, ome, monkeypatch):
    monkeypatch.setattr(Mirror, "write", lambda *args, **kwargs: None)
    ome.faults.down = True
    saver = wrap(MemorySaver())
    say(chain(saver), "a")
    assert saver.status().buffer_depth == 2


def test_a_stalled_call_does_not_keep_later_claims_off_the_disk(wrap, ome, monkeypatch):
    monkeypatch.setattr("osyra_langgraph.ome.client._SLOW_BYTES_PER_SECOND", 1)
    saver = wrap(MemorySaver())
    say(chain(saver), "a")
    assert saver.flush(30)
    ome.faults.stall = 600
    onlooker = wrap(MemorySaver())
    for turn in range(1, 4):
        say(chain(saver), "b")
        eventually(lambda depth=2 * turn: onlooker.status().buffer_depth == depth)
