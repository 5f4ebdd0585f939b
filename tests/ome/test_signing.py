import os
import threading
from unittest.mock import Mock, patch

import boto3
import pytest
from botocore.stub import Stubber
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from osyra_langgraph.errors import ConfigurationError, SigningError
from osyra_langgraph.ome.signing import (
    KeySigner,
    KmsSigner,
    is_valid,
    load_signer,
    sign_all,
    statement,
)

ARN = "arn:aws:kms:eu-west-1:111122223333:key/test"
KEY = Ed25519PrivateKey.generate()
OTHER_KIND = ec.generate_private_key(ec.SECP256R1())
SIGN = {"KeyId": ARN, "MessageType": "RAW", "SigningAlgorithm": "ED25519_SHA_512"}


@pytest.fixture
def kms(monkeypatch):
    """The stubber of a client that has no way to reach AWS or real credentials."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    client = boto3.Session("fake", "fake", region_name="eu-west-1").client("kms")
    with Stubber(client) as stubber:
        yield stubber
        stubber.assert_no_pending_responses()


def offer_public_key(kms, key):
    der = key.public_key().public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    kms.add_response("get_public_key", {"PublicKey": der}, {"KeyId": ARN})


def pem(key, password=None):
    protection = (
        serialization.BestAvailableEncryption(password)
        if password
        else serialization.NoEncryption()
    )
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, protection
    )


def test_kms_signs_with_parameters_that_botocore_knows(kms):
    message = statement("bundle", b"x" * 100_000)
    offer_public_key(kms, KEY)
    kms.add_response("sign", {"Signature": KEY.sign(message)}, {**SIGN, "Message": message})
    signer = KmsSigner(ARN, kms.client)
    assert is_valid(signer.public_key, signer.sign(message), message)
    # The stubber checks names and types against the model, but not enumerations or maxima.
    service = kms.client.meta.service_model
    members = service.operation_model("Sign").input_shape.members
    assert SIGN["MessageType"] in members["MessageType"].enum
    assert SIGN["SigningAlgorithm"] in members["SigningAlgorithm"].enum
    assert len(message) <= members["Message"].metadata["max"]
    assert "ECC_NIST_EDWARDS25519" in service.shape_for("KeySpec").enum


def test_an_unusable_kms_key_fails_at_once(kms):
    kms.add_client_error("get_public_key", "NotFoundException")
    with pytest.raises(ConfigurationError, match="NotFoundException"):
        KmsSigner(ARN, kms.client)
    offer_public_key(kms, OTHER_KIND)
    with pytest.raises(ConfigurationError, match="ECC_NIST_EDWARDS25519"):
        KmsSigner(ARN, kms.client)
    offer_public_key(kms, KEY)
    kms.add_client_error("sign", "AccessDeniedException")
    with pytest.raises(ConfigurationError, match="AccessDeniedException"):
        load_signer(KmsSigner(ARN, kms.client))


def test_a_forked_child_gets_a_kms_client_of_its_own(kms, monkeypatch):
    connect = Mock(return_value=kms.client)
    monkeypatch.setattr("osyra_langgraph.ome.signing._kms_client", connect)
    offer_public_key(kms, KEY)
    signer = KmsSigner(ARN)
    for process_id, clients in ((os.getpid(), 1), (0, 2), (0, 2)):
        kms.add_response("sign", {"Signature": b"signed"})
        with patch("os.getpid", return_value=process_id):
            signer.sign(b"x")
        assert connect.call_count == clients


def test_kms_is_asked_for_several_signatures_at_once(kms, monkeypatch):
    def sign(Message, **_):
        all_asked.wait(30)
        return {"Signature": KEY.sign(Message)}

    messages = [bytes([number]) for number in range(8)]
    all_asked = threading.Barrier(len(messages))
    offer_public_key(kms, KEY)
    monkeypatch.setattr(kms.client, "sign", sign)
    assert sign_all(KmsSigner(ARN, kms.client), messages) == list(map(KEY.sign, messages))


def test_an_applications_signer_is_called_on_the_callers_thread_only():
    signer = Mock(sign=lambda _: threading.get_ident())
    assert sign_all(signer, [b"a", b"b"]) == [threading.get_ident()] * 2


def test_a_later_kms_failure_is_a_signing_error(kms):
    offer_public_key(kms, KEY)
    kms.add_client_error("sign", "ThrottlingException")
    kms.add_response("sign", {"Signature": b"signed"})
    with pytest.raises(SigningError, match="ThrottlingException"):
        sign_all(KmsSigner(ARN, kms.client), [b"x", b"y"])


@pytest.mark.parametrize(
    "saved",
    [pem(KEY), b"\xef\xbb\xbf" + pem(KEY).replace(b"\n", b"\r\n")],
    ids=["plain", "windows"],
)
def test_a_pem_file_signs(tmp_path, saved):
    (tmp_path / "key.pem").write_bytes(saved)
    assert load_signer(str(tmp_path / "key.pem")).sign(b"x") == KEY.sign(b"x")


@pytest.mark.parametrize(
    "saved", [b"", pem(OTHER_KIND), pem(KEY, b"pw")], ids=["empty", "ecdsa", "encrypted"]
)
def test_an_unusable_key_file_is_named(tmp_path, saved):
    (tmp_path / "key.pem").write_bytes(saved)
    with pytest.raises(ConfigurationError, match=r"key\.pem is not an unencrypted Ed25519"):
        load_signer(tmp_path / "key.pem")


@pytest.mark.parametrize(
    "text",
    [pem(KEY).decode(), pem(KEY).decode().splitlines()[1], KEY.private_bytes_raw().hex()],
    ids=["pem", "base64", "hex"],
)
def test_a_key_given_as_text_is_not_echoed(text):
    with pytest.raises(ConfigurationError, match="PEM file") as refused:
        load_signer(text)
    assert max(text.splitlines(), key=len)[-20:] not in str(refused.value)


def test_a_signer_must_match_its_public_key():
    signer = KeySigner(KEY)
    signer.public_key = Ed25519PrivateKey.generate().public_key().public_bytes_raw()
    with pytest.raises(ConfigurationError, match="do not match"):
        load_signer(signer)


def test_a_statement_depends_on_its_purpose_and_on_where_its_parts_end():
    assert len({statement("a", "x", "y"), statement("b", "x", "y"), statement("a", "xy", "")}) == 3
