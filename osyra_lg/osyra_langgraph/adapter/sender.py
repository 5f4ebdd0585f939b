"""The background thread: drains the outbox, backs off, keeps house and reports to OME."""

import logging
import random
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from osyra_langgraph.adapter.buffer import Buffer
from osyra_langgraph.adapter.buffer_file import lock_file, try_lock, unlock
from osyra_langgraph.adapter.courier import Courier
from osyra_langgraph.adapter.health import Health, Status
from osyra_langgraph.errors import AccessError
from osyra_langgraph.ome import ome_pb2 as pb
from osyra_langgraph.ome.client import OmeClient, usable_in_this_process
from osyra_langgraph.ome.model import key_of

# Other processes add to the outbox too, and cannot wake us.
_ROUND, _ROUND_WHILE_AWAITED = 0.1, 0.01
_FIRST_BACKOFF, _LONGEST_BACKOFF, _BACKOFF_WHILE_AWAITED = 0.1, 5.0, 0.25
_TIDY_EVERY, _REPORT_EVERY, _REPORT_UNCHANGED_EVERY = 1.0, 2.0, 60.0


class Sender:
    def __init__(
        self,
        client: OmeClient,
        buffer: Buffer,
        health: Health,
        status: Callable[[], Status],
    ) -> None:
        self._courier = Courier(client, buffer.outbox, health)
        # Only one process sends at a time, which keeps the order.
        self.turn = lock_file(buffer.folder / "sender.lock")
        self.deliveries = 0
        self._progress = threading.Condition()
        self.stopped = threading.Event()
        self._hurry = threading.Event()
        self._client = client
        self._buffer = buffer
        self._health = health
        self._status = status
        self._failures = 0
        self._failed_at = self._backoff = self._pause_asked = 0.0
        self._tidied_at = self._reported_at = float("-inf")
        self._reported: pb.AdapterReport | None = None

    def run(self) -> None:
        while not self.stopped.is_set():
            self._hurry.clear()
            self._keep_house()
            if usable_in_this_process() and self._is_due():
                self._drain()
            self._hurry.wait(_ROUND_WHILE_AWAITED if self._buffer.waiters else _ROUND)
        if not self._failures:
            self._report(final=True)

    def hurry(self) -> None:
        self._hurry.set()

    def wait_for_delivery(self, seen: int, timeout: float) -> None:
        with self._progress:
            self._progress.wait_for(lambda: self.deliveries != seen, timeout)

    def stop(self) -> None:
        self.stopped.set()
        self.hurry()

    def _is_due(self) -> bool:
        backoff = (
            min(self._backoff, _BACKOFF_WHILE_AWAITED) if self._buffer.waiters else self._backoff
        )
        return time.monotonic() >= self._failed_at + max(backoff, self._pause_asked)

    def _drain(self) -> None:
        if not try_lock(self.turn):
            return
        delivered = self._health.delivered
        try:
            while not self.stopped.is_set() and self._courier.deliver_some():
                self._succeeded()
                self._keep_house()
        except Exception as error:
            self._failed(error, made_progress=self._health.delivered > delivered)
        finally:
            unlock(self.turn)

    def _succeeded(self) -> None:
        if self._failures:
            self._health.recovered()
        self._buffer.is_draining = True
        self._failures, self._backoff, self._pause_asked = 0, 0.0, 0.0
        with self._progress:
            self.deliveries += 1
            self._progress.notify_all()

    def _failed(self, error: Exception, made_progress: bool) -> None:
        self._buffer.is_draining = False
        self._failures = 1 if made_progress else self._failures + 1
        longest = min(_FIRST_BACKOFF * 2 ** min(self._failures - 1, 10), _LONGEST_BACKOFF)
        self._backoff = random.SystemRandom().uniform(longest / 2, longest)
        self._pause_asked = min(getattr(error, "retry_after", 0.0), 60.0)
        self._failed_at = time.monotonic()
        if isinstance(error, AccessError):
            self._health.trouble("%s Claims stay buffered meanwhile.", error, level=logging.ERROR)
        elif not self.stopped.is_set():
            self._health.trouble("Cannot deliver claims; they stay buffered. %s", error)

    def _keep_house(self) -> None:
        if time.monotonic() - self._tidied_at < _TIDY_EVERY:
            return
        self._tidied_at = time.monotonic()
        try:
            self._buffer.scrub()
            self._buffer.tidy()
        except Exception as error:
            self._health.trouble("Cannot use the buffer: %s", error)
        self._report()

    def _report(self, final: bool = False) -> None:
        # Until there are claims, gRPC stays untouched so that this process may still fork.
        age = time.monotonic() - self._reported_at
        has_called = self.deliveries or self._failures
        if not has_called or (age < _REPORT_EVERY and not final):
            return
        with suppress(Exception):  # A report must never cost the claims their sender.
            status = self._status()
            report = pb.AdapterReport(
                buffer_id=key_of(socket.gethostname(), str(status.buffer_dir)),
                buffer_depth=status.buffer_depth,
                threads_behind=status.threads_behind,
                rejected=status.rejected,
                lost=status.lost,
                step_overhead_p99_ms=status.step_overhead_p99_ms,
                mode=status.mode,
                last_error=self._health.last_error_for_ome,
            )
            if report != self._reported or age > _REPORT_UNCHANGED_EVERY:
                self._reported_at = time.monotonic()
                self._client.report_adapter(report)
                self._reported = report
