"""Hypothesis, seeded and bounded, without touching the settings of the user's own tests."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis.stateful import RuleBasedStateMachine, run_state_machine_as_test
from hypothesis.strategies import SearchStrategy

from osyra_conformance.problems import NotApplicable, NotRun, Problem, as_problem
from osyra_conformance.trial import Trial

Case = TypeVar("Case")
_SHRINK_ATTEMPTS = 600


class _Stop(BaseException):
    """Ends the search. Not an Exception, so that Hypothesis lets it through."""


class Search:
    """Runs generated cases, and raises the problem that took the fewest calls to reach.

    `examples` is the number of cases in the quick profile.
    """

    def __init__(
        self, trial: Trial, examples: float, steps: int = 25, shrinks: int = _SHRINK_ATTEMPTS
    ) -> None:
        self._trial = trial
        self._shortest: tuple[int, Problem] | None = None
        self._shrinks = 0
        self._most_shrinks = shrinks
        self._seeded = hypothesis.seed(trial.settings.seed)
        self._settings = hypothesis.settings(
            hypothesis.settings.get_profile("default"),
            max_examples=math.ceil(examples * trial.settings.profile.effort),
            stateful_step_count=steps,
            phases=(Phase.generate, Phase.shrink),
            suppress_health_check=list(HealthCheck),
            verbosity=Verbosity.quiet,
            report_multiple_bugs=False,
            deadline=None,
            database=None,
        )

    def cases(self, strategy: SearchStrategy[Case], test: Callable[[Case], None]) -> None:
        @self._seeded
        @self._settings
        @hypothesis.given(strategy)
        def run(case: Case) -> None:
            self._begin()
            with self.step():
                test(case)

        self._run(run)

    def machine(self, make: Callable[[], RuleBasedStateMachine]) -> None:
        """The machine's rules must do their work inside `step()`."""

        @self._seeded
        def fresh() -> RuleBasedStateMachine:
            self._begin()
            return make()

        run: Any = run_state_machine_as_test
        self._run(lambda: run(fresh, settings=self._settings))

    @contextmanager
    def step(self) -> Iterator[None]:
        try:
            yield
        except NotApplicable:
            raise
        except NotRun as skip:  # Hypothesis would try it again, and call it flaky.
            raise _Stop from skip
        except Exception as error:
            problem, journal = as_problem(error), self._trial.journal
            if self._shortest is None or len(journal.entries) <= self._shortest[0]:
                problem.reproduction = journal.reproduction()
                problem.rewrite(journal.shorten)
                self._shortest = len(journal.entries), problem
            raise problem from problem.__cause__

    def _begin(self) -> None:
        self._shrinks += self._shortest is not None
        if self._shrinks > self._most_shrinks:
            raise _Stop
        self._trial.delete_threads()
        self._trial.journal.clear()

    def _run(self, test: Callable[[], None]) -> None:
        try:
            test()
        except (Exception, _Stop) as error:
            # A racy saver may not fail twice alike, so Hypothesis may be raising Flaky.
            if self._shortest:
                raise self._shortest[1] from None
            if isinstance(error.__cause__, NotRun):
                raise error.__cause__ from None
            raise
