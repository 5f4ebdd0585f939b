"""`delete_thread`."""

from contextlib import suppress
from dataclasses import replace

from osyra_conformance.checks import Suite
from osyra_conformance.ledger import Ledger
from osyra_conformance.model import SPECIAL_CHANNELS, Row
from osyra_conformance.problems import Refusal, expect
from osyra_conformance.trial import Trial
from osyra_langgraph.compat import Feature

suite = Suite("delete", capability="deletion", position=40)


@suite.check(
    impact="A deleted conversation can still be read, or someone else's is deleted with it.",
    cause="Only the root namespace is deleted, or a cache, an index or a 'latest' pointer stays.",
    needs=[Feature.DELETE_THREAD],
)
def whole_thread(trial: Trial) -> None:
    """`delete_thread` removes every namespace of one thread, and nothing else."""
    ledger, doomed = Ledger(trial.driver), trial.thread()
    bystander = trial.thread()
    for row in ledger.fill(doomed, owner=doomed):
        twin = ledger.store(replace(row, key=row.key._replace(thread=bystander)))
        ledger.write(twin, ("text", "the bystander's"))
    ledger.verify()
    for thread in (doomed, doomed, trial.thread()):
        ledger.delete_thread(thread)
        ledger.verify()
    ledger.expect_list(doomed, None)
    ledger.expect_list(None, None, filter={"owner": doomed})


@suite.check(
    impact="A user's data outlives its deletion, and turns up if the thread id is used again.",
    cause="delete_thread misses the table or key prefix of writes or of channel values.",
    needs=[Feature.DELETE_THREAD],
)
def leaves_nothing(trial: Trial) -> None:
    """A deleted thread leaves no writes and no values, and its id can be used again."""
    ledger, thread = Ledger(trial.driver), trial.thread()
    rows = ledger.fill(thread)
    never_stored = ledger.draft(rows[-1])
    ledger.write(never_stored, ("text", "early"), (SPECIAL_CHANNELS[0], "early"))
    ledger.delete_thread(thread)
    for row in (*rows, never_stored):
        ledger.store(_with_values(row, {name: ["reused"] for name in row.values}))
    ledger.verify()
    ledger.delete_thread(thread)
    # Naming the old versions without bringing values shows whether the old values are still there.
    with suppress(Refusal):
        hollow = ledger.store(replace(_with_values(rows[0], {}), new_versions={}))
        found = trial.driver.call("get_tuple", hollow.config)
        left = found.checkpoint["channel_values"] if found else {}
        expect("what is left of deleted values", left, {})


def _with_values(row: Row, values: dict[str, list[str]]) -> Row:
    return replace(row, checkpoint=row.checkpoint | {"channel_values": values})
