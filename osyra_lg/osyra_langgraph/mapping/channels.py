"""Values of the channels that a checkpoint holds only in part: deltas and transcripts."""

import copy
from typing import Any

from osyra_langgraph.errors import UnreadableError
from osyra_langgraph.mapping.options import MappingOptions, Reducer
from osyra_langgraph.mapping.serialized import OVERWRITE

# LangGraph's classes are told by name: they are private, slow to import and absent in old releases.
SNAPSHOTS = ("_DeltaSnapshot", "DeltaSnapshot")
TRANSCRIPT_REF = "_TranscriptRef"
TRANSCRIPT_WRITE = "_TranscriptWrite"


def after_overwrite(writes: list[Any]) -> tuple[bool, Any, list[Any]]:
    """Whether a write replaces the whole value, the last such value, and the writes after it."""
    for index in reversed(range(len(writes))):
        write, rest = writes[index], writes[index + 1 :]
        if type(write).__name__ == "Overwrite":
            return True, write.value, rest
        if isinstance(write, dict):
            if write.keys() == {OVERWRITE}:
                return True, write[OVERWRITE], rest
            if write.get("type") == OVERWRITE and "value" in write:
                return True, write["value"], rest
    return False, None, writes


def reducer_of(channel: str, options: MappingOptions) -> Reducer | None:
    return options.reducers.get(channel) or (_merge_files if channel == "files" else None)


def reduce(channel: str, reducer: Reducer, value: Any, writes: list[Any]) -> Any:
    if not writes:
        return value
    if value is None:
        first = writes[0]
        value = {} if isinstance(first, dict) and "content" not in first else []
    try:
        return reducer(copy.copy(value), writes)
    except Exception as error:
        raise UnreadableError(f"the reducer of {channel!r} failed: {error!r}") from error


def _merge_files(files: Any, writes: list[Any]) -> Any:
    """deepagents' `files`: each write maps paths to content, or to None to delete."""
    merged = dict(files)
    for write in writes:
        merged |= write
    return {path: content for path, content in merged.items() if content is not None}
