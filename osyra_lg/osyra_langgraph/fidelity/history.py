"""Reads a stored thread checkpoint by checkpoint, and carries on past what cannot be read."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from osyra_langgraph.backfill.stores.base import Link, StoredThread, Write
from osyra_langgraph.errors import UnreadableError
from osyra_langgraph.mapping.checkpoint import Address, Checkpoint
from osyra_langgraph.mapping.conversation import derivation
from osyra_langgraph.mapping.messages import Message
from osyra_langgraph.mapping.options import MappingOptions
from osyra_langgraph.mapping.view import View, view_of

INPUT, ERROR, INTERRUPT, SENDS = "__start__", "__error__", "__interrupt__", "__pregel_tasks"


@dataclass
class Snapshot:
    """As much of a checkpoint as could be read; `errors` says why the rest could not."""

    link: Link
    checkpoint: Checkpoint | None = None
    view: View | None = None
    # What the tasks that started from it wrote.
    writes: list[Write] = field(default_factory=list)
    errors: list[UnreadableError] = field(default_factory=list)

    @property
    def messages(self) -> list[Message]:
        return self.view.conversation.messages if self.view else []

    def written(self, channel: str) -> list[Any]:
        return [write.value for write in self.writes if write.channel == channel]

    def new_messages(self, parent: "Snapshot | None") -> list[Message]:
        steps = derivation(self.messages, parent.messages if parent else [], same_graph=True)
        return [self.messages[step] for step in steps if isinstance(step, int)]


def snapshots(
    thread: StoredThread, options: MappingOptions
) -> Iterator[tuple[Snapshot, Snapshot | None]]:
    """Each checkpoint with its parent, oldest first. A parent is kept until its last child."""
    waiting = Counter((link.ns, link.parent_id) for link in thread.links)
    parents: dict[Address, Snapshot] = {}
    for link in thread.links:
        above = (link.ns, link.parent_id or "")
        parent = parents.get(above)
        snapshot = _read(thread, link, parent, options)
        waiting[above] -= 1
        if not waiting[above]:
            parents.pop(above, None)
        if waiting[link[:2]]:
            parents[link[:2]] = snapshot
        yield snapshot, parent


def _read(
    thread: StoredThread, link: Link, parent: Snapshot | None, options: MappingOptions
) -> Snapshot:
    snapshot = Snapshot(link)
    try:
        snapshot.checkpoint = _with_sound_progress(thread.load(link))
        snapshot.view = view_of(snapshot.checkpoint, parent.view if parent else None, options)
    except UnreadableError as error:
        snapshot.errors.append(error)
    try:
        snapshot.writes = thread.writes(link[:2])
    except UnreadableError as error:
        snapshot.errors.append(UnreadableError(f"a write of one of its tasks: {error}"))
    return snapshot


def _with_sound_progress(checkpoint: Checkpoint) -> Checkpoint:
    """The stores check only what the mapper reads, and it never asks which nodes have run."""
    seen, sends = checkpoint.versions_seen, checkpoint.values.get(SENDS) or ()
    is_sound = isinstance(seen, Mapping) and all(isinstance(node, str) for node in seen)
    if not (is_sound and isinstance(sends, list | tuple)):
        raise UnreadableError("its record of the nodes that ran, or are due, is damaged")
    return checkpoint


def triggered_nodes(checkpoint: Checkpoint, parent: Checkpoint | None) -> list[str]:
    """The nodes that an edge set off between the two. `Send` leaves no such mark."""
    before: Mapping[str, Any] = parent.versions_seen if parent else {}
    return sorted(
        node
        for node, seen in checkpoint.versions_seen.items()
        if seen and seen != before.get(node) and node != INTERRUPT
    )


def was_resumed(checkpoint: Checkpoint, parent: Checkpoint) -> bool:
    """Whether a new call, such as a resume or a replay, went on from `parent`."""
    return checkpoint.versions_seen.get(INTERRUPT) != parent.versions_seen.get(INTERRUPT)


def sent_nodes(checkpoint: Checkpoint) -> list[str]:
    sends = checkpoint.values.get(SENDS) or ()
    return [str(send[0] if isinstance(send, list) else getattr(send, "node", "")) for send in sends]


def next_nodes(checkpoint: Checkpoint) -> list[str]:
    """The nodes due to run. Before LangGraph 0.3, a plain edge does not name its target."""
    due = [INPUT] if INPUT in checkpoint.values else []
    for channel, value in checkpoint.values.items():
        if channel.startswith(("branch:", "start:")) or (channel.startswith("join:") and value):
            due.append(channel.rpartition(":")[2])
    return sorted(due + sent_nodes(checkpoint))
