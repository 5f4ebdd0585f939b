"""Reads the tables of a `PostgresSaver` in read-only transactions, streaming its blobs."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import psycopg
from psycopg import sql

from osyra_langgraph.backfill.stores.base import Link, Store, StoredThread, Write, parents_first
from osyra_langgraph.backfill.stores.codec import Codec, checked, metadata_from
from osyra_langgraph.backfill.stores.postgres_url import connection_settings
from osyra_langgraph.errors import SourceError, UnreadableError
from osyra_langgraph.mapping.checkpoint import Address, Checkpoint

_FETCH_BYTES = 32 << 20
# Namespace, channel and version.
_BlobKey = tuple[str, str, str]

_LAYOUT = """
    SELECT n.nspname, pg_table_is_visible(c.oid), array_agg(a.attname::text)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_attribute a ON a.attrelid = c.oid
    WHERE c.relname = $1 GROUP BY n.nspname, c.oid ORDER BY 1
"""
_CHECKPOINTS = """
    SELECT checkpoint_ns, checkpoint_id, parent_checkpoint_id, checkpoint::text,
        (CASE jsonb_typeof(metadata) WHEN 'object' THEN metadata - 'writes' ELSE metadata END)::text
    FROM {schema}.checkpoints WHERE thread_id = $1
"""
_BLOB_SIZES = """
    SELECT checkpoint_ns, channel, version, ctid::text, coalesce(octet_length(blob), 0)
    FROM {schema}.checkpoint_blobs WHERE thread_id = $1 AND type <> 'empty'
"""
# Within one snapshot a row's ctid is stable, and finding it needs no index and no statistics.
# OFFSET 0 keeps the planner from joining in another order than we need the rows in.
_BLOBS = """
    SELECT found.* FROM unnest($1::text[]::tid[]) AS wanted(place), LATERAL (
        SELECT checkpoint_ns, channel, version, type, coalesce(blob, '')
        FROM {schema}.checkpoint_blobs WHERE ctid = wanted.place AND thread_id = $2 OFFSET 0
    ) AS found
"""
_WRITES = """
    SELECT checkpoint_ns, checkpoint_id, {task_path}, task_id, idx, channel, type, blob
    FROM {schema}.checkpoint_writes WHERE thread_id = $1 AND channel = coalesce($2, channel)
"""


class PostgresStore(Store):
    kind = "postgres"

    def __init__(
        self, url: str, schema: str | None = None, new_codec: Callable[[], Codec] = Codec
    ) -> None:
        self._new_codec = new_codec
        settings, schema_in_url = connection_settings(url)
        self.location = "postgresql://{}:{}/{}".format(
            settings.get("host", ""), settings.get("port", 5432), settings.get("dbname", "")
        )
        with self._explaining("Cannot connect to"):
            # Prepared statements would break behind a transaction pooler.
            self._db = psycopg.connect(
                **settings, prepare_threshold=None, cursor_factory=psycopg.RawCursor
            )
        self._db.read_only = True
        self._db.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        try:
            with self._explaining("Cannot read"), self._db.transaction():
                self._names = self._find_tables(schema or schema_in_url)
        except SourceError:
            self.close()
            raise

    def thread_ids(self) -> list[str]:
        with self._explaining("Cannot read"), self._db.transaction():
            rows = self._query("SELECT DISTINCT thread_id FROM {schema}.checkpoints")
        return sorted(thread_id for (thread_id,) in rows)

    @contextmanager
    def thread(self, thread_id: str) -> Iterator[StoredThread]:
        with self._explaining("Cannot read"), self._db.transaction():
            try:
                thread = _Thread(self._query, self._stream, thread_id, self._new_codec())
                try:
                    yield thread
                finally:
                    thread.finish_batch()
            except (psycopg.DataError, psycopg.InternalError) as error:
                raise UnreadableError(f"PostgreSQL cannot read it: {error}") from None

    def close(self) -> None:
        self._db.close()

    def _query(self, template: str, *parameters: object) -> list[Any]:
        query = sql.SQL(template).format(**self._names)
        return self._db.execute(query, parameters or None, binary=True).fetchall()

    def _stream(self, template: str, *parameters: object) -> Iterator[Any]:
        """The server goes on reading while we decode. Nothing else may be asked until the end."""
        query = sql.SQL(template).format(**self._names)
        return self._db.cursor().stream(query, parameters, binary=True)

    def _find_tables(self, schema: str | None) -> dict[str, sql.Composable]:
        found = self._db.execute(_LAYOUT, ["checkpoints"]).fetchall()
        layouts = {name: columns for name, _, columns in found if "checkpoint_ns" in columns}
        if schema is None:
            visible = [name for name, is_visible, _ in found if is_visible and name in layouts]
            candidates = visible or list(layouts)
            if len(candidates) > 1:
                raise SourceError(
                    f"{self.location} has checkpoints in several schemas "
                    f"({', '.join(candidates)}); choose one with --source-schema."
                )
            schema = candidates[0] if candidates else None
        if schema is None or schema not in layouts:
            where = f" in schema {schema!r}" if schema else ""
            raise SourceError(f"{self.location} has no LangGraph `checkpoints` table{where}.")
        if "checkpoint_id" not in layouts[schema]:
            raise SourceError(
                f"{self.location} belongs to a shallow saver, which keeps no history; "
                "read it through its saver with --source-saver."
            )
        writes = self._db.execute(_LAYOUT, ["checkpoint_writes"]).fetchall()
        has_path = any(name == schema and "task_path" in columns for name, _, columns in writes)
        return {
            "schema": sql.Identifier(schema),
            "task_path": sql.SQL("task_path" if has_path else "''::text"),
        }

    @contextmanager
    def _explaining(self, action: str) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            cause = str(error).strip().splitlines()[0].rpartition("failed: ")[2]
            cause = cause.removeprefix("FATAL:").strip()
            raise SourceError(f"{action} {self.location}: {cause}.") from None


class _Thread(StoredThread):
    def __init__(
        self,
        query: Callable[..., list[Any]],
        stream: Callable[..., Iterator[Any]],
        thread_id: str,
        codec: Codec,
    ) -> None:
        self._stream = stream
        self._batch: Iterator[Any] = iter(())
        self._query = query
        self._thread_id = thread_id
        self._codec = codec
        self._rows = {Link(*row[:3]): row[3:] for row in query(_CHECKPOINTS, thread_id)}
        self.links = parents_first(self._rows)
        self._stored = {row[:3]: row[3:] for row in query(_BLOB_SIZES, thread_id)}
        self._uses: Counter[_BlobKey] = Counter()
        self._parsed = {link: self._parse(link) for link in self.links}
        self._unfetched = dict.fromkeys(self._uses)
        self._fetched: dict[_BlobKey, tuple[str, bytes]] = {}
        self._decoded: dict[_BlobKey, Any] = {}
        self._writes: dict[str | None, dict[Address, list[Any]]] = {}

    def load(self, link: Link) -> Checkpoint:
        parsed, keys = self._parsed[link]
        checkpoint = checked(parsed)
        # Primitives lie inline; a blob wins over the `true` that marks a delta snapshot.
        values = checkpoint["channel_values"] | {key[1]: self._blob(key) for key in keys}
        return Checkpoint.of(
            link.ns,
            link.parent_id,
            {**checkpoint, "id": link.id, "channel_values": values},
            metadata_from(self._rows[link][1]),
            partial(self._since_parent, link),
            self._codec.live,
        )

    def writes(self, address: Address, channel: str | None = None) -> list[Write]:
        if channel not in self._writes:
            self.finish_batch()
            self._writes[channel] = {}
            # Sorted here, since the database's collation is not the one that LangGraph sorts by.
            for row in sorted(self._query(_WRITES, self._thread_id, channel)):
                self._writes[channel].setdefault(row[:2], []).append(row[3:])
        return [
            Write(task_id, name, self._codec.value(kind, data))
            for task_id, _, name, kind, data in self._writes[channel].get(address, ())
        ]

    def finish_batch(self) -> None:
        self._fetched |= {row[:3]: row[3:] for row in self._batch}

    def _parse(self, link: Link) -> tuple[Any, list[_BlobKey]]:
        try:
            checkpoint = json.loads(self._rows[link][0])
            versions = checkpoint["channel_versions"].items()
        except (TypeError, LookupError, AttributeError, RecursionError):
            return None, []
        keys = [key for name, v in versions if (key := (link.ns, name, str(v))) in self._stored]
        self._uses.update(keys)
        return checkpoint, keys

    def _blob(self, key: _BlobKey) -> Any:
        if key not in self._decoded:
            while key not in self._fetched:
                row = next(self._batch, None) or self._start_batch(key)
                self._fetched[row[:3]] = row[3:]
            self._decoded[key] = self._codec.channel(*self._fetched.pop(key), *key[:2])
        self._uses[key] -= 1
        return self._decoded[key] if self._uses[key] > 0 else self._decoded.pop(key)

    def _start_batch(self, first: _BlobKey) -> Any:
        """Gives a blob's row, and asks for those that the next checkpoints need."""
        self._unfetched.pop(first, None)
        keys, size = [first], self._stored[first][1]
        for key in self._unfetched:
            size += self._stored[key][1]
            if size > _FETCH_BYTES:
                break
            keys.append(key)
        for key in keys[1:]:
            del self._unfetched[key]
        self._batch = self._stream(_BLOBS, [self._stored[key][0] for key in keys], self._thread_id)
        return next(self._batch)
