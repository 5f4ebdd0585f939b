"""What an audit looks for, and what it finds. No finding quotes a stored value."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from osyra_langgraph.backfill.stores.base import Link
from osyra_langgraph.mapping.options import MappingOptions


class Kind(StrEnum):
    STATE_WIPED = "state-wiped"
    INPUT_DROPPED = "input-dropped"
    TYPE_CHANGED = "type-changed"
    SCHEMA_MISMATCH = "schema-mismatch"
    LOST_TURN = "lost-turn"
    UNREADABLE = "unreadable"
    MISSING_PARENT = "missing-parent"
    MISSING_BLOB = "missing-blob"
    UNANSWERED_CALL = "unanswered-tool-call"
    OVERSIZED = "oversized-state"


ADVICE = {
    Kind.STATE_WIPED: "Pass only new values as input, and give a field that should grow a reducer.",
    Kind.INPUT_DROPPED: "Declare the key in the graph's state and input schemas, or correct it.",
    Kind.TYPE_CHANGED: "LangGraph does not check types; convert the value before writing it.",
    Kind.SCHEMA_MISMATCH: "Correct the node or input that wrote it, or migrate the old threads.",
    Kind.LOST_TURN: "Savers do not lock a thread; run one call at a time for each thread id.",
    Kind.UNREADABLE: "Restore the row from a backup; back-fill fails this thread until then.",
    Kind.MISSING_PARENT: "Restore the row from a backup; prune only the oldest checkpoints.",
    Kind.MISSING_BLOB: "Restore the row from a backup; LangGraph may load the field as empty.",
    Kind.UNANSWERED_CALL: "Add a ToolMessage for the call; most models refuse a history without.",
    Kind.OVERSIZED: "Keep large data elsewhere, and only a reference to it in the state.",
}


class Finding(NamedTuple):
    kind: Kind
    link: Link | None
    detail: str
    field: str | None = None
    # Further checkpoints of the thread with the same finding about the same field.
    repeats: int = 0

    def as_json(self, thread_id: str) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "thread_id": thread_id,
            "checkpoint_ns": self.link.ns if self.link else None,
            "checkpoint_id": self.link.id if self.link else None,
            "field": self.field,
            "detail": self.detail,
            "repeats": self.repeats,
            "advice": ADVICE[self.kind],
        }


@dataclass(frozen=True)
class AuditOptions:
    mapping: MappingOptions = field(default_factory=lambda: MappingOptions("audit"))
    # The annotation of each field of the outermost graph's state.
    schema: Mapping[str, Any] | None = None
    max_state_bytes: int = 500_000
    # False if the application never branches on purpose, so that any branch is a lost turn.
    forks_expected: bool = True
