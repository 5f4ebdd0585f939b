"""Ways in which the server can be told to misbehave."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import grpc

from osyra_fake_ome.refusal import Refusal


@dataclass
class Faults:
    # Refuse every call as unavailable.
    down: bool = False
    # Seconds to wait before each call.
    stall: float = 0.0
    # Writes a second; 0 refuses all, and None sets no limit.
    rate_limit: float | None = None
    # How many of the next writes are carried out, and then answered with an error.
    lose_replies: int = 0

    _lock: threading.Lock = field(
        default_factory=threading.Lock, init=False, repr=False, compare=False
    )
    _busy_until: float = field(default=0.0, init=False, repr=False, compare=False)

    def clear(self) -> None:
        self.down, self.stall, self.rate_limit, self.lose_replies = False, 0.0, None, 0

    def before(self, is_write: bool, caller_waits: Callable[[], bool]) -> None:
        started = time.monotonic()
        while time.monotonic() - started < self.stall:
            if not caller_waits():
                raise Refusal(grpc.StatusCode.DEADLINE_EXCEEDED, "the caller gave up")
            time.sleep(0.01)
        if self.down:
            raise Refusal(grpc.StatusCode.UNAVAILABLE, "OME is down")
        if is_write and (rate := self.rate_limit) is not None and (pause := self._pause(rate)):
            raise Refusal(
                grpc.StatusCode.RESOURCE_EXHAUSTED, f"over {rate:g} writes a second", pause
            )

    def after_write(self) -> None:
        with self._lock:
            if self.lose_replies > 0:
                self.lose_replies -= 1
                raise Refusal(grpc.StatusCode.UNAVAILABLE, "the reply was lost")

    def _pause(self, rate: float) -> float:
        """How long a write must wait, with bursts of up to one second's worth."""
        if rate <= 0:
            return 0.1
        with self._lock:
            now = time.monotonic()
            ahead = max(self._busy_until - now, 0.0)
            if ahead >= 1:
                return ahead - 1 + 0.001
            self._busy_until = now + ahead + 1 / rate
        return 0.0
