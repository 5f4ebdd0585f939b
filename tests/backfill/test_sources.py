import sqlite3

import psycopg
import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from psycopg.conninfo import conninfo_to_dict, make_conninfo

import agents
from agents import chain, say
from mirroring import OPTIONS, walked
from osyra_langgraph.backfill.bundling import draft_thread
from osyra_langgraph.backfill.source import Source
from osyra_langgraph.backfill.stores import postgres
from osyra_langgraph.backfill.stores.base import Link, parents_first
from osyra_langgraph.backfill.stores.saver import SaverStore
from osyra_langgraph.errors import OsyraError, SourceError


def bodies_in(url, **settings):
    with Source.parse(url, **settings).open() as store:
        return [entry["body"] for entry in walked(store).values() if "body" in entry]


@pytest.fixture
def pg_saver(postgres_url):
    with PostgresSaver.from_conn_string(postgres_url) as saver:
        saver.setup()
        yield saver


@pytest.mark.parametrize(
    "form",
    ["{}", " {}\n", "sqlite:///{}", "sqlite+aiosqlite:///{}", "file:{}?mode=rw", "store.sqlite"],
)
def test_sqlite_as_people_name_it(sqlite_saver, tmp_path, monkeypatch, form):
    monkeypatch.chdir(tmp_path)
    say(chain(sqlite_saver), "hi")
    assert bodies_in(form.format(tmp_path / "store.sqlite")) == ["hi", "re: hi"]


def test_postgres_as_people_name_it(pg_saver, postgres_url):
    say(chain(pg_saver), "hi")
    rest = postgres_url.partition("://")[2]
    keywords = make_conninfo(**conninfo_to_dict(postgres_url))
    for url in (
        f"postgres://{rest}",
        f"postgresql+psycopg://{rest}",
        f"'jdbc:postgresql://{rest}'",
        keywords,
    ):
        assert bodies_in(url) == ["hi", "re: hi"]


def test_other_schemas_are_found_and_never_guessed(postgres_url):
    def fill(schema):
        with PostgresSaver.from_conn_string(postgres_url) as saver:
            saver.conn.execute(f'CREATE SCHEMA "{schema}"')
            saver.conn.execute(f'SET search_path = "{schema}"')
            saver.setup()
            say(chain(saver), schema)

    fill("My 100% App")
    assert bodies_in(postgres_url)[0] == "My 100% App"
    fill("other")
    with pytest.raises(SourceError, match="several schemas"):
        bodies_in(postgres_url)
    assert bodies_in(postgres_url, schema="other")[0] == "other"
    for parameter in ("schema=other", "currentSchema=other", "options=-csearch_path=other"):
        assert (
            bodies_in(f"{postgres_url}{'&' if '?' in postgres_url else '?'}{parameter}")[0]
            == "other"
        )


def test_a_role_that_may_only_select(pg_saver, postgres_url):
    say(chain(pg_saver), "hi")
    role = f"reader_{pg_saver.conn.info.dbname}"
    pg_saver.conn.execute(f"CREATE ROLE \"{role}\" LOGIN PASSWORD 'x'")
    url = make_conninfo(postgres_url, user=role, password="x")
    with pytest.raises(SourceError, match="permission denied"):
        bodies_in(url)
    pg_saver.conn.execute(f'GRANT SELECT ON ALL TABLES IN SCHEMA public TO "{role}"')
    assert bodies_in(url) == ["hi", "re: hi"]


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("missing.db", "no SQLite file"),
        (__file__, "not a database"),
        ("mysql://user:hunter2@127.0.0.1/db", "neither SQLite nor PostgreSQL"),
        ("postgresql://user:hunter2%zz@127.0.0.1/db", "malformed"),
        ("postgresql://user:hunter2/x@127.0.0.1/db", "malformed"),
        ("postgresql://user:a@hunter2@127.0.0.1/db", "malformed"),
        ("postgresql://user:hunter2@127.0.0.1/db?pool=5", "lacks: pool"),
        ("postgresql://127.0.0.1/db?password=a&hunter2", "malformed"),
        ("postgresql://user:hunter2@empty..label/db", "malformed"),
        ("~no-such-user/store.db", "no SQLite file"),
        ("Host=127.0.0.1;Password=hunter2;", "neither SQLite nor PostgreSQL"),
        ("user:hunter2@127.0.0.1:5432/db", "neither SQLite nor PostgreSQL"),
        (":memory:", "nothing to back-fill"),
    ],
)
def test_a_wrong_source_is_named_without_its_password(url, complaint):
    with pytest.raises(OsyraError, match=complaint) as raised:
        bodies_in(url)
    assert "hunter2" not in str(raised.value)


def test_a_database_without_checkpoints(postgres_url, tmp_path):
    sqlite3.connect(tmp_path / "other.db").execute("CREATE TABLE t (x)").connection.close()
    for url in (postgres_url, str(tmp_path / "other.db")):
        with pytest.raises(SourceError, match="no LangGraph `checkpoints` table"):
            bodies_in(url)
    with pytest.raises(SourceError, match='database "nope" does not exist') as raised:
        bodies_in(make_conninfo(postgres_url, dbname="nope"))
    assert "\n" not in str(raised.value)


def test_an_encrypted_store_needs_its_key(sqlite_saver, tmp_path, monkeypatch):
    sqlite_saver.serde = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)
    say(chain(sqlite_saver), "hi")
    url = str(tmp_path / "store.sqlite")
    with pytest.raises(SourceError, match="set LANGGRAPH_AES_KEY"):
        bodies_in(url)
    monkeypatch.setenv("LANGGRAPH_AES_KEY", "x" * 16)
    with pytest.raises(OsyraError, match="not its key"):
        bodies_in(url)
    monkeypatch.setenv("LANGGRAPH_AES_KEY", "k" * 16)
    assert bodies_in(url) == ["hi", "re: hi"]


@pytest.mark.parametrize("schema", agents.states().values(), ids=agents.states())
def test_a_pruned_thread_gives_its_whole_list(pg_saver, postgres_url, schema):
    say(chain(pg_saver, schema), *"abcd")
    pg_saver.prune(["t"])
    assert bodies_in(postgres_url) == [body for text in "abcd" for body in (text, f"re: {text}")]


def test_blobs_are_fetched_a_few_at_a_time(pg_saver, postgres_url, monkeypatch):
    say(chain(pg_saver), *"abcdef")
    monkeypatch.setattr(postgres, "_FETCH_BYTES", 1000)
    with Source.parse(postgres_url).open() as store:
        assert walked(store) == walked(SaverStore(pg_saver))


def test_a_missing_blob_or_delta_base_is_an_error(pg_saver, postgres_url):
    say(chain(pg_saver), "a")
    say(chain(pg_saver, agents.delta_state(snapshot_frequency=100)), "a", thread_id="delta")
    with psycopg.connect(postgres_url) as db:
        db.execute("DELETE FROM checkpoint_blobs WHERE channel = 'messages'")
        db.execute("DELETE FROM checkpoints WHERE thread_id = 'delta' AND metadata->'step' = '0'")
    with Source.parse(postgres_url).open() as store:
        assert "no stored value" in draft_thread(store, "t", OPTIONS).error
        assert "checkpoint that is missing" in draft_thread(store, "delta", OPTIONS).error


def test_an_async_saver_from_a_spec(sqlite_saver, tmp_path):
    say(chain(sqlite_saver), "hi")
    (tmp_path / "savers.py").write_text(
        "from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver\n"
        f"def make(): return AsyncSqliteSaver.from_conn_string({str(tmp_path / 'store.sqlite')!r})"
    )
    assert bodies_in(None, spec=f"{tmp_path}/savers.py:make") == ["hi", "re: hi"]


def test_parents_come_first_even_when_clocks_disagree():
    late_parent, child, loop = Link("", "2", None), Link("", "1", "2"), Link("", "3", "3")
    assert parents_first([loop, child, late_parent]) == [late_parent, child, loop]


def test_a_snapshot_gives_away_a_reducer_that_was_not_named(sqlite_saver):
    def last_three(messages, writes):
        return [*messages, *(message for write in writes for message in write)][-3:]

    say(chain(sqlite_saver, agents.delta_state(last_three)), *"abcd")
    assert "--reducer messages=" in draft_thread(SaverStore(sqlite_saver), "t", OPTIONS).error
