"""An adapter's settings, checked once."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from platformdirs import user_state_path

from osyra_langgraph.errors import ConfigurationError
from osyra_langgraph.mapping.options import MappingOptions
from osyra_langgraph.ome.model import key_of
from osyra_langgraph.ome.settings import Endpoint, Identity

Mode = Literal["async", "sync"]


@dataclass(frozen=True)
class AdapterConfig:
    identity: Identity
    endpoint: Endpoint
    options: MappingOptions
    mode: Mode
    sync_timeout: float
    buffer_size: int
    buffer_root: Path
    # As it was given, untrimmed: it is part of the buffer's stored name.
    deployment_id: str
    log_dir: Path | None

    def __post_init__(self) -> None:
        if self.mode not in ("async", "sync"):
            raise ConfigurationError(f"mode must be 'async' or 'sync', not {self.mode!r}.")
        if self.buffer_size < 1:
            raise ConfigurationError("buffer_size must be at least 1.")

    @property
    def buffer_dir(self) -> Path:
        """One for each workspace, deployment and signer, so that none sends another's claims."""
        who = self.identity.workspace_id, self.deployment_id, self.identity.signer_did
        return self.buffer_root / key_of(*who)


def buffer_root(chosen: str | Path | None) -> Path:
    return Path(chosen).expanduser().absolute() if chosen else user_state_path("osyra-langgraph")
