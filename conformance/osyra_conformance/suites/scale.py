"""More of everything than a backend returns in one page."""

import uuid
from dataclasses import replace
from itertools import cycle
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver

from osyra_conformance.checks import Suite
from osyra_conformance.driver import Driver, config
from osyra_conformance.ledger import Ledger, key_of
from osyra_conformance.problems import expect
from osyra_conformance.racing import during_listing
from osyra_conformance.trial import Trial
from osyra_langgraph.compat import Feature

suite = Suite("scale", capability="long threads", position=70)

_PAST_LARGE_PAGES = 1050  # Pages of 1,000 and 1,024 are common.
_PAST_SMALL_PAGES = 130
_CAPPED = "A query returns one page, and the saver does not ask for the next."


def _walks_history_itself(driver: Driver) -> bool:
    """The inherited walk is one get_tuple for each ancestor: slow, and with no page to miss."""
    name = driver.mode.twin("get_delta_channel_history")
    inherited = getattr(BaseCheckpointSaver, name, None)
    method = getattr(driver.saver, name, None)  # On the instance, where a wrapper may put it.
    return inherited is not None and getattr(method, "__func__", None) is not inherited


@suite.check(
    impact="Long conversations lose their beginning, resume from the middle or survive deletion.",
    cause=_CAPPED,
    each_mode=False,
    patience=8,
    quick=False,
)
def long_history(trial: Trial) -> None:
    """A thread of 1,050 checkpoints is listed, searched, replayed and deleted whole."""
    ledger, thread = Ledger(trial.driver), trial.thread()
    rows = [ledger.put(thread, {"kept": ["from the start"]})]
    ledger.write(rows[0], ("delta", "from the start"))
    for _, ledger.driver in zip(range(_PAST_LARGE_PAGES), cycle(trial.drivers), strict=False):
        rows.append(ledger.put(rows[-1]))
        if len(rows) % 8 == 0:
            ledger.write(rows[-1], ("delta", len(rows)))
    ledger.write(rows[-2], ("delta", "from the end"), task=2)
    for ledger.driver in trial.drivers:
        ledger.expect_get(thread)
        ledger.expect_get(*rows[0].key)
        ledger.expect_list(thread)
        ledger.expect_list(thread, limit=_PAST_LARGE_PAGES - 10)
        ledger.expect_list(thread, filter={"source": "input"}, limit=1)
        ledger.expect_list(thread, before=rows[2])
        if _walks_history_itself(ledger.driver):
            ledger.expect_delta_history(rows[-1], "delta")
    if trial.can_delete:
        ledger.delete_thread(thread)
        ledger.expect_list(thread)
        # Writes that were left behind would show now.
        for row in (rows[0], rows[-2]):
            ledger.store(replace(row, new_versions=row.checkpoint["channel_versions"]))
            ledger.expect_get(*row.key)


@suite.check(
    impact="The history of a running thread repeats some checkpoints, or skips some.",
    cause="list pages by offset. Start each page after the last id of the one before.",
    each_mode=False,
    patience=8,
    quick=False,
)
def put_while_listing(trial: Trial) -> None:
    """A long listing gives each checkpoint once, though a new one arrives meanwhile."""
    ledger, thread = Ledger(trial.driver), trial.thread()
    rows = ledger.chain(thread, _PAST_LARGE_PAGES, changes={})
    older = [row.key.id for row in reversed(rows)]
    for ledger.driver in trial.drivers:
        with ledger.deferred() as calls:
            rows.append(ledger.put(rows[-1], {}))
        trial.journal.remark(f"after the first checkpoint of a listing: {calls[0].entry}")
        rest: list[Any] = []
        during_listing(trial, calls[0], config(thread), rest)
        listed = [found for each in rest if (found := key_of(each.config).id) < older[0]]
        expect("the rest of the listing", listed, older[1:])


@suite.check(
    impact="A wide fan-out loses results, and its tasks run again on resume.",
    cause=_CAPPED,
    patience=4,
    quick=False,
)
def many_writes(trial: Trial) -> None:
    """A checkpoint keeps over a thousand writes, from many tasks or from one."""
    ledger = Ledger(trial.driver)
    row = ledger.put(trial.thread())
    for task in range(_PAST_SMALL_PAGES):
        ledger.write(row, ("sent", task), task=task)
    ledger.write(row, *(("sent", n) for n in range(_PAST_LARGE_PAGES)), task=_PAST_SMALL_PAGES)
    ledger.verify()
    if Feature.WRITE_ORDER.available:
        ledger.expect_delta_history(ledger.put(row), "sent")
    if trial.can_delete:
        ledger.delete_thread(row.key.thread)
        ledger.store(row)
        ledger.verify()


@suite.check(
    impact="Large graphs lose channels or subgraphs, and old threads drop out of the store.",
    cause=f"{_CAPPED} Or a bounded cache is the only copy.",
    patience=4,
    quick=False,
)
def many_names(trial: Trial) -> None:
    """Over a hundred channels, namespaces and threads are all kept."""
    ledger, thread = Ledger(trial.driver), trial.thread()
    wide = ledger.put(thread, {f"channel{n}": [n] for n in range(_PAST_SMALL_PAGES)})
    rows = [ledger.put(wide)]
    for number in range(_PAST_SMALL_PAGES):
        ledger.put(thread, ns=f"child:{number}")
        rows.append(ledger.put(trial.thread(), owner=thread))
    for row in rows:
        ledger.expect_get(row.key.thread)
    ledger.expect_list(thread, None)
    ledger.expect_list(None, None, filter={"owner": thread})
    if trial.can_delete:
        ledger.delete_thread(thread)
        ledger.expect_list(thread, None)


@suite.check(
    impact="An export or a migration skips checkpoints of threads that were copied.",
    cause="A page starts after the last checkpoint id alone. Add the thread and the namespace.",
    patience=4,
    quick=False,
)
def shared_ids(trial: Trial) -> None:
    """A listing of over a hundred threads is whole, though their checkpoints have one id."""
    ledger, owner = Ledger(trial.driver), trial.thread()
    shared_id = ledger.new_id()
    for _ in range(_PAST_SMALL_PAGES):
        ledger.put(trial.thread(), id=shared_id, owner=owner)
    ledger.expect_list(None, None, filter={"owner": owner})


@suite.check(
    capability="optional methods",
    impact="A long conversation is copied, pruned or rolled back only in part.",
    cause=_CAPPED,
    patience=4,
    quick=False,
)
def optional_methods(trial: Trial) -> None:
    """`copy_thread`, `prune` and `delete_for_runs` reach all of over a hundred checkpoints."""
    for method in trial.need_optional_methods():
        ledger, run = Ledger(trial.driver), str(uuid.uuid4())
        thread, spare = trial.thread(), trial.thread()
        *_, last = ledger.chain(thread, _PAST_SMALL_PAGES, run_id=run)
        ledger.write(last, *(("sent", n) for n in range(_PAST_SMALL_PAGES)))
        ledger.use_optional(method, thread, run, spare)
        ledger.expect_list(thread)
        ledger.expect_list(spare)
