"""A checkpoint's message list, read at a cost that follows what changed since an earlier one."""

from operator import itemgetter
from typing import Any, NamedTuple

from osyra_langgraph.mapping.messages import REMOVAL, Message, read_message
from osyra_langgraph.mapping.values import equal, same_items

_REMOVE_ALL = "__remove_all__"
_MESSAGE_OVERHEAD_BYTES = 1000
# Shared, so that comparing a long list touches less memory.
_NO_ITEMS: dict[type, Any] = {dict: {}, list: []}
# Nothing else that is mutable in a message can change its claims.
_WATCHED_FIELDS = ("content", "tool_calls", "invalid_tool_calls", "additional_kwargs")


class Conversation(NamedTuple):
    messages: list[Message]
    # What each message was read from, to recognize it again with one native comparison. It may
    # be longer than `messages`, since the conversations that follow this one share it.
    originals: list[Any]
    # Roughly the memory that this holds.
    size: int


EMPTY = Conversation([], [], 0)


def read_conversation(items: list[Any], known: Conversation, live: bool) -> Conversation:
    """`live` items are objects that a running graph may go on to change."""
    current = _comparable(items) if live else items.copy()
    count, originals = len(known.messages), known.originals
    new = current[count:]
    del current[count:]
    if count != len(originals) or not (equal if live else same_items)(current, originals):
        return _reread(current + new, known, live)
    if not new:
        return known
    added = list(map(read_message, new))
    new = list(map(_frozen, new)) if live else new
    # Extended in place, which spares a copy, unless another child has got there first.
    originals = originals or []
    originals += new
    if len(originals) != count + len(new):
        originals = originals[:count] + new
    return Conversation(known.messages + added, originals, known.size + _size(added))


def read_write(write: Any) -> list[Message]:
    return [read_message(item) for item in (write if isinstance(write, list) else [write])]


def apply_writes(before: Conversation, writes: list[Any]) -> Conversation:
    """The reducer of LangGraph's and deepagents' `DeltaChannel` for messages."""
    written = [message for write in writes for message in read_write(write)]
    if not written:
        return before
    touched = set(map(itemgetter(0), written))
    if _REMOVE_ALL not in touched and touched.isdisjoint(map(itemgetter(0), before.messages)):
        added = _merge([], written)
        return Conversation(before.messages + added, [], before.size + _size(added))
    merged = _merge(before.messages, written)
    return Conversation(merged, [], _size(merged))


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


def _reread(current: list[Any], known: Conversation, live: bool) -> Conversation:
    pairs = zip(known.messages, known.originals, strict=False)
    by_id = {pair[0].id: pair for pair in pairs if pair[0].id}
    messages, originals, same = [], [], equal if live else same_items
    for item in current:
        message_id = item.get("id") if type(item) is dict else None
        pair = by_id.get(message_id) if type(message_id) is str else None
        if pair is None or not same([item], [pair[1]]):
            pair = read_message(item), _frozen(item) if live else item
        messages.append(pair[0])
        originals.append(pair[1])
    return Conversation(messages, originals, _size(messages))


def _size(messages: list[Message]) -> int:
    size = _MESSAGE_OVERHEAD_BYTES * len(messages)
    for message in messages:
        size += len(message.text)
        for attachment in message.calls + message.blocks:
            size += 2 * len(attachment[-1])
    return size


def _comparable(items: list[Any]) -> list[Any]:
    try:
        return [item.__dict__ for item in items]
    except AttributeError:
        return [getattr(item, "__dict__", item) for item in items]


class _Exactly:
    """A number that, as in JSON, differs from an equal one of another type: 1, 1.0, True."""

    __slots__ = ("number",)

    def __init__(self, number: float) -> None:
        self.number = number

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self.number) and other == self.number


def _frozen(item: Any) -> Any:
    """A copy that stays equal to `item` only while `item` gives the same claims."""
    if type(item) is not dict:
        return _deep_frozen(item)
    copy = item.copy()
    for name in _WATCHED_FIELDS:
        if type(value := copy.get(name, "")) is not str:
            is_empty = type(value) in _NO_ITEMS and not value
            copy[name] = _NO_ITEMS[type(value)] if is_empty else _deep_frozen(value)
    return copy


def _deep_frozen(value: Any) -> Any:
    kind = type(value)
    if kind is str or value is None or kind is bytes:
        return value
    if kind is dict:
        return {key: _deep_frozen(item) for key, item in value.items()}
    if kind is list or kind is tuple:
        return kind(map(_deep_frozen, value))
    # An unknown object may change unseen; what equals nothing is read again each time.
    return _Exactly(value) if kind in (int, float, bool) else object()
