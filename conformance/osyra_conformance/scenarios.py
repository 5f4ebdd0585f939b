"""Play a scenario on the saver under test and on the in-memory saver, and compare what is seen."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any

from langgraph.checkpoint.memory import MemorySaver

from osyra_conformance.driver import Config, Driver, config
from osyra_conformance.journal import Journal
from osyra_conformance.ledger import key_of
from osyra_conformance.problems import expect
from osyra_conformance.trial import Trial


@dataclass
class Play:
    """One thread, and everything observed on it, with ids that differ between runs left out."""

    driver: Driver
    thread: str
    graph: Any = None
    ran: list[str] = field(default_factory=list)
    observations: list[tuple[str, Any]] = field(default_factory=list)
    reference: "Play | None" = None

    @property
    def config(self) -> Config:
        return config(self.thread, None)

    def use(self, builder: Any, **options: Any) -> None:
        self.graph = builder.compile(checkpointer=self.driver.saver, **options)

    def invoke(self, given: Any, at: Config | None = None, **options: Any) -> None:
        result = self.driver.run(self.graph, "invoke", given, at or self.config, **options)
        if isinstance(result, dict):
            result = {key: value for key, value in result.items() if key != "__interrupt__"}
        self.observe("the result of invoke", result)
        self.observe("the nodes that have run", sorted(self.ran))
        self.state()

    def update(self, values: Any, at: Config | None = None, **options: Any) -> Config:
        updated: Config = self.driver.run(
            self.graph, "update_state", at or self.config, values, **options
        )
        self.state(updated)
        return updated

    def state(self, at: Config | None = None) -> Any:
        snapshot = self.driver.run(self.graph, "get_state", at or self.config, subgraphs=True)
        self.observe("get_state", _describe(snapshot))
        return snapshot

    def history(self) -> list[Any]:
        """Oldest first."""
        snapshots: list[Any] = self.driver.run(self.graph, "get_state_history", self.config)[::-1]
        position = {key_of(each.config).id: index for index, each in enumerate(snapshots)}
        described = [
            _describe(each)
            | {"parent": each.parent_config and position.get(key_of(each.parent_config).id)}
            for each in snapshots
        ]
        self.observe("the length of the history", len(snapshots))
        self.observe("the history, oldest first,", described)
        return snapshots

    def observe(self, subject: str, value: Any) -> None:
        if self.reference:
            expect(subject, value, self.reference.observations[len(self.observations)][1])
        self.observations.append((subject, value))


def compared_with_memory(scenario: Callable[[Play], None]) -> Callable[[Trial], None]:
    """Turn a scenario into a check."""

    def check(trial: Trial) -> None:
        compare_with_memory(trial, scenario)

    return wraps(scenario)(check)


def compare_with_memory(trial: Trial, scenario: Callable[[Play], None]) -> None:
    thread = trial.thread()
    reference = Play(replace(trial.driver, saver=MemorySaver(), journal=Journal()), thread)
    for play in (reference, Play(trial.driver, thread, reference=reference)):
        scenario(play)
        play.history()


def _describe(snapshot: Any) -> dict[str, Any]:
    metadata = snapshot.metadata or {}
    return {
        "values": snapshot.values,
        "next": sorted(snapshot.next),
        "step": metadata.get("step"),
        "source": metadata.get("source"),
        "tasks": [_describe_task(task) for task in snapshot.tasks],
    }


def _describe_task(task: Any) -> dict[str, Any]:
    return {
        "name": task.name,
        "failed": task.error is not None,
        "interrupts": [interrupt.value for interrupt in task.interrupts],
        "result": getattr(task, "result", None),
        "subgraph": _describe(task.state) if hasattr(task.state, "next") else None,
    }
