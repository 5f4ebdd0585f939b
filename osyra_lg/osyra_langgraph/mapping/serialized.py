"""Reads what LangGraph's serializer wrote, as plain data. It imports and calls nothing stored."""

import datetime
import json
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import ormsgpack

from osyra_langgraph.errors import UnreadableError

OVERWRITE = "__overwrite__"
_MAX_NESTED_OBJECTS = 64
# Each object may recurse 1,024 deep in native code, with no check: half a megabyte of stack.
_OBJECTS_PER_STACK = 6
_NUMPY, _DELTA_SNAPSHOT, _TRANSCRIPT = 6, 7, 8


class DeltaSnapshot(NamedTuple):
    value: Any


class Decoder:
    """Decodes each distinct object once. Results are shared, so treat them as read-only."""

    def __init__(self) -> None:
        self._objects: dict[tuple[int, bytes], Any] = {}
        self._depth = 0
        self.remembered_bytes = 0

    def loads(self, kind: str, data: bytes) -> Any:
        try:
            match kind:
                case "msgpack":
                    return self._unpack(data)
                case "json":
                    return json.loads(data, object_hook=_from_envelope)
                case "null":
                    return None
                case "bytes" | "bytearray":
                    return data
        except (ValueError, TypeError, LookupError, RecursionError, OverflowError) as error:
            raise UnreadableError(f"its {kind} is corrupt or nested too deeply ({error})") from None
        if kind == "pickle":
            raise UnreadableError("it is pickled, and pickles are never loaded")
        raise UnreadableError(f"it was written by an unknown serializer ({kind!r})")

    def _unpack(self, data: bytes) -> Any:
        return ormsgpack.unpackb(data, ext_hook=self._extension, option=ormsgpack.OPT_NON_STR_KEYS)

    def _unpack_nested(self, data: bytes) -> Any:
        if self._depth == _MAX_NESTED_OBJECTS:
            raise RecursionError
        self._depth += 1
        try:
            if self._depth % _OBJECTS_PER_STACK:
                return self._unpack(data)
            with ThreadPoolExecutor(1) as fresh_stack:
                return fresh_stack.submit(self._unpack, data).result()
        finally:
            self._depth -= 1

    def _extension(self, code: int, data: bytes) -> Any:
        if (code, data) in self._objects:
            return self._objects[code, data]
        payload = self._unpack_nested(data)
        if code == _DELTA_SNAPSHOT:
            return DeltaSnapshot(payload)
        if code == _NUMPY:
            return dict(zip(("dtype", "shape", "order", "data"), payload, strict=True))
        if not 0 <= code < _TRANSCRIPT:
            raise ValueError(f"unsupported extension {code}")
        value = self._objects[code, data] = _simplify(*payload[:3])
        self.remembered_bytes += len(data)
        return value


def _from_envelope(value: dict[str, Any]) -> Any:
    """Objects as LangGraph wrote them while it used JSON."""
    if "lc" not in value or value.get("type") != "constructor" or not value.get("id"):
        return value
    *module, name = value["id"]
    arguments = value.get("args") or []
    if name in ("bytes", "bytearray"):
        return bytes.fromhex(arguments[0])
    if not arguments:
        return _simplify(".".join(module), name, value.get("kwargs", {}))
    single = len(arguments) == 1 and module[:1] != ["pathlib"]
    return _simplify(".".join(module), name, arguments[0] if single else arguments)


def _time(fields: dict[str, Any]) -> str:
    parts = (fields[name] for name in ("hour", "minute", "second", "microsecond"))
    return datetime.time(*parts).isoformat() + (f" {fields['tzinfo']}" if fields["tzinfo"] else "")


_SIMPLIFIERS: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("builtins", "set"): lambda items: sorted(items, key=repr),
    ("builtins", "frozenset"): lambda items: sorted(items, key=repr),
    ("datetime", "date"): lambda parts: datetime.date(*parts).isoformat(),
    ("datetime", "time"): _time,
    ("datetime", "timedelta"): lambda parts: str(datetime.timedelta(*parts)),
    ("langgraph", "Overwrite"): lambda fields: {OVERWRITE: fields["value"]},
    ("pathlib", "PosixPath"): lambda parts: str(PurePosixPath(*parts)),
    ("pydantic", "SecretBytes"): lambda _: "**********",
    ("pydantic", "SecretStr"): lambda _: "**********",
    ("uuid", "UUID"): lambda digits: str(uuid.UUID(str(digits))),
}


def _simplify(module: str, name: str, payload: Any) -> Any:
    """An object is its constructor's argument, unless a more familiar form exists."""
    simplifier = _SIMPLIFIERS.get((str(module).partition(".")[0], name))
    return simplifier(payload) if simplifier else payload
