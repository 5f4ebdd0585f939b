"""Mirror LangGraph conversations into OSYRA Memory."""

from typing import TYPE_CHECKING, Any

from osyra_langgraph.errors import ConfigurationError, DeliveryError, OsyraError

if TYPE_CHECKING:
    from osyra_langgraph.adapter.saver import OsyraCheckpointSaver

__all__ = ["ConfigurationError", "DeliveryError", "OsyraCheckpointSaver", "OsyraError"]


def __getattr__(name: str) -> Any:
    # Importing LangGraph takes most of a second, and most commands never need it.
    if name == "OsyraCheckpointSaver":
        from osyra_langgraph.compat import require_supported

        require_supported()
        from osyra_langgraph.adapter.saver import OsyraCheckpointSaver

        return OsyraCheckpointSaver
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
