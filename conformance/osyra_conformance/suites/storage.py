"""The same data through another saver object. The factory must take `storage`."""

import uuid
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from osyra_conformance import graphs, samples
from osyra_conformance.checks import Suite
from osyra_conformance.driver import Driver, config
from osyra_conformance.ledger import Ledger
from osyra_conformance.model import SPECIAL_CHANNELS, Model
from osyra_conformance.other_process import write_from_other_process
from osyra_conformance.problems import (
    Corruption,
    NotApplicable,
    NotRun,
    Problem,
    Refusal,
    brief,
    expect,
)
from osyra_conformance.trial import Trial
from osyra_langgraph.compat import Feature

suite = Suite("storage", capability="reopening", position=110)


@suite.check(
    impact="A restart loses checkpoints, interrupts or finished tasks, or undoes a deletion.",
    cause="Something lives only in the saver object: writes, an index, a counter, or an "
    "uncommitted transaction.",
    needs=[Feature.COMMITTED_WRITES],
)
def reopen(trial: Trial) -> None:
    """After the saver is closed and opened again, everything is there and threads go on."""
    ledger = Ledger(trial.driver)
    first, *_, last = ledger.fill(trial.thread())
    ledger.driver = trial.reopen()
    ledger.verify()
    ledger.put(first)
    ledger.driver = trial.reopen()
    ledger.write(ledger.put(last), ("text", "after the restart"))
    ledger.write(last, ("text", "after the restart"), task=3)
    ledger.write(last, ("text", "a retry"), task=1)
    ledger.driver = trial.reopen()
    ledger.verify()
    if trial.can_delete:
        ledger.delete_thread(first.key.thread)
        ledger.driver = trial.reopen()
        ledger.verify()


def _awkward_values(trial: Trial, ledger: Ledger) -> None:
    values = samples.plain_values() | samples.rich_values() | samples.messages()
    values = samples.storable(values, trial.saver.serde)
    ledger.write(ledger.put(trial.thread(), values), *values.items())


def _awkward_names(trial: Trial, ledger: Ledger) -> None:
    stem = trial.thread()
    for name in ("a:b|c", "a/b", "a_b", "\u00e9 \U0001f600", "a.b\n"):
        ledger.write(ledger.put(trial.own(stem + name), ns=name), (name, name))


def _awkward_history(trial: Trial, ledger: Ledger) -> None:
    ledger.compares_all_fields = True
    earlier_id = ledger.new_id()
    labels: dict[str, Any] = {"done": False, "share": 0.5, "tags": ["a"], "origin": {"app": None}}
    root, child = ledger.chain(trial.thread(), 2, **labels)
    ledger.put(root, {"side": ["fork"]})
    ledger.put(child, id=earlier_id)
    ledger.store(replace(root, metadata=root.metadata | {"done": True}))


def _awkward_writes(trial: Trial, ledger: Ledger) -> None:
    row = ledger.draft(trial.thread())
    for attempt in ("first", "second"):
        ledger.write(row, *(("text", [attempt, index]) for index in range(12)))
        for channel in SPECIAL_CHANNELS:
            ledger.write(row, (channel, attempt))
    ledger.store(row)


def _awkward_order(trial: Trial, ledger: Ledger) -> None:
    ledger.compares_task_order = Feature.WRITE_ORDER.available
    row = ledger.put(trial.thread())
    for task, node in ((2, "b"), (1, "c"), (3, "a")):
        ledger.write(row, ("text", node), task=task, path=f"~__pregel_pull, {node}")


@suite.check(
    impact="After a restart, values change type, threads merge or a run resumes from an old step.",
    cause="Reads are served from memory, and what is stored is a poorer copy, or is loaded by "
    "other rules than it was written by.",
    needs=[Feature.COMMITTED_WRITES],
)
def same_after_reopening(trial: Trial) -> None:
    """Values, names, order and replacements that were right before a restart are right after it."""
    trial.need_storage()
    ledgers = []
    for fill in (
        _awkward_values,
        _awkward_names,
        _awkward_history,
        _awkward_writes,
        _awkward_order,
    ):
        with suppress(Problem):  # What is wrong already has a check of its own.
            fill(trial, ledger := Ledger(trial.driver))
            ledger.verify()
            ledgers.append(ledger)
    if not ledgers:
        raise NotRun("nothing was right before the restart")
    reopened = trial.reopen()
    for ledger in ledgers:
        ledger.driver = reopened
        ledger.verify()


@suite.check(
    impact="An approval that waits across a deployment is lost, or repeats finished work.",
    cause="Pending writes are kept in process memory.",
    needs=[Feature.INTERRUPT, Feature.COMMITTED_WRITES],
)
def resume_after_restart(trial: Trial) -> None:
    """An interrupted graph resumes on a new saver without running finished tasks again."""
    ran: list[str] = []
    thread = config(trial.thread(), None)
    trial.driver.run(graphs.approval(ran).compile(trial.saver), "invoke", {"log": []}, thread)
    for answer in ("yes", "sure"):
        graph = graphs.approval(ran).compile(trial.reopen().saver)
        result = trial.driver.run(graph, "invoke", graphs.resume(answer), thread)
    expect("the resumed run's log", sorted(result["log"]), ["done", "work", "yes/sure"])
    expect("how often the finished task ran", ran.count("work"), 1)


@suite.check(
    capability="two instances",
    impact="Behind a load balancer, a worker continues from a stale state and turns are lost.",
    cause="A cache that only this object's own calls clear, or writes that wait for close().",
    needs=[Feature.COMMITTED_WRITES],
)
def instances_take_turns(trial: Trial) -> None:
    """Two open savers see each other's checkpoints, writes, replacements and deletions at once."""
    drivers = [trial.driver, trial.second_instance()]
    can_delete = trial.can_delete  # Asked now, since asking may empty a cache.
    ledger, thread = Ledger(drivers[1]), trial.thread()
    ledger.expect_get(thread)
    ledger.driver = drivers[0]
    row = ledger.put(thread, {"kept": ["first"]})
    _verify_through(drivers, ledger)
    for task, ledger.driver in enumerate(drivers * 2):
        ledger.write(row, ("text", task), task=task)
        _verify_through(drivers, ledger)
        row = ledger.put(row)
        _verify_through(drivers, ledger)
    for turn, ledger.driver in enumerate(drivers):
        ledger.write(row, (SPECIAL_CHANNELS[-1], [turn]))
        ledger.store(replace(row, metadata=row.metadata | {"turn": turn}))
        _verify_through(drivers, ledger)
    for deleter, writer in (drivers, drivers[::-1]) if can_delete else ():
        rows = list(ledger.model.rows.values())
        ledger.driver = deleter
        ledger.delete_thread(thread)
        _verify_through(drivers, ledger)
        # The same versions again: whoever remembers having stored them is now wrong.
        ledger.driver = writer
        for row in rows:
            ledger.store(row)
        _verify_through(drivers, ledger)


def _verify_through(drivers: list[Driver], ledger: Ledger) -> None:
    writer = ledger.driver
    for ledger.driver in drivers:
        ledger.verify()
    ledger.driver = writer


@suite.check(
    capability="optional methods",
    impact="A copy, a pruning or a rollback is undone by a restart, or unseen by other workers.",
    cause="The method does not commit, changes only what this object holds, or removes a value "
    "that a remaining checkpoint uses.",
    needs=[Feature.COMMITTED_WRITES],
)
def optional_methods(trial: Trial) -> None:
    """What `copy_thread`, `prune` and `delete_for_runs` do holds for other savers, and lasts."""
    for method in trial.need_optional_methods():
        drivers = [trial.driver, trial.second_instance()]
        ledger, thread, run = Ledger(trial.driver), trial.thread(), str(uuid.uuid4())
        first, last = ledger.chain(thread, 2)
        ledger.write(first, ("text", "pending"))
        ledger.put(last, run_id=run)
        _verify_through(drivers, ledger)
        ledger.use_optional(method, thread, run, trial.thread())
        _verify_through(drivers, ledger)
        ledger.driver = trial.reopen()
        ledger.verify()


@suite.check(
    impact="A new process loses threads or pending writes, or skips steps of an old thread.",
    cause="Something lives in a module or class variable, or a name is made with hash(), which "
    "differs in each process.",
    needs=[Feature.COMMITTED_WRITES],
    each_mode=False,
    quick=False,
)
def another_process(trial: Trial) -> None:
    """A saver that keeps files in `storage` reads what another process wrote there."""
    trial.need_storage()
    ledger = Ledger(trial.driver)
    files = _files(trial.storage)
    ledger.fill(trial.thread())
    if _files(trial.storage) == files:
        # Its server may be one that this process started, or a stand-in inside this process.
        raise NotApplicable("the saver keeps no files in `storage`")
    trial.restart()
    try:
        ledger.model = write_from_other_process(trial, ledger.model)
    finally:
        ledger.driver = trial.driver
    try:
        ledger.verify()
    except Refusal as refusal:  # Such as a test factory's cipher key, made anew in each process.
        raise NotRun(f"what another process wrote cannot be read: {refusal}") from refusal
    _expect_rising_versions(ledger.model)


def _files(folder: Path) -> set[tuple[Path, int, int]]:
    found = set()
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # Journals come and go.
            if path.is_file() and (status := path.stat()).st_size:
                found.add((path, status.st_size, status.st_mtime_ns))
    return found


def _expect_rising_versions(model: Model) -> None:
    for row in model.rows.values():
        if row.parent_key:
            current = max(model.rows[row.parent_key].checkpoint["channel_versions"].values())
            if not (following := max(row.new_versions.values())) > current:
                summary = f"get_next_version({current!r}) does not increase in another process"
                raise Corruption(summary, "a greater version", brief(following))
