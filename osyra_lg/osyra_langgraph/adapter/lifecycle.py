"""Keeps one relay for each wrapper and process, across closing, forking and exit."""

import atexit
import os
import threading
import time
import weakref
from copy import deepcopy
from typing import Any

from osyra_langgraph.adapter.config import AdapterConfig
from osyra_langgraph.adapter.relay import CLOSING_FLUSH_SECONDS, Relay
from osyra_langgraph.adapter.telemetry import publish_metrics

_lock = threading.RLock()
_slots: "weakref.WeakSet[RelaySlot]" = weakref.WeakSet()
_relays: "weakref.WeakSet[Relay]" = weakref.WeakSet()
_forking: list[Relay] = []
# What a child inherits must never be collected: closing its gRPC channel could hang.
_inherited: list[Relay] = []


class RelaySlot:
    """Shared by a wrapper and its clones. It starts a relay again after a close or a fork."""

    def __init__(self, inner: Any, config: AdapterConfig) -> None:
        self._inner = inner
        self._config = config
        self.running: Relay | None = None
        self.start()

    def __deepcopy__(self, memo: dict[int, Any]) -> "RelaySlot":
        return RelaySlot(deepcopy(self._inner, memo), self._config)

    def start(self) -> Relay:
        with _lock:
            if self.running is None:
                self.running = Relay(self._inner, self._config)
                self.finalizer = weakref.finalize(self, self.running.abandon)
                self.finalizer.atexit = False
                _slots.add(self)
                _relays.add(self.running)
                publish_metrics(self.running)
            return self.running

    def close(self, timeout: float) -> None:
        if relay := self.detach():
            relay.close(timeout)

    def detach(self) -> Relay | None:
        with _lock:
            relay, self.running = self.running, None
            self.finalizer.detach()
        return relay


@atexit.register
def _close_all() -> None:
    deadline = time.monotonic() + CLOSING_FLUSH_SECONDS
    for relay in list(_relays):
        relay.close(deadline - time.monotonic())


def _before_fork() -> None:
    _lock.acquire()
    _forking[:] = _relays
    for relay in _forking:
        for file in relay.buffer.files:
            file.before_fork()


def _after_fork_in_parent() -> None:
    while _forking:
        for file in _forking.pop().buffer.files:
            file.after_fork_in_parent()
    _lock.release()


def _after_fork_in_child() -> None:
    """Drop our copies of the parent's locks, or they would outlive the parent."""
    global _lock
    _lock = threading.RLock()
    for relay in _forking:
        for file in relay.buffer.files:
            file.after_fork_in_child()
        relay.buffer.ledger.owner.leave(owes_nothing=False)
        relay.sender.turn.close()
        relay.is_closed = True
    _inherited.extend(_forking)
    _forking.clear()
    _relays.clear()
    for slot in list(_slots):
        slot.detach()


os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
)
