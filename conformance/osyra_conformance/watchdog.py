"""Time limits that hold whatever the saver does.

A check runs on a thread of its own. Python cannot kill a thread, so one that loops has an
exception raised in it, and one that blocks is left behind.
"""

import ctypes
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from types import FrameType

from langgraph.checkpoint.base import BaseCheckpointSaver

from osyra_conformance.journal import Abandoned, Journal
from osyra_conformance.problems import Refusal, describe_frames

_TICK_SECONDS = 0.1
_GRACE_SECONDS = 0.3
_left_behind: list[threading.Thread] = []


class Hang(Refusal):
    call_name = ""


def run_watched(
    work: Callable[[], None], journal: Journal, call_seconds: float, total_seconds: float
) -> None:
    """Run `work`, which handles its own errors, and raise `Hang` if it stops making progress."""
    earlier_threads = set(threading.enumerate())
    worker = threading.Thread(target=work, name="osyra-check", daemon=True)
    worker.start()
    # Counting ticks instead of reading a clock stretches the limits on a starved machine.
    pulse, stalled = journal.pulse, 0.0
    hang = Hang(f"the check was still running after {total_seconds:g} s", "an end")
    for _ in range(int(total_seconds / _TICK_SECONDS)):
        worker.join(_TICK_SECONDS)
        if not worker.is_alive():
            return
        pulse, stalled = journal.pulse, stalled + _TICK_SECONDS if journal.pulse == pulse else 0
        if (call := journal.in_flight) and stalled >= call_seconds * call[1]:
            hang = Hang(f"{call[0].name} hangs or loops", f"an answer within {stalled:.0f} s")
            hang.call_name = call[0].name
            break
    hang.reproduction = journal.reproduction()
    journal.abandoned = True
    hang.actual = "no answer" + _interrupt(worker)
    _left_behind.extend(set(threading.enumerate()) - earlier_threads)
    raise hang


def exit_despite_stuck_threads(status: int) -> None:
    """Keep the interpreter from waiting for ever, at exit, for threads left in a saver."""
    if any(thread.is_alive() for thread in _left_behind):
        # `atexit` would be too late: thread pools are joined before it runs.
        threading._register_atexit(_exit_now, status)  # type: ignore[attr-defined]


def _exit_now(status: int) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def _interrupt(worker: threading.Thread) -> str:
    """Raise `Abandoned` in the worker and in every thread inside a saver; say where one was."""
    already_stuck = {thread.ident for thread in _left_behind if thread.is_alive()}
    frames = {
        thread_id: frame
        for thread_id, frame in sys._current_frames().items()
        if thread_id not in already_stuck and _is_in_saver(frame)
    }
    where = [describe_frames(traceback.extract_stack(frame)) for frame in frames.values()]
    targets = {*frames, worker.ident}
    for thread_id in targets:
        _raise_in(thread_id, Abandoned)
    time.sleep(_GRACE_SECONDS)
    # A blocked thread never takes its exception. While one is pending, Python 3.11 spins in every
    # traced thread, and it stops only when some thread takes one. So withdraw them, and take one.
    for thread_id in targets:
        _raise_in(thread_id, None)
    with suppress(Abandoned):
        _raise_in(threading.get_ident(), Abandoned)
        while True:
            time.sleep(0)
    return where[0] if where else ""


def _raise_in(thread_id: int | None, error: type[BaseException] | None) -> None:
    ctypes.pythonapi.PyThreadState_SetAsyncExc(
        ctypes.c_ulong(thread_id or 0), ctypes.py_object(error) if error else None
    )


def _is_in_saver(innermost: FrameType) -> bool:
    return any(
        isinstance(frame.f_locals.get("self"), BaseCheckpointSaver)
        for frame, _ in traceback.walk_stack(innermost)
    )
