"""Which claims a message list should give.

This is a second, deliberately plain statement of the rules. It shares no code with the mapper, so
that a fault in one shows as a disagreement with the other.
"""

import json
import math
import unicodedata
from base64 import b64encode
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields as dataclass_fields
from dataclasses import is_dataclass
from datetime import date, time
from enum import Enum
from typing import Any, NamedTuple

from langchain_core import messages as lc

# The role of an item that is no message at all. It is skipped, and leaves a gap.
NO_ROLE = ""
_ROLES_BY_CLASS = {
    lc.HumanMessage: "human",
    lc.AIMessage: "ai",
    lc.SystemMessage: "system",
    lc.ToolMessage: "tool",
    lc.FunctionMessage: "function",
    lc.RemoveMessage: NO_ROLE,
}
_ROLE_SYNONYMS = {"user": "human", "assistant": "ai", "developer": "system"}
_RESULT_ROLES = ("tool", "function")
_TEXT_BLOCKS = ("text", "input_text", "output_text")
_CALL_BLOCKS = (
    "tool_use",
    "server_tool_use",
    "mcp_tool_use",
    "tool_call",
    "tool_call_chunk",
    "custom_tool_call",
    "server_tool_call",
    "invalid_tool_call",
    "function_call",
)


class Call(NamedTuple):
    id: str | None
    name: str
    arguments: str


class Message(NamedTuple):
    """All of a message that its claims depend on."""

    id: str | None
    role: str
    text: str
    calls: tuple[Call, ...] = ()
    other_blocks: tuple[str, ...] = ()
    # The rest is set only on the result of a tool or function.
    is_result: bool = False
    name: str | None = None
    call_id: str | None = None
    status: str | None = None


class Origin(NamedTuple):
    """Where a message was introduced."""

    checkpoint_ns: str
    checkpoint_id: str
    parent_checkpoint_id: str | None
    message_seq: int


class Claim(NamedTuple):
    type: str
    external_id: str | None
    role: str
    body: str
    tool_call_id: str | None = None
    tool_call_index: int | None = None
    status: str | None = None


class Expected(NamedTuple):
    """A message in a checkpoint's list: its own claim, then one for each call."""

    message: Message
    origin: Origin
    claims: tuple[Claim, ...]


def expect(
    messages: list[Message],
    place: tuple[str, str, str | None],
    parent: Sequence[Expected] = (),
    enclosing: Sequence[Expected] = (),
) -> list[Expected]:
    """The list at the checkpoint whose namespace, id and parent id are `place`.

    `enclosing` is the list of the graph that called this subgraph.
    """
    before = [known.message for known in parent]
    unread = len(before) if messages[: len(before)] == before else 0
    expected = list(parent[:unread])
    ids = {message.id for message in messages[unread:]} - {None}
    with_id = {known.message: known for known in (*enclosing, *parent) if known.message.id in ids}
    for seq, message in enumerate(messages[unread:], unread):
        try:
            unread = before.index(message, unread) + 1
            kept: Expected | None = parent[unread - 1]
        except ValueError:
            # Only an id can show that a message has moved, or came from the enclosing graph.
            kept = with_id.get(message)
        earlier = (messages[index] for index in reversed(range(seq)))
        expected.append(kept or Expected(message, Origin(*place, seq), claims_of(message, earlier)))
    return expected


def claims_of(message: Message, earlier: Iterable[Message] = ()) -> tuple[Claim, ...]:
    """`earlier` gives the messages before it, nearest first."""
    if message.is_result:
        calls = (call for each in earlier for call in reversed(each.calls) if call.id)
        names = (call.name for call in calls if call.id == message.call_id)
        role = f"{message.role}:{message.name or next(names, 'unknown')}"
        text, call_id, status = message.text, message.call_id, message.status
        return (Claim("memory.fact", message.id, role, text, call_id, status=status),)
    claims = [Claim("memory.observation", message.id, message.role, message.text)]
    for index, call in enumerate(message.calls):
        external_id = message.id and f"{message.id}:call:{index}"
        role = f"tool:{call.name}"
        claims.append(Claim("memory.fact", external_id, role, call.arguments, call.id, index))
    return tuple(claims)


def identity(claim: Claim, origin: Origin) -> tuple[object, ...]:
    """OME holds one claim for each of these within a thread."""
    place = (origin.checkpoint_ns, origin.checkpoint_id, origin.message_seq, claim.tool_call_index)
    return (claim.external_id or place, claim.role, claim.tool_call_id, claim.body)


def is_skipped(claim: Claim, max_message_len: int) -> bool:
    return claim.role == NO_ROLE or len(claim.body.encode()) > max_message_len


def message_channel(values: Mapping[str, Any], names: Sequence[str], key: str) -> str | None:
    """Which of the channels `names` holds the conversation."""
    for name in (key, "messages"):
        if name in names:
            return name
    for name in ("__root__", "__previous__"):
        value = message_value(values, name, key)
        is_list = isinstance(value, list) or type(value) in (tuple, deque)
        is_named = value is not values.get(name)
        if is_list and (is_named or any(map(_is_plainly_a_message, value))):
            return name
    return None


def message_value(values: Mapping[str, Any], channel: str, key: str) -> Any:
    """The channel's value or, where that is the whole state, its field for messages."""
    value = values.get(channel)
    fields = _by_field(value) if channel in ("__root__", "__previous__") else None
    return fields.get(key, fields.get("messages", value)) if isinstance(fields, Mapping) else value


def read(item: Any) -> Message:
    """From a message object, or a dict, pair or string that stands for one."""
    role, is_result, fields = _fields(item)
    content = fields.get("content") or ""
    blocks = [content] if isinstance(content, str) else content
    if role == NO_ROLE or not isinstance(blocks, list | tuple):
        return Message(None, NO_ROLE, _as_json(item))
    texts = [block if isinstance(block, str) else _text_of(block) for block in blocks]
    rest = [block for block, text in zip(blocks, texts, strict=True) if text is None]
    call_blocks = [block for block in rest if role == "ai" and _type_of(block) in _CALL_BLOCKS]
    message = Message(
        _label(fields.get("id")),
        _storable(role),
        _normal("".join(text for text in texts if text)),
        tuple(_calls(fields, call_blocks)) if role == "ai" else (),
        tuple(_as_json(block) for block in rest if block not in call_blocks),
    )
    if not is_result:
        return message
    return message._replace(
        is_result=True,
        name=_label(fields.get("name")),
        call_id=_label(fields.get("tool_call_id")),
        status=fields.get("status") or ("success" if role == "tool" else None),
    )


def _fields(item: Any) -> tuple[str, bool, Mapping[str, Any]]:
    """The role, whether it is a result, and the fields by name."""
    if isinstance(item, lc.BaseMessage):
        fields = vars(item) | (getattr(item, "model_extra", None) or {})
        known = (role for kind, role in _ROLES_BY_CLASS.items() if isinstance(item, kind))
        if (role := next(known, None)) is not None:
            return role, role in _RESULT_ROLES, fields
        return getattr(item, "role", None) or item.type, False, fields
    item = _as_data(item)
    if isinstance(item, str):
        item = ("human", item)
    if isinstance(item, list | tuple) and len(item) == 2:
        item = {"role": item[0], "content": item[1]}
    if not isinstance(item, Mapping):
        return NO_ROLE, False, {}
    if "content" not in item and isinstance(item.get("data"), Mapping):
        item = {"type": item.get("type"), **item["data"]}
    if item.get("type") == "chat":
        return item.get("role", "chat"), False, item
    with suppress(ValueError, LookupError, TypeError, NotImplementedError):
        return _fields(lc.convert_to_messages([dict(item)])[0])
    # LangChain refuses it, yet a plain list channel stores it.
    role = item.get("role") or (item.get("type") if "content" in item else None)
    if not isinstance(role, str) or not item.keys() & {"content", "tool_calls", "function_call"}:
        return NO_ROLE, False, {}
    if role == "tool" and not isinstance(item.get("content") or "", str | list):
        item = {**item, "content": str(item["content"])}
    if role.endswith("MessageChunk"):
        role = role.removesuffix("MessageChunk").lower()
    return _ROLE_SYNONYMS.get(role, role), role in _RESULT_ROLES, item


def _calls(fields: Mapping[str, Any], blocks: Sequence[Mapping[str, Any]]) -> list[Call]:
    listed = [*(fields.get("tool_calls") or ()), *(fields.get("invalid_tool_calls") or ())]
    calls = [_call(call) for call in listed]
    if legacy := (fields.get("additional_kwargs") or fields).get("function_call"):
        call = _call(legacy)
        if all(call[1:] != other[1:] for other in calls):
            calls.append(call)
    ids, contents = {call.id for call in calls}, {call[1:] for call in calls}
    in_blocks = [_call(block) for block in blocks]
    return calls + [c for c in in_blocks if not (c.id in ids if c.id else c[1:] in contents)]


def _call(call: Mapping[str, Any]) -> Call:
    described = call.get("function") or call
    given = (described[key] for key in ("args", "arguments", "input") if key in described)
    arguments = next(given, None)
    if isinstance(arguments, str):
        with suppress(ValueError):
            arguments = json.loads(arguments, strict=False)
    call_id = _label(call.get("call_id") or call.get("id"))
    return Call(call_id, _label(described.get("name")) or "unknown", _as_json(arguments))


def _is_plainly_a_message(item: Any) -> bool:
    if isinstance(item, lc.BaseMessage):
        return True
    roles = [role for role in (*_ROLES_BY_CLASS.values(), *_ROLE_SYNONYMS) if role]
    match _as_data(item):
        case {"content": _, "role": str()} | {"content": _, "response_metadata": _}:
            return True
        case {"content": _, "type": role} | {"type": role, "data": {"content": _}}:
            return role in roles
        case [role, str() | list()]:
            return role in roles
    return False


def _type_of(block: Any) -> Any:
    return block.get("type") if isinstance(block, Mapping) else None


def _text_of(block: Any) -> str | None:
    is_bare = isinstance(block, Mapping) and list(block) == ["text"]
    text = block.get("text") if is_bare or _type_of(block) in _TEXT_BLOCKS else None
    return text if isinstance(text, str) else None


def _as_json(value: Any) -> str:
    """As `json.dumps` with sorted keys writes it, with every string in NFC."""
    value = _by_field(value)
    if isinstance(value, Mapping):
        pairs = sorted((_key(key), _as_json(item)) for key, item in value.items())
        return "{" + ", ".join(f"{_as_json(key)}: {item}" for key, item in pairs) + "}"
    if isinstance(value, set | frozenset):
        value = sorted(value, key=repr)
    if isinstance(value, list | tuple | deque):
        return "[" + ", ".join(map(_as_json, value)) + "]"
    if isinstance(value, Enum):
        return _as_json(value.value)
    if isinstance(value, int | None) or (isinstance(value, float) and math.isfinite(value)):
        return json.dumps(value)
    if isinstance(value, bytes | bytearray):
        value = b64encode(value).decode()
    elif hasattr(value, "get_secret_value"):
        value = "**********"
    text = _normal(value.isoformat() if isinstance(value, date | time) else str(value))
    readable = json.dumps(text, ensure_ascii=False)
    # The `n` of an escaped line break would compose with an accent that follows it.
    return readable if unicodedata.is_normalized("NFC", readable) else json.dumps(text)


def _as_data(value: Any) -> Any:
    """With every object in it as its JSON form reads."""
    value = _by_field(value)
    if isinstance(value, Mapping):
        return {key: _as_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_data(item) for item in value]
    is_data = type(value) in (str, bytes, int, float, bool)
    return value if is_data else json.loads(_as_json(value))


def _by_field(value: Any) -> Any:
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclass_fields(value)}
    for method in ("model_dump", "_asdict"):
        if hasattr(value, method):
            return getattr(value, method)()
    return value


def _key(key: Any) -> str:
    return _normal(key) if isinstance(key, str) else _as_json(key).strip('"')


def _label(value: Any) -> str | None:
    return _storable(str(value)) if value not in (None, "") else None


def _normal(text: str) -> str:
    return unicodedata.normalize("NFC", _storable(text))


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()
