"""Any state value as JSON, the same whether it comes from a running graph or from a store."""

import json
import marshal
import math
from base64 import b64encode
from functools import cache
from operator import is_
from typing import Any

from osyra_langgraph.mapping.serialized import Decoder

_MAX_DEPTH = 200
_encode = json.JSONEncoder(sort_keys=True, ensure_ascii=False, check_circular=False).encode


def to_json(value: Any) -> str:
    if type(value) is int:  # Counters change on every step, and the encoder is slow to set up.
        return str(value)
    return storable(_encode(plain(value)))


def storable(text: str) -> str:
    """Savers store a lone surrogate as `?`."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def byte_length(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


def equal(left: Any, right: Any) -> bool:
    try:
        return left is right or bool(left == right)
    except Exception:  # arrays, for one, refuse to be compared
        return False


def same_items(left: list[Any], right: list[Any]) -> bool:
    """The very same objects, or plain data of the same types: to `==`, 1 is 1.0 and True."""
    if len(left) != len(right):
        return False
    try:
        # Later versions of the format also record which equal values are one object.
        return all(map(is_, left, right)) or marshal.dumps(left, 2) == marshal.dumps(right, 2)
    except ValueError:
        return False


def plain(value: Any, depth: int = 0) -> Any:
    kind = type(value)
    if kind is str or kind is int or kind is bool or value is None:
        return value
    if depth > _MAX_DEPTH:
        return "<nested too deeply>"
    if kind is dict:
        return {
            key if type(key) is str else _key(key): plain(item, depth + 1)
            for key, item in value.items()
        }
    if kind is list or kind is tuple:
        return [plain(item, depth + 1) for item in value]
    if kind is float:
        return value if math.isfinite(value) else str(value)
    if kind is bytes or kind is bytearray:
        return b64encode(value).decode()
    stored = as_stored(value)
    return plain(str(value) if stored is value else stored, depth + 1)


def as_stored(value: Any) -> Any:
    """What back-fill will find in the store, or `value` itself if LangGraph cannot serialize it."""
    try:
        return Decoder().loads(*_serializer().dumps_typed(value))
    except Exception:
        return value


def _key(key: Any) -> str:
    simple = plain(key)
    return simple if isinstance(simple, str) else _encode(simple)


@cache
def _serializer() -> Any:
    # Slow to import, and never needed for values that come from a store.
    from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

    return JsonPlusSerializer()
