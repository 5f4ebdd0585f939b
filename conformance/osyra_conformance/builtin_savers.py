"""Factories for LangGraph's own savers."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from langgraph.checkpoint.memory import MemorySaver

from osyra_conformance.driver import Saver
from osyra_conformance.postgres import fresh_database, postgres_server


class BuiltInSavers:
    def __init__(self, resources: ExitStack) -> None:
        self._resources = resources
        self.factories: dict[str, Callable[..., Any]] = {
            "memory": MemorySaver,
            "sqlite": _sqlite,
            "sqlite-async": _async_sqlite,
            "postgres": self._postgres,
            "postgres-async": self._async_postgres,
        }

    @cached_property
    def _database_url(self) -> str:
        server_url = self._resources.enter_context(postgres_server())
        return self._resources.enter_context(fresh_database(server_url))

    def _schema(self, storage: Path) -> str:
        """Connection settings for the schema named after the storage folder."""
        import psycopg

        with psycopg.connect(self._database_url) as connection:
            connection.execute(f"CREATE SCHEMA IF NOT EXISTS {storage.name}")
        options = f"-c search_path={storage.name}"
        return psycopg.conninfo.make_conninfo(self._database_url, options=options)

    def _postgres(self, storage: Path) -> Iterator[Saver]:
        from langgraph.checkpoint.postgres import PostgresSaver

        with PostgresSaver.from_conn_string(self._schema(storage)) as saver:
            saver.setup()
            yield saver

    def _async_postgres(self, storage: Path) -> AbstractAsyncContextManager[Saver]:
        # The server is found here, off the event loop, since that can block or skip the check.
        return _connect_async_postgres(self._schema(storage))


@asynccontextmanager
async def _connect_async_postgres(conninfo: str) -> AsyncIterator[Saver]:
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

    async with AsyncPostgresSaver.from_conn_string(conninfo) as saver:
        await saver.setup()
        yield saver


def _sqlite(storage: Path) -> Any:
    from langgraph.checkpoint.sqlite import SqliteSaver

    return SqliteSaver.from_conn_string(str(storage / "checkpoints.sqlite"))


def _async_sqlite(storage: Path) -> Any:
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    return AsyncSqliteSaver.from_conn_string(str(storage / "checkpoints.sqlite"))
