"""Async methods must let the rest of the process run."""

import asyncio
import socket
import sys
import time
from contextlib import suppress
from itertools import product
from traceback import walk_stack
from types import FrameType
from typing import Any

from osyra_conformance.checks import Suite
from osyra_conformance.driver import Call, Mode, config
from osyra_conformance.journal import Entry
from osyra_conformance.ledger import Ledger
from osyra_conformance.problems import Refusal
from osyra_conformance.trial import Trial
from osyra_langgraph.compat import Feature

suite = Suite("event_loop", capability="event loop", position=100)

# A busy machine stalls some calls; only a saver that blocks stalls every one.
_ATTEMPTS = 12
_STALL_SECONDS = 0.04
_SPIN_CPU_SECONDS = 0.015
_CANCELLATIONS = 36  # More than a usual connection pool holds.


@suite.check(
    impact="Every request in the process stands still while one checkpoint is saved.",
    cause="An async method calls the sync client. Use an async client or asyncio.to_thread.",
    each_mode=False,
)
def not_blocked(trial: Trial) -> None:
    """Async methods do not sleep, wait on a blocking socket or stall on the event loop."""
    trial.need_modes(Mode.ASYNC)
    ledger = Ledger(trial.drivers[-1])
    blocked: dict[str, str] | None = None
    for _ in range(_ATTEMPTS):
        evidence = {}
        for call in _one_of_each(trial, ledger):
            with trial.journal.calling(call.entry):
                evidence[call.entry.name] = trial.portal.call(_watch, call)
        blocked = {name: evidence[name] for name in blocked or evidence if evidence[name]}
        if not blocked:
            return
    for name, what in (blocked or {}).items():
        raise Refusal(f"{name} blocks the event loop", "it awaits", f"{what}, on every attempt")


def _one_of_each(trial: Trial, ledger: Ledger) -> list[Call]:
    thread = trial.thread()
    with ledger.deferred() as calls:
        ledger.write(ledger.put(thread), ("text", "pending"))
        calls += [ledger.driver.prepare(method, config(thread)) for method in ("get_tuple", "list")]
        if trial.can_delete:
            ledger.delete_thread(thread)
    return calls


async def _watch(call: Call) -> str:
    """Make the call, and say how it blocked the loop, if it did."""
    seen: list[str] = []

    def profile(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call" and _blocks(function):
            seen.append(f"{function.__qualname__}() in {frame.f_code.co_name}")
        elif event == "call" and _waits_for_thread(frame):
            seen.append("a wait for another thread")

    previous = sys.getprofile()
    sys.setprofile(profile)
    try:
        task = asyncio.ensure_future(call.awaited())
        while not task.done():
            clock, cpu = time.perf_counter(), time.thread_time()
            await asyncio.wait([task], timeout=0.001)
            stalled = time.perf_counter() - clock
            if stalled > _STALL_SECONDS or time.thread_time() - cpu > _SPIN_CPU_SECONDS:
                seen.append(f"the loop stood still for {stalled * 1000:.0f} ms")
        task.result()
    finally:
        sys.setprofile(previous)
    return seen[0] if seen else ""


def _blocks(function: Any) -> bool:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, socket.socket):
        return bool(function.__name__.startswith("recv")) and owner.gettimeout() != 0
    return function is time.sleep


def _waits_for_thread(frame: FrameType) -> bool:
    if frame.f_code.co_qualname != "Condition.wait":
        return False
    # Starting a thread waits for it too, which is how an executor grows.
    return all(each.f_code.co_qualname != "Thread.start" for each, _ in walk_stack(frame))


@suite.check(
    impact="graph.get_state() inside a coroutine freezes the whole process.",
    cause="A sync method waits for the event loop that it was called from. It should raise.",
    needs=[Feature.LOOP_GUARD],
    each_mode=False,
)
def sync_read(trial: Trial) -> None:
    """A sync read from the saver's own event loop answers or raises; it does not hang."""
    trial.need_modes(*Mode)
    row = Ledger(trial.driver).put(trial.thread())
    for method in ("get_tuple", "list"):
        call = trial.driver.prepare(method, row.config)
        trial.journal.remark(f"from a coroutine: {call.entry}")
        with trial.journal.calling(Entry(f"{call.entry.name} on the loop")), suppress(Refusal):
            trial.portal.call(call.directly)


@suite.check(
    impact="After a few clients disconnect or time out, every request hangs or fails.",
    cause="A lock or a connection is given back in `except Exception`, which a cancellation "
    "passes by. Use `finally` or `async with`.",
    each_mode=False,
    quick=False,
)
def cancelled_reads(trial: Trial) -> None:
    """The saver still works after many async reads were cancelled half-way."""
    trial.need_modes(Mode.ASYNC)
    ledger = Ledger(trial.drivers[-1])
    *_, row = ledger.chain(trial.thread(), 3)
    trial.journal.remark("start and cancel many calls of aget_tuple and alist")
    for number, method in product(range(_CANCELLATIONS), ("get_tuple", "list")):
        call = ledger.driver.prepare(method, config(row.key.thread))
        with trial.journal.calling(call.entry):
            trial.portal.call(_cancel, call, 1 + number % 3)
    # A cancellation that is still on its way to a server may hit the next call.
    with suppress(Refusal):
        ledger.verify()
    ledger.put(row)
    ledger.verify()


async def _cancel(call: Call, turns: int) -> None:
    task = asyncio.ensure_future(call.awaited())
    for _ in range(turns):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
