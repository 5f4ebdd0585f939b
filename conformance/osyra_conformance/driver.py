"""One blocking interface over a saver's sync methods or its async ones."""

import inspect
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import Any, TypeAlias

from anyio.from_thread import BlockingPortal
from langgraph.checkpoint.base import BaseCheckpointSaver

from osyra_conformance.journal import Entry, Journal
from osyra_conformance.problems import NotApplicable, Problem, Refusal
from osyra_langgraph import compat

Saver: TypeAlias = "BaseCheckpointSaver[Any]"  # Quoted: the oldest base class is not generic.
Config = dict[str, Any]

MISSING_METHOD = "the saver has no "
_OPTIONAL_METHODS = ("copy_thread", "prune", "delete_for_runs", "get_transcript")
_ITERATING_METHODS = ("list", "get_state_history", "stream")
_MOST_ROWS = 10_000  # Far more than any check writes.


class Mode(StrEnum):
    SYNC = "sync"
    ASYNC = "async"

    def twin(self, method: str) -> str:
        return method if self is Mode.SYNC else f"a{method}"


def config(thread_id: Any, ns: str | None = "", checkpoint_id: str | None = None) -> Config:
    keys = {"thread_id": thread_id, "checkpoint_ns": ns, "checkpoint_id": checkpoint_id}
    return {"configurable": {key: value for key, value in keys.items() if value is not None}}


@dataclass(frozen=True)
class Driver:
    """Methods are named by their sync form. What iterates comes back as a list."""

    saver: Saver
    mode: Mode
    portal: BlockingPortal  # To the event loop that the saver lives on.
    journal: Journal
    label: str = "saver"

    def call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        return self.prepare(method, *args, **kwargs).make()

    def prepare(self, method: str, /, *args: Any, **kwargs: Any) -> "Call":
        return Call(self, self.saver, self.label, method, args, kwargs)

    def run(self, graph: Any, method: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call `invoke`, `get_state` or any other twinned method of a compiled graph."""
        return Call(self, graph, "graph", method, args, kwargs).make()

    def next_version(self, current: Any, value: Any = None) -> Any:
        with self.journal.calling(entry := Entry(f"{self.label}.get_next_version", [current])):
            try:
                return compat.next_version(self.saver, current, value)
            except Exception as error:
                raise Refusal.because(entry.name, error) from error

    @contextmanager
    def paused_listing(self, where: Config, rest: list[Any] | None = None) -> Iterator[None]:
        """Hold a listing open after its first checkpoint; then close it, or read on into `rest`."""
        call = self.prepare("list", where)
        with self.journal.calling(call.entry), call.judging_errors():
            if self.mode is Mode.SYNC:
                rows = iter(call.start())
                next(rows)
                yield
                if rest is not None:
                    rest += call.drain(rows)
                getattr(rows, "close", lambda: None)()
            else:
                with self.portal.wrap_async_context_manager(_paused(call, rest)):
                    yield

    @property
    def layers(self) -> list[Saver]:
        """The saver, and those that it wraps."""
        layers = [self.saver]
        for layer in layers:
            for member in vars(layer).values():
                if isinstance(member, BaseCheckpointSaver) and member not in layers:
                    layers.append(member)
        return layers

    @property
    def takes_task_path(self) -> bool:
        """Decided as the runtime decides it."""
        put_writes = getattr(self.saver, self.mode.twin("put_writes"))
        return "task_path" in inspect.signature(put_writes).parameters


@dataclass(frozen=True)
class Call:
    driver: Driver
    target: Any
    label: str
    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def entry(self) -> Entry:
        return Entry(f"{self.label}.{self.driver.mode.twin(self.method)}", self.args, self.kwargs)

    def make(self, recorded: bool = True) -> Any:
        """Record the call, make it under the time limit, and turn an error into a `Refusal`."""
        journal, entry = self.driver.journal, self.entry
        journal.entries += [entry] if recorded else []
        with journal.calling(entry):
            if self.driver.mode is Mode.SYNC:
                return self.directly()
            return self.driver.portal.call(self.awaited)

    def directly(self) -> Any:
        with self.judging_errors():
            result = self.start()
            return self.drain(result) if self.method in _ITERATING_METHODS else result

    async def awaited(self) -> Any:
        with self.judging_errors():
            result = self.start()
            return await (self.adrain(result) if self.method in _ITERATING_METHODS else result)

    def start(self) -> Any:
        name = self.driver.mode.twin(self.method)
        absent = partial(_not_implemented, name)
        return getattr(self.target, name, absent)(*self.args, **self.kwargs)

    def drain(self, iterator: Iterable[Any]) -> list[Any]:
        rows: list[Any] = []
        for row in iterator:
            self._keep(rows, row)
        return rows

    async def adrain(self, iterator: AsyncIterable[Any]) -> list[Any]:
        rows: list[Any] = []
        async for row in iterator:
            self._keep(rows, row)
        return rows

    def _keep(self, rows: list[Any], row: Any) -> None:
        rows.append(row)
        self.driver.journal.pulse += 1
        if len(rows) > _MOST_ROWS:
            raise Refusal(f"{self.entry.name} never ends", "an end", f"over {_MOST_ROWS} rows")

    @contextmanager
    def judging_errors(self) -> Iterator[None]:
        try:
            yield
        except Problem:
            raise
        except Exception as error:
            if isinstance(error, NotImplementedError) and self.method in _OPTIONAL_METHODS:
                raise NotApplicable(MISSING_METHOD + self.method) from error
            raise Refusal.because(self.entry.name, error) from error


@asynccontextmanager
async def _paused(call: Call, rest: list[Any] | None) -> AsyncIterator[None]:
    rows = aiter(call.start())
    await anext(rows)
    yield
    if rest is not None:
        rest += await call.adrain(rows)
    if hasattr(rows, "aclose"):
        await rows.aclose()


def _not_implemented(name: str, *args: Any, **kwargs: Any) -> None:
    """Stands in for a method that this version's base class does not declare."""
    raise NotImplementedError(name)
