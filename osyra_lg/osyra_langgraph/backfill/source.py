"""A checkpoint store as people name it, and how to open it in any process."""

import inspect
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from osyra_langgraph.backfill.stores.base import Store
from osyra_langgraph.backfill.stores.codec import Codec
from osyra_langgraph.backfill.stores.sqlite import SqliteStore
from osyra_langgraph.errors import ConfigurationError, SourceError

_POSTGRES = re.compile(
    r"postgres(ql)?(\+\w+)?://|(\w+\s*=.*\s)?(host|hostaddr|dbname|user|service)\s*="
)
_SQLITE_URL = re.compile(r"(?:sqlite3?(?:\+\w+)?:///?|file:(?://)?)([^?]*)(?:\?.*)?")
_QUOTED = re.compile(r"""^(["'])(.*)\1$""")
# Never echoed as if it were a path, since it may hold a password.
_OTHER_ADDRESS = re.compile(r"://|:\S*@\S*:\d|(password|pwd)\s*=", re.IGNORECASE)
_NOTHING_IN_MEMORY = (
    "An in-memory saver keeps nothing once its process ends, so there is nothing to back-fill or "
    "read. Wrap it in OsyraCheckpointSaver instead."
)


@dataclass
class Source:
    """`address` is a SQLite path, a PostgreSQL URL or a saver's spec."""

    kind: str
    address: str = field(repr=False)
    schema: str | None = None
    # Once it is known to be right, a worker that cannot connect waits for the server.
    _was_reached: bool = field(default=False, init=False, repr=False, compare=False)

    @classmethod
    def parse(
        cls, url: str | None, kind: str = "auto", schema: str | None = None, spec: str | None = None
    ) -> "Source":
        if spec:
            return cls("custom", spec)
        url = _QUOTED.sub(r"\2", (url or "").strip()).removeprefix("jdbc:")
        if kind == "memory" or url in (":memory:", "sqlite:///:memory:"):
            raise ConfigurationError(_NOTHING_IN_MEMORY)
        if not url:
            raise ConfigurationError(
                "No source: give --source-saver-url or --source-saver, or set LANGGRAPH_PG_URL."
            )
        sqlite_url = _SQLITE_URL.fullmatch(url)
        found = "postgres" if _POSTGRES.match(url) else "sqlite"
        if found == "sqlite" and not sqlite_url and _OTHER_ADDRESS.search(url):
            raise ConfigurationError(
                "The source is neither SQLite nor PostgreSQL; read it with --source-saver."
            )
        if kind not in ("auto", found):
            raise ConfigurationError(f"--source-saver-type is {kind}, but the source is {found}.")
        if found == "postgres":
            return cls(found, url, schema)
        path = Path(unquote(sqlite_url[1]) if sqlite_url else url)
        with suppress(RuntimeError):  # No such user: a shell too leaves the ~ as it is.
            path = path.expanduser()
        return cls(found, str(path.absolute()))

    def open(self, new_codec: Callable[[], Codec] = Codec) -> Store:
        # glibc maps fresh memory for any block larger than it has yet freed, as each blob of a
        # growing thread is. Freeing one large block first saves two thirds of a long thread's time.
        bytes(16 << 20)
        if self.kind == "sqlite":
            return SqliteStore(Path(self.address), new_codec)
        if self.kind == "custom":
            return _open_custom(self.address)
        try:
            from osyra_langgraph.backfill.stores.postgres import PostgresStore
        except ImportError:
            raise SourceError("PostgreSQL needs the `postgres` extra of osyra-langgraph.") from None
        store = PostgresStore(self.address, self.schema, new_codec, patient=self._was_reached)
        self._was_reached = True
        return store


def choose_threads(store: Store, named: Sequence[str] | None) -> list[str]:
    """The named threads, once each is known to exist; with None, all of them."""
    if named is None:
        return store.thread_ids()
    chosen = list(dict.fromkeys(named))
    if unknown := [thread_id for thread_id in chosen if not _exists(store, thread_id)]:
        raise SourceError(f"{store.location} has no thread {', '.join(map(repr, unknown))}.")
    return chosen


def _exists(store: Store, thread_id: str) -> bool:
    try:
        return store.has_thread(thread_id)
    except UnicodeEncodeError:  # An argument that is not UTF-8.
        return False


def _open_custom(spec: str) -> Store:
    from anyio.from_thread import start_blocking_portal

    from osyra_langgraph.backfill.stores.saver import SaverStore, described
    from osyra_langgraph.specs import open_saver, resolve

    with ExitStack() as stack:
        portal = stack.enter_context(start_blocking_portal())
        try:
            make = resolve(spec, Path.cwd())
            storage = inspect.signature(make).parameters.get("storage")
            if storage and storage.default is storage.empty:
                raise TypeError("it wants `storage`, but a source must open its existing data")
            saver = open_saver(make, portal, stack)
        except Exception as error:
            raise SourceError(f"Cannot open saver {spec}: {described(error)}") from None
        return SaverStore(saver, lambda call: portal.call(lambda: call), resources=stack.pop_all())
