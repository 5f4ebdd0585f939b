"""Reads the tables of a `PostgresSaver` in read-only transactions, streaming its blobs."""

import json
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import psycopg
from psycopg import sql

from osyra_langgraph.backfill.stores.base import Link, Store, StoredThread, Write, parents_first
from osyra_langgraph.backfill.stores.codec import Codec, checked, metadata_from
from osyra_langgraph.backfill.stores.postgres_connection import Connection
from osyra_langgraph.backfill.stores.postgres_url import connection_settings
from osyra_langgraph.errors import SourceError, UnreadableError
from osyra_langgraph.mapping.checkpoint import Address, Checkpoint

logger = logging.getLogger("osyra_langgraph.backfill")

_FETCH_BYTES = 32 << 20
# Namespace, channel and version.
_BlobKey = tuple[str, str, str]

_TABLES = """
    SELECT n.nspname, c.relname, array_agg(a.attname::text), pg_table_is_visible(c.oid),
        row_security_active(c.oid)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_attribute a ON a.attrelid = c.oid
    WHERE c.relname IN ('checkpoints', 'checkpoint_blobs', 'checkpoint_writes')
    GROUP BY n.nspname, c.relname, c.oid ORDER BY 1, 2
"""
# LangGraph 0.2.20 may leave `checkpoint_writes` truly empty. A partitioned table has no size.
_HIDES_ALL = """
    SELECT NOT EXISTS (SELECT FROM {table}) AND (relkind = 'p' OR pg_relation_size(oid) > 0)
    FROM pg_class WHERE oid = $1::text::regclass
"""
_ADDRESSES = "SELECT checkpoint_ns, checkpoint_id FROM {schema}.checkpoints WHERE thread_id = $1"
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
# Another partition may have a row at the same ctid, so rows are known by their key.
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


class _Table(NamedTuple):
    schema: str
    name: str
    columns: list[str]
    is_on_search_path: bool
    has_row_security: bool


class PostgresStore(Store):
    kind = "postgres"

    def __init__(
        self,
        url: str,
        schema: str | None = None,
        new_codec: Callable[[], Codec] = Codec,
        patient: bool = False,
    ) -> None:
        """If `patient`, waits for a server that is down, as every later read does."""
        self._new_codec = new_codec
        settings, schema_in_url = connection_settings(url)
        self.location = "postgresql://{}:{}/{}".format(
            settings.get("host", ""), settings.get("port", 5432), settings.get("dbname", "")
        )
        with self._explaining("Cannot connect to"):
            self._db = Connection(settings, patient)
        try:
            tables = [_Table(*row) for row in self._rows(_TABLES)]
            schema = self._choose_schema(tables, schema or schema_in_url)
            self._adopt(schema, {table.name: table for table in tables if table.schema == schema})
        except SourceError:
            self.close()
            raise

    def thread_ids(self) -> list[str]:
        if self._may_hide_rows:
            logger.warning("Row-level security may hide some threads of %s.", self.location)
        rows = self._rows(self._sql("SELECT DISTINCT thread_id FROM {schema}.checkpoints"))
        return sorted(thread_id for (thread_id,) in rows)

    def has_thread(self, thread_id: str) -> bool:
        return bool(self._rows(self._sql(f"{_ADDRESSES} LIMIT 1"), thread_id))

    @contextmanager
    def thread(self, thread_id: str) -> Iterator[StoredThread]:
        with self._snapshot():
            try:
                thread = _Thread(self._db, self._sql, thread_id, self._new_codec())
                try:
                    yield thread
                finally:
                    thread.finish_batch()
            except (psycopg.DataError, psycopg.InternalError) as error:
                raise UnreadableError(f"PostgreSQL cannot read it: {error}") from None

    def close(self) -> None:
        self._db.close()

    def _choose_schema(self, tables: list[_Table], schema: str | None) -> str:
        found = [t for t in tables if t.name == "checkpoints" and "checkpoint_ns" in t.columns]
        if schema:
            found = [table for table in found if table.schema == schema]
        found = [table for table in found if table.is_on_search_path] or found
        if not found:
            where = f" in schema {schema!r}" if schema else ""
            raise SourceError(f"{self.location} has no LangGraph `checkpoints` table{where}.")
        if len(found) > 1:
            raise SourceError(
                f"{self.location} has checkpoints in several schemas "
                f"({', '.join(table.schema for table in found)}); choose one with --source-schema."
            )
        return found[0].schema

    def _adopt(self, schema: str, tables: dict[str, _Table]) -> None:
        columns = defaultdict(list, {name: table.columns for name, table in tables.items()})
        if "checkpoint_id" not in columns["checkpoints"]:
            raise SourceError(
                f"{self.location} belongs to a shallow saver, which keeps no history; "
                "read it through its saver with --source-saver."
            )
        if "ctid" not in columns["checkpoint_blobs"]:
            raise SourceError(
                f"{self.location} has no `checkpoint_blobs` table in schema {schema!r}, and a view "
                "will not do; name the tables' schema with --source-schema, or use --source-saver."
            )
        self._names = {
            "schema": sql.Identifier(schema).as_string(),
            "task_path": "task_path" if "task_path" in columns["checkpoint_writes"] else "''::text",
        }
        secured = [name for name, table in tables.items() if table.has_row_security]
        self._may_hide_rows = bool(secured)
        for name in secured:
            table = sql.Identifier(schema, name).as_string()
            if self._rows(_HIDES_ALL.format(table=table), table) == [(True,)]:
                raise SourceError(
                    f"Row-level security shows this role no row of `{name}` in {self.location}; "
                    "use the table's owner or a role with BYPASSRLS."
                )

    def _sql(self, template: str) -> str:
        return template.format_map(self._names)

    def _rows(self, query: str, *parameters: object) -> list[Any]:
        with self._snapshot():
            return list(self._db.retrying(partial(self._db.rows, query, *parameters)))

    @contextmanager
    def _snapshot(self) -> Iterator[None]:
        try:
            with self._explaining("Cannot read"):
                yield
        finally:
            self._db.end()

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
        self, db: Connection, to_sql: Callable[[str], str], thread_id: str, codec: Codec
    ) -> None:
        self._db = db
        self._sql = to_sql
        self._thread_id = thread_id
        self._codec = codec
        self._batch: Iterator[Any] = iter(())
        rows = {Link(*row[:3]): row[3:] for row in db.retrying(self._begin)}
        self.links = parents_first(rows)
        self._uses: Counter[_BlobKey] = Counter()
        self._parsed = {link: self._parse(link, *rows.pop(link)) for link in self.links}
        self._unfetched = dict.fromkeys(self._uses)
        self._fetched: dict[_BlobKey, tuple[str, bytes]] = {}
        self._decoded: dict[_BlobKey, Any] = {}
        self._writes: dict[str | None, dict[Address, list[Any]]] = {}

    def load(self, link: Link) -> Checkpoint:
        parsed, keys, metadata = self._parsed[link]
        checkpoint = checked(parsed)
        # Primitives lie inline; a blob wins over the `true` that marks a delta snapshot.
        values = checkpoint["channel_values"] | {key[1]: self._blob(key) for key in keys}
        return Checkpoint.of(
            link.ns,
            link.parent_id,
            {**checkpoint, "id": link.id, "channel_values": values},
            metadata_from(metadata),
            partial(self._since_parent, link),
            self._codec.live,
        )

    def writes(self, address: Address, channel: str | None = None) -> list[Write]:
        if channel not in self._writes:
            self.finish_batch()
            self._writes[channel] = {}
            rows = self._db.retrying(partial(self._rows, _WRITES, channel), self._resume)
            # Sorted here, since the database's collation is not the one that LangGraph sorts by.
            for row in sorted(rows):
                self._writes[channel].setdefault(row[:2], []).append(row[3:])
        return [
            Write(task_id, name, self._codec.value(kind, data))
            for task_id, _, name, kind, data in self._writes[channel].get(address, ())
        ]

    def finish_batch(self) -> None:
        self._fetched |= {row[:3]: row[3:] for row in self._batch}

    def _rows(self, template: str, *parameters: object) -> list[Any]:
        return self._db.rows(self._sql(template), self._thread_id, *parameters)

    def _begin(self) -> list[Any]:
        self._stored = self._find_blobs()
        return self._rows(_CHECKPOINTS)

    def _resume(self) -> None:
        """Rows may have moved, and a later snapshot will do only if none of them is gone."""
        addresses, stored = set(self._rows(_ADDRESSES)), self._find_blobs()
        if {link[:2] for link in self.links} - addresses or self._uses.keys() - stored.keys():
            raise psycopg.DataError("it was pruned while the connection was down; run again")
        self._stored = stored

    def _find_blobs(self) -> dict[_BlobKey, tuple[str, int]]:
        return {row[:3]: row[3:] for row in self._rows(_BLOB_SIZES)}

    def _parse(self, link: Link, text: str, metadata: str) -> tuple[Any, list[_BlobKey], str]:
        try:
            checkpoint = json.loads(text)
            versions = checkpoint["channel_versions"].items()
        except (TypeError, LookupError, AttributeError, RecursionError):
            return None, [], metadata
        keys = [key for name, v in versions if (key := (link.ns, name, str(v))) in self._stored]
        self._uses.update(keys)
        return checkpoint, keys, metadata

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
        self._batch = self._db.retrying(partial(self._stream, keys), self._resume)
        return next(self._batch)

    def _stream(self, keys: list[_BlobKey]) -> Iterator[Any]:
        places = [self._stored[key][0] for key in keys]
        return self._db.stream(self._sql(_BLOBS), places, self._thread_id)
