"""Who we are and where OME is, from arguments or the environment."""

import ipaddress
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from osyra_langgraph.errors import ConfigurationError
from osyra_langgraph.ome.signing import Signer, load_signer

Environment = Mapping[str, str]


@dataclass(frozen=True)
class Identity:
    workspace_id: str
    signer_did: str
    signer: Signer = field(repr=False)

    @classmethod
    def resolve(
        cls,
        workspace_id: str | None = None,
        signer_did: str | None = None,
        signer: Signer | str | Path | None = None,
        env: Environment = os.environ,
    ) -> "Identity":
        """Whatever is not given comes from `env`."""
        workspace_id = workspace_id or _required(env, "OSYRA_WORKSPACE_ID", "workspace")
        signer_did = signer_did or _required(env, "OSYRA_SIGNER_DID", "signer DID")
        if not re.fullmatch(r"did:\w+:\S+", signer_did.strip()):
            raise ConfigurationError(
                "The signer DID must look like did:osyra:ws:<workspace>:signer:<name>."
            )
        if signer is None:
            signer = _required(env, "OSYRA_SIGNER_KEY", "signer key")
        return cls(workspace_id.strip(), signer_did.strip(), load_signer(signer))


@dataclass(frozen=True)
class Endpoint:
    target: str
    tls: bool
    ca_certificates: bytes | None = field(default=None, repr=False)

    @classmethod
    def find(
        cls,
        address: str | None = None,
        ca_file: str | Path | None = None,
        env: Environment = os.environ,
    ) -> "Endpoint | None":
        """None when neither the arguments nor `env` name one: there is no default."""
        address = address or setting(env, "OSYRA_OME_ENDPOINT") or _regional_address(env)
        if not address:
            return None
        ca_file = ca_file or setting(env, "OSYRA_OME_CA_FILE")
        return cls._parse(address.strip(), _read_ca(Path(ca_file)) if ca_file else None)

    @classmethod
    def resolve(
        cls,
        address: str | None = None,
        ca_file: str | Path | None = None,
        env: Environment = os.environ,
    ) -> "Endpoint":
        if endpoint := cls.find(address, ca_file, env):
            return endpoint
        raise ConfigurationError("No OME endpoint: set OSYRA_OME_ENDPOINT or OSYRA_REGION.")

    @classmethod
    def _parse(cls, address: str, ca_certificates: bytes | None) -> "Endpoint":
        malformed = ConfigurationError("The OME endpoint must have the form host:port.")
        try:
            url = urlsplit(address if "://" in address else f"//{address}")
            host, port = url.hostname, url.port or (443 if url.scheme == "https" else None)
        except ValueError:
            raise malformed from None
        if not host or not port or url.username or url.path.strip("/"):
            raise malformed
        loopback = _is_loopback(host)
        if url.scheme == "http" and not loopback:
            raise ConfigurationError(
                f"{host} is not on loopback, so TLS is required: drop http://."
            )
        tls = not loopback or url.scheme == "https" or ca_certificates is not None
        return cls(f"[{host}]:{port}" if ":" in host else f"{host}:{port}", tls, ca_certificates)


def setting(env: Environment, name: str) -> str:
    return env.get(name, "").strip()


def _required(env: Environment, name: str, what: str) -> str:
    if value := setting(env, name):
        return value
    raise ConfigurationError(f"No {what}: set {name}.")


def _regional_address(env: Environment) -> str | None:
    region = setting(env, "OSYRA_REGION").lower()
    if region and not re.fullmatch(r"[a-z0-9-]+", region):
        raise ConfigurationError("OSYRA_REGION may hold only letters, digits and hyphens.")
    return f"ome.{region}.osyra.ai:443" if region else None


def _read_ca(path: Path) -> bytes:
    try:
        certificates = path.expanduser().read_bytes()
    except OSError as error:
        raise ConfigurationError(f"Cannot read CA file {path}: {error.strerror}.") from None
    if b"BEGIN CERTIFICATE" not in certificates:
        raise ConfigurationError(f"CA file {path} holds no PEM certificate.")
    return certificates


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
