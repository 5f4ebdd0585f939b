"""Pays debts: reads checkpoints back from the inner saver and buffers their claims."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Coroutine
from concurrent.futures import wait
from contextlib import suppress
from functools import partial
from typing import Any

from osyra_langgraph.adapter.buffer import Buffer, options_from
from osyra_langgraph.adapter.health import Health
from osyra_langgraph.adapter.ledger import Debt
from osyra_langgraph.backfill.stores.saver import SaverStore, SaverThread
from osyra_langgraph.backfill.walker import walk
from osyra_langgraph.errors import FormatError, UnreadableError
from osyra_langgraph.mapping.claims import Mapped
from osyra_langgraph.mapping.options import MappingOptions
from osyra_langgraph.mapping.view import View

_READ_TIMEOUT = 120
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 30.0


class CatchUp:
    def __init__(self, inner: Any, options: MappingOptions, buffer: Buffer, health: Health) -> None:
        self._inner = inner
        self._options = options
        self._buffer = buffer
        self._health = health
        self._belongs_to_loop = isinstance(getattr(inner, "loop", None), asyncio.AbstractEventLoop)
        # The application's event loop, on which an async saver has to be read.
        self.loop: asyncio.AbstractEventLoop | None = inner.loop if self._belongs_to_loop else None
        # Checkpoints that could not be mirrored, since this wrapper started.
        self.given_up = 0
        self.stopped = threading.Event()

    def run(self) -> None:
        pause = _FIRST_PAUSE
        while self._buffer.has_debts.wait() and not self.stopped.is_set():
            self._buffer.has_debts.clear()
            if self._pay_all():
                pause = _FIRST_PAUSE
                continue
            for _ in range(round(pause / _FIRST_PAUSE)):
                if self.stopped.wait(_FIRST_PAUSE) or self._buffer.waiters:
                    break
            pause = min(pause * 2, _LONGEST_PAUSE)
            self._buffer.has_debts.set()

    def stop(self) -> None:
        self.stopped.set()
        self._buffer.has_debts.set()

    def rescue(self, debts: Collection[Debt]) -> None:
        """Pay now, whatever it takes: the checkpoints are about to be deleted."""
        self._buffer.waiters.append(None)
        for group in _grouped(debts):
            try:
                self._pay(group, self._buffer.rescue, lambda: True)
            except OSError as error:
                self._health.trouble("Cannot write to the buffer: %s", error)
            except Exception as error:
                self._give_up("Thread %r is deleted before it was read back: %s.", group[0], error)
        self._buffer.waiters.pop()

    def _pay_all(self) -> bool:
        """One thread's trouble does not hold up the others."""
        all_paid, after = True, 0
        try:
            while not self.stopped.is_set() and (debts := self._buffer.ledger.next_debts(after)):
                after = min(debt.id for debt in debts if debt.id > after)
                all_paid &= self._try_paying(debts)
        except (OSError, FormatError):
            return False
        return all_paid

    def _try_paying(self, debts: list[Debt]) -> bool:
        try:
            for group in _grouped(debts):
                self._pay(group, self._add_when_there_is_room, partial(self._stand, group))
        except Exception as error:
            if not self.stopped.is_set():
                self._health.trouble("Cannot catch up on thread %r yet: %s", debts[0].thread, error)
            return False
        return True

    def _stand(self, debts: list[Debt]) -> bool:
        return any(map(self._buffer.ledger.stands, debts))

    def _pay(
        self, debts: list[Debt], add: Callable[[Mapped], int | None], is_due: Callable[[], bool]
    ) -> None:
        """A removal pays the debts before it begins, so what is read while they stand is whole."""
        first = debts[0]
        store = SaverStore(self._inner, self._run_async, prefer_async=self._belongs_to_loop)
        thread = store.window(
            self._buffer.original_ids.get(first.thread, first.thread), _window(debts)
        )
        options = options_from(first.options, self._options)

        def skip(error: UnreadableError) -> None:
            if is_due():
                self._give_up("Thread %r cannot be mirrored: %s.", first, error)

        last_batch, outboxes_lost = 0, self._buffer.outboxes_lost
        for view, mapped in walk(first.thread, thread, options, thread.load_alone, skip):
            if not is_due():
                return
            if not self._followed_a_deleted_run(thread, view, mapped):
                last_batch = add(mapped) or last_batch
        if not is_due():
            return
        namespaces = {link.ns for link in thread.links}
        absent = [debt for debt in debts if not namespaces or debt.ns not in (None, *namespaces)]
        # Another wrapper may be around another store, so its debts are not ours to write off.
        others = [debt for debt in absent if debt.owner != self._buffer.ledger.owner.name]
        if any(debt.certain and not debt.tried_by and self._is_ours(debt) for debt in absent):
            self._health.loss(
                "Thread %r may lack claims, and is not in this wrapper's store.", first.thread
            )
        self._buffer.ledger.pass_on(others)
        paid = [debt for debt in debts if debt not in others]
        if not self._buffer.mark_paid(paid, last_batch, outboxes_lost):
            self._pay(debts, add, is_due)

    def _followed_a_deleted_run(self, thread: SaverThread, view: View, mapped: Mapped) -> bool:
        """It was buffered before that. Without its parent, all its messages would seem new."""
        if view.parent_id is None or mapped.record["base"] == [view.ns, view.parent_id]:
            return False
        is_older = view.id < self._buffer.runs_deleted_before()
        return is_older and thread.load_alone((view.ns, view.parent_id)) is None

    def _is_ours(self, debt: Debt) -> bool:
        return debt.owner in ("", self._buffer.ledger.owner.name)

    def _give_up(self, message: str, debt: Debt, error: Exception) -> None:
        self.given_up += 1
        self._health.loss(message, debt.thread, error)

    def _add_when_there_is_room(self, mapped: Mapped) -> int:
        while (batch := self._buffer.outbox.append([mapped])[0]) is None:
            if self.stopped.wait(0.005 if self._buffer.waiters else 0.05):
                raise InterruptedError
        return batch

    def _run_async(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        loop = self.loop
        if loop and loop.is_running():
            future = asyncio.run_coroutine_threadsafe(coroutine, loop)
            for _ in range(_READ_TIMEOUT * 10):
                if wait([future], 0.1).done:
                    return future.result()
                if self.stopped.is_set() or not loop.is_running():
                    break
            with suppress(RuntimeError):
                future.cancel()
            raise TimeoutError("the application's event loop did not answer")
        # A loop of our own is safe only while the application waits for us instead of running.
        if not self._buffer.waiters:
            coroutine.close()
            raise RuntimeError("the saver is async, and no event loop has used it yet")
        return asyncio.run(asyncio.wait_for(coroutine, _READ_TIMEOUT))


def _grouped(debts: Collection[Debt]) -> Collection[list[Debt]]:
    groups = defaultdict(list)
    for debt in debts:
        groups[debt.thread, debt.options].append(debt)
    return groups.values()


def _window(debts: list[Debt]) -> dict[str, str] | None:
    since: dict[str, str] = {}
    for debt in debts:
        if debt.ns is None:
            return None
        since[debt.ns] = min(debt.since, since.get(debt.ns, debt.since))
    return since
