"""What a checkpoint holds: its messages and custom state, safe from later changes."""

from collections import deque
from collections.abc import Collection, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from osyra_langgraph.errors import UnreadableError
from osyra_langgraph.mapping import channels
from osyra_langgraph.mapping.checkpoint import FROM_PARENT, Address, Checkpoint
from osyra_langgraph.mapping.conversation import (
    EMPTY,
    Conversation,
    apply_writes,
    read_conversation,
)
from osyra_langgraph.mapping.messages import epoch_ms
from osyra_langgraph.mapping.options import MappingOptions
from osyra_langgraph.mapping.state import UNKNOWN_FIELD, Field, read_field
from osyra_langgraph.mapping.unnamed import UNNAMED_CHANNELS, conversation_in

_UNKNOWN: Any = object()


class MissingParentError(UnreadableError):
    """A value builds on the parent checkpoint, which is not at hand."""


class MissingValueError(UnreadableError):
    """A checkpoint names a version of its messages, and the store has lost that."""

    def __init__(self, channel: str) -> None:
        super().__init__(channel)
        self.channel = channel

    def __str__(self) -> str:
        return f"channel {self.channel!r} has a version but no stored value"


@dataclass(slots=True)
class View:
    ns: str
    id: str
    parent_id: str | None
    enclosing: Address | None
    ts: str
    step: int | None
    source: str | None
    delta_channels: frozenset[str]
    messages_channel: str | None = None
    messages_version: Any = None
    conversation: Conversation = EMPTY
    fields: dict[str, Field] = field(default_factory=dict)
    # Whole values that a child's writes or transcript entries will build on.
    carried: dict[str, Any] = field(default_factory=dict)
    # A message was changed in place, and only the store can tell whether it holds the change.
    is_in_doubt: bool = False
    # The keys inside an unnamed channel that hold messages. Only the walker fills them in.
    inner_keys: Collection[str] = ()

    @property
    def observed_at(self) -> int:
        return epoch_ms(self.ts) or 0

    @property
    def assumes_reducer(self) -> bool:
        name = self.messages_channel
        return name in self.delta_channels and name not in self.carried

    @property
    def is_empty(self) -> bool:
        return not self.conversation.messages and not self.fields


def view_of(
    checkpoint: Checkpoint,
    parent: View | None,
    options: MappingOptions,
    similar: View | None = None,
) -> View:
    """`similar` only saves work: what it already holds is not read again."""
    step, source = checkpoint.metadata.get("step"), checkpoint.metadata.get("source")
    view = View(
        checkpoint.ns,
        checkpoint.id,
        checkpoint.parent_id,
        checkpoint.enclosing,
        checkpoint.ts,
        step if type(step) is int else None,
        source if type(source) is str else None,
        _delta_channels(checkpoint, parent),
    )
    known = similar if similar and (parent is None or parent.is_empty) else parent
    view.messages_channel = _messages_channel(view, checkpoint, options)
    if view.messages_channel:
        view.messages_version = checkpoint.versions.get(view.messages_channel)
        view.conversation = _conversation(view, checkpoint, parent, known, options)
    if options.include_custom_state:
        _read_fields(view, checkpoint, parent, known, options)
    return view


def starts_subgraph(view: View, parent: View | None) -> bool:
    """Whether `view` is best described by how it differs from its enclosing checkpoint."""
    return bool(view.enclosing) and not view.is_empty and (parent is None or parent.is_empty)


def message_items(view: View, values: Mapping[str, Any], messages_key: str) -> list[Any] | None:
    """A copy of the list as it is now, if the checkpoint holds it whole."""
    name = view.messages_channel or ""
    value: Any = values.get(name)
    if name in UNNAMED_CHANNELS:
        return conversation_in(value, messages_key)
    if type(value) is not list:
        value = _unwrapped(value)
    return list(value) if type(value) in (list, tuple, deque) else None


def contradicts_reducer(view: View, parent: View, writes: list[Any]) -> bool:
    """Whether a snapshot has other messages than the assumed reducer makes of its step's writes."""
    if channels.after_overwrite(writes)[0]:
        return False
    replayed = apply_writes(parent.conversation, writes)
    expected, found = ([m.id for m in each.messages] for each in (replayed, view.conversation))
    # A concurrent run can leave writes that the graph never saw, so extra messages prove nothing.
    remaining = iter(expected)
    fits = expected[:1] == found[:1] and all(message_id in remaining for message_id in found)
    return not fits and None not in expected


def _delta_channels(checkpoint: Checkpoint, parent: View | None) -> frozenset[str]:
    names = parent.delta_channels if parent else frozenset()
    if counted := checkpoint.metadata.get("counters_since_delta_snapshot"):
        names = names.union(counted)
    for name, value in checkpoint.values.items():
        if isinstance(value, tuple) and type(value).__name__ in channels.SNAPSHOTS:
            names |= {name}
    return names


def _messages_channel(view: View, checkpoint: Checkpoint, options: MappingOptions) -> str | None:
    for name in (options.messages_key, "messages"):
        if name in checkpoint.values or name in checkpoint.versions:
            return name
    for name in UNNAMED_CHANNELS:
        if name in view.delta_channels and name in checkpoint.versions:
            return name
        if conversation_in(checkpoint.values.get(name), options.messages_key) is not None:
            return name
    return None


def _conversation(
    view: View,
    checkpoint: Checkpoint,
    parent: View | None,
    known: View | None,
    options: MappingOptions,
) -> Conversation:
    name = view.messages_channel or ""
    earlier = known.conversation if known else EMPTY
    stored = checkpoint.values.get(name)
    items = conversation_in(stored, options.messages_key) if name in UNNAMED_CHANNELS else stored
    if type(items) is list and name not in options.reducers:
        return read_conversation(items, earlier, checkpoint.live)
    if name in checkpoint.values or name in options.reducers:
        return _read_list(
            name, _value(name, view, checkpoint, parent, options), earlier, checkpoint
        )
    if name not in view.delta_channels:
        raise MissingValueError(name)
    seed, writes = checkpoint.recover(name)
    overwritten, value, writes = channels.after_overwrite(writes)
    if overwritten or seed is not FROM_PARENT:
        start = _read_list(name, value if overwritten else _unwrapped(seed), earlier, checkpoint)
    elif parent:
        start = parent.conversation if parent.messages_channel == name else EMPTY
    else:
        raise MissingParentError(f"delta channel {name!r} builds on a checkpoint that is missing")
    return apply_writes(start, writes, checkpoint.live)


def _read_list(
    name: str, value: Any, earlier: Conversation, checkpoint: Checkpoint
) -> Conversation:
    if value is None:
        return EMPTY
    if type(value) is not list:
        if not isinstance(value, list | tuple) and type(value).__name__ != "deque":
            raise UnreadableError(
                f"channel {name!r} holds a {type(value).__name__}, not a list of messages"
            )
        value = list(value)
    return read_conversation(value, earlier, checkpoint.live)


def _read_fields(
    view: View,
    checkpoint: Checkpoint,
    parent: View | None,
    known: View | None,
    options: MappingOptions,
) -> None:
    earlier = known.fields if known else {}
    names: Collection[str] = checkpoint.values
    if view.delta_channels:
        names = {*names, *view.delta_channels.intersection(checkpoint.versions)}
    for name in names:
        if name == view.messages_channel or checkpoint.is_internal(name):
            continue
        value = _value(name, view, checkpoint, parent, options)
        if value is _UNKNOWN:
            view.fields[name] = UNKNOWN_FIELD
        else:
            view.fields[name] = read_field(value, checkpoint.versions.get(name), earlier.get(name))


def _value(
    name: str, view: View, checkpoint: Checkpoint, parent: View | None, options: MappingOptions
) -> Any:
    if name not in checkpoint.values:
        value = _replayed(name, checkpoint, parent, options)
    else:
        value = checkpoint.values[name]
        kind = type(value).__name__
        if kind == channels.TRANSCRIPT_WRITE:
            kept = _carried(name, parent)[: value.base] if value.base else []
            value = kept + [entry.value for entry in value.entries]
        elif kind == channels.TRANSCRIPT_REF:
            value = _detached(checkpoint.recover(name).seed, checkpoint)
        elif name in options.reducers or (
            name in view.delta_channels and channels.reducer_of(name, options)
        ):
            value = _detached(_unwrapped(value), checkpoint)
        else:
            return _unwrapped(value)
    view.carried[name] = value
    return value


def _replayed(
    name: str, checkpoint: Checkpoint, parent: View | None, options: MappingOptions
) -> Any:
    reducer = channels.reducer_of(name, options)
    if reducer is None:
        return _UNKNOWN
    seed, writes = checkpoint.recover(name)
    overwritten, value, writes = channels.after_overwrite(writes)
    if not overwritten and seed is FROM_PARENT:
        value = _carried(name, parent)
    elif not overwritten:
        value = _detached(_unwrapped(seed), checkpoint)
    if name in options.reducers:
        return channels.reduce(name, reducer, value, writes)
    # A reducer that was only assumed from the channel's name must not cost the messages.
    fits = all(isinstance(part, dict) for part in (value or {}, *writes))
    return channels.reduce(name, reducer, value or {}, writes) if fits else _UNKNOWN


def _carried(name: str, parent: View | None) -> Any:
    if parent is None:
        raise MissingParentError(f"channel {name!r} builds on a checkpoint that is missing")
    if name in parent.carried:
        return parent.carried[name]
    # The channel was an ordinary one until now, or empty.
    return parent.fields[name].value if name in parent.fields else None


def _unwrapped(value: Any) -> Any:
    return value.value if type(value).__name__ in channels.SNAPSHOTS else value


def _detached(value: Any, checkpoint: Checkpoint) -> Any:
    return deepcopy(value) if checkpoint.live else value
