"""Everything that differs between the LangGraph versions we support.

Importing this module does not import LangGraph.
"""

import re
from enum import Enum
from functools import cache
from importlib import import_module, metadata
from types import SimpleNamespace
from typing import Any

from osyra_langgraph.errors import ConfigurationError

_OLDEST = "0.2.20"
_RUNTIME = "langgraph"
_CHECKPOINT = "langgraph-checkpoint"


class Feature(Enum):
    """Something that older releases lack, and the oldest release we know to have it."""

    INTERRUPT = ("interrupt() and Command", _RUNTIME, "0.2.76")
    FUNCTIONAL_API = ("the functional API", _RUNTIME, "0.2.76")
    SIBLINGS_KEPT = ("always saving a failed task's finished siblings", _RUNTIME, "0.2.76")
    SENDS_IN_CHANNEL = ("checkpoints without pending_sends", _RUNTIME, "0.5.0")
    DURABILITY = ("durability modes", _RUNTIME, "0.6.0")
    DELTA_CHANNEL = ("DeltaChannel", _RUNTIME, "1.2.0")
    TRANSCRIPT_CHANNEL = ("TranscriptChannel", _RUNTIME, "1.3.6")
    FIRST_WRITE_WINS = ("the rule that a task's first write stays", _CHECKPOINT, "2.0.16")
    CONFIG_IN_METADATA = ("config values in checkpoint metadata", _CHECKPOINT, "2.0.16")
    DELETE_THREAD = ("delete_thread", _CHECKPOINT, "2.0.25")
    VERSIONS_WITHOUT_CHANNEL = ("get_next_version without a channel", _CHECKPOINT, "2.1.0")
    COMMITTED_WRITES = ("an AsyncSqliteSaver that commits pending writes", _CHECKPOINT, "2.1.2")
    ZERO_LIMIT = ("the rule that limit=0 lists nothing", _CHECKPOINT, "4.4.2")
    LOOP_GUARD = ("the guard against sync reads on the event loop", _CHECKPOINT, "2.0.16")
    WRITE_ORDER = ("a defined order of pending writes", _CHECKPOINT, "4.4.2")

    def __init__(self, description: str, package: str, since: str) -> None:
        self.description = description
        self.package = package
        self.since = since

    @property
    def available(self) -> bool:
        return _installed_release(self.package) >= _release(self.since)

    @property
    def why_unavailable(self) -> str:
        return f"{self.package} {metadata.version(self.package)} predates {self.description}"


def require_supported() -> None:
    if _installed_release(_RUNTIME) < _release(_OLDEST):
        raise ConfigurationError(
            f"LangGraph {metadata.version(_RUNTIME)} is not supported: its savers have another "
            f"interface. Upgrade to {_OLDEST} or later."
        )


def send(node: str, argument: Any) -> Any:
    home = "langgraph.types" if Feature.INTERRUPT.available else "langgraph.constants"
    return import_module(home).Send(node, argument)


def next_version(saver: Any, current: Any, value: Any = None) -> Any:
    """What the runtime would call a channel's next version. Old savers hash the value."""
    if Feature.VERSIONS_WITHOUT_CHANNEL.available:
        return saver.get_next_version(current, None)
    return saver.get_next_version(current, SimpleNamespace(checkpoint=lambda: value))


def checkpoint_format(updated_channels: list[str]) -> dict[str, Any]:
    """The fields of a new checkpoint that depend on the runtime's format."""
    if Feature.SENDS_IN_CHANNEL.available:
        return {"v": 4, "updated_channels": updated_channels}
    return {"v": 1, "pending_sends": []}


@cache
def _installed_release(package: str) -> tuple[int, ...]:
    return _release(metadata.version(package))


def _release(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version)[:3])
