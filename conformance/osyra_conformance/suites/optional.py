"""Methods that a saver may leave out."""

import uuid
from collections.abc import Iterator

from osyra_conformance import graphs
from osyra_conformance.checks import Suite
from osyra_conformance.driver import config
from osyra_conformance.ledger import Ledger
from osyra_conformance.problems import expect
from osyra_conformance.trial import Trial
from osyra_langgraph.compat import Feature

suite = Suite("optional", capability="optional methods", position=150)


@suite.check(
    impact="A copied conversation lacks history, subgraphs or interrupts, or changes its source.",
    cause="Only the head, the root namespace or the checkpoints are copied, or data is shared.",
)
def copy_thread(trial: Trial) -> None:
    """`copy_thread` makes a complete copy that is independent of its source."""
    ledger, source, target = Ledger(trial.driver), trial.thread(), trial.thread()
    first, *_ = ledger.fill(source)
    ledger.fill(trial.own(f"{source}0"))
    ledger.copy_thread(source, target)
    ledger.copy_thread(trial.thread(), trial.thread())
    ledger.verify()
    copied = ledger.model.rows[first.key._replace(thread=target)]
    ledger.write(copied, ("text", "only in the copy"), task=3)
    ledger.put(copied)
    ledger.put(first)
    ledger.verify()
    ledger.delete_thread(source)
    ledger.verify()


@suite.check(
    impact="Pruning loses the current state of a thread or of its subgraphs, or frees nothing.",
    cause="'Latest' is taken per thread instead of per namespace, or values that the kept "
    "checkpoint shares with deleted ones are deleted too.",
)
def prune(trial: Trial) -> None:
    """`prune` keeps each namespace's latest checkpoint whole, in the named threads only."""
    ledger, threads = Ledger(trial.driver), [trial.thread(), trial.thread()]
    oldest, *_ = ledger.fill(threads[1])
    for thread in (threads[0], trial.own(f"{threads[0]}0")):
        ledger.fill(thread)
    ledger.prune()
    ledger.verify()
    ledger.prune(*threads, trial.thread())
    ledger.verify()
    ledger.put(ledger.model.select(threads[0], "")[0])
    ledger.store(oldest)  # Writes that were left behind would show now.
    ledger.verify()
    ledger.prune(threads[0], strategy="delete")
    ledger.verify()


@suite.check(
    impact="Rolling back one run removes another's checkpoints or values, or leaves its own.",
    cause="Runs are matched loosely or in one namespace, or shared values are deleted.",
)
def delete_for_runs(trial: Trial) -> None:
    """`delete_for_runs` removes those runs' checkpoints and writes, and no others."""
    ledger = Ledger(trial.driver)
    early, kept, late = (trial.journal.alias(str(uuid.uuid4()), "run") for _ in range(3))
    rows = ledger.fill(trial.thread(), run_id=early)
    ledger.fill(trial.thread(), run_id=early)
    survivor = ledger.put(rows[2], run_id=kept, follows=early)
    ledger.write(survivor, ("text", "kept"))
    doomed = ledger.put(survivor, run_id=late)
    ledger.write(doomed, ("text", "doomed"))
    ledger.put(trial.thread())
    ledger.delete_for_runs()
    ledger.verify()
    ledger.delete_for_runs(early, late)
    ledger.verify()
    ledger.store(doomed)  # Writes that were left behind would show now.
    ledger.verify()


def _delta_threads(trial: Trial) -> Iterator[tuple[object, str, object]]:
    """Two channels, whose latest snapshots lie at different depths or do not exist yet."""
    for frequencies, length in (((1000, 1000), 2), ((1000, 2), 5), ((4, 3), 5)):
        log, turns = map(graphs.delta_channel, frequencies)
        graph = graphs.fan_out([], log, turns=turns).compile(trial.saver)
        thread = trial.thread()
        for turn in range(length):
            given = {"log": [turn], "turns": [turn]}
            trial.driver.run(graph, "invoke", given, config(thread, None))
        yield graph, thread, _values(trial, graph, thread)


def _values(trial: Trial, graph: object, thread: str) -> object:
    return trial.driver.run(graph, "get_state", config(thread, None)).values


@suite.check(
    capability="delta channels",
    impact="Pruning silently empties the conversation of a graph with a DeltaChannel.",
    cause="keep_latest drops the ancestors and writes since each channel's last snapshot.",
    needs=[Feature.DELTA_CHANNEL],
)
def prune_with_delta(trial: Trial) -> None:
    """`prune` keeps what a delta channel is rebuilt from."""
    for graph, thread, values in _delta_threads(trial):
        trial.driver.call("prune", [thread], strategy="keep_latest")
        expect("the state after prune", _values(trial, graph, thread), values)


@suite.check(
    capability="delta channels",
    impact="The copy of a thread with a DeltaChannel has messages missing or reordered.",
    cause="The copy lacks ancestors, their writes, or the writes' task paths.",
    needs=[Feature.DELTA_CHANNEL],
)
def copy_with_delta(trial: Trial) -> None:
    """`copy_thread` copies what a delta channel is rebuilt from."""
    for graph, thread, values in _delta_threads(trial):
        trial.driver.call("copy_thread", thread, target := trial.thread())
        expect("the state of the copy", _values(trial, graph, target), values)
