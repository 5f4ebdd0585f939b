"""With `--osyra-benchmark`: the time that the adapter adds to each put on a 100-message thread.

The budget is 0.25 ms at the median and 2 ms at p99, unless options set another.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from osyra_conformance.checks import Suite
from osyra_conformance.driver import Driver, Mode, config
from osyra_conformance.ledger import Ledger
from osyra_conformance.model import Row
from osyra_conformance.problems import NotRun, Refusal
from osyra_conformance.stage import replaced_method, wrap
from osyra_conformance.trial import Trial
from osyra_fake_ome.server import DEFAULT_WORKSPACE
from osyra_langgraph.fidelity.verification.canary import canary_environment
from osyra_langgraph.ome.model import MAX_BODY_BYTES

suite = Suite("overhead", capability="step overhead", position=280)

ROUNDS = 1000
_WARM_UP_ROUNDS = 20
_ATTEMPTS = 3
# Each thread grows from 91 messages to 110, one a put.
_LENGTHS = range(91, 111)
_PUTS_PER_RUN = 4
_TEXT = "A sentence of a usual length, in a message of a usual size. " * 4
# Between runs. Without it the sender could never keep up, as it does in an application.
_PAUSE_SECONDS = 0.005
_BUSY_SHARE = 0.8
# Other work can stretch p99 without limit, but not the median.
_BUSY_SLOWDOWN = 3


@dataclass
class Stopwatch:
    """Runs only inside the wrapper and outside the saver, whose own noise thus never counts."""

    seconds: float = 0.0
    laps: list[float] = field(default_factory=list)

    def read(self) -> float:
        return self.seconds

    def around(self, method: Any, mode: Mode, sign: int) -> Any:
        def timed(*args: Any, **kwargs: Any) -> Any:
            started = time.perf_counter()
            result = method(*args, **kwargs)
            self.seconds += sign * (time.perf_counter() - started)
            return result

        async def atimed(*args: Any, **kwargs: Any) -> Any:
            started = time.perf_counter()
            result = await method(*args, **kwargs)
            self.seconds += sign * (time.perf_counter() - started)
            return result

        return timed if mode is Mode.SYNC else atimed


@pytest.fixture
def osyra_stopwatch(request: pytest.FixtureRequest) -> tuple[Stopwatch, Any]:
    """A stopwatch, and pytest-benchmark's fixture with it for a clock."""
    stopwatch = Stopwatch()
    request.node.add_marker(
        pytest.mark.benchmark(timer=stopwatch.read, group="added by the adapter")
    )
    return stopwatch, request.getfixturevalue("benchmark")


def _declare(mode: Mode) -> None:
    def check(trial: Trial, osyra_stopwatch: tuple[Stopwatch, Any]) -> None:
        trial.need_modes(mode)
        with _timed_wrapper(trial, mode, osyra_stopwatch[0]) as driver:
            _measure(trial, driver, *osyra_stopwatch)

    suite.check(
        name=mode.twin("put"),
        title=f"What the adapter adds to `{mode.twin('put')}` is within budget.",
        impact="Every step of an agent is slower than was budgeted for.",
        cause="The machine or its temporary folder is slow. --osyra-budget-median and "
        "--osyra-budget-p99 set other limits.",
        each_mode=False,
        option="osyra_benchmark",
    )(check)


for _mode in Mode:
    _declare(_mode)


def _measure(trial: Trial, driver: Driver, stopwatch: Stopwatch, benchmark: Any) -> None:
    rows, settings = _rows(trial, driver), trial.settings

    def put(row: Row) -> None:
        before = stopwatch.seconds
        _put(driver, row)
        stopwatch.laps.append(stopwatch.seconds - before)

    for _ in range(_WARM_UP_ROUNDS):
        put(next(rows))
    # Noise only ever adds time, so the best of a few attempts is the truest.
    attempts, was_busy = [], False
    for attempt in range(_ATTEMPTS):
        stopwatch.laps.clear()
        if attempt == 0:
            # Drawing a row may put past the adapter, which turns the stopwatch back.
            benchmark.pedantic(put, setup=lambda: ((next(rows),), {}), rounds=ROUNDS)
        while len(stopwatch.laps) < ROUNDS:  # Under xdist, pytest-benchmark makes one call.
            put(next(rows))
        percentiles = statistics.quantiles(stopwatch.laps, n=100, method="inclusive")
        attempts.append((percentiles[49] * 1000, percentiles[98] * 1000))
        median, p99 = map(min, zip(*attempts, strict=True))
        if median <= settings.budget_median_ms and p99 <= settings.budget_p99_ms:
            break
        was_busy = was_busy or machine_is_busy()
    _judge(trial, median, p99, was_busy)


def _judge(trial: Trial, median: float, p99: float, was_busy: bool) -> None:
    budget = trial.settings.budget_median_ms, trial.settings.budget_p99_ms
    trial.measure("added at the median", round(median, 3), "ms")
    trial.measure("added at p99", round(p99, 3), "ms")
    if median > budget[0] or p99 > budget[1]:
        if was_busy and median <= budget[0] * _BUSY_SLOWDOWN:
            raise NotRun("the machine is too busy for the figures to be trusted")
        form = "{:.3g} ms at the median, {:.3g} ms at p99"
        raise Refusal("the adapter is over budget", form.format(*budget), form.format(median, p99))


def machine_is_busy() -> bool:
    """Whether every core was taken of late, or a thread that wants a whole one gets much less."""
    if os.getloadavg()[0] > (os.cpu_count() or 1):
        return True
    wall, cpu = time.perf_counter(), time.thread_time()
    while time.perf_counter() - wall < 0.3:
        pass
    return time.thread_time() - cpu < _BUSY_SHARE * (time.perf_counter() - wall)


def _rows(trial: Trial, driver: Driver) -> Iterator[Row]:
    """Checkpoints as runs make them: each run starts from messages that it has just read."""
    ledger = Ledger(driver)
    while True:
        messages = [_message(number) for number in range(_LENGTHS[0] - 1)]
        # Put past the adapter, which would have delivered the older messages long ago.
        _put(trial.driver, row := ledger.draft(trial.thread(), {"messages": messages}))
        for number in _LENGTHS:
            if (number - _LENGTHS[0]) % _PUTS_PER_RUN == 0:
                time.sleep(_PAUSE_SECONDS)
                stored = driver.prepare("get_tuple", row.config).make(recorded=False)
                messages = stored.checkpoint["channel_values"]["messages"]
            messages = [*messages, _message(number)]
            yield (row := ledger.draft(row, {"messages": messages, "step": number}))


def _message(number: int) -> Any:
    return (AIMessage if number % 2 else HumanMessage)(f"{number}. {_TEXT}", id=f"m{number}")


def _put(driver: Driver, row: Row) -> None:
    parent = config(row.key.thread, row.key.ns, row.parent_id)
    call = driver.prepare("put", parent, row.checkpoint, row.metadata, row.new_versions)
    call.make(recorded=False)


@contextmanager
def _timed_wrapper(trial: Trial, mode: Mode, stopwatch: Stopwatch) -> Iterator[Driver]:
    name = mode.twin("put")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="osyra-")))
        env = stack.enter_context(_ome_process(folder / "ome"))
        wrapper = stack.enter_context(wrap(trial, env, folder, max_message_len=MAX_BODY_BYTES))
        for saver, sign in ((trial.saver, -1), (wrapper, 1)):
            timed = stopwatch.around(getattr(saver, name), mode, sign)
            stack.enter_context(replaced_method(saver, name, timed))
        yield replace(trial.driver, saver=wrapper, mode=mode)


@contextmanager
def _ome_process(data: Path) -> Iterator[Mapping[str, str]]:
    """In this process the server would compete with the adapter for the interpreter."""
    program = "from osyra_fake_ome.main import main; main()"
    command = [sys.executable, "-c", program, "--data", str(data), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            if not (server.stdout and server.stdout.readline()):
                raise NotRun("the fake OME did not start")
            yield canary_environment(data / "runtime.env", DEFAULT_WORKSPACE)
        finally:
            server.kill()
