"""Finds a conversation in a value that no channel name marks as one.

The answer depends on the value alone, as it is stored, so that every reader gives the same.
"""

from collections import deque
from collections.abc import Mapping
from typing import Any

from osyra_langgraph.mapping.messages import KINDS, fields_of
from osyra_langgraph.mapping.values import as_stored

# Each holds the whole state: of a graph without a schema of fields, and of an `@entrypoint`.
UNNAMED_CHANNELS = ("__root__", "__previous__")


def conversation_in(state: Any, messages_key: str) -> list[Any] | None:
    """The state's field for messages, or else the state itself if it looks like them."""
    for key in (messages_key, "messages"):
        fields = as_stored(state) if hasattr(state, key) else state
        if isinstance(fields, dict) and key in fields:
            return list(fields[key]) if _is_list(fields[key]) else None
    return list(state) if looks_like_messages(state) else None


def keys_with_messages(values: Mapping[str, Any]) -> list[str]:
    """Those in an unnamed channel that could be given as `messages_key`."""
    states = (getattr(state, "__dict__", state) for state in map(values.get, UNNAMED_CHANNELS))
    fields = (field for state in states if isinstance(state, dict) for field in state.items())
    return [str(key) for key, value in fields if looks_like_messages(value)]


def looks_like_messages(value: Any) -> bool:
    """One sure message is enough, or an odd one would cost all the rest."""
    return _is_list(value) and any(map(_is_surely_a_message, value))


def _is_list(value: Any) -> bool:
    return isinstance(value, list) or type(value) in (tuple, deque)


def _is_surely_a_message(item: Any) -> bool:
    if hasattr(item, "content"):
        if type(item).__module__.startswith("langchain_core.messages"):
            return True
        item = as_stored(item)
    if type(item) in (list, tuple):
        return len(item) == 2 and _is_speaker(item[0]) and isinstance(item[1], str | list)
    if not isinstance(item, dict) or "content" not in (fields := fields_of(item)):
        return False
    is_langchains = "response_metadata" in fields
    return is_langchains or isinstance(fields.get("role"), str) or _is_speaker(fields.get("type"))


def _is_speaker(name: Any) -> bool:
    return isinstance(name, str) and name in KINDS
