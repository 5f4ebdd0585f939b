"""History fidelity: a sample of threads, each compared, and the criterion over them all."""

import math
import random
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from osyra_langgraph.backfill.source import choose_threads
from osyra_langgraph.backfill.stores.base import Store
from osyra_langgraph.errors import UnreadableError
from osyra_langgraph.fidelity.verification import wording
from osyra_langgraph.fidelity.verification.canary import LIMIT_SECONDS
from osyra_langgraph.fidelity.verification.comparison import Rules, compare_thread
from osyra_langgraph.fidelity.verification.results import Apart, Kind, Mismatch, ThreadResult
from osyra_langgraph.ome.client import OmeClient

REQUIRED_PER_MILLE = 995
CRITERION = "At least 99.5% of checkpoints have an exact claim count, and no content is wrong."
_SMALL_STORE = 100
_THREADS_DETAILED = 20
_MISMATCHES_DETAILED = 10


@dataclass(frozen=True)
class Sample:
    source: str
    thread_ids: list[str]
    # Unknown if the threads were named.
    threads_in_store: int | None = None
    seed: int | None = None

    def __str__(self) -> str:
        if self.threads_in_store is None:
            return f"{len(self.thread_ids):,} named"
        seeded = "" if self.seed is None else f", seed {self.seed}"
        return f"{len(self.thread_ids):,} of {self.threads_in_store:,}{seeded}"


def sample_size(threads: int) -> int:
    """All of a small store, else 0.1%. The 1% of up to 10,000 threads never exceeds 100."""
    return min(threads, max(_SMALL_STORE, math.ceil(threads / 1000)))


def choose_sample(store: Store, named: Sequence[str] | None, seed: int | None) -> Sample:
    """The named threads; else those that the seed picks; without a seed, all."""
    thread_ids = choose_threads(store, named)
    if named is not None:
        return Sample(store.location, thread_ids)
    size = len(thread_ids) if seed is None else sample_size(len(thread_ids))
    picked = sorted(random.Random(seed).sample(thread_ids, size))
    return Sample(store.location, picked, len(thread_ids), seed)


def verify_thread(store: Store, client: OmeClient, thread_id: str, rules: Rules) -> ThreadResult:
    """Gives an adapter the time that it is allowed before calling a recent turn missing."""
    try:
        read_at = time.time()
        result = compare_thread(store, client, thread_id, rules)
        due = min(result.last_written, rules.started) + LIMIT_SECONDS
        if read_at < due and any(each.kind is Kind.MISSING for each in result.mismatches):
            time.sleep(max(0, due - time.time()))
            result = compare_thread(store, client, thread_id, rules)
    except UnreadableError as error:
        found = wording.Wording(rules.include_text).error(str(error))
        unread = Mismatch(
            Kind.UNREADABLE, thread_id, "", "", None, "a thread", found, wording.UNREADABLE
        )
        return ThreadResult(thread_id, mismatches=[unread])
    return result


@dataclass
class History:
    """Totals over threads. Only the first failing ones are kept, in part, for the report."""

    threads: int = 0
    checkpoints: int = 0
    matching: int = 0
    claims: int = 0
    unread_threads: int = 0
    failing_threads: int = 0
    apart: Counter[Apart] = field(default_factory=Counter)
    mismatches: Counter[Kind] = field(default_factory=Counter)
    details: list[tuple[ThreadResult, int]] = field(default_factory=list)

    def add(self, result: ThreadResult) -> None:
        self.threads += 1
        self.checkpoints += result.checkpoints
        self.matching += result.matching
        self.claims += result.claims
        self.apart += result.apart
        self.mismatches.update(mismatch.kind for mismatch in result.mismatches)
        if result.mismatches:
            self.failing_threads += 1
            self.unread_threads += (
                result.mismatches[0].kind is Kind.UNREADABLE and not result.states
            )
            if len(self.details) < _THREADS_DETAILED:
                shortened = replace(result, mismatches=worst(result.mismatches))
                self.details.append((shortened, len(result.mismatches)))

    @property
    def percent(self) -> float:
        """Rounded down, so that a failing rate never reads as 99.5."""
        return self.matching * 10_000 // self.checkpoints / 100 if self.checkpoints else 0.0

    @property
    def objections(self) -> list[str]:
        wrong = sum(count for kind, count in self.mismatches.items() if kind.is_wrong_content)
        tests = {
            "The sample holds no checkpoint.": not self.checkpoints,
            "The sample holds no message; if they have another key, give --messages-key.": (
                self.checkpoints and not self.claims and not self.mismatches
            ),
            "Under 99.5% of checkpoints have an exact claim count.": (
                self.matching * 1000 < self.checkpoints * REQUIRED_PER_MILLE
            ),
            f"Mismatches with wrong content: {wrong:,}.": wrong,
            f"Threads that cannot be read: {self.unread_threads:,}.": self.unread_threads,
        }
        return [objection for objection, holds in tests.items() if holds]

    @property
    def passed(self) -> bool:
        return not self.objections

    @property
    def summary(self) -> str:
        rate = (
            f"{self.matching:,} of {self.checkpoints:,} checkpoints ({self.percent:g}%) "
            "have an exact claim count."
        )
        if self.failing_threads:
            rate += f" Threads that differ: {self.failing_threads:,} of {self.threads:,}."
        return " ".join([*([rate] if self.checkpoints else []), *self.objections])


def worst(mismatches: Sequence[Mismatch]) -> list[Mismatch]:
    """The few to show where there is no room for all: wrong content comes first."""
    ranked = sorted(mismatches, key=lambda mismatch: not mismatch.kind.is_wrong_content)
    return ranked[:_MISMATCHES_DETAILED]
