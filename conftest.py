import os
import subprocess
import sys
from pathlib import Path

import pytest

from osyra_conformance.postgres import fresh_database, postgres_server
from osyra_fake_ome import FakeOme

pytest_plugins = ["pytester"]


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
