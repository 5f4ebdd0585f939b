"""A thread's checkpoints and message lists, rebuilt from OME alone."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from osyra_langgraph.backfill.stores.base import Link, parents_first
from osyra_langgraph.mapping.checkpoint import Address
from osyra_langgraph.ome.client import StoredEntry
from osyra_langgraph.ome.model import Claim, Gap, Record, Status, is_claim, is_record, json_value

NOT_BACKFILLED = "not back-filled"
MISSING = "missing"


class Part(NamedTuple):
    """One claim's place in a message. Without a live claim, `gap` says why."""

    key: str | None
    claim: Claim | None
    gap: str | None = None
    # What the record knows of a body that was skipped.
    skipped: Gap | None = None

    def label(self, name: str) -> Any:
        """`external_id`, `role` or `tool_call_id`, where it is known."""
        known = {**self.claim, **self.claim["metadata"]} if self.claim else self.skipped or {}
        return known.get(name)

    def gap_json(self) -> dict[str, Any]:
        if self.skipped:
            return {"gap": self.gap, "size": self.skipped["size"], "digest": self.skipped["digest"]}
        return {"gap": self.gap} if self.gap else {}


class RebuiltMessage(NamedTuple):
    own: Part
    calls: tuple[Part, ...] = ()
    skipped_blocks: tuple[Gap, ...] = ()

    def as_json(self) -> dict[str, Any]:
        own = self.own
        message = {
            "external_id": own.label("external_id"),
            "role": own.label("role"),
            "body": own.claim["body"] if own.claim else None,
            "tool_calls": [_call_json(call) for call in self.calls],
            **{name: value for name in ("tool_call_id", "status") if (value := own.label(name))},
            **own.gap_json(),
        }
        if self.skipped_blocks:
            message["skipped"] = [
                {"reason": gap["reason"], "size": gap["size"], "digest": gap["digest"]}
                for gap in self.skipped_blocks
            ]
        return message


_UNRESOLVED = RebuiltMessage(Part(None, None, NOT_BACKFILLED))


@dataclass(frozen=True)
class RebuiltCheckpoint:
    link: Link
    record: Record
    status: Status
    messages: list[RebuiltMessage]
    # Each custom field as JSON text.
    state: dict[str, str]

    def as_json(self) -> dict[str, Any]:
        return {
            "checkpoint_id": self.link.id,
            "checkpoint_ns": self.link.ns,
            "parent_checkpoint_id": self.link.parent_id,
            "messages": [message.as_json() for message in self.messages],
        }


@dataclass
class RebuiltThread:
    claims: dict[str, Claim] = field(default_factory=dict)
    records: dict[Address, Record] = field(default_factory=dict)
    # Of claims and records alike, by key.
    tombstones: dict[str, Status] = field(default_factory=dict)

    @classmethod
    def of(cls, entries: Iterable[StoredEntry]) -> "RebuiltThread":
        """From `OmeClient.entries(tag)`."""
        thread = cls()
        for key, status, entry, _ in entries:
            if status != "live":
                thread.tombstones[key] = status
            if entry and is_record(entry):
                thread.records[entry["checkpoint_ns"], entry["checkpoint_id"]] = entry
            elif entry and is_claim(entry):
                thread.claims[key] = entry
        return thread

    @property
    def links(self) -> list[Link]:
        """Oldest first."""
        return parents_first(
            Link(*address, record["parent_checkpoint_id"])
            for address, record in self.records.items()
        )

    @property
    def missing_bases(self) -> set[Address]:
        """The checkpoints that records build on, and that have no record themselves."""
        return set(filter(None, map(_base, self.records.values()))) - self.records.keys()

    def checkpoints(self) -> Iterator[RebuiltCheckpoint]:
        """Oldest first, holding on to only those that later ones build on."""
        needed = Counter(_base(record) for record in self.records.values())
        built: dict[Address | None, RebuiltCheckpoint] = {}
        for link in self.links:
            record = self.records[link[:2]]
            base = _base(record)
            checkpoint = self._rebuild(link, record, built.get(base))
            needed[base] -= 1
            if not needed[base]:
                built.pop(base, None)
            if needed[link[:2]]:
                built[link[:2]] = checkpoint
            yield checkpoint

    def _rebuild(
        self, link: Link, record: Record, base: RebuiltCheckpoint | None
    ) -> RebuiltCheckpoint:
        status = self.tombstones.get(record["key"], "live")
        earlier = base.messages if base else []
        gaps: dict[int | None, list[Gap]] = {}
        for gap in record["gaps"]:
            gaps.setdefault(gap.get("message_seq"), []).append(gap)
        messages: list[RebuiltMessage] = []
        for step in record["messages"]:
            if isinstance(step[0], int):
                start, stop = step
                kept = earlier[start:stop]
                messages += kept + [_UNRESOLVED] * (stop - start - len(kept))
            else:
                here = gaps.get(len(messages), [])
                own, *calls = (self._part(key, here, status) for key in step)
                blocks = tuple(gap for gap in here if "key" not in gap)
                messages.append(RebuiltMessage(own, tuple(calls), blocks))
        changes = (base.state if base and status == "live" else {}) | record["state"]
        state = {name: text for name, text in changes.items() if text is not None}
        return RebuiltCheckpoint(link, record, status, messages, state)

    def _part(self, key: str, gaps: list[Gap], record_status: Status) -> Part:
        if key in self.claims:
            return Part(key, self.claims[key])
        if skipped := next((gap for gap in gaps if gap.get("key") == key), None):
            return Part(key, None, skipped["reason"], skipped)
        status = self.tombstones.get(key, record_status)
        return Part(key, None, MISSING if status == "live" else status.replace("_", " "))


def _base(record: Record) -> Address | None:
    return (record["base"][0], record["base"][1]) if record["base"] else None


def _call_json(call: Part) -> dict[str, Any]:
    role = call.label("role")
    return {
        "id": call.label("tool_call_id"),
        "name": role and role.removeprefix("tool:"),
        "args": json_value(call.claim["body"]) if call.claim else None,
        **call.gap_json(),
    }
