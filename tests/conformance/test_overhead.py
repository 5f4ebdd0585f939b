"""The gate's logic. Delays here dwarf any noise, so nothing depends on the machine's speed."""

import json
import time
from types import SimpleNamespace

import pytest
from langgraph.checkpoint.memory import MemorySaver

from osyra_conformance.suites import overhead
from osyra_langgraph.adapter.mirror import Mirror
from osyra_langgraph.fidelity.report import Status
from savers.delegating import DelegatingSaver

DELAY_MS = 100


class SlowSaver(MemorySaver):
    def put(self, *args):
        time.sleep(DELAY_MS / 1000)
        return super().put(*args)


@pytest.fixture
def measure(runner_for, checks, monkeypatch):
    monkeypatch.setattr(overhead, "ROUNDS", 3)
    monkeypatch.setattr(overhead, "_WARM_UP_ROUNDS", 0)

    def run(saver, check_id, busy=False):
        monkeypatch.setattr(overhead, "machine_is_busy", lambda: busy)
        disabled = SimpleNamespace(pedantic=lambda target, setup, rounds: target(*setup()[0]))
        runner = runner_for(saver, budget_median_ms=DELAY_MS * 0.9, budget_p99_ms=DELAY_MS * 100)
        return runner.run(checks[check_id], {"osyra_stopwatch": (overhead.Stopwatch(), disabled)})

    return run


@pytest.mark.parametrize("check_id", ["overhead.put", "overhead.aput"])
def test_the_savers_own_time_does_not_count(measure, check_id):
    result = measure(SlowSaver, check_id)
    assert result.status is Status.PASSED
    assert [figure.name for figure in result.figures] == ["added at the median", "added at p99"]


@pytest.mark.parametrize(
    ("check_id", "busy", "status"),
    [
        ("overhead.put", False, Status.FAILED),
        ("overhead.aput", False, Status.FAILED),
        ("overhead.put", True, Status.NOT_RUN),
    ],
)
def test_a_slow_wrapper_never_passes(measure, monkeypatch, check_id, busy, status):
    monkeypatch.setattr(Mirror, "before_put", lambda *args: time.sleep(DELAY_MS / 1000))
    assert measure(MemorySaver, check_id, busy).status is status


def test_a_saver_whose_put_cannot_be_timed_is_reported_as_not_run(measure):
    result = measure(DelegatingSaver, "overhead.put")
    assert result.status is Status.NOT_RUN
    assert result.reason == "the saver's `put` cannot be replaced, since it delegates every call"


@pytest.fixture
def outside_xdist(monkeypatch):
    """pytest-benchmark turns itself off in what looks like an xdist worker."""
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)


def test_no_round_is_negative(pytester, outside_xdist):
    pytester.makepyfile(
        slow=f"""
        import time
        from langgraph.checkpoint.memory import MemorySaver
        from osyra_conformance.suites import overhead

        overhead.ROUNDS, overhead._WARM_UP_ROUNDS, overhead._LENGTHS = 4, 0, range(3, 5)

        class Saver(MemorySaver):
            def put(self, *args):
                time.sleep({DELAY_MS / 1000})
                return super().put(*args)
        """
    )
    flags = "--osyra-conformance", "--osyra-saver=slow.py:Saver", "--osyra-benchmark"
    budget = "--osyra-budget-median=1e6", "--osyra-budget-p99=1e6"
    pytester.runpytest_subprocess(*flags, *budget, "--benchmark-json=out", "-k", "overhead.put")
    (table,) = json.loads((pytester.path / "out").read_text())["benchmarks"]
    assert table["stats"]["rounds"] == 4 and table["stats"]["min"] > 0


def test_the_options_reach_the_gate_and_the_figures_reach_the_report(pytester, outside_xdist):
    pytester.makeconftest("from osyra_conformance.suites import overhead; overhead.ROUNDS = 5")
    flags = (
        "--osyra-conformance",
        "--osyra-saver=memory",
        "--osyra-report=out",
        "-k",
        "overhead.put",
    )
    run = pytester.runpytest_subprocess(*flags, "--osyra-benchmark", "--osyra-budget-median=1e-6")
    run.stdout.fnmatch_lines(["*over budget*", "Rerun *--osyra-benchmark*median=1e-06*"])
    run.stdout.fnmatch_lines(["*benchmark 'added by the adapter'*"])
    checks = json.loads((pytester.path / "out/report.json").read_text())["sections"][0]["checks"]
    (check,) = (each for each in checks if each["id"] == "overhead.put")
    assert check["status"] == "failed" and check["figures"][0]["value"] > 0
