"""Pending writes: what tasks have produced since a checkpoint."""

from osyra_conformance.checks import Suite
from osyra_conformance.ledger import Ledger
from osyra_conformance.model import SPECIAL_CHANNELS
from osyra_conformance.namespaces import in_each_namespace
from osyra_conformance.trial import Trial
from osyra_langgraph.compat import Feature

suite = Suite("writes", capability="pending writes", position=20)


@suite.check(
    impact="After an interrupt or a crash, finished tasks run again and repeat their side effects.",
    cause="A read method leaves writes out, or their key lacks the thread, namespace, "
    "checkpoint or task.",
)
def round_trip(trial: Trial) -> None:
    """Writes come back with their own checkpoint and no other, through every read method."""
    ledger, thread = Ledger(trial.driver), trial.thread()
    first = ledger.put(thread)
    ledger.verify()  # Fills any cache that put_writes forgets to clear.
    ledger.write(first, ("text", "one"), ("branch:to:next", None), task=1)
    ledger.write(first, ("text", "one"), task=2, path="~__pregel_pull, other")
    ledger.verify()
    second = ledger.put(first)
    ledger.write(second, ("text", "two"), task=1)
    ledger.write(ledger.put(thread, ns="child:1", id=first.key.id), ("text", "child"), task=1)
    ledger.write(ledger.put(trial.thread(), id=first.key.id), ("text", "stranger"), task=1)
    ledger.put(second)
    ledger.write(first, ("text", "late"), task=3)
    ledger.verify()


@suite.check(
    impact="A node's updates, or its Send packets, are dropped or applied out of order.",
    cause="Writes are keyed by channel or value, or their index is sorted as text.",
)
@in_each_namespace
def order_within_task(ledger: Ledger, thread: str, ns: str) -> None:
    """A task's writes all come back, in order, also when they repeat a channel or a value."""
    row = ledger.put(thread, ns=ns)
    ledger.write(row, *(("zab"[index % 3], index // 6) for index in range(120)))
    ledger.verify()


@suite.check(
    impact="An interrupt or a finished task is lost whenever its write overtakes the checkpoint.",
    cause="put_writes needs the checkpoint to exist, or put starts it with no writes.",
)
@in_each_namespace
def before_checkpoint(ledger: Ledger, thread: str, ns: str) -> None:
    """Writes that arrive before their checkpoint are kept."""
    row = ledger.draft(thread, ns=ns)
    for _ in range(2):
        ledger.write(row, ("text", "early"), task=1)
        ledger.write(row, (SPECIAL_CHANNELS[-1], "early"), task=2)
        ledger.expect_get(thread, ns)
        ledger.expect_list(thread, ns)
        ledger.store(row)
        ledger.verify()
        row = ledger.draft(row)


@suite.check(
    impact="A resumed run applies a task's output twice, or another output than it streamed.",
    cause="Ordinary writes are appended or overwritten; insert them only if the slot is free.",
    needs=[Feature.FIRST_WRITE_WINS],
)
@in_each_namespace
def first_stays(ledger: Ledger, thread: str, ns: str) -> None:
    """A repeated ordinary write changes nothing, while new slots in its batch are added."""
    row = ledger.put(thread, ns=ns)
    for batch in (
        [("text", "first")],
        [("text", "first")],
        [("text", "second")],
        [("other", "third"), ("text", "added")],
        [("text", "fourth"), (SPECIAL_CHANNELS[-1], "added")],
    ):
        ledger.write(row, *batch)
        ledger.verify()
    ledger.write(row, ("text", "fifth"), path="~__pregel_pull, node")  # No part of the slot.
    ledger.verify()


@suite.check(
    impact="A second interrupt shows the first one's question, or an error erases a result.",
    cause="The index of a write ignores WRITES_IDX_MAP, or special writes are not upserted, "
    "or one kind clears another.",
)
@in_each_namespace
def special_slots(ledger: Ledger, thread: str, ns: str) -> None:
    """Errors, interrupts and resumes have slots of their own, in which the last write stays."""
    row = ledger.put(thread, ns=ns)
    ledger.write(row, ("text", "before"), task=1)
    for channel in SPECIAL_CHANNELS:
        ledger.write(row, (channel, ["first"]), task=1)
        ledger.write(row, (channel, ["first"]), task=2)
    for channel in reversed(SPECIAL_CHANNELS):
        ledger.write(row, (channel, ["first"]), task=4)
    ledger.write(row, ("text", "after"), task=2)
    ledger.write(row, (SPECIAL_CHANNELS[-1], ["mixed"]), ("text", "mixed"), task=3)
    ledger.verify()
    if Feature.FIRST_WRITE_WINS.available:
        for channel in SPECIAL_CHANNELS:
            ledger.write(row, (channel, ["second"]), task=1)
        ledger.write(row, *((channel, ["third"]) for channel in SPECIAL_CHANNELS), task=2)
        ledger.verify()


@suite.check(
    impact="A run fails when a task's writes are all filtered out.",
    cause="A bulk insert that refuses an empty list.",
)
@in_each_namespace
def empty_batch(ledger: Ledger, thread: str, ns: str) -> None:
    """`put_writes` accepts an empty list, which changes nothing."""
    row = ledger.put(thread, ns=ns)
    ledger.write(row, task=1)
    ledger.write(row, ("text", "kept"), task=1)
    ledger.write(row, task=1)
    ledger.verify()
