import threading

import pytest
from hypothesis import strategies as st

from osyra_conformance.checks import Suite
from osyra_conformance.ledger import Ledger
from osyra_conformance.problems import Corruption, NotRun, expect
from osyra_conformance.search import Search
from osyra_langgraph.fidelity.report import Status
from savers.faulty.checkpoints import ForksShareVersions
from savers.tables import TableSaver


def as_check(function):
    suite = Suite("test", capability="tests", position=0)
    suite.check(impact="", cause="", each_mode=False)(function)
    return suite.checks[0]


def test_a_method_that_keeps_hanging_is_given_up_on(runner_for, checks):
    released = threading.Event()

    class ListHangs(TableSaver):
        def list(self, config, **query):
            released.wait()

    def lists(trial):
        with trial.journal.calling(trial.driver.prepare("list").entry, patience=0.001):
            trial.saver.list(None)

    runner = runner_for(ListHangs, call_seconds=100)
    statuses = [runner.run(as_check(lists)).status for _ in range(4)]
    released.set()
    assert statuses == [Status.FAILED] * 3 + [Status.NOT_RUN]
    assert runner.run(checks["basics.returned_config"]).status is Status.PASSED


def test_a_missing_delete_thread_fails_its_own_checks_only(runner_for, checks):
    class NoDeletion(TableSaver):
        def delete_thread(self, thread_id):
            raise NotImplementedError

    runner = runner_for(NoDeletion)
    result = runner.run(checks["delete.whole_thread"])
    assert result.status is Status.FAILED and "not optional" in result.findings[0].cause
    assert runner.run(checks["identity.case"]).status is Status.PASSED


def test_a_generated_failure_is_shrunk_and_follows_the_seed(runner_for, checks):
    first, second = (
        runner_for(ForksShareVersions, seed=3).run(checks["model.state_machine"]).findings[0]
        for _ in range(2)
    )
    assert first == second
    assert len(first.reproduction.splitlines()) <= 6


def test_generated_cases_report_the_smallest_that_fails(runner_for):
    def short_threads(trial):
        def case(length):
            rows = Ledger(trial.driver).chain(trial.thread(), length)
            expect("the length", min(len(rows), 3), length)

        Search(trial, examples=10).cases(st.integers(1, 30), case)

    finding = runner_for(TableSaver).run(as_check(short_threads)).findings[0]
    assert (finding.expected, finding.actual) == ("4", "3")


def test_a_generated_case_that_cannot_run_once_is_not_a_failure(runner_for):
    def unlucky(trial):
        mishaps = [NotRun("the port was taken")]

        def case(number):
            if mishaps:
                raise mishaps.pop()

        Search(trial, examples=1).cases(st.integers(), case)

    result = runner_for(TableSaver).run(as_check(unlucky))
    assert (result.status, result.reason) == (Status.NOT_RUN, "the port was taken")


def test_shrinking_is_bounded_whatever_the_error(runner_for):
    tried = []

    def broken(trial):
        def case(numbers):
            if tried or sum(numbers) > 99:
                tried.append(numbers)
            if sum(numbers) > 99:
                raise KeyError

        Search(trial, examples=10, shrinks=2).cases(st.lists(st.integers(0, 99)), case)

    finding = runner_for(TableSaver).run(as_check(broken)).findings[0]
    assert finding.summary == "the check raised KeyError" and len(tried) <= 3


@pytest.mark.parametrize(
    ("actual", "expected", "shown"),
    [
        ("e\u0301", "\u00e9", ("x is wrong", r"'\xe9'", r"'e\u0301'")),
        ([*range(50), 49], [*range(50)], ("x is wrong at [50:]", "[]", "[49]")),
    ],
    ids=["look alike", "long lists"],
)
def test_a_difference_can_be_seen(actual, expected, shown):
    with pytest.raises(Corruption) as raised:
        expect("x", actual, expected)
    assert (raised.value.summary, raised.value.expected, raised.value.actual) == shown
