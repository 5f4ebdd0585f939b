"""The fake as a whole: its folder, its two signers and its gRPC server."""

import fcntl
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal, Self, cast

import grpc
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from osyra_fake_ome import access
from osyra_fake_ome.database import Database
from osyra_fake_ome.faults import Faults
from osyra_fake_ome.servicer import Servicer
from osyra_langgraph.errors import ConfigurationError
from osyra_langgraph.files import private_folder, private_opener, write_private
from osyra_langgraph.ome.client import SIZE_LIMITS, OmeClient
from osyra_langgraph.ome.ome_pb2_grpc import add_OmeServicer_to_server
from osyra_langgraph.ome.signing import KeySigner

DEFAULT_WORKSPACE = "ws_abc123"
Role = Literal["runtime", "migration"]
_SIGNERS: dict[Role, tuple[str, list[str]]] = {
    "runtime": ("agent-langgraph-prod", [access.CREATE]),
    "migration": ("migration", [access.IMPORT, access.READ, access.TOMBSTONE]),
}


class FakeOme:
    """Serves on loopback from `start` to `stop`, and again on the same port after that."""

    def __init__(
        self,
        data: Path,
        port: int = 0,
        workspace_id: str | None = None,
        tls: tuple[Path, Path] | None = None,
    ) -> None:
        """`tls` is a PEM certificate chain and its key."""
        self.data = private_folder(data.absolute())
        self.port = port
        self.faults = Faults()
        self._tls = tls
        self._server: grpc.Server | None = None
        self._folder_lock = open(self.data / "lock", "wb", opener=private_opener)  # noqa: SIM115
        try:
            self._open_folder(workspace_id)
        except BaseException:
            self._folder_lock.close()
            raise
        self.servicer = Servicer(self.database, self.gatekeeper, self.faults)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def endpoint(self) -> str:
        return f"{'https://' if self._tls else ''}127.0.0.1:{self.port}"

    def did(self, role: Role) -> str:
        return f"did:osyra:ws:{self.workspace_id.removeprefix('ws_')}:signer:{_SIGNERS[role][0]}"

    def env(self, role: Role) -> dict[str, str]:
        return {
            "OSYRA_WORKSPACE_ID": self.workspace_id,
            "OSYRA_SIGNER_DID": self.did(role),
            "OSYRA_SIGNER_KEY": str(self._key_file(role)),
            "OSYRA_OME_ENDPOINT": self.endpoint,
        }

    def client(self, role: Role = "migration") -> OmeClient:
        return OmeClient.from_env(env=self.env(role))

    def start(self) -> None:
        if self._server:
            return
        # With port reuse, gRPC would let two servers share a port and split the calls.
        self._workers = ThreadPoolExecutor(8, "fake-ome")
        server = grpc.server(self._workers, options=(*SIZE_LIMITS, ("grpc.so_reuseport", 0)))
        cast(Any, add_OmeServicer_to_server)(self.servicer, server)
        self.port = self._listen(server, f"127.0.0.1:{self.port}")
        server.start()
        self._server = server
        for role in _SIGNERS:
            lines = (
                f"export {name}={shlex.quote(value)}\n" for name, value in self.env(role).items()
            )
            write_private(self.data / f"{role}.env", "".join(lines).encode())

    def stop(self) -> None:
        if self._server:
            self._server.stop(grace=None).wait()
            self._workers.shutdown()
            self._server = None

    def close(self) -> None:
        self.stop()
        self.database.close()
        self._folder_lock.close()

    def expire_grant(self, role: Role) -> None:
        self.gatekeeper.set_expiry(self.did(role), 0)

    def renew_grant(self, role: Role) -> None:
        self.gatekeeper.set_expiry(self.did(role), access.GRANT_DAYS)

    def _open_folder(self, workspace_id: str | None) -> None:
        try:
            fcntl.lockf(self._folder_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            raise ConfigurationError(f"Another fake OME is using {self.data}.") from None
        self.database = Database(self.data / "ome.db")
        with self.database.transaction() as db:
            (stored,) = db.execute("SELECT max(workspace) FROM signers").fetchone()
        if stored and workspace_id not in (None, stored):
            raise ConfigurationError(f"{self.data} holds workspace {stored}, not {workspace_id}.")
        self.workspace_id: str = stored or workspace_id or DEFAULT_WORKSPACE
        self.gatekeeper = access.Gatekeeper(self.database)
        for role, (_, scopes) in _SIGNERS.items():
            # The env files mean "ready", so those of an earlier run must go.
            (self.data / f"{role}.env").unlink(missing_ok=True)
            key = _signer(self._key_file(role)).public_key
            self.gatekeeper.register(self.did(role), self.workspace_id, key, scopes)
        # Or a folder older than a grant could never be read again.
        self.renew_grant("migration")

    def _key_file(self, role: Role) -> Path:
        return self.data / f"{role}.pem"

    def _listen(self, server: grpc.Server, address: str) -> int:
        try:
            if self._tls is None:
                return server.add_insecure_port(address)
            chain, key = (path.read_bytes() for path in self._tls)
            return server.add_secure_port(address, grpc.ssl_server_credentials([(key, chain)]))
        except RuntimeError:
            doubt = ", or are the certificate and key unusable" if self._tls else ""
            raise ConfigurationError(f"Cannot listen on {address}; is it in use{doubt}?") from None


def _signer(path: Path) -> KeySigner:
    if not path.exists():
        pem = Ed25519PrivateKey.generate().private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        write_private(path, pem)
    return KeySigner.from_file(path)
