"""A real PostgreSQL server for checks and tests, and empty databases on it."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest

URL_VARIABLE = "TEST_POSTGRES_URL"
_START_SECONDS = 120


@contextmanager
def postgres_server() -> Iterator[str]:
    """The URL of a server: the one in the environment, else a local one, else a container.

    Without any, the calling test is skipped. In CI it fails, since a skip would go unnoticed.
    """
    with ExitStack() as stack:
        if configured := os.environ.get(URL_VARIABLE):
            yield configured
        elif programs := _server_programs():
            yield stack.enter_context(_local_server(programs))
        else:
            yield _container(stack)


@contextmanager
def fresh_database(server_url: str) -> Iterator[str]:
    """The URL of a new, empty database, which is dropped afterwards."""
    import psycopg

    name = f"osyra_{uuid.uuid4().hex}"
    server = urlsplit(server_url)
    with psycopg.connect(server_url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        try:
            yield f"{server.scheme}://{server.netloc}/{name}?{server.query}".removesuffix("?")
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _server_programs() -> Path | None:
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    # Debian and Ubuntu keep the server's programs off PATH.
    packaged = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return packaged[-1].parent if packaged else None


@contextmanager
def _local_server(programs: Path) -> Iterator[str]:
    owner = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    password, port = uuid.uuid4().hex, free_port()
    with tempfile.TemporaryDirectory(prefix="osyra-postgres-") as folder:

        def run(program: str, *arguments: str) -> None:
            subprocess.run(
                [programs / program, "--pgdata=data", *arguments],
                cwd=folder,
                user=owner,
                check=True,
                stdout=subprocess.DEVNULL,
                timeout=_START_SECONDS,
            )

        Path(folder, "password").write_text(password)
        if owner:
            shutil.chown(folder, owner)
            shutil.chown(Path(folder, "password"), owner)
        account = ("--username=postgres", "--pwfile=password", "--auth=scram-sha-256")
        run("initdb", *account, "--encoding=UTF8", "--no-locale", "--no-sync")
        settings = f"-h 127.0.0.1 -p {port} -k '' -F"
        run("pg_ctl", "start", "--wait", "--log=log", f"--options={settings}")
        try:
            yield f"postgresql://postgres:{password}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


def _container(stack: ExitStack) -> str:
    try:
        from testcontainers.postgres import PostgresContainer  # type: ignore[import-not-found]

        container = stack.enter_context(PostgresContainer("postgres:16-alpine", driver=None))
    except Exception as error:
        reason = (
            f"No PostgreSQL server: set {URL_VARIABLE}, install PostgreSQL, "
            f"or install testcontainers and start Docker ({error})."
        )
        if os.environ.get("CI"):
            pytest.fail(reason, pytrace=False)
        pytest.skip(reason)
    return str(container.get_connection_url())
