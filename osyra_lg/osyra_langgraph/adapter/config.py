"""An adapter's settings, checked once."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from platformdirs import user_state_path

from osyra_langgraph.errors import ConfigurationError
from osyra_langgraph.mapping.options import MappingOptions
from osyra_langgraph.ome.model import key_of
from osyra_langgraph.ome.settings import Endpoint, Identity

Mode = Literal["async", "sync"]
_ARGUMENT_TYPES: dict[str, tuple[Any, tuple[str, ...]]] = {
    "text": (str, ("deployment_id", "tag_format", "messages_key")),
    "text or None": (str | None, ("workspace_id", "signer_did", "endpoint")),
    "a path or None": (str | PathLike | None, ("ca_file", "buffer_dir")),
    "a number": (Real, ("sync_timeout", "buffer_size", "max_message_len")),
    "True or False": (int, ("include_custom_state",)),
    "a mapping or None": (Mapping | None, ("reducers",)),
}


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
        if self.mode == "sync" and not self.sync_timeout > 0:
            raise ConfigurationError("sync_timeout must be above 0.")

    @property
    def buffer_dir(self) -> Path:
        """One for each workspace, deployment and signer, so that none sends another's claims."""
        who = self.identity.workspace_id, self.deployment_id, self.identity.signer_did
        return self.buffer_root / key_of(*who)


def check_types(arguments: Mapping[str, Any]) -> None:
    """Settings often come from the environment, as None or as text; and "false" is true."""
    for wanted, (kind, names) in _ARGUMENT_TYPES.items():
        for name in names:
            if not isinstance(value := arguments[name], kind):
                raise ConfigurationError(f"{name} must be {wanted}, not {type(value).__name__}.")
    if not all(map(callable, (arguments["reducers"] or {}).values())):
        raise ConfigurationError("reducers must map each channel to a function.")


def buffer_root(chosen: str | Path | None) -> Path:
    return Path(chosen).expanduser().absolute() if chosen else user_state_path("osyra-langgraph")
