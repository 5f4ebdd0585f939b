"""A server that fails, limits or filters while it is being read."""

import os
import pickle
import socket
import time

import psycopg
import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from psycopg.conninfo import make_conninfo

import agents
from agents import chain, say
from mirroring import OPTIONS, walked
from osyra_langgraph.backfill.source import Source, choose_threads
from osyra_langgraph.backfill.stores import postgres, postgres_connection
from osyra_langgraph.backfill.stores.postgres_url import connection_settings
from osyra_langgraph.backfill.stores.saver import SaverStore
from osyra_langgraph.backfill.walker import walk
from osyra_langgraph.errors import SourceError, UnreadableError

TABLES = ("checkpoints", "checkpoint_blobs", "checkpoint_writes")


@pytest.fixture
def saver(postgres_url, monkeypatch):
    monkeypatch.setattr(postgres, "_FETCH_BYTES", 1000)
    monkeypatch.setattr(postgres_connection, "_PAUSES", (0, 0))
    with PostgresSaver.from_conn_string(postgres_url) as saver:
        saver.setup()
        say(chain(saver), *"abcd")
        yield saver


@pytest.fixture
def role(saver):
    name = f"reader_{saver.conn.info.dbname}"
    saver.conn.execute(f"CREATE ROLE {name} LOGIN PASSWORD 'x'")
    saver.conn.execute(f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {name}")
    return name


@pytest.fixture
def source(postgres_url, role):
    return Source.parse(make_conninfo(postgres_url, user=role, password="x"))


def disconnect(saver, role):
    query = "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE usename = %s"
    saver.conn.execute(query, [role])


def records(store, thread_id="t", midway=lambda number: None):
    found = []
    with store.thread(thread_id) as thread:
        for number, (_, mapped) in enumerate(walk(thread_id, thread, OPTIONS)):
            found.append((mapped.claims, mapped.record))
            midway(number)
    return found


@pytest.mark.parametrize("state", agents.states().values(), ids=agents.states())
def test_a_connection_that_keeps_dropping(saver, role, source, state):
    say(chain(saver, state), "a", "b", thread_id="u")

    def drop(number):
        if number % 2:
            disconnect(saver, role)
            # Moves the rows that are still to be read.
            saver.conn.execute("UPDATE checkpoint_blobs SET type = type")

    with source.open() as store:
        disconnect(saver, role)
        assert store.thread_ids() == ["t", "u"]
        disconnect(saver, role)
        assert records(store, "u", drop) == records(SaverStore(saver), "u")


def test_a_connection_that_drops_in_the_middle_of_a_batch(saver, role, source, monkeypatch):
    monkeypatch.setattr(postgres, "_FETCH_BYTES", 1 << 30)
    say(chain(saver), *(letter * 500_000 for letter in "abcde"), thread_id="u")
    query = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = %s"
    with source.open() as store:
        found = records(store, "u", lambda number: number or saver.conn.execute(query, [role]))
        assert found == records(store, "u")


def test_a_thread_pruned_while_the_connection_is_down_fails_alone(saver, role, source):
    say(chain(saver), "a", thread_id="u")

    def prune(_):
        disconnect(saver, role)
        saver.conn.execute("DELETE FROM checkpoints WHERE thread_id = 't'")

    with source.open() as store:
        with pytest.raises(UnreadableError, match="pruned while the connection was down"):
            records(store, "t", prune)
        assert walked(store, "u") == walked(SaverStore(saver), "u")


def test_only_a_source_that_was_reached_is_waited_for(saver, role, source, monkeypatch):
    def allow(connections):
        saver.conn.execute(f"ALTER ROLE {role} CONNECTION LIMIT {connections}")

    allow(0)
    with pytest.raises(SourceError, match=r"Cannot connect .* too many connections"):
        source.open()
    allow(-1)
    source.open().close()
    in_a_worker = pickle.loads(pickle.dumps(source))
    allow(0)
    with pytest.raises(SourceError, match="too many connections"):
        in_a_worker.open()
    monkeypatch.setattr(postgres_connection.time, "sleep", lambda _: allow(-1))
    with in_a_worker.open() as store:
        assert store.thread_ids() == ["t"]


def test_a_role_s_time_limits_do_not_cut_a_thread_short(saver, role, source, monkeypatch):
    monkeypatch.setattr(postgres_connection, "_PAUSES", ())
    limits = ["statement_timeout", "idle_in_transaction_session_timeout"]
    limits += ["transaction_timeout"] * (saver.conn.info.server_version >= 170_000)
    for limit in limits:
        saver.conn.execute(f"ALTER ROLE {role} SET {limit} = 300")
    with source.open() as store:
        found = records(store, midway=lambda number: number or time.sleep(0.5))
        assert store._db.rows("SHOW statement_timeout") == [("0",)]
    assert found == records(SaverStore(saver))


def test_a_vanished_server_is_noticed_by_keepalives(source):
    with source.open() as store, socket.socket(fileno=os.dup(store._db._db.fileno())) as link:
        assert link.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert link.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL) == 10


@pytest.mark.parametrize("table", TABLES)
def test_row_level_security_is_never_silent(saver, source, table, caplog):
    say(chain(saver), "a", thread_id="hidden")
    saver.conn.execute(f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY")
    with pytest.raises(SourceError, match=f"no row of `{table}`"):
        source.open()
    saver.conn.execute(f"CREATE POLICY tenant ON {table} USING (thread_id = 't')")
    with source.open() as store:
        assert "t" in store.thread_ids()
        assert walked(store) == walked(SaverStore(saver))
    assert "Row-level security may hide" in caplog.text


def test_an_empty_table_hides_nothing(saver, source):
    saver.conn.execute("TRUNCATE checkpoint_writes")
    saver.conn.execute("ALTER TABLE checkpoint_writes ENABLE ROW LEVEL SECURITY")
    with source.open() as store:
        assert store.thread_ids() == ["t"]


def test_partitions_share_row_addresses(saver, postgres_url):
    expected = walked(SaverStore(saver))
    for statement in (
        "ALTER TABLE checkpoint_blobs RENAME TO whole",
        "CREATE TABLE checkpoint_blobs (LIKE whole) PARTITION BY LIST (channel)",
        "CREATE TABLE lists PARTITION OF checkpoint_blobs FOR VALUES IN ('messages')",
        "CREATE TABLE others PARTITION OF checkpoint_blobs DEFAULT",
        "INSERT INTO checkpoint_blobs SELECT * FROM whole",
    ):
        saver.conn.execute(statement)
    with Source.parse(postgres_url).open() as store:
        assert walked(store) == expected


def test_a_view_is_refused_by_name(saver, postgres_url):
    saver.conn.execute("ALTER TABLE checkpoint_blobs RENAME TO whole")
    saver.conn.execute("CREATE VIEW checkpoint_blobs AS SELECT * FROM whole")
    with pytest.raises(SourceError, match="a view will not do"):
        Source.parse(postgres_url).open()


def test_a_database_without_an_encoding(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as admin:
        name = f"{admin.info.dbname}_raw"
        admin.execute(f"CREATE DATABASE {name} ENCODING SQL_ASCII LOCALE 'C' TEMPLATE template0")
        url = make_conninfo(postgres_url, dbname=name)
        try:
            with PostgresSaver.from_conn_string(f"{url} client_encoding=utf8") as saver:
                saver.setup()
                say(chain(saver), "grüß", thread_id="é")
                with Source.parse(f"{url} client_encoding=sql_ascii").open() as store:
                    assert store.thread_ids() == ["é"]
                    assert walked(store, "é") == walked(SaverStore(saver), "é")
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.mark.parametrize("name", ["other", "nul\0", "latin-1 \udce9"])
def test_a_thread_that_cannot_exist_is_an_error(source, name):
    with source.open() as store, pytest.raises(SourceError):
        choose_threads(store, [name])


def test_jdbc_s_way_to_ask_for_tls():
    assert connection_settings("postgresql://127.0.0.1/db?ssl=true")[0]["sslmode"] == "require"
