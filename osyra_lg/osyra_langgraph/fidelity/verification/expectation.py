"""What each stored checkpoint should give, from LangGraph's own decoding and the oracle."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from osyra_langgraph.backfill.stores.base import Link, StoredThread
from osyra_langgraph.errors import UnreadableError
from osyra_langgraph.fidelity import oracle
from osyra_langgraph.mapping.checkpoint import FROM_PARENT, Address, Checkpoint
from osyra_langgraph.mapping.options import MappingOptions
from osyra_langgraph.mapping.values import same_items

# A checkpoint without children is of use only to the subgraphs that it started.
_HEADS_KEPT = 64


@dataclass
class ExpectedCheckpoint:
    link: Link
    ts: str = ""
    messages: list[oracle.Expected] = field(default_factory=list)
    # The positions of the messages that its parent lacks.
    added: frozenset[int] = frozenset()
    unreadable: str | None = None
    # Its list is a replay of writes whose beginning is no longer in the store.
    is_cut_off: bool = False


@dataclass
class _Ancestor:
    expected: ExpectedCheckpoint
    is_delta: bool = False
    items: list[Any] = field(default_factory=list)
    read: list[oracle.Message] = field(default_factory=list)


def expected_checkpoints(
    thread: StoredThread, options: MappingOptions
) -> Iterator[ExpectedCheckpoint]:
    """Oldest first, holding on to only those that later ones build on."""
    children = Counter((link.ns, link.parent_id) for link in thread.links)
    ancestors: dict[Address, _Ancestor] = {}
    heads: dict[Address, list[oracle.Expected]] = {}
    for link in thread.links:
        parent_address = (link.ns, link.parent_id or "")
        try:
            checkpoint = thread.load(link)
            outer = checkpoint.enclosing or ("", "")
            around = ancestors[outer].expected.messages if outer in ancestors else heads.get(outer)
            current = _read(link, checkpoint, ancestors.get(parent_address), around or [], options)
        except UnreadableError as error:
            current = _Ancestor(ExpectedCheckpoint(link, unreadable=str(error)))
        yield current.expected
        children[parent_address] -= 1
        if not children[parent_address]:
            ancestors.pop(parent_address, None)
        if children[link[:2]]:
            ancestors[link[:2]] = current
        else:
            heads[link[:2]] = current.expected.messages
            if len(heads) > _HEADS_KEPT:
                del heads[next(iter(heads))]


def _read(
    link: Link,
    checkpoint: Checkpoint,
    parent: _Ancestor | None,
    enclosing: list[oracle.Expected],
    options: MappingOptions,
) -> _Ancestor:
    names = [*checkpoint.values, *checkpoint.versions]
    channel = oracle.message_channel(checkpoint.values, names, options.messages_key)
    current = _Ancestor(ExpectedCheckpoint(link, checkpoint.ts))
    if channel is None:
        return current
    current.is_delta = _is_delta(channel, checkpoint, parent, options)
    if channel in checkpoint.values:
        current.items = _stored_list(channel, checkpoint, options.messages_key)
    elif not current.is_delta:
        raise UnreadableError(f"channel {channel!r} has a version but no stored value")
    elif parent is None or parent.expected.is_cut_off:
        current.expected.is_cut_off = True
    elif parent.expected.unreadable:
        raise UnreadableError(f"channel {channel!r} builds on an unreadable checkpoint")
    else:
        current.items = _replayed(channel, checkpoint, parent.items, options)
    before = parent.expected.messages if parent else []
    # An application's reducer may change a message in place.
    is_stable = channel not in options.reducers
    if parent and is_stable and same_items(current.items[: len(parent.items)], parent.items):
        current.read = parent.read.copy()
    known = len(current.read)
    current.read += map(oracle.read, current.items[known:])
    messages = oracle.expect(current.read, link, before, () if before else enclosing)
    current.expected.messages = messages
    rest = {seq: id(messages[seq]) for seq in range(known, len(messages))}
    kept = set(rest.values()).intersection(map(id, before)) if rest else ()
    current.expected.added = frozenset(seq for seq in rest if rest[seq] not in kept)
    return current


def _is_delta(
    channel: str, checkpoint: Checkpoint, parent: _Ancestor | None, options: MappingOptions
) -> bool:
    return (
        bool(parent and parent.is_delta)
        or channel in options.reducers
        or channel in (checkpoint.metadata.get("counters_since_delta_snapshot") or ())
        or type(checkpoint.values.get(channel)).__name__ == "_DeltaSnapshot"
    )


def _stored_list(channel: str, checkpoint: Checkpoint, key: str) -> list[Any]:
    value = oracle.message_value(checkpoint.values, channel, key)
    kind = type(value).__name__
    if kind == "_DeltaSnapshot":
        value = value.value
    elif kind == "_TranscriptRef":
        value = checkpoint.recover(channel).seed
    if value is not None and not isinstance(value, list | tuple) and kind != "deque":
        raise UnreadableError(f"channel {channel!r} holds a {kind}, not a list of messages")
    return list(value or ())


def _replayed(
    channel: str, checkpoint: Checkpoint, before: list[Any], options: MappingOptions
) -> list[Any]:
    from langgraph.channels.delta import DeltaChannel
    from langgraph.graph.message import _messages_delta_reducer

    seed, writes = checkpoint.recover(channel)
    reducer: Any = options.reducers.get(channel, _messages_delta_reducer)
    delta: Any = DeltaChannel(reducer, list)
    delta = delta.from_checkpoint(before.copy() if seed is FROM_PARENT else seed)
    try:
        delta.replay_writes([("", channel, write) for write in writes])
        return list(delta.get())
    except Exception as error:
        cause = f"the reducer of {channel!r} failed; name the right one with --reducer: {error!r}"
        raise UnreadableError(cause) from error
