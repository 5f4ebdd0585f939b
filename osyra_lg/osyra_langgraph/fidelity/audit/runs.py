"""Runs that did not build on each other: concurrent writers, and restarts from nothing."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from osyra_langgraph.backfill.stores.base import Link
from osyra_langgraph.fidelity.audit.findings import AuditOptions, Finding, Kind
from osyra_langgraph.fidelity.history import Snapshot, was_resumed


@dataclass
class _Branch:
    """A checkpoint and what follows it. Times are checkpoint ids, which sort by time."""

    link: Link
    # Whether the run that made its parent made it too.
    continues_run: bool
    is_deliberate: bool
    run_ends: str
    newest: str

    @property
    def run_starts(self) -> str:
        return (self.continues_run and self.link.parent_id) or self.link.id

    def overlaps(self, other: "_Branch") -> bool:
        return self.run_starts < other.run_ends and other.run_starts < self.run_ends


class RunCheck:
    """A fork made on purpose starts after the run that it leaves; concurrent runs overlap."""

    def __init__(self, options: AuditOptions) -> None:
        self._forks_expected = options.forks_expected
        self._branches: dict[str, _Branch] = {}
        # Under None: the checkpoints that start from an empty state.
        self._children: defaultdict[str | None, list[_Branch]] = defaultdict(list)

    def see(self, snapshot: Snapshot, parent: Snapshot | None) -> tuple[()]:
        link, checkpoint = snapshot.link, snapshot.checkpoint
        if link.ns:
            return ()
        metadata = checkpoint.metadata if checkpoint else {}
        is_fresh = not self._branches or (parent is None and metadata.get("step") == -1)
        siblings = self._children[None if is_fresh else link.parent_id]
        continues = (
            metadata.get("source") == "loop"
            and bool(checkpoint and parent and _same_call(snapshot, parent))
            and not any(sibling.continues_run for sibling in siblings)
        )
        # Old releases copy the id that a call asked for into the metadata.
        is_deliberate = metadata.get("source") == "fork" or bool(metadata.get("checkpoint_id"))
        self._branches[link.id] = _Branch(link, continues, is_deliberate, link.id, link.id)
        siblings.append(self._branches[link.id])
        return ()

    def finish(self) -> Iterator[Finding]:
        for branch in reversed(self._branches.values()):
            if parent := self._branches.get(branch.link.parent_id or ""):
                parent.newest = max(parent.newest, branch.newest)
                if branch.continues_run:
                    parent.run_ends = branch.run_ends
        for parent_id, siblings in self._children.items():
            for branch in siblings if len(siblings) > 1 else ():
                yield from self._judge(branch, siblings, is_root=parent_id is None)

    def _judge(self, branch: _Branch, siblings: list[_Branch], is_root: bool) -> Iterator[Finding]:
        rivals = [other for other in siblings if other is not branch and _raced(branch, other)]
        winners = [other for other in rivals if other.newest > branch.newest]
        if winners:
            detail = (
                f"its run overlapped the run of checkpoint {winners[0].link.id}, "
                "and the thread went on without it"
            )
            yield Finding(Kind.LOST_TURN, branch.link, detail)
        elif is_root and not rivals and branch is not siblings[0]:
            detail = "the run started from an empty state, though the thread had checkpoints"
            yield Finding(Kind.STATE_WIPED, branch.link, detail)
        elif not (is_root or self._forks_expected):
            kept = max(siblings, key=lambda sibling: sibling.newest)
            if kept is not branch:
                detail = f"the thread went on from checkpoint {kept.link.id} instead"
                yield Finding(Kind.LOST_TURN, branch.link, detail)


def _same_call(snapshot: Snapshot, parent: Snapshot) -> bool:
    if not (snapshot.checkpoint and parent.checkpoint):
        return False
    step, before = (
        found.metadata.get("step") for found in (snapshot.checkpoint, parent.checkpoint)
    )
    is_next = type(before) is int and step == before + 1
    return is_next and not was_resumed(snapshot.checkpoint, parent.checkpoint)


def _raced(one: _Branch, other: _Branch) -> bool:
    return one.overlaps(other) and not (one.is_deliberate or other.is_deliberate)
