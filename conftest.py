import os
import subprocess
import sys
from pathlib import Path

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver

from osyra_conformance.postgres import fresh_database, postgres_server
from osyra_fake_ome import FakeOme
from osyra_langgraph import OsyraCheckpointSaver

pytest_plugins = ["pytester"]
pytest.register_assert_rewrite("mirroring")


@pytest.fixture(scope="session")
def postgres_server_url():
    with postgres_server() as url:
        yield url


@pytest.fixture
def postgres_url(postgres_server_url):
    """The URL of a new, empty database on a real PostgreSQL server."""
    with fresh_database(postgres_server_url) as url:
        yield url


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch, tmp_path_factory):
    """No test may reach the developer's own OME, store or buffers."""
    for name in [name for name in os.environ if name.startswith(("OSYRA_", "LANGGRAPH_PG"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state"))


@pytest.fixture
def ome(tmp_path):
    with FakeOme(tmp_path / "ome") as server:
        yield server


@pytest.fixture
def client(ome):
    """A client of `ome` with the migration signer."""
    with ome.client() as connected:
        yield connected


@pytest.fixture
def osyra(tmp_path):
    """Runs the installed command in `tmp_path`; `env` adds variables, as `ome.env(role)` gives."""

    def run(*arguments, env=None, **options):
        return subprocess.run(
            [Path(sys.executable).with_name("osyra"), *map(str, arguments)],
            env=os.environ | (env or {}),
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
            **options,
        )

    return run


@pytest.fixture
def wrap(ome, tmp_path):
    """Wraps savers for `ome`, all on one buffer, and closes them afterwards."""
    wrappers = []

    def wrap(inner, **settings):
        usual = {"deployment_id": "test", "buffer_dir": tmp_path / "buffer"}
        wrappers.append(
            OsyraCheckpointSaver(inner, **{"env": ome.env("runtime")} | usual | settings)
        )
        return wrappers[-1]

    yield wrap
    for wrapper in wrappers:
        wrapper.close(timeout=0)


@pytest.fixture
def sqlite_saver(tmp_path):
    with SqliteSaver.from_conn_string(str(tmp_path / "store.sqlite")) as saver:
        saver.conn.execute("PRAGMA synchronous = OFF")
        yield saver
