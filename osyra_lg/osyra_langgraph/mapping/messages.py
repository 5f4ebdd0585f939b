"""Reads one message, in any shape that a graph may hold it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple
from unicodedata import is_normalized, normalize

from osyra_langgraph.errors import UnreadableError
from osyra_langgraph.mapping.values import as_stored, equal, plain, storable, to_json

UNREADABLE = "unreadable"
REMOVAL = "remove"
KINDS = {
    **dict.fromkeys(("human", "user", "HumanMessageChunk"), "human"),
    **dict.fromkeys(("ai", "assistant", "AIMessageChunk"), "ai"),
    **dict.fromkeys(("system", "developer", "SystemMessageChunk"), "system"),
    **dict.fromkeys(("tool", "ToolMessageChunk"), "tool"),
    **dict.fromkeys(("function", "FunctionMessageChunk"), "function"),
    **dict.fromkeys(("chat", "ChatMessageChunk"), "chat"),
    REMOVAL: REMOVAL,
}
# Content blocks that are tool calls, and the field that holds their arguments.
_CALL_BLOCKS = {
    "tool_use": "input",
    "server_tool_use": "input",
    "mcp_tool_use": "input",
    "custom_tool_call": "input",
    "tool_call": "args",
    "tool_call_chunk": "args",
    "invalid_tool_call": "args",
    "server_tool_call": "args",
    "function_call": "arguments",
}
_SPEAKERS = ("human", "ai", "system")
_TEXT_BLOCKS = ("text", "input_text", "output_text")
_CALL_FIELDS = ("tool_calls", "function_call")
_CALL_HOLDERS = (*_CALL_FIELDS, "invalid_tool_calls", "additional_kwargs")
# Nothing else that is mutable in a message can change its claims.
NESTED_FIELDS = ("content", *_CALL_HOLDERS)
_TIME_FIELDS = ("created_at", "created", "timestamp")
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')


class ToolCall(NamedTuple):
    id: str | None
    name: str
    arguments: str


class Block(NamedTuple):
    """A content block that is not text."""

    type: str
    json: str


class Message(NamedTuple):
    """All that claims depend on. Two messages are the same if these are equal."""

    id: str | None
    kind: str
    text: str
    # A chat message's role, or the tool or function that a result comes from.
    name: str | None = None
    calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    status: str | None = None
    blocks: tuple[Block, ...] = ()
    created_at: int | None = None


def read_live(item: Any) -> Message:
    """As it will read once stored. A serializer turns objects into data, by their own rules."""
    is_standard = type(item).__module__.startswith("langchain_core.messages")
    if is_standard and not getattr(item, "__pydantic_extra__", None):
        message = read_message(item)
        if not (message.calls or message.blocks):
            return message
        nested = list(map(item.__dict__.get, NESTED_FIELDS))
        if equal(plain(nested), nested):
            return message
    return read_message(item if type(item) is Message else as_stored(item))


def read_message(item: Any) -> Message:
    if type(item) is Message:
        return item
    fields = fields_of(item)
    content, role = fields.get("content"), fields.get("type")
    if type(content) is str and role in _SPEAKERS and not any(map(fields.get, _CALL_HOLDERS)):
        text = content if content.isascii() else normalize("NFC", storable(content))
        created_at = _created_at(fields) if fields.get("response_metadata") else None
        return Message(_label(fields.get("id")), role, text, created_at=created_at)
    return _read_fields(item, fields)


def fields_of(item: Any) -> dict[str, Any]:
    attributes: dict[str, Any] = getattr(item, "__dict__", {})
    if "content" in attributes:
        return attributes
    if isinstance(item, dict):
        if "content" in item:
            return item
        # As `to_json()` and `messages_to_dict` wrap one.
        wrapped = item.get("kwargs" if "lc" in item else "data")
        return {"type": item.get("type"), **wrapped} if isinstance(wrapped, dict) else item
    if isinstance(item, str):
        return {"type": "human", "content": item}
    if isinstance(item, list | tuple) and len(item) == 2:
        return {"role": item[0], "content": item[1]}
    return attributes


def epoch_ms(moment: Any) -> int | None:
    """From a datetime, ISO 8601 text, or seconds or milliseconds since 1970."""
    try:
        if isinstance(moment, str):
            moment = datetime.fromisoformat(moment)
        if isinstance(moment, datetime):
            moment = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        milliseconds = int(moment if moment > 1e11 else moment * 1000)
    except (TypeError, ValueError, OverflowError):
        return None
    return milliseconds if 1e11 < milliseconds < 1e13 else None


def _read_fields(item: Any, fields: dict[str, Any]) -> Message:
    role = _role(fields)
    content = fields.get("content") or ""
    if role == "tool" and type(content) is not str:
        content = _tool_content(content)
    # Without any of these its text lies somewhere that we do not know, as in Gemini's `parts`.
    is_known = "content" in fields or not fields.keys().isdisjoint(_CALL_FIELDS) or role == REMOVAL
    if role is None or not is_known or not isinstance(content, str | list | tuple):
        return Message(None, UNREADABLE, to_json(item))
    kind = KINDS.get(role, "chat") if fields.get("type") != "chat" else "chat"
    text, call_blocks, blocks = _split_content(content, kind == "ai")
    may_call = kind == "ai" and (call_blocks or any(map(fields.get, _CALL_HOLDERS)))
    is_tool = kind == "tool"
    name = role if kind == "chat" else fields.get("name") if is_tool or kind == "function" else None
    return Message(
        _label(fields.get("id")),
        kind,
        normalize("NFC", storable(text)),
        _label(name),
        _tool_calls(fields, call_blocks) if may_call else (),
        _label(fields.get("tool_call_id")) if is_tool else None,
        _label(fields.get("status") or "success") if is_tool else None,
        blocks,
        _created_at(fields),
    )


def _role(fields: dict[str, Any]) -> str | None:
    kind = fields.get("type")
    if isinstance(kind, str) and KINDS.get(kind, "chat") != "chat":
        return kind
    role = fields.get("role") or ("content" in fields and kind)
    return role if isinstance(role, str) else None


def _label(value: Any) -> str | None:
    if type(value) is str and value.isascii():
        return value or None
    if value is None or value == "":
        return None
    return storable(value if type(value) is str else str(plain(value)))


def _tool_content(content: Any) -> Any:
    """As `ToolMessage` would have taken it."""
    if not isinstance(content, list | tuple):
        return str(content)
    return [block if isinstance(block, str | dict) else str(block) for block in content]


def _split_content(
    content: Any, may_call: bool
) -> tuple[str, list[dict[str, Any]], tuple[Block, ...]]:
    if isinstance(content, str):
        return content, [], ()
    texts, calls, others = [], [], []
    for block in content:
        kind = str(block.get("type", "unknown")) if isinstance(block, dict) else "unknown"
        if isinstance(block, str):
            texts.append(block)
        elif (kind in _TEXT_BLOCKS or _is_bare_text(block)) and isinstance(block.get("text"), str):
            texts.append(block["text"])
        elif may_call and kind in _CALL_BLOCKS:
            calls.append(block)
        else:
            others.append(Block(storable(kind), to_json(block)))
    return "".join(texts), calls, tuple(others)


def _is_bare_text(block: Any) -> bool:
    """Bedrock's text blocks have no type."""
    return isinstance(block, dict) and block.keys() == {"text"}


def _tool_calls(fields: dict[str, Any], blocks: list[dict[str, Any]]) -> tuple[ToolCall, ...]:
    extra = _section(fields, "additional_kwargs")
    try:
        listed = [*(fields.get("tool_calls") or ()), *(fields.get("invalid_tool_calls") or ())]
        listed = listed or [*(extra.get("tool_calls") or ())]
    except TypeError:
        raise UnreadableError("the tool calls of a message are not a list") from None
    calls = [_listed_call(call) for call in listed]
    # Providers often repeat a listed call as `function_call` or as a content block.
    unmatched = calls.copy()
    if isinstance(legacy := extra.get("function_call") or fields.get("function_call"), dict):
        call = _call(None, legacy.get("name"), legacy.get("arguments"))
        if not any(_is_repeat(call, other) for other in calls):
            calls.append(call)
    for call in _block_calls(blocks):
        if twin := next((other for other in unmatched if _is_repeat(call, other)), None):
            unmatched.remove(twin)
        else:
            calls.append(call)
    return tuple(calls)


def _is_repeat(call: ToolCall, other: ToolCall) -> bool:
    return call.id == other.id if call.id else call[1:] == other[1:]


def _listed_call(call: Any) -> ToolCall:
    call = plain(call) if type(call) is not dict else call
    if not isinstance(call, dict):
        return _call(None, None, call)
    if isinstance(function := call.get("function"), dict):
        return _call(call.get("id"), function.get("name"), function.get("arguments"))
    return _call(call.get("id"), call.get("name"), call.get("args"))


def _block_calls(blocks: list[dict[str, Any]]) -> Iterator[ToolCall]:
    for block in blocks:
        call_id = block.get("call_id") or block.get("id")
        yield _call(call_id, block.get("name"), block.get(_CALL_BLOCKS[block["type"]]))


def _call(call_id: Any, name: Any, arguments: Any) -> ToolCall:
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments, strict=False)
    body = to_json(arguments)
    if not is_normalized("NFC", body):
        # Composing a key can change its place among the sorted ones.
        body = _normalized_json(to_json(json.loads(_normalized_json(body))))
    return ToolCall(_label(call_id), _label(name) or "unknown", body)


def _normalized_json(text: str) -> str:
    """Normalize each string's value: on the text itself, `\\n` would merge with an accent."""

    def normalized(literal: re.Match[str]) -> str:
        value = normalize("NFC", json.loads(literal[0]))
        readable = json.dumps(value, ensure_ascii=False)
        return readable if is_normalized("NFC", readable) else json.dumps(value)

    return _JSON_STRING.sub(normalized, text)


def _created_at(fields: dict[str, Any]) -> int | None:
    for section in ("response_metadata", "additional_kwargs"):
        if (details := fields.get(section)) and isinstance(details, dict):
            for name in _TIME_FIELDS:
                if name in details and (moment := epoch_ms(details[name])):
                    return moment
    return None


def _section(fields: dict[str, Any], name: str) -> dict[str, Any]:
    section = fields.get(name)
    return section if isinstance(section, dict) else {}
