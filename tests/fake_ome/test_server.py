"""The server and the real client, over loopback."""

import datetime
import ipaddress
import sqlite3
from contextlib import closing

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ome.entries import TAG, bodies, claim, imported
from osyra_fake_ome import FakeOme
from osyra_langgraph.errors import (
    AccessError,
    ConfigurationError,
    FormatError,
    RejectedError,
    UnavailableError,
)
from osyra_langgraph.ome.client import OmeClient
from osyra_langgraph.ome.model import MAX_REQUEST_BYTES, encode

CLAIM = encode(claim("a"))


@pytest.fixture
def adapter(ome):
    with ome.client("runtime") as connected:
        yield connected


def test_down_stores_nothing_until_cleared(ome, client, adapter):
    ome.faults.down = True
    with pytest.raises(UnavailableError):
        adapter.create_claim(CLAIM)
    ome.faults.clear()
    assert adapter.create_claim(CLAIM).created == 1


def test_a_stall_runs_into_the_deadline(ome, adapter):
    ome.faults.stall = 600
    impatient = OmeClient(adapter.endpoint, adapter.identity, timeout=0.1)
    with impatient, pytest.raises(UnavailableError, match="DEADLINE_EXCEEDED"):
        impatient.create_claim(CLAIM)


def test_a_rate_limit_reaches_the_caller_with_its_pause(ome, adapter):
    ome.faults.rate_limit = 0
    with pytest.raises(UnavailableError, match="rate-limiting") as refused:
        adapter.create_claim(CLAIM)
    assert refused.value.retry_after == 0.1


def test_a_lost_reply_hides_a_stored_claim(ome, adapter):
    ome.faults.lose_replies = 1
    with pytest.raises(UnavailableError):
        adapter.create_claim(CLAIM)
    assert adapter.create_claim(CLAIM).duplicates == 1


def test_each_of_many_claims_gets_its_own_outcome(ome, client, adapter):
    first, junk, again = adapter.start_claims([CLAIM, b"junk", CLAIM])
    with pytest.raises(RejectedError):
        junk.result()
    assert first.result().created + again.result().created == 1
    assert bodies(client) == ["a"]
    with pytest.raises(RejectedError, match="OME takes"):
        adapter.start_claims([CLAIM, bytes(2 * MAX_REQUEST_BYTES)])
    ome.expire_grant("runtime")
    with pytest.raises(AccessError, match="osyra iam describe-signer-did"):
        adapter.start_claims([CLAIM])[0].result()


def test_a_listing_spans_pages_by_count_and_by_size(client):
    small = [claim(str(number), message_seq=number) for number in range(1100)]
    large = [claim(str(number).ljust(60_000), "large") for number in range(80)]
    imported(client, *small, *large)
    assert list(client.claims(TAG)) == small
    assert len(bodies(client, "large")) == 80


def test_stop_and_start_keep_the_port_and_data(ome, client):
    imported(client, claim("a"))
    ome.stop()
    with pytest.raises(UnavailableError):
        bodies(client)
    ome.start()
    client.close()
    assert bodies(client) == ["a"]


def test_a_port_is_not_shared(ome, tmp_path):
    second = FakeOme(tmp_path / "second", ome.port)
    with closing(second), pytest.raises(ConfigurationError, match="in use"):
        second.start()


def test_a_folder_of_another_workspace_or_a_newer_release_is_refused(tmp_path):
    FakeOme(tmp_path, workspace_id="ws_one").close()
    with pytest.raises(ConfigurationError, match="holds workspace ws_one"):
        FakeOme(tmp_path, workspace_id="ws_two")
    with closing(sqlite3.connect(tmp_path / "ome.db")) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(FormatError, match="upgrade"):
        FakeOme(tmp_path)


def issue(folder, name, extension, issuer=None):
    """Writes `name`.crt and `name`.key; gives the subject and key."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    issuer_name, issuer_key = issuer or (subject, key)
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(
        issuer_name, subject, key.public_key(), 1, now - day, now + day
    )
    certificate = builder.add_extension(extension, False).sign(issuer_key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    (folder / f"{name}.crt").write_bytes(certificate.public_bytes(pem))
    (folder / f"{name}.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return subject, key


def test_tls_needs_the_servers_own_authority(tmp_path):
    authority = issue(tmp_path, "ca", x509.BasicConstraints(True, None))
    issue(tmp_path, "stranger", x509.BasicConstraints(True, None))
    loopback = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    issue(tmp_path, "server", x509.SubjectAlternativeName([loopback]), authority)
    with FakeOme(tmp_path / "ome", tls=(tmp_path / "server.crt", tmp_path / "server.key")) as ome:

        def create(**settings):
            with OmeClient.from_env(env={**ome.env("runtime"), **settings}) as client:
                return client.create_claim(CLAIM)

        for settings in (
            {},
            {"OSYRA_OME_CA_FILE": str(tmp_path / "stranger.crt")},
            {"OSYRA_OME_ENDPOINT": f"127.0.0.1:{ome.port}"},
        ):
            with pytest.raises(UnavailableError):
                create(**settings)
        assert create(OSYRA_OME_CA_FILE=str(tmp_path / "ca.crt")).created == 1


@pytest.mark.parametrize("order", ["12", "21"])
def test_of_duplicates_the_earliest_checkpoints_stays(client, adapter, order):
    for checkpoint_id in order:
        adapter.create_claim(encode(claim("hi", checkpoint_id=checkpoint_id)))
    assert [each["metadata"]["checkpoint_id"] for each in client.claims(TAG)] == ["1"]
