"""Ed25519 signers, and what exactly they sign."""

import os
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from osyra_langgraph.errors import ConfigurationError, SigningError
from osyra_langgraph.ome.model import digest, encode

# At 20 ms a request, this stays under KMS's default quota of 1,000 a second.
_KMS_REQUESTS_AT_ONCE = 16
_SHORTEST_KEY_TEXT = 40


@runtime_checkable
class Signer(Protocol):
    @property
    def public_key(self) -> bytes:
        """The 32 raw bytes."""

    def sign(self, message: bytes) -> bytes: ...


class KeySigner:
    """Signs with a private key in this process."""

    def __init__(self, key: Ed25519PrivateKey) -> None:
        self._key = key
        self.public_key = key.public_key().public_bytes_raw()

    @classmethod
    def from_file(cls, path: Path) -> "KeySigner":
        try:
            key = serialization.load_pem_private_key(path.read_bytes(), password=None)
        except OSError as error:
            # Base64 and hex have no dot.
            may_be_key = len(str(path)) >= _SHORTEST_KEY_TEXT and "." not in str(path)
            shown = "(give a PEM file's path, not the key itself)" if may_be_key else path
            raise ConfigurationError(f"Cannot read signer key {shown}: {error.strerror}.") from None
        except (ValueError, TypeError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise ConfigurationError(
                f"Signer key {path} is not an unencrypted Ed25519 private key in PEM form."
            )
        return cls(key)

    def sign(self, message: bytes) -> bytes:
        return self._key.sign(message)


class KmsSigner:
    """Signs with an `ECC_NIST_EDWARDS25519` key in AWS KMS."""

    def __init__(self, arn: str, client: Any = None) -> None:
        self._arn = arn
        # A forked child must not share its parent's connections.
        self._client_for = cache(lambda _process_id: client or _kms_client(arn))
        kms = self._client_for(os.getpid())
        try:
            described = kms.get_public_key(KeyId=arn)
        except Exception as error:
            raise ConfigurationError(f"Cannot use KMS key {arn}: {error}") from error
        key = serialization.load_der_public_key(described["PublicKey"])
        if not isinstance(key, Ed25519PublicKey):
            raise ConfigurationError(f"KMS key {arn} is not of type ECC_NIST_EDWARDS25519.")
        self.public_key = key.public_bytes_raw()

    def sign(self, message: bytes) -> bytes:
        try:
            reply = self._client_for(os.getpid()).sign(
                KeyId=self._arn,
                Message=message,
                MessageType="RAW",
                SigningAlgorithm="ED25519_SHA_512",
            )
        except Exception as error:
            raise SigningError(f"KMS key {self._arn} did not sign: {error}") from error
        return bytes(reply["Signature"])

    def sign_concurrently(self, messages: Sequence[bytes]) -> list[bytes]:
        signatures, failures = [b""] * len(messages), list[SigningError]()

        def sign_share(first: int) -> None:
            try:
                for index in range(first, len(messages), _KMS_REQUESTS_AT_ONCE):
                    signatures[index] = self.sign(messages[index])
            except SigningError as error:
                failures.append(error)

        # Not an executor: Python would wait for its threads at exit, however long KMS stalls.
        threads = [
            threading.Thread(target=sign_share, args=(first,), name="osyra-kms", daemon=True)
            for first in range(min(len(messages), _KMS_REQUESTS_AT_ONCE))
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        if failures:
            raise failures[0]
        return signatures


def _kms_client(arn: str) -> Any:
    parts = arn.split(":")
    if len(parts) != 6 or parts[2] != "kms" or not parts[3]:
        raise ConfigurationError(f"{arn} is not the ARN of a KMS key.")
    try:
        import boto3
        from botocore.config import Config
    except ImportError:
        raise ConfigurationError("A KMS signer needs the `kms` extra of osyra-langgraph.") from None
    config = Config(
        connect_timeout=5,
        read_timeout=5,
        retries={"mode": "standard"},
        max_pool_connections=_KMS_REQUESTS_AT_ONCE,
    )
    return boto3.Session().client("kms", region_name=parts[3], config=config)


def load_signer(source: Signer | str | Path) -> Signer:
    """A signer that is known to work, from an object, a PEM file's path or a KMS key's ARN."""
    if isinstance(source, str) and "PRIVATE KEY" in source:
        raise ConfigurationError("The signer key must be the path of a PEM file, not its text.")
    if isinstance(source, str) and source.startswith("arn:"):
        source = KmsSigner(source)
    elif isinstance(source, str | Path):
        source = KeySigner.from_file(Path(source).expanduser())
    probe = statement("probe")
    try:
        works = is_valid(source.public_key, source.sign(probe), probe)
    except Exception as error:
        raise ConfigurationError(f"The signer cannot sign: {error}") from error
    if not works:
        raise ConfigurationError("The signer's signatures do not match its public key.")
    return source


def sign_all(signer: Signer, messages: Sequence[bytes]) -> list[bytes]:
    # Only KMS is asked for several at a time: an application's signer may not be thread-safe.
    if isinstance(signer, KmsSigner) and len(messages) > 1:
        return signer.sign_concurrently(messages)
    try:
        return list(map(signer.sign, messages))
    except SigningError:
        raise
    except Exception as error:
        raise SigningError(f"The signer did not sign: {error!r}") from error


def statement(purpose: str, *parts: object) -> bytes:
    """The bytes to sign: short enough for KMS, and useless for any other purpose."""
    return f"osyra-ome/v1/{purpose}:".encode() + digest(encode(parts))


def is_valid(public_key: bytes, signature: bytes, message: bytes) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(public_key).verify(signature, message)
    except (InvalidSignature, ValueError):
        return False
    return True
