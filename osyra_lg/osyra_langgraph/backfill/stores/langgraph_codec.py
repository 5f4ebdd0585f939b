"""Decodes a store's blobs to real messages, with LangGraph's own serializer and no imports."""

import logging
from functools import cache
from typing import Any

import ormsgpack
from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from osyra_langgraph.backfill.stores.codec import MAX_REMEMBERED_BYTES, Codec, decrypted
from osyra_langgraph.errors import SourceError, UnreadableError

# Without their classes, these would come out as their bare values.
_SECRETS = [("pydantic.types", "SecretStr"), ("pydantic.types", "SecretBytes")]


class LangGraphCodec(Codec):
    live = True

    def __init__(self, messages_key: str = "messages") -> None:
        super().__init__(messages_key)
        self._messages: dict[bytes, BaseMessage] = {}
        self._remembered_bytes = 0

    def value(self, kind: str, data: bytes) -> Any:
        kind, data = decrypted(kind, data)
        if kind == "pickle":
            return super().value(kind, data)
        serializer = _serializer()
        try:
            return serializer.loads_typed((kind, data))
        except Exception as error:
            raise UnreadableError(f"LangGraph cannot load its {kind}: {error!r}") from None

    def _with_known_items(self, data: bytes, start: int, path: tuple[str, ...], ns: str) -> Any:
        """It skips no bytes, unlike the plain codec, so that verification can find that one out."""
        if self._remembered_bytes > MAX_REMEMBERED_BYTES:
            self._messages, self._remembered_bytes = {}, 0
        try:
            return ormsgpack.unpackb(data, ext_hook=self._object, option=ormsgpack.OPT_NON_STR_KEYS)
        except ValueError:
            return self.value("msgpack", data)

    def _object(self, code: int, data: bytes) -> Any:
        """Checkpoints repeat their history, and each message is built only once."""
        if (found := self._messages.get(data)) is not None:
            return found
        value = self.value("msgpack", ormsgpack.packb(ormsgpack.Ext(code, data)))
        if isinstance(value, BaseMessage):
            self._messages[data] = value
            self._remembered_bytes += len(data)
        return value


@cache
def _serializer() -> JsonPlusSerializer:
    # Leaving the application's classes out is our choice, and nothing that a user should mend.
    logger = logging.getLogger(JsonPlusSerializer.__module__)
    logger.addFilter(lambda record: "deserializ" not in str(record.msg))
    try:
        return JsonPlusSerializer(allowed_msgpack_modules=_SECRETS)
    except TypeError:
        raise SourceError(
            "This langgraph-checkpoint imports whatever class a store names. "
            "Run this command where a current LangGraph is installed; it reads old stores too."
        ) from None
