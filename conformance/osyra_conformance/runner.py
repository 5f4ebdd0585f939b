"""Runs checks against one saver and turns whatever happens into results."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pytest
from anyio.from_thread import BlockingPortal, start_blocking_portal

from osyra_conformance.checks import Check
from osyra_conformance.driver import Mode, config
from osyra_conformance.factories import Factory
from osyra_conformance.journal import Abandoned, Journal
from osyra_conformance.ledger import Ledger
from osyra_conformance.problems import NotApplicable, NotRun, Problem, Refusal, Skip, as_problem
from osyra_conformance.settings import Settings
from osyra_conformance.trial import Trial
from osyra_conformance.watchdog import Hang, run_watched
from osyra_langgraph.fidelity.report import CheckResult, Figure, Finding, Severity, Status
from osyra_langgraph.redaction import redact

# Reports what the first contact with a saver found, so that it is said once.
GATE_CHECK = "basics.usable"
_SHORTEST_LIMIT_SECONDS = 2
_MOST_HANGS = 3  # Of one method; later checks that call it are not run.
_NOT_OPTIONAL = "The method is not implemented, and it is not optional."


@dataclass
class _Outcome:
    """Of one trial. No `ending` means that it passed."""

    journal: Journal = field(default_factory=Journal)
    ending: Problem | Skip | None = None
    notes: list[str] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)


class Runner:
    def __init__(self, spec: str, factory: Factory, settings: Settings) -> None:
        self.spec = spec
        self._factory = factory
        self._settings = settings
        self._loop = ExitStack()
        self._portal: BlockingPortal | None = None
        self._hangs: Counter[str] = Counter()

    def run(self, check: Check, fixtures: Mapping[str, Any] | None = None) -> CheckResult:
        for feature in check.needs:
            if not feature.available:
                return check.result(Status.NOT_APPLICABLE, reason=feature.why_unavailable)
        contact = self._first_contact
        modes = tuple(mode for mode, outcome in contact.items() if outcome.ending is None)
        failures = [outcome for outcome in contact.values() if isinstance(outcome.ending, Problem)]
        if check.id == GATE_CHECK and failures:
            return self._result(check, failures[:1])
        if not modes:
            why = f"the saver is unusable; see {GATE_CHECK}"
            return check.result(
                Status.NOT_RUN, reason=why if failures else redact(str(contact[Mode.SYNC].ending))
            )

        def body(trial: Trial) -> None:
            try:
                check.function(trial, **fixtures or {})
            except NotRun as skip:
                # Or a server that went away half-way would leave a pass behind.
                if isinstance(skip.__cause__, pytest.skip.Exception):
                    summary = "the factory skipped, though it had given a saver before"
                    raise Refusal(summary, "a saver", str(skip)) from None
                raise

        outcomes = []
        for mode in modes if check.each_mode else modes[:1]:
            outcomes.append(self._try(body, mode, modes, check.patience))
            if isinstance(outcomes[-1].ending, Problem):
                break
        return self._result(check, outcomes)

    def close(self, wait_seconds: float = 5) -> None:
        """Cancel what is left on the event loop. A saver may have blocked it for good."""
        loop, self._portal = self._loop.pop_all(), None

        def stop() -> None:
            with suppress(BaseException), loop:
                raise Abandoned

        stopper = threading.Thread(target=stop, daemon=True)
        stopper.start()
        stopper.join(wait_seconds)

    @cached_property
    def _first_contact(self) -> dict[Mode, _Outcome]:
        """For each mode, whether the saver takes a checkpoint and answers a read."""
        contact = {mode: self._try(_touch, mode, (mode,)) for mode in Mode}
        if all(isinstance(outcome.ending, NotApplicable) for outcome in contact.values()):
            contact[Mode.SYNC].ending = Refusal(
                "the saver implements nothing",
                "get_tuple and put, or aget_tuple and aput",
                "NotImplementedError",
            )
        return contact

    def _try(
        self,
        body: Callable[[Trial], None],
        mode: Mode,
        modes: tuple[Mode, ...],
        patience: float = 1,
    ) -> _Outcome:
        self._portal = self._portal or self._loop.enter_context(start_blocking_portal())
        journal = Journal([name for name, times in self._hangs.items() if times >= _MOST_HANGS])
        trial = Trial(self._factory, self._settings, self._portal, journal, mode, modes)
        outcome = _Outcome(trial.journal, notes=trial.notes, figures=trial.figures)

        def work() -> None:
            with suppress(Abandoned):
                ending = _ending_of(body, trial)
                if not trial.journal.abandoned:
                    outcome.ending = ending
                trial.delete_threads()
                trial.close()

        total_seconds = self._settings.profile.check_seconds
        try:
            run_watched(work, trial.journal, self._call_seconds * patience, total_seconds)
        except Hang as hang:
            self._hangs[hang.call_name] += 1
            self.close(wait_seconds=0)
            # A hang while cleaning up after a failure is most likely that failure's doing.
            if not isinstance(outcome.ending, Problem):
                outcome.ending = hang
        return outcome

    @property
    def _call_seconds(self) -> float:
        """Halved by each hang, since a saver that hangs once tends to hang in many checks."""
        limit = self._settings.call_seconds
        return max(limit * 0.5 ** self._hangs.total(), min(limit, _SHORTEST_LIMIT_SECONDS))

    def _result(self, check: Check, outcomes: list[_Outcome]) -> CheckResult:
        notes = [each.journal.shorten(note) for each in outcomes for note in each.notes]
        ending, reason = outcomes[-1].ending, ""
        findings = []
        if check.advisory:
            status = Status.NOTED
            notes += [str(ending)] if ending else []
        elif isinstance(ending, Problem):
            status = Status.FAILED
            findings.append(self._finding(check, ending, outcomes[-1].journal))
        elif isinstance(ending, Skip) and all(each.ending for each in outcomes):
            status, reason = ending.status, redact(str(ending))
        else:
            status = Status.PASSED
            notes += [
                f"Checked in one mode only: {each.ending}." for each in outcomes if each.ending
            ]
        findings += [Finding(Severity.NOTE, redact(note)) for note in dict.fromkeys(notes)]
        figures = [figure for each in outcomes for figure in each.figures]
        return check.result(status, reason=reason, findings=findings, figures=figures)

    def _finding(self, check: Check, problem: Problem, journal: Journal) -> Finding:
        problem.rewrite(lambda text: redact(journal.shorten(text)))
        is_missing = isinstance(problem.__cause__, NotImplementedError)
        return Finding(
            problem.severity,
            problem.summary,
            problem.expected,
            problem.actual,
            check.impact,
            _NOT_OPTIONAL if is_missing else check.cause,
            problem.reproduction,
            self._settings.rerun_command(self.spec, check.id),
        )


def _ending_of(body: Callable[[Trial], None], trial: Trial) -> Problem | Skip | None:
    try:
        body(trial)
    except Skip as skip:
        return skip
    except BaseException as error:  # Even a saver that calls sys.exit() only fails its check.
        problem = as_problem(error)
        problem.reproduction = problem.reproduction or trial.journal.reproduction()
        return problem
    return None


def _touch(trial: Trial) -> None:
    """Which mode a saver has is not declared anywhere, and wrappers seem to have both."""
    driver, thread_id = trial.driver, trial.thread()
    try:
        driver.call("get_tuple", config(thread_id))
    except Refusal as refusal:
        if not isinstance(refusal.__cause__, NotImplementedError):
            raise
        try:
            Ledger(driver).put(thread_id)
        except Refusal:
            raise NotApplicable(f"the saver is not {trial.mode}") from None
        raise
    Ledger(driver).put(thread_id)
    driver.call("get_tuple", config(thread_id))
