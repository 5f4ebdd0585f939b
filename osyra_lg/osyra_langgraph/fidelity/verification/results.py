"""What a comparison finds."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum

from osyra_langgraph.backfill.stores.base import Link


class Kind(StrEnum):
    MISSING = "missing"
    UNREADABLE = "unreadable"
    EXTRA = "extra"
    REORDERED = "reordered"
    ALTERED = "altered"
    WRONG_PARENT = "wrong parent"

    @property
    def is_wrong_content(self) -> bool:
        """OME says something that the source does not, as against saying too little."""
        return self not in (Kind.MISSING, Kind.UNREADABLE)


class Apart(StrEnum):
    """What a healthy deployment has too, and so is counted but never held against it."""

    SKIPPED = "skipped bodies and blocks"
    ERASED = "erased claims"
    PRUNED = "pruned checkpoints"
    LATE = "checkpoints written during the run"


class State(StrEnum):
    MATCHES = "matches"
    DIFFERS = "differs"
    APART = "counted apart"


@dataclass(frozen=True)
class Mismatch:
    kind: Kind
    thread_id: str
    checkpoint_ns: str
    checkpoint_id: str
    message_seq: int | None
    expected: str
    found: str
    likely_cause: str

    @property
    def where(self) -> str:
        parts = [f"thread {self.thread_id}"]
        if self.checkpoint_ns:
            parts.append(f"namespace {self.checkpoint_ns}")
        if self.checkpoint_id:
            parts.append(f"checkpoint {self.checkpoint_id}")
        if self.message_seq is not None:
            parts.append(f"message {self.message_seq}")
        return ", ".join(parts)


@dataclass
class ThreadResult:
    thread_id: str
    # Those that were compared, and those of them with an exact claim count.
    checkpoints: int = 0
    matching: int = 0
    # The distinct claims and gaps that the source gives.
    claims: int = 0
    apart: Counter[Apart] = field(default_factory=Counter)
    # Each fault once, where it first shows.
    mismatches: list[Mismatch] = field(default_factory=list)
    states: dict[Link, State] = field(default_factory=dict)
    # When the last checkpoint that was compared was written, in seconds since 1970.
    last_written: float = 0.0
