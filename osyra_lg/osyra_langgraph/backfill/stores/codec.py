"""Turns a store's blobs into values: decrypts, then decodes without repeating work."""

import json
import os
import struct
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import ormsgpack

from osyra_langgraph.errors import SourceError, UnreadableError
from osyra_langgraph.mapping.options import MappingOptions
from osyra_langgraph.mapping.serialized import Decoder

_KEY_VARIABLE = "LANGGRAPH_AES_KEY"
MAX_REMEMBERED_BYTES = 32 << 20
_MAX_KNOWN_LISTS = 16
# Stands in for the items that we already have. Random, so that no stored value can imitate it.
_PLACEHOLDER = os.urandom(16)
_PACKED_PLACEHOLDER = ormsgpack.packb(_PLACEHOLDER)
_ARRAY16, _ARRAY32 = 0xDC, 0xDD
_pack_array32 = struct.Struct(">BI").pack


class Codec:
    """Decodes to plain data. One serves one thread."""

    live = False

    def __init__(self, messages_key: str = "messages") -> None:
        self._decoder = Decoder()
        self._key = messages_key
        self._path = ("channel_values", messages_key)
        self._packed_key = ormsgpack.packb(messages_key)
        # By namespace: the latest message list, and the bytes of its items.
        self._lists: dict[str, tuple[list[Any], bytearray]] = {}

    def value(self, kind: str, data: bytes) -> Any:
        if self._decoder.remembered_bytes > MAX_REMEMBERED_BYTES:
            self._decoder = Decoder()
        return self._decoder.loads(*decrypted(kind, data))

    def channel(self, kind: str, data: bytes, ns: str, name: str) -> Any:
        """One channel's value, as PostgreSQL stores it."""
        kind, data = decrypted(kind, data)
        if kind == "msgpack" and name == self._key:
            return self._with_known_items(data, 0, (), ns)
        return self.value(kind, data)

    def checkpoint(self, kind: str, data: bytes, ns: str) -> Any:
        """A whole checkpoint, as SQLite stores it."""
        kind, data = decrypted(kind, data)
        if kind == "msgpack" and (found := data.find(self._packed_key)) >= 0:
            start = found + len(self._packed_key)
            return self._with_known_items(data, start, self._path, ns)
        return self.value(kind, data)

    def _with_known_items(self, data: bytes, start: int, path: tuple[str, ...], ns: str) -> Any:
        """Decode `data`, which may have a list at `start` that begins like the one before it.

        Those bytes are swapped for a placeholder, so only the rest is decoded. The guess was
        right if the placeholder comes out as the first item at `path`.
        """
        count, first = _array_header(data, start)
        items, packed = self._lists.pop(ns, ([], bytearray()))
        if count < len(items) or not data.startswith(packed, first):
            items, packed = [], bytearray()
        header = _pack_array32(_ARRAY32, count - len(items) + 1)
        shortened = b"".join(
            (data[:start], header, _PACKED_PLACEHOLDER, data[first + len(packed) :])
        )
        try:
            decoded = self.value("msgpack", shortened)
            found = _at(decoded, path)
            if found[0] != _PLACEHOLDER:
                raise LookupError
        except (UnreadableError, LookupError, TypeError):
            return self.value("msgpack", data)
        if len(found) > 1:
            packed += _packed_items(shortened, path)
        found[:1] = items
        self._lists[ns] = found, packed
        if len(self._lists) > _MAX_KNOWN_LISTS:
            del self._lists[next(iter(self._lists))]
        return decoded


def codec_for(options: MappingOptions) -> Callable[[], Codec]:
    if not options.reducers:
        return partial(Codec, options.messages_key)
    # An application's reducer expects real message objects, which are slow to import.
    from osyra_langgraph.backfill.stores.langgraph_codec import LangGraphCodec

    return partial(LangGraphCodec, options.messages_key)


def metadata_from(text: bytes | str | None) -> dict[str, Any]:
    try:
        metadata = json.loads(text.decode() if isinstance(text, bytes) else text or "{}")
    except (ValueError, TypeError, RecursionError):
        metadata = None
    if not isinstance(metadata, dict):
        raise UnreadableError("its metadata is not a JSON object")
    return metadata


def checked(checkpoint: Any) -> dict[str, Any]:
    if not isinstance(checkpoint, dict) or not isinstance(checkpoint.get("channel_versions"), dict):
        raise UnreadableError("it is not a LangGraph checkpoint")
    if not isinstance(checkpoint.setdefault("channel_values", {}), dict):
        raise UnreadableError("its channel values are not a mapping")
    names = {*map(type, checkpoint["channel_values"]), *map(type, checkpoint["channel_versions"])}
    if not names <= {str} or type(checkpoint.get("v", 0)) is not int:
        raise UnreadableError("its format or the names of its channels are damaged")
    return checkpoint


def _array_header(data: bytes, start: int) -> tuple[int, int]:
    """The length of the msgpack array at `start`, or -1, and where its first item lies."""
    marker = data[start] if start < len(data) else 0
    if marker in (_ARRAY16, _ARRAY32):
        first = start + (3 if marker == _ARRAY16 else 5)
        return min(int.from_bytes(data[start + 1 : first]), len(data)), first
    return (marker & 0x0F if marker & 0xF0 == 0x90 else -1), start + 1


def _at(value: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        value = value[key]
    return value


def _packed_items(shortened: bytes, path: tuple[str, ...]) -> bytes:
    opaque = ormsgpack.unpackb(shortened, ext_hook=ormsgpack.Ext, option=ormsgpack.OPT_NON_STR_KEYS)
    packed = ormsgpack.packb(_at(opaque, path)[1:], option=ormsgpack.OPT_NON_STR_KEYS)
    return packed[_array_header(packed, 0)[1] :]


def decrypted(kind: str, data: bytes) -> tuple[str, bytes]:
    if not isinstance(kind, str) or not isinstance(data, bytes):
        raise UnreadableError("its row has no type or no blob")
    if "+" not in kind:
        return kind, data
    kind, _, cipher = kind.partition("+")
    if cipher != "aes":
        raise UnreadableError(f"it is encrypted with an unknown cipher ({cipher!r})")
    try:
        return kind, _aes(os.environ.get(_KEY_VARIABLE)).decrypt(cipher, data)
    except ValueError:
        raise UnreadableError(f"it is damaged, or {_KEY_VARIABLE} is not its key") from None


@cache
def _aes(key: str | None) -> Any:
    from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

    if not key:
        raise SourceError(f"The store is encrypted: set {_KEY_VARIABLE} to its key.")
    try:
        return EncryptedSerializer.from_pycryptodome_aes().cipher
    except (ValueError, ImportError) as error:
        raise SourceError(f"The store is encrypted, and cannot be read: {error}") from None
