"""A SQLite file that an application uses too."""

import os
import sqlite3
from contextlib import closing

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver

from agents import chain, say
from mirroring import walked
from osyra_langgraph.backfill.source import Source, choose_threads
from osyra_langgraph.errors import SourceError, UnreadableError


def talk(path, *texts, thread_id="t"):
    with SqliteSaver.from_conn_string(str(path)) as saver:
        say(chain(saver), *texts, thread_id=thread_id)


@pytest.fixture
def path(tmp_path):
    talk(tmp_path / "store.sqlite", "a", "b")
    return tmp_path / "store.sqlite"


@pytest.fixture
def as_another_user(path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1)


@pytest.mark.usefixtures("as_another_user")
def test_without_wal_the_application_can_write_while_a_thread_is_read(path):
    with closing(sqlite3.connect(path, isolation_level=None, timeout=0)) as application:
        application.execute("PRAGMA journal_mode = DELETE")
        with Source.parse(str(path)).open() as store:
            with store.thread("t") as thread:
                first, second, *_ = thread.links
                thread.load(first)
                application.execute("DELETE FROM checkpoints WHERE checkpoint_id = ?", [first.id])
                assert thread.load(second).id == second.id
            with pytest.raises(UnreadableError, match="changed while"), store.thread("t") as thread:
                application.execute("DELETE FROM checkpoints")
                thread.load(second)


@pytest.mark.usefixtures("as_another_user")
def test_another_user_leaves_no_files_that_would_lock_the_application_out(path):
    with Source.parse(str(path)).open() as store:
        assert walked(store)
    assert list(path.parent.iterdir()) == [path]


def test_a_read_only_file_gets_no_read_only_companions(path):
    path.chmod(0o444)
    with Source.parse(str(path)).open() as store:
        assert walked(store)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.usefixtures("as_another_user")
def test_an_application_that_starts_later_is_noticed(path):
    with Source.parse(str(path)).open() as store:
        with pytest.raises(UnreadableError, match="changed while"), store.thread("t"):
            talk(path, "c", thread_id="u")
        assert store.thread_ids() == ["t", "u"]
        with SqliteSaver.from_conn_string(str(path)) as running:
            say(chain(running), "d", thread_id="v")
            assert store.thread_ids() == ["t", "u", "v"]


def test_thread_ids_that_are_not_text(path):
    talk(path, "a", thread_id=7)
    with Source.parse(str(path)).open() as store:
        assert store.thread_ids() == ["7", "t"]
        assert walked(store, "7")
        with pytest.raises(SourceError, match="has no thread"):
            choose_threads(store, ["latin-1 \udce9"])
        with closing(sqlite3.connect(path, isolation_level=None)) as db:
            db.execute("UPDATE checkpoints SET thread_id = CAST(x'e9' AS TEXT) WHERE thread_id = 7")
        with pytest.raises(SourceError, match=r"Cannot list .* UTF-8"):
            store.thread_ids()
