"""Turns a thread's checkpoints into spans. A step lasts from one checkpoint to its child."""

from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta

from osyra_langgraph.backfill.stores.base import Store
from osyra_langgraph.fidelity.history import (
    ERROR,
    INTERRUPT,
    Snapshot,
    next_nodes,
    sent_nodes,
    snapshots,
    triggered_nodes,
    was_resumed,
)
from osyra_langgraph.fidelity.trace.content import add_messages, error_text
from osyra_langgraph.fidelity.trace.spans import Attributes, Event, Span
from osyra_langgraph.mapping.checkpoint import Address, Checkpoint
from osyra_langgraph.mapping.messages import Message
from osyra_langgraph.mapping.options import MappingOptions

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SOURCE_NAMES = {"input": "input", "update": "update_state", "fork": "fork"}


def spans_of(store: Store, thread_id: str, options: MappingOptions, include_text: bool) -> Span:
    builder = _Builder(thread_id, include_text)
    with store.thread(thread_id) as thread:
        for snapshot, parent in snapshots(thread, options):
            builder.add(snapshot, parent)
    return builder.finish()


class _Builder:
    def __init__(self, thread_id: str, include_text: bool) -> None:
        self._thread_id = thread_id
        self._include_text = include_text
        # Every step, with its namespace and the checkpoint around its subgraph.
        self._steps: list[tuple[Span, str, Address | None]] = []
        # By the checkpoint that they started from.
        self._finished: defaultdict[Address | None, list[Span]] = defaultdict(list)
        self._unfinished: dict[Address, tuple[Span, str, Address | None]] = {}
        self._last_time = 0
        # By a message's hash: how deep in subgraphs it was shown.
        self._shown: dict[int, int] = {}

    def add(self, snapshot: Snapshot, parent: Snapshot | None) -> None:
        link, checkpoint = snapshot.link, snapshot.checkpoint
        self._last_time = (checkpoint and _time(checkpoint)) or self._last_time
        span = Span("unreadable checkpoint", self._last_time, self._last_time)
        span.attributes = self._address(snapshot)
        enclosing = checkpoint.enclosing if checkpoint else None
        if checkpoint:
            _describe_step(span, checkpoint, parent)
            if checkpoint.metadata.get("source") == "loop" and parent:
                self._unfinished.pop(parent.link[:2], None)
                self._finished[parent.link[:2]].append(span)
            if due := self._due(snapshot, checkpoint):
                self._unfinished[link[:2]] = due, link.ns, enclosing
        span.error = next(map(str, snapshot.errors), span.error)
        # A subgraph starts with its caller's messages, which the caller's steps have shown.
        is_handed_over = link.ns and not (parent and parent.messages) and span.name == "__start__"
        if not is_handed_over and (parent is None or parent.view):
            added = snapshot.new_messages(parent)
            span.attributes["langgraph.messages_added"] = len(added)
            add_messages(span, self._not_yet_shown(added, link.ns), snapshot, self._include_text)
        self._steps.append((span, link.ns, enclosing))

    def finish(self) -> Span:
        steps = [*self._steps, *self._unfinished.values()]
        first = min((span.start for span, _, _ in steps if span.start), default=0)
        root = Span(f"thread {self._thread_id}", first, first, self._thread_attributes())
        subgraphs: dict[tuple[str, Span], Span] = {}
        for span, ns, enclosing in steps:
            span.start, span.end = span.start or first, span.end or first
            if not ns:
                root.children.append(span)
                continue
            caller = self._caller(span, enclosing) or root
            if (ns, caller) not in subgraphs:
                name = f"subgraph {_node_of(ns)}"
                attributes: Attributes = {**root.attributes, "langgraph.checkpoint_ns": ns}
                subgraphs[ns, caller] = Span(name, span.start, span.end, attributes)
                caller.children.append(subgraphs[ns, caller])
            subgraphs[ns, caller].children.append(span)
        root.settle()
        return root

    def _not_yet_shown(self, added: list[Message], ns: str) -> list[Message]:
        """What a subgraph adds, each of its callers adds again."""
        depth = ns.count(":")
        fresh = [message for message in added if self._shown.get(hash(message), 0) <= depth]
        self._shown.update((hash(message), depth) for message in fresh if depth and message.id)
        return fresh

    def _caller(self, span: Span, enclosing: Address | None) -> Span | None:
        """A replay starts several steps from one checkpoint; the first to end after it counts."""
        if enclosing in self._unfinished:
            return self._unfinished[enclosing][0]
        candidates = self._finished[enclosing]
        later = (step for step in candidates if step.end >= span.end)
        return next(later, candidates[-1] if candidates else None)

    def _due(self, snapshot: Snapshot, checkpoint: Checkpoint) -> Span | None:
        """The step that starts here, in case no checkpoint ever ends it."""
        nodes = next_nodes(checkpoint)
        if not (nodes or snapshot.written(ERROR) or snapshot.written(INTERRUPT)):
            return None
        attributes: Attributes = {**self._address(snapshot), "langgraph.nodes": nodes}
        span = Span(_name(nodes) or "step", self._last_time, self._last_time, attributes)
        _note_trouble(span, snapshot)
        span.events.append(Event("unfinished", {}, "did not finish"))
        return span

    def _thread_attributes(self) -> Attributes:
        return {"langgraph.thread_id": self._thread_id, "gen_ai.conversation.id": self._thread_id}

    def _address(self, snapshot: Snapshot) -> Attributes:
        return {
            **self._thread_attributes(),
            "langgraph.checkpoint_ns": snapshot.link.ns,
            "langgraph.checkpoint_id": snapshot.link.id,
        }


def _describe_step(span: Span, checkpoint: Checkpoint, parent: Snapshot | None) -> None:
    step, source = checkpoint.metadata.get("step"), str(checkpoint.metadata.get("source", ""))
    before = parent.checkpoint if parent else None
    nodes = _nodes(checkpoint, before) if source == "loop" else []
    span.name = _SOURCE_NAMES.get(source) or _name(nodes) or f"step {step}"
    span.attributes |= {"langgraph.source": source, "langgraph.nodes": nodes}
    if checkpoint.parent_id:
        span.attributes["langgraph.parent_checkpoint_id"] = checkpoint.parent_id
    if type(step) is not int:
        return
    span.attributes["langgraph.step"] = step
    # Across a jump in steps, the parent's time is the end of an earlier run.
    if parent and before and source == "loop" and before.metadata.get("step") == step - 1:
        span.start = min(_time(before) or span.end, span.end)
        _note_trouble(span, parent)
        if was_resumed(checkpoint, before):
            span.events.append(Event("resumed", {}, "resumed; the time includes the wait"))


def _note_trouble(span: Span, origin: Snapshot) -> None:
    if errors := origin.written(ERROR):
        span.error = "; ".join(dict.fromkeys(map(error_text, errors)))
    if origin.written(INTERRUPT):
        span.events.append(Event("interrupt", {}, "interrupted"))


def _nodes(checkpoint: Checkpoint, before: Checkpoint | None) -> list[str]:
    nodes = triggered_nodes(checkpoint, before) + (sent_nodes(before) if before else [])
    if nodes:
        return nodes
    # Old formats keep `Send` elsewhere, but name the nodes in the metadata or in own channels.
    writes = checkpoint.metadata.get("writes")
    own = [name for name in checkpoint.values if checkpoint.is_internal(name) and ":" not in name]
    return sorted(writes if isinstance(writes, dict) else (n for n in own if n[:2] != "__"))


def _name(nodes: list[str]) -> str:
    counts = Counter(nodes)
    return ", ".join(node if count == 1 else f"{node} x{count}" for node, count in counts.items())


def _node_of(ns: str) -> str:
    """Further calls within one task add a level that is only a number."""
    names = [level.partition(":")[0] for level in ns.split("|")]
    return next((name for name in reversed(names) if not name.isdecimal()), ns)


def _time(checkpoint: Checkpoint) -> int | None:
    try:
        moment = datetime.fromisoformat(checkpoint.ts)
    except (TypeError, ValueError):
        return None
    since = moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH
    return max(since // timedelta(microseconds=1) * 1000, 0)
