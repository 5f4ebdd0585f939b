"""A checkpoint's message list, read at a cost that follows what changed since an earlier one."""

from operator import itemgetter
from typing import Any, NamedTuple

from osyra_langgraph.mapping.messages import REMOVAL, Message, read_live, read_message
from osyra_langgraph.mapping.originals import NO_ORIGINALS, Originals, comparable, frozen
from osyra_langgraph.mapping.values import equal, same_items

_REMOVE_ALL = "__remove_all__"
_MESSAGE_OVERHEAD_BYTES = 1000


class Conversation(NamedTuple):
    messages: list[Message]
    originals: Originals
    # Roughly the memory that this holds.
    size: int


EMPTY = Conversation([], NO_ORIGINALS, 0)


def read_conversation(items: list[Any], known: Conversation, live: bool) -> Conversation:
    """`live` items are objects that a running graph may go on to change."""
    messages, originals, size = known
    count = len(messages)
    if count != len(originals.copies) or not (
        originals.match(items, count) if live else same_items(items[:count], originals.copies)
    ):
        return _reread(items, known, live)
    if not (new := items[count:]):
        return known
    # Copied before they are read, so that a change in between is found the next time.
    originals = originals.extended(count, list(map(frozen, new)) if live else new, live)
    added = list(map(read_live if live else read_message, new))
    return Conversation(messages + added, originals, size + _size(added))


def still_holds(conversation: Conversation, items: list[Any]) -> bool:
    """Whether the live `items` that it was read from would read the same now."""
    messages, originals, _ = conversation
    if len(items) != len(messages):
        return False
    return originals.match(items, len(items)) or all(
        equal(comparable(item), copy) or read_live(item) == message
        for item, copy, message in zip(items, originals.copies, messages, strict=False)
    )


def read_write(write: Any, live: bool = False) -> list[Message]:
    items = write if isinstance(write, list) else [write]
    return list(map(read_live if live else read_message, items))


def apply_writes(before: Conversation, writes: list[Any], live: bool = False) -> Conversation:
    """The reducer of LangGraph's and deepagents' `DeltaChannel` for messages."""
    written = [message for write in writes for message in read_write(write, live)]
    if not written:
        return before
    touched = set(map(itemgetter(0), written))
    if _REMOVE_ALL not in touched and touched.isdisjoint(map(itemgetter(0), before.messages)):
        added = _merge([], written)
        return Conversation(before.messages + added, NO_ORIGINALS, before.size + _size(added))
    merged = _merge(before.messages, written)
    return Conversation(merged, NO_ORIGINALS, _size(merged))


def derivation(messages: list[Message], base: list[Message], same_graph: bool) -> list[range | int]:
    """`messages` as ranges of `base`, and the positions of those that are new.

    A message without an id is an old one only if it stands in its old order, in the same graph.
    """
    count = len(base)
    if messages is base and same_graph:
        return [range(count)] if count else []
    is_prefix = messages[:count] == base
    # An unnamed result that is appended again must keep its role, though its call may be gone.
    repeats = (m in base for m in messages[count:] if m.tool_call_id and m.id and not m.name)
    if is_prefix and not any(repeats) and (same_graph or None not in map(itemgetter(0), base)):
        return [*([range(count)] if count else []), *range(count, len(messages))]
    places: dict[Message, list[int]] = {}
    for place, message in enumerate(base):
        if same_graph or message.id:
            places.setdefault(message, []).append(place)
    steps: list[range | int] = []
    passed = 0
    for position, message in enumerate(messages):
        options = places.get(message, [])
        fallback = options[0] if options and message.id else None
        found = next((place for place in options if place >= passed), fallback)
        if found is None:
            steps.append(position)
            continue
        if steps and isinstance(last := steps[-1], range) and last.stop == found:
            steps[-1] = range(last.start, found + 1)
        else:
            steps.append(range(found, found + 1))
        passed = max(passed, found + 1)
    return steps


def _merge(before: list[Message], written: list[Message]) -> list[Message]:
    merged: list[Message | None] = [*before]
    places = {message.id: place for place, message in enumerate(before) if message.id}
    for message in written:
        if message.kind != REMOVAL:
            place = places.setdefault(message.id, len(merged)) if message.id else len(merged)
            merged[place : place + 1] = [message]
        elif message.id == _REMOVE_ALL:
            merged, places = [], {}
        elif message.id in places:
            merged[places.pop(message.id)] = None
    return [message for message in merged if message]


def _reread(items: list[Any], known: Conversation, live: bool) -> Conversation:
    pairs = zip(known.originals.copies, known.messages, strict=False)
    by_id = {pair[1].id: pair for pair in pairs if pair[1].id}
    copies, messages, same = [], [], equal if live else same_items
    for item in items:
        fields = comparable(item)
        message_id = fields.get("id") if type(fields) is dict else None
        pair = by_id.get(message_id) if type(message_id) is str else None
        if pair is None or not same([fields], [pair[0]]):
            pair = (frozen(item), read_live(item)) if live else (item, read_message(item))
        copies.append(pair[0])
        messages.append(pair[1])
    return Conversation(messages, NO_ORIGINALS.extended(0, copies, live), _size(messages))


def _size(messages: list[Message]) -> int:
    size = _MESSAGE_OVERHEAD_BYTES * len(messages)
    for message in messages:
        size += len(message.text)
        for attachment in message.calls + message.blocks:
            size += 2 * len(attachment[-1])
    return size
