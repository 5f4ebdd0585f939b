"""Reads any saver, sync or async, through the read methods of its public API."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, cast
from uuid import UUID

from osyra_langgraph.backfill.stores.base import Link, Store, StoredThread, Write, parents_first
from osyra_langgraph.errors import SourceError, UnreadableError
from osyra_langgraph.mapping.channels import TRANSCRIPT_REF
from osyra_langgraph.mapping.checkpoint import Address, Checkpoint, History
from osyra_langgraph.redaction import redact

# Runs a coroutine to its end from synchronous code.
Runner = Callable[[Coroutine[Any, Any, Any]], Any]

# Checkpoints repeat their history, so a long thread is listed once and then fetched one by one.
_MAX_KEPT_ITEMS = 20_000
_FIRST_PAGE = 16
# Some savers have a limit of their own for when none is given. Redis's is 10,000.
_LIKELY_DEFAULT_LIMITS = {size * 10**power for size in (10, 20, 25, 50) for power in range(5)}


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
        self._subgraphs: defaultdict[str, set[str]] = defaultdict(set)

    def thread_ids(self) -> list[str]:
        def note(stored: Any) -> None:
            thread_id = stored.config["configurable"]["thread_id"]
            self._ids_as_stored[str(thread_id)] = thread_id
            if ns := link_of(stored).ns:
                self._subgraphs[str(thread_id)].add(ns)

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
            thread = self._whole(self._ids_as_stored.get(thread_id, thread_id))
            if not thread.links and self.has_thread(thread_id):
                thread = self._whole(self._ids_as_stored[thread_id])
            yield thread
        except SaverError as error:
            raise UnreadableError(str(error)) from error

    def has_thread(self, thread_id: str) -> bool:
        def holds(candidate: Any) -> bool:
            found: list[Any] = []
            self._list({"configurable": {"thread_id": candidate}}, found.append, limit=1)
            if found:
                self._ids_as_stored[thread_id] = candidate
            return bool(found)

        if holds(thread_id):
            return True
        # LangGraph 0.2 hands ids on as the application gave them.
        for kind in (int, UUID):
            with suppress(ValueError, SaverError):
                if str(kind(thread_id)) == thread_id and holds(kind(thread_id)):
                    return True
        return False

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

    def each(
        self,
        config: Any,
        visit: Callable[[Any], None],
        limit: int | None = None,
        is_enough: Callable[[], bool] = lambda: False,
    ) -> None:
        """Lists again with a higher limit while a listing is full. Many savers ignore `before`."""
        while True:
            count = self._list(config, visit, **({"limit": limit} if limit else {}))
            is_full = count == limit if limit else count in _LIKELY_DEFAULT_LIMITS
            if not is_full or is_enough():
                return
            limit = 4 * count

    def _whole(self, thread_id: Any) -> "SaverThread":
        return SaverThread(self, thread_id, None, self._subgraphs.get(str(thread_id), ()))

    def _list(self, config: Any, visit: Callable[[Any], object], **kwargs: Any) -> int:
        """Some savers hold a lock while they list, so `visit` must not call the saver."""

        def walk() -> int:
            return len([visit(stored) for stored in self._saver.list(config, **kwargs)])

        async def awalk() -> int:
            return len([visit(stored) async for stored in self._saver.alist(config, **kwargs)])

        try:
            return cast(int, self._either(walk, awalk))
        except SaverError as error:
            if kwargs and isinstance(error.__cause__, TypeError | NotImplementedError):
                return self._list(config, visit)  # It takes no limit.
            raise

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
            raise SaverError(f"{self.location} raised {described(cause or error)}") from error


class SaverError(SourceError):
    """The saver raised. That may pass, unlike data that cannot be read."""


class SaverThread(StoredThread):
    def __init__(
        self,
        store: SaverStore,
        thread_id: Any,
        since: Mapping[str, str] | None,
        subgraphs: Iterable[str] = (),
    ) -> None:
        self._store = store
        self._thread_id = thread_id
        self._found: dict[Address, Link] = {}
        self._kept: dict[Address, Any] = {}
        self._kept_items = 0
        if since is None:
            store.each({"configurable": {"thread_id": thread_id}}, self._note)
        # Some savers take a config without a namespace to mean the root graph.
        for ns in {*subgraphs} - {ns for ns, _ in self._found}:
            store.each(self._config(ns), self._note)
        for ns, first_id in (since or {}).items():
            self._list_back_to(ns, first_id)

        def is_wanted(ns: str, checkpoint_id: str) -> bool:
            return not since or checkpoint_id >= since.get(ns, "~")

        self._fetch_unlisted_parents(is_wanted)
        self.links = parents_first(link for link in self._found.values() if is_wanted(*link[:2]))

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

        def is_past_it() -> bool:
            return any(link.ns == ns and link.id < first_id for link in self._found.values())

        self._store.each(self._config(ns), self._note, _FIRST_PAGE, is_past_it)

    def _fetch_unlisted_parents(self, is_wanted: Callable[[str, str], bool]) -> None:
        """A saver may cut every listing short, whatever limit it is given."""
        waiting = list(self._found.values())
        while waiting:
            ns, _, parent_id = waiting.pop()
            if parent_id and (ns, parent_id) not in self._found and is_wanted(ns, parent_id):
                stored = self._tuple((ns, parent_id))
                if stored and link_of(stored)[:2] == (ns, parent_id):
                    self._note(stored)
                    waiting.append(link_of(stored))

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


def described(error: BaseException) -> str:
    """Drivers quote the address that they were given, password and all."""
    return redact(repr(error))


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
