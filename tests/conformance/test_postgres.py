import sys

import psycopg
import pytest

from osyra_conformance import postgres


def test_a_fresh_database_is_empty_and_is_dropped_afterwards(postgres_server_url, postgres_url):
    with psycopg.connect(postgres_url) as connection:
        connection.execute("CREATE TABLE earlier (x int)")
    with postgres.fresh_database(postgres_server_url) as url, psycopg.connect(url) as connection:
        assert connection.execute("SELECT to_regclass('earlier')").fetchone() == (None,)
    with pytest.raises(psycopg.OperationalError, match="does not exist"):
        psycopg.connect(url)


def test_the_url_in_the_environment_comes_first(monkeypatch, postgres_server_url):
    monkeypatch.setenv(postgres.URL_VARIABLE, postgres_server_url)
    with postgres.postgres_server() as url:
        assert url == postgres_server_url


@pytest.mark.parametrize(
    ("ci", "outcome"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)]
)
def test_no_server_is_a_skip_except_in_ci(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    monkeypatch.delenv(postgres.URL_VARIABLE, raising=False)
    monkeypatch.setattr(postgres, "_server_programs", lambda: None)
    monkeypatch.setitem(sys.modules, "testcontainers.postgres", None)
    with pytest.raises(outcome, match=postgres.URL_VARIABLE), postgres.postgres_server():
        pass
