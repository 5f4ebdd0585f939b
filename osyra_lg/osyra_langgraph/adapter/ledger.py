"""What OME may still be owed, in a file of its own so that it outlives a damaged outbox.

A *span* says that a namespace of a thread is being written from some checkpoint on. It is on disk
before the inner `put`, and stays until its batches are acknowledged. A *debt* says that
checkpoints from some id on must be read back from the inner saver. Spans become debts when their
process dies or the outbox is lost.
"""

import sqlite3
import threading
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from osyra_langgraph.adapter.buffer_file import BufferFile, BufferUnusable
from osyra_langgraph.adapter.health import Health
from osyra_langgraph.adapter.owners import Owner

_SCHEMA = """
    -- `batch` is the span's last batch, once the span has ended.
    CREATE TABLE spans (
        id INTEGER PRIMARY KEY AUTOINCREMENT, owner TEXT NOT NULL, thread TEXT NOT NULL, ns TEXT,
        since TEXT NOT NULL, options TEXT NOT NULL, volatile INTEGER NOT NULL, batch INTEGER
    );
    -- A NULL `ns` is the whole thread. A dead wrapper's debts have the `owner` '', and `tried_by`
    -- lists the wrappers whose stores lack the thread.
    CREATE TABLE debts (
        id INTEGER PRIMARY KEY AUTOINCREMENT, owner TEXT NOT NULL, thread TEXT NOT NULL, ns TEXT,
        since TEXT NOT NULL, options TEXT NOT NULL, certain INTEGER NOT NULL,
        tried_by TEXT NOT NULL DEFAULT '', made INTEGER NOT NULL DEFAULT (strftime('%s', 'now'))
    );
    CREATE INDEX debts_by_thread ON debts (thread)
"""
_NEW_DEBT = "INSERT INTO debts (owner, thread, ns, since, options, certain)"
_OURS_TO_PAY = "(owner = :me OR owner = '' AND NOT instr(tried_by, :me))"
_RESERVED_BYTES = 192 << 10
_SPAN_SECONDS = 30
_MAX_OPEN_SPANS = 2048
_MAX_UNWRITTEN_DEBTS = 100_000
_ORPHAN_SECONDS = 7 * 86_400

# A thread's id and a namespace; None stands for every namespace.
Line = tuple[str, str | None]


@dataclass(slots=True)
class Span:
    line: Line
    since: str
    id: int | None = None
    batch: int = 0
    # Puts under way. `append` and `pop` are atomic, which `+=` is not.
    puts: list[None] = field(default_factory=list)
    opened: float = field(default_factory=time.monotonic)


class Debt(NamedTuple):
    id: int
    owner: str
    thread: str
    ns: str | None
    since: str
    options: str
    # Whether not finding the checkpoints is a loss. A put that was cut short may not have stored.
    certain: bool
    tried_by: str


class Ledger:
    def __init__(self, folder: Path, options: str, volatile: bool, health: Health) -> None:
        """`volatile` says that the inner store ends with this process."""
        self.file = BufferFile(folder / "ledger.db", _SCHEMA, health)
        self.owner = Owner(folder)
        self._options = options
        self._volatile = volatile
        self._health = health
        self._lock = threading.RLock()
        self._open: dict[Line, Span] = {}
        self._has_ended_spans = False
        self._unwritten: dict[Line, tuple[str, bool]] = {}

    def begin(self, line: Line, checkpoint_id: str) -> Span:
        """Call it before the inner `put`, and `end` after."""
        with self._lock:
            span = self._open.get(line)
            if span is None or checkpoint_id < span.since:
                span = self._record(span or Span(line, checkpoint_id), checkpoint_id)
            span.puts.append(None)
            return span

    def end(self, span: Span, batch: int | None) -> None:
        span.batch = max(span.batch, batch or 0)
        span.puts.pop()

    def owe(self, line: Line, since: str, certain: bool) -> None:
        with self._lock:
            try:
                with self.file as db, db:
                    self._require_room(db)
                    db.execute("BEGIN")
                    self._add_debt(db, line, since, certain)
            except OSError as error:
                self._keep_in_memory(line, since, certain, error)

    def tidy(self, oldest_batch: int, end_all: bool = False) -> None:
        """Forget the spans that are over and acknowledged, and write what could not be written."""
        with self._lock:
            if self.file.take_replacement():
                self._health.loss("The record of what OME is owed was damaged or removed.")
                for span in self._open.values():
                    self._keep_in_memory(span.line, span.since, False, None)
                self._open.clear()
            self.owner.stay_visible()
            self._write_debts()
            cutoff = time.monotonic() - (0 if end_all else _SPAN_SECONDS)
            self._end_spans(span for span in self._open.values() if span.opened <= cutoff)
            if self._has_ended_spans:
                self._forget_acknowledged(oldest_batch)

    def doubt_spans(self) -> None:
        """The outbox is gone, and with it whatever our spans had put there."""
        with self.file as db:
            self._spans_to_debts(db, self.owner.name, self.owner.name)

    def adopt_orphans(self) -> int:
        """Turn what dead wrappers left into debts that any wrapper may pay. Counts the dead."""
        count = 0
        for name, was_at_risk in self.owner.dead_others():
            with self.file as db, db:
                db.execute("BEGIN")
                self._spans_to_debts(db, name, "")
                db.execute("DELETE FROM spans WHERE owner = ?", (name,))
                db.execute("UPDATE debts SET owner = '' WHERE owner = ?", (name,))
                expired = time.time() - _ORPHAN_SECONDS
                db.execute("DELETE FROM debts WHERE tried_by <> '' AND made < ?", (expired,))
            if was_at_risk:
                self._health.loss("A process ended while it could not write to the buffer.")
            count += 1
        return count

    def next_debts(self, after: int) -> list[Debt]:
        """The first debt of ours past an id, with the others on its thread."""
        first = f"SELECT thread FROM debts WHERE id > :after AND {_OURS_TO_PAY} ORDER BY id LIMIT 1"
        return self._debts(f"thread = ({first}) AND {_OURS_TO_PAY}", after=after)

    def debts_on(self, threads: Collection[str] | None) -> list[Debt]:
        """Anybody's, those in memory included; None for all threads."""
        with self._lock:
            debts = [
                Debt(0, self.owner.name, *line, since, self._options, certain, "")
                for line, (since, certain) in self._unwritten.items()
                if threads is None or line[0] in threads
            ]
        try:
            for thread in [None] if threads is None else threads:
                debts += self._debts("1" if thread is None else "thread = :id", id=thread)
        except OSError as error:
            self._health.trouble("Cannot look up what OME is owed: %s", error)
        return debts

    def threads_behind(self) -> int:
        with self._lock, self.file as db:
            query = f"SELECT count(DISTINCT thread) FROM debts WHERE {_OURS_TO_PAY}"
            (count,) = db.execute(query, {"me": self.owner.name}).fetchone()
            return int(count) + len(self._unwritten)

    def owes(self) -> bool:
        with self._lock:
            return bool(self._unwritten or self.next_debts(0))

    def stands(self, debt: Debt) -> bool:
        """Whether it is still unpaid, if perhaps under a new id."""
        with self.file as db:
            query = "SELECT 1 FROM debts WHERE thread = ? AND ns IS ? AND since <= ? LIMIT 1"
            return bool(db.execute(query, (debt.thread, debt.ns, debt.since)).fetchall())

    def paid(self, debts: Iterable[Debt], batch: int) -> None:
        """Each becomes a span, in case the outbox is lost before `batch` is acknowledged."""
        with self._lock, self.file as db, db:
            db.execute("BEGIN")
            for debt in debts:
                # If it is gone, a later debt has replaced it or a removal has settled it.
                was_there = db.execute("DELETE FROM debts WHERE id = ?", (debt.id,)).rowcount
                if batch and (was_there or not debt.id):
                    row = self.owner.name, debt.thread, debt.ns, debt.since, debt.options, batch
                    db.execute("INSERT INTO spans VALUES (NULL, ?, ?, ?, ?, ?, 0, ?)", row)
                    self._has_ended_spans = True

    def pass_on(self, debts: Iterable[Debt]) -> None:
        """Leave orphans to a wrapper around another store."""
        with self.file as db:
            update = "UPDATE debts SET tried_by = tried_by || ? WHERE id = ? AND owner = ''"
            db.executemany(update, [(self.owner.name, debt.id) for debt in debts])

    def forget(self, threads: Collection[str], next_id: str) -> bool:
        """These were deleted or pruned, so nothing before `next_id` can be read back as it was put.

        Gives whether the outbox may hold the only copy of some of it.
        """
        with self._lock:
            self._end_spans(span for span in self._open.values() if span.line[0] in threads)
            for line in [line for line in self._unwritten if line[0] in threads]:
                del self._unwritten[line]
            rows = [{"thread": thread, "id": next_id} for thread in threads]
            with self.file as db:
                end = "DELETE FROM spans WHERE thread = :thread AND batch IS NOT NULL"
                shorten = "UPDATE spans SET since = :id WHERE thread = :thread AND since < :id"
                return sum(db.executemany(each, rows).rowcount for each in (end, shorten)) > 0

    def close(self, oldest_batch: int) -> None:
        owes_nothing = False
        try:
            self.tidy(oldest_batch, end_all=True)
            owes_nothing = not (self._open or self._has_ended_spans or self.owes())
        finally:
            self.file.close()
            self.owner.leave(owes_nothing)

    def _record(self, span: Span, since: str) -> Span:
        try:
            if len(self._open) >= _MAX_OPEN_SPANS:
                self._end_spans(islice(self._open.values(), _MAX_OPEN_SPANS // 8))
            with self.file as db:
                self._require_room(db)
                row = span.id, self.owner.name, *span.line, since, self._options, self._volatile
                insert = "INSERT OR REPLACE INTO spans VALUES (?, ?, ?, ?, ?, ?, ?, NULL)"
                span.id, span.since = db.execute(insert, row).lastrowid, since
            self._open[span.line] = span
        except OSError as error:
            self._keep_in_memory(span.line, since, False, error)
        return span

    def _require_room(self, db: sqlite3.Connection) -> None:
        if not self.file.has_room(db, _RESERVED_BYTES):
            raise BufferUnusable(f"the disk of {self.file.path} is nearly full")

    def _end_spans(self, spans: Iterable[Span]) -> None:
        if idle := [span for span in spans if not span.puts]:
            with self.file as db, db:
                db.execute("BEGIN")
                update = "UPDATE spans SET batch = ?, volatile = 0 WHERE id = ?"
                db.executemany(update, [(span.batch, span.id) for span in idle])
            for span in idle:
                del self._open[span.line]
            self._has_ended_spans = True

    def _forget_acknowledged(self, oldest_batch: int) -> None:
        ended = "FROM spans WHERE owner = ? AND batch"
        with self.file as db:
            db.execute(f"DELETE {ended} < ?", (self.owner.name, oldest_batch))
            left = db.execute(f"SELECT 1 {ended} IS NOT NULL LIMIT 1", (self.owner.name,))
            self._has_ended_spans = bool(left.fetchall())

    def _add_debt(self, db: sqlite3.Connection, line: Line, since: str, certain: bool) -> None:
        """It replaces the line's debt under a new id, so a catch-up under way cannot clear it."""
        for earlier_since, was_certain in db.execute(
            "DELETE FROM debts WHERE thread = ? AND ns IS ? AND owner = ? RETURNING since, certain",
            (*line, self.owner.name),
        ).fetchall():
            since, certain = min(since, earlier_since), certain or was_certain
        row = self.owner.name, *line, since, self._options, certain
        db.execute(f"{_NEW_DEBT} VALUES (?, ?, ?, ?, ?, ?)", row)

    def _spans_to_debts(self, db: sqlite3.Connection, owner: str, new_owner: str) -> None:
        db.execute(
            f"{_NEW_DEBT} SELECT ?, thread, ns, min(since), options, max(volatile)"
            " FROM spans WHERE owner = ? GROUP BY thread, ns, options",
            (new_owner, owner),
        )

    def _keep_in_memory(self, line: Line, since: str, certain: bool, error: OSError | None) -> None:
        if error:
            self._health.trouble("Cannot write to the buffer; will catch up later: %s", error)
        self.owner.set_at_risk("debts", True)
        if line not in self._unwritten and len(self._unwritten) >= _MAX_UNWRITTEN_DEBTS:
            self._health.loss("Too many threads wait for the disk; gave up on %r.", line[0])
            return
        earlier_since, was_certain = self._unwritten.get(line, (since, certain))
        self._unwritten[line] = min(since, earlier_since), certain or was_certain

    def _write_debts(self) -> None:
        for line, (since, certain) in list(self._unwritten.items()):
            with self.file as db, db:
                if not self.file.has_room(db, _RESERVED_BYTES):
                    return
                db.execute("BEGIN")
                self._add_debt(db, line, since, certain)
            del self._unwritten[line]
        self.owner.set_at_risk("debts", False)

    def _debts(self, condition: str, **parameters: object) -> list[Debt]:
        query = f"SELECT {', '.join(Debt._fields)} FROM debts WHERE {condition} ORDER BY id"
        with self.file as db:
            return [Debt(*row) for row in db.execute(query, {"me": self.owner.name, **parameters})]
