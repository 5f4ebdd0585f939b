"""Make calls overlap on every run, instead of hoping that the scheduler will."""

import asyncio
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from types import FrameType
from typing import Any, NamedTuple

from osyra_conformance.driver import Call, Config, Driver, Mode
from osyra_conformance.journal import Entry, Journal
from osyra_conformance.problems import Refusal
from osyra_conformance.trial import Trial

# Short pauses keep threads in step; an occasional long one lets a whole call overtake another.
_PAUSE_SECONDS = (*[1e-5] * 30, 1e-3)
_JITTER = random.Random()
_PAUSES_PER_LINE = 2  # So that a loop over a long history does not crawl.
_OVERTAKING_SECONDS = 0.02  # The other thread may be waiting for a lock that this one holds.
_READ_INTERVAL_SECONDS = 2e-4
_BLOCKED_SECONDS = 0.3


class Race(NamedTuple):
    results: list[Any]  # Of the racing calls.
    readings: list[list[Any]]  # Of the reads, for each time that they were repeated.


class Pace:
    """What a racing thread does before each line of the saver's own code."""

    def pause(self) -> None:
        time.sleep(_JITTER.choice(_PAUSE_SECONDS))

    def finish(self) -> None:
        pass


class Overtaking(Pace):
    """The first thread stops after so many lines, and stays there while the other runs."""

    def __init__(self, lines: int) -> None:
        self._lines_left = lines
        self._first: dict[str, int] = {}
        self._stopped, self._overtaken = threading.Event(), threading.Event()

    def pause(self) -> None:
        if self._first.setdefault("thread", threading.get_ident()) != threading.get_ident():
            self._stopped.wait(_OVERTAKING_SECONDS)
            self._stopped.set()  # Never wait twice for a first thread that is slow.
        elif self._lines_left:
            self._lines_left -= 1
        elif not self._stopped.is_set():
            self._stopped.set()
            self._overtaken.wait(_OVERTAKING_SECONDS)

    def finish(self) -> None:
        self._stopped.set()
        self._overtaken.set()


def race(calls: Sequence[Call], reads: Sequence[Call] = (), pace: Pace | None = None) -> Race:
    """Make some calls at once, and repeat the reads until those have all returned."""
    driver, pace = calls[0].driver, pace or Pace()
    driver.journal.remark(f"the next {len(calls)} calls are made at the same time")
    driver.journal.entries += [call.entry for call in calls]
    with driver.journal.calling(Entry(f"concurrent {calls[0].entry.name}"), patience=2):
        if driver.mode is Mode.SYNC:
            return _race_threads(calls, reads, pace)
        outcome: Race = driver.portal.call(_race_tasks, calls, reads, pace)
        return outcome


def _race_threads(calls: Sequence[Call], reads: Sequence[Call], pace: Pace) -> Race:
    start = threading.Barrier(len(calls))

    def make(call: Call) -> Any:
        start.wait()
        return call.directly()

    readings = []
    with _YieldingPool(calls[0].driver, len(calls), pace) as pool:
        futures = [pool.submit(make, call) for call in calls]
        while reads and not all(future.done() for future in futures):
            readings.append([call.directly() for call in reads])
            time.sleep(_READ_INTERVAL_SECONDS)
        return Race([future.result() for future in futures], readings)


async def _race_tasks(calls: Sequence[Call], reads: Sequence[Call], pace: Pace) -> Race:
    # Many async savers hand their sync methods to the loop's default executor.
    loop, pool = asyncio.get_running_loop(), _YieldingPool(calls[0].driver, len(calls) + 2, pace)
    loop.set_default_executor(pool)
    try:
        racing = asyncio.gather(*(call.awaited() for call in calls), return_exceptions=True)
        readings = []
        while reads and not racing.done():
            await asyncio.sleep(0)
            readings.append([await call.awaited() for call in reads])
            time.sleep(_READ_INTERVAL_SECONDS)  # Not asyncio's, which would skip turns of the loop.
        for outcome in await racing:
            if isinstance(outcome, BaseException):
                raise outcome
        return Race(racing.result(), readings)
    finally:
        loop.set_default_executor(ThreadPoolExecutor())
        pool.shutdown(wait=False)


class _YieldingPool(ThreadPoolExecutor):
    """Its threads give way at each line of the saver's own code, which opens every race window."""

    def __init__(self, driver: Driver, threads: int, pace: Pace) -> None:
        super().__init__(threads)
        self._pace = pace
        classes = {base for layer in driver.layers for base in type(layer).__mro__}
        self._modules = {base.__module__ for base in classes}

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return super().submit(self._yielding()(fn), *args, **kwargs)

    @contextmanager
    def _yielding(self) -> Iterator[None]:
        pauses: dict[tuple[str, int], int] = {}

        def trace(frame: FrameType, event: str, argument: Any) -> Any:
            if frame.f_globals.get("__name__") not in self._modules:
                return None
            place = frame.f_code.co_filename, frame.f_lineno
            if event == "line" and pauses.setdefault(place, 0) < _PAUSES_PER_LINE:
                pauses[place] += 1
                self._pace.pause()
            return trace

        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            yield
        finally:
            sys.settrace(previous)
            self._pace.finish()


def during_listing(trial: Trial, call: Call, where: Config, rest: list[Any] | None = None) -> bool:
    """Make a call on another thread while a listing is paused. False if it had to wait for that."""

    def attempt() -> None:
        with suppress(Refusal):
            replace(call, driver=replace(call.driver, journal=Journal())).make()

    caller = threading.Thread(target=attempt, daemon=True)
    with call.driver.paused_listing(where, rest):
        caller.start()
        caller.join(_BLOCKED_SECONDS)
        had_to_wait = caller.is_alive()
    caller.join(trial.settings.call_seconds)
    return not had_to_wait
