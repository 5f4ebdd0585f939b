"""One wrapper's machinery in one process: starts it, waits for it and stops it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from langgraph.checkpoint.memory import MemorySaver

from osyra_langgraph.adapter.buffer import Buffer
from osyra_langgraph.adapter.catch_up import CatchUp
from osyra_langgraph.adapter.config import AdapterConfig
from osyra_langgraph.adapter.health import Health, Status
from osyra_langgraph.adapter.mirror import Mirror
from osyra_langgraph.adapter.scribe import Put
from osyra_langgraph.adapter.sender import Sender
from osyra_langgraph.errors import ConfigurationError, DeliveryError
from osyra_langgraph.ome.client import OmeClient

CLOSING_FLUSH_SECONDS = 2.0
# Nothing is woken for a put: a round shares one commit and one records call among many.
_WRITE_EVERY = 0.1


class Relay:
    def __init__(self, inner: Any, config: AdapterConfig) -> None:
        self.config = config
        try:
            self.health = Health(config.log_dir)
            self.buffer = Buffer(config, isinstance(inner, MemorySaver), self.health)
        except OSError as error:
            raise ConfigurationError(f"Cannot use the buffer or log folder: {error}") from error
        self.catch_up = CatchUp(inner, config.options, self.buffer, self.health)
        self.mirror = Mirror(config.options, self.buffer, self.catch_up, self.health)
        self._client = OmeClient(config.endpoint, config.identity)
        self.sender = Sender(self._client, self.buffer, self.health, self.status)
        self.is_closed = False
        self._counts = 0, 0, 0
        self._closing = threading.Lock()
        self._sending = threading.Thread(target=self._send, name="osyra-sender", daemon=True)
        self._sending.start()
        threading.Thread(target=self._write, name="osyra-scribe", daemon=True).start()
        threading.Thread(target=self.catch_up.run, name="osyra-catch-up", daemon=True).start()
        self.health.note("Mirroring to %s from %s.", config.endpoint.target, self.buffer.folder)

    def status(self) -> Status:
        self.mirror.write()
        with suppress(OSError):  # While the buffer cannot be read, the last counts stand.
            outbox, ledger = self.buffer.outbox, self.buffer.ledger
            self._counts = outbox.depth(), ledger.threads_behind(), outbox.rejected_count()
        depth, threads_behind, rejected = self._counts
        return Status(
            mode=self.config.mode,
            buffer_dir=self.buffer.folder,
            buffer_depth=depth,
            threads_behind=threads_behind,
            rejected=rejected,
            delivered=self.health.delivered,
            lost=self.health.lost,
            step_overhead_p99_ms=self.health.step_overhead_p99_ms,
            last_error=self.health.last_error,
        )

    def flush(self, timeout: float) -> bool:
        if not self._settle(time.monotonic() + timeout):
            return False
        try:
            self.buffer.scrub()
            return not (self.buffer.outbox.rejected_count() or self.catch_up.given_up)
        except OSError:
            return False

    def confirm(self, put: Put) -> None:
        """Raise unless OME acknowledges all that a put gave."""
        started, outbox = time.monotonic(), self.buffer.outbox
        deadline = started + self.config.sync_timeout
        self.mirror.write()
        try:
            if put.batch:
                with self._awaited():
                    arrived = self._wait(lambda: self._is_past(put.batch), deadline)
                refusal = outbox.rejection_of(put.batch)
            else:
                failures = outbox.rejected_count() + self.catch_up.given_up
                arrived = self._settle(deadline)
                failed = outbox.rejected_count() + self.catch_up.given_up > failures
                refusal = self.health.last_error if failed else None
        except OSError as error:
            arrived, refusal = False, str(error)
        self.health.step_overheads_ns.append(int((time.monotonic() - started) * 1e9))
        if refusal:
            raise DeliveryError(f"The checkpoint is stored, but not mirrored. {refusal}")
        if not arrived:
            raise DeliveryError(
                f"The checkpoint is stored, but OME did not acknowledge it within "
                f"{self.config.sync_timeout:g} s; delivery goes on. {self.health.last_error or ''}"
            )

    def abandon(self) -> None:
        """For a wrapper that was dropped unclosed. A finalizer must not wait, so a thread does."""
        threading.Thread(target=self.close, args=(CLOSING_FLUSH_SECONDS,), daemon=True).start()

    def close(self, timeout: float) -> None:
        if not self.is_closed:
            self.flush(timeout)
        self.sender.stop()
        self._sending.join(0.3)
        self._client.close()
        self._sending.join(0.3)
        self._release()

    def _write(self) -> None:
        """Apart from the sender, which a stalled call may hold for many seconds."""
        while not self.sender.stopped.wait(_WRITE_EVERY):
            if self.mirror.write():
                self.sender.hurry()

    def _send(self) -> None:
        try:
            self.sender.run()
        finally:
            self._client.close()
            self._release()
            self.sender.turn.close()

    def _release(self) -> None:
        with self._closing:
            if not self.is_closed:
                self.is_closed = True
                self.catch_up.stop()
                self.mirror.write(patience=0)
                with suppress(OSError):
                    self.buffer.close()
                self.health.close()

    def _settle(self, deadline: float) -> bool:
        """Wait until nothing is owed, and what has been buffered by then is acknowledged."""
        mark: list[int | None] = []

        def is_settled() -> bool:
            if not mark or self._is_past(mark[0]):
                self.buffer.tidy()
                if self.buffer.owes():
                    mark.clear()
                elif mark:
                    return True
                else:
                    mark.append(self.buffer.outbox.newest())
                    return mark[0] is None
            return False

        self.mirror.write(patience=0)
        with self._awaited():
            return self._wait(is_settled, deadline)

    def _is_past(self, batch: int | None) -> bool:
        oldest = self.buffer.outbox.oldest()
        return oldest is None or oldest > (batch or 0)

    def _wait(self, is_done: Callable[[], bool], deadline: float) -> bool:
        while True:
            seen = self.sender.deliveries
            with suppress(OSError):
                if is_done():
                    return True
            if (left := deadline - time.monotonic()) <= 0:
                return False
            self.sender.wait_for_delivery(seen, min(left, 0.02))

    @contextmanager
    def _awaited(self) -> Iterator[None]:
        self.buffer.waiters.append(None)
        self.sender.hurry()
        try:
            yield
        finally:
            self.buffer.waiters.pop()
