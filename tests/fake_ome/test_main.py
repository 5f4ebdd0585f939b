"""`osyra-fake-ome` as a process of its own."""

import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from ome.entries import bodies, claim
from osyra_fake_ome import Faults, control
from osyra_langgraph.errors import AccessError, ConfigurationError, UnavailableError
from osyra_langgraph.ome.client import OmeClient
from osyra_langgraph.ome.model import encode

COMMAND = Path(sys.executable).with_name("osyra-fake-ome")


@pytest.fixture
def data(tmp_path):
    """Longer than a socket's path may be, and in need of quoting."""
    return tmp_path / ("it's a $folder " * 8)


@contextmanager
def serving(data):
    arguments = [COMMAND, "--data", data, "--port", "0"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert "is ready on 127.0.0.1:" in process.stdout.readline()
            yield process
        finally:
            process.kill()


def command(data, *flags):
    arguments = [COMMAND, "--data", data, *flags]
    return subprocess.run(arguments, capture_output=True, text=True, timeout=60)


def settings(path):
    lines = [shlex.split(line) for line in path.read_text().splitlines()]
    assert {export for export, _ in lines} == {"export"}
    return dict(assignment.split("=", 1) for _, assignment in lines)


def test_claims_and_keys_survive_a_kill(data):
    with serving(data):
        before = settings(data / "runtime.env")
        assert before["OSYRA_SIGNER_DID"] == "did:osyra:ws:abc123:signer:agent-langgraph-prod"
        with OmeClient.from_env(env=before) as adapter:
            adapter.create_claim(encode(claim("a")))
        assert [path for path in (data, *data.iterdir()) if path.stat().st_mode & 0o077] == []
        second = command(data, "--port", "0")
        assert (second.returncode, "Another fake OME" in second.stderr) == (2, True)
        assert settings(data / "runtime.env") == before
    with serving(data) as process:
        with OmeClient.from_env(env=settings(data / "migration.env")) as client:
            assert bodies(client) == ["a"]
            described = client.describe_signer(before["OSYRA_SIGNER_DID"])
        assert described.public_key == adapter.identity.signer.public_key
        process.terminate()
        assert process.wait(30) == 0
    with pytest.raises(ConfigurationError, match="No fake OME is running"):
        control.tell(data, "up")


def test_a_running_fake_takes_orders(data):
    with serving(data), OmeClient.from_env(env=settings(data / "runtime.env")) as adapter:
        assert command(data, "--tell", "down").returncode == 0
        with pytest.raises(UnavailableError):
            adapter.create_claim(encode(claim("a")))
        with pytest.raises(ConfigurationError, match="Unknown order"):
            control.tell(data, "stall=soon")
        control.tell(data, "up")
        control.tell(data, "expire-grant")
        with pytest.raises(AccessError):
            adapter.create_claim(encode(claim("a")))
        control.tell(data, "renew-grant")
        assert adapter.create_claim(encode(claim("a"))).created == 1


def test_orders_set_faults(ome):
    for order in ("stall=1.5", "rate-limit=20", "lose-replies=3"):
        control.obey(ome, order)
    assert ome.faults == Faults(stall=1.5, rate_limit=20, lose_replies=3)
