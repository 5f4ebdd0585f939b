"""What an adapter tells about itself: its log and its status."""

import logging
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from logging.handlers import WatchedFileHandler
from pathlib import Path
from typing import Any

from osyra_langgraph.errors import OmeError
from osyra_langgraph.files import private_folder

logger = logging.getLogger("osyra_langgraph.adapter")
_QUIET_SECONDS = 60
_REMEDY = "Run `osyra migrate langgraph` on the inner store to restore whatever it still holds."


@dataclass(frozen=True)
class Status:
    mode: str
    buffer_dir: Path
    # Claims in the buffer, from every process that shares it.
    buffer_depth: int
    # Threads with checkpoints that are still to be read back from the inner saver.
    threads_behind: int
    # Entries that OME refused for good. See `retry_rejected`.
    rejected: int
    # The rest counts since this wrapper started.
    delivered: int
    lost: int
    step_overhead_p99_ms: float
    last_error: str | None


class Health:
    def __init__(self, log_dir: Path | None) -> None:
        self.delivered = 0
        self.lost = 0
        self.last_error: str | None = None
        self.last_error_for_ome = ""
        self.step_overheads_ns: deque[int] = deque(maxlen=1000)
        self._last_logged: dict[str, float] = {}
        self._file = _log_file(log_dir) if log_dir else None

    @property
    def step_overhead_p99_ms(self) -> float:
        samples = sorted(self.step_overheads_ns.copy())
        return samples[len(samples) * 99 // 100] / 1e6 if samples else 0.0

    def note(self, message: str, *args: Any) -> None:
        self._log(logging.INFO, message, *args)

    def trouble(self, message: str, *args: Any, level: int = logging.WARNING) -> None:
        self.last_error = message % args
        # OME may have erased the thread that this is about, and must not learn its id again.
        shareable = (arg if isinstance(arg, int | OmeError | OSError) else "…" for arg in args)
        self.last_error_for_ome = message % tuple(shareable)
        self._log(level, message, *args)

    def recovered(self) -> None:
        self.note("OME is accepting claims again.")
        self.last_error, self.last_error_for_ome = None, ""

    def loss(self, message: str, *args: Any) -> None:
        self.lost += 1
        self.trouble(f"{message} {_REMEDY} (%d lost so far)", *args, self.lost, level=logging.ERROR)

    def close(self) -> None:
        if self._file:
            with suppress(OSError):
                self._file.close()

    def _log(self, level: int, message: str, *args: Any) -> None:
        """Each kind of message once a minute, so that an outage does not flood the log."""
        now = time.monotonic()
        if now - self._last_logged.get(message, -_QUIET_SECONDS) < _QUIET_SECONDS:
            return
        self._last_logged[message] = now
        logger.log(level, message, *args)
        if self._file:
            with suppress(OSError):  # Its folder may be gone, which must not reach the agent.
                self._file.handle(logger.makeRecord(logger.name, level, "", 0, message, args, None))


def _log_file(folder: Path) -> logging.Handler:
    path = private_folder(folder) / "adapter.log"
    path.touch(mode=0o600)
    handler = WatchedFileHandler(path, encoding="utf-8", errors="replace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s [%(process)d] %(message)s"))
    return handler
