"""Values that applications keep in state."""

import dataclasses
import enum
import gzip
import re
import zlib
from collections import deque
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any
from uuid import UUID

import pydantic
from langchain_core.documents import Document
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    ChatMessage,
    HumanMessage,
    RemoveMessage,
    SystemMessage,
    ToolMessage,
)
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from osyra_conformance.problems import differences
from osyra_langgraph import compat


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: int
    tags: list[str]


class Order(pydantic.BaseModel):
    number: int
    placed: datetime


def plain_values() -> dict[str, Any]:
    return {
        "none": None,
        "false": False,
        "true": True,
        "zero": 0,
        "whole_float": 1.0,
        "precise_float": 0.1 + 0.2,
        "beyond_double": 2**53 + 1,
        "least_int64": -(2**63),
        "empty_text": "",
        "empty_list": [],
        "empty_dict": {},
        "text": " é e\u0301 中 😀 \u2028 'a' \"b\" \\n \r\n\t ",
        "like_json": '{"a": 1}',
        "like_number": "007",
        "like_null": "null",
        "like_date": "2024-01-02T03:04:05+00:00",
        "like_base64": "aGVsbG8=",
        "like_encoded": "base64:aGVsbG8=",
        "like_marker": "empty",
        "awkward_keys": {"a.b": 1, "$set": 2, "": 3, "type": "bytes", "data": "AA==", "none": None},
        "nested": {"a": [{"b": [[], {}, None, False, 0, "", 1.0]}]},
        "deep": _nest(40),
    }


def rich_values() -> dict[str, Any]:
    moment = datetime(2024, 1, 2, 3, 4, 5, 678901, timezone(timedelta(hours=5, minutes=30)))
    return {
        "bytes": bytes(range(256)),
        "empty_bytes": b"",
        "ascii_bytes": b"text",
        # A saver that tells its own encodings by their first bytes takes these for its own.
        "like_gzip": gzip.compress(b"upload", mtime=0),
        "like_zlib": zlib.compress(b"upload"),
        "like_zstd": bytes.fromhex("28b52ffd2006310000") + b"upload",
        "like_pickle": b"\x80\x04K\x07.",
        "like_msgpack": b"\x81\xa1a\x01",
        "like_json_bytes": b'{"a": 1}',
        "bytearray": bytearray(b"\x00\xff"),
        "nested_bytes": {"image": [b"\x89PNG\x00\xff"]},
        "nested_nul": ["a\x00b"],
        "nested_floats": [float("nan"), float("inf"), -0.0, 1e22],
        "integer_keys": {1: "one", "1": "text"},
        "set": {1, 2},
        "frozenset": frozenset({"a"}),
        "deque": deque([1, 2]),
        "moments": [moment, moment.replace(tzinfo=None), date(2024, 2, 29), time(1, 2, 3)],
        "datetime": moment,
        "timedelta": timedelta(days=1, microseconds=1),
        "decimal": Decimal("0.10"),
        "uuid": UUID(int=7),
        "path": Path("a/b.txt"),
        "pattern": re.compile("a+", re.IGNORECASE),
        "address": IPv4Address("192.0.2.1"),
        "enum": Colour.RED,
        "dataclass": Point(1, ["a"]),
        "pydantic": Order(number=1, placed=moment.astimezone(UTC)),
        "document": Document(page_content="text", metadata={"page": 1}),
        "send": [compat.send("node", {"item": HumanMessage("hi", id="sent")})],
    }


def messages() -> dict[str, Any]:
    call = {"name": "search", "args": {"query": "é", "limit": 3}, "id": "call-1"}
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    conversation = [
        SystemMessage("Be brief.", id="1"),
        HumanMessage([{"type": "text", "text": "What is this?"}, image], id="2", name="ada"),
        AIMessage(
            "",
            id="3",
            tool_calls=[call],
            additional_kwargs={"refusal": None},
            response_metadata={"finish_reason": "tool_calls"},
            usage_metadata={"input_tokens": 1, "output_tokens": 2, "total_tokens": 3},
        ),
        ToolMessage("a\x00b", id="4", tool_call_id="call-1", status="error", artifact={"n": [1]}),
        AIMessageChunk(content="part", id="5"),
        ChatMessage(content="aside", role="critic", id="6"),
        RemoveMessage(id="2"),
    ]
    return {
        "messages": conversation,
        "one_message": conversation[2],
        "nested_messages": {"agents": [{"messages": conversation[:2]}]},
        "message_dicts": [{"role": "user", "content": "hi"}, {"type": "ai", "content": "hello"}],
    }


def storable(values: dict[str, Any], own_serde: Any) -> dict[str, Any]:
    """Those that LangGraph's serializer round-trips. A saver's own may refuse some classes."""
    serde = own_serde if type(own_serde) is JsonPlusSerializer else JsonPlusSerializer()
    return {name: value for name, value in values.items() if _survives(serde, value)}


def _survives(serde: JsonPlusSerializer, value: Any) -> bool:
    try:
        return not any(differences(serde.loads_typed(serde.dumps_typed([value])), [value]))
    except (TypeError, ValueError):
        return False


def _nest(depth: int) -> Any:
    return {"inner": _nest(depth - 1)} if depth else "core"
