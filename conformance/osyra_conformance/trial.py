"""What a check is given: a saver to drive, thread ids of its own, and a place for its results."""

import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest
from anyio.from_thread import BlockingPortal

from osyra_conformance.driver import Driver, Mode, Saver
from osyra_conformance.factories import Factory
from osyra_conformance.journal import Entry, Journal
from osyra_conformance.problems import NotApplicable, NotRun, Refusal
from osyra_conformance.settings import Settings
from osyra_langgraph.fidelity.report import Figure

OPENING_PATIENCE = 8  # A factory may have to start a server.


@dataclass
class Trial:
    """One run of one check, in one mode, on storage of its own."""

    factory: Factory
    settings: Settings
    portal: BlockingPortal
    journal: Journal
    mode: Mode
    modes: tuple[Mode, ...]  # All those in which the saver works.
    notes: list[str] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    _threads: dict[str, None] = field(default_factory=dict)
    _teardown: ExitStack = field(default_factory=ExitStack)
    _driver: Driver | None = None

    @property
    def driver(self) -> Driver:
        """The saver, in this trial's mode. It is opened on first use."""
        if self._driver is None:
            self._driver = self._open("saver")
        return self._driver

    @property
    def drivers(self) -> list[Driver]:
        """The same saver in every mode that it has."""
        return [replace(self.driver, mode=mode) for mode in self.modes]

    @property
    def saver(self) -> Saver:
        return self.driver.saver

    @cached_property
    def can_delete(self) -> bool:
        """For checks that delete in passing, so that a missing method fails only its own."""
        try:
            self.driver.prepare("delete_thread", self.thread()).make(recorded=False)
        except Refusal as refusal:
            return not isinstance(refusal.__cause__, NotImplementedError)
        return True

    def need_optional_methods(self) -> list[str]:
        """Which of the optional methods that change data the saver has; at least one."""
        harmless: dict[str, tuple[Any, ...]] = {
            "copy_thread": (self.thread(), self.thread()),
            "delete_for_runs": ([str(uuid.uuid4())],),
            "prune": ([self.thread()],),
        }
        offered = []
        for method, arguments in harmless.items():
            with suppress(NotApplicable):
                self.driver.prepare(method, *arguments).make(recorded=False)
                offered.append(method)
        if not offered:
            raise NotApplicable(f"the saver has none of {', '.join(harmless)}")
        return offered

    def need_modes(self, *modes: Mode) -> None:
        if not set(modes) <= set(self.modes):
            raise NotApplicable(f"the saver is only {self.mode}")

    def thread(self) -> str:
        """A thread id that nobody else uses. The thread is deleted afterwards."""
        return self.own(self.journal.alias(f"osyra{uuid.uuid4().hex[:20]}", "t"))

    def own(self, thread_id: str) -> str:
        """Have a thread deleted afterwards whose id was made elsewhere."""
        self._threads[thread_id] = None
        return thread_id

    def note(self, text: str) -> None:
        self.notes.append(text)

    def measure(self, name: str, value: float, unit: str = "") -> None:
        """Put a figure in the report."""
        self.figures.append(Figure(name, value, unit))

    def second_instance(self) -> Driver:
        """Another saver on the same data, open at the same time as the first."""
        self.need_storage()
        _ = self.driver
        return self._open("other")

    def restart(self) -> None:
        """Close the saver, so that its next use calls the factory again."""
        with self.journal.calling(Entry("the factory's teardown")):
            self._teardown.close()
        self._driver = None

    def reopen(self) -> Driver:
        """Close the saver and open its data again."""
        self.need_storage()
        self.journal.remark("close the saver and open the same storage again")
        self.restart()
        return self.driver

    def delete_threads(self) -> None:
        threads, self._threads = self._threads, {}
        # Whether deleting works has checks of its own.
        with suppress(Refusal, NotRun):
            for thread_id in threads if self._driver else ():
                self.driver.call("delete_thread", thread_id)

    def close(self) -> None:
        try:
            self.restart()
        except Exception as error:
            self.note(f"The factory's teardown raised {type(error).__name__}: {error}")
        shutil.rmtree(self.storage.parent, ignore_errors=True)

    @cached_property
    def storage(self) -> Path:
        storage = Path(tempfile.mkdtemp(prefix="osyra-"), f"osyra_{uuid.uuid4().hex[:20]}")
        storage.mkdir()
        return storage

    def need_storage(self) -> None:
        if not self.factory.takes_storage:
            raise NotRun("the factory takes no `storage`, so the data cannot be opened twice")

    def _open(self, label: str) -> Driver:
        with self.journal.calling(Entry("the factory"), OPENING_PATIENCE), _judging_factory():
            saver = self.factory.open(self.storage, self.portal, self._teardown)
        return Driver(saver, self.mode, self.portal, self.journal, label)


@contextmanager
def _judging_factory() -> Iterator[None]:
    try:
        yield
    except pytest.skip.Exception as skip:
        raise NotRun(skip.msg) from skip
    except (Exception, pytest.fail.Exception) as error:
        raise Refusal.because("the factory", error) from error
