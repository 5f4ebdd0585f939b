"""Rows that cannot be read, and rows that are gone."""

from collections.abc import Iterator, Sequence

from osyra_langgraph.backfill.stores.base import Link
from osyra_langgraph.errors import UnreadableError
from osyra_langgraph.fidelity.audit.findings import Finding, Kind
from osyra_langgraph.fidelity.history import Snapshot
from osyra_langgraph.mapping.view import MissingParentError, MissingValueError


class IntegrityCheck:
    def __init__(self, links: Sequence[Link], has_blobs: bool) -> None:
        self._has_blobs = has_blobs
        self._oldest_ids = {link.ns: link.id for link in reversed(links)}
        # Namespace and name of the fields that outlasted a step, so are not ephemeral.
        self._lasting: set[tuple[str, str]] = set()

    def see(self, snapshot: Snapshot, parent: Snapshot | None) -> Iterator[Finding]:
        link = snapshot.link
        needs_parent = any(isinstance(error, MissingParentError) for error in snapshot.errors)
        # Pruning takes the oldest checkpoints, so only a hole after the start is a loss.
        is_hole = (link.parent_id or "") > self._oldest_ids[link.ns]
        if parent is None and (needs_parent or is_hole):
            loss = ", and its delta channels cannot be rebuilt" if needs_parent else ""
            detail = f"its parent {link.parent_id or 'checkpoint'} is not in the store{loss}"
            yield Finding(Kind.MISSING_PARENT, link, detail)
        for error in snapshot.errors:
            if not isinstance(error, MissingParentError):
                yield _finding_for(error, link)
        if self._has_blobs and parent:
            for name in self._missing_fields(snapshot, parent):
                yield _missing_blob(link, name)

    def _missing_fields(self, snapshot: Snapshot, parent: Snapshot) -> Iterator[str]:
        """An emptied channel has no blob either, so there must be a sign that it had a value."""
        checkpoint, view, before = snapshot.checkpoint, snapshot.view, parent.checkpoint
        if not (checkpoint and view and before):
            return
        for name, version in checkpoint.versions.items():
            if name in view.delta_channels or checkpoint.is_internal(name):
                continue
            changed = version != before.versions.get(name)
            if name in checkpoint.values:
                if not changed and view.source == "loop":
                    self._lasting.add((view.ns, name))
            elif changed and (
                (view.ns, name) in self._lasting
                or (view.source != "input" and any(map(_has_content, parent.written(name))))
            ):
                yield name


def _has_content(value: object) -> bool:
    return value is not None and not (isinstance(value, list) and not value)


def _finding_for(error: UnreadableError, link: Link) -> Finding:
    if isinstance(error, MissingValueError):
        return _missing_blob(link, error.channel)
    return Finding(Kind.UNREADABLE, link, str(error))


def _missing_blob(link: Link, name: str) -> Finding:
    return Finding(Kind.MISSING_BLOB, link, f"{name!r} has a version but no stored value", name)
