"""Each fidelity check passes on sound parts, and fails on one broken in the way that it checks."""

import itertools

import pytest
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import MemorySaver

from osyra_conformance import stage
from osyra_conformance.settings import PROFILES
from osyra_fake_ome import intake
from osyra_langgraph.adapter.catch_up import CatchUp
from osyra_langgraph.adapter.courier import Courier
from osyra_langgraph.adapter.ledger import Ledger, Span
from osyra_langgraph.adapter.mirror import Mirror
from osyra_langgraph.adapter.saver import OsyraCheckpointSaver
from osyra_langgraph.adapter.sender import Sender
from osyra_langgraph.backfill import bundling
from osyra_langgraph.backfill.stores import saver as saver_store
from osyra_langgraph.errors import OmeError
from osyra_langgraph.fidelity.report import Status
from osyra_langgraph.fidelity.verification import canary
from osyra_langgraph.mapping import claims, conversation, messages, view
from osyra_langgraph.mapping.checkpoint import History
from savers.delegating import DelegatingSaver
from savers.document_store import open_saver
from savers.event_stream import EventStreamSaver
from savers.faulty.removal import PruneSeversDeltaChain
from savers.faulty.writes import DeltaHistoryRaises
from savers.tables import TableSaver

SUITES = [
    "tool_calls",
    "message_seq",
    "dag",
    "idempotency",
    "history",
    "runtime",
    "transparency",
    "resilience",
]
FAULTS = {}


def breaks(*check_ids, saver=MemorySaver):
    def declare(fault):
        FAULTS[fault] = check_ids, saver
        return fault

    return declare


def after(monkeypatch, owner, name, change):
    """Pass what a function returns through `change`."""
    sound = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: change(sound(*args, **kwargs)))


@breaks("tool_calls.expansion", "tool_calls.generated")
def mapper_reads_only_the_first_call(monkeypatch):
    after(monkeypatch, messages, "_tool_calls", lambda calls: calls[:1])


@breaks("tool_calls.expansion")
def mapper_counts_a_repeated_call_twice(monkeypatch):
    monkeypatch.setattr(messages, "_is_repeat", lambda call, other: False)


@breaks("tool_calls.expansion")
def mapper_leaves_results_unnamed(monkeypatch):
    monkeypatch.setattr(claims, "_name_of_call", lambda *args: "unknown")


@breaks("message_seq.ordering")
def mapper_counts_messages_instead_of_positions(monkeypatch):
    numbers = itertools.count()

    def renumber(claim):
        if "tool_call_index" not in claim["metadata"]:
            claim["metadata"]["message_seq"] = next(numbers)
        return claim

    after(monkeypatch, claims, "_claim", renumber)


@breaks("message_seq.ordering")
def mapper_takes_a_repeated_message_for_the_earlier_one(monkeypatch):
    sound = claims.key_of
    monkeypatch.setattr(claims, "key_of", lambda *parts: sound(*parts[:4]))


@breaks("dag.reconstruction")
def mapper_chains_checkpoints_by_time(monkeypatch):
    latest, sound = {}, claims.Mapped

    def chained(found, record):
        line = record["tag"], record["checkpoint_ns"]
        record["parent_checkpoint_id"], latest[line] = latest.get(line), record["checkpoint_id"]
        return sound(found, record)

    monkeypatch.setattr(claims, "Mapped", chained)


@breaks("dag.reconstruction")
def server_drops_the_records_of_subgraphs(monkeypatch):
    sound = intake._TagIntake.add

    def add(self, entry, data):
        return "created" if entry.get("checkpoint_ns") else sound(self, entry, data)

    monkeypatch.setattr(intake._TagIntake, "add", add)


@breaks("dag.delta_channels")
def mapper_ignores_removals_in_a_delta(monkeypatch):
    def apply(before, writes, live=False):
        kept = [m for write in writes for m in conversation.read_write(write) if m.kind != "remove"]
        return conversation.apply_writes(before, [kept])

    monkeypatch.setattr(view, "apply_writes", apply)


@breaks("idempotency.retries", "idempotency.either_order")
def server_keeps_duplicates(monkeypatch):
    numbers, sound = itertools.count(), intake._TagIntake.add

    def add(self, entry, data):
        outcome = sound(self, entry, data)
        if outcome == "duplicates" and "body" in entry:
            copy = entry | {"key": f"{next(numbers):032x}"}
            return sound(self, copy, intake.encode(copy))
        return outcome

    monkeypatch.setattr(intake._TagIntake, "add", add)


@breaks("history.fidelity")
def backfill_leaves_out_the_last_checkpoint(monkeypatch):
    after(monkeypatch, bundling, "walk", lambda walked: list(walked)[:-1])


@breaks("history.fidelity", saver=TableSaver)
def backfill_loses_tool_results_on_a_custom_saver(monkeypatch):
    def lossy(walked):
        for seen, mapped in walked:
            yield seen, mapped._replace(claims=[c for c in mapped.claims if c["body"] != "done"])

    after(monkeypatch, bundling, "walk", lossy)


@breaks("runtime.canary")
def sender_works_only_when_flushed(monkeypatch):
    monkeypatch.setattr(canary, "LIMIT_SECONDS", 0.5)
    monkeypatch.setattr(Sender, "_is_due", lambda self: bool(self._buffer.waiters))


@breaks("transparency.same_results")
def wrapper_numbers_versions_itself(monkeypatch):
    own = BaseCheckpointSaver.get_next_version
    monkeypatch.setattr(OsyraCheckpointSaver, "get_next_version", own)


@breaks("transparency.failed_put")
def wrapper_hides_a_failed_put(monkeypatch):
    sound = OsyraCheckpointSaver.put

    def put(self, config, *args):
        try:
            return sound(self, config, *args)
        except Exception:
            return config

    monkeypatch.setattr(OsyraCheckpointSaver, "put", put)


@breaks("transparency.failed_put")
def wrapper_claims_a_failed_put(monkeypatch):
    mirror = "osyra_langgraph.adapter.mirror.Mirror"
    monkeypatch.setattr(f"{mirror}.put_failed", lambda self, put: self.after_put(put, {}, {}))


@breaks("resilience.every_fault", "resilience.state_machine")
def sender_gives_up_on_what_fails(monkeypatch):
    sound = Courier.deliver_some

    def deliver_some(self):
        try:
            return sound(self)
        except OmeError:
            self._outbox.acknowledge(self._outbox.newest() or 0, [])
            raise

    monkeypatch.setattr(Courier, "deliver_some", deliver_some)
    # However busy the machine, the sender meets each fault.
    monkeypatch.setattr("osyra_conformance.troubles._ATTEMPT_SECONDS", 0.1)


@breaks("resilience.every_fault")
def wrapper_drops_claims_at_the_cap(monkeypatch):
    monkeypatch.setattr(Ledger, "owe", lambda *args, **kwargs: None)


@breaks("resilience.every_fault")
def wrapper_trusts_a_damaged_buffer(monkeypatch):
    monkeypatch.setattr(Ledger, "_spans_to_debts", lambda *args: None)


@breaks("resilience.every_fault")
def wrapper_deletes_a_thread_that_still_owes(monkeypatch):
    monkeypatch.setattr(CatchUp, "rescue", lambda self, debts: None)


@breaks("resilience.sudden_death")
def wrapper_notes_a_thread_only_after_the_put(monkeypatch):
    sound, begin = Mirror.after_put, Ledger.begin

    def after_put(self, put, *stored):
        put.span = begin(self._ledger, put.place[:2], put.place[2])
        sound(self, put, *stored)

    monkeypatch.setattr(Ledger, "begin", lambda self, line, since: Span(line, since))
    monkeypatch.setattr(Mirror, "after_put", after_put)


@breaks("resilience.full_disk")
def wrapper_forgets_what_it_cannot_write_down(monkeypatch):
    monkeypatch.setattr(Ledger, "_keep_in_memory", lambda *args: None)


@breaks("resilience.shared_buffer")
def wrapper_adopts_only_at_its_start(monkeypatch):
    sound, started = Ledger.adopt_orphans, set()

    def adopt_orphans(self):
        is_first = self not in started
        started.add(self)
        return sound(self) if is_first else 0

    monkeypatch.setattr(Ledger, "adopt_orphans", adopt_orphans)


@breaks("resilience.rejected_claim")
def sender_drops_what_is_rejected(monkeypatch):
    monkeypatch.setattr(Courier, "_set_aside", lambda *args: None)


@breaks("resilience.rejected_claim")
def wrapper_discards_what_it_should_retry(monkeypatch):
    discard = OsyraCheckpointSaver.discard_rejected
    monkeypatch.setattr(OsyraCheckpointSaver, "retry_rejected", discard)


@breaks("resilience.delta_channel", saver=TableSaver)
def catch_up_forgets_what_came_before_a_delta(monkeypatch):
    monkeypatch.setattr(saver_store, "history_from", lambda history: History(None, []))


@pytest.mark.parametrize(
    ("fault", "check_id"), [(fault, each) for fault, (ids, _) in FAULTS.items() for each in ids]
)
def test_a_broken_part_is_caught(runner_for, checks, monkeypatch, fault, check_id):
    monkeypatch.setattr(stage, "SHRINKS", 0)
    monkeypatch.setattr("osyra_conformance.suites.resilience.SHRINKS", 0)
    fault(monkeypatch)
    result = runner_for(FAULTS[fault][1]).run(checks[check_id])
    assert result.status is Status.FAILED, result
    finding = result.findings[0]
    assert not finding.summary.startswith(("the check raised", "the adapter does not")), finding
    assert finding.expected != finding.actual


def test_a_rejected_claim_that_holds_up_the_rest_is_caught(runner_for, checks, monkeypatch):
    def try_again(self, batch, entry, error):
        raise error

    monkeypatch.setattr(Courier, "_set_aside", try_again)
    monkeypatch.setattr(stage, "_FLUSH_PATIENCE", 0.05)
    result = runner_for(MemorySaver).run(checks["resilience.rejected_claim"])
    assert result.status is Status.FAILED
    assert result.findings[0].summary == "the adapter does not deliver what it owes"


class PrunesBackToASnapshot(TableSaver):
    """Removes all that a sound `prune` may."""

    def survives_pruning(self, row):
        space = self.space(row.thread, row.ns)
        needed = space.rows[self.latest(space)]
        while needed.parent in space.rows and needed.id > row.id:
            if "messages" in self.assemble(needed).checkpoint["channel_values"]:
                break
            needed = space.rows[needed.parent]
        return needed.id == row.id


@pytest.mark.parametrize("saver", [TableSaver, PrunesBackToASnapshot])
def test_a_sound_prune_of_a_delta_channel_passes(runner_for, checks, saver):
    assert runner_for(saver).run(checks["resilience.delta_channel"]).status is Status.PASSED


@pytest.mark.parametrize("saver", [PruneSeversDeltaChain, DeltaHistoryRaises])
def test_a_saver_without_delta_channels_fails_no_resilience_check(runner_for, checks, saver):
    runner = runner_for(saver, profile=PROFILES["quick"])
    assert runner.run(checks["resilience.delta_channel"]).status is Status.NOT_RUN
    result = runner.run(checks["resilience.state_machine"])
    assert result.status is Status.PASSED
    assert result.findings[0].summary.startswith("No thread had a delta channel")


def test_a_saver_that_delegates_every_call_cannot_be_interrupted(runner_for, checks):
    runner = runner_for(DelegatingSaver)
    for check_id in ("resilience.sudden_death", "transparency.failed_put"):
        assert runner.run(checks[check_id]).status is Status.NOT_RUN


def test_every_fidelity_check_is_proved_by_a_fault(checks):
    proved = {check_id for check_ids, _ in FAULTS.values() for check_id in check_ids}
    assert proved == {check_id for check_id in checks if check_id.partition(".")[0] in SUITES}


@pytest.mark.parametrize("factory", [MemorySaver, EventStreamSaver, open_saver])
def test_sound_parts_pass_whatever_the_environment_says(runner_for, checks, monkeypatch, factory):
    for name in ("OSYRA_OME_CA_FILE", "OSYRA_ADAPTER_LOG_DIR", "OSYRA_SIGNER_KEY"):
        monkeypatch.setenv(name, "/dev/null/unusable")
    runner = runner_for(factory, profile=PROFILES["quick"])
    results = [runner.run(each) for name, each in checks.items() if name.split(".")[0] in SUITES]
    assert [each for each in results if each.status is not Status.PASSED] == []
