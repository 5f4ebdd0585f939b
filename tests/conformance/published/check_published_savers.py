"""Published savers on real servers. Only `tox -e published` runs this file."""

import getpass
import json
import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from osyra_conformance.postgres import free_port

ROOT = Path(__file__).parents[3]
REPORTS = ROOT / "build" / "published"
START_SECONDS = 120

# What each saver is known to get wrong. docs/published-savers.md describes the faults.
DELTA_ORDER = ["delta.write_order", "delta.parallel_nodes"]
FAILURES = {
    "mysql": ["identity.case", "identity.accents", "identity.spaces", "values.large"],
    "plainredis": [
        "basics.forks",
        "basics.put_again",
        "identity.separators",
        "delete.leaves_nothing",
    ],
    "mongodb": ["writes.empty_batch", "list.zero_limit", "list.by_id"],
    "lmdb": ["writes.order_within_task", "writes.first_stays", "list.filters"],
}


@contextmanager
def serving(command, port, folder):
    with (folder / "server.log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + START_SECONDS
        while not accepts_connections(port):
            assert server.poll() is None, (folder / "server.log").read_text()
            assert time.monotonic() < deadline, f"{command[0]} did not start"
            time.sleep(0.1)
        yield
    finally:
        server.kill()
        server.wait()


def accepts_connections(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def mysql(tmp_path):
    port, password = free_port(), secrets.token_hex(8)
    common = ["--no-defaults", f"--datadir={tmp_path / 'data'}", f"--user={getpass.getuser()}"]
    subprocess.run(["mariadb-install-db", *common], check=True, capture_output=True)
    grant = tmp_path / "grant.sql"
    grant.write_text(f"GRANT ALL ON *.* TO checks@'127.0.0.1' IDENTIFIED BY '{password}';\n")
    listen = ["--bind-address=127.0.0.1", f"--port={port}", "--socket=socket"]
    command = ["mariadbd", *common, *listen, "--skip-name-resolve", f"--init-file={grant}"]
    with serving(command, port, tmp_path):
        yield {"MYSQL_URL": f"mysql://checks:{password}@127.0.0.1:{port}"}


@pytest.fixture
def plainredis(tmp_path):
    port = free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with serving(command, port, tmp_path):
        yield {"REDIS_URL": f"redis://127.0.0.1:{port}"}


@pytest.fixture
def mongodb(tmp_path):
    port = free_port()
    command = ["mongod", "--dbpath=.", "--bind_ip=127.0.0.1", f"--port={port}", "--nounixsocket"]
    with serving(command, port, tmp_path):
        yield {"MONGODB_URL": f"mongodb://127.0.0.1:{port}"}


@pytest.fixture
def lmdb():
    return {}


@pytest.mark.parametrize("name", FAILURES)
def test_the_known_faults_are_found(request, name):
    spec = f"fixtures/savers/published.py:{name}"
    options = [f"--osyra-saver={spec}", "--osyra-seed=1", f"--osyra-report={REPORTS / name}"]
    subprocess.run(
        [sys.executable, "-m", "pytest", "--osyra-conformance", *options],
        cwd=ROOT,
        env=os.environ | request.getfixturevalue(name),
    )
    (section,) = json.loads((REPORTS / name / "report.json").read_text())["sections"]
    statuses = {check["id"]: check["status"] for check in section["checks"]}
    known = [*FAILURES[name], *DELTA_ORDER]
    assert {check: statuses[check] for check in known} == dict.fromkeys(known, "failed")
    assert statuses["graphs.conversation"] == "passed"
