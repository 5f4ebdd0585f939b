"""Runs every check over one thread, in one pass."""

from collections.abc import Iterable, Iterator

from osyra_langgraph.backfill.stores.base import Store, StoredThread
from osyra_langgraph.errors import UnreadableError
from osyra_langgraph.fidelity.audit.conversation import ConversationCheck
from osyra_langgraph.fidelity.audit.fields import FieldCheck
from osyra_langgraph.fidelity.audit.findings import AuditOptions, Finding, Kind
from osyra_langgraph.fidelity.audit.inputs import InputCheck
from osyra_langgraph.fidelity.audit.integrity import IntegrityCheck
from osyra_langgraph.fidelity.audit.runs import RunCheck
from osyra_langgraph.fidelity.history import snapshots


def audit_thread(store: Store, thread_id: str, options: AuditOptions) -> list[Finding]:
    """Oldest first."""
    try:
        with store.thread(thread_id) as thread:
            # SQLite keeps a checkpoint's values in its own row, so none can go missing alone.
            findings = _merged(_check(thread, options, has_blobs=store.kind != "sqlite"))
    except UnreadableError as error:
        return [Finding(Kind.UNREADABLE, None, str(error))]
    return sorted(findings, key=lambda finding: finding.link.id if finding.link else "")


def _check(thread: StoredThread, options: AuditOptions, has_blobs: bool) -> Iterator[Finding]:
    conversation, inputs, runs = ConversationCheck(options), InputCheck(), RunCheck(options)
    checks = (
        IntegrityCheck(thread.links, has_blobs),
        FieldCheck(options),
        conversation,
        inputs,
        runs,
    )
    for snapshot, parent in snapshots(thread, options.mapping):
        for check in checks:
            yield from check.see(snapshot, parent)
    for deferring in (conversation, inputs, runs):
        yield from deferring.finish()


def _merged(findings: Iterable[Finding]) -> list[Finding]:
    """One finding for each kind and field, at the first checkpoint that has it."""
    merged: dict[object, Finding] = {}
    for number, finding in enumerate(findings):
        key = number if finding.field is None else (finding.kind, finding.field)
        first = merged.get(key)
        merged[key] = first._replace(repeats=first.repeats + 1) if first else finding
    return list(merged.values())
