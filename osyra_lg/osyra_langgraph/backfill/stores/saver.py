"""Reads any saver, sync or async, through the read methods of its public API."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from osyra_langgraph.backfill.stores.base import Link, Store, StoredThread, Write, parents_first
from osyra_langgraph.errors import SourceError, UnreadableError
from osyra_langgraph.mapping.channels import TRANSCRIPT_REF
from osyra_langgraph.mapping.checkpoint import Address, Checkpoint, History

# Runs a coroutine to its end from synchronous code.
Runner = Callable[[Coroutine[Any, Any, Any]], Any]

# Checkpoints repeat their history, so a long thread is listed once and then fetched one by one.
_MAX_KEPT_ITEMS = 20_000
_FIRST_PAGE = 16


class SaverStore(Store):
    kind = "custom"

    def __init__(
        self,
        saver: Any,
        run: Runner = asyncio.run,
        prefer_async: bool = False,
        resources: ExitStack | None = None,
    ) -> None:
        """`run` must use the event loop that an async saver belongs to."""
        self.location = type(saver).__name__
        self._saver = saver
        self._run = run
        self._use_async = prefer_async
        self._resources = resources or ExitStack()
        self._ids_as_stored: dict[str, Any] = {}

    def thread_ids(self) -> list[str]:
        def note(stored: Any) -> None:
            thread_id = stored.config["configurable"]["thread_id"]
            self._ids_as_stored[str(thread_id)] = thread_id

        try:
            self.each(None, note)
        except Exception as error:
            raise SourceError(
                f"{self.location} cannot list its threads ({error}); name them with --threads."
            ) from error
        return sorted(self._ids_as_stored)

    @contextmanager
    def thread(self, thread_id: str) -> Iterator[StoredThread]:
        try:
            yield self.window(self._ids_as_stored.get(thread_id, thread_id), None)
        except SaverError as error:
            raise UnreadableError(str(error)) from error

    def has_thread(self, thread_id: str) -> bool:
        found: list[Any] = []
        self.each({"configurable": {"thread_id": thread_id}}, found.append, limit=1)
        return bool(found)

    def window(self, thread_id: Any, since: Mapping[str, str] | None) -> "SaverThread":
        """Of each namespace in `since`, the checkpoints from that id on; with None, all."""
        return SaverThread(self, thread_id, since)

    def close(self) -> None:
        self._resources.close()

    def call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        return self._either(
            lambda: getattr(self._saver, method)(*args, **kwargs),
            lambda: getattr(self._saver, f"a{method}")(*args, **kwargs),
        )

    def each(self, config: Any, visit: Callable[[Any], None], **kwargs: Any) -> None:
        """Some savers hold a lock while they list, so `visit` must not call the saver."""

        def walk() -> None:
            for stored in self._saver.list(config, **kwargs):
                visit(stored)

        async def awalk() -> None:
            async for stored in self._saver.alist(config, **kwargs):
                visit(stored)

        self._either(walk, awalk)

    def _either(self, sync: Callable[[], Any], coroutine: Callable[[], Any]) -> Any:
        def attempt() -> Any:
            return self._run(coroutine()) if self._use_async else sync()

        try:
            try:
                return attempt()
            except NotImplementedError:
                self._use_async = not self._use_async
                return attempt()
        except Exception as error:
            cause = error.__context__ if isinstance(error, NotImplementedError) else None
            raise SaverError(f"{self.location} raised {cause or error!r}") from error


class SaverError(SourceError):
    """The saver raised. That may pass, unlike data that cannot be read."""


class SaverThread(StoredThread):
    def __init__(self, store: SaverStore, thread_id: Any, since: Mapping[str, str] | None) -> None:
        self._store = store
        self._thread_id = thread_id
        self._found: dict[Address, Link] = {}
        self._kept: dict[Address, Any] = {}
        self._kept_items = 0
        if since is None:
            store.each({"configurable": {"thread_id": thread_id}}, self._note)
        for ns, first_id in (since or {}).items():
            self._list_back_to(ns, first_id)
        self.links = parents_first(
            link for link in self._found.values() if not since or link.id >= since.get(link.ns, "~")
        )

    def load(self, link: Link) -> Checkpoint:
        stored = self._tuple(link[:2])
        if stored is None:
            raise SaverError(f"checkpoint {link.id} is listed but cannot be fetched")
        return self._checkpoint(stored, partial(self._since_parent, link))

    def load_alone(self, address: Address) -> Checkpoint | None:
        """A checkpoint outside the window, which needs no parent to be understood."""
        stored = self._tuple(address)
        if stored is None:
            return None

        def replay(channel: str) -> History:
            config = self._config(*address)
            found = self._store.call("get_delta_channel_history", config=config, channels=[channel])
            return history_from(found[channel])

        return self._checkpoint(stored, replay)

    def writes(self, address: Address, channel: str | None = None) -> list[Write]:
        stored = self._tuple(address)
        if stored and stored.pending_writes is None:
            stored = self._store.call("get_tuple", self._config(*address))
        writes = (Write(*write[:3]) for write in (stored and stored.pending_writes) or ())
        return [write for write in writes if channel in (None, write.channel)]

    def _checkpoint(self, stored: Any, replay: Callable[[str], History]) -> Checkpoint:
        def recover(channel: str) -> History:
            value = stored.checkpoint["channel_values"].get(channel)
            if type(value).__name__ != TRANSCRIPT_REF:
                return replay(channel)
            transcript = self._store.call("get_transcript", config=stored.config, ref=value)
            return transcript_history(transcript)

        return checkpoint_from(stored, recover)

    def _list_back_to(self, ns: str, first_id: str) -> None:
        """With a limit, since some savers fetch every row before they yield the first."""
        limit = _FIRST_PAGE
        while True:
            self._store.each(self._config(ns), self._note, limit=limit)
            ids = [link.id for link in self._found.values() if link.ns == ns]
            if len(ids) < limit or min(ids) < first_id:
                return
            limit *= 4

    def _note(self, stored: Any) -> None:
        link = link_of(stored)
        if link[:2] not in self._found and self._kept_items < _MAX_KEPT_ITEMS:
            self._kept[link[:2]] = stored
            values = stored.checkpoint.get("channel_values", {}).values()
            self._kept_items += 10 + sum(len(value) for value in values if type(value) is list)
        self._found[link[:2]] = link

    def _tuple(self, address: Address) -> Any:
        return self._kept.get(address) or self._store.call("get_tuple", self._config(*address))

    def _config(self, ns: str, checkpoint_id: str | None = None) -> dict[str, Any]:
        configurable = {"thread_id": self._thread_id, "checkpoint_ns": ns}
        if checkpoint_id:
            configurable["checkpoint_id"] = checkpoint_id
        return {"configurable": configurable}


def link_of(stored: Any) -> Link:
    """The place of a `CheckpointTuple`."""
    parent = (stored.parent_config or {}).get("configurable", {})
    ns = stored.config["configurable"].get("checkpoint_ns") or ""
    return Link(ns, stored.checkpoint["id"], parent.get("checkpoint_id"))


def checkpoint_from(stored: Any, recover: Callable[[str], History]) -> Checkpoint:
    ns, _, parent_id = link_of(stored)
    return Checkpoint.of(ns, parent_id, stored.checkpoint, stored.metadata, recover, live=True)


def history_from(history: Mapping[str, Any]) -> History:
    """From one channel's part of what `get_delta_channel_history` gives."""
    return History(history.get("seed"), [write[2] for write in history["writes"]])


def transcript_history(transcript: Any) -> History:
    return History([entry.value for entry in transcript.entries], [])
