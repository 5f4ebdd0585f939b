"""A read-only connection to PostgreSQL that outlasts passing faults."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

# Seconds before each further attempt: about a minute in all, for a restart or a failover.
_PAUSES = (0, 1, 2, 4, 8, 15, 30)
# A role's time limits suit an application's queries, not the decoding of a whole thread.
# LOCAL, so that nothing stays behind on a pooler's connection.
_BEGIN = """
    BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
    SET LOCAL statement_timeout = 0;
    SET LOCAL idle_in_transaction_session_timeout = 0;
"""
_SINCE_17 = "SET LOCAL transaction_timeout = 0"


class Connection:
    """Every query until `end` sees one snapshot, unless it has to be tried again."""

    def __init__(self, settings: dict[str, Any], patient: bool) -> None:
        """Unless `patient`, a server that cannot be reached now is taken for a wrong address."""
        self._settings = settings
        self._db: psycopg.Connection[Any] | None = None
        if not patient:
            self._connected()

    def rows(self, query: str, *parameters: object) -> list[Any]:
        return self._cursor().execute(query, parameters, binary=True).fetchall()

    def stream(self, query: str, *parameters: object) -> Iterator[Any]:
        """The server goes on reading while we decode. Nothing else may be asked until the end."""
        return self._cursor().stream(query, parameters, binary=True)

    def retrying(
        self, read: Callable[[], Iterable[Any]], resume: Callable[[], None] = lambda: None
    ) -> Iterator[Any]:
        """The rows of `read`. After a passing fault: a new snapshot, `resume`, and all again."""
        for attempt, pause in enumerate((*_PAUSES, None)):
            try:
                if attempt:
                    resume()
                yield from read()
                return
            except psycopg.Error as error:
                is_broken = self._db is not None and self._db.broken
                if pause is None or not (is_broken or isinstance(error, psycopg.OperationalError)):
                    raise
                self.close()
                time.sleep(pause)

    def end(self) -> None:
        # All is read by now, and the next query finds out if the connection is gone.
        with suppress(psycopg.Error):
            if self._db:
                self._db.rollback()

    def close(self) -> None:
        if self._db:
            self._db.close()
        self._db = None

    def _connected(self) -> psycopg.Connection[Any]:
        try:
            # Prepared statements would break behind a transaction pooler.
            self._db = self._db or psycopg.connect(
                **self._settings, autocommit=True, prepare_threshold=None
            )
        except UnicodeError:
            raise psycopg.ProgrammingError("its host name or encoding is malformed") from None
        return self._db

    def _cursor(self) -> psycopg.RawCursor[Any]:
        db = self._connected()
        if db.info.transaction_status == TransactionStatus.IDLE:
            db.execute(_BEGIN + (_SINCE_17 if db.info.server_version >= 170_000 else ""))
        return psycopg.RawCursor(db)
