"""Calls that overlap, as they do whenever a graph has parallel nodes or a server has two users."""

from collections.abc import Sequence
from itertools import cycle

from osyra_conformance.checks import Suite
from osyra_conformance.driver import Driver, config
from osyra_conformance.ledger import Ledger, key_of
from osyra_conformance.model import Row
from osyra_conformance.problems import Corruption
from osyra_conformance.racing import Overtaking, race
from osyra_conformance.trial import Trial
from osyra_langgraph.compat import Feature

suite = Suite("concurrency", capability="concurrency", position=90)

_WRITERS = 6
_LOST_UPDATE = "A read-modify-write without a lock, a transaction or a version check."


def _rounds(trial: Trial) -> range:
    return range(2 + trial.settings.profile.effort // 2)


def _overtake_at_each_line(trial: Trial, drivers: Sequence[Driver]) -> None:
    """A call looks, another does all its work, and the first then acts on what it saw."""
    ledger, pair = Ledger(drivers[0]), (drivers[0], drivers[-1])
    for lines in range(2 + min(2 * trial.settings.profile.effort, 60)):
        thread = trial.thread()
        for ledger.driver in drivers:
            ledger.expect_get(thread)  # As the runtime does before anything else.
        with ledger.deferred() as first_puts:
            for ns, ledger.driver in zip(("", "child:1"), pair, strict=True):
                row = ledger.put(thread, ns=ns)
        race(first_puts, pace=Overtaking(lines))
        with ledger.deferred() as first_writes:
            for task, ledger.driver in enumerate(pair):
                ledger.write(row, ("text", task), task=task)
        race(first_writes, pace=Overtaking(lines))
        for ns in ("", row.key.ns):
            ledger.expect_list(thread, ns)


def _race_on_one_thread(trial: Trial, drivers: Sequence[Driver]) -> None:
    """Tasks write, subgraphs and rival runs put, and the next checkpoint arrives, all at once."""
    ledger, thread = Ledger(drivers[0]), trial.thread()
    heads = [ledger.put(thread, ns=ns) for ns in ("", "child:1", "child:2")]
    for _ in _rounds(trial):
        with ledger.deferred() as puts:
            for index, head in enumerate(heads):
                for ledger.driver in (drivers[0], drivers[-1]):
                    heads[index] = ledger.put(head)
        race(puts)
        # Alone as well, since two calls that start together stay closer in step than six.
        with ledger.deferred() as rivals:
            for ledger.driver in (drivers[0], drivers[-1]):
                rival = ledger.put(heads[0])
        race(rivals)
        following = ledger.draft(rival)
        with ledger.deferred() as mixed:
            ledger.store(following)
            for task, ledger.driver in zip(range(_WRITERS - 1), cycle(drivers)):
                ledger.write(following if task < 3 else rival, ("text", task), task=task)
        race(mixed)
        heads[0] = following
        for head in heads:
            ledger.expect_get(thread, head.key.ns)
    for ledger.driver in drivers:
        ledger.verify()


@suite.check(
    impact="Parallel tool calls lose results, and run again on resume.", cause=_LOST_UPDATE
)
def parallel_tasks(trial: Trial) -> None:
    """Tasks that write to one checkpoint at once all keep their writes, and retries add none."""
    ledger = Ledger(trial.driver)
    for row in ledger.chain(trial.thread(), len(_rounds(trial))):
        with ledger.deferred() as writes:
            for task in (*range(_WRITERS - 1), 0):
                ledger.write(row, ("text", [task]), ("other", task), task=task)
        race(writes)
    ledger.verify()


@suite.check(
    impact="Parallel subgraphs, or two runs on one thread, lose checkpoints.", cause=_LOST_UPDATE
)
def one_thread(trial: Trial) -> None:
    """Checkpoints and writes that reach one thread at once are all kept."""
    _race_on_one_thread(trial, [trial.driver])
    _overtake_at_each_line(trial, [trial.driver])


@suite.check(
    impact="Under load, runs fail with 'database is locked' or get another user's state.",
    cause="A connection, cursor or attribute shared without a lock, or no wait for a busy store.",
)
def many_threads(trial: Trial) -> None:
    """Different threads can be written, read and deleted at once."""
    ledger = Ledger(trial.driver)
    heads: Sequence[Row | str] = [trial.thread() for _ in range(_WRITERS)]
    for _ in _rounds(trial):
        doomed = ledger.put(trial.thread())
        with ledger.deferred() as puts:
            heads = rows = [ledger.put(head) for head in heads]
            if trial.can_delete:
                ledger.delete_thread(doomed.key.thread)
        race(puts)
        with ledger.deferred() as writes:
            for row in rows:
                ledger.write(row, ("text", row.key.id))
        race(writes)
        reads = [trial.driver.prepare("get_tuple", config(row.key.thread)) for row in rows]
        for row, found in zip(rows, race(reads).results, strict=True):
            ledger.compare("a concurrent get_tuple", found, row)
        lists = [trial.driver.prepare("list", config(row.key.thread), limit=1) for row in rows]
        for row, listed in zip(rows, race(lists).results, strict=True):
            ledger.compare("a concurrent list", next(iter(listed), None), row)
    ledger.verify()


@suite.check(
    impact="get_state during a run shows an empty or half-written state, or raises.",
    cause="A checkpoint becomes visible before its values do, or a file is rewritten in place.",
)
def readers_during_writes(trial: Trial) -> None:
    """While a checkpoint is being put, readers see all of it or none of it."""
    ledger, thread = Ledger(trial.driver), trial.thread()
    row = ledger.put(thread)
    reads = [trial.driver.prepare(method, config(thread)) for method in ("get_tuple", "list")]
    for step in _rounds(trial):
        earlier = row
        with ledger.deferred() as put:
            row = ledger.put(earlier, {name: [step] for name in "abc"})
        for latest, listed in race(put, reads).readings:
            for method, found in (("get_tuple", latest), ("list", next(iter(listed), None))):
                is_new = found is not None and key_of(found.config) == row.key
                ledger.compare(f"{method} during a put", found, row if is_new else earlier)
            if len(listed) < step + 1:
                raise Corruption(
                    "list during a put lost checkpoints", str(step + 1), str(len(listed))
                )
    ledger.verify()


@suite.check(
    capability="two instances",
    impact="With two workers or replicas, turns are lost or runs fail with lock errors.",
    cause=f"{_LOST_UPDATE} A lock inside one saver object does not protect against another. "
    "Or one caches the latest checkpoint, or both give the same versions, as from one seed.",
    needs=[Feature.COMMITTED_WRITES],
)
def two_instances(trial: Trial) -> None:
    """Two savers that write to one thread at once lose nothing."""
    drivers = [trial.driver, trial.second_instance()]
    for driver in drivers:
        Ledger(driver).put(trial.thread())  # Some savers set up their tables on first use.
    _race_on_one_thread(trial, drivers)
    _overtake_at_each_line(trial, drivers)
