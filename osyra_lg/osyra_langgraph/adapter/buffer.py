"""The outbox and the ledger together, and the housekeeping that needs both."""

import json
import threading
import time
from collections import deque
from collections.abc import Collection
from dataclasses import fields

from osyra_langgraph.adapter.config import AdapterConfig
from osyra_langgraph.adapter.health import Health
from osyra_langgraph.adapter.ledger import Debt, Ledger, Line
from osyra_langgraph.adapter.outbox import Outbox
from osyra_langgraph.files import private_folder, write_private
from osyra_langgraph.mapping.claims import Mapped
from osyra_langgraph.mapping.options import MappingOptions

_RUNS_DELETED = "runs-deleted"


class Buffer:
    def __init__(self, config: AdapterConfig, store_is_volatile: bool, health: Health) -> None:
        private_folder(config.buffer_root)
        self.folder = private_folder(config.buffer_dir)
        self.outbox = Outbox(self.folder, config.buffer_size, health)
        self.ledger = Ledger(self.folder, _as_text(config.options), store_is_volatile, health)
        self.files = self.outbox.file, self.ledger.file
        self.store_is_volatile = store_is_volatile
        # Whether this process's last attempt to deliver succeeded.
        self.is_draining = False
        self.has_debts = threading.Event()
        # Of threads in debt whose ids are not strings: a saver may tell 7 from "7".
        self.original_ids: dict[str, object] = {}
        # One item for each caller who waits on delivery, which shortens every pause.
        self.waiters: list[None] = []
        self.outboxes_lost = 0
        self._held: deque[Mapped] = deque()
        self._tidying = threading.Lock()
        if self.ledger.file.was_created:
            damage_is_known = self.ledger.file.take_replacement()
            if self.ledger.adopt_orphans() or damage_is_known:
                health.loss("The record of what OME is owed was damaged or removed.")

    def owe(self, line: Line, since: str, certain: bool, original_id: object = None) -> None:
        if original_id not in (None, line[0]):
            self.original_ids[line[0]] = original_id
        self.ledger.owe(line, since, certain)
        self.has_debts.set()

    def rescue(self, mapped: Mapped) -> int | None:
        """For a checkpoint about to be deleted: past the cap, or in memory if the disk is full."""
        try:
            return self.outbox.append([mapped], force=True)[0]
        except OSError:
            self._held.append(mapped)
            self.ledger.owner.set_at_risk("batches", True)
            return None

    def note_removal(self, threads: Collection[str] | None, next_id: str) -> None:
        """What these held before `next_id` is buffered. None is for runs, of unknown threads."""
        if threads is None:
            write_private(self.folder / _RUNS_DELETED, next_id.encode())
        if threads is None or self.ledger.forget(threads, next_id):
            self.outbox.holds_only_copies()

    def runs_deleted_before(self) -> str:
        """The first checkpoint id after runs were last deleted."""
        path = self.folder / _RUNS_DELETED
        return path.read_text(errors="ignore") if path.exists() else ""

    def owes(self) -> bool:
        return bool(self._held) or self.ledger.owes()

    def mark_paid(self, debts: list[Debt], batch: int, outboxes_lost: int) -> bool:
        """False if an outbox was lost since that count, and part of the payment with it."""
        with self._tidying:
            if is_intact := outboxes_lost == self.outboxes_lost:
                self.ledger.paid(debts, batch)
            return is_intact

    def tidy(self) -> None:
        with self._tidying:
            while self._held:
                self.outbox.append([self._held[0]], force=True)
                self._held.popleft()
                self.ledger.owner.set_at_risk("batches", bool(self._held))
            self.ledger.tidy(self._first_unacknowledged())
            self.ledger.adopt_orphans()
        self.has_debts.set()

    def scrub(self) -> None:
        for file in self.files:
            file.scrub()

    def close(self) -> None:
        """Whatever is not acknowledged stays on disk for the next wrapper."""
        first_unacknowledged = 0
        try:
            first_unacknowledged = self._first_unacknowledged()
        finally:
            self.outbox.file.close()
            self.ledger.close(first_unacknowledged)

    def _first_unacknowledged(self) -> int:
        now = time.time_ns()
        oldest = self.outbox.oldest()
        # Asked second: a batch that is absent from a new file was never acknowledged.
        if self.outbox.file.take_replacement():
            self.outboxes_lost += 1
            self.ledger.doubt_spans()
        return oldest or now


def options_from(text: str, current: MappingOptions) -> MappingOptions:
    """A debt is paid with the options under which it arose. Reducers cannot be stored."""
    return MappingOptions(**json.loads(text), reducers=current.reducers)


def _as_text(options: MappingOptions) -> str:
    names = [field.name for field in fields(options) if field.name != "reducers"]
    return json.dumps({name: getattr(options, name) for name in names})
